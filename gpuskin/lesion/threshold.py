"""Dolonius's segmentation: whatever is darker than a threshold, clear of the border."""

import numpy as np

from gpuskin.backend import Array, backend_of, run_skimage
from gpuskin.lesion.preprocess import Prepared
from gpuskin.lesion.regions import centrality, main_region

SMOOTHING = 2.0
# The opening cuts bridges narrower than this between the lesion and shadows at the border.
BRIDGE = 5
# If clearing the border leaves less than this share of the dark centre, it took the lesion.
KEPT_SHARE = 0.1


def threshold_region(prepared: Prepared) -> Array:
    """Return the lesion as ``bool (y, x)``, by Otsu's threshold on the field's lightness."""
    field = prepared.field
    backend = backend_of(field)
    lightness = backend.ndimage.gaussian_filter(prepared.lab()[..., 0], SMOOTHING)
    dark = field & (lightness < run_skimage("filters.threshold_otsu", lightness[field]))
    dark = run_skimage("morphology.opening", dark, np.ones((BRIDGE, BRIDGE), bool))
    inner = backend.ndimage.minimum_filter(field, size=3, mode="constant")
    cleared = run_skimage("segmentation.clear_border", dark, mask=inner)
    weights = centrality(field)
    lost = (weights * cleared).sum() < KEPT_SHARE * (weights * dark).sum()
    return main_region(dark if lost else cleared, weights)
