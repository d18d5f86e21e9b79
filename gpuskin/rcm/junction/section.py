"""The cues at each distance from a fitted surface, where their noise averages out. On the host."""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpuskin.backend import Array, to_host
from gpuskin.rcm.junction.depths import DepthGrid, sample_columns
from gpuskin.rcm.maps import pool
from gpuskin.rcm.tissue.cues import STACKED_CUES, Cue, Cues

OFFSET_STEP_UM = 2.0
OFFSETS = np.arange(-44, 66, OFFSET_STEP_UM)
Window = tuple[float, float]
"""From a top to a bottom, µm below the surface."""
# Cues are independent between patches of this SD.
PATCH_UM = 20.0
# A mean over fewer tiles than this, or than this share of the field, is not used.
LEAST_TILES, LEAST_SHARE = 12, 0.03
_ALONG = np.linspace(0, 1, 16)


class Estimate(NamedTuple):
    """A mean over the field and its standard error; NaN if too little was seen."""

    mean: float
    error: float

    def exceeds(self, least: float, errors: float) -> bool:
        """Tell whether the mean is above `least` by so many standard `errors`."""
        return self.mean > least + errors * self.error


class Edge(NamedTuple):
    """Where a cue rises most steeply, µm below the surface, and by how much per µm."""

    offset: float
    gradient: float


@dataclass(frozen=True)
class Section:
    """Each cue at `OFFSETS` from a surface, ``(offsets, rows, cols)``, and 1 where it was `seen`.

    The surface lies at `depth`. Windows count from `level`, which is µm below it.
    """

    cues: dict[Cue, np.ndarray]
    seen: np.ndarray
    depth: np.ndarray
    tile: float
    level: float = 0.0
    _tile_means: dict[tuple[Cue, Window], np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def along(
        cls, depth: np.ndarray, cues: Cues, grid: DepthGrid, odds: Array | None = None
    ) -> "Section":
        """Sample the cues, and a model's `odds` of dermis, about ``depth (rows, cols)`` in µm."""
        names, volumes = STACKED_CUES, cues.stacked
        if odds is not None:
            names, volumes = (*names, "odds"), grid.backend.xp.concatenate([volumes, odds[None]])
        position = (depth.ravel() + OFFSETS[:, None]) / grid.z_step
        sampled = to_host(sample_columns(volumes, grid.put(position)))
        usable, *values = sampled.reshape(len(sampled), -1, *grid.tiles)
        inside = (position >= 0) & (position <= len(cues.usable) - 1)
        seen = ((usable > 0.99) & inside.reshape(usable.shape)).astype(np.float32)
        return cls(dict(zip(names, values, strict=True)), seen, depth, grid.tile)

    def tile_means(self, cue: Cue, window: Window) -> np.ndarray:
        """Return each tile's mean of `cue` in `window`, ``(rows, cols)``; NaN where not seen."""
        if (cue, window) not in self._tile_means:
            part = slice(*np.searchsorted(OFFSETS - self.level, window))
            counts = self.seen[part].sum(axis=0)
            totals = np.einsum("ijk,ijk->jk", self.cues[cue][part], self.seen[part])
            self._tile_means[cue, window] = totals / np.where(counts > 0, counts, np.nan)
        return self._tile_means[cue, window]

    def mean(self, cue: Cue, window: Window, minus: Window | None = None) -> Estimate:
        """Return the field's mean of `cue` in `window`, `minus` that in another window."""
        values = self.tile_means(cue, window)
        if minus is not None:
            values = values - self.tile_means(cue, minus)
        known = np.isfinite(values)
        if known.sum() < max(min(LEAST_TILES, known.size / 4), LEAST_SHARE * known.size):
            return Estimate(math.nan, math.nan)
        mean = float(values[known].mean())
        deviation = np.where(known, values - mean, 0)
        # The variance of a mean is the sum of the covariances, and only a patch's own tiles covary.
        sd = PATCH_UM / self.tile
        covariance = 2 * math.pi * sd**2 * (deviation * pool(deviation, sd)).sum()
        return Estimate(mean, math.sqrt(max(covariance, (deviation**2).sum())) / known.sum())

    def profile(self, cue: Cue) -> np.ndarray:
        """Return the field's mean of `cue` at each offset, held level where little was seen."""
        counts = self._counts
        enough = counts >= min(max(LEAST_TILES, LEAST_SHARE * counts.max()), counts.max())
        means = np.einsum("ijk,ijk->i", self.cues[cue], self.seen) / np.maximum(counts, 1)
        return np.interp(OFFSETS, OFFSETS[enough], means[enough])

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        return self.seen.sum(axis=(1, 2))


def steepest_rise(profile: np.ndarray, window: Window) -> Edge:
    """Find the edge at which `profile` rises most steeply within `window`."""
    gradient = ndimage.gaussian_filter1d(profile, 1, order=1, mode="nearest") / OFFSET_STEP_UM
    # The flank of an edge that lies outside the window is no edge.
    peaks = gradient * (gradient == ndimage.maximum_filter1d(gradient, 3))
    peaks[(window[0] > OFFSETS) | (window[1] < OFFSETS)] = 0
    if peaks.max() <= 0:
        return Edge(float(np.mean(window)), 0.0)
    # A high power keeps to the peak, and still places it between samples.
    near = np.abs(OFFSETS - OFFSETS[peaks.argmax()]) <= 3 * OFFSET_STEP_UM
    weights = (np.clip(gradient, 0, peaks.max()) / peaks.max()) ** 4 * near
    return Edge(float(np.average(OFFSETS, weights=weights)), float(peaks.max()))


def window_mean(profile: np.ndarray, window: Window) -> float:
    """Return the mean of `profile` over `window`."""
    top, bottom = window
    return float(np.interp(top + (bottom - top) * _ALONG, OFFSETS, profile).sum()) / len(_ALONG)
