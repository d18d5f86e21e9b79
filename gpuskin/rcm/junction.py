"""From features to the junction's depth in each tile."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpuskin.backend import backend_of, to_host
from gpuskin.errors import UsageError
from gpuskin.rcm.anchor import NO_DERMIS, NO_EPIDERMIS, JunctionProfile
from gpuskin.rcm.cues import basal_evidence, measure_cues, spots_under, texture_evidence
from gpuskin.rcm.depths import DepthGrid
from gpuskin.rcm.layers import LayerModel
from gpuskin.rcm.masks import find_masks
from gpuskin.rcm.model import DEJModel, model_evidence
from gpuskin.rcm.profiles import Profiles
from gpuskin.rcm.smoothing import polish, propagate

SKINS = ("auto", "dark", "fair")
ROUNDS = 2
# The physical cues keep this much say, so that the learnt layers cannot wander off.
CUE_SHARE = 0.2
MIN_SLICES = 4
# A junction is seen only where the stack shows this much of both sides.
END_MARGIN_UM = 2.0
# Where dark spots under the surface are this strong, they are nuclei and it is not the junction.
NUCLEI_SPOTS = 0.12
# A smaller patch is as likely a wrinkle's wall or a hair as the tip of a papilla.
MIN_COVERAGE = 0.035
TOLERANCE_UM = 4.0
# The least of its training stacks' contrast that a model must find again.
MODEL_SHARE = 0.6
UNLIKE_TRAINING = "the texture changes nowhere as it did at the junctions that the model learnt"
TOO_FEW_SLICES = f"a junction cannot be found in fewer than {MIN_SLICES} slices"


@dataclass(frozen=True)
class TileSurface:
    """The junction in each tile, on the host. Arrays are ``(rows, cols)``; depths are in µm.

    Attributes
    ----------
    depth : ndarray
        Finite everywhere, and past an end of the stack where the junction is.
    spread : ndarray
        The SD of the belief about `depth`.
    confidence : ndarray
        The belief that the junction is within `TOLERANCE_UM` of `depth`.
    known : ndarray of bool
        Where the data supports `depth`.
    wrinkle : ndarray of bool
    surface : ndarray
        The skin's surface, NaN where it is not in the stack.
    skin : {"dark", "fair", "unknown"}
    reason : str or None
        Why nothing is known.
    """

    depth: np.ndarray
    spread: np.ndarray
    confidence: np.ndarray
    known: np.ndarray
    wrinkle: np.ndarray
    surface: np.ndarray
    skin: str
    reason: str | None


def check_skin(skin: str) -> None:
    """Raise `UsageError` unless `skin` is one of `SKINS`."""
    if skin not in SKINS:
        raise UsageError(f"skin must be one of {', '.join(SKINS)}, not {skin!r}")


def _judge(profile: JunctionProfile, model: DEJModel | None) -> tuple[float, str | None]:
    """Return how far below the fitted surface the junction lies, and any reason that it is none."""
    if model is None:
        return profile.junction, profile.objection
    # The cues hold in any pigmentation, but a discriminant's edge only in what it was taught.
    if model.checked_by_cues:
        return profile.junction + model.level_um, profile.objection
    edge, rise = profile.learnt_edge
    return edge + model.level_um, None if rise > MODEL_SHARE * model.contrast else UNLIKE_TRAINING


def fit_junction(
    profiles: Profiles, skin: str = "auto", model: DEJModel | None = None, rounds: int = ROUNDS
) -> TileSurface:
    """Fit the junction to all slices so far, refitting the layers `rounds` times."""
    backend = backend_of(profiles.in_view)
    xp = backend.xp
    masks = find_masks(profiles)
    grid = DepthGrid(backend, masks.usable.shape, profiles.z_step)
    cues = measure_cues(profiles, masks.usable)

    seed = texture_evidence(cues, grid)
    belief = propagate(seed, grid)
    if (JunctionProfile.across(belief, cues, grid).skin if skin == "auto" else skin) == "dark":
        seed += basal_evidence(cues, grid)
        belief = propagate(seed, grid)
    odds = 0
    if model is not None:
        odds = model.discriminant(profiles, belief, cues, grid)
        seed += model_evidence(odds, cues, grid)
        belief = propagate(seed, grid)
    layers = LayerModel(profiles.features, cues.usable, grid)
    for _ in range(rounds):
        evidence = layers.evidence(belief) + CUE_SHARE * seed
        belief = propagate(evidence, grid)
    profile = JunctionProfile.across(belief, cues, grid, odds)
    level, reason = _judge(profile, model)

    depth = polish(grid.candidates @ belief, evidence, grid)
    error = xp.abs(grid.candidates[:, None] - depth)
    spread = xp.sqrt((belief * error**2).sum(axis=0))
    confidence = (belief * xp.clip((TOLERANCE_UM - error) / 2 + 0.5, 0, 1)).sum(axis=0)
    spots = spots_under(belief, cues, grid)
    maps = depth + level, spread, confidence, spots, masks.wrinkle, masks.surface
    depth, spread, confidence, spots, wrinkle, surface = to_host(
        xp.stack([values.reshape(grid.tiles).astype(xp.float32) for values in maps])
    )
    shallow, deep = depth < END_MARGIN_UM, depth > grid.bottom - END_MARGIN_UM
    nucleated = ndimage.binary_opening(spots < -NUCLEI_SPOTS, np.ones((3, 3)))
    known = ~(shallow | deep | nucleated) & (wrinkle == 0)
    known = ndimage.binary_opening(known, np.ones((2, 2)))  # A papilla is wider than a tile.
    if len(cues.usable) < MIN_SLICES:
        reason = TOO_FEW_SLICES
    elif reason is None and known.mean() < MIN_COVERAGE:
        reason = NO_EPIDERMIS if shallow.sum() > deep.sum() else NO_DERMIS
    if reason is not None:
        known[:] = False
    if skin == "auto":  # A thin basal layer shows more clearly along the final surface.
        skin = "unknown" if reason else profile.skin
    return TileSurface(depth, spread, confidence, known, wrinkle > 0, surface, skin, reason)
