"""Whether a fitted surface is the junction, and what to doubt about it. On the host."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gpuskin.backend import backend_of, to_host
from gpuskin.rcm.junction.level import NUCLEI_SPOTS
from gpuskin.rcm.junction.section import Section, Window
from gpuskin.rcm.settings import DEJSettings
from gpuskin.rcm.tissue.cues import CHANCE_ORIENTATION, ISOTROPIC, Cues
from gpuskin.rcm.tissue.order import SliceOrder

Quality = Literal["good", "check", "none"]

MIN_SLICES = 4
# A difference counts when it stands this many of the stack's own standard errors above nothing.
SIGNIFICANT = 4.0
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
# The fall in the cells' log energy, beyond the steady fall that haze gives. Fitting a surface to
# an epidermis finds up to 0.2 in it. A real stack had about 0.6 at its junction.
CLEAR_STEP, FAINT_STEP = 0.28, 0.16
# Where other signs are lacking or contrary, this share of the field must show the junction.
BROAD_SHARE = 0.3
# Pigmented basal cells stand this far above the dermis in `Cues.spots`.
BASAL_SPOTS = 0.065
# A surface this near the lower edge of the stratum corneum may be that edge.
CORNEUM_EDGE_UM = 12.0
# More far jumps than this number and share, or more repeats, leave no depth to be trusted.
MOST_JUMPS, MOST_JUMP_SHARE, MOST_REPEAT_SHARE = 2, 0.06, 0.15

MARK_ADVICE = "if you can see the junction, mark a few points on it (--marks)"
TOO_FEW_SLICES = f"a junction cannot be found in fewer than {MIN_SLICES} slices"
UNCHANGING = "the slices repeat the same tissue; check that the stage moved, and export them again"
OUT_OF_ORDER = (
    "the slices do not follow one another in depth; check that they are one stack, and that "
    "their names put them in order"
)
BOTTOM_UP = "the layers are in reverse order, so the deepest slice may be first; try --bottom-up"
NO_DERMIS = (
    "no end of the cells' texture was found, so the stack probably ends above the junction; "
    f"scan deeper or, {MARK_ADVICE}"
)
NO_EPIDERMIS = (
    "no layer of cells was found above the fibres, so the stack probably starts below the "
    f"junction; start higher or, {MARK_ADVICE}"
)
ONLY_CORNEUM = (
    "the only edge found is the end of the stratum corneum, so the stack probably ends above "
    f"the junction; scan deeper or, {MARK_ADVICE}"
)
NO_FIBRES = (
    "no fibres were found under the surface, so it may be another edge, such as the end of a thick "
    "stratum corneum; look at the cuts, or scan deeper"
)
SHALLOW = (
    "the surface lies so near the top of the stack that it may be the end of the stratum corneum; "
    "look at the cuts, or start higher"
)
FAINT = "the cells' texture ends only faintly; look at the cuts, and mark the junction if need be"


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


@dataclass(frozen=True)
class Verdict:
    """Why a surface is no junction, if it is none; and otherwise any doubts, as sentences.

    `confirmed` tells whether both the end of the cells and dermis under it were clearly seen.
    """

    reason: str | None = None
    doubts: tuple[str, ...] = ()
    confirmed: bool = False
    signs: tuple[Sign, ...] = ()


def judge_order(order: SliceOrder, slices: int) -> Verdict:
    """Judge whether the stack's slices can give a depth at all."""
    if slices < MIN_SLICES:
        return Verdict(TOO_FEW_SLICES)
    if order.unchanging or len(order.repeats) > MOST_REPEAT_SHARE * slices:
        return Verdict(UNCHANGING)
    if not order.ordered or order.far_jumps > max(MOST_JUMPS, MOST_JUMP_SHARE * slices):
        return Verdict(OUT_OF_ORDER)
    if order.upside_down:
        return Verdict(BOTTOM_UP)
    faults = {"does not follow from": order.jumps, "repeats": order.repeats}
    return Verdict(
        doubts=tuple(
            f"slice {', '.join(map(str, found))} {fault} the one before, so depths may be off"
            for fault, found in faults.items()
            if found
        )
    )


