"""The signs of a junction, measured across a fitted surface. On the host."""

import math
from typing import NamedTuple

from gpuskin.rcm.junction.level import NUCLEI_SPOTS
from gpuskin.rcm.junction.section import Section, Window
from gpuskin.rcm.settings import DEJSettings

# A difference counts when it is this many standard errors above zero.
SIGNIFICANT = 4.0
# Fibres need fewer under a broad layer of nuclei, as they are then the edge's second sign.
SECOND_SIGN = 3.0
# Windows, in µm below the junction.
CELLS: Window = (-14, -2)
UPPER_CELLS: Window = (-26, -14)
BASAL_CELLS: Window = (-8, -1)
PAPILLARY_DERMIS: Window = (3, 15)
DEEPER_DERMIS: Window = (15, 27)
UNDER: Window = (3, 30)
FIBRE_WINDOWS: tuple[Window, ...] = ((2, 14), (14, 30), (26, 44), (40, 62))
# The least rise that counts as fibres, in either cue. Speckle alone gives up to 0.03.
LEAST_FIBRES = 0.04
# A clear fall in the cells' log energy, beyond the steady fall that haze gives. A surface fitted to
# plain epidermis shows up to 0.2, and a real stack had about 0.6 at its junction.
CLEAR_STEP = 0.28
# Where other signs are lacking or contrary, this share of the field must show the junction.
BROAD_SHARE = 0.5
# A fit to a patchy upper layer has a median SD above this, since most of the field lacks that edge.
DEFINITE_UM = 4.8
# Pigmented basal cells stand this far above the dermis in `Cues.spots`.
BASAL_SPOTS = 0.065
# A surface this near the lower edge of the stratum corneum may be that edge.
CORNEUM_EDGE_UM = 12.0

MEANINGS = {
    "nuclei_above": "How dark the nuclei above the surface are",
    "nuclei_below": "How dark the spots under it are, where no nuclei should be",
    "basal_pigment": "How far bright cells on it stand above the tissue under it",
    "fibres_below": "How much more fibrous the tissue under it is",
    "texture_step": "The fall in the cells' log energy across it, beyond what haze explains",
    "texture_above": "How much more texture lies well above it than well below it",
    "cells_below": "How far the cells' texture returns under it",
    "depth_um": "Its median depth below the skin's surface, or else the first slice",
    "corneum_distance_um": "Its distance from the lower edge of the stratum corneum",
    "share_in_stack": "The share of the field in which it lies within the stack",
    "depth_sd_um": "The median SD of its depth",
    "model_contrast": "The rise in the trained model's discriminant across it",
    "slices_out_of_order": "The slices that do not follow from the one before",
    "slices_repeated": "The slices that repeat the one before",
    "slices_lost": "The slices that are black or blurred",
    "confidence": "The mean of the confidence map",
    "share_jumped": "The share of the field in which the fit followed an upper layer",
    "level_sd_um": "The SD of the whole surface's level",
    "share_outside": "The share of the field in which the junction lies outside the stack",
    "share_answered": "The share of the field that has a depth",
    "share_trusted": "The share of the answered area that rests on its own evidence",
    "corneum_um": "The thickness of the stratum corneum",
}


class Sign(NamedTuple):
    """One row of the verdict's table.

    Attributes
    ----------
    name : str
    value : float or None
        None if the stack shows too little to measure it.
    threshold : float
    holds : bool
        Whether the value lies on the side of the threshold that speaks for the junction.
    meaning : str
        What is measured, and which side is good.
    """

    name: str
    value: float | None
    threshold: float
    holds: bool
    meaning: str


def over(name: str, value: float, threshold: float, unseen: bool = False) -> Sign:
    """Return a sign that holds above `threshold`. For a NaN `value`, it holds if `unseen`."""
    return _sign(name, value, threshold, value > threshold, unseen, "more")


def within(name: str, value: float, threshold: float) -> Sign:
    """Return a sign that holds unless `value` passes `threshold`."""
    return _sign(name, value, threshold, value <= threshold, True, "less")


