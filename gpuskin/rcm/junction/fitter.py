"""From features to the junction's depth in each tile.

The cues, a trained model and marks each supply a term, and `fit_surface` fits their sum.
"""

import functools
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np
from scipy import ndimage

from gpuskin.backend import Array, backend_of
from gpuskin.choices import Skin
from gpuskin.errors import UsageError
from gpuskin.rcm.junction.depths import DepthGrid
from gpuskin.rcm.junction.evidence import shallowness
from gpuskin.rcm.junction.fit import (
    MAX_LOG_ODDS,
    Field,
    Fit,
    fit_surface,
    overall_shape,
    prior_about,
    refine,
)
from gpuskin.rcm.junction.level import LEAST_DOUBT_UM, SEARCH, Level, find_level
from gpuskin.rcm.junction.marks import (
    LAB_LEVEL_UM,
    MEND_UM,
    OTHER_LAYER_UM,
    PARALLEL_MARKS,
    REACH_UM,
    UNKNOWN_LEVEL_UM,
    TileMarks,
)
from gpuskin.rcm.junction.model import BAND_UM, DEJModel
from gpuskin.rcm.junction.section import Section, steepest_rise
from gpuskin.rcm.junction.terms import TermMaker
from gpuskin.rcm.junction.tiles import TOLERANCE_UM, TileSurface
from gpuskin.rcm.junction.uncertainty import (
    TRUSTED_UM,
    depth_errors,
    find_jumps,
    weak_limit,
    weak_patches,
)
from gpuskin.rcm.maps import pool, widen
from gpuskin.rcm.settings import DEJSettings
from gpuskin.rcm.tissue.cues import measure_cues
from gpuskin.rcm.tissue.profiles import Profiles
from gpuskin.rcm.verdict import rules, signs
from gpuskin.rcm.verdict.doubts import doubts_about
from gpuskin.rcm.verdict.rules import Verdict

# More rounds let the layers drift to whatever they explain best, which need not be the junction.
# Layers that only a few marks have taught take longer to settle.
ROUNDS, TAUGHT_ROUNDS = 2, 3
# The layer model would follow the edge at which an image fades into noise. In such a stack, depths
# further than this under the overall shape lose these log-odds for each µm.
DEEPEST_RIDGE_UM, TOO_DEEP_ODDS = 22.0, 2.0
# A surface is judged after smoothing over this distance, so that it cannot have followed the noise.
SMOOTH_UM = 10.0
# A depth is given at most this far from tissue that was seen about the junction.
WIDEST_GAP_UM = 25.0
# A junction must cover this share of the field. A smaller patch may be a wrinkle's wall or a hair.
MIN_COVERAGE = 0.035
# A model confirms a junction if its contrast is at least this share of that in training.
MODEL_SHARE = 0.6
# How likely a surface is to follow another layer, if its verdict confirmed it and if not.
WRONG_IF_CONFIRMED, WRONG_IF_DOUBTED = 0.01, 0.3
# The evidence for an edge reaches this far from it.
OTHER_EDGE_UM = 16.0
# Marks in fewer places than this may all be corrections, even if they agree on a new level.
LEVEL_PATCHES = 5
FEW_MARKS = (
    "a few marks moved the whole surface by {:+.0f} µm; if they were meant to mend patches, also "
    "mark places where the surface was right"
)
UNLIKE_TRAINING = (
    "no change in texture resembles the junctions that the model was trained on; try without it "
    f"or, {rules.MARK_ADVICE}"
)
ONLY_MODEL = "only the model found this junction, and the physical cues did not; look at the cuts"
ONLY_MARKS = "the surface rests on the marks, as the method by itself found no junction there"


def check_skin(skin: Skin) -> None:
    """Raise `UsageError` unless `skin` is a choice."""
    if skin not in get_args(Skin):
        raise UsageError(f"skin must be one of {', '.join(get_args(Skin))}, not {skin!r}")


