"""What a reader needs to check the layers' measures: profiles in depth, and a patch of each."""

import numpy as np
from scipy import ndimage

from gpuskin.backend import Array, to_host
from gpuskin.rcm.layers.collagen import Textures
from gpuskin.rcm.layers.flattening import Volume, offsets_of, sample_planes
from gpuskin.rcm.layers.pigment import KNOTS_UM
from gpuskin.rcm.result import DEJResult

COLUMNS = "distance_um", "coverage", "mean_grey", "brightness", "contrast", "coherence", "alignment"
PROFILE = np.dtype([(name, float) for name in COLUMNS])
GREY_SAMPLES_UM = 6.0
PATCH_UM = 150.0
# A patch is cut where at least this share of it lies in its layer.
LEAST_PATCH_SHARE = 0.2


def profile_table(
    textures: Textures, brightness: np.ndarray, stack: Array, result: DEJResult
) -> np.ndarray:
    """Return a `PROFILE` row for each plane that was measured. `brightness` is at `KNOTS_UM`."""
    table = np.zeros(len(textures.distances), PROFILE)
    table["distance_um"] = textures.distances
    table["coverage"] = textures.area / (result.dej.size * result.pixel_size**2)
    table["mean_grey"] = _mean_grey(stack, result, textures.distances)
    table["brightness"] = np.interp(textures.distances, KNOTS_UM, brightness, np.nan, np.nan)
    for name in ("contrast", "coherence", "alignment"):
        table[name] = getattr(textures, name)
    return table


def _mean_grey(stack: Array, result: DEJResult, distances: np.ndarray) -> np.ndarray:
    """Return the recorded grey at `distances` below the trusted junction, from a grid of pixels."""
    step = max(round(GREY_SAMPLES_UM / result.pixel_size), 1)
    junction = np.where(result.trusted, result.dej, np.nan)[::step, ::step] / result.z_step
    offsets = offsets_of(distances, result.z_step)
    grey = to_host(sample_planes(stack[:, ::step, ::step], result.shifts / step, junction, offsets))
    counts = np.count_nonzero(grey, axis=(1, 2))
    return grey.sum(axis=(1, 2)) / np.where(counts, counts, np.nan)


def typical_patch(
    stack: Array, result: DEJResult, volume: Volume, depth: np.ndarray
) -> np.ndarray | None:
    """Return a square of `stack` along a layer, or None if the stack shows too little of it.

    `depth` is the layer's, in µm on the pixels of `volume`, and NaN where it was not measured. The
    square lies where most of it was measured, and then nearest to the middle of the field. What
    it shows plays no part in the choice.
    """
    inside = (depth >= 0) & (depth <= (len(stack) - 1) * result.z_step)
    side = min(round(PATCH_UM / volume.pixel), *depth.shape)
    share = ndimage.uniform_filter(inside.astype(np.float32), side, mode="constant")
    if share.max() < LEAST_PATCH_SHARE:
        return None
    best = np.argwhere(share >= 0.98 * share.max())
    centre = best[np.abs(best - np.divide(depth.shape, 2)).sum(axis=1).argmin()]
    corner = np.clip(centre - side // 2, 0, np.subtract(depth.shape, side))
    square = depth[corner[0] : corner[0] + side, corner[1] : corner[1] + side]
    samples = (np.arange(int(side * volume.scale)) / volume.scale).astype(int)
    surface = square[np.ix_(samples, samples)] / result.z_step
    origins = result.shifts + np.floor(corner * volume.scale)
    return to_host(sample_planes(stack, origins, surface, range(1)))[0]
