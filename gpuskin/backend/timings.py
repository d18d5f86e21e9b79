"""The table that ``gpuskin doctor --speed`` measures, and that ``auto`` decides from."""

import functools
import hashlib
import json
import logging
import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gpuskin.backend.cards import visible_cards

VERSION = 1
Trial = Literal["stack", "frame", "stitch", "texture", "kmeans", "hdbscan", "embedding"]
# Without timings, `auto` assumes that a GPU saves these seconds of one core for each pixel, or for
# each photograph that is embedded. Kinds of work that are not listed stay on the CPU.
ESTIMATES: dict[Trial | None, float] = {"stack": 5e-9, "texture": 18e-9, "embedding": 0.4}


@dataclass(frozen=True)
class Timing:
    """Seconds for one warm call, from host memory to host memory.

    Attributes
    ----------
    size : int
        The pixels or points of its input.
    one_thread, all_threads : float
        On the CPU.
    gpu : float or None
        None if there is no GPU, or the trial failed on it.
    """

    size: int
    one_thread: float
    all_threads: float
    gpu: float | None


@dataclass(frozen=True)
class Timings:
    """One machine's timings.

    Attributes
    ----------
    cpu : str
    threads : int
    gpu : str or None
    cuda_start : float or None
        The seconds that a process takes to start using the GPU.
    trials : dict of Timing
    """

    cpu: str
    threads: int
    gpu: str | None
    cuda_start: float | None
    trials: dict[str, Timing]

    def saving(self, trial: str, size: int | None, threads: float) -> float | None:
        """Return the seconds that the GPU saves beside so many `threads`, if it was timed."""
        timing = self.trials.get(trial)
        if timing is None or timing.gpu is None:
            return None
        # Amdahl's law, through the two thread counts that were measured.
        gained = max(timing.one_thread - timing.all_threads, 0)
        parallel = gained / (1 - 1 / self.threads) if self.threads > 1 else timing.one_thread
        cpu = timing.one_thread - min(parallel, timing.one_thread) * (1 - 1 / threads)
        scale = 1 if size is None else size / timing.size
        # A smaller input needs as many launches, so its time on the GPU is taken to be no less.
        return cpu * scale - timing.gpu * max(scale, 1)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        trials = {
            name: {
                "size": timing.size,
                "one_thread_seconds": timing.one_thread,
                "all_threads_seconds": timing.all_threads,
                "gpu_seconds": timing.gpu,
            }
            for name, timing in self.trials.items()
        }
        hardware = {"cpu": self.cpu, "threads": self.threads, "gpu": self.gpu}
        start = {"cuda_start_seconds": self.cuda_start}
        return {"format_version": VERSION, **hardware, **start, "trials": trials}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Timings":
        """Undo `to_dict`."""
        if content["format_version"] != VERSION:
            raise ValueError(f"its format is version {content['format_version']}, not {VERSION}")
        trials = {
            name: Timing(
                int(row["size"]),
                float(row["one_thread_seconds"]),
                float(row["all_threads_seconds"]),
                row["gpu_seconds"] and float(row["gpu_seconds"]),
            )
            for name, row in dict(content["trials"]).items()
        }
        start = content["cuda_start_seconds"] and float(content["cuda_start_seconds"])
        return cls(content["cpu"], int(content["threads"]), content["gpu"], start, trials)


@functools.cache
def cpu_name() -> str:
    """Return the processor's model."""
    listing = Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def timings_path() -> Path:
    """Return this hardware's own file, since a cluster's unlike nodes share one home folder."""
    import platformdirs

    folder = os.environ.get("GPUSKIN_CACHE") or platformdirs.user_cache_dir("gpuskin", False)
    hardware = [cpu_name(), *(card.name for card in visible_cards()[:1])]
    return Path(
        folder, f"speed-{hashlib.sha256(json.dumps(hardware).encode()).hexdigest()[:12]}.json"
    )


@functools.cache
def stored_timings() -> Timings | None:
    """Return this hardware's timings, if it has any."""
    path = timings_path()
    try:
        return Timings.from_dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        logging.getLogger("gpuskin").warning(
            "%s: cannot be read (%s), so auto uses estimates; run `gpuskin doctor --speed` again",
            path,
            error,
        )
        return None
