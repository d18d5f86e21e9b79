"""The cores and memory that this job may use, which a container or a batch system can limit."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The files that hold a limit and the use that counts against it, in cgroups versions 2 and 1.
MEMORY_FILES = (
    ("memory.max", "memory.current"),
    ("memory.high", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)
# These hold the CPU time that is allowed in each period, and then the period.
QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def usable_cores() -> int:
    """Return the number of cores that this process's affinity and its cgroups allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_core_quotas()])


def free_memory() -> int:
    """Return the bytes that this job can still take, on the machine and within its cgroups."""
    import psutil

    free = psutil.virtual_memory().available
    for group in _cgroups("memory"):
        for limit_file, use_file in MEMORY_FILES:
            with suppress(OSError, ValueError):  # No such file, or a limit of "max".
                room = int((group / limit_file).read_text()) - int((group / use_file).read_text())
                free = min(free, max(room + _reclaimable(group), 0))
    return free


def _reclaimable(group: Path) -> int:
    """Return the bytes of cached files, which count as used until the memory is needed."""
    listing = group / "memory.stat"  # Some sandboxes have a limit, but not this file.
    counts = dict(map(str.split, listing.read_text().splitlines())) if listing.exists() else {}
    prefix = "total_" if "total_inactive_file" in counts else ""
    return sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("inactive", "active"))


@functools.cache
def _core_quotas() -> list[int]:
    quotas = []
    for group in _cgroups("cpu"):
        for names in QUOTA_FILES:
            with suppress(OSError, ValueError):
                allowed, period = map(int, " ".join((group / n).read_text() for n in names).split())
                if allowed > 0:
                    quotas.append(math.ceil(allowed / period))
    return quotas


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and all above it, since SLURM sets its limits on a parent."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / group for group in (own, *own.parents))
