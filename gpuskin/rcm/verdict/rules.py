"""Whether a fitted surface is the junction, by its signs. On the host."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuskin.backend import backend_of, to_host
from gpuskin.rcm.tissue.cues import CHANCE_ORIENTATION, ISOTROPIC, Cues
from gpuskin.rcm.tissue.masks import Masks
from gpuskin.rcm.tissue.order import SliceOrder
from gpuskin.rcm.tissue.profiles import DARK_GREY
from gpuskin.rcm.tissue.surface import DARKEST_SKIN
from gpuskin.rcm.verdict.signs import CLEAR_STEP, LEAST_FIBRES, Sign, within

Quality = Literal["good", "check", "none"]

MIN_SLICES = 4
# Above fibres, this fall in the cells' log energy gives a junction, though a doubtful one.
FAINT_STEP = 0.16
# A surface with a greater SD than this follows no edge, whatever lies above and below it.
VAGUEST_SD_UM = 10.0
# Live mode counts a junction that it has only just reached if that shows this step in texture, in
# this share of the field, with an SD under this.
EMERGING_STEP, EMERGING_SHARE, EMERGING_SD_UM = 0.2, 0.15, 8.0
# A stack is refused if its far jumps exceed both this number and this share of its slices, or if
# its repeated slices exceed the last share.
MOST_JUMPS, MOST_JUMP_SHARE, MOST_REPEAT_SHARE = 2, 0.06, 0.15
# A stack that shows the skin's surface in this share of the field did not start in the dermis.
SURFACE_SHARE = 0.1

MARK_ADVICE = "if you can see the junction, mark a few points on it (--marks)"
TOO_FEW_SLICES = f"a junction cannot be found in fewer than {MIN_SLICES} slices"
UNCHANGING = "the slices repeat the same tissue; check that the stage moved, and export them again"
OUT_OF_ORDER = (
    "the slices do not follow one another in depth; check that they are one stack, and that "
    "their names put them in order"
)
ALL_DARK = (
    "every slice is black, so the stack shows no skin; check the laser's power, and that the "
    "stack reaches the skin"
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


@dataclass(frozen=True)
class Verdict:
    """What is said of a surface.

    Attributes
    ----------
    reason : str or None
        Why it is no junction.
    doubts : tuple of str
        What to look at, if it is one.
    confirmed : bool
        Whether both the end of the cells and dermis under it were clearly seen.
    signs : tuple of Sign
        What all that rests on.
    """

    reason: str | None = None
    doubts: tuple[str, ...] = ()
    confirmed: bool = False
    signs: tuple[Sign, ...] = ()

    @property
    def quality(self) -> Quality:
        """The verdict in a word."""
        return "none" if self.reason else "check" if self.doubts else "good"

    def with_checks(self, other: "Verdict") -> "Verdict":
        """Add the signs and doubts of `other`. If it has a reason, that comes first."""
        reason, signs = other.reason or self.reason, self.signs + other.signs
        if reason:
            return Verdict(reason, signs=signs)
        return Verdict(None, self.doubts + other.doubts, self.confirmed, signs)


def judge_order(order: SliceOrder, slices: int) -> Verdict:
    """Judge whether the stack's slices can give a depth at all."""
    signs = (
        within("slices_out_of_order", len(order.jumps), 0),
        within("slices_repeated", len(order.repeats), 0),
    )
    if slices < MIN_SLICES:
        return Verdict(TOO_FEW_SLICES)
    if order.unchanging or len(order.repeats) > MOST_REPEAT_SHARE * slices:
        return Verdict(UNCHANGING, signs=signs)
    if not order.ordered or order.far_jumps > max(MOST_JUMPS, MOST_JUMP_SHARE * slices):
        return Verdict(OUT_OF_ORDER, signs=signs)
    if order.upside_down:
        return Verdict(BOTTOM_UP, signs=signs)
    faults = {"does not follow from": order.jumps, "repeats": order.repeats}
    doubts = tuple(
        f"slice {', '.join(map(str, found))} {fault} the one before, so depths may be off"
        for fault, found in faults.items()
        if found
    )
    return Verdict(doubts=doubts, signs=signs)


Missing = Literal["light", "dermis", "epidermis", "order"]
"""What a stack with no junction lacks. ``order`` means that it is upside down."""
MISSING_REASONS: dict[Missing, str] = {
    "light": ALL_DARK,
    "dermis": NO_DERMIS,
    "epidermis": NO_EPIDERMIS,
    "order": BOTTOM_UP,
}


