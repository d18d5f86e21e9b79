"""Whether there is a lesion at all, and how good its outline is likely to be."""

import numpy as np
from scipy.special import expit, logit

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.lesion.learned import Prediction
from gpuskin.lesion.model import SegmenterModel
from gpuskin.lesion.preprocess import Prepared
from gpuskin.lesion.regions import bounding_box
from gpuskin.lesion.views import VIEW, stretch

# The ISIC challenges count a mask as a failure under this Jaccard index.
FAILED_BELOW = 0.65
# A mask whose expected index is under this is to be checked. A failed mask's score is often a
# little too high, hence the margin.
CHECK_BELOW = 0.75
# The score is not trusted for a mask that shows signs of a wrong object, and is capped at this.
UNTRUSTED = 0.7
# They keep the logarithms in `quality_terms` finite.
FLOOR, CONTRAST_OFFSET = 0.01, 0.1
MIN_PROBABILITY = 0.1
# At this percentile of its pixels, a lesion differs from smooth shading by more than this share of
# its brightness.
MIN_CONTRAST, MARKED_PERCENTILE = 0.04, 90
# So that noise in the dark is no contrast, the first is added to the grey levels, and a difference
# must be at least the second.
NOISE_LEVEL, MIN_LEVELS = 50, 4


def shows_lesion(prepared: Prepared, prediction: Prediction, region: Array) -> bool:
    """Tell whether the network's own `region` is more than noise or uneven lighting."""
    if not region.any() or prediction.probability.max() < MIN_PROBABILITY:
        return False
    xp = backend_of(region).xp
    planes = [*prepared.image.transpose(2, 0, 1), region, prepared.field]
    view = to_host(stretch(xp.stack(planes).astype(xp.float32), bounding_box(prepared.field)))
    *rgb, cover, field = view
    lit = field > 0.5
    colours, inside = np.log(np.array(rgb)[:, lit].T + NOISE_LEVEL), cover[lit] > 0
    y, x = np.array(np.nonzero(lit)) / VIEW
    surfaces = np.column_stack([np.ones_like(y), y, x, y * y, y * x, x * x])
    residuals = np.abs(colours - surfaces @ np.linalg.lstsq(surfaces, colours)[0])[inside]
    least = max(MIN_CONTRAST, MIN_LEVELS / np.exp(colours.mean()))
    return bool(inside.any() and np.percentile(residuals, MARKED_PERCENTILE, axis=0).max() > least)


def quality_terms(prediction: Prediction, contrast: float, region: Array) -> np.ndarray:
    """Return what predicts the Jaccard index of a `region` that is not empty.

    After a constant, they are the log odds of its soft Jaccard index with the probabilities, and
    the logarithms of the views' disagreement, its share of the picture, and the `contrast`.
    """
    xp, probability = backend_of(region).xp, prediction.probability
    planes = probability * region, probability, prediction.sd, region
    sums = to_host(xp.stack([plane.sum(dtype=xp.float32) for plane in planes]))
    both, expected_area, sd, area = sums
    soft_jaccard = np.clip(both / (expected_area + area - both), FLOOR, 1 - FLOOR)
    disagreement = np.log(sd / (expected_area + 1) + FLOOR)
    size, contrast = np.log(area / region.size), np.log(abs(contrast) + CONTRAST_OFFSET)
    return np.array([1, logit(soft_jaccard), disagreement, size, contrast])


def predicted_jaccard(terms: np.ndarray, model: SegmenterModel) -> float:
    """Return the Jaccard index that a region with these `quality_terms` has with an expert's."""
    return float(expit(terms @ model.quality))
