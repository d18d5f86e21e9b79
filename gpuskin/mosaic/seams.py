"""Measuring the offset across every seam."""

from dataclasses import dataclass

import numpy as np

from gpuskin.mosaic.layout import Layout
from gpuskin.mosaic.matching import CERTAIN, CHANCE, POSSIBLE, Matcher
from gpuskin.mosaic.refinement import choose_binning, refine

# Abutted tiles seem to overlap by a pixel or two, as the scene runs on across the seam.
MIN_OVERLAP_PIXELS = 3.5
# Offsets within this share of a tile agree on the stage's step.
AGREEMENT = 0.02
SEVERAL = 3
SAMPLED_SEAMS = 12
# The evidence that is needed near the usual offset, where chance has few places to try.
POSSIBLE_NEARBY = 4.5


@dataclass(frozen=True)
class Seams:
    """The seams between neighbouring tiles.

    Attributes
    ----------
    pairs : ndarray of int, (m, 2)
        A tile, and its neighbour below or to the right.
    axes : ndarray of int, (m,)
        0 for below, 1 for right.
    offsets : ndarray, (m, 2)
        From the first tile to the second, (y, x) in px. NaN where they do not match.
    scores : ndarray, (m,)
        Band-passed correlation of the overlap, 0 to 1.
    errors : ndarray, (m,)
        Each offset's predicted standard error, px.
    steps : ndarray, (2, 2)
        The usual offset along each axis.
    """

    pairs: np.ndarray
    axes: np.ndarray
    offsets: np.ndarray
    scores: np.ndarray
    errors: np.ndarray
    steps: np.ndarray


def measure_seams(matcher: Matcher, layout: Layout, overlap: float | None, reach: float) -> Seams:
    """Register each tile of `layout` with its neighbours. `overlap` is the stated one, if any."""
    parts, steps = [], []
    for axis in (0, 1):
        pairs, size = layout.pairs(axis), matcher.tiles.shape[1 + axis]
        found, usual = np.full((len(pairs), 5), np.nan), np.array([(overlap or 0) * size, 0])
        if overlap != 0 and len(pairs):
            found = _register(matcher, pairs, axis, reach)
        if np.isfinite(found).any():
            usual = np.nanmedian(found[:, :2], axis=0)
        offsets, scores = _offsets(found[:, :2], axis, size), np.nan_to_num(found[:, 2])
        parts.append((pairs, np.full(len(pairs), axis), offsets, scores, found[:, 4]))
        steps.append(_offsets(usual, axis, size))
    pairs, axes, offsets, scores, errors = map(np.concatenate, zip(*parts, strict=True))
    return Seams(pairs, axes, offsets, scores, errors, np.array(steps))


def _offsets(overlaps: np.ndarray, axis: int, size: int) -> np.ndarray:
    """Turn (overlap, sideways offset) into (y, x)."""
    return np.add((size, 0), overlaps * (-1, 1))[..., :: -1 if axis else 1]


def _register(matcher: Matcher, pairs: np.ndarray, axis: int, reach: float) -> np.ndarray:
    """Return the columns of `refine` for each pair; NaN where there is no match."""
    size = matcher.tiles.shape[1 + axis]
    shown = ~matcher.blank[pairs].any(axis=1)
    found = _search(matcher, pairs, axis, reach)
    result = np.full((len(pairs), 5), np.nan)
    matched, usual = _plausible(found, shown, AGREEMENT * size)
    if not matched.any():
        return result
    guesses = found[matched, :2]
    binning = choose_binning(matcher, pairs[matched], axis, guesses)
    refined = refine(matcher, pairs[matched], axis, guesses, binning, 0)
    rough = np.column_stack([found[matched], np.full(len(guesses), matcher.binning / 2)])
    rough[rough[:, 3] <= POSSIBLE] = np.nan
    result[matched] = np.where(refined[:, 3:4] > POSSIBLE_NEARBY, refined, rough)
    # An unusual offset that the search left in doubt is settled at full size.
    unusual = np.flatnonzero(~matched & (found[:, 3] > CHANCE))
    refined = refine(matcher, pairs[unusual], axis, found[unusual, :2], binning, 0)
    result[unusual] = np.where(refined[:, 3:4] > CERTAIN - 1, refined, np.nan)
    # A seam too faint to find among all offsets may still show near the usual one.
    faint = np.flatnonzero(shown & np.isnan(result[:, 0]))
    guesses = np.tile(usual, (len(faint), 1))
    guesses = refine(matcher, pairs[faint], axis, guesses, binning, AGREEMENT * size)[:, :2]
    refined = refine(matcher, pairs[faint], axis, guesses, binning, 0)
    result[faint] = np.where(refined[:, 3:4] > POSSIBLE_NEARBY, refined, np.nan)
    confirmed = np.isfinite(result[:, 0])
    if confirmed.sum() < SEVERAL and not (found[confirmed, 3] > POSSIBLE).any():
        result[:] = np.nan
    return result


def _plausible(
    found: np.ndarray, shown: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the matches to believe, none if the tiles are abutted, and their usual offset."""
    offsets, evidence = found[:, :2], found[:, 3]
    apart = shown & (offsets[:, 0] >= MIN_OVERLAP_PIXELS)
    alike = (np.abs(offsets[:, None] - offsets).max(axis=2) <= tolerance) & apart & apart[:, None]
    agreeing = alike[(alike @ evidence).argmax()]
    # Faint matches are believed if several fall on one offset, as a stage's steps do.
    several = agreeing.sum() >= max(SEVERAL, 0.2 * shown.sum())
    matched = (agreeing & (evidence > (0 if several else POSSIBLE))) | (
        apart & (evidence > CERTAIN)
    )
    touching = shown & ~apart & (evidence > POSSIBLE)
    # Among hundreds of abutted seams, a few match by chance.
    if matched.sum() <= max(touching.sum(), 0.1 * shown.sum()):
        return np.zeros_like(shown), np.zeros(2)
    return matched, np.median(offsets[matched], axis=0)


def _search(matcher: Matcher, pairs: np.ndarray, axis: int, reach: float) -> np.ndarray:
    """Match all pairs, over no more of the tiles than a sample of the pairs overlap by."""
    if len(pairs) <= 3 * SAMPLED_SEAMS:
        return matcher.match(pairs, axis, reach)
    sample = matcher.match(pairs[:: len(pairs) // SAMPLED_SEAMS], axis, reach)
    overlaps = sample[sample[:, 3] > CERTAIN, 0] / matcher.tiles.shape[1 + axis]
    if len(overlaps) >= SAMPLED_SEAMS / 2:
        reach = min(overlaps.max() + 0.06, reach)
    return matcher.match(pairs, axis, reach)
