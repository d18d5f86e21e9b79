"""The layers above the junction, in each tile. On the host."""

from typing import NamedTuple

import numpy as np

from gpuskin.rcm.junction import TileSurface
from gpuskin.rcm.measures import LEAST_SURFACE


class UpperLayers(NamedTuple):
    """The skin's surface and the stratum corneum's lower edge, µm below the first slice.

    Both are ``(rows, cols)``, and NaN where unknown. `stated` is the surface's depth if it was
    taken on trust.
    """

    surface: np.ndarray
    corneum: np.ndarray
    stated: float | None


def upper_layers(tiles: TileSurface, surface_at: float | None) -> UpperLayers:
    """Return the layers above `tiles`. A surface that the stack shows overrules `surface_at`."""
    seen = np.isfinite(tiles.surface)
    if surface_at is not None and seen.mean() < LEAST_SURFACE:
        unknown = np.full_like(tiles.surface, np.nan)
        return UpperLayers(np.full_like(unknown, surface_at), unknown, surface_at)
    return UpperLayers(tiles.surface, tiles.surface + tiles.corneum, None)
