"""The junction at a slice's own size, and the measures taken from it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum

import numpy as np
from scipy import ndimage

from gpuskin.backend import backend_of
from gpuskin.ops import Registration
from gpuskin.rcm.junction.depths import END_MARGIN_UM
from gpuskin.rcm.junction.relief import Fidelity
from gpuskin.rcm.junction.tiles import TileSurface
from gpuskin.rcm.maps import fill_nearest, widen
from gpuskin.rcm.measures.skin import Measurement, Measures, Outside, Support, measure_skin
from gpuskin.rcm.measures.upper import UpperLayers
from gpuskin.rcm.tissue.masks import Masks
from gpuskin.rcm.tissue.profiles import TILE_UM, at_tile_centres
from gpuskin.rcm.verdict.rules import Quality, Verdict
from gpuskin.rcm.verdict.signs import Sign

# A wrinkle or shadow hides the skin's surface this far around it, but not always the junction.
HIDDEN_SURFACE_REACH_UM = 3 * TILE_UM
BAND_PIXELS = 100


class Layer(IntEnum):
    """The values of a label volume."""

    UNKNOWN = 0
    EPIDERMIS = 1
    TRANSITION = 2
    DERMIS = 3


@dataclass(frozen=True, eq=False, repr=False)
class DEJResult:
    """The junction of one stack, as NumPy arrays in the first slice's frame.

    Attributes
    ----------
    dej, epidermis, dermis : ndarray of float32, (y, x)
        The junction, and the top and bottom of the transition zone about it: µm below the first
        slice, NaN where unknown.
    confidence : ndarray of float32, (y, x)
        The estimated probability that the junction is within 4 µm of `dej`; 0 where unknown.
    surface, corneum : ndarray of float32, (y, x)
        The skin's surface, and the lower edge of the stratum corneum: µm below the first slice,
        NaN where they cannot be placed. A surface just above the first slice has a negative depth.
    wrinkle, shadow : ndarray of bool, (y, x)
        Where a wrinkle, or a hair, bubble or follicle, hides the junction.
    region : ndarray of bool, (y, x)
        Where measures are taken: everywhere, unless a region was given.
    trusted : ndarray of bool, (y, x)
        The part of `region` where the junction rests on its own evidence, and was not carried
        through from its neighbours. Relief, undulation and papillae are measured there.
    shifts, scores : ndarray, (z, 2) and (z,)
        Pixels that the content has moved since the first slice, and how well each slice matched.
    skin : {"dark", "fair", "unknown"}
        It is unknown only when there is no junction to tell it by.
    quality : {"good", "check", "none"}
        ``good`` if no check raised a doubt, which is no substitute for validation; ``check`` if
        one did; ``none`` if there is no junction.
    doubts : tuple of str
        What to look at, if the quality is ``check``. They come first in `warnings`.
    signs : tuple of Sign
        What the quality rests on: each sign's name, value and threshold.
    reason : str or None
        Why there is no junction anywhere.
    marks : ndarray, (n, 3)
        Those that the surface was fitted with: slice, y and x in the raw slices' pixels.
    pixel_size, z_step : float
        µm.
    device : {"cpu", "gpu"}
    surface_at : float or None
        The depth at which `surface` lies, if that was stated and not seen.
    outside : (float, float)
        The shares of the junction that lie above the first slice and below the last.
    fidelity : (float, float, float)
        The SD of the noise in `dej`, µm; the RMS of that noise's gradient; and the share of the
        junction's own gradient that `dej` keeps. The measures allow for these.
    """

    dej: np.ndarray
    epidermis: np.ndarray
    dermis: np.ndarray
    confidence: np.ndarray
    surface: np.ndarray
    corneum: np.ndarray
    wrinkle: np.ndarray
    shadow: np.ndarray
    region: np.ndarray
    trusted: np.ndarray
    shifts: np.ndarray
    scores: np.ndarray
    skin: str
    quality: Quality
    doubts: tuple[str, ...]
    signs: tuple[Sign, ...]
    reason: str | None
    marks: np.ndarray
    pixel_size: float
    z_step: float
    device: str
    surface_at: float | None = None
    outside: Outside = Outside()  # noqa: RUF009
    fidelity: Fidelity = Fidelity()  # noqa: RUF009

    @classmethod
    def from_tiles(
        cls,
        tiles: TileSurface,
        verdict: Verdict,
        masks: Masks,
        upper: UpperLayers,
        registration: Registration,
        region: np.ndarray,
        marks: np.ndarray,
        pixel_size: float,
        z_step: float,
        device: str,
    ) -> "DEJResult":
        """Interpolate `tiles` to slices of the size of `region`."""
        shape = region.shape

        def enlarge(values: np.ndarray, order: int = 1) -> np.ndarray:
            down, across = (
                _interpolation(count, size, pixel_size, order)
                for count, size in zip(values.shape, shape, strict=True)
            )
            return _banded_product(down, values.astype(np.float32) @ across.T)

        def enlarge_mask(mask: np.ndarray) -> np.ndarray:
            return enlarge(mask) > 0.5 if mask.any() != mask.all() else np.full(shape, mask.any())

        def enlarge_layer(depth: np.ndarray) -> np.ndarray:
            seen = np.isfinite(depth)
            if not seen.any():
                return np.full(shape, np.nan, np.float32)
            layer = enlarge(fill_nearest(depth, seen))
            layer[~enlarge_mask(seen)] = np.nan
            return layer

        known = enlarge_mask(tiles.known)
        bottom = (len(registration.shifts) - 1) * z_step
        dej, confidence = enlarge(tiles.depth, 3), enlarge(tiles.confidence)
        np.clip(dej, 0, bottom, out=dej)
        dej[~known], confidence[~known] = np.nan, 0
        # The transition zone reaches one SD of the depth to each side.
        zone = enlarge(np.hypot(tiles.spread, z_step / 4))
        in_region = at_tile_centres(region, tiles.depth.shape, pixel_size)
        open_to_view = tiles.depth[in_region & ~(masks.wrinkle | masks.shadow)]
        ends = open_to_view < END_MARGIN_UM, open_to_view > bottom - END_MARGIN_UM
        return cls(
            dej=dej,
            epidermis=np.maximum(dej - zone, 0),
            dermis=dej + zone,
            confidence=np.minimum(confidence, 1, out=confidence),
            surface=enlarge_layer(upper.surface),
            corneum=enlarge_layer(upper.corneum),
            wrinkle=enlarge_mask(masks.wrinkle),
            shadow=enlarge_mask(masks.shadow),
            region=region,
            trusted=known & region & enlarge_mask(tiles.trusted),
            # Rounded as in shifts.csv, so that a result is equal to its saved copy.
            shifts=registration.shifts.astype(np.float64).round(3),
            scores=registration.scores.astype(np.float64).round(3),
            skin=tiles.skin,
            quality=verdict.quality,
            doubts=verdict.doubts,
            signs=verdict.signs,
            reason=verdict.reason,
            marks=marks,
            pixel_size=pixel_size,
            z_step=z_step,
            device=device,
            surface_at=upper.stated,
            outside=Outside(*(float(end.sum() / max(end.size, 1)) for end in ends)),
            fidelity=tiles.fidelity,
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DEJResult):
            return NotImplemented
        pairs = ((getattr(self, one.name), getattr(other, one.name)) for one in fields(self))
        return all(
            np.array_equal(a, b, equal_nan=True) if isinstance(a, np.ndarray) else a == b
            for a, b in pairs
        )

    def __repr__(self) -> str:
        size = "×".join(map(str, (len(self.shifts), *self.dej.shape)))
        if not self.coverage:
            return f"<DEJResult of {size}: no junction; see its reason>"
        found = f"{np.nanmean(self.dej):.1f} µm deep over {self.coverage:.0%} of the field"
        marked = f", {len(self.marks)} marks" if len(self.marks) else ""
        return f"<DEJResult of {size}: {self.quality}, {self.skin} skin, {found}{marked}>"

    def with_measures(
        self, measures: Measures, papillae: np.ndarray | None, warnings: Sequence[str] | None
    ) -> "DEJResult":
        """Return a copy that reports what was saved with it. The rest is taken from its maps.

        Saved `papillae` are rounded. If the maps give the same ones again, their digits are used.
        """
        copy, own = replace(self), self._measurement
        gaps = own.gaps if warnings is None else (one for one in warnings if one not in self.doubts)
        if papillae is None or _same_papillae(papillae, own.papillae):
            papillae = own.papillae
        vars(copy)["_measurement"] = Measurement(own.values | measures, papillae, tuple(gaps))
        return copy

    @property
    def coverage(self) -> float:
        """The share of the field that has a depth."""
        return float(np.isfinite(self.dej).mean())

    @property
    def labels(self) -> np.ndarray:
        """The `Layer` of each voxel, ``uint8 (z, y, x)``. Above the skin it is unknown."""
        depths = np.arange(len(self.shifts)) * self.z_step
        return label_volume(self.epidermis, self.dermis, depths, labelled_from(self))

    def label_runs(self) -> tuple[np.ndarray, list[int]]:
        """Return `labels` without the slices that repeat, and how many slices each stands for."""
        depths = (np.arange(len(self.shifts)) * self.z_step).astype(np.float32)
        top = labelled_from(self)
        differs = np.arange(len(depths)) == 0
        for boundary in (top, self.epidermis, self.dermis):
            highest, lowest = (end.reduce(boundary, axis=None) for end in (np.fmin, np.fmax))
            differs[1:] |= (depths[1:] >= np.float32(highest)) & (depths[:-1] < np.float32(lowest))
        starts = np.flatnonzero(differs)
        labels = label_volume(self.epidermis, self.dermis, depths[starts], top)
        return labels, np.diff(starts, append=len(depths)).tolist()

    @property
    def measures(self) -> Measures:
        """The `surface_measures` of this skin. `warnings` says why any is None."""
        return dict(self._measurement.values)

    @property
    def papillae(self) -> np.ndarray:
        """A structured array with a row for each papilla, and the columns of ``papillae.csv``."""
        return self._measurement.papillae

    @property
    def warnings(self) -> tuple[str, ...]:
        """The `doubts`, and then why any measure is None."""
        return self.doubts + self._measurement.gaps

    @functools.cached_property
    def _measurement(self) -> Measurement:
        surface = self.surface if self.surface_at is None else self.surface_at
        errors = self.dermis - self.dej
        support = Support(
            self.region, self.trusted, errors, self.fidelity, self.outside, self.z_step
        )
        with backend_of(self.dej).active():  # The same sums, whatever the number of threads.
            return measure_skin(self.dej, self.pixel_size, surface, self.corneum, support)


def _same_papillae(saved: np.ndarray, found: np.ndarray) -> bool:
    return len(saved) == len(found) and np.allclose(saved.tolist(), found.tolist(), atol=1e-3)


def labelled_from(result: DEJResult) -> np.ndarray:
    """Return the depth at which a result's labels begin, ``(y, x)`` in µm.

    That is the skin's surface, continued beside wrinkles and shadows. Wherever else it is not seen,
    the skin lies above the first slice.
    """
    surface, step = result.surface, max(round(TILE_UM / 2 / result.pixel_size), 1)
    samples, hidden = surface[::step, ::step], (result.wrinkle | result.shadow)[::step, ::step]
    beside = widen(hidden, HIDDEN_SURFACE_REACH_UM / (step * result.pixel_size))
    continued = np.nan_to_num(fill_nearest(samples, np.isfinite(samples))) * beside
    enlarged = continued.repeat(step, axis=0).repeat(step, axis=1)
    return np.where(np.isnan(surface), enlarged[: len(surface), : surface.shape[1]], surface)


def label_volume(
    epidermis: np.ndarray, dermis: np.ndarray, depths: np.ndarray, surface: np.ndarray | float = 0
) -> np.ndarray:
    """Return the `Layer` of each voxel at `depths`, given ``(y, x)`` boundaries; all in µm."""
    labels = np.empty((len(depths), *epidermis.shape), np.uint8)
    top = np.where(np.isfinite(epidermis), surface, np.inf)
    given = (np.ascontiguousarray(one, np.float32) for one in (top, epidermis, dermis, depths))
    backend_of(labels).kernels.label_layers(*given, labels)
    return labels


def _banded_product(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return ``weights @ rows``. Each band of pixels needs only the few tiles that are near it."""
    product = np.empty((len(weights), rows.shape[1]), np.float32)
    for top in range(0, len(weights), BAND_PIXELS):
        band = weights[top : top + BAND_PIXELS]
        used = np.flatnonzero(band.any(axis=0))
        near = slice(used[0], used[-1] + 1)
        np.matmul(band[:, near], rows[near], out=product[top : top + BAND_PIXELS])
    return product


@functools.lru_cache(maxsize=16)
def _interpolation(tiles: int, pixels: int, pixel_size: float, order: int) -> np.ndarray:
    """Return the ``(pixels, tiles)`` matrix of a spline through the tiles' centres."""
    position = (np.arange(pixels) + 0.5) * pixel_size / TILE_UM - 0.5
    # A cubic carries the gradient on past the outer tiles, and does not flatten the field's rim.
    margin = order // 2 * 2
    units = np.pad(np.eye(tiles), ((0, 0), (margin, margin)), "reflect", reflect_type="odd")
    columns = [
        ndimage.map_coordinates(unit, [position + margin], order=order, mode="nearest")
        for unit in units
    ]
    return np.stack(columns, axis=1).round(7).astype(np.float32)
