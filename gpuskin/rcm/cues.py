"""What is true of all skin, and gives a first surface with nothing learnt.

Cells are round and collagen is fibrous. Nuclei are dark spots and melanin caps bright ones, and
both lie in the epidermis. The dermis just under the junction is darker than the cells above it.
Volumes are ``(z, tiles)``; evidence is a log-likelihood, ``(candidates, tiles)``.
"""

from dataclasses import dataclass

from gpuskin.backend import Array, backend_of
from gpuskin.rcm.depths import OPTICAL_SECTION_UM, DepthGrid
from gpuskin.rcm.profiles import Profiles

FEATURES = (
    "moment_mean",
    *(
        f"gabor_{wavelength}_{name}"
        for wavelength in (6, 10, 16)
        for name in ("energy", "anisotropy", "coherence", "bright_blobs", "dark_blobs", "polarity")
    ),
)
# What `Cues.fibres` measures on isotropic noise: a property of the filters, not of skin.
ISOTROPIC = 0.665
# The least rise in `Cues.fibres` that counts as collagen.
FIBRE_MARGIN = 0.04
# Pooled spots weaker than this are chance.
SPOT_MARGIN = 0.05
BASAL_LAYER_UM = 10.0
# Log-odds for a unit of each cue over 1 µm.
FIBRE_WEIGHT, SPOT_WEIGHT, FALL_WEIGHT, BASAL_WEIGHT = 5.0, 2.5, 10.0, 1.0


@dataclass(frozen=True)
class Cues:
    """Physical measures of each voxel, ``(z, tiles)`` each.

    Attributes
    ----------
    usable : array
        1 in living skin that is in view, else 0.
    fibres : array
        How unevenly the texture's energy is spread over orientations.
    spots : array
        Positive among bright cells, negative among dark nuclei, 0 in fibres and noise.
    pooled_spots : array
        `spots`, smoothed over the neighbouring tiles and slices.
    brightness : array
        Logarithmic.
    """

    usable: Array
    fibres: Array
    spots: Array
    pooled_spots: Array
    brightness: Array


def measure_cues(profiles: Profiles, usable: Array) -> Cues:
    """Compute the cues from the features."""
    backend, features = backend_of(usable), profiles.features
    xp = backend.xp
    # Fine and coarse scales help, but grain dilutes the one and papillae's edges excite the other.
    anisotropy = sum(
        weight * features[f"gabor_{wavelength}_anisotropy"]
        for wavelength, weight in ((6, 0.7), (10, 1.0), (16, 0.3))
    )
    spots: Array = sum(
        features[f"gabor_{wavelength}_bright_blobs"] - features[f"gabor_{wavelength}_dark_blobs"]
        for wavelength in (10, 16)
    )
    spots = spots / 2
    pooled = backend.ndimage.gaussian_filter(spots, (2 / profiles.z_step, 1, 1), truncate=2.5)
    fibres = xp.sqrt(xp.maximum(anisotropy, 0))
    volumes = usable.astype(xp.float32), fibres, spots, pooled, profiles.log_brightness
    return Cues(*(volume.reshape(len(usable), -1) for volume in volumes))


def _fibre_threshold(cues: Cues) -> Array:
    """Return a level a little above that of the stack's own least fibrous slices."""
    xp = backend_of(cues.fibres).xp
    counts = cues.usable.sum(axis=1)
    levels = (cues.fibres * cues.usable).sum(axis=1) / xp.maximum(counts, 1)
    filled = counts >= 0.3 * counts.max()
    low = xp.sort(xp.where(filled, levels, xp.inf))[(0.15 * filled.sum()).astype(xp.int32)]
    high = (levels * filled).max()
    return low + xp.maximum((high - low) / 4, FIBRE_MARGIN)


def texture_evidence(cues: Cues, grid: DepthGrid) -> Array:
    """Favour a cut with cells above it, fibres below it, and a fall in brightness at it."""
    xp = backend_of(cues.fibres).xp
    cells = xp.maximum(xp.abs(cues.pooled_spots) - SPOT_MARGIN, 0)
    fibres = xp.clip(cues.fibres - _fibre_threshold(cues), -0.25, 0.25)
    dermal = ((FIBRE_WEIGHT * fibres - SPOT_WEIGHT * cells) * cues.usable).reshape(-1, *grid.tiles)
    # Filters see a mirror image past the field's edge, which fakes a direction.
    dermal[:, :: grid.tiles[0] - 1] *= 0.3
    dermal[:, 1:-1, :: grid.tiles[1] - 1] *= 0.3
    evidence = grid.below @ dermal.reshape(cues.usable.shape) * grid.slice_weight

    paired = cues.usable[1:] * cues.usable[:-1]
    fall = (cues.brightness[:-1] - cues.brightness[1:]) * paired
    fall -= fall.sum() / xp.maximum(paired.sum(), 1)  # Light is lost with depth everywhere.
    fall = xp.clip(fall, -0.1 * grid.z_step, 0.1 * grid.z_step) * paired
    spread = (grid.under[:, 1:] - grid.z_step / 2) ** 2 / (2.5**2 + grid.z_step**2 / 4)
    return evidence + FALL_WEIGHT * xp.exp(-xp.minimum(spread / 2, 30)) @ fall


def basal_evidence(cues: Cues, grid: DepthGrid) -> Array:
    """Favour the lower edge of a peak in brightness whose texture is that of pigmented cells."""
    backend = backend_of(cues.brightness)
    xp = backend.xp
    span = 2 * max(round(1.5 * BASAL_LAYER_UM / grid.z_step), 1) + 1
    baseline = backend.ndimage.grey_opening(cues.brightness, size=(span, 1), mode="nearest")
    pigmented = xp.clip(cues.pooled_spots / (2 * SPOT_MARGIN), 0, 1)
    peaks = xp.minimum(cues.brightness - baseline, 0.5) * pigmented * cues.usable
    near = xp.clip((BASAL_LAYER_UM - xp.abs(grid.under)) / OPTICAL_SECTION_UM + 0.5, 0, 1)
    edge = xp.clip(-2 * grid.under / OPTICAL_SECTION_UM, -1, 1) * near
    return BASAL_WEIGHT * grid.slice_weight * edge @ peaks


def spots_under(belief: Array, cues: Cues, grid: DepthGrid) -> Array:
    """Return the mean of `Cues.spots` just under the surface, about each tile; ``(rows, cols)``."""
    backend = backend_of(belief)
    xp = backend.xp
    band = ((grid.under > 0) & (grid.under < 1.5 * BASAL_LAYER_UM)).astype(xp.float32)
    weight = (band.T @ belief) * cues.usable
    spots, seen = (
        backend.ndimage.gaussian_filter(values.sum(axis=0).reshape(grid.tiles), 1.2)
        for values in (weight * cues.spots, weight)
    )
    return spots / (seen + 0.1)
