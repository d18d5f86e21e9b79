"""The entry point of lesion segmentation."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from gpuskin.backend import Array, backend_for, falls_back
from gpuskin.choices import SegmentMethod
from gpuskin.errors import UsageError
from gpuskin.lesion.learned import predict
from gpuskin.lesion.model import SegmenterModel, shipped_model
from gpuskin.lesion.outline import outline_of
from gpuskin.lesion.parameters import SegmentParameters
from gpuskin.lesion.polar import polar_region
from gpuskin.lesion.pose import standard_pose
from gpuskin.lesion.preprocess import as_rgb, prepare
from gpuskin.lesion.quality import (
    CHECK_BELOW,
    UNTRUSTED,
    predicted_jaccard,
    quality_terms,
    shows_lesion,
)
from gpuskin.lesion.regions import smooth_mask
from gpuskin.lesion.signs import doubts_of, measure_signs
from gpuskin.lesion.threshold import threshold_region

METHODS: tuple[SegmentMethod, ...] = get_args(SegmentMethod)


@dataclass(frozen=True)
class Segmentation:
    """A lesion's outline.

    Attributes
    ----------
    mask : ndarray of bool, (y, x)
        One region without holes, or nothing if the image shows no lesion.
    quality : float
        Its expected Jaccard index with an expert's mask, 0 to 1. It is 0 for an empty mask.
    doubts : tuple of str
        How the mask is unlike those of dermoscopy images. With any, `quality` is at most 0.7.
    """

    mask: np.ndarray
    quality: float
    doubts: tuple[str, ...] = ()

    @property
    def doubtful(self) -> bool:
        """Whether somebody should look at the mask before it is used."""
        return self.quality < CHECK_BELOW


@falls_back
def segment_lesion(
    image: Array,
    method: SegmentMethod = "learned",
    device: str = "auto",
    shape: tuple[int, int] | None = None,
    model: SegmenterModel | None = None,
    *,
    parameters: SegmentParameters | None = None,
) -> Segmentation:
    """Outline the lesion in a dermoscopy image. Turning or mirroring it only turns the mask.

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
    parameters : SegmentParameters, optional

    Examples
    --------
    >>> from gpuskin.simulate.lesion import simulate_lesion
    >>> segment_lesion(simulate_lesion((300, 400)).image).mask.shape
    (300, 400)
    """
    if method not in METHODS:
        raise UsageError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    backend, model = backend_for(device, image), model or shipped_model()
    parameters = parameters or SegmentParameters()
    with backend.active():
        image = as_rgb(backend.put(image))
        pose, shape = standard_pose(image), shape or image.shape[:2]
        prepared = prepare(pose.apply(image))
        prediction = predict(prepared, model, parameters.learned)
        outline = outline_of(prepared, prediction.probability, parameters.learned)
        region = outline.region
        if not shows_lesion(prepared, prediction, region):
            return Segmentation(np.zeros(shape, bool), 0.0)
        if method == "polar":
            region = polar_region(prepared, parameters.polar)
        elif method == "threshold":
            region = threshold_region(prepared, parameters.threshold)
        mask = smooth_mask(pose.undo(region), shape)
        if not mask.any():
            return Segmentation(mask, 0.0)
        quality = predicted_jaccard(quality_terms(prediction, outline.contrast, region), model)
        doubts = doubts_of(measure_signs(prepared, region), model.limits)
        return Segmentation(mask, min(quality, UNTRUSTED) if doubts else quality, doubts)
