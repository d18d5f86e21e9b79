"""Choosing features that are discriminative and not redundant."""

import numpy as np

# A feature that varies less than this is constant.
MIN_VARIANCE = 1e-10
# This share is added to each variance, so that a near copy of a picked feature gains nothing.
RIDGE = 0.01


def select_relevant(covariance: np.ndarray, gap: np.ndarray, count: int) -> list[int]:
    """Pick features one by one, each for what it adds to Fisher's criterion.

    A feature that repeats those already picked adds nothing, however good it is alone.

    Parameters
    ----------
    covariance : ndarray, (features, features)
        Within the two classes.
    gap : ndarray, (features,)
        Between their means.
    count : int
        How many to pick at most.

    Returns
    -------
    list of int
        Indices, in the order picked.
    """
    variance = np.diag(covariance)
    free = variance > MIN_VARIANCE
    covariance = covariance + RIDGE * np.diag(np.maximum(variance, MIN_VARIANCE))
    picked: list[int] = []
    while len(picked) < count and free.any():
        best = int(np.argmax(np.where(free, gap**2 / np.diag(covariance).clip(1e-30), -1)))
        picked.append(best)
        free[best] = False
        # Keep only what the picked feature does not predict of the others.
        coefficients = covariance[best] / covariance[best, best]
        gap, covariance = (
            gap - coefficients * gap[best],
            covariance - np.outer(coefficients, covariance[best]),
        )
    return picked
