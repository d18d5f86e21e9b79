"""The nearest of a few centres to each of many points."""

import math
from typing import Any

import numpy as np

from gpuskin_kernels.cuda.runtime import THREADS, cuda, kernel, launch


@kernel
def nearest_centre_kernel(points: Any, centres: Any, out: Any) -> None:
    """Place one point in each thread."""
    point = cuda.grid(1)
    if point >= points.shape[0]:
        return
    nearest, least = 0, np.float32(math.inf)
    for centre in range(centres.shape[0]):
        square = np.float32(0)
        for axis in range(points.shape[1]):
            gap = points[point, axis] - centres[centre, axis]
            square += gap * gap
        if square < least:
            nearest, least = centre, square
    out[point, 0], out[point, 1] = np.float32(nearest), least


def nearest_centre(points: Any, centres: Any, out: Any) -> None:
    """Run the twin of `gpuskin_kernels.cpu.nearest_centre`."""
    launch(nearest_centre_kernel, math.ceil(len(points) / THREADS), points, centres, out)
