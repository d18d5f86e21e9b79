"""Fitting the quality score, on images that the network was not fitted on."""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from gpuskin.lesion.learned import believe, likeliest_region
from gpuskin.lesion.quality import quality_terms
from gpuskin.lesion.scores import score_mask
from gpuskin.lesion.threshold import threshold_region

# The threshold's masks teach the score what a poor mask looks like, but the default's matter most.
THRESHOLD_WEIGHT = 0.5


def fit_quality(examples, model):
    """Return the coefficients that predict the Jaccard index with least squared error."""
    rows = []
    for prepared, truth in examples:
        belief = believe(prepared, model)
        for region, weight in (
            (likeliest_region(belief.chance, prepared.field), 1),
            (threshold_region(prepared), THRESHOLD_WEIGHT),
        ):
            if region.any():
                jaccard = score_mask(region, truth).jaccard
                rows.append([weight, jaccard, *quality_terms(belief, region)])
    table = np.array(rows)
    weights, jaccards, terms = table[:, 0], table[:, 1], table[:, 2:]
    fit = least_squares(lambda x: weights * (expit(terms @ x) - jaccards), np.zeros(terms.shape[1]))
    return tuple(fit.x.tolist())
