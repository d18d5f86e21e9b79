import importlib.util
import subprocess
import sys

import numpy as np
import pytest

from gpuskin import ops, rcm
from gpuskin.backend import backend_for, probe_gpu
from gpuskin.errors import DeviceError
from gpuskin.selfcheck import diagnose
from tests.support.needs import need


def modules_after(code):
    script = f"import sys\ntry:\n {code}\nfinally:\n print(*sys.modules, file=sys.stderr)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(run.stderr.split())


def test_importing_ops_and_methods_touches_no_gpu_file_or_report_library():
    loaded = modules_after("import gpuskin.ops, gpuskin.rcm")
    assert not loaded & {"cupy", "numba.cuda", "tifffile", "PIL", "matplotlib", "dask"}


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
    found = diagnose()
    assert found["self_check"]["passed"], found["self_check"]
    assert found["stages"]["kmeans"] in ("cuml", "cupy")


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


def test_pixels_go_up_once_and_never_come_down(stand_in, dark):
    """The same skin with four times the pixels costs their upload, and no other traffic."""
    traffic = []
    for stack, pixel_size in ((dark.stack, 1), (dark.stack.repeat(2, 1).repeat(2, 2), 0.5)):
        rcm.locate_dej(stack, pixel_size, 2, "gpu")
        stand_in.reset()
        rcm.locate_dej(stack, pixel_size, 2, "gpu")
        traffic.append((stand_in.uploaded_bytes - stack.nbytes, stand_in.downloaded_bytes))
    assert traffic[1] == pytest.approx(traffic[0], rel=0.01)
    assert 0 <= traffic[0][0] < dark.stack.nbytes  # The fit's tables, and no second copy.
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


def test_the_gpu_back_end_imports_with_the_real_libraries_and_no_driver():
    need(importlib.util.find_spec("cupy"), "CuPy")
    assert {"cupyx.scipy.fft", "numba.cuda"} <= modules_after("import gpuskin.backend.gpu")


def test_a_failed_fft_plan_halves_the_batch_only_if_memory_was_the_cause(stand_in):
    import cupy

    def work(batch, code):
        if len(batch) > 2:
            raise cupy.cuda.cufft.CuFFTError(code)
        return batch + 1

    run, values = backend_for("gpu").map_batches, cupy.arange(9)
    assert run(lambda batch: work(batch, 2), values, item_bytes=8).tolist() == [*range(1, 10)]
    with pytest.raises(cupy.cuda.cufft.CuFFTError):
        run(lambda batch: work(batch, 6), values, item_bytes=8)


@pytest.mark.gpu
def test_each_librarys_own_error_tells_a_full_card_by_its_code(real_gpu):
    import cupy
    from cupy_backends.cuda.libs.cublas import CUBLASError
    from numba.cuda.cudadrv.driver import CudaAPIError

    from gpuskin.backend.gpu import is_out_of_memory

    kinds = cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError
    assert all(is_out_of_memory(kind(2)) and not is_out_of_memory(kind(1)) for kind in kinds)
    assert is_out_of_memory(CUBLASError(3)) and is_out_of_memory(CudaAPIError(2, ""))
    assert not is_out_of_memory(ValueError("CUDA_ERROR_OUT_OF_MEMORY.tif"))


def test_fft_plans_are_kept_until_they_crowd_the_card(stand_in):
    import cupy

    for held, kept in ((1 << 20, 1 << 20), (2 << 30, 0)):
        stand_in.plan_bytes = held
        ops.glcm_features(cupy.zeros((50, 50), np.uint8))
        assert stand_in.plan_bytes == kept


WORK = {
    "dej": lambda stack, put: rcm.locate_dej(stack, 1, 2, "gpu"),
    "shifts": lambda stack, put: ops.stack_shifts(put(stack)),
    "texture": lambda stack, put: ops.texture_features(put(stack * np.uint16(16))),
    "glcm": lambda stack, put: ops.glcm_features(put(stack)),
}


def crossings(traffic, work, stack):
    work(stack, backend_for("gpu").put)  # Filters go up on the first call only.
    traffic.reset()
    work(stack, backend_for("gpu").put)
    return np.array(
        [traffic.uploads, traffic.downloads, traffic.synchronisations, traffic.launches]
    )


@pytest.mark.parametrize("work", WORK)
def test_transfers_and_waits_do_not_grow_with_slices(stand_in, dark, work):
    stack = dark.stack[:, :130, :130].copy()
    stack[5::6] = 0  # Slices that match nothing take a longer road.
    few, many = (crossings(stand_in, WORK[work], part) for part in (stack, stack.repeat(3, axis=0)))
    assert few[-1] > 0
    assert (many <= few + 2).all(), (few, many)


def test_transfers_and_waits_grow_with_batches(stand_in, dark, monkeypatch):
    one = crossings(stand_in, WORK["dej"], dark.stack)
    monkeypatch.setattr(sys.modules["gpuskin.backend.gpu"], "UPLOAD_BYTES", dark.stack.nbytes // 3)
    extra = (crossings(stand_in, WORK["dej"], dark.stack) - one)[:3]
    assert (extra > 0).all()
    assert (extra <= 2 * 3).all(), extra
