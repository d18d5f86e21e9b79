"""The junction at a slice's own size, and the measures taken from it."""

import functools
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy import ndimage

from gpuskin.ops import Registration
from gpuskin.rcm.junction import TileSurface
from gpuskin.rcm.profiles import TILE_UM
from gpuskin.rcm.verdict import Quality

Measures = dict[str, float | None]


class Layer(IntEnum):
    """The values of a label volume."""

    UNKNOWN = 0
    EPIDERMIS = 1
    TRANSITION = 2
    DERMIS = 3


@dataclass(frozen=True)
class DEJResult:
    """The junction of one stack, as NumPy arrays in the first slice's frame.

    Attributes
    ----------
    dej, epidermis, dermis : ndarray of float32, (y, x)
        The junction, and the top and bottom of the transition zone about it: µm below the first
        slice, NaN where unknown.
    confidence : ndarray of float32, (y, x)
        The method's belief, 0 to 1, that the junction is within 4 µm of `dej`; 0 where unknown.
    surface : ndarray of float32, (y, x)
        The skin's surface, µm below the first slice; NaN where it is not in the stack.
    wrinkle, shadow : ndarray of bool, (y, x)
        Where a wrinkle, or a hair, bubble or follicle, hides the junction.
    shifts, scores : ndarray, (z, 2) and (z,)
        Pixels that the content has moved since the first slice, and how well each slice matched.
    skin : {"dark", "fair", "unknown"}
        It is unknown only when there is no junction to tell it by.
    quality : {"good", "check", "none"}
        ``good`` if no check raised a doubt, which is no substitute for validation; ``check`` if
        one did; ``none`` if there is no junction.
    warnings : tuple of str
        What to look at, if the quality is ``check``.
    reason : str or None
        Why there is no junction anywhere.
    marks : ndarray, (n, 3)
        Those that the surface was fitted with: slice, y and x in the raw slices' pixels.
    pixel_size, z_step : float
        µm.
    device : {"cpu", "gpu"}
    """

    dej: np.ndarray
    epidermis: np.ndarray
    dermis: np.ndarray
    confidence: np.ndarray
    surface: np.ndarray
    wrinkle: np.ndarray
    shadow: np.ndarray
    shifts: np.ndarray
    scores: np.ndarray
    skin: str
    quality: Quality
    warnings: tuple[str, ...]
    reason: str | None
    marks: np.ndarray
    pixel_size: float
    z_step: float
    device: str

    @classmethod
    def from_tiles(
        cls,
        tiles: TileSurface,
        registration: Registration,
        shape: tuple[int, ...],
        pixel_size: float,
        z_step: float,
        device: str,
        marks: np.ndarray,
    ) -> "DEJResult":
        """Interpolate `tiles` to slices of `shape` pixels."""

        def enlarge(values: np.ndarray, order: int = 1) -> np.ndarray:
            down, across = (
                _interpolation(count, size, pixel_size, order)
                for count, size in zip(values.shape, shape, strict=True)
            )
            return down @ values.astype(np.float32) @ across.T

        known = enlarge(tiles.known) > 0.5
        bottom = (len(registration.shifts) - 1) * z_step
        dej = np.where(known, np.clip(enlarge(tiles.depth, 3), 0, bottom), np.nan)
        # The transition zone reaches one SD of the belief to each side.
        zone = enlarge(np.hypot(tiles.spread, z_step / 4))
        seen = enlarge(np.isfinite(tiles.surface))
        surface = enlarge(np.nan_to_num(tiles.surface)) / np.where(seen > 0.5, seen, np.nan)
        return cls(
            dej=dej,
            epidermis=np.maximum(dej - zone, 0),
            dermis=dej + zone,
            confidence=np.clip(enlarge(tiles.confidence), 0, 1) * known,
            surface=surface,
            wrinkle=enlarge(tiles.wrinkle) > 0.5,
            shadow=enlarge(tiles.shadow) > 0.5,
            shifts=registration.shifts,
            scores=registration.scores,
            skin=tiles.skin,
            quality=tiles.quality,
            warnings=tiles.verdict.doubts,
            reason=tiles.verdict.reason,
            marks=marks,
            pixel_size=pixel_size,
            z_step=z_step,
            device=device,
        )

    @property
    def coverage(self) -> float:
        """The share of the field that has a depth."""
        return float(np.isfinite(self.dej).mean())

    @property
    def labels(self) -> np.ndarray:
        """The `Layer` of each voxel, ``uint8 (z, y, x)``. Above the skin it is unknown."""
        depths = np.arange(len(self.shifts)) * self.z_step
        return label_volume(self.epidermis, self.dermis, depths, np.nan_to_num(self.surface))

    @property
    def measures(self) -> Measures:
        """The `surface_measures` of this junction."""
        return surface_measures(self.dej, self.pixel_size, self.surface)


