"""Turning a classifier's scores into probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

# Uninformative scores get this slope, which keeps their order but gives almost no confidence.
MIN_SLOPE = 1e-2
# scikit-learn's C. So weak a penalty does not bias the fit, and only makes the offsets unique.
NEARLY_FREE = 1e4


@dataclass(frozen=True)
class Calibration:
    """Platt's scaling for any number of classes: one `slope`, and `offsets`, ``(classes,)``."""

    slope: float
    offsets: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> "Calibration":
        """Learn from ``(n, classes)`` scores of rows that the classifier was not fitted on.

        It is a logistic regression of each row's own class against each other class.
        """
        from sklearn.linear_model import LogisticRegression

        classes = np.eye(scores.shape[1])
        counts = classes[labels].sum(axis=0)
        row, other = np.nonzero(1 - classes[labels])
        own = labels[row]
        margins = scores[row, own] - scores[row, other]
        terms = np.column_stack([margins, classes[own] - classes[other]])
        # Platt's targets, short of 1, keep the slope finite where the classes are separable. Each
        # row is given once as right and once as wrong, with its target as the weights.
        doubt = 1 / (counts[own] + 2)
        fit = LogisticRegression(C=NEARLY_FREE, fit_intercept=False, solver="newton-cholesky")
        fit.fit(np.vstack([terms, terms]), np.repeat([1, 0], len(own)), np.r_[1 - doubt, doubt])
        if (slope := fit.coef_[0, 0]) <= MIN_SLOPE:
            return cls(MIN_SLOPE, np.log(counts.clip(min=1)))
        return cls(slope, fit.coef_[0, 1:])

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {"slope": self.slope, "offsets": self.offsets}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Calibration":
        """Undo `to_dict`."""
        return cls(float(content["slope"]), np.array(content["offsets"], float))

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return ``(n, classes)``."""
        return log_softmax(self.slope * scores + self.offsets, axis=1)
