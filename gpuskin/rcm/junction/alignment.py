"""Aligning the columns of a stack: the shape of the junction, before its level is set."""

from typing import NamedTuple

import numpy as np

from gpuskin.backend import Array, to_host
from gpuskin.rcm.junction.depths import DepthGrid
from gpuskin.rcm.junction.evidence import shallowness
from gpuskin.rcm.junction.layer_model import LayerModel
from gpuskin.rcm.junction.marks import OTHER_LAYER_UM, REACH_UM, TileMarks
from gpuskin.rcm.junction.smoothing import (
    MAX_LOG_ODDS,
    overall_shape,
    polish,
    prior_about,
    propagate,
    softmax,
)
from gpuskin.rcm.maps import quadratic_fit
from gpuskin.rcm.settings import DEJSettings
from gpuskin.rcm.tissue.cues import Cues
from gpuskin.rcm.tissue.masks import Masks

# More rounds let the layers drift to whatever they explain best, which need not be the junction.
ROUNDS = 2
# The cues keep this much weight beside the learned layers, for the same reason.
CUE_SHARE = 0.6
# Layers that only a few marks have taught take longer to settle.
TAUGHT_ROUNDS = 3
# Where a whole stack is uncertain, its layers were fitted badly too. So each tile's SD is scaled
# by their mean over this, within these bounds. Both were set on simulated stacks.
USUAL_SPREAD_UM, SPREAD_SCALES = 2.5, (0.8, 2.0)
# Marks bend the overall shape over the first distance, and the final surface over the second.
RESHAPE_UM, MEND_UM = 60.0, 12.0
# The evidence for an edge reaches this far from it.
OTHER_EDGE_UM = 16.0


class Alignment(NamedTuple):
    """A surface that the columns agree on. Maps are ``(rows, cols)`` in µm, on the host.

    Attributes
    ----------
    depth, spread : ndarray
        The surface, and the SD of the belief about it.
    shape : ndarray
        The overall shape that it was fitted about.
    belief : array, (candidates, tiles)
    evidence : array, (candidates, tiles), or 0
        The cues' evidence, or 0 if they were not used.
    """

    depth: np.ndarray
    spread: np.ndarray
    shape: np.ndarray
    belief: Array
    evidence: Array


class Aligner:
    """Fits surfaces to one stack, by layers that it learns from that stack."""

    def __init__(self, cues: Cues, masks: Masks, grid: DepthGrid, settings: DEJSettings) -> None:
        self._masks, self._grid, self._settings = masks, grid, settings
        self._layers = LayerModel(cues.sequences, cues.usable, grid)
        self._seen = masks.usable.mean(axis=0)

    def from_evidence(
        self, evidence: Array, rounds: int, above: np.ndarray | None = None
    ) -> Alignment:
        """Start from what the cues or a model say, ``(candidates, tiles)``.

        If a ``(rows, cols)`` surface is given, keep to the layers `above` it.
        """
        grid = self._grid
        prior = shallowness(self._masks, grid, self._settings)
        if above is not None:
            too_deep = grid.distance_from(grid.put(above)) > -OTHER_EDGE_UM
            prior = prior - np.float32(MAX_LOG_ODDS) * too_deep
        shape = overall_shape(evidence + prior, self._seen, self._grid)
        return self._refine(shape, prior, evidence, None, rounds)

    def from_marks(self, marks: TileMarks) -> Alignment:
        """Start from the marks alone, whose neighbourhoods teach the layers."""
        grid, shape = self._grid, self._shape_through(marks)
        prior = prior_about(*marks.neighbourhoods(), grid)
        belief = softmax(prior, grid) * grid.put(marks.nearest()[0].ravel() < REACH_UM)
        return self._refine(shape, prior, 0, belief, TAUGHT_ROUNDS)

    def near_marks(self, evidence: Array, marks: TileMarks, rounds: int) -> Alignment:
        """Start from what the cues say, but only of the layer that the marks lie on."""
        shape = self._shape_through(marks)
        prior = prior_about(shape, OTHER_LAYER_UM, self._grid)
        return self._refine(shape, 0, evidence + prior, None, rounds)

    def _shape_through(self, marks: TileMarks) -> np.ndarray:
        grid, surface = self._grid, self._masks.surface
        seen = np.isfinite(surface)
        # The junction runs parallel to the skin's surface, if most of that was seen.
        shape = quadratic_fit(surface, seen) if seen.mean() > 0.5 else np.zeros(grid.tiles)
        shape += np.median(marks.misses(shape))
        shape += marks.spread_out(marks.misses(shape), 2 * RESHAPE_UM)
        return shape

    def mended(self, fit: Alignment, marks: TileMarks) -> Alignment:
        """Refit with the marks as further evidence, and bend what still misses them."""
        astray = np.abs(marks.misses(fit.depth)) > OTHER_LAYER_UM
        shape = fit.shape + marks.spread_out(astray * marks.misses(fit.shape), RESHAPE_UM)
        prior = prior_about(*marks.neighbourhoods(), self._grid)
        fit = self._refine(shape, prior, fit.evidence, fit.belief, rounds=1)
        return fit._replace(depth=fit.depth + marks.spread_out(marks.misses(fit.depth), MEND_UM))

    def _refine(
        self, shape: np.ndarray, prior: Array, evidence: Array, belief: Array | None, rounds: int
    ) -> Alignment:
        """Learn the layers from `belief`, or else `evidence`, and align the columns by them."""
        grid, step = self._grid, self._settings.neighbour_step_um
        prior = prior + prior_about(shape, self._settings.relief_um, grid)
        if belief is None:
            belief = propagate(evidence + prior, grid, step)
        prior += CUE_SHARE * evidence
        for _ in range(rounds):
            total = self._layers.evidence(belief) + prior
            belief = propagate(total, grid, step)
        depth = polish(grid.mean_depth(belief), total, grid, step)
        variance = (belief * grid.distance_from(depth) ** 2).sum(axis=0)
        depth, variance = to_host(grid.backend.xp.stack([depth, variance])).reshape(2, *grid.tiles)
        spread = np.sqrt(variance)
        usual = np.average(spread, weights=grid.holds(depth) * self._seen + 1e-6)
        spread *= np.clip(usual / USUAL_SPREAD_UM, *SPREAD_SCALES)
        return Alignment(depth, spread, shape, belief, evidence)
