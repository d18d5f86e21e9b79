"""A model's reasons for its answers, in a clinician's words."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpuskin.learn import reasons
from gpuskin.learn.model import Model
from gpuskin.lesion import columns
from gpuskin.lesion.features.measure import NORMALISED

NEIGHBOURS, FACTORS = 7, 4
# In log odds. A family that changes the odds by less than a tenth is not worth a line.
MIN_EFFECT = 0.1
# A feature within this share of the training set's middle is not remarked on.
ORDINARY = 0.2


@dataclass(frozen=True)
class Factor:
    """A `family` of features multiplied the odds by `ratio`. `remark` says how it stands out."""

    family: str
    ratio: float
    remark: str | None


@dataclass(frozen=True)
class Explanation:
    """The factors that moved one class's odds most, and the nearest training images by class."""

    of_class: str
    factors: list[Factor]
    neighbours: dict[str, int]


def _remark(family: str, ranks: Mapping[str, np.ndarray], row: int) -> str | None:
    name, low, high = columns.HEADLINES.get(family, (family, "lower", "higher"))
    shares = ranks.get(NORMALISED + name, ranks.get(name))
    if shares is None or abs(shares[row] - 0.5) < ORDINARY:
        return None
    words, share = (high, shares[row]) if shares[row] > 0.5 else (low, 1 - shares[row])
    return f"{words} than {share:.0%} of the training images"


def explain(
    model: Model, values: np.ndarray, names: Sequence[str], of_classes: Sequence[int]
) -> list[Explanation]:
    """Explain each row of ``(n, len(names))``, by the odds of its own entry in `of_classes`."""
    effects = reasons.effects(model, values, names, columns.by_family(model.features))
    ranks = reasons.percentiles(model, values, names)
    nearest = reasons.neighbours(model, values, names, NEIGHBOURS)
    explanations = []
    for row, label in enumerate(of_classes):
        own = {family: effect[row, label] for family, effect in effects.items()}
        strongest = sorted(own, key=lambda family: -abs(own[family]))[:FACTORS]
        factors = [
            Factor(family, float(np.exp(own[family])), _remark(family, ranks, row))
            for family in strongest
            if abs(own[family]) >= MIN_EFFECT
        ]
        counts = Counter(model.classes[one] for one in nearest[row])
        explanations.append(Explanation(model.classes[label], factors, dict(counts.most_common())))
    return explanations
