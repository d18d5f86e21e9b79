"""Shading and gains, estimated from the tiles themselves. All sums here are of logarithms."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from gpuskin.backend import thread_map
from gpuskin.mosaic.matching import Matcher, facing
from gpuskin.mosaic.positions import differences
from gpuskin.mosaic.seams import Seams

# The shading is a polynomial of this degree, and is kept at this many points along a side.
DEGREE, NODES = 6, 33
# An overlap is cut into patches: fewer across it where they would be under 1/30 of a tile deep.
PATCHES_ALONG, PATCHES_ACROSS, PATCHES_IN_A_TILE = 12, 3, 30
USUAL_PERCENTILE = 75
# Abutted tiles are compared over this share of a tile to each side of the seam.
ABUTTED_BAND = 0.006
# Rounds of reweighting, and the SD of a patch's log ratio: at the start, and at the least.
ROUNDS, FIRST_NOISE, MIN_NOISE = 5, 0.05, 0.002
# A patch whose residual has this many SDs gets half its weight.
OUTLIER_SDS = 3
# Neighbouring patches err together, so each counts for a quarter.
PATCH_WEIGHT = 0.25
# For normal values, rounded: the SD over the median deviation, and the error of the median over
# that of the mean.
SD_PER_MAD, MEDIAN_ERROR = 1.5, 1.25
# A seam's residual, up to this in log level, is evened out over this share of a tile.
MAX_EVENED, FADE = 0.3, 0.25
# Added to a seam's count of nearby patches, so that its correction fades where it has none.
EVENING_PRIOR = 0.1
# Patches darker than this share of the usual level are mostly the detector's offset.
DARK = 0.1
_TERMS = np.array([(y, x) for y in range(DEGREE + 1) for x in range(DEGREE + 1 - y)][1:])


@dataclass(frozen=True)
class Levels:
    """How bright each tile was recorded.

    Attributes
    ----------
    gains : ndarray, (n,)
    shading : ndarray, (33, 33)
        The share of light at evenly spaced points from a tile's corner to corner.
    corrections : ndarray, (n, 33, 33)
        The factor that undoes both at those points, and evens out what is left at the seams.
    """

    gains: np.ndarray
    shading: np.ndarray
    corrections: np.ndarray

    @classmethod
    def unchanged(cls, count: int) -> "Levels":
        """Return levels that leave `count` tiles as they are."""
        return cls(np.ones(count), np.ones((NODES, NODES)), np.ones((count, NODES, NODES)))


@dataclass(frozen=True)
class _Patches:
    """Patches seen by two tiles: the seam, both means, and both places ``(k, 2, yx)``, 0 to 1."""

    seams: np.ndarray
    means: np.ndarray
    places: np.ndarray


def _basis(places: np.ndarray) -> np.ndarray:
    """Return each smooth term of the shading at ``(..., yx)`` places."""
    down, across = (legvander(2 * places[..., axis] - 1, DEGREE) for axis in (0, 1))
    return down[..., _TERMS[:, 0]] * across[..., _TERMS[:, 1]]


def _lattice(down: np.ndarray, across: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(down, across, indexing="ij"), axis=-1)


def estimate_levels(
    matcher: Matcher, seams: Seams, corners: np.ndarray, used: np.ndarray
) -> Levels:
    """Fit one shading and a gain for each tile, given the tiles' whole-pixel `corners`.

    Two sources are weighed by their own errors: what all tiles have in common, and the ratio of
    two tiles where they show the same skin.
    """
    count, parameters = len(corners), matcher.parameters
    if (~matcher.blank).sum() < 2:
        return Levels.unchanged(count)
    common, common_error, usual = _common_shading(matcher)
    registered = np.isin(seams.axes, seams.axes[used])
    compared = ~matcher.blank[seams.pairs].any(axis=1) & (used | ~registered)
    patches = _shared_patches(matcher.tiles, seams, corners, np.flatnonzero(compared), DARK * usual)
    ratios = np.log(patches.means[:, 1] / patches.means[:, 0])
    terms = _basis(patches.places[:, 1]) - _basis(patches.places[:, 0])
    links = differences(seams.pairs[patches.seams], count)
    weights = np.full(len(ratios), FIRST_NOISE**-2)
    allowed = np.full(len(_TERMS), parameters.shading_sd**2)
    gain_prior = sparse.eye_array(count) / parameters.gain_sd**2
    for _ in range(ROUNDS):
        weighted = links.T @ sparse.diags_array(weights)
        own = (terms.T * weights) @ terms + np.diag(1 / allowed + common_error**-2)
        mixed = sparse.csr_array(weighted @ terms)
        normal = sparse.block_array([[weighted @ links + gain_prior, mixed], [mixed.T, own]])
        target = [weighted @ ratios, terms.T @ (weights * ratios) + common / common_error**2]
        gains, shape = np.split(spsolve(normal.tocsc(), np.concatenate(target)), [count])
        residuals = ratios - links @ gains - terms @ shape
        noise = max(SD_PER_MAD * np.median(np.abs(residuals)), MIN_NOISE) if len(ratios) else 1
        weights = PATCH_WEIGHT / (noise**2 + (residuals / OUTLIER_SDS) ** 2)
        # A term that the data barely support shrinks to nothing, so clean tiles stay clean.
        allowed = shape**2 + 1e-10
    nodes = np.linspace(0, 1, NODES)
    shading = _basis(_lattice(nodes, nodes)) @ shape
    recorded = gains[:, None, None] + shading
    _even_out(recorded, seams, patches, np.clip(residuals, -MAX_EVENED, MAX_EVENED), used)
    return Levels(np.exp(gains), np.exp(shading), np.exp(-recorded))


def _common_shading(matcher: Matcher) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the median of the tiles' own smooth terms, its error, and the usual grey level."""
    cells = matcher.cells[~matcher.blank].astype(float)
    usual = float(np.percentile(cells, USUAL_PERCENTILE)) or float(cells.max())
    centres = [
        (np.arange(count) + 0.5) * share
        for count, share in zip(cells.shape[1:], matcher.cell_shares, strict=True)
    ]
    basis = _basis(_lattice(*centres)).reshape(cells[0].size, -1)
    logs = np.log(np.maximum(cells, DARK * usual)).reshape(len(cells), -1)
    fits = np.linalg.lstsq(np.column_stack([basis, np.ones(len(basis))]), logs.T)[0][:-1]
    common = np.median(fits, axis=1)
    sd = SD_PER_MAD * np.median(np.abs(fits - common[:, None]), axis=1)
    # A few tiles can agree on one term by accident, but not on all.
    sd = np.maximum(sd, np.median(sd))
    return common, np.maximum(MEDIAN_ERROR * sd / np.sqrt(len(cells) - 1), 1e-4), usual


