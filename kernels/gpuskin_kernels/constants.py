"""Numbers that a kernel and its twin must share."""

# Below this variance, in grey levels squared, skewness and kurtosis are rounding noise.
FLAT_VARIANCE = 1e-4

ORIENTATIONS = 6
MAX_GLCM_LEVELS = 64
