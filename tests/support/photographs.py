"""Simulated photographs in which something else is more striking than the faint lesion."""

import numpy as np
from scipy.special import expit

from gpuskin.simulate.lesion import simulate_lesion

FAINT = simulate_lesion(radius=0.1, colour=(222, 164, 148))
Y, X = np.indices(FAINT.mask.shape)


def _painted(cover, colour):
    cover = np.clip(cover, 0, 1)[..., None]
    return np.uint8(FAINT.image * (1 - cover) + np.multiply(colour, cover))


def _eyebrow():
    strands = np.random.default_rng(0).random((192, 16)).repeat(16, axis=1)
    return _painted(strands < 1.6 - np.hypot((Y - 45) / 20, (X - 128) / 45), (40, 30, 25))


WRONG_OBJECTS = {
    "backdrop": lambda: _painted(X + Y < 110, (235, 235, 240)),
    "limb": lambda: _painted(np.abs(Y - 96) > 50, (230, 235, 240)),
    "shadow": lambda: _painted(expit((75 - np.hypot(Y - 96, X - 20)) / 4), (110, 78, 64)),
    "hair": _eyebrow,
    "ink": lambda: _painted(np.abs(np.hypot(Y - 96, X - 128) - 38) < 10, (60, 40, 70)),
}
