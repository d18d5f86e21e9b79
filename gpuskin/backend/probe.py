"""Whether a GPU works, found out by running kernels on it."""

import functools
import importlib.util
import os
import sys
from dataclasses import dataclass
from typing import Any, Literal

from gpuskin.backend.cards import DRIVER, library, visible_cards

# CUDA's codes for a missing or stub driver, and for no device.
_NO_GPU_CODES = {34, 35, 100}
NO_DRIVER = "no CUDA driver or device was found"
# CUDA 13 dropped older GPUs, such as the V100, though their driver still reports version 13.
CUDA_13, OLDEST_FOR_CUDA_13 = 13000, (7, 5)
USE_CUDA_12 = "uninstall cupy-cuda13x, and install the cuda12 extra"


@dataclass(frozen=True)
class GpuStatus:
    """The GPU's state, with its name if it is ready and the cause if it is not."""

    state: Literal["ready", "absent", "broken"]
    detail: str


def missing_for_gpu() -> str | None:
    """Say what plainly rules out a GPU, without importing CuPy or starting CUDA."""
    if sys.modules.get("cupy"):
        return None
    if importlib.util.find_spec("cupy") is None:
        return "CuPy is not installed; install the cuda12 or cuda13 extra"
    return NO_DRIVER if library(DRIVER) is None else None


def cuda_started() -> bool:
    """Tell whether the GPU has been probed, so that using it costs no more start-up."""
    return _probe.cache_info().currsize > 0


def probe_gpu() -> GpuStatus:
    """Probe the current GPU, once in a process. This creates a CUDA context."""
    process, status = _probe()
    if process != os.getpid() and status.state == "ready":
        return GpuStatus("broken", "CUDA cannot run in a fork of a process that had started it")
    return status


@functools.cache
def _probe() -> tuple[int, GpuStatus]:
    try:
        return os.getpid(), _run_kernels()
    except Exception as error:  # Drivers and compilers fail in every way there is.
        return os.getpid(), GpuStatus("broken", one_line(error))


def one_line(error: Exception) -> str:
    """Describe a library's error in one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _too_old_for_cuda_13(runtime: Any) -> str | None:
    cards = visible_cards()
    if not cards or runtime.runtimeGetVersion() < CUDA_13:
        return None
    if 0 < runtime.driverGetVersion() < CUDA_13:
        return "the driver is too old for CUDA 13"
    card = cards[runtime.getDevice()]
    if card.capability < OLDEST_FOR_CUDA_13:
        return "CUDA 13 does not support the {}, of compute capability {}.{}".format(
            card.name, *card.capability
        )
    return None


def _run_kernels() -> GpuStatus:
    if missing := missing_for_gpu():
        return GpuStatus("absent", missing)
    import cupy

    if mismatch := _too_old_for_cuda_13(cupy.cuda.runtime):
        return GpuStatus("broken", f"{mismatch}; {USE_CUDA_12}")
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        # Code 35 also means a driver that is too old, and that is worth telling.
        if error.status not in _NO_GPU_CODES or (
            error.status == 35 and cupy.cuda.runtime.driverGetVersion() > 0
        ):
            raise
        count = 0
    if count == 0:
        return GpuStatus("absent", NO_DRIVER)

    from gpuskin.backend.gpu import GpuBackend

    index = cupy.cuda.Device().id
    gpu = GpuBackend(index)
    ramp = cupy.arange(4, dtype=cupy.float32).reshape(1, 2, 2)
    moments = cupy.zeros((1, 1, 1, 5), cupy.float32)
    gpu.kernels.tile_moments(ramp, 2, moments)
    sums = 4 * moments[0, 0, 0, 0], gpu.fft.rfft2(ramp)[0, 0, 0].real, (ramp[0] @ ramp[0])[1, 0]
    if [float(value) for value in sums] != [6, 6, 6]:
        return GpuStatus("broken", "a test kernel gave a wrong result")
    return GpuStatus("ready", cupy.cuda.runtime.getDeviceProperties(index)["name"].decode())
