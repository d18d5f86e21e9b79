"""One photograph's row in a table of features: outlined if need be, measured, and checked."""

from dataclasses import dataclass

import numpy as np

from gpuskin.backend import Array
from gpuskin.lesion.columns import MASK_QUALITY, OWN_MASK
from gpuskin.lesion.features import lesion_features
from gpuskin.lesion.features.view import NothingToMeasure
from gpuskin.lesion.segment import Segmentation, segment_lesion


@dataclass(frozen=True)
class Measured:
    """A photograph's `features` within its `mask`.

    Attributes
    ----------
    features : dict of str to float
        Empty if gpuskin found no lesion to measure.
    mask : array, (y, x)
    outline : Segmentation or None
        None if the mask was given.
    """

    features: dict[str, float]
    mask: Array
    outline: Segmentation | None

    @property
    def checks(self) -> dict[str, float]:
        """Who drew the mask, and its quality. A given mask is an expert's, so its quality is 1."""
        quality = self.outline.quality * bool(self.features) if self.outline else 1
        return {OWN_MASK: int(self.outline is not None), MASK_QUALITY: quality}


def measure_photo(
    image: Array,
    mask: Array | None = None,
    depth: Array | None = None,
    pixel_size: float | None = None,
    device: str = "auto",
) -> Measured:
    """As `lesion_features`, but without a `mask` the lesion is outlined first."""
    outline = None
    if mask is None:
        outline = segment_lesion(image, device=device)
        mask = outline.mask
    try:
        features = dict(lesion_features(image, mask, depth, pixel_size, device).items())
    except NothingToMeasure:
        if outline is None:
            raise
        features, mask = {}, np.zeros_like(outline.mask)
    return Measured(features, mask, outline)
