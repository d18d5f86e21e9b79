"""Measures of the photograph that say whether a model can judge it. No classifier sees them."""

import numpy as np

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.lesion.features.statistics import Features
from gpuskin.lesion.features.view import STANDARD_SKIN

COLOUR, SKIN_REDNESS = "check_colour", "check_skin_redness"


def check_features(normalised: Array, gains: Array) -> Features:
    """Measure ``float32 (3, y, x)`` planes that were multiplied by their `normalising_gains`."""
    backend, standard = backend_of(normalised), np.array(STANDARD_SKIN, np.float32)
    # With the skin made neutral, a grey picture is grey again, even a tinted one.
    neutral = normalised * backend.put(standard.mean() / standard)[:, None, None]
    red, green, _ = standard / to_host(gains).ravel()
    return {
        COLOUR: float(backend.xp.abs(neutral - neutral.mean(axis=0)).mean()),
        SKIN_REDNESS: float(red / green),
    }
