"""Dolonius's classifier: linear regression, with forward and backward selection."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuskin.learn.calibration import Calibration
from gpuskin.learn.examples import Examples, assign_folds
from gpuskin.learn.selection import Step

# Dolonius holds out 30%. Ten such splits hold each row out three times.
SPLITS, TEST_TENTHS = 10, 3
# A regression needs this many rows for each feature, by the usual rule of thumb.
ROWS_A_FEATURE = 10
MAX_GAIN_NEEDED = 0.5
# Just enough that a duplicated or constant feature does not make the equations singular.
RIDGE = 1e-3


def _test_rows(examples: Examples, seed: int) -> np.ndarray:
    """Return repeated 70/30 splits, ``bool (splits, n)``. Every row is held out equally often."""
    tenth = assign_folds(examples, SPLITS, seed)
    return (tenth - np.arange(SPLITS)[:, None]) % SPLITS < TEST_TENTHS


class _Splits:
    """Least squares on every split at once, from sums of products of the columns.

    Columns are the features, then the constant, then the targets.
    """

    def __init__(self, examples: Examples, test: np.ndarray) -> None:
        count, self.constant = examples.values.shape
        self.columns = np.column_stack([examples.values, np.ones(count), examples.indicators])
        self.targets = np.arange(self.constant + 1, self.columns.shape[1])
        self.sides = np.stack([~test, test]).astype(float)
        self.squares = self.sides @ self.columns**2
        self._products: dict[int, np.ndarray] = {}

    def products(self, columns: list[int] | np.ndarray) -> np.ndarray:
        """Return ``(2, splits, len(columns), all columns)``: the training side, then the test."""
        for column in set(columns) - set(self._products):
            self._products[column] = (self.sides * self.columns[:, column]) @ self.columns
        return np.stack([self._products[column] for column in columns], axis=2)

    def regress(self, chosen: list[int], onto: np.ndarray | slice) -> np.ndarray:
        """Return the coefficients, ``(splits, 1 + chosen, onto)``, fitted on the training side."""
        used = [self.constant, *chosen]
        train = self.products(used)[0]
        return np.linalg.inv(train[..., used] + RIDGE * np.eye(len(used))) @ train[..., onto]

    def error(self, chosen: list[int]) -> float:
        """Return the mean squared error on the test sides."""
        used, fit = [self.constant, *chosen], self.regress(chosen, self.targets)
        test = self.products(used)[1]
        explained = (fit * (2 * test[..., self.targets] - test[..., used] @ fit)).sum()
        return (self.squares[1][:, self.targets].sum() - explained) / self.sides[1].sum()

    def best_to_add(self, chosen: list[int]) -> int:
        """Return the best feature to add. All are tried at once, as residuals on those chosen."""
        used, fit = [self.constant, *chosen], self.regress(chosen, slice(None))
        products = self.products(used)
        residual = products - products[..., used] @ fit
        variance = self.squares - (fit * (products + residual)).sum(axis=2)
        covariance = (
            self.products(self.targets)
            - fit[..., self.targets].swapaxes(-1, -2) @ residual
            - products[..., self.targets].swapaxes(-1, -2) @ fit
        )
        coefficient = covariance[0] / (variance[0, :, None] + RIDGE)
        gain = (coefficient * (2 * covariance[1] - coefficient * variance[1, :, None])).sum(
            axis=(0, 1)
        )
        gain[chosen] = -np.inf
        return int(gain[: self.constant].argmax())


def _select(splits: _Splits, most: int, min_gain: float) -> tuple[list[int], list[Step]]:
    """A feature has to lower the error by the share `min_gain` to enter, and half that to stay."""
    chosen: list[int] = []
    path, error = [], splits.error(chosen)
    while len(chosen) < most:
        entrant = splits.best_to_add(chosen)
        lower = splits.error([*chosen, entrant])
        if chosen and lower >= error * (1 - min_gain):
            break
        chosen, error = [*chosen, entrant], lower
        path.append(Step(entrant, True, error))
        without = {old: splits.error([one for one in chosen if one != old]) for old in chosen[:-1]}
        leaver = min(without, key=without.__getitem__, default=None)
        if leaver is not None and without[leaver] < error * (1 + min_gain / 2):
            chosen.remove(leaver)
            error = without[leaver]
            path.append(Step(leaver, False, error))
    return chosen, path


@dataclass(frozen=True)
class LinearClassifier:
    """A regression of each class's indicator: `coefficients` is ``(1 + features, classes)``."""

    coefficients: np.ndarray
    calibration: Calibration

    @classmethod
    def fit(
        cls, examples: Examples, most: int, seed: int
    ) -> tuple["LinearClassifier", list[int], list[Step]]:
        """Return the classifier, the columns that it takes, and how they were chosen."""
        test = _test_rows(examples, seed)
        splits = _Splits(examples, test)
        count, features = examples.values.shape
        most = min(most, features, max(count // ROWS_A_FEATURE, 1))
        # The more candidates and the fewer rows, the more the best of them gains by luck.
        chosen, path = _select(splits, most, min(np.log(features + 1) / count, MAX_GAIN_NEEDED))
        design = splits.columns[:, [splits.constant, *chosen]]
        unseen = (design @ splits.regress(chosen, splits.targets))[test]
        calibration = Calibration.fit(unseen, examples.labels[np.nonzero(test)[1]])
        return cls(np.linalg.lstsq(design, examples.indicators)[0], calibration), chosen, path

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {"coefficients": self.coefficients, "calibration": self.calibration.to_dict()}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "LinearClassifier":
        """Undo `to_dict`."""
        coefficients = np.array(content["coefficients"], float)
        return cls(coefficients, Calibration.from_dict(content["calibration"]))

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Return ``(n, classes)`` for the chosen, scaled features."""
        scores = self.coefficients[0] + values @ self.coefficients[1:]
        return np.exp(self.calibration.log_probabilities(scores))
