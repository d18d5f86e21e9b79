"""Finding a device, moving arrays, and choosing the library for an array.

`backend_of` gives an array's ``xp``, ``fft``, ``ndimage`` and ``kernels``. `run_skimage` runs a
scikit-image function where the array is: through cuCIM on a GPU that has it, or else on the CPU,
with the result put back. `libraries_used` tells a job which libraries `run_skimage`, `ops.kmeans`
and `ops.hdbscan` chose, for its summary.

>>> import numpy as np
>>> with libraries_used() as used:
...     lab = run_skimage("color.rgb2lab", np.ones((2, 2, 3), np.float32))
>>> used
['scikit-image']

On a GPU that reads ``['cucim']``, or ``['scikit-image (on the CPU)']``. In tests, the ``cupy``
fixture's stand-in has cuCIM and cuML, and ``tests.support.strict_gpu.remove_rapids()`` takes both
away for the rest of a test.
"""

from gpuskin.backend.arrays import backend_of, device_constant, follows_array, to_host
from gpuskin.backend.base import Array, Backend
from gpuskin.backend.devices import backend_for, devices_chosen, falls_back, repeated
from gpuskin.backend.libraries import (
    cuml_fit,
    libraries_used,
    note_library,
    rapids,
    run_cuml,
    run_skimage,
)
from gpuskin.backend.probe import GpuStatus, probe_gpu
from gpuskin.backend.threads import thread_count, thread_map

__all__ = [
    "Array",
    "Backend",
    "GpuStatus",
    "backend_for",
    "backend_of",
    "cuml_fit",
    "device_constant",
    "devices_chosen",
    "falls_back",
    "follows_array",
    "libraries_used",
    "note_library",
    "probe_gpu",
    "rapids",
    "repeated",
    "run_cuml",
    "run_skimage",
    "thread_count",
    "thread_map",
    "to_host",
]
