"""Whether a fitted surface is the junction, and what to doubt about it. On the host."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuskin.backend import backend_of, to_host
from gpuskin.rcm.cues import CHANCE_ORIENTATION, ISOTROPIC, Cues
from gpuskin.rcm.level import NUCLEI_SPOTS, Level
from gpuskin.rcm.order import SliceOrder
from gpuskin.rcm.section import Cue, Estimate, Section, Window
from gpuskin.rcm.settings import DEJSettings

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
FIBRE_WINDOWS: tuple[Window, ...] = ((2, 14), (14, 30), (26, 44), (40, 62))
# The least rise that counts as fibres, in either cue. Speckle alone gives up to 0.03.
LEAST_FIBRES = 0.04
# The fall in the cells' log energy, beyond the steady fall that haze gives. Fitting a surface to
# an epidermis finds up to 0.2 in it. A real stack had about 0.6 at its junction.
CLEAR_STEP, FAINT_STEP = 0.28, 0.16
# Shallower than this, too little epidermis is in the stack to tell it from the top of the dermis.
LEAST_EPIDERMIS_UM = 20.0
# Pigmented basal cells stand this far above the dermis in `Cues.spots`.
BASAL_SPOTS = 0.065
# The stratum corneum is thinner than this except on palms, soles and plaques.
THICK_CORNEUM_UM = 32.0
# More jumps or a greater share of repeats than these leave no depth to be trusted.
MOST_JUMPS, MOST_REPEATS = 2, 0.15

MARK_ADVICE = "if you can see the junction, mark a few points on it (--marks)"
TOO_FEW_SLICES = f"a junction cannot be found in fewer than {MIN_SLICES} slices"
UNCHANGING = "the slices repeat the same tissue; check that the stage moved, and export them again"
OUT_OF_ORDER = (
    "the slices do not follow one another in depth; check that they are one stack, and that "
    "their names put them in order"
)
BOTTOM_UP = "fibres lie above the cells, so the deepest slice may be first; try --bottom-up"
NO_DERMIS = (
    "no end of the cells' texture was found, so the stack probably ends above the junction; "
    f"scan deeper or, {MARK_ADVICE}"
)
NO_EPIDERMIS = (
    "no layer of cells was found above the fibres, so the stack probably starts below the "
    f"junction; start higher or, {MARK_ADVICE}"
)
ONLY_CORNEUM = (
    "the only edge found is the end of a thick stratum corneum, so the stack probably ends above "
    f"the junction; scan deeper or, {MARK_ADVICE}"
)
NO_FIBRES = (
    "no fibres were found under the surface, so it may be another edge, such as the end of a thick "
    "stratum corneum; look at the cuts, or scan deeper"
)
FAINT = "the cells' texture ends only faintly; look at the cuts, and mark the junction if need be"


@dataclass(frozen=True)
class Verdict:
    """Why a surface is no junction, if it is none; and otherwise any doubts, as sentences.

    `confirmed` tells whether both the end of the cells and dermis under it were clearly seen.
    """

    reason: str | None = None
    doubts: tuple[str, ...] = ()
    confirmed: bool = False


def judge_order(order: SliceOrder, slices: int) -> Verdict:
    """Judge whether the stack's slices can give a depth at all."""
    if slices < MIN_SLICES:
        return Verdict(TOO_FEW_SLICES)
    if (order.unchanging and not order.ordered) or len(order.repeats) > MOST_REPEATS * slices:
        return Verdict(UNCHANGING)
    if not order.ordered or len(order.jumps) > MOST_JUMPS:
        return Verdict(OUT_OF_ORDER)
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


def judge_surface(
    section: Section,
    smooth: Section,
    level: Level,
    thickness: float,
    corneum: float,
    missing: str,
    settings: DEJSettings,
) -> Verdict:
    """Judge a fitted surface by the cues across it.

    Parameters
    ----------
    section, smooth : Section
        Along the surface, and along a smoothed copy that cannot have followed the noise.
    level : Level
    thickness, corneum : float
        The median depth of the junction below the skin's surface or, where that is not in the
        stack, the first slice; and the stratum corneum's thickness. µm, NaN if unknown.
    missing : str
        The stack's `missing_layer`, which is the reason if this is no junction.
    settings : DEJSettings
    """

    def change(of: Section, cue: Cue, window: Window, minus: Window | None = None) -> Estimate:
        def moved(span: Window) -> Window:
            return span[0] + level.offset, span[1] + level.offset

        return of.mean(cue, moved(window), minus and moved(minus))

    fibre_cues: tuple[Cue, ...] = ("orientation", "fine_fibres")
    fibrous = any(
        (rise := change(smooth, cue, window, CELLS)).mean > LEAST_FIBRES
        and rise.exceeds(0, SIGNIFICANT)
        for cue in fibre_cues
        for window in FIBRE_WINDOWS
    )
    if missing == BOTTOM_UP and not (fibrous and thickness > settings.thinnest_epidermis_um):
        return Verdict(missing)
    spots = change(section, "spots", UPPER_CELLS)
    nuclei = spots.mean < min(NUCLEI_SPOTS, -SIGNIFICANT * spots.error)
    if change(section, "spots", (3, 30)).mean < min(NUCLEI_SPOTS, spots.mean / 2):
        return Verdict(NO_DERMIS if missing == NO_EPIDERMIS else missing)

    # Haze can hide the fibres, but nothing except dermis lies under a pigmented basal layer.
    basal = change(section, "spots", BASAL_CELLS, PAPILLARY_DERMIS).exceeds(BASAL_SPOTS, 2)
    basal &= level.pigmented and change(section, "spots", BASAL_CELLS).mean > BASAL_SPOTS
    if (nuclei and fibrous) or (basal and (nuclei or fibrous)):
        return Verdict(confirmed=True)

    step = change(smooth, "cell_energy", CELLS, PAPILLARY_DERMIS)
    haze = [
        fall.mean
        for windows in ((UPPER_CELLS, CELLS), (PAPILLARY_DERMIS, DEEPER_DERMIS))
        if math.isfinite((fall := change(smooth, "cell_energy", *windows)).mean)
    ]
    sharpness = step.mean - max(sum(haze) / len(haze), 0) if haze else math.nan
    # Upside down, a basal layer also ends in a step, but has more texture under it than over it.
    if change(smooth, "cell_energy", UPPER_CELLS, DEEPER_DERMIS).mean < 0:
        return Verdict(missing)
    if fibrous:
        least = FAINT_STEP if thickness > LEAST_EPIDERMIS_UM else CLEAR_STEP
        if not (sharpness > least and step.exceeds(0, SIGNIFICANT)):
            return Verdict(missing)
        return Verdict(confirmed=True) if sharpness > CLEAR_STEP else Verdict(doubts=(FAINT,))
    clear = sharpness > CLEAR_STEP and step.exceeds(FAINT_STEP, SIGNIFICANT)
    if nuclei or not (clear and thickness > settings.thinnest_epidermis_um):
        return Verdict(missing)
    if corneum > THICK_CORNEUM_UM and abs(thickness - corneum) < CELLS[1] - CELLS[0]:
        return Verdict(ONLY_CORNEUM)
    return Verdict(doubts=(NO_FIBRES,))
