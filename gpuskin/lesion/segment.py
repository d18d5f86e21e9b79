"""The entry point of lesion segmentation."""

from dataclasses import dataclass

import numpy as np

from gpuskin.backend import Array, backend_for
from gpuskin.errors import UsageError
from gpuskin.lesion.learned import believe, likeliest_region
from gpuskin.lesion.model import SegmenterModel, shipped_model
from gpuskin.lesion.polar import polar_region
from gpuskin.lesion.preprocess import prepare
from gpuskin.lesion.quality import predicted_jaccard, shows_lesion
from gpuskin.lesion.regions import smooth_mask
from gpuskin.lesion.threshold import threshold_region

PUBLISHED = {"polar": polar_region, "threshold": threshold_region}
METHODS = ("learned", *PUBLISHED)


@dataclass(frozen=True)
class Segmentation:
    """A lesion's outline.

    Attributes
    ----------
    mask : ndarray of bool, (y, x)
        One region without holes, or nothing if the image shows no lesion.
    quality : float
        Its expected Jaccard index with an expert's mask, 0 to 1. It is 0 for an empty mask.
    """

    mask: np.ndarray
    quality: float


def segment_lesion(
    image: Array,
    method: str = "learned",
    device: str = "auto",
    shape: tuple[int, int] | None = None,
    model: SegmenterModel | None = None,
) -> Segmentation:
    """Outline the lesion in a dermoscopy image.

    Parameters
    ----------
    image : array, (y, x, 3)
        RGB, at any size and bit depth. Grey and RGBA are taken too.
    method : {"learned", "polar", "threshold"}
        A small fitted network, Zhou's clustering, or Dolonius's threshold. With each, it is the
        network that judges the quality, and whether there is a lesion at all.
    device : {"auto", "cpu", "gpu"}
    shape : (int, int), optional
        The mask's height and width, if `image` is a reduced copy of a larger photograph.
    model : SegmenterModel, optional
        Refitted parameters, in place of those that come with gpuskin.

    Examples
    --------
    >>> from gpuskin.simulate.lesion import simulate_lesion
    >>> segment_lesion(simulate_lesion((300, 400)).image).mask.shape
    (300, 400)
    """
    if method not in METHODS:
        raise UsageError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    backend, model = backend_for(device, image), model or shipped_model()
    with backend.active():
        image = backend.put(image)
        prepared = prepare(image)
        shape = shape or image.shape[:2]
        belief = believe(prepared, model)
        region = likeliest_region(belief.chance, prepared.field)
        if not shows_lesion(prepared, belief, region):
            return Segmentation(np.zeros(shape, bool), 0.0)
        if method in PUBLISHED:
            region = PUBLISHED[method](prepared)
        mask = smooth_mask(region, shape)
        return Segmentation(mask, predicted_jaccard(belief, region, model) if mask.any() else 0.0)
