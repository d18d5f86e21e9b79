"""Measuring the offset across every seam."""

from dataclasses import dataclass

import numpy as np

from gpuskin.mosaic.layout import Layout
from gpuskin.mosaic.matches import Matches
from gpuskin.mosaic.matching import WIDEST_OVERLAP, Matcher
from gpuskin.mosaic.parameters import StitchParameters
from gpuskin.mosaic.refinement import choose_binning, refine

# Abutted tiles seem to overlap by a pixel or two, as the scene continues across the seam.
MIN_OVERLAP_PIXELS = 3.5
# Offsets within this share of a tile agree on the stage's step.
AGREEMENT = 0.02
# Faint matches are believed if this many, and this share of the seams, fall on one offset.
SEVERAL, SEVERAL_SHARE = 3, 0.2
# Among hundreds of abutted seams, up to this share match by accident.
ACCIDENTAL_SHARE = 0.1
# The search is narrowed to the overlaps of this many seams, plus this share of a tile.
SAMPLED_SEAMS, SEARCH_MARGIN = 12, 0.03
# A faint seam is last sought this many times as far from the usual step.
LOOSE_STAGE = 3
# The best peak of unrelated tiles can gain about this many SDs when it is refined.
REFINED_NOISE = 1
# A refinement tries few offsets, so its threshold of certainty is lower by this many SDs.
REFINED_DISCOUNT = 1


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
    sizes, pairs_along = matcher.tiles.shape[1:], [layout.pairs(axis) for axis in (0, 1)]
    registered = [
        _register(matcher, pairs, axis, reach)
        if overlap != 0 and len(pairs)
        else Matches.none(len(pairs))
        for axis, pairs in enumerate(pairs_along)
    ]
    parts, steps = [], []
    for axis, (pairs, found, size) in enumerate(zip(pairs_along, registered, sizes, strict=True)):
        usual, other = np.array([(overlap or 0) * size, 0]), registered[1 - axis]
        if other.exist.any() and not found.exist.any():
            # A stage nearly always overlaps its tiles by the same share both ways.
            guess = np.array([np.nanmedian(other.overlaps) * size / sizes[1 - axis], 0])
            _seek_near(matcher, pairs, axis, found, guess, matcher.binning)
            found = found if found.exist.sum() > len(pairs) / 2 else Matches.none(len(pairs))
        if found.exist.any():
            usual = np.nanmedian(found.offsets, axis=0)
        offsets = _offsets(found.offsets, axis, size)
        parts.append((pairs, np.full(len(pairs), axis), offsets, found.scores, found.errors))
        steps.append(_offsets(usual, axis, size))
    pairs, axes, offsets, scores, errors = map(np.concatenate, zip(*parts, strict=True))
    return Seams(pairs, axes, offsets, scores, errors, np.array(steps))


def _offsets(overlaps: np.ndarray, axis: int, size: int) -> np.ndarray:
    """Turn (overlap, sideways offset) into (y, x)."""
    return np.add((size, 0), overlaps * (-1, 1))[..., :: -1 if axis else 1]


def _register(matcher: Matcher, pairs: np.ndarray, axis: int, reach: float) -> Matches:
    """Search for each pair's overlap, and refine those that can be believed."""
    parameters, tolerance = matcher.parameters, AGREEMENT * matcher.tiles.shape[1 + axis]
    shown = ~matcher.blank[pairs].any(axis=1)
    rough, result = _search(matcher, pairs, axis, reach), Matches.none(len(pairs))
    _reassess(matcher, pairs, axis, rough)
    plausible = _plausible(rough, shown, tolerance, parameters)
    if not plausible.any():
        return result
    matched = np.flatnonzero(plausible)
    binning = choose_binning(matcher, pairs[matched], axis, rough.offsets[matched])

    def refined(rows: np.ndarray) -> Matches:
        return refine(matcher, pairs[rows], axis, rough.offsets[rows], binning)

    result.adopt(matched, rough[matched], parameters.possible_evidence)
    result.adopt(matched, refined(matched), parameters.nearby_evidence)
    # An offset unlike the others' is believed only if its refinement is certain.
    unusual = np.flatnonzero(~plausible & (rough.evidence > parameters.noise_evidence))
    certain = parameters.certain_evidence - REFINED_DISCOUNT
    result.adopt(unusual, refined(unusual), certain)
    _seek_near(matcher, pairs, axis, result, np.median(rough.offsets[matched], axis=0), binning)
    strong = (rough.evidence[result.exist] > parameters.possible_evidence).any()
    return result if strong or result.exist.sum() >= SEVERAL else Matches.none(len(pairs))


