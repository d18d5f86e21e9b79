"""The feature engine that stacks, live frames and mosaics all use."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant, follows_array
from gpuskin.errors import UsageError
from gpuskin.ops.texture.gabor import GABOR
from gpuskin.ops.texture.glcm import GLCM
from gpuskin.ops.texture.moments import MOMENTS
from gpuskin.ops.texture.spectrum import SPECTRUM
from gpuskin.ops.texture.tiles import by_tile, map_tiles, per_tile
from gpuskin.ops.texture.wavelet import WAVELETS

FAMILIES = {
    "glcm": GLCM,
    "moment": MOMENTS,
    "wavelet": WAVELETS,
    "gabor": GABOR,
    "spectrum": SPECTRUM,
}
FEATURE_NAMES = tuple(
    name for family in FAMILIES.values() for names in family.parts.values() for name in names
)
MIN_TILE = 8


@dataclass(frozen=True)
class TextureFeatures:
    """Features of each tile. ``features["moment_mean"]`` is one of them, ``(..., rows, cols)``.

    Attributes
    ----------
    values : array of float32, (..., rows, cols, features)
    names : tuple of str
    """

    values: Array
    names: tuple[str, ...]

    def __getitem__(self, name: str) -> Array:
        if name not in self.names:
            raise KeyError(name)
        return self.values[..., self.names.index(name)]


@follows_array
def texture_features(
    images: Array, tile: int = 50, features: str | Iterable[str] | None = None
) -> TextureFeatures:
    """Compute named texture features of each tile.

    Parameters
    ----------
    images : array, (..., y, x)
        Types other than ``uint8`` pass through `to_uint8`. Partial tiles at the right and bottom
        are left out.
    tile : int
        Side of a tile, at least 8 px.
    features : str or iterable of str, optional
        Names from `FEATURE_NAMES`, patterns such as ``"gabor_*_coherence"``, or the families
        ``glcm``, ``moment``, ``wavelet``, ``gabor`` and ``spectrum``. Only the families, wavelet
        levels and filter scales that they need are computed. The default is all.

    Returns
    -------
    TextureFeatures
        Finite values on the device of `images`, in the order asked for.

    Examples
    --------
    >>> import numpy as np
    >>> grey = texture_features(np.full((100, 150), 7, np.uint8), features="moment")
    >>> grey["moment_mean"].tolist()
    [[7.0, 7.0, 7.0], [7.0, 7.0, 7.0]]
    """
    asked = (features,) if isinstance(features, str) else features
    names = FEATURE_NAMES if asked is None else _expand(tuple(asked))
    needed = [
        (family, parts)
        for family in FAMILIES.values()
        if (parts := [part for part, own in family.parts.items() if set(own) & set(names)])
    ]
    computed = tuple(family.parts[part] for family, parts in needed for part in parts)
    backend = backend_of(images)
    columns = _columns(backend, computed, names)

    def work(batch: Array) -> Array:
        out = per_tile(batch, tile, len(names))
        blocks = (block for family, parts in needed for block in family.compute(batch, tile, parts))
        for block, (sources, targets) in zip(blocks, columns, strict=True):
            block = block.astype(np.float32, copy=False)
            backend.kernels.copy_columns(by_tile(block), sources, targets, by_tile(out))
        return out

    memory = max(family.bytes_per_pixel for family, _ in needed)
    reach = max(family.reach for family, _ in needed)
    return TextureFeatures(map_tiles(work, images, tile, MIN_TILE, memory, reach), names)


@device_constant
def _columns(parts: tuple[tuple[str, ...], ...], names: tuple[str, ...]) -> tuple[np.ndarray, ...]:
    """Return for each part ``(2, n)``: where its features lie in it, and where among `names`."""
    pairs = (
        [(i, names.index(own)) for i, own in enumerate(part) if own in names] for part in parts
    )
    return tuple(np.array(pair, np.uint32).T.copy() for pair in pairs)


@functools.lru_cache
def _expand(features: tuple[str, ...]) -> tuple[str, ...]:
    names = []
    for asked in features:
        pattern = f"{asked}_*" if asked in FAMILIES else asked
        matches = [name for name in FEATURE_NAMES if fnmatchcase(name, pattern)]
        if not matches:
            raise UsageError(f"no texture feature is named {asked!r}; see ops.FEATURE_NAMES")
        names += matches
    if not names:
        raise UsageError("ask for at least one texture feature")
    return tuple(dict.fromkeys(names))
