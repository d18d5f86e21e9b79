"""``model.json`` of ``lesion train``: the classifier, and what it has to know of its training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuskin.commands.lesion.covariates import Covariate
from gpuskin.errors import InputError, blaming
from gpuskin.io.models import read_model, write_model
from gpuskin.io.pretrained import Source
from gpuskin.learn.model import Model
from gpuskin.lesion.columns import CHECKS
from gpuskin.lesion.screening import TrainingSet


@dataclass(frozen=True)
class StoredModel:
    """A model file. Format 1 has only the classifier and the validation.

    Attributes
    ----------
    model : Model
    validation : dict or None
        The headline figures of its cross-validation.
    training : TrainingSet
    covariates : sequence of Covariate
    embedding : Source or None
    positive : str or None
        The class whose sensitivity was reported.
    """

    model: Model
    validation: dict[str, Any] | None
    training: TrainingSet
    covariates: Sequence[Covariate]
    embedding: Source | None
    positive: str | None

    @property
    def measured(self) -> list[str]:
        """The model's features that come from an image or a table, and not from a sheet."""
        own = {name for covariate in self.covariates for name in covariate.features}
        return [name for name in self.model.features if name not in own]

    @property
    def wanted(self) -> list[str]:
        """Those, and the columns that help to screen a row if a table has them."""
        novelty = self.model.novelty.features if self.model.novelty else ()
        return list(dict.fromkeys([*self.measured, *novelty, *CHECKS]))

    def write(self, path: Path) -> None:
        """Write the file."""
        content = {
            "validation": self.validation,
            "training_set": self.training.to_dict(),
            "covariates": [covariate.to_dict() for covariate in self.covariates],
            "embedding": self.embedding and self.embedding.to_dict(),
            "positive": self.positive,
        }
        write_model(path, "lesion", content | self.model.to_dict())

    @classmethod
    def read(cls, path: Path) -> "StoredModel":
        """Read the file, as any release wrote it."""
        content = read_model(path, "lesion")
        with blaming(path):
            model, embedding = Model.from_dict(content), content.get("embedding")
            try:
                return cls(
                    model,
                    content.get("validation"),
                    TrainingSet.from_dict(content.get("training_set", {})),
                    [Covariate.from_dict(one) for one in content.get("covariates", ())],
                    embedding and Source.from_dict(embedding),
                    content.get("positive"),
                )
            except (KeyError, TypeError, AttributeError) as error:
                raise InputError("the model is incomplete or was edited; train it again") from error
