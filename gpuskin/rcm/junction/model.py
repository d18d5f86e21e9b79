"""What labelled stacks teach: a discriminant, and where the labeller draws the line."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuskin.backend import Array, backend_of
from gpuskin.errors import InputError
from gpuskin.ops import FEATURE_NAMES
from gpuskin.rcm.junction.depths import DepthGrid
from gpuskin.rcm.tissue.cues import FEATURES, Cues

# The classes are the tissue within this distance of the junction, where they are hard to tell.
BAND_UM = 12.0
# Log-odds for a rise as great as in training, and the share of that which is as likely noise.
WEIGHT, NEUTRAL_SHARE = 4.0, 0.3
LEAST_CONTRAST = 0.1


@dataclass(frozen=True)
class DEJModel:
    """A linear discriminant of dermis against epidermis.

    Attributes
    ----------
    features : tuple of str
        In the order that they were selected. There are none if the discriminant did not help.
    weights : tuple of float
        Log-odds of dermis for a unit of each normalised feature.
    contrast : float
        How much the discriminant rose across the junction in the training stacks.
    level_um : float
        How much deeper than the method the labels put the junction.
    checked_by_cues : bool
        Whether the physical cues found the training stacks' junctions. If not, the discriminant
        takes their place: it finds the surface, sets its level and decides whether it is one.
    """

    features: tuple[str, ...]
    weights: tuple[float, ...]
    contrast: float
    level_um: float = 0.0
    checked_by_cues: bool = True

    def to_dict(self) -> dict[str, Any]:
        """Return the form that ``model.json`` stores."""
        return {
            "features": self.features,
            "weights": self.weights,
            "contrast": self.contrast,
            "level_um": self.level_um,
            "checked_by_cues": self.checked_by_cues,
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "DEJModel":
        """Rebuild a model from its stored form, and check it."""
        try:
            model = cls(
                features=tuple(content["features"]),
                weights=tuple(map(float, content["weights"])),
                contrast=float(content["contrast"]),
                level_um=float(content["level_um"]),
                checked_by_cues=bool(content["checked_by_cues"]),
            )
            unknown = set(model.features) - set(FEATURE_NAMES)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the model is damaged ({error!r}); train it again") from error
        if unknown:
            raise InputError(f"the model needs an unknown feature, {unknown.pop()}; train it again")
        numbers = (*model.weights, model.contrast, model.level_um)
        fitting = len(model.features) == len(model.weights) >= (not model.checked_by_cues)
        if not (fitting and math.isfinite(sum(numbers))):
            raise InputError("the model is damaged (its weights do not fit); train it again")
        return model

    def odds(self, cues: Cues) -> Array:
        """Return the log-odds of dermis ``(z, tiles)``, but for a constant."""
        backend = backend_of(cues.sequences)
        weights = np.zeros(len(cues.names), np.float32)
        np.add.at(weights, [cues.names.index(name) for name in self.features], self.weights)
        by_feature = cues.sequences.reshape(len(weights), -1)
        return (backend.put(weights) @ by_feature).reshape(cues.usable.shape)

    def evidence(self, odds: Array, cues: Cues, grid: DepthGrid) -> Array:
        """Favour a cut across which the `odds` of dermis rise as they did in training."""
        # The discriminant was learned near the junction, and says little far from it.
        fall, seen = grid.fall_in(odds, cues.usable, 2 / 3 * BAND_UM)
        share = grid.backend.xp.clip(-fall / max(self.contrast, LEAST_CONTRAST), -1.5, 1.5)
        return WEIGHT * seen * (share - NEUTRAL_SHARE)


def features_for(model: DEJModel | None) -> tuple[str, ...]:
    """Return every feature that the method needs, with or without a model."""
    return tuple(dict.fromkeys(FEATURES + (model.features if model else ())))
