import importlib.util
import os
import subprocess
import sys

import pytest

import gpuskin_kernels.cpu
from tests.kernels.twin_cases import check
from tests.support.needs import need

KERNELS = gpuskin_kernels.cpu.__all__


@pytest.mark.parametrize("name", KERNELS)
def test_cpu_kernel_equals_its_oracle(name):
    check(gpuskin_kernels.cpu, name)


def test_cuda_kernels_equal_their_oracles_in_the_simulator(pytestconfig):
    need(importlib.util.find_spec("numba_cuda"), "numba-cuda")
    root = pytestconfig.rootpath
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": str(root / "kernels")}
    command = [sys.executable, "-m", "tests.kernels.twin_cases"]
    run = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert run.stdout.split() == KERNELS, run.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("name", KERNELS)
def test_cuda_kernel_equals_its_oracle_on_a_gpu(real_gpu, name):
    import cupy

    from gpuskin_kernels import cuda

    check(cuda, name, cupy.asarray, cupy.asnumpy)
