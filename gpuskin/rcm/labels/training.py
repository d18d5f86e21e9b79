"""Fitting a model to labelled stacks, and finding out whether it helps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuskin.backend import Array, backend_for, backend_of, falls_back, to_host
from gpuskin.choices import Device
from gpuskin.errors import InputError
from gpuskin.learn.relevance import RIDGE, select_relevant
from gpuskin.ops import FEATURE_NAMES, Registration, TextureFeatures
from gpuskin.ops.grey import as_images
from gpuskin.rcm.dej import PreparedStack
from gpuskin.rcm.junction.marks import OTHER_LAYER_UM
from gpuskin.rcm.junction.model import BAND_UM, DEJModel, features_for
from gpuskin.rcm.labels.evaluation import AnyTruth
from gpuskin.rcm.labels.sparse_truth import MarkedTruth
from gpuskin.rcm.labels.truth import Truth
from gpuskin.rcm.result import DEJResult
from gpuskin.rcm.tissue.cues import measure_cues
from gpuskin.rcm.tissue.profiles import Profiles, at_tile_centres, profile_stack

SELECTED = 12
MIN_VOXELS = 50
# A term is kept if it lowers the error of stacks that were left out by more than this, and by more
# than the gain's standard error.
LEAST_GAIN_UM = 0.1
# A label that gets no depth counts as an error of this size, so that refusing does not pay.
UNANSWERED_UM = OTHER_LAYER_UM / 2
NO_TERMS = DEJModel(features=(), weights=(), contrast=0.0)


@dataclass(frozen=True)
class _MeasuredStack:
    """All the features of a stack, on the host, without its pixels."""

    profiles: Profiles
    registration: Registration
    shape: tuple[int, ...]
    pixel_size: float
    device: str

    def locate(self, model: DEJModel | None, marks: np.ndarray | None = None) -> DEJResult:
        backend, names = backend_for(self.device), features_for(model)
        values = self.profiles.features.values[..., [FEATURE_NAMES.index(name) for name in names]]
        features = TextureFeatures(backend.put(np.ascontiguousarray(values)), names)
        profiles = Profiles(features, backend.put(self.profiles.in_view), self.profiles.z_step)
        prepared = PreparedStack(
            profiles, self.registration, self.shape, self.pixel_size, model=model
        )
        return prepared.locate(marks)


@dataclass(frozen=True)
class Example:
    """What training keeps of one labelled stack.

    `covariance` is that of the features within the two layers. `gap` is their mean in the dermis
    minus their mean in the epidermis.
    """

    stack: _MeasuredStack
    truth: AnyTruth
    covariance: np.ndarray
    gap: np.ndarray

    def errors(self, model: DEJModel | None) -> np.ndarray:
        """Return how much too deep the method is at each label, µm; NaN where it has no depth."""
        found = self.stack.locate(model)
        return self.truth.errors(found.dej, found.shifts, found.z_step)


@dataclass(frozen=True)
class Training:
    """A model, and how it does on each stack when that stack is left out of training.

    Attributes
    ----------
    model : DEJModel
        Fitted to all the stacks, with the terms that helped in cross-validation, if any.
    untrained, left_out : ndarray, (stacks, 2)
        Mean error in µm, and the share of the true junction answered. `left_out` is NaN when
        there is only one stack.
    """

    model: DEJModel
    untrained: np.ndarray
    left_out: np.ndarray


@falls_back
def prepare_example(
    stack: Array, truth: AnyTruth, pixel_size: float, z_step: float, device: Device = "auto"
) -> Example:
    """Compute every feature of a stack, and how each differs across its junction.

    Parameters
    ----------
    stack : array, (z, y, x)
    truth : Truth, MarkedTruth or SliceLabels
    pixel_size, z_step : float
        µm.
    device : {"auto", "cpu", "gpu"}
    """
    stack = as_images(stack, 3)
    backend = backend_for(device, stack, like="stack")
    with backend.active():
        profiles, registration = profile_stack(stack, pixel_size, z_step, backend, FEATURE_NAMES)
        features = replace(profiles.features, values=to_host(profiles.features.values))
        on_host = Profiles(features, to_host(profiles.in_view), z_step)
        measured = _MeasuredStack(
            on_host, registration, stack.shape[1:], pixel_size, backend.device
        )
        whole = _whole_surface(truth, measured)
        tile_depths = at_tile_centres(whole, profiles.in_view.shape[1:], pixel_size)
        return Example(measured, truth, *_class_statistics(profiles, tile_depths))


def _whole_surface(truth: AnyTruth, stack: _MeasuredStack) -> np.ndarray:
    """Return the junction ``(y, x)`` by `truth`, with the method's help where that is sparse."""
    if isinstance(truth, Truth):
        return truth.dej
    if isinstance(truth, MarkedTruth):
        return stack.locate(None, truth.marks).dej
    found = stack.locate(None)
    (error,) = truth.errors(found.dej, found.shifts, found.z_step)
    if abs(error) < OTHER_LAYER_UM:
        return found.dej - error
    return truth.depth_map(stack.shape, found.shifts, found.z_step)


