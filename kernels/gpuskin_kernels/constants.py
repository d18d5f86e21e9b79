"""Numbers that a kernel and its twin must share."""

import numpy as np

# Below this variance, in grey levels squared, skewness and kurtosis are rounding noise.
FLAT_VARIANCE = 1e-4

ORIENTATIONS = 6
# Orientations repeat every half turn, so they add as vectors at twice their angle.
DOUBLE_COSINES = np.cos(2 * np.pi * np.arange(ORIENTATIONS) / ORIENTATIONS).astype(np.float32)
DOUBLE_SINES = np.sin(2 * np.pi * np.arange(ORIENTATIONS) / ORIENTATIONS).astype(np.float32)

MAX_GLCM_LEVELS = 64

# A Gaussian of SD 1.2 px, which leaves little that every second sample does not hold.
SMOOTHING_REACH = 3
_gaussian = np.exp(-((np.arange(-SMOOTHING_REACH, SMOOTHING_REACH + 1) / 1.2) ** 2) / 2)
SMOOTHING = (_gaussian / _gaussian.sum()).astype(np.float32)

# What `normalise_features` can do to a feature.
UNCHANGED, LOGARITHM, ROOT = range(3)
