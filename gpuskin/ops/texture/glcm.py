"""Grey-level co-occurrence."""

import operator

from gpuskin.backend import Array, backend_of, follows_array
from gpuskin.errors import UsageError
from gpuskin.ops.texture.tiles import Family, map_tiles, per_tile
from gpuskin_kernels.constants import MAX_GLCM_LEVELS

PROPERTIES = ("contrast", "energy", "correlation", "homogeneity")
ANGLES = (0, 45, 90, 135)
# A tile of 50×50 px then has a few pairs for each cell of its matrix.
LEVELS = 32


@follows_array
def glcm_features(images: Array, tile: int = 50, levels: int = LEVELS) -> Array:
    """Compute co-occurrence properties of each tile, as scikit-image's ``graycoprops`` does.

    Parameters
    ----------
    images : array, (..., y, x)
        A ``uint8`` value's level is ``value * levels // 256``. Other types pass through
        `to_uint8` first. Partial tiles at the right and bottom are left out.
    tile : int
        Side of a tile, px.
    levels : int
        Grey levels, 2 to 64.

    Returns
    -------
    array of float32, (..., rows, cols, 4, 4)
        Contrast, energy, correlation and homogeneity, each at 0, 45, 90 and 135 degrees. Those
        pair a pixel with its neighbour at (dy, dx) = (0, 1), (1, 1), (1, 0) and (1, -1). The
        matrices are symmetric and normed. A flat tile has a correlation of 1.

    References
    ----------
    Haralick, Shanmugam and Dinstein (1973), doi:10.1109/TSMC.1973.4309314.

    Examples
    --------
    >>> import numpy as np
    >>> stripes = np.tile(np.uint8([0, 8]), (50, 25))
    >>> glcm_features(stripes)[0, 0, 0].tolist()
    [1.0, 1.0, 0.0, 1.0]
    """
    if not 2 <= operator.index(levels) <= MAX_GLCM_LEVELS:
        raise UsageError(f"levels must be 2 to {MAX_GLCM_LEVELS}, not {levels}")
    return map_tiles(lambda batch: _glcm(batch, tile, levels), images, tile, 2, bytes_per_pixel=2)


def _glcm(images: Array, tile: int, levels: int) -> Array:
    out = per_tile(images, tile, len(PROPERTIES), len(ANGLES))
    backend_of(images).kernels.glcm(images, int(tile), int(levels), out)
    return out


def _compute(images: Array, tile: int, parts: list[int]) -> list[Array]:
    xp = backend_of(images).xp
    values = _glcm(images, tile, LEVELS)
    ranges = values.max(axis=-1, keepdims=True) - values.min(axis=-1, keepdims=True)
    values = xp.concatenate([values, values.mean(axis=-1, keepdims=True), ranges], axis=-1)
    return [values.reshape(*values.shape[:3], -1)]


_NAMES = tuple(f"glcm_{name}_{over}" for name in PROPERTIES for over in (*ANGLES, "mean", "range"))
GLCM = Family({0: _NAMES}, _compute, bytes_per_pixel=2)
