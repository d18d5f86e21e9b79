"""A stand-in for CuPy, on which the real GPU branch of every method runs.

It is quick, needs no CUDA wheels, and can be made to fail in ways that the mock GPU cannot.
Arithmetic is NumPy's and SciPy's, and a CUDA kernel's launch runs its CPU twin. Whether the real
libraries take a call is for the mock to show.
"""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import sys
import types
from types import SimpleNamespace

import numpy as np
import pytest

import gpuskin_kernels
import gpuskin_kernels.cpu
from gpuskin.backend import arrays, cards, devices, libraries, probe, timings
from tests.support import strict_array
from tests.support.strict_array import DeviceArray, OutOfMemoryError, call, traffic, upload
from tests.support.strict_cuml import HDBSCAN, KMeans

# Each GPU module, and the CPU module that computes for it.
MIRRORS = {
    "cupy": "numpy",
    "cupy.linalg": "numpy.linalg",
    "cupy.fft": "numpy.fft",
    "cupyx.scipy.fft": "scipy.fft",
    "cupyx.scipy.ndimage": "scipy.ndimage",
    **{
        f"cucim.skimage.{name}": f"skimage.{name}"
        for name in ("color", "filters", "measure", "morphology", "segmentation", "transform")
    },
}
# Unlike NumPy's, these take no list in place of an array.
SEQUENCE_TAKERS = {"stack", "concatenate", "hstack", "vstack", "column_stack"}
CARD = cards.Card("0", "Stand-in", (9, 0), 8 << 30)


def package(name, **attributes):
    module = types.ModuleType(name)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
    module.__path__ = []
    vars(module).update(attributes)
    return module


def mirror(name, host_name):
    def lookup(attribute):
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        value = getattr(importlib.import_module(host_name), attribute)
        if isinstance(value, type) or not callable(value):
            return value

        def function(*args, **kwargs):
            if args and isinstance(args[0], list) and attribute not in SEQUENCE_TAKERS:
                raise TypeError(f"{name}.{attribute} takes an array, not a list")
            return call(attribute, value, args, kwargs)

        return function

    return package(name, __getattr__=lookup)


class Stream(contextlib.nullcontext):
    ptr = id = 0

    def __init__(self, *args, **kwargs):
        super().__init__(self)

    def record(self):
        return object()

    def wait_event(self, event):
        pass

    def synchronize(self):
        traffic.synchronisations += 1


def plan_cache():
    def clear():
        traffic.plan_bytes = 0

    return SimpleNamespace(
        get_size=lambda: 16,
        set_size=lambda size: None,
        get_curr_memsize=lambda: traffic.plan_bytes,
        clear=clear,
    )


class CuFFTError(RuntimeError):
    def __init__(self, result):
        self.result = result


def as_device(values, dtype=None):
    if isinstance(values, DeviceArray):
        return values if dtype is None else values.astype(dtype, copy=False)
    return upload(values, dtype)


def launcher(twin):
    def launch(*arguments):
        traffic.launches += 1
        twin(*strict_array.unwrap(arguments))

    return launch


def build_modules():
    modules = {name: mirror(name, host) for name, host in MIRRORS.items()}
    cupy, plans = modules["cupy"], plan_cache()
    runtime = SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        runtimeGetVersion=lambda: 13000,
        driverGetVersion=lambda: 13000,
        getDeviceProperties=lambda index: {"name": b"Stand-in"},
        memGetInfo=lambda: (traffic.free_memory, 8 << 30),
        CUDARuntimeError=type("CUDARuntimeError", (RuntimeError,), {}),
    )
    pool = SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)
    cuda = SimpleNamespace(
        cufft=SimpleNamespace(CuFFTError=CuFFTError),
        get_allocator=lambda: traffic.allocator,
        set_allocator=lambda allocator: setattr(traffic, "allocator", allocator),
        Device=Stream,
        Stream=Stream,
        get_current_stream=Stream,
        runtime=runtime,
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    )
    own = SimpleNamespace(
        ndarray=DeviceArray,
        asarray=as_device,
        asnumpy=DeviceArray.get,
        cuda=cuda,
        get_default_memory_pool=lambda: pool,
    )
    vars(cupy).update(vars(own))
    modules["cupy.fft"].config = SimpleNamespace(get_plan_cache=lambda: plans)
    modules["cupyx"] = package("cupyx", empty_pinned=np.empty)
    modules["cuml.cluster"] = package("cuml.cluster", KMeans=KMeans, HDBSCAN=HDBSCAN)
    for name in list(modules):
        while "." in name:
            parent, _, child = name.rpartition(".")
            setattr(modules.setdefault(parent, package(parent)), child, modules[name])
            name = parent
    cpu = gpuskin_kernels.cpu
    launches = {name: launcher(getattr(cpu, name)) for name in cpu.__all__}
    modules["gpuskin_kernels.cuda"] = package("gpuskin_kernels.cuda", **launches)
    return modules


def _forget_devices():
    sys.modules.pop("gpuskin.backend.gpu", None)
    arrays.backend_at.cache_clear()
    devices._report_once.cache_clear()
    probe._probe.cache_clear()
    timings.stored_timings.cache_clear()
    libraries.import_rapids.cache_clear()


def remove_rapids():
    """Leave the stand-in with only CuPy, until it is uninstalled. A real GPU keeps what it has."""
    if getattr(sys.modules.get("cupy"), "ndarray", None) is DeviceArray:
        sys.modules.update(cucim=None, cuml=None)
        libraries.import_rapids.cache_clear()


@contextlib.contextmanager
def installed():
    modules = build_modules()
    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        patch.setattr(gpuskin_kernels, "cuda", modules["gpuskin_kernels.cuda"], raising=False)
        patch.setattr(cards, "_ask_driver", lambda: (CARD,))
        _forget_devices()
        traffic.__init__()
        try:
            yield traffic
        finally:
            _forget_devices()
