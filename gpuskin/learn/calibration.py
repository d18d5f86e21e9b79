"""Turning a classifier's scores into probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

# Scores that tell nothing get this slope, which keeps their order and next to no confidence.
MIN_SLOPE = 1e-2


@dataclass(frozen=True)
class Calibration:
    """Platt's scaling for any number of classes: one `slope`, and `offsets`, ``(classes,)``."""

    slope: float
    offsets: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> "Calibration":
        """Learn from ``(n, classes)`` scores of rows that the classifier was not fitted on."""
        classes = scores.shape[1]
        own = np.eye(classes)[labels]
        # Targets short of 1 keep the slope finite where the classes are separable.
        doubt = 1 / (own.sum(axis=0)[labels, None] + 2)
        targets = own * (1 - doubt) + (1 - own) * doubt / (classes - 1)
        unit = (scores - scores.mean(axis=1, keepdims=True)).std() + 0.05

        def loss(terms: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(terms[0] * scores / unit + terms[1:], axis=1)
            excess = np.exp(logs) - targets
            slopes = np.append((excess * scores).sum() / unit, excess.sum(axis=0))
            return -(targets * logs).sum() / len(logs), slopes / len(logs)

        bounds = [(MIN_SLOPE, None)] + [(None, None)] * classes
        terms = minimize(loss, np.eye(classes + 1)[0], jac=True, bounds=bounds).x
        return cls(terms[0] / unit, terms[1:])

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return ``(n, classes)``."""
        return log_softmax(self.slope * scores + self.offsets, axis=1)
