"""Fitting a model to labelled stacks, and finding out whether it helps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuskin.backend import Array, backend_for, backend_of, to_host
from gpuskin.errors import InputError
from gpuskin.learn.relevance import RIDGE, select_relevant
from gpuskin.ops import FEATURE_NAMES, Registration, TextureFeatures
from gpuskin.ops.grey import as_images
from gpuskin.rcm.junction import TileSurface, fit_junction
from gpuskin.rcm.layers import normalised
from gpuskin.rcm.masks import find_masks
from gpuskin.rcm.model import BAND_UM, DEJModel, features_for
from gpuskin.rcm.profiles import TILE_UM, Profiles, profile_stack
from gpuskin.rcm.result import DEJResult
from gpuskin.rcm.truth import Truth

SELECTED = 12
MIN_VOXELS = 50


@dataclass(frozen=True)
class Example:
    """What training keeps of one labelled stack: its features on the host, but not its pixels."""

    profiles: Profiles
    registration: Registration
    dej: np.ndarray
    tile_depths: np.ndarray
    pixel_size: float
    device: str
    covariance: np.ndarray
    gap: np.ndarray

    def fit(self, model: DEJModel | None) -> TileSurface:
        """Run the method on this stack."""
        backend, names = backend_for(self.device), features_for(model)
        values = self.profiles.features.values[..., [FEATURE_NAMES.index(name) for name in names]]
        features = TextureFeatures(backend.put(values), names)
        in_view = backend.put(self.profiles.in_view)
        with backend.active():
            return fit_junction(Profiles(features, in_view, self.profiles.z_step), model=model)

    def score(self, model: DEJModel | None) -> tuple[float, float]:
        """Return the method's mean error in µm, and the share of the truth that it answers."""
        spacing = self.pixel_size, self.profiles.z_step
        found = DEJResult.from_tiles(
            self.fit(model), self.registration, self.dej.shape, *spacing, self.device
        )
        error = np.abs(found.dej - self.dej)[np.isfinite(self.dej)]
        answered = np.isfinite(error)
        return float(error[answered].mean()) if answered.any() else np.nan, float(answered.mean())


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


def prepare_example(
    stack: Array, truth: Truth, pixel_size: float, z_step: float, device: str = "auto"
) -> Example:
    """Compute every feature of a ``(z, y, x)`` stack, and how each differs across its junction."""
    stack = as_images(stack, 3)
    backend = backend_for(device, stack)
    with backend.active():
        profiles, registration = profile_stack(stack, pixel_size, z_step, backend, FEATURE_NAMES)
        centres = (
            np.minimum((np.arange(tiles) + 0.5) * TILE_UM / pixel_size, size - 1).astype(int)
            for tiles, size in zip(profiles.in_view.shape[1:], truth.dej.shape, strict=True)
        )
        tile_depths = truth.dej[np.ix_(*centres)]
        covariance, gap = _class_statistics(profiles, tile_depths)
    features = replace(profiles.features, values=to_host(profiles.features.values))
    on_host = Profiles(features, to_host(profiles.in_view), z_step)
    return Example(
        on_host, registration, truth.dej, tile_depths, pixel_size, backend.device, covariance, gap
    )


def _class_statistics(profiles: Profiles, tile_depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the features' covariance within the two layers, and the gap between their means."""
    backend = backend_of(profiles.in_view)
    usable = to_host(find_masks(profiles).usable)
    under = np.arange(len(usable))[:, None, None] * profiles.z_step - tile_depths
    values = normalised(profiles.features, FEATURE_NAMES).transpose(1, 2, 0)
    covariances, means = [], []
    for side in (-1, 1):
        chosen = usable & (side * under > 0) & (side * under < BAND_UM)
        if chosen.sum() < MIN_VOXELS:
            raise InputError("too little of the junction is labelled to learn from; label more")
        slices, tiles = map(backend.put, np.nonzero(chosen.reshape(len(chosen), -1)))
        sample = values[slices, tiles].astype(np.float64)
        mean = sample.mean(axis=0)
        covariances.append(to_host((sample - mean).T @ (sample - mean)) / len(sample))
        means.append(to_host(mean))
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
    levels = [np.nanmedian(example.tile_depths - example.fit(model).depth) for example in examples]
    return replace(model, level_um=float(np.median(levels)))


def train_model(examples: Sequence[Example]) -> Training:
    """Select features, fit a discriminant, and score it on each stack left out in turn.

    Parameters
    ----------
    examples : sequence of Example
        One from `prepare_example` for each labelled stack.
    """
    if not examples:
        raise InputError("training needs at least one labelled stack")
    untrained = np.array([example.score(None) for example in examples])
    recognised = untrained[:, 1] > 0
    left_out = np.full_like(untrained, np.nan)
    for index, example in enumerate(examples if len(examples) > 1 else ()):
        others = [*examples[:index], *examples[index + 1 :]]
        left_out[index] = example.score(_fit(others, np.delete(recognised, index)))
    return Training(_fit(examples, recognised), untrained, left_out)
