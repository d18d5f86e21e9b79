"""McDonagh's classifier: a normal distribution for each class, on a subset grown by search."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from gpuskin.learn.examples import Examples, held_out
from gpuskin.learn.selection import Step

INNER_FOLDS = 3
# The search ends after this many features that bring no gain.
PATIENCE = 3
# Costs that agree to this many digits are a tie.
TIE_DIGITS = 7
# Log posteriors are clipped here, since smaller ones make float32 subnormal and slow.
MIN_LOG_POSTERIOR = -60
# A class's covariance is shrunk to the pooled one by this many rows' weight, and gets a ridge.
POOLED_ROWS, MIN_VARIANCE = 20, 0.02


def _priors(examples: Examples) -> np.ndarray:
    return np.maximum(examples.counts, 1e-9) / len(examples.labels)


def _row_weights(examples: Examples) -> np.ndarray:
    """Return each row's weight in each class's covariance, ``(classes, n)``."""
    own = examples.indicators.T + POOLED_ROWS / len(examples.labels)
    return own / own.sum(axis=1, keepdims=True)


class _Fold:
    """One held-out fold, with every feature conditioned on those chosen so far.

    The normal distributions are factorised a column at a time, so that trying all the candidates
    costs one pass over the held-out rows.
    """

    def __init__(self, train: Examples, test: Examples) -> None:
        means, self.labels = train.class_means, test.labels
        self.centred, self.weights = train.values - means[train.labels], _row_weights(train)
        self.variance = self.weights @ self.centred**2 + MIN_VARIANCE
        self.residual = (test.values - means[:, None]).astype(np.float32, order="C")
        self.evidence = np.log(_priors(train))[:, None] + np.zeros(len(test.labels))
        self.factors: list[np.ndarray] = []

    def _with(self, columns: slice) -> np.ndarray:
        """Return the log posterior, ``(classes, rows, columns)``, with each column added."""
        variance = np.maximum(self.variance[:, None, columns], 1e-6).astype(np.float32)
        logs = self.residual[..., columns] ** 2 * (-0.5 / variance)
        logs -= 0.5 * np.log(variance)
        logs += self.evidence[..., None].astype(np.float32)
        return logs

    def costs(self, loss: np.ndarray) -> np.ndarray:
        """Return the total cost of the fold's decisions with each feature added."""
        posterior = self._with(slice(None))
        posterior -= posterior.max(axis=0)
        np.exp(np.maximum(posterior, MIN_LOG_POSTERIOR, out=posterior), out=posterior)
        risks = np.tensordot(loss.T.astype(np.float32), posterior, 1)
        least = risks == risks.min(axis=0)
        return np.einsum("kn,knf->f", loss[self.labels].T.astype(np.float32), least)

    def add(self, feature: int) -> None:
        """Condition everything on `feature`."""
        self.evidence = self._with(slice(feature, feature + 1))[..., 0]
        covariance = (self.weights * self.centred[:, feature]) @ self.centred
        for factor in self.factors:
            covariance -= factor[:, feature, None] * factor
        sd = np.sqrt(self.variance[:, feature, None])
        self.factors.append(covariance / sd)
        steps = (self.factors[-1] / sd).astype(np.float32)
        self.residual -= self.residual[..., feature, None] * steps[:, None]
        self.variance = self.variance - self.factors[-1] ** 2


def _select(
    examples: Examples, loss: np.ndarray, most: int, seed: int
) -> tuple[list[int], list[Step]]:
    """Add the feature that lowers the held-out cost most, and keep the best subset found."""
    tests = held_out(examples, INNER_FOLDS, seed)
    folds = [_Fold(examples[~test], examples[test]) for test in tests if not test.all()]
    # Ties go to the feature whose class means lie further apart.
    apart = examples.class_means.var(axis=0)
    path: list[Step] = []
    best = 0
    while len(path) < min(most, len(apart), best + 1 + PATIENCE):
        costs = sum((fold.costs(loss) for fold in folds), np.zeros(len(apart)))
        costs = (costs / len(examples.labels) / loss.max()).round(TIE_DIGITS) * loss.max()
        costs[[step.feature for step in path]] = np.inf
        entrant = int(np.lexsort((-apart, costs))[0])
        path.append(Step(entrant, True, float(costs[entrant])))
        best = min(range(len(path)), key=lambda index: path[index].score)
        for fold in folds:
            fold.add(entrant)
    return [step.feature for step in path[: best + 1]], path


@dataclass(frozen=True)
class BayesClassifier:
    """Each class's prior, mean and covariance. The first axis of each array is the class."""

    priors: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def fit(
        cls, examples: Examples, loss: np.ndarray, most: int, seed: int
    ) -> tuple["BayesClassifier", list[int], list[Step]]:
        """Return the classifier, the columns that it takes, and how `loss` chose them."""
        chosen, path = _select(examples, loss, most, seed)
        means = examples.class_means[:, chosen]
        centred = examples.values[:, chosen] - means[examples.labels]
        covariances = (_row_weights(examples)[:, None] * centred.T) @ centred
        covariances += MIN_VARIANCE * np.eye(len(chosen))
        return cls(_priors(examples), means, covariances), chosen, path

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {"priors": self.priors, "means": self.means, "covariances": self.covariances}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "BayesClassifier":
        """Undo `to_dict`."""
        return cls(*(np.array(content[key], float) for key in ("priors", "means", "covariances")))

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Return ``(n, classes)`` for the chosen, scaled features."""
        offsets = values - self.means[:, None]
        distances = (offsets @ np.linalg.inv(self.covariances) * offsets).sum(axis=2)
        volumes = np.linalg.slogdet(self.covariances).logabsdet
        return softmax(np.log(self.priors) - (distances.T + volumes) / 2, axis=1)