def missing_layer(cues: Cues) -> str:
    """Say which layer a stack lacks, or that it is upside down, by where its fibres lie."""
    volumes = cues.usable, cues.usable * cues.orientation, cues.usable * cues.fine_fibres
    totals = to_host(backend_of(cues.usable).xp.stack(volumes).sum(axis=2))
    upper, _, lower = (part.sum(axis=1) for part in np.array_split(totals, 3, axis=1))
    upper, lower = (sums[1:] / max(sums[0], 1) for sums in (upper, lower))
    chance = np.add((CHANCE_ORIENTATION, ISOTROPIC), (LEAST_FIBRES, 2 * LEAST_FIBRES))
    if (lower > chance).any() and upper[0] < lower[0] + 2 * LEAST_FIBRES:
        return NO_EPIDERMIS
    return BOTTOM_UP if upper[0] > max(chance[0], lower[0] + LEAST_FIBRES) else NO_DERMIS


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
    """

    thickness: float
    corneum: float
    share: float


def judge_surface(
    section: Section,
    smooth: Section,
    pigmented: bool,
    placement: Placement,
    missing: str,
    settings: DEJSettings,
) -> Verdict:
    """Judge a fitted surface by the cues across it: cells must end there, and dermis lie below.

    Parameters
    ----------
    section, smooth : Section
        Along the surface, and along a smoothed copy that cannot have followed the noise.
    pigmented : bool
        Whether a bright layer lies on it.
    placement : Placement
    missing : str
        The stack's `missing_layer`, which is the reason if this is no junction.
    settings : DEJSettings
    """
    deep = placement.thickness > settings.thinnest_epidermis_um
    fibres = fibres_under(smooth)
    fibrous = fibres > LEAST_FIBRES
    if missing == BOTTOM_UP and not (fibrous and deep and placement.share > BROAD_SHARE):
        return Verdict(missing)
    spots = section.mean("spots", UPPER_CELLS)
    nuclei = spots.mean < min(NUCLEI_SPOTS, -SIGNIFICANT * spots.error)
    if section.mean("spots", UNDER).mean < min(NUCLEI_SPOTS, spots.mean / 2):
        return Verdict(NO_DERMIS if missing == NO_EPIDERMIS else missing)

    # Haze can hide the fibres, but nothing except dermis lies under a pigmented basal layer.
    basal = pigmented and section.mean("spots", BASAL_CELLS).mean > BASAL_SPOTS
    basal = basal and section.mean("spots", BASAL_CELLS, PAPILLARY_DERMIS).exceeds(BASAL_SPOTS, 2)
    if sum((nuclei, basal, fibrous)) >= 2:
        return Verdict(confirmed=True)

    # In speckle only the step in texture is left, and the stratum corneum ends in one too.
    step = _step_beyond_haze(smooth)
    # Upside down, a basal layer also ends in a step, but has more texture under it than over it.
    if nuclei or smooth.mean("cell_energy", UPPER_CELLS, DEEPER_DERMIS).mean < 0:
        return Verdict(missing)
    at_corneum = abs(placement.thickness - placement.corneum) < CORNEUM_EDGE_UM
    if at_corneum and not fibres > 2 * LEAST_FIBRES:
        return Verdict(ONLY_CORNEUM if step > CLEAR_STEP else missing)
    if fibrous and step > CLEAR_STEP:
        return Verdict(confirmed=True) if deep else Verdict(doubts=(SHALLOW,))
    if fibrous and step > FAINT_STEP and deep:
        return Verdict(doubts=(FAINT,))
    cells_go_on = any(
        smooth.mean("cell_energy", window, PAPILLARY_DERMIS).mean > step / 2
        for window in FIBRE_WINDOWS
    )
    if step > CLEAR_STEP and deep and placement.share > BROAD_SHARE and not cells_go_on:
        return Verdict(doubts=(NO_FIBRES,))
    return Verdict(missing)


def fibres_under(section: Section) -> float:
    """Return the greatest significant rise in either fibre cue, from the cells to below them."""
    rises = [section.mean("fine_fibres", window, CELLS) for window in FIBRE_WINDOWS]
    # Where the cells' texture ends, the edge of a shadow shows through; but it grows no further.
    rises += [
        section.mean("orientation", window, CELLS)
        for window in FIBRE_WINDOWS[1:]
        if section.mean("orientation", window, PAPILLARY_DERMIS).mean > LEAST_FIBRES / 2
    ]
    return max((rise.mean for rise in rises if rise.exceeds(0, SIGNIFICANT)), default=0.0)


def _step_beyond_haze(section: Section) -> float:
    """Return the fall in the cells' log energy, minus its steady fall to each side; 0 if unsure."""
    step = section.mean("cell_energy", CELLS, PAPILLARY_DERMIS)
    beside = (UPPER_CELLS, CELLS), (PAPILLARY_DERMIS, DEEPER_DERMIS)
    falls = [section.mean("cell_energy", *windows).mean for windows in beside]
    haze = list(filter(math.isfinite, falls))
    if not (haze and step.exceeds(0, SIGNIFICANT)):
        return 0.0
    return step.mean - max(sum(haze) / len(haze), 0)
