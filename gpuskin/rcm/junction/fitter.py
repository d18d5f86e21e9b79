"""From features to the junction's depth in each tile."""

import functools
import math
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from scipy import ndimage, special

from gpuskin.backend import backend_of
from gpuskin.choices import Skin
from gpuskin.errors import UsageError
from gpuskin.rcm.junction.alignment import MEND_UM, OTHER_EDGE_UM, ROUNDS, Aligner, Alignment
from gpuskin.rcm.junction.depths import DepthGrid
from gpuskin.rcm.junction.evidence import cue_evidence
from gpuskin.rcm.junction.level import LEAST_DOUBT_UM, SEARCH, Level, find_level
from gpuskin.rcm.junction.marks import LAB_LEVEL_UM, OTHER_LAYER_UM, UNKNOWN_LEVEL_UM, TileMarks
from gpuskin.rcm.junction.model import BAND_UM, DEJModel
from gpuskin.rcm.junction.section import Section, steepest_rise
from gpuskin.rcm.junction.sharpening import sharpening
from gpuskin.rcm.maps import pool, pool_known, widen
from gpuskin.rcm.settings import DEJSettings
from gpuskin.rcm.tissue.cues import measure_cues
from gpuskin.rcm.tissue.profiles import Profiles
from gpuskin.rcm.verdict import signs as verdicts
from gpuskin.rcm.verdict.doubts import doubts_about
from gpuskin.rcm.verdict.signs import Quality, Verdict, judge_order, judge_surface

# A surface smoothed over this distance cannot have followed the noise.
SMOOTH_UM = 20.0
# Where dark spots under the surface are this strong, they are nuclei and it is not the junction.
NUCLEI_BELOW = -0.12
# A depth is given at most this far from tissue that was seen about the junction.
WIDEST_GAP_UM = 25.0
# A smaller patch is as likely a wrinkle's wall or a hair as the tip of a papilla.
MIN_COVERAGE = 0.035
TOLERANCE_UM = 4.0
# The least of its training stacks' contrast that a model must find again.
MODEL_SHARE = 0.6
# How likely a surface is to follow another layer, if its verdict confirmed it and if not.
WRONG_IF_CONFIRMED, WRONG_IF_DOUBTED = 0.01, 0.3
UNLIKE_TRAINING = (
    "no change in texture resembles the junctions that the model was trained on; try without it "
    f"or, {verdicts.MARK_ADVICE}"
)
ONLY_MODEL = "only the model found this junction, and the physical cues did not; look at the cuts"
ONLY_MARKS = "the surface rests on the marks, as the method by itself found no junction there"


@dataclass(frozen=True)
class TileSurface:
    """The junction in each tile, on the host. Arrays are ``(rows, cols)``; depths are in µm.

    Attributes
    ----------
    depth : ndarray
        Finite everywhere, and past an end of the stack where the junction is.
    spread : ndarray
        The SD of the belief about `depth`, with the doubt about the whole surface's level.
    known : ndarray of bool
        Where the data supports `depth`.
    wrinkle, shadow : ndarray of bool
        Where a wrinkle, or a hair, bubble or follicle, hides the junction.
    surface : ndarray
        The skin's surface, NaN where it is not in the stack.
    corneum : float
        The stratum corneum's mean thickness, NaN if it was not seen.
    skin : {"dark", "fair", "unknown"}
    verdict : Verdict
    """

    depth: np.ndarray
    spread: np.ndarray
    known: np.ndarray
    wrinkle: np.ndarray
    shadow: np.ndarray
    surface: np.ndarray
    corneum: float
    skin: str
    verdict: Verdict

    @property
    def confidence(self) -> np.ndarray:
        """The belief that the junction is within `TOLERANCE_UM` of `depth`."""
        return special.erf(TOLERANCE_UM / math.sqrt(2) / self.spread)

    @property
    def quality(self) -> Quality:
        """The verdict in a word."""
        return "none" if self.verdict.reason else "check" if self.verdict.doubts else "good"


def check_skin(skin: Skin) -> None:
    """Raise `UsageError` unless `skin` is a choice."""
    if skin not in get_args(Skin):
        raise UsageError(f"skin must be one of {', '.join(get_args(Skin))}, not {skin!r}")


