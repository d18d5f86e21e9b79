"""Run the real CuPy and numba-cuda without a GPU, in this process only.

    python -m pytest -p tests.mockgpu -m gpu    # as a plug-in; `make gpu-mock` does this
    mockgpu.install()                           # in a script, before CuPy or Numba is imported

driver.c is the CUDA driver, driver.py builds and connects it, ptx_to_c.py translates kernels, and
libraries.py stands in for NVIDIA's maths libraries. The top of each says how to fill its gaps.
count.py counts what each job asks of the GPU.

``MOCKGPU_CACHE`` is the folder of all that is built; delete it whole or not at all.
``MOCKGPU_MEMORY_MB`` sets the card's memory, ``MOCKGPU_DEVICES=2`` adds a second card, and
``MOCKGPU_REVERSE=1`` runs threads backwards, to bring out races.
"""

import functools
import importlib.metadata
import os
import platform
import shutil
import sys
from ctypes import CDLL
from pathlib import Path


class Unavailable(RuntimeError):
    """The mock cannot or must not run here."""


def cache_folder():
    """Return the folder of everything that is built."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("MOCKGPU_CACHE") or Path(user_cache, "gpuskin-mock-gpu")).resolve()


def _real_driver():
    for sign in ("/proc/driver/nvidia", "/dev/nvidiactl"):
        if Path(sign).exists():
            return sign
    try:
        CDLL("libcuda.so.1")
    except OSError:
        return None
    return "libcuda.so.1"


def check_machine():
    """Raise `Unavailable` unless the mock can run here."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Unavailable("mockgpu needs x86-64 Linux")
    if sign := _real_driver():
        raise Unavailable(f"mockgpu will not load beside a real NVIDIA driver (found {sign})")
    for program in ("gcc", "nm"):
        if not shutil.which(program):
            raise Unavailable(f"mockgpu needs {program} on the PATH")
    for package in ("cupy-cuda13x", "numba-cuda"):
        try:
            importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            raise Unavailable(f"mockgpu needs {package}: install the cuda13 extra") from None
    if {"cupy", "numba"} & sys.modules.keys():
        raise Unavailable("mockgpu must be installed before CuPy or Numba is imported")


@functools.cache
def install():
    """Give this process a mock GPU, and return the `driver` module, which has its counters."""
    check_machine()
    cache = cache_folder()
    try:
        (cache / "ptx").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Unavailable(f"mockgpu needs a writable MOCKGPU_CACHE: {error}") from None
    # A cubin runs only if its PTX was kept when it was compiled, so no other cache will do.
    os.environ["CUPY_CACHE_DIR"] = str(cache / "cupy")
    os.environ["NUMBA_CACHE_DIR"] = str(cache / "numba")
    from tests.mockgpu import driver, libraries

    driver.connect()
    libraries.connect()
    return driver


# ---- The pytest plug-in


def pytest_load_initial_conftests():
    """Install the mock before the project is imported."""
    import pytest

    try:
        install()
    except Unavailable as error:
        raise pytest.UsageError(str(error)) from None


def pytest_report_header():
    """Say that the GPU is not real."""
    return f"mockgpu: the GPU is a mock, cached in {cache_folder()}"


def pytest_configure(config):
    """Fail a test that would skip for want of a GPU: here that means a fault or a gap."""
    import pytest

    class NoSkips:
        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_runtest_makereport(self, item):
            report = yield
            gpu = item.get_closest_marker("gpu")
            if gpu and report.skipped and "no GPU" in str(report.longrepr):
                report.outcome = "failed"
                report.longrepr = f"The mock GPU failed the probe. {report.longrepr[-1]}"
            return report

    config.pluginmanager.register(NoSkips())
