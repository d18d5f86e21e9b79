"""Whether there is a lesion at all, and how good its outline is likely to be."""

import numpy as np
from scipy.special import expit, logit

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.lesion.learned import Belief
from gpuskin.lesion.model import SegmenterModel
from gpuskin.lesion.preprocess import Prepared

# Grey levels between the likely lesion and the skin beside it, in the channel that differs most.
MIN_CONTRAST = 2.0
MIN_CHANCE = 0.1
SURROUND = 15


def shows_lesion(prepared: Prepared, belief: Belief, region: Array) -> bool:
    """Tell whether the network's own `region` is more than noise or shading."""
    if not region.any() or belief.chance.max() < MIN_CHANCE:
        return False
    around = backend_of(region).ndimage.maximum_filter(region, size=SURROUND)
    around &= prepared.field & ~region
    inside = to_host(prepared.image[region]).astype(np.float32)
    # A lesion that fills the field has no skin beside it, but is never of one colour.
    skin = to_host(prepared.image[around]) if around.any() else inside
    return bool(np.abs(inside - skin.mean(axis=0)).mean(axis=0).max() > MIN_CONTRAST)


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
