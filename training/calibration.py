"""Fitting the quality score, on images that the network was not fitted on."""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from gpuskin.lesion.learned import predict
from gpuskin.lesion.outline import outline_of
from gpuskin.lesion.parameters import SegmentParameters
from gpuskin.lesion.quality import quality_terms
from gpuskin.lesion.scores import score_mask
from gpuskin.lesion.threshold import threshold_region

# The threshold's masks teach the score what a poor mask looks like, but the default's matter most.
THRESHOLD_WEIGHT = 0.5


def fit_quality(examples, model):
    """Return the coefficients that predict the Jaccard index with least squared error."""
    rows, parameters = [], SegmentParameters()
    for prepared, truth in examples:
        prediction = predict(prepared, model, parameters.learned)
        outline = outline_of(prepared, prediction.probability, parameters.learned)
        for region, weight in (
            (outline.region, 1),
            (threshold_region(prepared, parameters.threshold), THRESHOLD_WEIGHT),
        ):
            if region.any():
                jaccard = score_mask(region, truth).jaccard
                rows.append([weight, jaccard, *quality_terms(prediction, outline.contrast, region)])
    table = np.array(rows)
    weights, jaccards, terms = table[:, 0], table[:, 1], table[:, 2:]
    fit = least_squares(lambda x: weights * (expit(terms @ x) - jaccards), np.zeros(terms.shape[1]))
    return tuple(fit.x.tolist())