def _sign(name: str, value: float, threshold: float, holds: bool, unseen: bool, good: str) -> Sign:
    meaning = f"{MEANINGS[name]}; {good} is better"
    threshold = round(float(threshold), 4)
    if math.isnan(value):
        return Sign(name, None, threshold, unseen, meaning)
    return Sign(name, round(float(value), 4), threshold, bool(holds), meaning)


class Placement(NamedTuple):
    """Where a fitted surface lies.

    Attributes
    ----------
    thickness : float
        Its median depth below the skin's surface or, where that is not known, the first slice; µm.
    corneum : float
        The stratum corneum's thickness, µm; NaN if unknown.
    share : float
        Of the field, in which it lies within the stack.
    error : float
        The median SD of its depth there, µm.
    """

    thickness: float
    corneum: float
    share: float
    error: float


def junction_signs(
    section: Section, pigmented: bool, placement: Placement, settings: DEJSettings
) -> tuple[Sign, ...]:
    """Measure the signs that cells end at a surface, and that dermis lies under it.

    Parameters
    ----------
    section : Section
        Along the surface.
    pigmented : bool
        Whether a bright layer lies on it.
    placement : Placement
    settings : DEJSettings
    """
    # `max` keeps its first argument if the second is NaN.
    spots = section.mean("spots", UPPER_CELLS)
    nuclei = over("nuclei_above", -spots.mean, max(-NUCLEI_SPOTS, SIGNIFICANT * spots.error))
    second = nuclei.holds and placement.share > BROAD_SHARE
    fibres = _fibres_under(section, SECOND_SIGN if second else SIGNIFICANT)
    step = _step_beyond_haze(section)
    returns = [section.mean("cell_energy", one, PAPILLARY_DERMIS).mean for one in FIBRE_WINDOWS]
    from_corneum = abs(placement.thickness - placement.corneum)
    return (
        nuclei,
        within(
            "nuclei_below", -section.mean("spots", UNDER).mean, max(-NUCLEI_SPOTS, -spots.mean / 2)
        ),
        over("basal_pigment", _basal_spots(section) if pigmented else 0, BASAL_SPOTS),
        over("fibres_below", fibres, LEAST_FIBRES),
        over("texture_step", step, CLEAR_STEP),
        over(
            "texture_above", section.mean("cell_energy", UPPER_CELLS, DEEPER_DERMIS).mean, 0, True
        ),
        within("cells_below", max(filter(math.isfinite, returns), default=math.nan), step / 2),
        over("depth_um", placement.thickness, settings.thinnest_epidermis_um),
        over("corneum_distance_um", from_corneum, CORNEUM_EDGE_UM, True),
        over("share_in_stack", placement.share, BROAD_SHARE),
        within("depth_sd_um", placement.error, DEFINITE_UM),
    )


def _basal_spots(section: Section) -> float:
    """Return how bright the basal cells are, both by themselves and against the dermis."""
    contrast = section.mean("spots", BASAL_CELLS, PAPILLARY_DERMIS)
    return min(contrast.mean - 2 * contrast.error, section.mean("spots", BASAL_CELLS).mean)


def _fibres_under(section: Section, errors: float) -> float:
    """Return the greatest significant rise in either fibre cue, from the cells to below them."""
    rises = [section.mean("fine_fibres", window, CELLS) for window in FIBRE_WINDOWS]
    # Where the cells' texture ends, the edge of a shadow shows through; but it grows no further.
    rises += [
        section.mean("orientation", window, CELLS)
        for window in FIBRE_WINDOWS[1:]
        if section.mean("orientation", window, PAPILLARY_DERMIS).mean > LEAST_FIBRES / 2
    ]
    return max((rise.mean for rise in rises if rise.exceeds(0, errors)), default=0.0)


def _step_beyond_haze(section: Section) -> float:
    """Return the fall in the cells' log energy, minus its steady fall to each side; 0 if unsure."""
    step = section.mean("cell_energy", CELLS, PAPILLARY_DERMIS)
    beside = (UPPER_CELLS, CELLS), (PAPILLARY_DERMIS, DEEPER_DERMIS)
    falls = [section.mean("cell_energy", *windows).mean for windows in beside]
    haze = list(filter(math.isfinite, falls))
    if not (haze and step.exceeds(0, SIGNIFICANT)):
        return 0.0
    return step.mean - max(sum(haze) / len(haze), 0)
