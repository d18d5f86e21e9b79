"""What every suite shares: timing, memory, outside data and the form of a result."""

import functools
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

from gpuskin.backend import probe_gpu
from gpuskin.simulate import Microscope, simulate_stack

ROOT = Path(__file__).parent.parent


@dataclass
class Table:
    """Rows of figures, and how they were measured. A column named "ratio" is also plotted."""

    title: str
    method: str
    rows: list[dict]


def devices():
    return ["cpu", "gpu"] if probe_gpu().state == "ready" else ["cpu"]


def data_folder():
    """Return the outside data named by ``GPUSKIN_DATA``, or None."""
    return Path(os.environ["GPUSKIN_DATA"]) if os.environ.get("GPUSKIN_DATA") else None


@functools.cache
def usual_scan():
    """Return a simulated fair stack of 60×1000×1000, at 0.5 µm a pixel and 1.5 µm a slice."""
    return simulate_stack("fair", Microscope(size=1000, slices=60))


def timed(work):
    """Return the result of one call, and its seconds."""
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def warm_seconds(work, repeats=5):
    """Return the median time of `work`, after one call that is not counted."""
    work()
    return statistics.median(timed(work)[1] for _ in range(repeats))


def working_megabytes(work, device):
    """Return the most that `work` holds in arrays on `device`, its result included."""
    if device == "gpu":
        import cupy

        pool = cupy.get_default_memory_pool()
        pool.free_all_blocks()
        before = pool.total_bytes()
        work()
        return (pool.total_bytes() - before) / 2**20
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def peak_megabytes(code):
    """Return the peak resident memory of a fresh Python that runs `code`. Linux only."""
    script = f"{code}\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr)
    return int(run.stdout.split()[-1]) / 1024
