"""What every suite shares: timing, memory, outside data and the form of a result."""

import functools
import os
import tracemalloc
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from gpuskin.backend import probe_gpu
from gpuskin.io.output import whole_file
from gpuskin.simulate import Microscope, simulate_stack
from gpuskin.trials import timed as timed
from gpuskin.trials import warm_seconds as warm_seconds

ROOT = Path(__file__).parent.parent
SIMULATED = ROOT / "out/simulated"


@dataclass
class Table:
    """Rows of figures, and how they were measured.

    A column named "ratio" is also plotted. It is only for a peer that does the same job on the
    same input and threads; see `beside`.
    """

    title: str
    method: str
    rows: list[dict]


def devices():
    return ["cpu", "gpu"] if probe_gpu().state == "ready" else ["cpu"]


def data_folder():
    """Return the outside data named by ``GPUSKIN_DATA``, or None."""
    return Path(os.environ["GPUSKIN_DATA"]) if os.environ.get("GPUSKIN_DATA") else None


def beside(seconds, peer, peer_seconds):
    """Return the columns that compare gpuskin's time with a peer's."""
    ratio = peer_seconds / seconds
    return {"seconds": seconds, "peer": peer, "peer seconds": peer_seconds, "ratio": ratio}


@contextmanager
def one_thread():
    """Hold gpuskin and the libraries that are loaded to one thread, which is all some peers use."""
    import cv2
    import numba

    before = cv2.getNumThreads(), numba.get_num_threads()
    cv2.setNumThreads(1)
    numba.set_num_threads(1)
    try:
        with mock.patch.dict(os.environ, GPUSKIN_THREADS="1"), threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(before[0])
        numba.set_num_threads(before[1])


def kept(name, simulate, *fields):
    """Return `fields` of what `simulate` gives. They are kept in `SIMULATED`, for later runs."""
    path = SIMULATED / f"{name}.npz"
    if not path.exists():
        scan = simulate()
        with whole_file(path) as partial, partial.open("wb") as file:
            np.savez(file, **{field: getattr(scan, field) for field in fields})
    with np.load(path) as stored:
        return SimpleNamespace(path=path, **stored)


@functools.cache
def usual_scan():
    """Return a simulated fair stack of 60×1000×1000, at 0.5 µm a pixel and 1.5 µm a slice."""
    microscope = Microscope(size=1000, slices=60)
    return kept("stack", lambda: simulate_stack("fair", microscope), "stack", "dej", "shifts")


def write_export(tree, stack, count):
    """Write a VivaScope export of `count` stacks of BMP files, which differ in a corner pixel."""
    folders = [tree / f"{index // 10}/arm/VivaStack #{index % 10 + 1}" for index in range(count)]
    stack = stack.copy()
    for number, folder in enumerate(folders):
        folder.mkdir(parents=True)
        stack[:, 0, 0] = number
        for index, pixels in enumerate(stack):
            Image.fromarray(pixels).save(folder / f"v{index:07d}.bmp")
    return folders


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
