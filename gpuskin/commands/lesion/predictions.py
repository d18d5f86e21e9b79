"""The rows of ``predictions.csv``, gathered from any number of tables of features."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpuskin.cohort.model import LesionModel, Subject
from gpuskin.errors import InputError, listed
from gpuskin.io.tables import FeatureTable
from gpuskin.learn import scoring
from gpuskin.lesion import columns, screening
from gpuskin.lesion.explanation import Explanation, explain
from gpuskin.lesion.quality import CHECK_BELOW
from gpuskin.lesion.screening import Answer
from gpuskin.study import Summary

EXPLAINED = 400
MASK_WORDS = {"gpuskin": "gpuskin's own", "given": "given"}


class Predictor:
    """Applies a model to one table after another, so that a long one need not fit in memory.

    Parameters
    ----------
    model : LesionModel
    positive : int
        The positive class.
    validating : bool
        Whether every row's features are kept. Otherwise only the first rows' are, for the report.

    Attributes
    ----------
    images : list of str
    answers : list of Answer
    """

    def __init__(self, model: LesionModel, positive: int, validating: bool) -> None:
        self.model, self.positive, self._validating = model, positive, validating
        self.images: list[str] = []
        self.answers: list[Answer] = []
        self._own_masks: list[float] = []
        self._kept: list[np.ndarray] = []
        self._names: list[str] = []

    def add(
        self,
        table: FeatureTable,
        subjects: Sequence[Subject],
        remedy: str,
        notes: Sequence[Sequence[str]] | None = None,
    ) -> None:
        """Answer for each row of `table`.

        Parameters
        ----------
        table : FeatureTable
        subjects : sequence of mapping
            Each row's covariates.
        remedy : str
            How the error ends for a row that lacks a feature.
        notes : sequence of sequence of str, optional
            The warnings that each row has already.
        """
        if not table.images:
            return
        for row, names in self.model.missing(table.values, table.names).items():
            raise InputError(f"{table.images[row]} has no {listed(names)}; {remedy}")
        answers = self.model.classify_features(table.values, table.names, subjects)
        for answer, more in zip(answers, notes or [()] * len(answers), strict=True):
            self.answers.append(replace(answer, warnings=(*answer.warnings, *more)))
        if self._validating or len(self.images) < EXPLAINED:
            values, self._names = self.model.with_covariates(table.values, table.names, subjects)
            self._kept.append(values)
        self.images += table.images
        self._own_masks += screening.column(table.values, table.names, columns.OWN_MASK).tolist()

    def features(self, rows: list[int]) -> FeatureTable:
        """Return the features and the coded covariates of some of the rows that were kept."""
        return FeatureTable(self.images, self._names, np.vstack(self._kept))[rows]

    @property
    def probabilities(self) -> np.ndarray:
        """``(rows, classes)``, NaN where the answer is withheld."""
        return np.array([[*answer.probabilities.values()] for answer in self.answers])

    @property
    def header(self) -> list[str]:
        """The columns of `rows`."""
        probabilities = (f"p_{name}" for name in self.model.classes)
        return ["image", "prediction", *probabilities, "mask_quality", "reason", "warnings"]

    def rows(self) -> Iterator[list[object]]:
        """Yield the rows of ``predictions.csv``."""
        for image, one in zip(self.images, self.answers, strict=True):
            remarks = one.mask_quality, one.reason, " | ".join(one.warnings)
            yield [image, one.prediction, *one.probabilities.values(), *remarks]

    def figures(self) -> Summary:
        """Return what the summary says of the model and of its answers."""
        model, decided = self.model, Counter(answer.prediction for answer in self.answers)
        return {
            "method": model.method,
            "model_validation": model.validation,
            "embedding": model.embedding and model.embedding.to_dict(),
            "masks": screening.mask_source(np.array(self._own_masks)),
            "training_masks": model.training.masks,
            "predictions": {name: decided[name] for name in model.classes},
            "withheld": decided[None],
            "to_check": sum(
                one.mask_quality < CHECK_BELOW for one in self.answers if one.prediction is not None
            ),
            **scoring.operating_figures(model, self.positive),
        }

    def warnings(self) -> Iterator[str]:
        """Yield the warnings that concern the whole set."""
        model, figures, count = self.model, self.figures(), len(self.answers)
        if withheld := [self.images[row] for row, one in enumerate(self.answers) if one.reason]:
            yield (
                f"{len(withheld):,} of {count:,} images get no prediction"
                f"{', and are left out of the scores' * self._validating}: {listed(withheld)}"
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

    def explanations(self, rows: list[int]) -> list[Explanation]:
        """Explain `rows` by the odds of the positive class or, of many, of the predicted one."""
        if not rows:
            return []
        table, classes = self.features(rows), self.model.classes
        decided = (self.answers[row].prediction for row in rows)
        labels = [
            classes.index(name) if name and len(classes) > 2 else self.positive for name in decided
        ]
        return explain(self.model, table.values, table.names, labels)
