"""Answering only for lesions like a model's training set, and saying what is doubtful."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpuskin.learn.groups import copy_distance
from gpuskin.learn.model import Model
from gpuskin.lesion import columns
from gpuskin.lesion.quality import CHECK_BELOW

MaskSource = Literal["gpuskin", "given", "mixed"]
# In grey levels. A grey picture has 0, or a little rounding if it was tinted.
GREY_BELOW = 0.5
# A training set has seen grey pictures if this share of it is grey.
GREY_SHARE = 0.05
# The limit of skin's red over its green. A camera may have a red cast, so the limit is raised to
# the margin times this percentile of the training set, if that is higher.
MAX_REDNESS, REDNESS_MARGIN, REDNESS_PERCENTILE = 2.2, 1.2, 99
# A set's masks are of one source if this share of them is. A few corrections do not make it mixed.
ONE_SOURCE_SHARE = 0.65
FAMILIES_NAMED = 2
# In SDs. Rounding alone puts a row 0.006 from its own stored copy.
SAME_ROW = 0.01
# With fewer features than this, two images can be that close by chance.
MIN_FEATURES = 5
# An image is called a training image within this share of `copy_distance`. That is stricter than
# for grouping, where a false match does no harm.
TRAINED_ON_SHARE = 0.6
NO_LESION = "no lesion that can be measured was found in it"
GREY = "it is grey, but the model was trained on colour"
NOT_SKIN = "the lesion's surroundings are not the colour of skin"


def column(values: np.ndarray, names: Sequence[str], name: str) -> np.ndarray:
    """Return the column `name` of ``(n, len(names))``, or NaN if there is none."""
    return values[:, names.index(name)] if name in names else np.full(len(values), np.nan)


def mask_source(own: np.ndarray) -> MaskSource | None:
    """Say who drew a set's masks, from its `columns.OWN_MASK`; None if that is empty."""
    if not len(known := own[np.isfinite(own)]):
        return None
    if max(known.mean(), 1 - known.mean()) < ONE_SOURCE_SHARE:
        return "mixed"
    return "gpuskin" if known.mean() > 0.5 else "given"


@dataclass(frozen=True)
class TrainingSet:
    """What a model records of its photographs, besides their features. None is unknown.

    Attributes
    ----------
    masks : {"gpuskin", "given", "mixed"} or None
    has_grey : bool or None
    max_redness : float or None
        The limit of `columns.SKIN_REDNESS`.
    """

    masks: MaskSource | None = None
    has_grey: bool | None = None
    max_redness: float | None = None

    @classmethod
    def of(cls, values: np.ndarray, names: Sequence[str]) -> "TrainingSet":
        """Describe the rows ``(n, len(names))`` by those of the checks that they have."""
        masks = mask_source(column(values, names, columns.OWN_MASK))
        colour, redness = (column(values, names, c) for c in (columns.COLOUR, columns.SKIN_REDNESS))
        if np.isnan(colour).all() or np.isnan(redness).all():
            return cls(masks)
        usual = REDNESS_MARGIN * float(np.nanpercentile(redness, REDNESS_PERCENTILE))
        return cls(masks, bool((colour < GREY_BELOW).mean() >= GREY_SHARE), max(MAX_REDNESS, usual))

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {"masks": self.masks, "has_grey": self.has_grey, "max_redness": self.max_redness}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "TrainingSet":
        """Undo `to_dict`. A model of format 1 has none of the keys."""
        return cls(content.get("masks"), content.get("has_grey"), content.get("max_redness"))


@dataclass(frozen=True)
class Answer:
    """A model's answer for one lesion.

    Attributes
    ----------
    prediction : str or None
        None if the answer is withheld.
    probabilities : dict of str to float
        By class. They are NaN if the answer is withheld.
    reason : str or None
        Why it is withheld.
    warnings : tuple of str
    mask_quality : float
        NaN for a mask that was given.
    """

    prediction: str | None
    probabilities: dict[str, float]
    reason: str | None
    warnings: tuple[str, ...]
    mask_quality: float


def _novel_rows(model: Model, values: np.ndarray, names: Sequence[str]) -> dict[int, str]:
    """Return the rows that are unlike the training set, each with what is most unlike it."""
    if model.novelty is None:
        return {}
    rows = np.flatnonzero(model.novelty.of(values, names) > 1)
    squares = np.nan_to_num(model.novelty.deviations(values[rows], names)) ** 2
    families = columns.by_family(model.novelty.features)
    means = [
        squares[:, np.isin(model.novelty.features, own)].mean(axis=1) for own in families.values()
    ]
    furthest = np.array([*families])[np.argsort(means, axis=0)[::-1][:FAMILIES_NAMED].T]
    return {
        row: f"it is unlike the training images, most of all in its {' and '.join(named)}"
        for row, named in zip(rows.tolist(), furthest.tolist(), strict=True)
    }


def answers(
    model: Model, training: TrainingSet, values: np.ndarray, names: Sequence[str]
) -> list[Answer]:
    """Classify the rows ``(n, len(names))`` that are like the model's training set."""
    colour, redness, own, quality = (column(values, names, name) for name in columns.CHECKS)
    quality, grey = np.where(own == 1, quality, np.nan), colour < GREY_BELOW
    withheld = _novel_rows(model, values, names)
    for rows, reason in (
        (redness > (training.max_redness or np.inf), NOT_SKIN),
        (grey & (training.has_grey is False), GREY),
        (quality == 0, NO_LESION),
    ):
        withheld |= dict.fromkeys(np.flatnonzero(rows).tolist(), reason)
    doubts: list[list[str]] = [[] for _ in values]
    for row in np.flatnonzero((quality > 0) & (quality < CHECK_BELOW)):
        doubts[row].append(
            f"its mask is doubtful (quality {quality[row]:.2f}); look at the outline"
        )
    for row in np.flatnonzero(grey & (training.has_grey is None)):
        doubts[row].append(
            "it is grey; if the model was trained on colour, its answer is worthless"
        )
    probabilities = model.probabilities(values, names)
    decisions = model.decide(probabilities)
    probabilities[list(withheld)] = np.nan
    return [
        Answer(
            prediction=None if row in withheld else model.classes[decisions[row]],
            probabilities=dict(zip(model.classes, probabilities[row].tolist(), strict=True)),
            reason=withheld.get(row),
            warnings=(f"no prediction: {withheld[row]}",)
            if row in withheld
            else tuple(doubts[row]),
            mask_quality=float(quality[row]),
        )
        for row in range(len(values))
    ]


def trained_on(model: Model, values: np.ndarray, names: Sequence[str]) -> np.ndarray | None:
    """Tell which rows of ``(n, len(names))`` are training images or their copies, as ``(n,)``.

    Return None if the model keeps too little of its training images to tell.
    """
    from sklearn.metrics import pairwise_distances_argmin_min

    member = model.members[0]
    if member.rows is None or len(member.features) < MIN_FEATURES:
        return None
    compared, limit = list(range(len(member.features))), SAME_ROW
    if stable := columns.stable_columns(member.features):
        compared, limit = stable, TRAINED_ON_SHARE * copy_distance(len(member.rows.labels))
    ours, theirs = member.scaled(values, names)[:, compared], member.rows.values[:, compared]
    return pairwise_distances_argmin_min(ours, theirs)[1] < limit * len(compared) ** 0.5
