"""An array that refuses what CuPy refuses, and counts what would cross the bus."""

import operator
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

# Their results' sizes depend on the data, so CuPy has to wait for the device.
SYNCHRONISING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "histogram", "label"}


@dataclass
class Traffic:
    uploads: int = 0
    uploaded_bytes: int = 0
    downloads: int = 0
    downloaded_bytes: int = 0
    synchronisations: int = 0
    launches: int = 0
    plan_bytes: int = 0
    allocator: str = "pool"
    free_memory: int = 8 << 30
    # A single array past this size raises OutOfMemoryError.
    largest_array: int = 8 << 30

    def reset(self):
        self.__init__(free_memory=self.free_memory, largest_array=self.largest_array)


class OutOfMemoryError(MemoryError):
    pass


traffic = Traffic()


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "buifc":
            raise TypeError(f"CuPy has no arrays of {value.dtype}")
        return DeviceArray(np.asarray(value))
    if isinstance(value, dict):
        return {key: wrap(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [*map(wrap, value)] if isinstance(value, list) else (*map(wrap, value),)
    return value


def unwrap(value):
    if isinstance(value, DeviceArray):
        return value._data
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return [*map(unwrap, value)] if isinstance(value, list) else (*map(unwrap, value),)
    return value


def upload(host, dtype=None):
    array = np.array(host, dtype, order="C")
    traffic.uploads += 1
    traffic.uploaded_bytes += array.nbytes
    return wrap(array)


def call(name, function, args, kwargs):
    traffic.synchronisations += name in SYNCHRONISING
    args = unwrap(args)
    with np.errstate(all="ignore"):
        result = function(*args, **{key: unwrap(value) for key, value in kwargs.items()})
    fresh = getattr(result, "base", 0) is None and not any(result is value for value in args)
    if fresh and result.nbytes > traffic.largest_array:
        raise OutOfMemoryError(f"{result.nbytes} bytes")
    return wrap(result)


class DeviceArray:
    __array_ufunc__ = None
    __cuda_array_interface__ = None
    __hash__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, data):
        self._data = data

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion to a host array")

    def get(self):
        traffic.downloads += 1
        traffic.downloaded_bytes += self._data.nbytes
        traffic.synchronisations += 1
        return self._data.copy()

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._data, name)
        if not callable(value):
            return wrap(value)

        def method(*args, **kwargs):
            return call(name, value, args, kwargs)

        return method

    @staticmethod
    def _index(key):
        parts = key if isinstance(key, tuple) else (key,)
        parts = unwrap(tuple(upload(p) if isinstance(p, list | np.ndarray) else p for p in parts))
        traffic.synchronisations += any(getattr(part, "dtype", None) == "bool" for part in parts)
        return parts

    def __getitem__(self, key):
        return wrap(self._data[self._index(key)])

    def __setitem__(self, key, value):
        if isinstance(value, list | tuple):
            raise TypeError("CuPy assigns only scalars and device arrays")
        self._data[self._index(key)] = unwrap(value)


def _operator(name, reflected=False):
    def apply(*operands):
        if any(isinstance(operand, list | tuple) for operand in operands):
            raise TypeError("CuPy's operators take no lists")
        return call(name, getattr(operator, name), operands[:: -1 if reflected else 1], {})

    return apply


ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"
for _name in (*ARITHMETIC, "and", "or", "xor", "lshift", "rshift"):
    setattr(DeviceArray, f"__{_name}__", _operator(f"__{_name}__"))
    setattr(DeviceArray, f"__r{_name}__", _operator(f"__{_name}__", reflected=True))
    setattr(DeviceArray, f"__i{_name}__", _operator(f"__i{_name}__"))
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]:
    setattr(DeviceArray, f"__{_name}__", _operator(f"__{_name}__"))
