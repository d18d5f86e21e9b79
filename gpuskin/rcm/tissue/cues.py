"""The cues that tell epidermis from dermis, measured in each voxel.

Cells make a round texture, as nuclei, melanin caps or mere mottle, and it ends at the junction.
Collagen is fibrous, but may begin well below it. Volumes are ``(z, tiles)``.
"""

import functools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant, to_host
from gpuskin.ops import TextureFeatures
from gpuskin.ops.texture.tiles import by_tile
from gpuskin.rcm.maps import gaussian_weights, inner_tiles, pool
from gpuskin.rcm.tissue.masks import Masks, find_masks
from gpuskin.rcm.tissue.profiles import CODES_PER_LOG, Profiles
from gpuskin_kernels.constants import LOGARITHM, ROOT, UNCHANGED

# Of the filters, in pixels of 1.25 µm: those that see cells, and those that see bundles of fibres.
FINE_WAVELENGTHS, COARSE_WAVELENGTHS = (6, 10, 16), (16, 26)
CELL_WAVELENGTHS, SPOT_WAVELENGTHS = (6, 10), (10, 16)
# Fine and coarse scales help, but grain dilutes the one and papillae's edges excite the other.
FIBRE_WEIGHTS = {6: 0.7, 10: 1.0, 16: 0.3}
ANGLES = range(0, 180, 30)
SUMMARIES = ("energy", "anisotropy", "coherence", "bright_blobs", "dark_blobs", "polarity")
LAYER_FEATURES = (
    "moment_mean",
    *(f"gabor_{wavelength}_{name}" for wavelength in FINE_WAVELENGTHS for name in SUMMARIES),
    "gabor_26_energy",
    "gabor_26_anisotropy",
)
ORIENTED_FEATURES = tuple(
    f"gabor_{wavelength}_energy_{angle}" for wavelength in COARSE_WAVELENGTHS for angle in ANGLES
)
FEATURES = LAYER_FEATURES + ORIENTED_FEATURES
ENERGY_FLOOR = 1e-3
# Fibres keep their direction over these distances, and speckle does not.
ORIENTATION_POOL_UM, DEPTH_POOL_UM = 16.0, 2.5
SPOT_POOL_UM = 10.0
# What `Cues.fine_fibres` and `Cues.orientation` measure on isotropic noise: properties of the
# filters, not of skin.
ISOTROPIC, CHANCE_ORIENTATION = 0.665, 0.12
Cue = Literal["brightness", "cell_energy", "spots", "fine_fibres", "orientation", "odds"]
STACKED_CUES: tuple[Cue, ...] = "brightness", "cell_energy", "spots", "fine_fibres", "orientation"


@dataclass(frozen=True)
class Cues:
    """Physical measures of each voxel, ``(z, tiles)`` each.

    Attributes
    ----------
    usable : array
        1 in living skin that is in view, else 0.
    brightness : array
        Logarithmic, with each slice's laser power taken out.
    cell_energy : array
        The logarithm of the isotropic texture's energy at the scale of cells.
    spots : array
        Positive among bright cells, negative among dark nuclei, 0 in fibres and noise.
    pooled_spots : array
        `spots`, smoothed over the neighbouring tiles and slices.
    fine_fibres : array
        How unevenly a tile's own energy is spread over orientations. It marks sharply where
        fibres begin, but speckle drowns it.
    orientation : array
        How much of the coarse texture runs one way in the neighbourhood, 0 to 1.
    sequences : array, (features, z, tiles)
        The features of `names`, each with a roughly normal spread.
    names : tuple of str
    """

    usable: Array
    brightness: Array
    cell_energy: Array
    spots: Array
    pooled_spots: Array
    fine_fibres: Array
    orientation: Array
    sequences: Array
    names: tuple[str, ...]

    @functools.cached_property
    def stacked(self) -> Array:
        """`usable` and then the `STACKED_CUES`, as one array."""
        volumes = [getattr(self, name) for name in ("usable", *STACKED_CUES)]
        return backend_of(self.usable).xp.stack(volumes)

    def without_energy(self, excess: Array) -> Array:
        """Return `sequences`, with ``excess (z, tiles)`` taken from every filter's log energy."""
        backend = backend_of(excess)
        lowered = np.array([name.endswith("_energy") for name in self.names], np.float32)
        return self.sequences - backend.put(lowered[:, None, None]) * excess