def _seek_near(
    matcher: Matcher, pairs: np.ndarray, axis: int, found: Matches, usual: np.ndarray, binning: int
) -> None:
    """Add to `found` the seams too faint to find among all offsets, but not near the `usual`."""
    parameters, tolerance = matcher.parameters, AGREEMENT * matcher.tiles.shape[1 + axis]
    for radius, scale, least in (
        (tolerance, binning, parameters.nearby_evidence),
        (LOOSE_STAGE * tolerance, max(binning, matcher.binning), parameters.possible_evidence),
    ):
        rows = np.flatnonzero(~matcher.blank[pairs].any(axis=1) & ~found.exist)
        nearest = refine(matcher, pairs[rows], axis, np.tile(usual, (len(rows), 1)), scale, radius)
        found.adopt(rows, refine(matcher, pairs[rows], axis, nearest.offsets, scale), least)


def _reassess(matcher: Matcher, pairs: np.ndarray, axis: int, found: Matches) -> None:
    """Refine the doubtful peaks in `found`. A faint true one gains more by it than noise does."""
    doubtful = (found.evidence > 0) & (found.evidence < matcher.parameters.possible_evidence)
    rows = np.flatnonzero(doubtful)
    closer = refine(matcher, pairs[rows], axis, found.offsets[rows], matcher.binning)
    closer.evidence[:] -= REFINED_NOISE
    found.adopt(rows, closer, np.maximum(found.evidence[rows], matcher.parameters.noise_evidence))


def _plausible(
    found: Matches, shown: np.ndarray, tolerance: float, parameters: StitchParameters
) -> np.ndarray:
    """Return ``bool (m,)``: the matches to believe, which are none if the tiles are abutted."""
    offsets, evidence = found.offsets, found.evidence
    apart = shown & (found.overlaps >= MIN_OVERLAP_PIXELS)
    alike = (np.abs(offsets[:, None] - offsets).max(axis=2) <= tolerance) & apart & apart[:, None]
    agreeing = alike[(alike @ evidence).argmax()]
    several = agreeing.sum() >= max(SEVERAL, SEVERAL_SHARE * shown.sum())
    possible = evidence > parameters.possible_evidence
    matched = agreeing & (evidence > 0 if several else possible)
    matched |= apart & (evidence > parameters.certain_evidence)
    touching = shown & ~apart & possible
    return matched & (matched.sum() > max(touching.sum(), ACCIDENTAL_SHARE * shown.sum()))


def _search(matcher: Matcher, pairs: np.ndarray, axis: int, reach: float) -> Matches:
    """Match all pairs. The search starts as narrow as it can, and widens for the uncertain ones."""
    parameters = matcher.parameters
    if len(pairs) > 3 * SAMPLED_SEAMS:
        sample = matcher.match(pairs[:: len(pairs) // SAMPLED_SEAMS], axis, reach)
        overlaps = sample.overlaps[sample.evidence > parameters.certain_evidence]
        if len(overlaps) >= SAMPLED_SEAMS / 2:
            reach = min(overlaps.max() / matcher.tiles.shape[1 + axis] + SEARCH_MARGIN, reach)
    found = matcher.match(pairs, axis, reach)
    for wider in (one for one in (parameters.max_overlap, WIDEST_OVERLAP) if one > reach):
        # A sample is widened first, and the rest only if that helps: abutted tiles never match.
        rows = np.flatnonzero(matcher.uncertain(found, pairs))
        in_sample = np.arange(len(rows)) % max(len(rows) // SAMPLED_SEAMS, 1) == 0
        in_sample |= found.evidence[rows] == 0
        for part in rows[in_sample], rows[~in_sample]:
            matches = found[part]
            gained = matcher.widen(matches, pairs[part], axis, wider)
            found[part] = matches
            if not gained.any():
                break
    return found
