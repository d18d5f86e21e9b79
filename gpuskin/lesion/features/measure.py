"""The entry point of lesion features."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuskin import ops
from gpuskin.backend import Array, Backend, backend_for, backend_of, falls_back
from gpuskin.errors import InputError, require_positive
from gpuskin.lesion.features import dolonius
from gpuskin.lesion.features.checks import check_features
from gpuskin.lesion.features.colour import colour_features
from gpuskin.lesion.features.outline import asymmetry_features, contours_of, outline_features
from gpuskin.lesion.features.patterns import pattern_features
from gpuskin.lesion.features.scale import WORKING_SIDE
from gpuskin.lesion.features.statistics import Features
from gpuskin.lesion.features.surface import surface_features
from gpuskin.lesion.features.texture import cooccurrence_features, texture_features
from gpuskin.lesion.features.view import View, normalising_gains, view_of, working_planes
from gpuskin.lesion.pose import standard_pose
from gpuskin.lesion.preprocess import as_rgb

# A tenth of the aligned lesion's rows.
MIN_CLUSTER_SIZE = 5
PROPORTION_TOLERANCE = 0.02
# The prefix of a feature that is measured on the normalised photograph.
NORMALISED = "norm_"


@dataclass(frozen=True)
class LesionFeatures:
    """One lesion's features. ``features["solidity"]`` is one of them.

    Attributes
    ----------
    values : ndarray, (features,)
        All finite.
    names : tuple of str
    """

    values: np.ndarray
    names: tuple[str, ...]

    def __getitem__(self, name: str) -> float:
        if name not in self.names:
            raise KeyError(name)
        return float(self.values[self.names.index(name)])

    def items(self) -> Iterator[tuple[str, float]]:
        """Yield each name with its value."""
        return zip(self.names, self.values.tolist(), strict=True)


def same_view(plane: Array, image: Array, what: str) -> Array:
    """Return `plane` as an array, if it can be a picture of what `image` shows."""
    plane, (height, width) = backend_of(plane).put(plane), image.shape[:2]
    if plane.ndim != 2 or plane.size == 0:
        raise InputError(f"expected the {what} as an array (y, x), not of shape {plane.shape}")
    if abs(plane.shape[0] * width / (plane.shape[1] * height) - 1) > PROPORTION_TOLERANCE:
        raise InputError(
            f"the {what} is {plane.shape[1]}×{plane.shape[0]} px, which are not the image's"
            " proportions; crop and turn both alike"
        )
    return plane


def _measure(view: View, mm_a_pixel: float | None) -> Features:
    contours = contours_of(view)
    cover, lightness, blue = dolonius.aligned_crop(contours, view)
    return {
        **asymmetry_features(contours, view),
        **outline_features(contours, view, mm_a_pixel),
        **colour_features(view),
        "cluster_count": float(ops.hdbscan(blue, MIN_CLUSTER_SIZE).max()) + 1,
        **texture_features(view),
        **cooccurrence_features(lightness),
        **dolonius.quadrant_features(cover),
        **dolonius.wavelet_features(lightness),
        **dolonius.neighbourhood_features(view),
    }


def _normalised_features(image: Array, mask: Array, backend: Backend) -> Features:
    """Measure the photograph in its standard pose, and with its skin of the standard colour."""
    pose = standard_pose(image)
    rgb, cover = working_planes(pose.apply(image), pose.apply(mask), backend)
    gains = normalising_gains(rgb, cover)
    view = view_of(rgb * gains, cover)
    features = _measure(view, None) | pattern_features(view)
    twins = {NORMALISED + name: value for name, value in features.items()}
    return twins | check_features(rgb * gains, gains)


@falls_back
def lesion_features(
    image: Array,
    mask: Array,
    depth: Array | None = None,
    pixel_size: float | None = None,
    device: str = "auto",
) -> LesionFeatures:
    """Measure a lesion's shape, colour and texture, and its surface if `depth` is given.

    Each feature is measured as shot, and again, with ``norm_`` before its name, on a copy that does
    not depend on the exposure, the white balance or the way that the photograph was turned.

    Parameters
    ----------
    image : array, (y, x, 3)
        RGB, at any size and bit depth.
    mask : array, (y, x)
        Not zero on the lesion. Like `depth`, it may have another size but the same proportions.
    depth : array, (y, x), optional
        In any unit, and NaN at holes.
    pixel_size : float, optional
        Of `image`, in µm. It adds the features in mm, and changes no other.
    device : {"auto", "cpu", "gpu"}

    Raises
    ------
    InputError
        If the mask is empty or does not fit, or the depth map misses the lesion or the skin.
    """
    backend, frame_mm = backend_for(device, image), None
    with backend.active():
        image = as_rgb(image)
        mask = same_view(mask, image, "mask").astype(bool, copy=False)
        if pixel_size is not None:
            require_positive(pixel_size=pixel_size)
            frame_mm = pixel_size * max(image.shape[:2]) / 1000
        as_shot = view_of(*working_planes(image, mask, backend))
        features = _measure(as_shot, frame_mm and frame_mm / WORKING_SIDE)
        if depth is not None:
            depth = same_view(depth, image, "depth map")
            features |= surface_features(depth, mask, backend, frame_mm)
        features |= _normalised_features(image, mask, backend)
    return LesionFeatures(np.array([*features.values()], float), tuple(features))


@functools.cache
def feature_names(depth: bool = False, pixel_size: bool = False) -> tuple[str, ...]:
    """Return the names that `lesion_features` gives, with or without its optional inputs."""
    square = np.pad(np.full((32, 32), 100, np.uint8), 32)
    surface, scale = square if depth else None, 1 if pixel_size else None
    return lesion_features(200 - square, square, surface, scale, "cpu").names