@device_constant
def _transforms(held: tuple[str, ...], names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return each name's index in `held`, and the transform that makes it roughly normal."""

    def transform(name: str) -> int:
        if any(word in name for word in ("energy", "variance", "contrast")):
            return LOGARITHM
        return (
            ROOT
            if any(word in name for word in ("anisotropy", "blobs", "amplitude"))
            else UNCHANGED
        )

    return np.array([held.index(name) for name in names]), np.array([*map(transform, names)])


def _normalised(features: TextureFeatures, names: tuple[str, ...]) -> Array:
    """Return the named features as ``(features, z, tiles)``, each with a roughly normal spread."""
    backend, values = backend_of(features.values), by_tile(features.values)
    out = backend.xp.empty((len(names), len(values)), np.float32)
    columns, transforms = _transforms(backend, features.names, names)
    backend.kernels.normalise_features(values, columns, transforms, ENERGY_FLOOR, out)
    return out.reshape(len(names), len(features.values), -1)


def measure_cues(profiles: Profiles, extra: tuple[str, ...] = ()) -> tuple[Cues, Masks]:
    """Mask what is not living skin, and compute the cues and the `extra` features' sequences."""
    backend, features = backend_of(profiles.in_view), profiles.features
    xp, shape = backend.xp, profiles.in_view.shape
    names = tuple(dict.fromkeys(LAYER_FEATURES + extra))
    sequences = _normalised(features, names)
    of = dict(zip(names, sequences, strict=True))
    brightness = to_host(of["moment_mean"]).reshape(shape) / CODES_PER_LOG
    detail = to_host(of["gabor_6_energy"]).reshape(shape)
    masks = find_masks(
        brightness, detail, to_host(profiles.in_view), profiles.z_step, profiles.tile
    )
    usable = backend.put(masks.usable.astype(np.float32))

    # The dark offset under the logarithm damps the contrast of dim tissue, which this undoes.
    damping = backend.put(2 * np.log(-np.expm1(-np.maximum(brightness, 1))).reshape(shape[0], -1))
    for wavelength in {*FINE_WAVELENGTHS, *COARSE_WAVELENGTHS}:
        of[f"gabor_{wavelength}_energy"] -= damping
    of["moment_mean"] -= backend.put(CODES_PER_LOG * laser_power(brightness, masks.usable))[:, None]

    anisotropy = {w: xp.square(of[f"gabor_{w}_anisotropy"]) for w in FINE_WAVELENGTHS}
    # Energy minus anisotropy is the mean logarithm over directions, which a fibre hardly raises.
    isotropic = [of[f"gabor_{w}_energy"] - anisotropy[w] for w in CELL_WAVELENGTHS]
    blobs = [
        xp.square(of[f"gabor_{w}_bright_blobs"]) - xp.square(of[f"gabor_{w}_dark_blobs"])
        for w in SPOT_WAVELENGTHS
    ]
    spots = (blobs[0] + blobs[1]) / 2
    cues = Cues(
        names=names,
        sequences=sequences,
        usable=usable.reshape(spots.shape),
        brightness=of["moment_mean"] / CODES_PER_LOG,
        cell_energy=(isotropic[0] + isotropic[1]) / 2,
        spots=spots,
        pooled_spots=_pooled(spots.reshape(shape) * usable, SPOT_POOL_UM, profiles),
        fine_fibres=xp.sqrt(sum(weight * anisotropy[w] for w, weight in FIBRE_WEIGHTS.items())),
        orientation=_orientation(profiles, usable),
    )
    return cues, masks


def laser_power(brightness: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Return what each slice adds to all its tiles' logarithmic `brightness`, ``(z,)``.

    It is the running sum of the median change from slice to slice, so light that is lost with
    depth counts as power too. Only a change in part of the field is taken for the tissue's.
    """
    power = np.zeros(len(brightness), np.float32)
    seen = np.flatnonzero(usable.any(axis=(1, 2)))
    if len(seen) > 1:
        paired = (usable[seen[1:]] & usable[seen[:-1]]).reshape(len(seen) - 1, -1)
        change = np.diff(brightness[seen], axis=0).reshape(paired.shape)
        ranked, counts = np.sort(np.where(paired, change, np.inf)), paired.sum(axis=1)
        medians = ranked[np.arange(len(ranked)), counts // 2]
        power[seen[1:]] = np.cumsum(np.where(counts > 0, medians, 0))
    return power


_depth_weights = device_constant(gaussian_weights)


def _pooled(volumes: Array, across_um: float, profiles: Profiles) -> Array:
    """Smooth ``(..., z, rows, cols)`` over the neighbouring tiles and slices."""
    *leading, slices, _, _ = volumes.shape
    down = _depth_weights(backend_of(volumes), slices, DEPTH_POOL_UM / profiles.z_step)
    pooled = pool(volumes, across_um / profiles.tile).reshape(*leading, slices, -1)
    return down @ pooled


@device_constant
def _direction_sums(names: tuple[str, ...]) -> np.ndarray:
    """Return weights ``(scales × 3, features)`` that sum energy plainly and as a vector."""
    sums = np.zeros((len(COARSE_WAVELENGTHS), 3, len(names)), np.float32)
    for scale, wavelength in enumerate(COARSE_WAVELENGTHS):
        for angle in ANGLES:
            turn = math.radians(2 * angle)
            column = names.index(f"gabor_{wavelength}_energy_{angle}")
            sums[scale, :, column] = 1, math.cos(turn), math.sin(turn)
    return sums.reshape(-1, len(names))


def _orientation(profiles: Profiles, usable: Array) -> Array:
    backend, features = backend_of(usable), profiles.features
    xp = backend.xp
    sums = _direction_sums(backend, features.names) @ features.values.reshape(usable.size, -1).T
    sums = sums.reshape(-1, 3, *usable.shape)
    inner = usable * backend.put(inner_tiles(usable.shape[1:]).astype(np.float32))
    # Each tile has one vote, so that a bright cell cannot outweigh its neighbourhood.
    votes = (sums[:, 1:] / (sums[:, :1] + ENERGY_FLOOR)).mean(axis=0) * inner
    cosine, sine, weight = _pooled(
        xp.concatenate([votes, inner[None]]), ORIENTATION_POOL_UM, profiles
    )
    # Dividing by the root keeps the level of chance the same where fewer tiles vote.
    return xp.hypot(cosine, sine) / xp.sqrt(weight + 0.01)
