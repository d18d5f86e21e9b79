"""What every suite shares: timing, memory, outside data and the form of a result."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from gpuskin.backend import probe_gpu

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


def timed(work):
    """Return the result of one call, and its seconds."""
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def warm_seconds(work, repeats=5):
    """Return the median time of `work`, after one call that is not counted."""
    work()
    return statistics.median(timed(work)[1] for _ in range(repeats))


def peak_megabytes(code):
    """Return the peak resident memory of a fresh Python that runs `code`. Linux only."""
    script = f"{code}\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr)
    return int(run.stdout.split()[-1]) / 1024
