"""Turning a classifier's scores into probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

# Scores that tell nothing get this slope, which keeps their order and next to no confidence.
MIN_SLOPE = 1e-2
# Scores are brought to an SD of 1 for the fit. This is added to theirs, in case it is 0.
MIN_SCORE_SD = 0.05


@dataclass(frozen=True)
class Calibration:
    """Platt's scaling for any number of classes: one `slope`, and `offsets`, ``(classes,)``."""

    slope: float
    offsets: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> "Calibration":
        """Learn from ``(n, classes)`` scores of rows that the classifier was not fitted on."""
        from scipy.optimize import minimize  # Slow to import, and only training needs it.

        classes = scores.shape[1]
        own = np.eye(classes)[labels]
        # Platt's targets, short of 1, keep the slope finite where the classes are separable.
        doubt = 1 / (own.sum(axis=0)[labels, None] + 2)
        targets = own * (1 - doubt) + (1 - own) * doubt / (classes - 1)
        unit = (scores - scores.mean(axis=1, keepdims=True)).std() + MIN_SCORE_SD

        def loss(terms: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(terms[0] * scores / unit + terms[1:], axis=1)
            residuals = np.exp(logs) - targets
            gradient = np.append((residuals * scores).sum() / unit, residuals.sum(axis=0))
            return -(targets * logs).sum() / len(logs), gradient / len(logs)

        bounds = [(MIN_SLOPE, None)] + [(None, None)] * classes
        terms = minimize(loss, np.eye(classes + 1)[0], jac=True, bounds=bounds).x
        return cls(terms[0] / unit, terms[1:])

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
