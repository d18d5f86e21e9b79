"""What a user should look at in a junction that was found. On the host."""

import numpy as np

from gpuskin.errors import listed
from gpuskin.rcm.junction.level import Level
from gpuskin.rcm.tissue.masks import Masks
from gpuskin.rcm.verdict.signs import CORNEUM_EDGE_UM

# Below this mean confidence, the mean error is expected to pass 3.5 µm.
LEAST_CONFIDENCE = 0.66
GREATEST_LEVEL_DOUBT_UM = 2.5
LEAST_COVERAGE = 0.55
GREATEST_OUTSIDE = 0.1
MOST_LOST_SLICES = 1
# The stratum corneum is thinner than this except on palms, soles and plaques.
THICK_CORNEUM_UM = 32.0


def doubts_about(
    known: np.ndarray,
    outside: np.ndarray,
    confidence: np.ndarray,
    level: Level,
    masks: Masks,
    depth: np.ndarray,
) -> tuple[str, ...]:
    """Return a sentence for each doubt. Maps are ``(rows, cols)``."""
    doubts = []
    if (mean := confidence[known].mean()) < LEAST_CONFIDENCE:
        doubts.append(
            f"the surface is uncertain, with a mean confidence of {mean:.2f}; look at the "
            "confidence map, and mark the junction where it is low"
        )
    if level.doubt > GREATEST_LEVEL_DOUBT_UM:
        doubts.append(
            f"the whole surface may lie {2 * level.doubt:.0f} µm too high or too low, as no "
            "clear edge fixes its level; a few marks would fix it"
        )
    if (share := (outside & ~masks.wrinkle & ~masks.shadow).mean()) > GREATEST_OUTSIDE:
        doubts.append(
            f"the junction lies outside the stack in {share:.0%} of the field, which biases the "
            "measures; scan a greater range of depths"
        )
    elif known.mean() < LEAST_COVERAGE:
        doubts.append(
            f"only {known.mean():.0%} of the field has a depth, as hair, follicles, wrinkles or "
            "motion hide the rest"
        )
    if len(masks.lost) > MOST_LOST_SLICES:
        lost = listed([str(index) for index in masks.lost])
        doubts.append(f"slices {lost} are black or blurred, and were left out")
    thickness = (depth - masks.surface)[known & np.isfinite(masks.surface)]
    # If the stratum corneum's edge does not show, the first fall in brightness is the junction's.
    if thickness.size and THICK_CORNEUM_UM < masks.corneum < np.median(thickness) - CORNEUM_EDGE_UM:
        doubts.append(
            f"the stratum corneum seems to be {masks.corneum:.0f} µm thick; the method is not made "
            "for such skin, so look at the cuts"
        )
    return tuple(doubts)
