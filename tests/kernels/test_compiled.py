"""Every CUDA kernel compiles and links for real GPUs, which needs no driver."""

import importlib.util
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpuskin_kernels.cpu
from tests.kernels import twin_cases
from tests.support.needs import need


def signatures(name, monkeypatch):
    """The kernel behind a launcher, with each set of types that the twins' cases launch it with."""
    from numba import typeof

    from gpuskin_kernels import cuda

    launcher, found = getattr(cuda, name), set()

    def record(kernel, blocks, *arguments):
        found.add((kernel.py_func, tuple(map(typeof, arguments))))

    monkeypatch.setattr(sys.modules[launcher.__module__], "launch", record)
    for arguments, expected in getattr(twin_cases, f"{name}_cases")():
        inputs = (value.copy() if isinstance(value, np.ndarray) else value for value in arguments)
        launcher(*inputs, np.empty(np.shape(expected), np.float32))
    return found


def faults(function, types, capability):
    from cuda.core import Linker, LinkerOptions, ObjectCode
    from numba import cuda

    ptx, _ = cuda.compile_ptx(function, types, cc=capability)
    options = LinkerOptions(arch="sm_{}{}".format(*capability), verbose=True)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    assert linker.link("cubin").code.startswith(b"\x7fELF")
    log = linker.get_info_log()
    local = re.findall(r"(\d+) bytes (?:spill|stack frame|lmem)", log)
    assert local, log
    return {
        "local memory": any(map(int, local)),
        "double precision": bool(re.search(r"\.f64\b", ptx)),
    }


@pytest.fixture(autouse=True)
def _compiler(monkeypatch):
    need(importlib.util.find_spec("numba_cuda"), "numba-cuda")
    # Numba asks the driver about the device when it types a call to a device function.
    device = SimpleNamespace(compute_capability=(8, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)])
@pytest.mark.parametrize("name", gpuskin_kernels.cpu.__all__)
def test_kernel_links_without_spills_or_double_precision(name, capability, monkeypatch):
    found = signatures(name, monkeypatch)
    assert found
    for function, types in found:
        assert not any(faults(function, types, capability).values())


def test_the_check_catches_double_precision_and_local_memory():
    from numba import cuda, typeof

    def careless(values, index):
        scratch = cuda.local.array(64, np.float32)
        for i in range(64):
            scratch[i] = values[i] * index[i]
        values[0] = scratch[index[0]]

    types = typeof(np.ones(1, np.float32)), typeof(np.ones(1, np.int32))
    assert all(faults(careless, types, (9, 0)).values())
