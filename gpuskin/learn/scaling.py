"""Bringing each feature to a normal distribution by its ranks, whatever its unit or outliers."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

# The quantiles that are stored. Values beyond the first or the last are clipped to it.
LEVELS = np.linspace(0.01, 0.99, 17)


@dataclass(frozen=True)
class Scaling:
    """Each feature's `quantiles` at `LEVELS`, ``(features, levels)``."""

    quantiles: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> "Scaling":
        """Learn from ``(n, features)``, with NaN for what is unknown."""
        # One sort is several times as fast as `np.nanquantile`. It puts the NaNs last.
        ordered, last = np.sort(values.T, axis=1), np.sum(~np.isnan(values), axis=0) - 1
        places = last.clip(min=0)[:, None] * LEVELS
        below, above = (
            np.take_along_axis(ordered, whole(places).astype(int), axis=1)
            for whole in (np.floor, np.ceil)
        )
        return cls(np.nan_to_num(below + (above - below) * (places % 1)))

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return normal scores. What is unknown gets 0, the middle."""
        scaled, scores = np.empty(values.shape[::-1]), ndtri(LEVELS)
        # Tied quantiles share their mean score, so a constant feature is 0 throughout.
        tied = self.quantiles[:, :, None] == self.quantiles[:, None]
        shared = tied @ scores / tied.sum(axis=2)
        for index, column in enumerate(values.T):
            scaled[index] = np.interp(column, self.quantiles[index], shared[index])
        return np.nan_to_num(scaled.T)
