"""Local binary patterns, in the uniform and rotation-invariant form of Ojala et al. (2002).

scikit-image's ``local_binary_pattern`` has no margin, without which flat skin's patterns are its
noise, and cuCIM has none at all.
"""

import numpy as np

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.lesion.features.scale import blur
from gpuskin.lesion.features.statistics import Features, named
from gpuskin.lesion.features.view import View, pixels_at

# Once around a pixel, as steps down and across.
RING = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))
# A uniform pattern is one arc, and is named by its length.
PATTERNS = (*range(len(RING) + 1), "mixed")
# How much a neighbour must differ: about one grey level in lightness, and in haemoglobin.
LIGHTNESS_MARGIN, HAEMOGLOBIN_MARGIN = 0.5, 0.3
COARSE_BLUR, COARSE_RADIUS = 1.0, 2


def _shares(plane: Array, region: Array, radius: int, margin: float) -> np.ndarray:
    """Return ``(2, patterns)``: the shares of `region`, by higher and by lower neighbours."""
    xp, (height, width) = backend_of(plane).xp, plane.shape
    padded = xp.pad(plane, radius, mode="edge")
    corners = ((radius * (1 + down), radius * (1 + across)) for down, across in RING)
    around = xp.stack([padded[y : y + height, x : x + width] for y, x in corners])
    differences = pixels_at(around, region) - pixels_at(plane, region)
    counts = []
    for bits in (differences > margin, differences < -margin):
        uniform = (bits != xp.roll(bits, 1, axis=0)).sum(axis=0) <= 2
        patterns = xp.where(uniform, bits.sum(axis=0), len(PATTERNS) - 1)
        counts.append(xp.bincount(patterns, minlength=len(PATTERNS)))
    return to_host(xp.stack(counts)) / len(region)


def pattern_features(view: View) -> Features:
    """Return the share of the lesion that has each pattern, in lightness and in haemoglobin."""
    lightness, haemoglobin = view.lab[0], view.pigments[0]
    shares = [
        _shares(lightness, view.lesion, 1, LIGHTNESS_MARGIN),
        _shares(blur(lightness, COARSE_BLUR), view.lesion, COARSE_RADIUS, LIGHTNESS_MARGIN),
        _shares(blur(haemoglobin, COARSE_BLUR), view.lesion, COARSE_RADIUS, HAEMOGLOBIN_MARGIN),
    ]
    planes = ["l", "coarse", "haemoglobin"]
    return named(np.stack(shares), ["lbp"], planes, ["higher", "lower"], PATTERNS)
