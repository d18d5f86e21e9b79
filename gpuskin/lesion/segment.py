"""The entry point of lesion segmentation."""

from dataclasses import dataclass

import numpy as np

from gpuskin.backend import Array, backend_for, to_host
from gpuskin.lesion.preprocess import prepare
from gpuskin.lesion.regions import centrality, main_region, smooth_mask


@dataclass(frozen=True)
class Segmentation:
    """A lesion's ``bool (y, x)`` mask, and its quality."""

    mask: np.ndarray
    quality: float


def segment_lesion(
    image: Array,
    method: str = "threshold",
    device: str = "auto",
    shape: tuple[int, int] | None = None,
) -> Segmentation:
    """Outline the lesion in an RGB image. The quality is not yet known, and so is NaN."""
    from skimage.filters import threshold_otsu

    backend = backend_for(device, image)
    with backend.active():
        prepared = prepare(backend.put(image))
        level = prepared.image[..., 2]
        dark = prepared.field & (level < threshold_otsu(to_host(level[prepared.field])))
        region = main_region(dark, centrality(prepared.field))
        return Segmentation(smooth_mask(region, shape or image.shape[:2]), float("nan"))
