"""Resampling a stack along a curved surface."""

from typing import Any

import numpy as np

from gpuskin_kernels.portable import ZERO, barrier, blocks, lanes, twin

RUN = 32


@twin(block_axes=1)
def follow_surface(
    cuts: Any, above: Any, shares: Any, step: int, rounding: float, out: Any
) -> None:
    """Fill ``out (rows, planes, x)`` from ``cuts (rows, slices, x)``, along a surface.

    A value lies ``shares (rows, x)`` of the way from slice ``above (rows, x) + step * plane`` to
    the next, plus `rounding`. It is 0 unless both slices are positive and its share is 0 or more.
    The last `RUN` columns of every array are padding.
    """
    rows, planes, padded = out.shape
    for row in blocks(rows):
        start = 0
        while start < padded - RUN:
            first = above[row, start]
            # Neighbours mostly lie between the same two slices. A whole vector of them is
            # written, and the next run overwrites those that do not.
            for plane in range(planes):
                y, at = np.uint64(row), np.uint64(first + step * plane)
                for lane in lanes(RUN):
                    x = np.uint64(start + lane)
                    upper = np.float32(cuts[y, at, x])
                    lower, share = np.float32(cuts[y, at + np.uint64(1), x]), shares[y, x]
                    known = (upper > ZERO) & (lower > ZERO) & (share >= ZERO)
                    value = upper + share * (lower - upper) + rounding
                    out[y, np.uint64(plane), x] = value if known else ZERO
            barrier()
            stop = min(start + RUN, padded - RUN)
            while start < stop and above[row, start] == first:
                start += 1
