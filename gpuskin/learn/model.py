"""A fitted classifier with its scaling, its rule of decision and the extent of its training set."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self, get_args

import numpy as np
from scipy.special import softmax

from gpuskin.choices import ClassifierMethod, Criterion
from gpuskin.errors import InputError, UsageError, listed
from gpuskin.learn import decision
from gpuskin.learn.bayes import BayesClassifier
from gpuskin.learn.decision import OperatingPoint, balanced_loss
from gpuskin.learn.examples import Examples
from gpuskin.learn.kernel import KernelClassifier
from gpuskin.learn.novelty import Novelty
from gpuskin.learn.parameters import FitParameters
from gpuskin.learn.rows import Rows, sampled
from gpuskin.learn.scaling import Scaling
from gpuskin.learn.selection import Step
from gpuskin.learn.stepwise import LinearClassifier

Classifier = KernelClassifier | LinearClassifier | BayesClassifier
METHODS: dict[ClassifierMethod, type[Classifier]] = {
    "kernel": KernelClassifier,
    "stepwise": LinearClassifier,
    "bayes": BayesClassifier,
}
DAMAGED = "the model is incomplete or was edited; train it again"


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
    covariates : frozenset of str
        The features that describe the patient. Every member gets them, and the novelty does not.
    embedded : frozenset of str
        Those of a pretrained network. ``kernel`` fits them apart, and averages the two answers.
    parameters : FitParameters
    """

    method: ClassifierMethod = "kernel"
    loss: np.ndarray | None = None
    select_by: Criterion | None = None
    seed: int = 0
    _: KW_ONLY
    covariates: frozenset[str] = frozenset()
    embedded: frozenset[str] = frozenset()
    parameters: FitParameters = field(default_factory=FitParameters)

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UsageError(f"method must be one of {', '.join(METHODS)}, not {self.method!r}")
        if self.select_by not in (None, *get_args(Criterion)):
            raise UsageError(f"features are selected by accuracy or cost, not {self.select_by!r}")
        if self.select_by is not None and self.method != "bayes":
            raise UsageError("only --method bayes takes --select-by")
        if self.select_by == "cost" and self.loss is None:
            raise UsageError("selection by cost needs the costs; give --loss")

    @property
    def selects_by_cost(self) -> bool:
        """Whether `loss` steers the choice of features, and not only the decision."""
        return self.method == "bayes" and self.loss is not None and self.select_by != "accuracy"


