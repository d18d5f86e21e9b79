"""Whether a row is unlike all that a model was trained on.

A classifier's scaling flattens the extremes, so it gives a cup of coffee as confident an answer as
a melanoma. The measure here keeps them: it is the root mean square, over all the features, of how
far each lies from the training median, in units of the training set's own range on that side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuskin.learn.examples import Examples, held_out
from gpuskin.learn.scaling import Scaling

# Of a scaling's quantiles, those at 7%, 50% and 93%.
RANGE_LEVELS = [1, 8, 15]
# The range on one side of the median counts as at least this share of the whole range, since a
# feature's values may pile up at a bound.
MIN_SIDE = 0.2
# No one feature counts as further out than this, so that it takes many to make a row novel.
MAX_DEVIATION = 4.5
FOLDS, PERCENTILE = 3, 95
# A distance over few features is noisier, so the limit is raised by this over their number.
FEW_FEATURES_ALLOWANCE = 2.5


def _ranges(values: np.ndarray) -> np.ndarray:
    return Scaling.fit(values).quantiles[:, RANGE_LEVELS]


def _deviations(values: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    low, median, high = ranges.T
    side = np.where(values > median, high - median, median - low)
    # A feature that was constant may still differ by its rounding.
    least = MIN_SIDE * (high - low) + 1e-5 * (1 + np.abs(median))
    return np.minimum(np.abs(values - median) / np.maximum(side, least), MAX_DEVIATION)


def _distances(deviations: np.ndarray) -> np.ndarray:
    known = np.isfinite(deviations).sum(axis=1)
    return np.sqrt(np.nansum(deviations**2, axis=1) / np.maximum(known, 1))


@dataclass(frozen=True)
class Novelty:
    """The training set's extent.

    Attributes
    ----------
    features : tuple of str
    ranges : ndarray, (features, 3)
        A low quantile, the median and a high quantile.
    limit : float
        The distance past which a row is novel.
    """

    features: tuple[str, ...]
    ranges: np.ndarray
    limit: float

    @classmethod
    def fit(cls, examples: Examples, names: Sequence[str], margin: float, seed: int) -> "Novelty":
        """Learn the ranges, and set the limit from held-out rows."""
        values = examples.values
        distances = [
            _distances(_deviations(values[test], _ranges(values[~test])))
            for test in held_out(examples, FOLDS, seed)
            if not test.all()
        ]
        usual = np.percentile(np.concatenate(distances), PERCENTILE) if distances else MAX_DEVIATION
        return cls(tuple(names), _ranges(values), margin * float(usual))

    def deviations(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Return how far out each of `features` lies, ``(n, features)``; NaN if it is not given."""
        place = {name: index for index, name in enumerate(names)}
        padded = np.column_stack([values, np.full(len(values), np.nan)])
        return _deviations(padded[:, [place.get(name, -1) for name in self.features]], self.ranges)

    def of(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Return each row's distance over its limit, ``(n,)``. Past 1, the row is novel."""
        deviations = self.deviations(values, names)
        known = np.maximum(np.isfinite(deviations).sum(axis=1), 1)
        return _distances(deviations) / (self.limit + FEW_FEATURES_ALLOWANCE / known)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {"features": self.features, "ranges": self.ranges, "limit": self.limit}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Novelty":
        """Undo `to_dict`."""
        features = tuple(content["features"])
        ranges = np.array(content["ranges"], float).reshape(len(features), len(RANGE_LEVELS))
        return cls(features, ranges, float(content["limit"]))
