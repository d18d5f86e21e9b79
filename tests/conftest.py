import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

from gpuskin.backend import probe_gpu
from tests import mockgpu
from tests.support import strict_gpu
from tests.support.browser import open_browser, page_opener
from tests.support.scans import small_scan

# Tests that want a GPU ask for one.
os.environ["GPUSKIN_DEVICE"] = "cpu"
# Nor do they read the timings that `doctor --speed` has stored for this machine.
os.environ["GPUSKIN_CACHE"] = str(Path(__file__).parent / "no-cache")
# What a command says must not depend on whether an earlier test has compiled its kernels.
logging.getLogger("gpuskin.kernels").disabled = True
settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def data():
    """The folder of outside data that the benchmarks also use."""
    if not os.environ.get("GPUSKIN_DATA"):
        pytest.skip("GPUSKIN_DATA is not set")
    return Path(os.environ["GPUSKIN_DATA"])


@pytest.fixture
def stand_in():
    """Replace CuPy by the strict stand-in, and return its traffic counts."""
    with strict_gpu.installed() as traffic:
        yield traffic


@pytest.fixture
def real_gpu():
    if (status := probe_gpu()).state != "ready":
        pytest.skip(f"no GPU: {status.detail}")


@pytest.fixture
def mock_gpu(pytestconfig):
    """The mock's driver, which knows what was loaded and launched."""
    if not pytestconfig.pluginmanager.has_plugin("tests.mockgpu"):
        pytest.skip("needs the mock; run `make gpu-mock`")
    return mockgpu.install()


@pytest.fixture(params=["stand_in", pytest.param("real_gpu", marks=pytest.mark.gpu)])
def cupy(request):
    """CuPy: the strict stand-in everywhere, and the real one where there is a GPU."""
    request.getfixturevalue(request.param)
    import cupy

    return cupy


@pytest.fixture(scope="session")
def dark():
    return small_scan("dark")


@pytest.fixture(scope="session")
def fair():
    return small_scan("fair")


@pytest.fixture(scope="module")
def browser():
    with open_browser() as launched:
        yield launched


@pytest.fixture
def open_page(browser):
    """Open an HTML file in Chromium, offline. Any error in the page fails the test."""
    with page_opener(browser) as opener:
        yield opener
