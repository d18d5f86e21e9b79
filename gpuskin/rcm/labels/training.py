"""Fitting a model to labelled stacks, and finding out whether it helps."""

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
from gpuskin.rcm.tissue.profiles import TILE_UM, Profiles, profile_stack

SELECTED = 12
MIN_VOXELS = 50


@dataclass(frozen=True)
class _MeasuredStack:
    """A stack's every feature, on the host, but not its pixels."""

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

    `covariance` is the features' within the two layers, and `gap` is dermis minus epidermis.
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
        Fitted to all the stacks.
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
        centres = (
            np.minimum((np.arange(tiles) + 0.5) * TILE_UM / pixel_size, size - 1).astype(int)
            for tiles, size in zip(profiles.in_view.shape[1:], stack.shape[1:], strict=True)
        )
        tile_depths = _whole_surface(truth, measured)[np.ix_(*centres)]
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


def _fit(examples: Sequence[Example], recognised: np.ndarray) -> DEJModel:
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
        checked_by_cues=bool(recognised.mean() > 0.5),
    )
    biases = [_median(example.errors(model)) for example in examples]
    return replace(model, level_um=-float(np.nan_to_num(_median(np.array(biases)))))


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


def train_model(examples: Sequence[Example]) -> Training:
    """Select features, fit a discriminant, and score it on each stack left out in turn.

    Parameters
    ----------
    examples : sequence of Example
        One from `prepare_example` for each labelled stack.
    """
    if not examples:
        raise InputError("training needs at least one labelled stack")
    untrained, recognised = np.empty((len(examples), 2)), np.empty(len(examples), bool)
    for index, example in enumerate(examples):
        errors = example.errors(None)
        untrained[index], recognised[index] = _score(errors), _cues_suffice(errors)
    left_out = np.full_like(untrained, np.nan)
    for index, example in enumerate(examples if len(examples) > 1 else ()):
        others = [*examples[:index], *examples[index + 1 :]]
        left_out[index] = _score(example.errors(_fit(others, np.delete(recognised, index))))
    return Training(_fit(examples, recognised), untrained, left_out)