def label_volume(
    epidermis: np.ndarray, dermis: np.ndarray, depths: np.ndarray, surface: np.ndarray | float = 0
) -> np.ndarray:
    """Return the `Layer` of each voxel at `depths`, given ``(y, x)`` boundaries; all in µm."""
    labels = np.empty((len(depths), *epidermis.shape), np.uint8)
    top = np.where(np.isfinite(epidermis), surface, np.inf)
    for depth, plane in zip(depths.tolist(), labels, strict=True):
        plane[:] = depth >= epidermis
        plane += depth >= dermis
        plane += 1
        plane *= depth >= top
    return labels


def surface_measures(
    dej: np.ndarray, pixel_size: float, surface: np.ndarray | None = None
) -> Measures:
    """Measure a junction, over the pixels that have a depth.

    Parameters
    ----------
    dej, surface : ndarray, (y, x)
        The junction and the skin's surface, µm; NaN where unknown.
    pixel_size : float
        µm.

    Returns
    -------
    dict
        ``coverage``; ``dej_mean_um`` and ``dej_sd_um``; ``mosaic_depth_um``, the median, where a
        slice is half epidermis and half dermis; ``relief_um``, from the 5th to the 95th
        percentile; ``undulation``, surface area over projected area; and
        ``epidermal_thickness_um``, the mean depth below the skin's surface, if that is known over
        at least half the junction. A measure that cannot be taken is None.
    """
    coverage = float(np.isfinite(dej).mean())
    # The surface has no detail below a tile, so a few samples a tile give the same figures.
    stride = max(min(int(TILE_UM / 5 / pixel_size), min(dej.shape) // 8), 1)
    sparse = dej[::stride, ::stride].astype(np.float64)
    depths = dej[np.isfinite(dej)]
    slopes = np.hypot(*np.gradient(sparse, stride * pixel_size))
    thickness = sparse - (np.nan if surface is None else surface[::stride, ::stride])
    if np.isfinite(thickness).sum() < np.isfinite(sparse).sum() / 2:
        thickness = np.empty(0)

    def mean(values: np.ndarray) -> float | None:
        values = values[np.isfinite(values)]
        return float(values.mean(dtype=np.float64)) if values.size else None

    levels = np.nanpercentile(sparse, (5, 50, 95)).tolist() if mean(sparse) is not None else None
    return {
        "coverage": coverage,
        "dej_mean_um": mean(depths),
        "dej_sd_um": float(depths.std()) if depths.size else None,
        "mosaic_depth_um": levels[1] if levels else None,
        "relief_um": levels[2] - levels[0] if levels else None,
        "undulation": mean(np.hypot(1, slopes)),
        "epidermal_thickness_um": mean(thickness),
    }


@functools.lru_cache(maxsize=16)
def _interpolation(tiles: int, pixels: int, pixel_size: float, order: int) -> np.ndarray:
    """Return the ``(pixels, tiles)`` matrix of a spline through the tiles' centres."""
    position = (np.arange(pixels) + 0.5) * pixel_size / TILE_UM - 0.5
    columns = [
        ndimage.map_coordinates(unit, [position], order=order, mode="nearest")
        for unit in np.eye(tiles)
    ]
    return np.stack(columns, axis=1).round(7).astype(np.float32)
