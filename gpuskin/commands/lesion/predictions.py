"""The rows of ``predictions.csv``, gathered from any number of tables of features."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuskin.commands.lesion.stored import StoredModel
from gpuskin.errors import InputError, listed
from gpuskin.io.naming import key
from gpuskin.io.tables import FeatureTable
from gpuskin.learn import reasons, scoring
from gpuskin.learn.model import columns_of
from gpuskin.lesion import columns, screening
from gpuskin.lesion.explanation import Explanation, explain
from gpuskin.lesion.quality import CHECK_BELOW
from gpuskin.study import Summary

EXPLAINED = 400
# In SDs. Rounding alone parts a row from its own stored copy by 0.006.
# With fewer features than this, two images can be so near by luck.
SAME_IMAGE, TELLING_FEATURES = 0.01, 5
MASK_WORDS = {"gpuskin": "gpuskin's own", "given": "given"}


class Answer(NamedTuple):
    """One image's row. Without a `prediction` it has a `reason`, and its probabilities are NaN."""

    image: str
    prediction: str | None
    probabilities: list[float]
    mask_quality: float
    reason: str | None
    warnings: Sequence[str]


class Predictor:
    """Applies a stored model to table after table, and keeps the features of only the first rows.

    Attributes
    ----------
    stored : StoredModel
    positive : int
        The class that is sought.
    answers : list of Answer
    """

    def __init__(self, stored: StoredModel, positive: int) -> None:
        self.stored, self.positive = stored, positive
        self.answers: list[Answer] = []
        self._own_masks: list[float] = []
        self._first = FeatureTable([], [], np.empty((0, 0)))

    def _refuse_gaps(self, table: FeatureTable, way_out: str) -> None:
        needed = self.stored.measured
        gaps = np.isnan(table.values[:, columns_of(needed, table.names)])
        lacking = gaps[:, ~np.isin(needed, self.stored.model.optional)].any(axis=1)
        lacking |= gaps.all(axis=1) & bool(needed)
        has_lesion = screening.column(table.values, table.names, columns.MASK_QUALITY) != 0
        for row in np.flatnonzero(lacking & has_lesion):
            names = [name for name, gap in zip(needed, gaps[row], strict=True) if gap]
            raise InputError(f"{table.images[row]} has no {listed(names)}; {way_out}")

    def add(
        self,
        table: FeatureTable,
        subjects: Sequence[Mapping[str, str | None]],
        way_out: str,
        notes: Sequence[Sequence[str]] | None = None,
    ) -> None:
        """Answer for each row of `table`.

        Parameters
        ----------
        table : FeatureTable
        subjects : sequence of mapping
            Each row's covariates, by the `key` of their columns.
        way_out : str
            How the error ends for a row that lacks a feature.
        notes : sequence of sequence of str, optional
            The warnings that each row has already.
        """
        if not table.images:
            return
        self._refuse_gaps(table, way_out)
        model, blocks, names = self.stored.model, [table.values], list(table.names)
        assumed: list[list[str]] = [[] for _ in table.images]
        for covariate in self.stored.covariates:
            blocks.append(covariate.values([one.get(key(covariate.column)) for one in subjects]))
            names += covariate.features
            for row in np.flatnonzero(np.isnan(blocks[-1][:, 0])).tolist():
                assumed[row].append(f"it has no {covariate.column}, so a typical one is assumed")
        values = np.hstack(blocks)
        found = screening.answer(model, self.stored.training, values, names)
        for row, (image, reason) in enumerate(zip(table.images, found.reasons, strict=True)):
            doubts = [f"no prediction: {reason}"] if reason else found.doubts[row] + assumed[row]
            answer = Answer(
                image=image,
                prediction=None if reason else model.classes[found.decisions[row]],
                probabilities=found.probabilities[row].tolist(),
                mask_quality=float(found.mask_quality[row]),
                reason=reason,
                warnings=(*doubts, *(notes[row] if notes else ())),
            )
            self.answers.append(answer)
        self._own_masks += found.own_mask.tolist()
        if not self._first.images:
            self._first = FeatureTable(table.images[:EXPLAINED], names, values[:EXPLAINED])

    @property
    def images(self) -> list[str]:
        """The rows' names."""
        return [answer.image for answer in self.answers]

    @property
    def probabilities(self) -> np.ndarray:
        """``(rows, classes)``, NaN where the answer is withheld."""
        return np.array([answer.probabilities for answer in self.answers])

    @property
    def header(self) -> list[str]:
        """The columns of `rows`."""
        probabilities = (f"p_{name}" for name in self.stored.model.classes)
        return ["image", "prediction", *probabilities, "mask_quality", "reason", "warnings"]

    def rows(self) -> Iterator[list[object]]:
        """Yield the rows of ``predictions.csv``."""
        for one in self.answers:
            remarks = one.mask_quality, one.reason, " | ".join(one.warnings)
            yield [one.image, one.prediction, *one.probabilities, *remarks]

    def figures(self) -> Summary:
        """Return what the summary says of the model and of its answers."""
        stored, decided = self.stored, Counter(answer.prediction for answer in self.answers)
        return {
            "method": stored.model.method,
            "model_validation": stored.validation,
            "embedding": stored.embedding and stored.embedding.to_dict(),
            "masks": screening.mask_source(np.array(self._own_masks)),
            "training_masks": stored.training.masks,
            "predictions": {name: decided[name] for name in stored.model.classes},
            "withheld": decided[None],
            "to_check": sum(
                one.mask_quality < CHECK_BELOW for one in self.answers if one.prediction is not None
            ),
            **scoring.operating_figures(stored.model, self.positive),
        }

    def warnings(self, validating: bool) -> Iterator[str]:
        """Yield what holds for the whole set."""
        model, figures, count = self.stored.model, self.figures(), len(self.answers)
        if withheld := [answer.image for answer in self.answers if answer.reason]:
            yield (
                f"{len(withheld):,} of {count:,} images get no prediction"
                f"{', and are left out of the scores' * validating}: {listed(withheld)}"
            )
        if figures["to_check"]:
            yield f"{figures['to_check']:,} of {count:,} masks are doubtful; look at their outlines"
        now, then = figures["masks"], figures["training_masks"]
        if now and then and now != then and "mixed" not in (now, then):
            yield (
                f"these masks are {MASK_WORDS[now]}, but those that the model was trained on were"
                f" {MASK_WORDS[then]}; expect it to do worse than in its cross-validation"
            )
        if columns.depends_on_exposure(model.features):
            yield columns.EXPOSED
        if model.novelty is None:
            yield "the model is of release 0.1.0, and answers for any image; train it again"
        if validating and self._first.images:
            _, distances = reasons.neighbours(model, self._first.values, self._first.names, 1)
            seen = np.array(self._first.images)[(distances < SAME_IMAGE).any(axis=1)]
            if len(seen) and len(model.features) >= TELLING_FEATURES:
                yield f"the model was trained on {listed(seen.tolist())}, so the scores flatter it"

    def explanations(self) -> list[Explanation]:
        """Explain the first rows: by the class that is sought or, of many, by the decided one."""
        first, classes = self._first, self.stored.model.classes
        if not first.images:
            return []
        decided = (answer.prediction for answer in self.answers[: len(first.images)])
        labels = [
            classes.index(name) if name and len(classes) > 2 else self.positive for name in decided
        ]
        return explain(self.stored.model, first.values, first.names, labels)