def _shared_patches(
    tiles: np.ndarray, seams: Seams, corners: np.ndarray, chosen: np.ndarray, dark: float
) -> _Patches:
    def measure(seam: int) -> tuple[np.ndarray, ...]:
        axis, (first, second) = seams.axes[seam], seams.pairs[seam]
        view, turn = facing(tiles, axis), -1 if axis else 1
        size = np.array(view.shape[1:])
        offset = (corners[second] - corners[first])[::turn]
        offset[0] = min(offset[0], size[0] - max(round(ABUTTED_BAND * size[0]), 1))
        shared = np.maximum(size - np.abs(offset), 0)
        fitting = shared[0] * PATCHES_IN_A_TILE // size[0]
        counts = np.array([np.clip(fitting, 1, PATCHES_ACROSS), PATCHES_ALONG])
        patch = shared // counts
        if patch.min() == 0:
            return np.empty(0, int), np.empty((0, 2)), np.empty((0, 2, 2))
        centres = (np.indices(counts.tolist()).reshape(2, -1).T + 0.5) * patch
        bands = np.repeat(np.eye(counts[0], dtype=np.float32), patch[0], axis=1) / int(patch[0])
        means, places = [], []
        for tile, corner in ((first, np.maximum(offset, 0)), (second, np.maximum(-offset, 0))):
            (top, left), (bottom, right) = corner, corner + counts * patch
            pixels = view[tile, top:bottom, left:right].astype(np.float32)
            lines = bands @ pixels
            means.append(lines.reshape(-1, patch[1]).mean(axis=1))
            places.append(((corner + centres) / size)[:, ::turn])
        lit = np.minimum(*means) > dark
        return np.full(lit.sum(), seam), np.stack(means, 1)[lit], np.stack(places, 1)[lit]

    parts = [
        (np.empty(0, int), np.empty((0, 2)), np.empty((0, 2, 2))),
        *thread_map(measure, chosen),
    ]
    return _Patches(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _even_out(
    recorded: np.ndarray, seams: Seams, patches: _Patches, residuals: np.ndarray, used: np.ndarray
) -> None:
    """Give each tile half of what still differs across a seam, fading out into the tile."""
    nodes = np.linspace(0, 1, NODES)
    # A seam's patches follow each other.
    numbers, starts, owners = np.unique(patches.seams, return_index=True, return_inverse=True)
    if not len(numbers):
        return
    axes, kept = seams.axes[numbers], used[numbers]
    for side, sign in enumerate((-1, 1)):
        places = patches.places[:, side]
        across, along = np.where(axes[owners, None], places[:, ::-1], places).T
        near = np.exp(-(((nodes - along[:, None]) * PATCHES_ALONG) ** 2) / 2)
        profiles = np.add.reduceat(near * residuals[:, None], starts)
        profiles /= np.add.reduceat(near, starts) + EVENING_PRIOR
        middles = np.add.reduceat(across, starts) / np.bincount(owners)
        fades = ndimage.uniform_filter1d(
            np.clip(1 - sign * (nodes - middles[:, None]) / FADE, 0, 1), 3
        )
        changes = fades[:, :, None] * (sign * profiles[:, None] / 2)
        for axis in (0, 1):
            own = kept & (axes == axis)
            recorded[seams.pairs[numbers[own], side]] += facing(changes[own], axis)
