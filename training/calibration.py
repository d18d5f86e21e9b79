"""Fitting the quality score, and the limits of the signs of a wrong object."""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from gpuskin.lesion.learned import predict
from gpuskin.lesion.outline import outline_of
from gpuskin.lesion.parameters import SegmentParameters
from gpuskin.lesion.quality import CHECK_BELOW, predicted_jaccard, quality_terms
from gpuskin.lesion.scores import score_mask
from gpuskin.lesion.signs import SIGNS, measure_signs
from gpuskin.lesion.threshold import threshold_region

# The threshold's masks teach the score what a poor mask looks like, but the default's matter most.
THRESHOLD_WEIGHT = 0.5
# Each sign flags the masks above this percentile. Together they flag about one in twenty.
LIMIT_PERCENTILE = 99.4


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


def fit_limits(examples, model):
    """Return each sign's limit, from the masks that the quality score passes."""
    rows, parameters = [], SegmentParameters()
    for prepared, _ in examples:
        prediction = predict(prepared, model, parameters.learned)
        region, contrast = outline_of(prepared, prediction.probability, parameters.learned)
        terms = quality_terms(prediction, contrast, region) if region.any() else None
        if terms is not None and predicted_jaccard(terms, model) >= CHECK_BELOW:
            rows.append(measure_signs(prepared, region))
    columns = {name: [row[name] for row in rows if name in row] for name in SIGNS}
    return {name: np.percentile(one, LIMIT_PERCENTILE) for name, one in columns.items() if one}
