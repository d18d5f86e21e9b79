"""One standard pose for a photograph, however it was turned or mirrored.

A lesion has no up or left. Whatever is computed in the standard pose is the same for all eight
quarter turns and mirror images, at no cost, where averaging over them would cost eight times.
"""

from typing import NamedTuple

import numpy as np

from gpuskin.backend import Array, to_host


class Pose(NamedTuple):
    """Reversals of the rows and of the columns, and then a transposition."""

    upside_down: bool
    mirrored: bool
    transposed: bool

    def _reversed(self, array: Array) -> Array:
        return array[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1]

    def apply(self, array: Array) -> Array:
        """Return a view of ``(y, x, ...)`` in this pose."""
        array = self._reversed(array)
        return array.swapaxes(0, 1) if self.transposed else array

    def undo(self, array: Array) -> Array:
        """Return the view of which `apply` makes `array`."""
        return self._reversed(array.swapaxes(0, 1) if self.transposed else array)


def standard_pose(image: Array) -> Pose:
    """Return the pose that lays ``uint8 (y, x, 3)`` on its long side, lighter at bottom right."""
    sums = (to_host(image[..., 1].sum(axis=axis, dtype="uint32")) for axis in (1, 0))
    # Whole numbers, so that a mirror image gets exactly the opposite moment.
    down, across = (int(line @ np.arange(1 - len(line), len(line), 2)) for line in sums)
    height, width = image.shape[:2]
    return Pose(down < 0, across < 0, (height, abs(down)) > (width, abs(across)))
