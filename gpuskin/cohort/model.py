"""The model of ``lesion train``: the classifier, with all else that it needs to classify."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpuskin.backend import Array
from gpuskin.cohort import network
from gpuskin.cohort.covariates import Covariate
from gpuskin.errors import InputError, blaming, listed
from gpuskin.io.models import read_model
from gpuskin.io.naming import key
from gpuskin.io.pretrained import Source
from gpuskin.learn.model import DAMAGED, Model, columns_of
from gpuskin.lesion import columns, embedding_features, screening
from gpuskin.lesion.embedding import Transformer
from gpuskin.lesion.measuring import measure_photo
from gpuskin.lesion.screening import Answer, TrainingSet

# One patient's covariates, by the names of their columns.
Subject = Mapping[str, str | float | None]


@dataclass(frozen=True, kw_only=True)
class LesionModel(Model):
    """A trained lesion classifier. `classify` answers as ``lesion classify`` does.

    It is also a `gpuskin.learn.model.Model`, whose `probabilities` withhold nothing.

    Attributes
    ----------
    validation : dict or None
        The headline figures of its cross-validation.
    training : TrainingSet
        What a new photograph is screened against.
    covariates : sequence of Covariate
        The patients' columns that it needs, and how they are coded.
    embedding : Source or None
        The pretrained network that it needs.
    positive : str or None
        The class whose sensitivity was reported.
    target : str or None
        The column that its classes came from, if they came from one. It is kept from format 3 on.
    """

    validation: dict[str, Any] | None = None
    training: TrainingSet = field(default_factory=TrainingSet)
    covariates: Sequence[Covariate] = ()
    embedding: Source | None = None
    positive: str | None = None
    target: str | None = None

    @property
    def measured(self) -> list[str]:
        """The model's features that come from a photograph, which leaves out the covariates."""
        coded = {name for covariate in self.covariates for name in covariate.features}
        return [name for name in self.features if name not in coded]

    @property
    def wanted(self) -> list[str]:
        """The `measured` features, and the columns that screen a row if a table has them."""
        novelty = self.novelty.features if self.novelty else ()
        return list(dict.fromkeys([*self.measured, *novelty, *columns.CHECKS]))

    def missing(self, values: np.ndarray, names: Sequence[str]) -> dict[int, list[str]]:
        """Return the rows of ``(n, len(names))`` that lack needed features, and those features."""
        needed = self.measured
        gaps = np.isnan(values[:, columns_of(needed, names)])
        lacking = gaps[:, ~np.isin(needed, self.optional)].any(axis=1)
        lacking |= gaps.all(axis=1) & bool(needed)
        has_lesion = screening.column(values, names, columns.MASK_QUALITY) != 0
        rows = np.flatnonzero(lacking & has_lesion).tolist()
        return {row: np.array(needed)[gaps[row]].tolist() for row in rows}

    def with_covariates(
        self, values: np.ndarray, names: Sequence[str], subjects: Sequence[Subject] | None
    ) -> tuple[np.ndarray, list[str]]:
        """Return ``(n, len(names))`` and its names, with the coded covariates of the `subjects`."""
        if self.covariates and subjects is None:
            needed = listed([covariate.column for covariate in self.covariates])
            raise InputError(f"the model needs each image's {needed}; give them as covariates")
        blocks, names = [values], list(names)
        for covariate in self.covariates:
            own = ({key(c): cell for c, cell in one.items()} for one in subjects or ())
            cells = (one.get(key(covariate.column)) for one in own)
            blocks.append(covariate.values([None if c is None else str(c) for c in cells]))
            names += covariate.features
        return np.hstack(blocks), names

    def classify_features(
        self, values: np.ndarray, names: Sequence[str], covariates: Sequence[Subject] | None = None
    ) -> list[Answer]:
        """Answer for each row of a table of features.

        Parameters
        ----------
        values : ndarray, (n, len(names))
        names : sequence of str
            The columns of ``features.csv``, in any order.
        covariates : sequence of mapping, optional
            Each row's, such as ``{"age": 54, "sex": "f"}``, if the model has any.
        """
        values = np.asarray(values, float)
        for row, lacking in self.missing(values, names).items():
            raise InputError(f"row {row} has no {listed(lacking)}; measure it as for the training")
        values, names = self.with_covariates(values, names, covariates)
        answers = screening.answers(self, self.training, values, names)
        for covariate in self.covariates:
            assumed = f"it has no {covariate.column}, so a typical one is assumed"
            empty = np.isnan(values[:, names.index(covariate.features[0])])
            for row in np.flatnonzero(empty).tolist():
                if not answers[row].reason:
                    answers[row] = replace(answers[row], warnings=(*answers[row].warnings, assumed))
        return answers

    def classify(
        self,
        image: Array,
        mask: Array | None = None,
        covariates: Subject | None = None,
        *,
        depth: Array | None = None,
        pixel_size: float | None = None,
        transformer: Transformer | None = None,
        device: str = "auto",
    ) -> Answer:
        """Measure one photograph, and answer for it unless it is unlike the training set.

        Parameters
        ----------
        image : array, (y, x, 3)
        mask : array, (y, x), optional
            Without it, gpuskin outlines the lesion.
        covariates : mapping, optional
            Such as ``{"age": 54, "sex": "f"}``, if the model has any.
        depth, pixel_size, device
            As for `lesion_features`.
        transformer : Transformer, optional
            From `load_network`, if the model's network is no longer where it was in training.
        """
        found = measure_photo(image, mask, depth, pixel_size, device)
        row = found.features | found.checks
        if self.embedding and found.features:
            transformer = transformer or network.cached(network.source_for(self.embedding, None))
            row |= embedding_features(image, found.mask, transformer, device).items()
        names = list(row) if found.features else self.wanted
        values = np.array([[row.get(name) for name in names]], float)
        subjects = None if covariates is None else [covariates]
        return self.classify_features(values, names, subjects)[0]

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "validation": self.validation,
            "training_set": self.training.to_dict(),
            "covariates": [covariate.to_dict() for covariate in self.covariates],
            "embedding": self.embedding and self.embedding.to_dict(),
            "positive": self.positive,
            "target": self.target,
        } | super().to_dict()

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        """Rebuild a model of any release. Format 1 has only the classifier and the validation."""
        model, embedding = super().from_dict(content), content.get("embedding")
        try:
            return replace(
                model,
                validation=content.get("validation"),
                training=TrainingSet.from_dict(content.get("training_set", {})),
                covariates=[Covariate.from_dict(one) for one in content.get("covariates", ())],
                embedding=embedding and Source.from_dict(embedding),
                positive=content.get("positive"),
                target=content.get("target"),
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(DAMAGED) from error

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a ``model.json``."""
        content = read_model(path, "lesion")
        with blaming(path):
            return cls.from_dict(content)