class JunctionFitter:
    """Fits the junction to one stack's features, as often as its marks change.

    The layer model is refitted `rounds` times in each fit.
    """

    def __init__(
        self,
        profiles: Profiles,
        skin: Skin = "auto",
        model: DEJModel | None = None,
        settings: DEJSettings | None = None,
        rounds: int = ROUNDS,
    ) -> None:
        self._skin, self._model, self._rounds = skin, model, rounds
        self._settings = settings or DEJSettings()
        self._cues, self._masks = cues, masks = measure_cues(
            profiles, model.features if model else ()
        )
        backend = backend_of(cues.usable)
        self.grid = grid = DepthGrid(backend, masks.usable.shape, profiles.z_step, profiles.tile)
        self._aligner = Aligner(cues, masks, grid, self._settings)
        self._by_cues = model is None or model.checked_by_cues
        self._evidence = cue_evidence(cues, grid, self._settings) if self._by_cues else 0
        self._odds = None
        if model is not None:
            self._odds = model.odds(cues)
            self._evidence = self._evidence + model.evidence(self._odds, cues, grid)

    def fit(self, marks: TileMarks | None = None) -> TileSurface:
        """Return the junction, which passes near any `marks`."""
        fit, level, verdict = self._unmarked
        if marks is None:
            return self._finish(fit, level, verdict)
        wrong_layer = WRONG_IF_CONFIRMED if verdict.confirmed else WRONG_IF_DOUBTED
        depth = fit.depth + level.offset
        if verdict.reason or not marks.are_corrections(depth, fit.spread, wrong_layer):
            fit, level, verdict = self._levelled(marks)
        fit = self._aligner.mended(fit, replace(marks, depths=marks.depths - level.offset))
        return self._finish(fit, level, verdict, marks)

    def _levelled(self, marks: TileMarks) -> tuple[Alignment, Level, Verdict]:
        """Move the surface to the marks' level, or fit a new one if they do not bear it out."""
        fit, level, verdict = self._unmarked
        found = verdict.reason is None
        if not marks.follow(fit.depth + level.offset, found):
            fit, level, found = self._refitted(marks), level._replace(offset=0), False
        prior_sd = LAB_LEVEL_UM if found else UNKNOWN_LEVEL_UM
        moved, doubt = marks.level(fit.depth + level.offset, fit.spread, prior_sd)
        if not found or abs(moved) > OTHER_LAYER_UM:
            verdict = Verdict(doubts=(ONLY_MARKS, *filter(None, [self._order.reason])))
        else:
            doubt = min(doubt, level.doubt)
        return fit, Level(level.offset + moved, doubt, level.pigmented), verdict

    def _refitted(self, marks: TileMarks) -> Alignment:
        """Fit the marks' layer by the cues if they show a junction there, and else without them."""
        fit = self._aligner.near_marks(self._evidence, marks, self._rounds)
        if self._judge(fit.depth)[1].reason is None and marks.follow(fit.depth, trusted=True):
            return fit
        return self._aligner.from_marks(marks)

    @functools.cached_property
    def _order(self) -> Verdict:
        return judge_order(self._masks.order, len(self._masks.usable))

    @functools.cached_property
    def _unmarked(self) -> tuple[Alignment, Level, Verdict]:
        fit = self._aligner.from_evidence(self._evidence, self._rounds)
        level, verdict = self._judge(fit.depth)
        if self._order.reason:
            return fit, level, self._order
        if not verdict.confirmed and self._may_be_fading(fit.depth):
            higher = self._aligner.from_evidence(self._evidence, self._rounds, above=fit.shape)
            if (judged := self._judge(higher.depth))[1].confirmed:
                fit, (level, verdict) = higher, judged
        return fit, level, replace(verdict, doubts=self._order.doubts + verdict.doubts)

    def _may_be_fading(self, depth: np.ndarray) -> bool:
        """Tell whether a surface may be where the fibres fade into noise, under the junction."""
        thickness = np.median(depth - np.maximum(self._masks.top, 0))
        room_above = thickness > self._settings.thinnest_epidermis_um + 2 * OTHER_EDGE_UM
        if not (room_above and np.median(depth) < self.grid.bottom - OTHER_EDGE_UM):
            return False
        smooth = Section.along(pool(depth, SMOOTH_UM / self.grid.tile), self._cues, self.grid)
        return verdicts.fibres_under(smooth) <= verdicts.LEAST_FIBRES

    def _judge(self, depth: np.ndarray) -> tuple[Level, Verdict]:
        """Return how far below a fitted surface the junction lies, and whether it is one."""
        grid, masks, model = self.grid, self._masks, self._model
        section = Section.along(pool(depth, 1), self._cues, grid, self._odds)
        level = find_level(section)
        if self._skin != "auto":
            level = level._replace(pigmented=self._skin == "dark")
        inside = grid.holds(depth + level.offset) & ~(masks.wrinkle | masks.shadow)
        missing = verdicts.missing_layer(self._cues)
        if inside.mean() < MIN_COVERAGE:
            verdict = Verdict(missing)
        else:
            smooth = Section.along(pool(depth, SMOOTH_UM / grid.tile), self._cues, grid)
            thickness = float(np.median((depth + level.offset - np.maximum(masks.top, 0))[inside]))
            placement = verdicts.Placement(thickness, masks.corneum, float(inside.mean()))
            fitted, smooth = (replace(one, level=level.offset) for one in (section, smooth))
            verdict = judge_surface(
                fitted, smooth, level.pigmented, placement, missing, self._settings
            )
        if model is None:
            return level, verdict
        edge = steepest_rise(section.profile("odds"), SEARCH).offset
        rise = section.mean("odds", (edge, edge + BAND_UM), (edge - BAND_UM, edge))
        if not self._by_cues:
            level = Level(edge, LEAST_DOUBT_UM, level.pigmented)
        if verdict.reason or not self._by_cues:
            if rise.mean > MODEL_SHARE * model.contrast and rise.exceeds(0, verdicts.SIGNIFICANT):
                verdict = Verdict(doubts=(ONLY_MODEL,) * self._by_cues, confirmed=True)
            elif not self._by_cues:
                verdict = Verdict(UNLIKE_TRAINING)
        return level._replace(offset=level.offset + model.level_um), verdict

    def _finish(
        self, fit: Alignment, level: Level, verdict: Verdict, marks: TileMarks | None = None
    ) -> TileSurface:
        """Set the level, and keep the tiles in which the junction was seen."""
        grid, masks = self.grid, self._masks
        depth = fit.depth + level.offset
        section = Section.along(depth, self._cues, grid)
        spots = section.tile_means("spots", verdicts.PAPILLARY_DERMIS)
        nucleated = pool_known(spots, np.isfinite(spots), 1.2) < NUCLEI_BELOW
        nucleated = ndimage.binary_opening(nucleated, np.ones((3, 3)))
        seen = np.isfinite(section.tile_means("spots", (-TOLERANCE_UM, TOLERANCE_UM)))
        slices = np.clip(np.rint(depth / grid.z_step).astype(int), 0, len(masks.in_view) - 1)
        known = np.take_along_axis(masks.in_view, slices[None], axis=0)[0] & grid.holds(depth)
        known &= widen(seen, WIDEST_GAP_UM / grid.tile) & ~(
            masks.wrinkle | masks.shadow | nucleated
        )
        known = ndimage.binary_opening(known, np.ones((2, 2)))  # A papilla is wider than a tile.
        if marks is not None:
            known |= marks.nearest()[0] <= MEND_UM
        elif verdict.reason is None and known.mean() < MIN_COVERAGE:
            verdict = Verdict(verdicts.NO_DERMIS)
        skin = "dark" if level.pigmented else "fair"
        if verdict.reason:
            known[:], skin = False, "unknown" if self._skin == "auto" else skin
        change = sharpening(depth, fit.spread, known, level.pigmented, grid.tile)
        if marks is not None:
            change -= marks.spread_out(marks.sample(change), MEND_UM)
        depth = depth + change
        spread = np.hypot(fit.spread, level.doubt)
        tiles = TileSurface(
            depth,
            spread,
            known,
            masks.wrinkle,
            masks.shadow,
            masks.surface,
            masks.corneum,
            skin,
            verdict,
        )
        if verdict.reason:
            return tiles
        doubts = doubts_about(
            tiles.known, ~grid.holds(depth), tiles.confidence, level, masks, depth
        )
        return replace(tiles, verdict=replace(verdict, doubts=verdict.doubts + doubts))
