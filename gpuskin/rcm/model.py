"""What labelled stacks teach: a discriminant, and where the labeller draws the line."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gpuskin.backend import Array, backend_of
from gpuskin.errors import InputError
from gpuskin.ops import FEATURE_NAMES
from gpuskin.rcm.cues import FEATURES, Cues
from gpuskin.rcm.depths import DepthGrid
from gpuskin.rcm.layers import normalised
from gpuskin.rcm.profiles import Profiles

# The classes are the tissue within this distance of the junction, where they are hard to tell.
BAND_UM = 12.0
# Log-odds for a unit of the discriminant over 1 µm, and the most that one voxel may say.
WEIGHT, MAX_LOG_ODDS = 0.3, 3.0


@dataclass(frozen=True)
class DEJModel:
    """A linear discriminant of dermis against epidermis.

    Attributes
    ----------
    features : tuple of str
        In the order that they were selected.
    weights : tuple of float
        Log-odds of dermis for a unit of each normalised feature.
    contrast : float
        How much the discriminant rose across the junction in the training stacks.
    level_um : float
        How much deeper than the method the labels put the junction.
    checked_by_cues : bool
        Whether the physical cues recognised the training stacks' junctions. If not, the
        discriminant decides whether a stack has one, and sets its level.
    """

    features: tuple[str, ...]
    weights: tuple[float, ...]
    contrast: float
    level_um: float = 0.0
    checked_by_cues: bool = True

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "DEJModel":
        """Rebuild a model from `dataclasses.asdict`'s form, and check it."""
        try:
            features, weights, contrast, level, checked = (content[f.name] for f in fields(cls))
            model = cls(
                tuple(features), tuple(map(float, weights)), float(contrast), float(level), checked
            )
            unknown = set(model.features) - set(FEATURE_NAMES)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the model is damaged ({error!r}); train it again") from error
        if unknown:
            raise InputError(f"the model needs an unknown feature, {unknown.pop()}; train it again")
        numbers = (*model.weights, model.contrast, model.level_um)
        if not 0 < len(model.features) == len(model.weights) or not math.isfinite(sum(numbers)):
            raise InputError("the model is damaged (its weights do not fit); train it again")
        return model

    def discriminant(self, profiles: Profiles, belief: Array, cues: Cues, grid: DepthGrid) -> Array:
        """Return the log-odds of dermis ``(z, tiles)``, centred on the surface held with `belief`.

        Centring takes out what differs between stacks but not between their layers.
        """
        backend = backend_of(belief)
        xp = backend.xp
        weights = backend.put(np.array(self.weights, np.float32))
        odds = (normalised(profiles.features, self.features) * weights[:, None, None]).sum(axis=0)
        means = []
        for side in (-1, 1):
            band = (side * grid.under > 0) & (side * grid.under < BAND_UM)
            share = (band.astype(xp.float32).T @ belief) * cues.usable
            means.append((odds * share).sum() / xp.maximum(share.sum(), 1e-6))
        return odds - (means[0] + means[1]) / 2


def model_evidence(odds: Array, cues: Cues, grid: DepthGrid) -> Array:
    """Favour a cut with low `odds` of dermis above it and high ones below."""
    xp = backend_of(odds).xp
    # The discriminant was learnt near the junction, and says little far from it.
    side = (grid.below - 0.5) * xp.exp(-xp.minimum((grid.under / (2 * BAND_UM)) ** 2, 30))
    clipped = xp.clip(odds, -MAX_LOG_ODDS, MAX_LOG_ODDS) * cues.usable
    return WEIGHT * grid.slice_weight * side @ clipped


def features_for(model: DEJModel | None) -> tuple[str, ...]:
    """Return every feature that the method needs, with or without a model."""
    return tuple(dict.fromkeys(FEATURES + (model.features if model else ())))
