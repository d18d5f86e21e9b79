"""HDBSCAN on the blue matrix of a photograph's centre. It describes, and does not diagnose."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from gpuskin import ops
from gpuskin.backend import Array, backend_for, falls_back, to_host
from gpuskin.choices import Points
from gpuskin.errors import UsageError
from gpuskin.lesion.features.scale import rescale
from gpuskin.lesion.preprocess import as_rgb

POINTS: tuple[Points, ...] = get_args(Points)
MATRIX_SIDES = range(8, 513)
# The minimum cluster sizes that the paper tries.
SWEEP = tuple(range(8, 21))
# The most pixels along a side that a channel's SD is taken from.
SD_SAMPLES = 512


@dataclass(frozen=True)
class Reading:
    """One interpretation of the paper: the choices that it does not state.

    Attributes
    ----------
    crop : float
        The side of the central square, as a share of the image's shorter side.
    matrix : int
        The side, in pixels, that the square is brought to.
    points : {"rows", "columns", "pixels"}
        What is clustered. A pixel is its place in the matrix and its blue level.
    """

    crop: float = 0.5
    matrix: int = 64
    points: Points = "rows"

    def __post_init__(self) -> None:
        if not 0 < self.crop <= 1:
            raise UsageError(f"the crop is a share above 0 and at most 1, not {self.crop}")
        if self.matrix not in MATRIX_SIDES:
            raise UsageError(f"the matrix has 8 to 512 rows, not {self.matrix}")
        if self.points not in POINTS:
            raise UsageError(f"points must be one of {', '.join(POINTS)}, not {self.points!r}")


@dataclass(frozen=True)
class BlueClusters:
    """The clusters of one photograph.

    Attributes
    ----------
    channel_sds : ndarray, (3,)
        Of red, green and blue in the crop, in grey levels.
    matrix : ndarray, (side, side)
    points : ndarray, (n, d)
    labels : ndarray of int, (n,)
        -1 for noise.
    tree : ops.ClusterTree
    sweep : tuple of int
        The number of clusters at each of the further sizes that were asked for.
    """

    channel_sds: np.ndarray
    matrix: np.ndarray
    points: np.ndarray
    labels: np.ndarray
    tree: ops.ClusterTree
    sweep: tuple[int, ...]

    @property
    def count(self) -> int:
        """The number of clusters."""
        return len(self.tree.selected)


@falls_back
def blue_clusters(
    image: Array,
    min_cluster_size: int = 10,
    reading: Reading | None = None,
    sweep: Sequence[int] = (),
    device: str = "auto",
) -> BlueClusters:
    """Crop the centre of an RGB image, measure each channel's SD, and cluster the blue matrix.

    Parameters
    ----------
    image : array, (y, x, 3)
    min_cluster_size : int
    reading : Reading, optional
    sweep : sequence of int
        Further minimum cluster sizes to count the clusters at, such as `SWEEP`.
    device : {"auto", "cpu", "gpu"}
    """
    reading, backend = reading or Reading(), backend_for(device, image)
    with backend.active():
        xp, image = backend.xp, as_rgb(image)
        side = max(round(reading.crop * min(image.shape[:2])), 1)
        top, left = ((size - side) // 2 for size in image.shape[:2])
        crop, every = (
            backend.put(image[top : top + side, left : left + side]),
            side // SD_SAMPLES + 1,
        )
        sds = xp.stack([crop[::every, ::every, channel].std() for channel in range(3)])
        matrix = xp.rint(rescale(crop[..., 2:], (reading.matrix,) * 2, backend)[0])
        if reading.points == "pixels":
            points = xp.concatenate([xp.indices(matrix.shape), matrix[None]]).reshape(3, -1).T
        else:
            points = matrix if reading.points == "rows" else matrix.T
        tree = ops.hdbscan_tree(points, min_cluster_size)
        counts = tuple(len(ops.hdbscan_tree(points, size).selected) for size in sweep)
        sds, matrix, points, labels = map(to_host, (sds, matrix, points, tree.labels))
        return BlueClusters(sds, matrix, points, labels, tree, counts)