def missing_layer(cues: Cues, masks: Masks) -> Missing:
    """Say what a stack lacks if it has no junction, by where its fibres and cells lie."""
    if DARK_GREY * np.expm1(masks.brightness.max()) < DARKEST_SKIN:
        return "light"
    if np.isfinite(masks.surface).mean() > SURFACE_SHARE:
        return "dermis"
    xp = backend_of(cues.usable).xp
    volumes = xp.stack([cues.usable, cues.orientation, cues.fine_fibres, cues.cell_energy])
    totals = to_host((volumes * cues.usable).sum(axis=2))
    thirds = (part.sum(axis=1) for part in np.array_split(totals, 3, axis=1))
    upper, middle, lower = (sums[1:] / max(sums[0], 1) for sums in thirds)
    chance = np.add((CHANCE_ORIENTATION, ISOTROPIC), (LEAST_FIBRES, 2 * LEAST_FIBRES))
    # Fibres in the last slices alone, under a fall in texture, are those of the first papillae.
    cells_first = not (middle[:2] > chance).any() and upper[2] > lower[2] + CLEAR_STEP
    if (lower[:2] > chance).any() and upper[0] < lower[0] + 2 * LEAST_FIBRES and not cells_first:
        return "epidermis"
    return "order" if upper[0] > max(chance[0], lower[0] + LEAST_FIBRES) else "dermis"


def judge_surface(signs: tuple[Sign, ...], missing: Missing) -> Verdict:
    """Judge a surface by its `junction_signs`: cells must end there, and dermis lie below.

    `missing` is the stack's `missing_layer`, which gives the reason if this is no junction.
    """
    holds = {sign.name: sign.holds for sign in signs}
    values = {sign.name: sign.value or 0 for sign in signs}
    fibrous, deep, clear = holds["fibres_below"], holds["depth_um"], holds["texture_step"]
    refused = Verdict(MISSING_REASONS[missing], signs=signs)
    confirmed = Verdict(confirmed=True, signs=signs)

    def doubted(doubt: str) -> Verdict:
        return Verdict(doubts=(doubt,), signs=signs)

    if missing == "order" and not (fibrous and deep and holds["share_in_stack"]):
        return refused
    if not holds["nuclei_below"]:
        return Verdict(NO_DERMIS, signs=signs) if missing == "epidermis" else refused
    # Haze can hide the fibres, but nothing except dermis lies under a pigmented basal layer.
    seen_below = any(sign.value is not None for sign in signs if sign.name == "nuclei_below")
    placed = seen_below and values["depth_sd_um"] < VAGUEST_SD_UM
    if placed and holds["nuclei_above"] + holds["basal_pigment"] + fibrous >= 2:
        return confirmed

    # In speckle only the step in texture is left, and the stratum corneum ends in one too.
    # Upside down, a basal layer also ends in a step, but has more texture under it than over it.
    upright = holds["texture_above"] or values["fibres_below"] > 4 * LEAST_FIBRES
    if holds["nuclei_above"] or not upright:
        return refused
    if not (holds["corneum_distance_um"] or values["fibres_below"] > 2 * LEAST_FIBRES):
        return Verdict(ONLY_CORNEUM, signs=signs) if clear else refused
    if fibrous and clear and (deep or holds["depth_sd_um"]):
        return confirmed if deep else doubted(SHALLOW)
    # A fainter step needs clearer fibres.
    step, fibres = values["texture_step"], values["fibres_below"]
    broad = holds["share_in_stack"] and holds["cells_below"]
    both_faint = broad and step > (FAINT_STEP + CLEAR_STEP) / 2 and fibres > LEAST_FIBRES / 2
    if deep and ((fibrous and step > FAINT_STEP) or both_faint):
        return doubted(FAINT)
    # The edge of a patchy upper layer has no definite depth.
    if clear and deep and broad and holds["depth_sd_um"]:
        return doubted(NO_FIBRES)
    return refused


def is_emerging(verdict: Verdict) -> bool:
    """Tell whether a surface that is not yet a junction may be the first of one, in live mode."""
    signs = {sign.name: sign for sign in verdict.signs}
    if verdict.reason != NO_DERMIS or "texture_step" not in signs:
        return False
    step, share, error = (
        signs[name].value or 0 for name in ("texture_step", "share_in_stack", "depth_sd_um")
    )
    placed = all(signs[name].holds for name in ("depth_um", "corneum_distance_um", "nuclei_below"))
    speckled = not signs["nuclei_above"].holds
    return (
        placed
        and speckled
        and step > EMERGING_STEP
        and share > EMERGING_SHARE
        and error < EMERGING_SD_UM
    )
