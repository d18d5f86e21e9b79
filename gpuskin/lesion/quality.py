"""Whether there is a lesion at all, and how good its outline is likely to be."""

import numpy as np
from scipy.special import expit, logit

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.lesion.learned import Belief
from gpuskin.lesion.model import SegmenterModel
from gpuskin.lesion.preprocess import Prepared
from gpuskin.lesion.regions import bounding_box
from gpuskin.lesion.views import VIEW, stretch

MIN_CHANCE = 0.1
# A lesion's marked parts differ from smooth shading by more than this share of their brightness.
MIN_CONTRAST = 0.04
# Added to the grey levels, and the least that count, so that noise in the dark is no contrast.
NOISE_LEVEL, MIN_LEVELS = 50, 4


def shows_lesion(prepared: Prepared, belief: Belief, region: Array) -> bool:
    """Tell whether the network's own `region` is more than noise or uneven lighting."""
    if not region.any() or belief.chance.max() < MIN_CHANCE:
        return False
    xp = backend_of(region).xp
    planes = [*prepared.image.transpose(2, 0, 1), region, prepared.field]
    view = to_host(stretch(xp.stack(planes).astype(xp.float32), bounding_box(prepared.field)))
    lit = view[4] > 0.5
    colours, inside = np.log(view[:3, lit].T + NOISE_LEVEL), view[3, lit] > 0
    y, x = np.array(np.nonzero(lit)) / VIEW
    surfaces = np.column_stack([np.ones_like(y), y, x, y * y, y * x, x * x])
    unexplained = np.abs(colours - surfaces @ np.linalg.lstsq(surfaces, colours)[0])[inside]
    least = max(MIN_CONTRAST, MIN_LEVELS / np.exp(colours.mean()))
    return bool(inside.any() and np.percentile(unexplained, 90, axis=0).max() > least)


def quality_terms(belief: Belief, region: Array) -> np.ndarray:
    """Return what predicts the Jaccard index of a `region` that is not empty.

    After a constant, they are the log odds of its soft Jaccard index with the network's chances,
    and the logarithms of the views' disagreement and of its own share of the picture.
    """
    xp = backend_of(region).xp
    sums = [(belief.chance * region).sum(), belief.chance.sum(), belief.spread.sum()]
    both, believed, spread, area = to_host(xp.stack([*sums, region.sum(dtype=xp.float32)]))
    soft_jaccard = np.clip(both / (believed + area - both), 0.01, 0.99)
    disagreement = np.log(spread / (believed + 1) + 0.01)
    return np.array([1, logit(soft_jaccard), disagreement, np.log(area / region.size)])


def predicted_jaccard(belief: Belief, region: Array, model: SegmenterModel) -> float:
    """Return the Jaccard index that `region` is expected to have with an expert's mask."""
    return float(expit(quality_terms(belief, region) @ model.quality)) if region.any() else 0.0
