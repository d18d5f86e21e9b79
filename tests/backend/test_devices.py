import subprocess
import sys

import numpy as np
import pytest

from gpuskin import ops, rcm
from gpuskin.backend import backend_for, probe_gpu
from gpuskin.errors import DeviceError
from gpuskin.jobs.doctor import diagnose
from tests.support import strict_gpu
from tests.support.needs import need


def modules_after(code):
    script = f"import sys\ntry:\n {code}\nfinally:\n print(*sys.modules, file=sys.stderr)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(run.stderr.split())


def test_importing_ops_and_methods_touches_no_gpu_file_or_report_library():
    loaded = modules_after("import gpuskin.ops, gpuskin.rcm")
    assert not loaded & {"cupy", "numba.cuda", "tifffile", "PIL", "matplotlib", "plotly", "dask"}


def test_help_imports_no_array_library():
    loaded = modules_after("from gpuskin.cli import main; main(['rcm', 'dej', '--help'])")
    assert "typer" in loaded
    assert not loaded & {"numpy", "scipy", "numba", "pandas"}


def test_auto_takes_a_working_gpu_unless_the_environment_says_cpu(stand_in, monkeypatch):
    assert backend_for("auto").device == "cpu"
    monkeypatch.delenv("GPUSKIN_DEVICE")
    assert backend_for("auto").device == "gpu"


def test_a_broken_gpu_is_reported_under_auto_and_an_error_under_gpu(stand_in, monkeypatch, caplog):
    def fail(*arguments):
        raise OSError("libnvrtc.so: cannot open\nshared object file")

    monkeypatch.setattr(sys.modules["gpuskin_kernels.cuda"], "tile_moments", fail)
    monkeypatch.delenv("GPUSKIN_DEVICE")
    assert backend_for("auto").device == "cpu"
    assert "libnvrtc.so: cannot open shared" in caplog.text
    with pytest.raises(DeviceError, match="libnvrtc"):
        backend_for("gpu")


@pytest.mark.parametrize(("driver", "state"), [(0, "absent"), (11040, "broken")])
def test_no_driver_is_told_from_an_old_one(stand_in, monkeypatch, driver, state):
    runtime = sys.modules["cupy"].cuda.runtime

    def fail():
        error = runtime.CUDARuntimeError("cudaErrorInsufficientDriver")
        error.status = 35
        raise error

    monkeypatch.setattr(runtime, "getDeviceCount", fail)
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: driver)
    assert probe_gpu().state == state


def test_the_doctors_self_check_passes(cupy):
    assert diagnose()["self_check"]["passed"]


def test_the_doctors_self_check_catches_a_wrong_kernel(stand_in, monkeypatch):
    kernels = sys.modules["gpuskin_kernels.cuda"]
    right = kernels.glcm
    monkeypatch.setattr(kernels, "glcm", lambda images, tile, _, out: right(images, tile, 16, out))
    assert not diagnose()["self_check"]["passed"]


def test_the_stand_in_refuses_what_cupy_refuses(stand_in):
    import cupy

    array, host = cupy.asarray(np.ones(3)), np.ones(3)
    for misuse in (
        lambda: np.asarray(array),
        lambda: array + host,
        lambda: host * array,
        lambda: cupy.sqrt(host),
        lambda: cupy.concatenate([array, host]),
    ):
        with pytest.raises(TypeError):
            misuse()


def test_the_stand_in_knows_the_real_signatures(stand_in):
    need(strict_gpu.real_module("cupy"), "CuPy")
    import cupy

    with pytest.raises(TypeError, match="initial"):
        cupy.max(cupy.ones(3), initial=0)


def test_pixels_go_up_once_and_only_small_results_come_down(stand_in, dark):
    rcm.locate_dej(dark.stack, 1, 2, "gpu")
    stand_in.reset()
    rcm.locate_dej(dark.stack, 1, 2, "gpu")
    assert dark.stack.nbytes <= stand_in.uploaded_bytes < 1.05 * dark.stack.nbytes
    assert stand_in.downloaded_bytes < 0.02 * dark.stack.nbytes
    assert stand_in.launches > 0


def test_running_out_of_device_memory_halves_the_batch(stand_in, dark):
    import cupy

    stack = cupy.asarray(dark.stack)
    expected = ops.texture_features(stack).values.get()
    stand_in.largest_array = 4 << 20
    np.testing.assert_allclose(ops.texture_features(stack).values.get(), expected, 1e-3, 1e-3)
    stand_in.largest_array = 100_000
    with pytest.raises(DeviceError, match="too little free memory"):
        ops.texture_features(stack)
