"""The work that ``doctor --speed`` times on each device. The benchmarks use it too."""

import logging
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuskin import mosaic, ops, rcm
from gpuskin.backend import backend_for, probe_gpu, thread_count, to_host
from gpuskin.backend.probe import missing_for_gpu, one_line
from gpuskin.backend.threads import thread_limit
from gpuskin.backend.timings import Timing, Timings, cpu_name, stored_timings, timings_path
from gpuskin.choices import Device
from gpuskin.io.output import write_json
from gpuskin.simulate import Microscope, simulate_stack
from gpuskin.simulate.mosaic import Stage, simulate_mosaic

Result = TypeVar("Result")
MICROSCOPE = Microscope(size=1000, slices=60)
STAGE = Stage(grid=(5, 5), tile=(1000, 1000), pixel_size=0.25)
POINTS = {"kmeans": (500_000, 8), "hdbscan": (25_000, 8)}
CLUSTERS = 12
REPEATS = 3
START_GPU = """
import time, gpuskin.ops, gpuskin.backend
started = time.perf_counter()
if gpuskin.backend.probe_gpu().state == "ready":
    print(time.perf_counter() - started)
"""
log = logging.getLogger("gpuskin")


class Work(NamedTuple):
    """One trial.

    Attributes
    ----------
    name : str
        As `gpuskin.backend.backend_for` knows it.
    title : str
    size : int
        Its input's pixels or points.
    seconds : callable
        Times it on a device, warm, from host memory to host memory.
    """

    name: str
    title: str
    size: int
    seconds: Callable[[Device], float]


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of one call, and its seconds."""
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def warm_seconds(work: Callable[[], Any], repeats: int = 5) -> float:
    """Return the median time of `work`, after one call that is not counted."""
    work()
    return statistics.median(timed(work)[1] for _ in range(repeats))


def trials() -> Iterator[Work]:
    """Yield each trial, simulating its input only when it is reached."""

    def work(name: str, title: str, size: int, call: Callable[..., Any]) -> Work:
        def seconds(device: Device) -> float:
            return warm_seconds(partial(call, device=device), REPEATS)

        return Work(name, title, size, seconds)

    stack, spacing = (
        simulate_stack("fair", MICROSCOPE).stack,
        (MICROSCOPE.pixel_size, MICROSCOPE.z_step),
    )
    locate = partial(rcm.locate_dej, stack, *spacing)
    yield work("stack", f"Junction, {_shape(stack.shape)}", stack.size, locate)
    push = partial(_frame_seconds, stack[::3], spacing[0], 3 * spacing[1])
    yield Work("frame", f"Live frame, {_shape(stack.shape[1:])}", stack[0].size, push)

    tiles = simulate_mosaic("fair", STAGE).tiles
    yield work(
        "stitch", f"Stitching, {_shape(tiles.shape)}", tiles.size, partial(mosaic.stitch, tiles)
    )
    image = np.block([list(row) for row in tiles.reshape(*STAGE.grid, *STAGE.tile)])
    measure = partial(mosaic.measure_cells, image, MICROSCOPE.pixel_size)
    yield work("texture", f"Mosaic texture, {_shape(image.shape)}", image.size, measure)

    random = np.random.default_rng(0)
    for name, title in (("kmeans", "k-means"), ("hdbscan", "HDBSCAN")):
        count, features = POINTS[name]
        centres = random.uniform(-10, 10, (CLUSTERS, features))
        points = random.normal(centres[random.integers(CLUSTERS, size=count)]).astype(np.float32)
        yield work(name, f"{title}, {_shape(points.shape)}", count, partial(_cluster, name, points))


def _shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


def _frame_seconds(stack: np.ndarray, pixel_size: float, z_step: float, device: Device) -> float:
    live = rcm.LiveDEJ(pixel_size, z_step, device, shape=stack.shape[1:])
    return statistics.median(timed(partial(live.push, frame))[1] for frame in stack)


def _cluster(name: str, points: np.ndarray, device: Device) -> np.ndarray:
    on_device = backend_for(device).put(points)
    return to_host(
        ops.kmeans(on_device, CLUSTERS)[0] if name == "kmeans" else ops.hdbscan(on_device)
    )


def cuda_start_seconds() -> float | None:
    """Return how long a new process takes to start on the GPU, or None if it cannot."""
    if missing_for_gpu():
        return None
    for _ in range(2):  # The first run compiles, so only the second counts.
        child = subprocess.run([sys.executable, "-c", START_GPU], capture_output=True, text=True)
    return float(child.stdout.split()[-1]) if child.stdout.strip() else None


def measure(cuda_start: float | None) -> tuple[Timings, dict[str, str]]:
    """Time every trial on each device. Return the timings, and each trial's title."""
    gpu, threads = probe_gpu(), thread_count()
    timings, titles = {}, {}
    for work in trials():
        log.info("Timing: %s", work.title)
        with thread_limit(1):
            one_thread = work.seconds("cpu")
        all_threads = work.seconds("cpu") if threads > 1 else one_thread
        on_gpu = None
        try:
            on_gpu = work.seconds("gpu") if gpu.state == "ready" else None
        except Exception as error:  # The other rows are still worth having.
            log.warning("%s failed on the GPU: %s", work.title, one_line(error))
        timings[work.name] = Timing(work.size, one_thread, all_threads, on_gpu)
        titles[work.name] = work.title
    name = gpu.detail if gpu.state == "ready" else None
    return Timings(cpu_name(), threads, name, cuda_start, timings), titles


def keep(timings: Timings) -> None:
    """Store `timings` for this hardware, where ``auto`` will find them."""
    write_json(timings_path(), timings.to_dict())
    stored_timings.cache_clear()
