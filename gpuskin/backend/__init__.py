"""Finding a device, moving arrays, and choosing the library for an array."""

from gpuskin.backend.base import Array, Backend
from gpuskin.backend.choice import (
    DEVICES,
    backend_for,
    backend_of,
    device_constant,
    follows_array,
    to_host,
)
from gpuskin.backend.probe import GpuStatus, probe_gpu
from gpuskin.backend.threads import thread_count, thread_map

__all__ = [
    "DEVICES",
    "Array",
    "Backend",
    "GpuStatus",
    "backend_for",
    "backend_of",
    "device_constant",
    "follows_array",
    "probe_gpu",
    "thread_count",
    "thread_map",
    "to_host",
]