def _class_statistics(profiles: Profiles, tile_depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the features' covariance within the two layers, and the gap between their means."""
    backend = backend_of(profiles.in_view)
    cues, masks = measure_cues(profiles, FEATURE_NAMES)
    order = [cues.names.index(name) for name in FEATURE_NAMES]
    under = np.arange(len(masks.usable))[:, None, None] * profiles.z_step - tile_depths
    covariances, means = [], []
    for side in (-1, 1):
        chosen = masks.usable & (side * under > 0) & (side * under < BAND_UM)
        if chosen.sum() < MIN_VOXELS:
            raise InputError("too little of the junction is labelled to learn from; label more")
        by_feature = cues.sequences.reshape(len(order), -1)
        sample = backend.xp.take(by_feature, backend.put(np.flatnonzero(chosen)), axis=1)
        sample = to_host(sample)[order].astype(np.float64)
        covariances.append(np.cov(sample, bias=True))
        means.append(sample.mean(axis=1))
    return (covariances[0] + covariances[1]) / 2, means[1] - means[0]


def _discriminant(examples: Sequence[Example], by_cues: bool) -> DEJModel:
    gaps = np.array([example.gap for example in examples])
    gap = gaps.mean(axis=0)
    # A feature whose gap differs from stack to stack will not carry over to the next.
    covariance = np.mean([example.covariance for example in examples], axis=0)
    covariance += (gaps - gap).T @ (gaps - gap) / len(gaps)
    picked = select_relevant(covariance, gap, SELECTED)
    covariance = covariance[np.ix_(picked, picked)]
    weights = np.linalg.solve(covariance + RIDGE * np.diag(np.diag(covariance)), gap[picked])
    model = DEJModel(
        features=tuple(FEATURE_NAMES[index] for index in picked),
        weights=tuple(weights.tolist()),
        contrast=float((gaps[:, picked] @ weights).min()),
        checked_by_cues=by_cues,
    )
    return _levelled(model, [example.errors(model) for example in examples])


def _levelled(model: DEJModel, errors: Sequence[np.ndarray]) -> DEJModel:
    """Return `model` at the level of the labels, given its `errors` on each stack."""
    bias = _median(np.array([_median(one) for one in errors]))
    return replace(model, level_um=-float(np.nan_to_num(bias)))


def _median(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if known.size else np.nan


def _score(errors: np.ndarray) -> tuple[float, float]:
    """Return the mean error, and the share of the labels that were answered."""
    answered = np.isfinite(errors)
    mean = float(np.abs(errors[answered]).mean()) if answered.any() else np.nan
    return mean, float(answered.mean())


def _cues_suffice(errors: np.ndarray) -> bool:
    """Tell whether the untrained method followed the labelled layer, at whatever level near it."""
    level = _median(errors)
    return abs(level) < OTHER_LAYER_UM and _median(np.abs(errors - level)) < OTHER_LAYER_UM / 3


def _candidates(examples: Sequence[Example], errors: Sequence[np.ndarray]) -> list[DEJModel]:
    """Return models with ever more terms: none, the labels' level, and a discriminant too."""
    by_cues = bool(np.mean([_cues_suffice(one) for one in errors]) > 0.5)
    return [NO_TERMS, _levelled(NO_TERMS, errors), _discriminant(examples, by_cues)]


def _best(scores: np.ndarray) -> int:
    """Return the simplest candidate that no richer one beats, by ``(stacks, candidates, 2)``."""
    error, answered = np.nan_to_num(scores[..., 0]), scores[..., 1]
    costs, best = error * answered + UNANSWERED_UM * (1 - answered), 0
    for richer in range(1, costs.shape[1]):
        gains = costs[:, best] - costs[:, richer]
        if gains.mean() > max(LEAST_GAIN_UM, gains.std() / math.sqrt(max(len(gains) - 1, 1))):
            best = richer
    return best


def train_model(examples: Sequence[Example]) -> Training:
    """Fit a level and a discriminant, and keep each only if it helps on stacks that are left out.

    A single stack cannot be cross-validated. It gives a level, and also a discriminant if the
    untrained method failed on it.

    Parameters
    ----------
    examples : sequence of Example
        One from `prepare_example` for each labelled stack.
    """
    if not examples:
        raise InputError("training needs at least one labelled stack")
    errors = [example.errors(None) for example in examples]
    untrained = np.array([_score(one) for one in errors])
    models = _candidates(examples, errors)
    if len(examples) == 1:
        model = models[1] if models[2].checked_by_cues else models[2]
        return Training(model, untrained, np.full_like(untrained, np.nan))

    scores = np.empty((len(examples), len(models), 2))
    for index, example in enumerate(examples):
        others = [other for other in range(len(examples)) if other != index]
        _, *fitted = _candidates([examples[i] for i in others], [errors[i] for i in others])
        scores[index] = untrained[index], *(_score(example.errors(model)) for model in fitted)
    # The terms that a stack is scored with are chosen by the other stacks' scores alone.
    left_out = [own[_best(np.delete(scores, index, axis=0))] for index, own in enumerate(scores)]
    return Training(models[_best(scores)], untrained, np.array(left_out))
