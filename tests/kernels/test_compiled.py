"""The binaries that launches really load, as the mock GPU received them."""

import numpy as np
import pytest

import gpuskin_kernels.cpu
from tests.kernels.twin_cases import check

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", gpuskin_kernels.cpu.__all__)
def test_kernel_has_no_local_memory_or_double_precision(mock_gpu, name):
    import cupy

    from gpuskin_kernels import cuda

    check(cuda, name, cupy.asarray, cupy.asnumpy)
    own = (f"{len(name) + len(end)}{name}{end}" for end in ("_kernel", "_cuda"))
    binaries = [binary for mangled in own for binary in mock_gpu.binaries(mangled)]
    assert binaries
    assert not any(binary.local_bytes or binary.doubles for binary in binaries), binaries


def test_the_check_catches_double_precision_and_local_memory(mock_gpu):
    import cupy
    from numba import cuda

    from gpuskin_kernels.cuda.runtime import launch

    @cuda.jit
    def careless(values, index):
        scratch = cuda.local.array(64, np.float32)
        for i in range(64):
            scratch[i] = values[i] * index[i]
        values[0] = scratch[index[0]]

    launch(careless, 1, cupy.asarray(np.ones(64, "f4")), cupy.asarray(np.ones(64, "i4")))
    [binary] = mock_gpu.binaries("careless")
    assert binary.local_bytes >= 256
    assert binary.doubles
