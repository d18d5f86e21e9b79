"""A fitted classifier with its scaling and its rule of decision."""

import dataclasses
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuskin.errors import InputError, UsageError
from gpuskin.learn.bayes import BayesClassifier
from gpuskin.learn.examples import Examples
from gpuskin.learn.kernel import KernelClassifier
from gpuskin.learn.scaling import Scaling
from gpuskin.learn.selection import Step
from gpuskin.learn.stepwise import LinearClassifier

METHODS = {"kernel": KernelClassifier, "stepwise": LinearClassifier, "bayes": BayesClassifier}
CRITERIA = ("accuracy", "cost")
NAMES_SHOWN = 6


@dataclass(frozen=True)
class Recipe:
    """How to fit a model.

    Attributes
    ----------
    method : {"kernel", "stepwise", "bayes"}
    loss : ndarray, (classes, classes), optional
        The cost of each decision (column) for each true class (row). By default a mistake costs 1
        over its class's share of the rows, which makes the mean of the classes' recalls greatest.
    select_by : {"accuracy", "cost"}, optional
        What ``bayes`` chooses its features by. The default is the cost if there is a `loss`.
    seed : int
    """

    method: str = "kernel"
    loss: np.ndarray | None = None
    select_by: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UsageError(f"method must be one of {', '.join(METHODS)}, not {self.method!r}")
        if self.select_by not in (None, *CRITERIA):
            raise UsageError(f"features are selected by accuracy or cost, not {self.select_by!r}")
        if self.select_by is not None and self.method != "bayes":
            raise UsageError("only --method bayes takes --select-by")
        if self.select_by == "cost" and self.loss is None:
            raise UsageError("selection by cost needs the costs; give --loss")

    @property
    def selects_by_cost(self) -> bool:
        """Whether `loss` steers the choice of features, and not only the decision."""
        return self.method == "bayes" and self.loss is not None and self.select_by != "accuracy"


def listed(names: Sequence[str]) -> str:
    """Return the first few of `names`, for a message."""
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more


@dataclass(frozen=True)
class Model:
    """Everything that turns named features into probabilities and a decision.

    Attributes
    ----------
    method : str
    classes, features : tuple of str
    optional : tuple of str
        The features that some training rows lacked. Only these may be NaN.
    loss : ndarray, (classes, classes)
    scaling : Scaling
    classifier : KernelClassifier, LinearClassifier or BayesClassifier
    """

    method: str
    classes: tuple[str, ...]
    features: tuple[str, ...]
    optional: tuple[str, ...]
    loss: np.ndarray
    scaling: Scaling
    classifier: Any

    def columns_in(self, names: Sequence[str]) -> list[int]:
        """Return where the model's features stand in `names`, or say which are not there."""
        place = {name: index for index, name in enumerate(names)}
        if missing := [name for name in self.features if name not in place]:
            raise InputError(
                f"lacks the model's features {listed(missing)}; measure them as for its training"
            )
        return [place[name] for name in self.features]

    def probabilities(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Return ``(n, classes)`` for ``(n, len(names))`` features, in any order."""
        values = np.asarray(values, float)[:, self.columns_in(names)]
        return self.classifier.probabilities(self.scaling.apply(values))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the index of the class with the least expected loss, for each row."""
        return (probabilities @ self.loss).argmin(axis=1)

    def to_dict(self) -> dict[str, Any]:
        """Return the model as dictionaries, strings, numbers and arrays."""
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Model":
        """Rebuild a model from `to_dict` or its JSON, and check that its parts fit together."""
        try:
            classifier = _rebuilt(METHODS[content["method"]], content["classifier"])
            model = dataclasses.replace(_rebuilt(cls, content), classifier=classifier)
            trial = model.probabilities(model.scaling.quantiles[:, :1].T, model.features)
            sizes = (*model.loss.shape, len(model.scaling.quantiles))
            expected = (len(model.classes), len(model.classes), len(model.features))
            if sizes != expected or not np.isfinite(trial @ model.loss).all():
                raise ValueError
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise InputError("the model is incomplete or was edited; train it again") from error
        return model


def _rebuilt(kind: Any, content: Any) -> Any:
    """Make a value of the annotated type `kind` from JSON."""
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind).items()
        return kind(**{name: _rebuilt(hint, content[name]) for name, hint in hints})  # type: ignore[operator]
    if typing.get_origin(kind) is tuple:
        return tuple(_rebuilt(typing.get_args(kind)[0], item) for item in content)
    if kind is np.ndarray:
        return np.array(content, float)
    return content if kind is Any else kind(content)


def balanced_loss(counts: np.ndarray) -> np.ndarray:
    """Return the loss under which the mean cost is 1 less the mean of the classes' recalls."""
    return (1 - np.eye(len(counts))) * (counts.mean() / counts)[:, None]


def fit(
    examples: Examples, names: Sequence[str], classes: Sequence[str], recipe: Recipe
) -> tuple[Model, list[Step]]:
    """Fit the scaling, the selection, the classifier and the decision, all on `examples` alone.

    Returns the model, and the path of its selection through the columns of `examples`.
    """
    scaling = Scaling.fit(examples.values)
    scaled = dataclasses.replace(examples, values=scaling.apply(examples.values))
    balanced = balanced_loss(examples.counts)
    loss = balanced if recipe.loss is None else recipe.loss
    classifier: Any
    if recipe.method == "stepwise":
        classifier, chosen, path = LinearClassifier.fit(scaled, recipe.seed)
    elif recipe.method == "bayes":
        criterion = loss if recipe.selects_by_cost else balanced
        classifier, chosen, path = BayesClassifier.fit(scaled, criterion, recipe.seed)
    else:
        chosen, path = list(range(len(names))), []
        classifier = KernelClassifier.fit(scaled, recipe.seed)
    features = tuple(names[column] for column in chosen)
    gaps = np.isnan(examples.values).any(axis=0)
    optional = tuple(names[column] for column in chosen if gaps[column])
    scaling = Scaling(scaling.quantiles[chosen])
    return Model(recipe.method, tuple(classes), features, optional, loss, scaling, classifier), path
