"""What a user should look at in a junction that was found. On the host."""

import math

import numpy as np

from gpuskin.errors import listed
from gpuskin.rcm.junction.depths import DepthGrid
from gpuskin.rcm.junction.level import Level
from gpuskin.rcm.junction.tiles import TileSurface
from gpuskin.rcm.tissue.masks import Masks
from gpuskin.rcm.verdict.rules import Verdict
from gpuskin.rcm.verdict.signs import CORNEUM_EDGE_UM, over, within

# Below this mean confidence, the mean error is expected to pass 3 µm.
LEAST_CONFIDENCE = 0.7
# The limits of the other signs, which `signs.MEANINGS` describes.
LEAST_TRUSTED = 0.75
MOST_JUMPED = 0.1
GREATEST_LEVEL_DOUBT_UM = 2.5
LEAST_COVERAGE = 0.5
GREATEST_OUTSIDE = 0.1
MOST_LOST_SLICES = 1
# The stratum corneum is thinner than this except on palms, soles and plaques.
THICK_CORNEUM_UM = 32.0


def doubts_about(
    tiles: TileSurface, level: Level, jumped: float, masks: Masks, grid: DepthGrid
) -> Verdict:
    """Check a finished surface, and give a sentence for each sign that does not hold.

    `jumped` is the share of the field that got no depth since it followed an upper layer.
    """
    known = tiles.known
    confidence, trusted = tiles.confidence[known].mean(), tiles.trusted[known].mean()
    outside = (~grid.holds(tiles.depth) & ~masks.wrinkle & ~masks.shadow).mean()
    thickness = (tiles.depth - masks.surface)[known & np.isfinite(masks.surface)]
    # If the stratum corneum's edge does not show, the first fall in brightness is the junction's.
    shown = thickness.size and masks.corneum < np.median(thickness) - CORNEUM_EDGE_UM
    checks = {
        over("confidence", confidence, LEAST_CONFIDENCE): (
            f"the surface is uncertain, with a mean confidence of {confidence:.2f}, so narrow rete "
            "ridges may be missed; look at the cuts, and mark the junction where it is wrong"
        ),
        over("share_trusted", trusted, LEAST_TRUSTED): (
            f"only {trusted:.0%} of the surface rests on its own evidence; look at the confidence "
            "map, and mark the junction where it is low"
        ),
        within("share_jumped", jumped, MOST_JUMPED): (
            f"in {jumped:.0%} of the field the only clear edge is an upper layer's; that part has "
            "no depth, and the surface beside it may lie too high, so look at the cuts"
        ),
        within("level_sd_um", level.doubt, GREATEST_LEVEL_DOUBT_UM): (
            f"the whole surface may lie {2 * level.doubt:.0f} µm too high or too low, as no "
            "clear edge fixes its level; a few marks would fix it"
        ),
        within("share_outside", outside, GREATEST_OUTSIDE): (
            f"the junction lies outside the stack in {outside:.0%} of the field, which biases the "
            "measures; scan a greater range of depths"
        ),
        over("share_answered", known.mean(), LEAST_COVERAGE): (
            f"only {known.mean():.0%} of the field has a depth; in the rest the junction is "
            "hidden, out of view or too faint"
        ),
        within("slices_lost", len(masks.lost), MOST_LOST_SLICES): (
            f"slices {listed([str(index) for index in masks.lost])} are black or blurred, and were "
            "left out"
        ),
        within("corneum_um", masks.corneum if shown else math.nan, THICK_CORNEUM_UM): (
            f"the stratum corneum seems to be {masks.corneum:.0f} µm thick; the method is not made "
            "for such skin, so look at the cuts"
        ),
    }
    doubts = tuple(doubt for sign, doubt in checks.items() if not sign.holds)
    return Verdict(doubts=doubts, signs=tuple(checks))