class Judged(NamedTuple):
    """A fit, the SD of its depths, where it has jumped, its level and the verdict on it."""

    fit: Fit
    errors: np.ndarray
    jumps: np.ndarray
    level: Level
    verdict: Verdict

    @property
    def depth(self) -> np.ndarray:
        """The junction, ``(rows, cols)`` in µm."""
        return self.fit.depth + self.level.offset


class JunctionFitter:
    """Fits the junction to one stack's features, as often as its marks change.

    The layer model is refitted `rounds` times in each fit.

    Attributes
    ----------
    grid : DepthGrid
    masks : Masks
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
        self._settings = settings = settings or DEJSettings()
        self._cues, self.masks = cues, masks = measure_cues(
            profiles, model.features if model else ()
        )
        backend = backend_of(cues.usable)
        self.grid = grid = DepthGrid(backend, masks.usable.shape, profiles.z_step, profiles.tile)
        self._field = Field(grid, masks.usable.mean(axis=0), settings)
        self._prior = shallowness(masks, grid, settings)
        self._maker = TermMaker(cues, self._field, model, skin)

    def fit(self, marks: TileMarks | None = None) -> tuple[TileSurface, Verdict]:
        """Return the junction, which passes near any `marks`, and the verdict on it."""
        judged = self._unmarked
        if marks is None:
            return self._finish(judged)
        wrong_layer = WRONG_IF_CONFIRMED if judged.verdict.confirmed else WRONG_IF_DOUBTED
        if judged.verdict.reason or not marks.are_corrections(
            judged.depth, judged.errors, wrong_layer
        ):
            judged = self._levelled(marks)
        return self._finish(judged, marks)

    @functools.cached_property
    def _order(self) -> Verdict:
        return rules.judge_order(self.masks.order, len(self.masks.usable))

    @functools.cached_property
    def _unmarked(self) -> Judged:
        judged = self._judged_fit(self._prior)
        if not (judged.verdict.confirmed or self._order.reason) and self._may_be_fading(judged):
            too_deep = self.grid.distance_from(self.grid.put(judged.fit.shape)) > -OTHER_EDGE_UM
            higher = self._judged_fit(self._prior - np.float32(MAX_LOG_ODDS) * too_deep)
            judged = higher if higher.verdict.confirmed else judged
        return judged._replace(verdict=judged.verdict.with_checks(self._order))

    def _may_be_fading(self, judged: Judged) -> bool:
        """Tell whether a surface may be where the fibres fade into noise, under the junction."""
        depth = judged.fit.blurred
        thickness = np.median(depth - np.maximum(self.masks.top, 0))
        return bool(
            thickness > self._settings.thinnest_epidermis_um + 2 * OTHER_EDGE_UM
            and np.median(depth) < self.grid.bottom - OTHER_EDGE_UM
            and not any(sign.holds for sign in judged.verdict.signs if sign.name == "fibres_below")
        )

    def _levelled(self, marks: TileMarks) -> Judged:
        """Move the surface to the marks' level, or fit a new one if they do not follow it."""
        judged = self._unmarked
        found = judged.verdict.reason is None
        # Fewer marks say nothing of the shape, and so must not change it.
        if not (
            (found and len(marks.depths) < PARALLEL_MARKS) or marks.follow(judged.depth, found)
        ):
            judged, found = self._refitted(marks), False
        prior_sd = LAB_LEVEL_UM if found else UNKNOWN_LEVEL_UM
        moved, doubt = marks.level(judged.depth, judged.errors, prior_sd)
        verdict, level = judged.verdict, judged.level
        if not found or abs(moved) > OTHER_LAYER_UM:
            doubts = (ONLY_MARKS, *filter(None, [self._order.reason]), *self._order.doubts)
            verdict = Verdict(doubts=doubts, signs=verdict.signs)
        else:
            doubt = min(doubt, level.doubt)
            if abs(moved) > TOLERANCE_UM and marks.patches < LEVEL_PATCHES:
                verdict = verdict.with_checks(Verdict(doubts=(FEW_MARKS.format(moved),)))
        level = Level(level.offset + moved, doubt, level.pigmented)
        return judged._replace(level=level, verdict=verdict)

    def _refitted(self, marks: TileMarks) -> Judged:
        """Fit the marks' layer by the cues if they show a junction there, and else without them."""
        shape = marks.shape_through(self.masks.surface)
        judged = self._judged_fit(prior_about(shape, OTHER_LAYER_UM / 2, self.grid), shape)
        if judged.verdict.reason or not marks.follow(judged.fit.depth, trusted=True):
            prior = prior_about(*marks.neighbourhoods(), self.grid)
            judged = self._judged_fit(prior, shape, teachers=marks.nearest()[0] < REACH_UM)
        return judged._replace(level=judged.level._replace(offset=0))

    def _mended(self, judged: Judged, marks: TileMarks) -> tuple[np.ndarray, np.ndarray]:
        """Return the depths and their SDs, refitted near the marks and as they were elsewhere."""
        fit, grid, offset = judged.fit, self.grid, judged.level.offset
        marks = replace(marks, depths=marks.depths - offset)
        misses = marks.misses(fit.depth)
        # A mark on another layer moves its whole patch there, for the evidence to settle.
        moved = marks.spread_out(misses * (np.abs(misses) > OTHER_LAYER_UM), REACH_UM)
        evidence = fit.evidence + prior_about(*marks.neighbourhoods(), grid)
        start = fit.blurred + moved
        refit = refine(evidence, fit.shape, start, fit.relief.amplitude, self._field, fit.blur_um)
        share = marks.influence()
        depth = fit.depth + share * (refit.depth - fit.depth)
        depth += marks.spread_out(marks.misses(depth), MEND_UM)
        errors = judged.errors + share * (depth_errors(refit, grid) - judged.errors)
        return depth + offset, np.minimum(errors, marks.neighbourhoods()[1])

    def _judged_fit(
        self, prior: Array, shape: np.ndarray | None = None, teachers: np.ndarray | None = None
    ) -> Judged:
        """Fit a surface under `prior`. With `teachers`, no evidence is used but what they teach."""
        if teachers is None:
            terms, rounds = self._maker.under(prior), self._rounds
        else:
            terms, rounds = self._maker.layers_alone(), TAUGHT_ROUNDS
        shape = terms.shape if shape is None else shape
        if shape is None:
            shape = overall_shape(terms.evidence + prior, self._field)
        if terms.fades:
            too_deep = self.grid.distance_from(self.grid.put(shape + DEEPEST_RIDGE_UM))
            prior = prior - TOO_DEEP_ODDS * self.grid.backend.xp.maximum(too_deep, 0)
        fit = fit_surface(
            terms.evidence, prior, self._field, terms.layers, terms.blur_um, rounds, shape, teachers
        )
        errors = depth_errors(fit, self.grid)
        jumps = find_jumps(fit, errors, terms.cut, self._field)
        return Judged(fit, errors, jumps, *self._judge(fit.blurred, errors))

    def _judge(self, depth: np.ndarray, errors: np.ndarray) -> tuple[Level, Verdict]:
        """Return how far below a fitted surface the junction lies, and whether it is one."""
        grid, masks = self.grid, self.masks
        section = Section.along(
            pool(depth, SMOOTH_UM / grid.tile), self._cues, grid, self._maker.odds
        )
        level = find_level(section, self._skin)
        inside = grid.holds(depth + level.offset) & ~(masks.wrinkle | masks.shadow)
        missing = rules.missing_layer(self._cues, masks)
        if inside.mean() < MIN_COVERAGE:
            verdict = Verdict(rules.MISSING_REASONS[missing])
        else:
            thickness = float(np.median((depth + level.offset - np.maximum(masks.top, 0))[inside]))
            error = float(np.median(errors[inside]))
            placement = signs.Placement(thickness, masks.corneum, float(inside.mean()), error)
            levelled = replace(section, level=level.offset)
            table = signs.junction_signs(levelled, level.pigmented, placement, self._settings)
            verdict = rules.judge_surface(table, missing)
        if self._model is None:
            return level, verdict
        if self._maker.odds is not None and (verdict.reason or not self._maker.by_cues):
            level, verdict = self._judge_by_model(self._model, section, level, verdict)
        return level._replace(offset=level.offset + self._model.level_um), verdict

    def _judge_by_model(
        self, model: DEJModel, section: Section, level: Level, verdict: Verdict
    ) -> tuple[Level, Verdict]:
        """Judge by the discriminant's rise, where the cues found no junction or are not used."""
        edge = steepest_rise(section.profile("odds"), SEARCH).offset
        rise = section.mean("odds", (edge, edge + BAND_UM), (edge - BAND_UM, edge))
        least = max(MODEL_SHARE * model.contrast, signs.SIGNIFICANT * rise.error)
        table = (*verdict.signs, sign := signs.over("model_contrast", rise.mean, least))
        if not self._maker.by_cues:
            level = Level(edge, LEAST_DOUBT_UM, level.pigmented)
        if sign.holds:
            return level, Verdict(None, (ONLY_MODEL,) * self._maker.by_cues, True, table)
        return level, Verdict(
            verdict.reason if self._maker.by_cues else UNLIKE_TRAINING, signs=table
        )

    def _finish(
        self, judged: Judged, marks: TileMarks | None = None
    ) -> tuple[TileSurface, Verdict]:
        """Keep the tiles in which the junction was seen, and check what is left."""
        level, verdict = judged.level, judged.verdict
        depth, errors = self._mended(judged, marks) if marks else (judged.depth, judged.errors)
        known, seen = self._in_plain_view(depth)
        limit = weak_limit(judged.errors[known], judged.jumps[known], self._maker.clarity.honeycomb)
        jumps = judged.jumps & known
        if marks is not None:
            jumps &= marks.influence() < 1
        known &= ~(weak_patches(errors, limit) | jumps)
        known = ndimage.binary_opening(known, np.ones((2, 2)))  # A papilla is wider than a tile.
        if marks is not None:
            known |= marks.nearest()[0] <= MEND_UM
        elif verdict.reason is None and known.mean() < MIN_COVERAGE:
            verdict = Verdict(rules.NO_DERMIS, signs=verdict.signs)
        skin = "dark" if level.pigmented else "fair"
        if verdict.reason:
            known[:], skin = False, "unknown" if self._skin == "auto" else skin
        trusted = known & seen & (errors < TRUSTED_UM)
        spread = np.hypot(errors, level.doubt)
        tiles = TileSurface(depth, spread, known, trusted, judged.fit.relief.fidelity, skin)
        if verdict.reason:
            return tiles, verdict
        return tiles, verdict.with_checks(
            doubts_about(tiles, level, jumps.mean(), self.masks, self.grid)
        )

    def _in_plain_view(self, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where a junction at `depth` can be placed, and where tissue was seen at it."""
        grid, masks = self.grid, self.masks
        near = depth + TOLERANCE_UM * np.array([0, -1, 1])[:, None, None]
        slices = np.clip(np.rint(near / grid.z_step).astype(int), 0, len(masks.in_view) - 1)
        inside = np.take_along_axis(masks.in_view, slices[:1], axis=0)[0] & grid.holds(depth)
        seen = np.take_along_axis(masks.usable, slices, axis=0).max(axis=0)
        hidden = masks.wrinkle | masks.shadow
        return inside & widen(seen, WIDEST_GAP_UM / grid.tile) & ~hidden, seen
