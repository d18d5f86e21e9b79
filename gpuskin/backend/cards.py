"""The visible GPUs, as the driver describes them. Nothing here creates a CUDA context."""

import ctypes
import functools
import os
from typing import Any, NamedTuple

DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
MANAGEMENT_LIBRARY = "nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1"
# Values of CUdevice_attribute, and of CUcomputemode.
COMPUTE_MODE, CAPABILITY_MAJOR, CAPABILITY_MINOR = 20, 75, 76
EXCLUSIVE_PROCESS = 3


class Card(NamedTuple):
    """One GPU.

    Attributes
    ----------
    id : str
        What selects it in ``CUDA_VISIBLE_DEVICES``.
    name : str
    capability : (int, int)
    memory : int
        Bytes.
    exclusive : bool
        Whether it admits only one process.
    bus : str
        Its PCI address.
    """

    id: str
    name: str
    capability: tuple[int, int]
    memory: int
    exclusive: bool = False
    bus: str = ""


def library(name: str) -> Any:
    """Return one of the driver's libraries, or None if it is not installed."""
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def visible_cards() -> tuple[Card, ...]:
    """Return the GPUs that this process may use, in CUDA's order."""
    return _ask_driver()


@functools.cache
def _ask_driver() -> tuple[Card, ...]:
    driver, count = library(DRIVER), ctypes.c_int()
    if driver is None or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    ids = listed.split(",") if listed else map(str, range(count.value))
    return tuple(_describe(driver, *pair) for pair in zip(range(count.value), ids, strict=False))


def _describe(driver: Any, index: int, listed_as: str) -> Card:
    device, memory = ctypes.c_int(), ctypes.c_size_t()
    name, bus = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetPCIBusId(bus, len(bus), device)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)

    def attribute(which: int) -> int:
        value = ctypes.c_int()
        driver.cuDeviceGetAttribute(ctypes.byref(value), which, device)
        return value.value

    return Card(
        id=listed_as.strip(),
        name=name.value.decode(),
        capability=(attribute(CAPABILITY_MAJOR), attribute(CAPABILITY_MINOR)),
        memory=memory.value,
        exclusive=attribute(COMPUTE_MODE) == EXCLUSIVE_PROCESS,
        bus=bus.value.decode(),
    )


def free_card_memory(card: Card) -> int:
    """Return the bytes that other programs leave free, or all if the driver does not tell."""
    nvml = library(MANAGEMENT_LIBRARY)
    if nvml is None or nvml.nvmlInit_v2():
        return card.memory
    handle, memory = ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()  # Total, free and used.
    failed = nvml.nvmlDeviceGetHandleByPciBusId_v2(card.bus.encode(), ctypes.byref(handle))
    failed = failed or nvml.nvmlDeviceGetMemoryInfo(handle, memory)
    nvml.nvmlShutdown()
    # For a MIG instance, this is the free memory of the whole card.
    return card.memory if failed else min(memory[1], card.memory)
