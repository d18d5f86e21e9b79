"""From probabilities to a decision: the least expected loss, or a threshold for one class."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class OperatingPoint:
    """The class numbered `positive` is predicted if its probability is at least `threshold`."""

    positive: int
    threshold: float

    @classmethod
    def reaching(
        cls, sensitivity: float, positive: int, probabilities: np.ndarray, labels: np.ndarray
    ) -> "OperatingPoint":
        """Return the highest threshold with that sensitivity on held-out ``(n, classes)``."""
        falling = np.sort(probabilities[labels == positive, positive])[::-1]
        needed = math.ceil(round(sensitivity * len(falling), 6))
        return cls(positive, float(falling[max(needed, 1) - 1]))


def balanced_loss(counts: np.ndarray) -> np.ndarray:
    """Return the loss under which the mean cost is 1 minus the mean of the classes' recalls."""
    return (1 - np.eye(len(counts))) * (counts.mean() / counts)[:, None]


def decide(probabilities: np.ndarray, loss: np.ndarray, point: OperatingPoint | None) -> np.ndarray:
    """Return each row's class: that of `point` if it reaches its threshold, else the cheapest."""
    risks = probabilities @ loss
    if point is not None:
        reached = probabilities[:, point.positive] >= point.threshold
        risks[:, point.positive] = np.where(reached, -np.inf, np.inf)
    return risks.argmin(axis=1)


def threshold_of(loss: np.ndarray, point: OperatingPoint | None, positive: int) -> float | None:
    """Return the probability from which `positive` is decided, if it depends on that alone."""
    if point is not None and point.positive == positive:
        return point.threshold
    if len(loss) > 2:
        return None
    if point is not None:
        return 1 - point.threshold
    other = 1 - positive
    false_alarm = loss[other, positive] - loss[other, other]
    miss = loss[positive, other] - loss[positive, positive]
    return float(false_alarm / (false_alarm + miss))
