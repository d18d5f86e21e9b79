"""Dolonius's segmentation: whatever is darker than a threshold, clear of the border."""

from gpuskin.backend import Array, backend_of, run_skimage
from gpuskin.lesion.parameters import ThresholdParameters
from gpuskin.lesion.preprocess import Prepared
from gpuskin.lesion.regions import centrality, main_region, positions, without_bridges

# If clearing the border leaves less than this share of the dark centre, it removed the lesion.
KEPT_SHARE = 0.1


def threshold_region(prepared: Prepared, parameters: ThresholdParameters) -> Array:
    """Return the lesion as ``bool (y, x)``, by a threshold near Otsu's on the field's blue."""
    field = prepared.field
    backend = backend_of(field)
    xp, ndimage = backend.xp, backend.ndimage
    blue = ndimage.gaussian_filter(prepared.image[..., 2].astype(xp.float32), parameters.smoothing)
    radius = xp.linalg.norm(positions(field), axis=2)
    inner = blue[field & (radius < parameters.inner_radius)]
    otsu = run_skimage("filters.threshold_otsu", inner)
    skin, lesion = xp.median(inner[inner >= otsu]), inner[inner <= otsu].mean()
    threshold = otsu + parameters.widening * (skin - otsu)
    dark = without_bridges(field & (blue < threshold))
    inside = ndimage.minimum_filter(field, size=3, mode="constant")
    cleared, weights = (
        run_skimage("segmentation.clear_border", dark, mask=inside),
        centrality(field),
    )
    if (weights * cleared).sum() >= KEPT_SHARE * (weights * dark).sum():
        return main_region(cleared, weights)
    # The lesion touches the border or a shadow there, so only darkness can separate them.
    shade = xp.clip((radius - parameters.shaded_radius) / (1 - parameters.shaded_radius), 0, 1)
    threshold = threshold - parameters.corner_shade * (skin - lesion) * shade
    return main_region(without_bridges(field & (blue < threshold)), weights**2)