def columns_of(features: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the positions of `features` in `names`, or raise an error for missing ones."""
    place = {name: index for index, name in enumerate(names)}
    if missing := [name for name in features if name not in place]:
        raise InputError(
            f"lacks the model's features {listed(missing)}; measure them as for its training"
        )
    return [place[name] for name in features]


@dataclass(frozen=True)
class Member:
    """One classifier of a model.

    Attributes
    ----------
    features : tuple of str
    scaling : Scaling
    classifier : KernelClassifier, LinearClassifier or BayesClassifier
    rows : Rows or None
        Its training rows. In format 1, only ``kernel`` kept them.
    """

    features: tuple[str, ...]
    scaling: Scaling
    classifier: Classifier
    rows: Rows | None

    def scaled(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Return its features, scaled, from ``(n, len(names))``."""
        return self.scaling.apply(np.asarray(values, float)[:, columns_of(self.features, names)])

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form. The rows are stored under ``classifier``."""
        return {
            "features": self.features,
            "scaling": {"quantiles": self.scaling.quantiles},
            "classifier": self.classifier.to_dict() | (self.rows.to_dict() if self.rows else {}),
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any], method: ClassifierMethod) -> "Member":
        """Undo `to_dict`."""
        stored, quantiles = content["classifier"], np.array(content["scaling"]["quantiles"], float)
        if len(quantiles) != len(content["features"]):
            raise ValueError
        rows = Rows.from_dict(stored) if "rows" in stored else None
        classifier = METHODS[method].from_dict(stored)
        return cls(tuple(content["features"]), Scaling(quantiles), classifier, rows)


@dataclass(frozen=True)
class Model:
    """Everything that turns named features into probabilities and a decision.

    Attributes
    ----------
    method : {"kernel", "stepwise", "bayes"}
    classes : tuple of str
    optional : tuple of str
        The features that some training rows lacked. Only these may be NaN.
    loss : ndarray, (classes, classes)
    members : tuple of Member
        Their log probabilities are averaged.
    novelty : Novelty or None
        Finds the rows that are unlike the training set. Format 1 had none.
    operating_point : OperatingPoint or None
    """

    method: ClassifierMethod
    classes: tuple[str, ...]
    optional: tuple[str, ...]
    loss: np.ndarray
    members: tuple[Member, ...]
    novelty: Novelty | None = None
    operating_point: OperatingPoint | None = None

    @property
    def features(self) -> tuple[str, ...]:
        """The features that the probabilities depend on."""
        return tuple({name: None for member in self.members for name in member.features})

    def probabilities(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Return ``(n, classes)`` for ``(n, len(names))`` features, in any order."""
        each = [one.classifier.probabilities(one.scaled(values, names)) for one in self.members]
        return softmax(np.log(np.maximum(each, np.finfo(float).tiny)).mean(axis=0), axis=1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the index of each row's class, by the operating point or else the loss."""
        return decision.decide(probabilities, self.loss, self.operating_point)

    def to_dict(self) -> dict[str, Any]:
        """Return the model as dictionaries, strings, numbers and arrays."""
        point = self.operating_point
        return {
            "method": self.method,
            "classes": self.classes,
            "optional": self.optional,
            "loss": self.loss,
            "operating_point": point and {"positive": point.positive, "threshold": point.threshold},
            "novelty": self.novelty and self.novelty.to_dict(),
            "members": [member.to_dict() for member in self.members],
        }

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        """Rebuild a model of any release from its JSON, and check that its parts fit together."""
        try:
            method = content["method"]
            point, novelty = content.get("operating_point"), content.get("novelty")
            # In format 1, the keys of the one member stood at the top.
            members = content.get("members", [content])
            model = cls(
                method,
                tuple(content["classes"]),
                tuple(content["optional"]),
                np.array(content["loss"], float),
                tuple(Member.from_dict(member, method) for member in members),
                novelty and Novelty.from_dict(novelty),
                point and OperatingPoint(int(point["positive"]), float(point["threshold"])),
            )
            trial = model.probabilities(np.zeros((1, len(model.features))), model.features)
            model.decide(trial)
            square = model.loss.shape == (len(model.classes),) * 2
            if not square or not np.isfinite(trial @ model.loss).all():
                raise ValueError
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise InputError(DAMAGED) from error
        return model


def _fit_member(
    examples: Examples, names: Sequence[str], recipe: Recipe
) -> tuple[Member, list[Step]]:
    scaling, parameters = Scaling.fit(examples.values), recipe.parameters
    scaled = replace(examples, values=scaling.apply(examples.values))
    kept = sampled(scaled, parameters.max_rows_a_class, recipe.seed)
    classifier: Classifier
    if recipe.method == "stepwise":
        most = parameters.stepwise_features
        classifier, chosen, path = LinearClassifier.fit(scaled, most, recipe.seed)
    elif recipe.method == "bayes":
        loss = np.asarray(recipe.loss) if recipe.selects_by_cost else balanced_loss(examples.counts)
        most = parameters.bayes_features
        classifier, chosen, path = BayesClassifier.fit(scaled, loss, most, recipe.seed)
    else:
        classifier = KernelClassifier.fit(kept, examples.counts, parameters.ridge, recipe.seed)
        chosen, path = list(range(len(names))), []
    features = tuple(names[column] for column in chosen)
    rows = Rows(kept.values[:, chosen], kept.labels)
    return Member(features, Scaling(scaling.quantiles[chosen]), classifier, rows), path


def fit(
    examples: Examples, names: Sequence[str], classes: Sequence[str], recipe: Recipe
) -> tuple[Model, list[Step]]:
    """Fit the scaling, the selection, the classifier and the decision, all on `examples` alone.

    Returns the model, and the path of its selection through the columns of `examples`.
    """

    def only(wanted: Sequence[str]) -> tuple[Examples, Sequence[str]]:
        return replace(examples, values=examples.values[:, columns_of(wanted, names)]), wanted

    embedded = [name for name in names if name in recipe.embedded]
    covariates = [name for name in names if name in recipe.covariates]
    measured = [name for name in names if name not in recipe.embedded and name not in covariates]
    if recipe.method == "kernel" and embedded and measured:
        parts = [only(measured + covariates), only(embedded + covariates)]
    else:
        parts = [(examples, names)]
    members, paths = zip(*(_fit_member(*part, recipe) for part in parts), strict=True)
    used = {name for member in members for name in member.features}
    gaps = np.isnan(examples.values).any(axis=0)
    optional = tuple(name for name, gap in zip(names, gaps, strict=True) if gap and name in used)
    loss = balanced_loss(examples.counts) if recipe.loss is None else recipe.loss
    margin = recipe.parameters.novelty_margin
    novelty = Novelty.fit(*only(measured or embedded), margin, recipe.seed)
    return Model(recipe.method, tuple(classes), optional, loss, members, novelty), paths[0]
