"""Why a model gave its answer: what moved the score, and which training rows are nearest."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import logit, ndtr

from gpuskin.learn.kernel import KernelClassifier
from gpuskin.learn.model import Member, Model

# Probabilities are kept this far from 0 and 1, so that their log odds are finite.
CERTAINTY = 1e-6


def effects(
    model: Model, values: np.ndarray, names: Sequence[str], families: Mapping[str, Sequence[str]]
) -> dict[str, np.ndarray]:
    """Return how much each family of features adds to each class's log odds, ``(n, classes)``.

    That is what the log odds lose when the family is set to the training set's middle. Families
    overlap in what they know, so their effects need not add up to the whole.
    """

    def log_odds(table: np.ndarray) -> np.ndarray:
        return logit(model.probabilities(table, names).clip(CERTAINTY, 1 - CERTAINTY))

    whole = log_odds(values)
    return {
        family: whole - log_odds(np.where(np.isin(names, features), np.nan, values))
        for family, features in families.items()
    }


def percentiles(model: Model, values: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return, by feature, the share of the training rows that lie below each row, ``(n,)``."""
    return {
        name: ndtr(column)
        for member in model.members
        for name, column in zip(member.features, member.scaled(values, names).T, strict=True)
    }


def _weights(member: Member) -> np.ndarray:
    """Return each feature's share of a squared distance between two rows."""
    if isinstance(member.classifier, KernelClassifier):
        return np.mean([2 * contest.weights**2 for contest in member.classifier.contests], axis=0)
    return np.full(len(member.features), 1 / len(member.features))


def feature_shares(model: Model) -> dict[str, float]:
    """Return each feature's share of the model's distance, the greatest first."""
    shares = dict.fromkeys(model.features, 0.0)
    for member in model.members:
        for name, weight in zip(member.features, _weights(member), strict=True):
            shares[name] += weight / len(model.members)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def neighbours(model: Model, values: np.ndarray, names: Sequence[str], count: int) -> np.ndarray:
    """Return the classes of each row's nearest training rows, by the model's own distance.

    That is ``(n, count)``, the nearest first; or ``(n, 0)`` if the model keeps no rows.
    """
    from sklearn.neighbors import NearestNeighbors

    kept, given = [], []
    for member in model.members:
        if member.rows is None:
            return np.zeros((len(values), 0), int)
        scale, labels = np.sqrt(_weights(member)), member.rows.labels
        kept.append(member.rows.values * scale)
        given.append(member.scaled(values, names) * scale)
    index = NearestNeighbors(n_neighbors=min(count, len(labels))).fit(np.hstack(kept))
    return labels[index.kneighbors(np.hstack(given), return_distance=False)]
