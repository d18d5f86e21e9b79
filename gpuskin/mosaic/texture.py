"""Grouping a mosaic's cells by their texture."""

import re
from dataclasses import dataclass
from typing import get_args

import numpy as np
from scipy import ndimage

from gpuskin import ops
from gpuskin.backend import Array, backend_for, to_host
from gpuskin.choices import TextureMethod
from gpuskin.errors import InputError, UsageError, require_positive
from gpuskin.mosaic.descriptors import NAMES, principal_components, standard_scores
from gpuskin.mosaic.features import empty_cells, stream_features
from gpuskin.mosaic.parameters import TextureParameters
from gpuskin.ops.grey import as_images

METHODS: tuple[TextureMethod, ...] = get_args(TextureMethod)
CELL_UM = 25.0
MIN_CELL_PIXELS, MAX_CELL_PIXELS = 16, 512
MAX_CELLS = 2**19
CLUSTERS, MAX_CLUSTERS = 12, 100
TYPICAL_CELLS, DISTINGUISHING_FEATURES = 6, 4


@dataclass(frozen=True)
class Cluster:
    """One texture.

    Attributes
    ----------
    label : int
        Its value in `TextureMap.clusters`.
    area : float
        µm².
    distinguishing : dict
        Features, and how many SDs the cluster's mean lies above that of all cells.
    typical : ndarray of int, (k, 2)
        Row and column of the cells nearest its centre.
    """

    label: int
    area: float
    distinguishing: dict[str, float]
    typical: np.ndarray


@dataclass(frozen=True)
class TextureMap:
    """The texture of each square cell, from the image's top left corner; on the host.

    Attributes
    ----------
    features : ndarray of float32, (features, rows, cols)
        In the order of `ops.FEATURE_NAMES`; NaN in empty cells.
    clusters : ndarray of uint8, (rows, cols)
        From 1, the largest. 0 is an empty cell, or one that HDBSCAN leaves out.
    described : tuple of Cluster
    areas : ndarray, (rows, cols)
        Each cell's area within the image, µm²; 0 if it is empty.
    cell : int
        A cell's side, px.
    pixel_size : float
        Of the image, µm.
    """

    features: np.ndarray
    clusters: np.ndarray
    described: tuple[Cluster, ...]
    areas: np.ndarray
    cell: int
    pixel_size: float


def map_texture(
    image: Array,
    pixel_size: float,
    method: TextureMethod = "kmeans",
    clusters: int | None = None,
    cell_size: float = CELL_UM,
    device: str = "auto",
    *,
    parameters: TextureParameters | None = None,
) -> TextureMap:
    """Measure the texture all over a large image, and group alike cells.

    Parameters
    ----------
    image : array, (y, x)
        Types other than ``uint8`` pass through `gpuskin.ops.to_uint8`.
    pixel_size : float
        µm.
    method : {"kmeans", "hdbscan"}
    clusters : int, optional
        How many k-means makes; 12 by default. HDBSCAN finds its own number.
    cell_size : float
        A cell's side in µm. It is rounded to whole pixels, and to at least 16.
    device : {"auto", "cpu", "gpu"}
    parameters : TextureParameters, optional

    Returns
    -------
    TextureMap
    """
    check_clustering(method, clusters)
    require_positive(pixel_size=pixel_size, cell_size=cell_size)
    backend, parameters = backend_for(device, image), parameters or TextureParameters()
    image = to_host(as_images(image, 2))
    cell = _cell_pixels(image.shape, cell_size / pixel_size)
    image = eight_bits(image)
    with backend.active():
        features = stream_features(backend, image, cell)
        moments = (features[ops.FEATURE_NAMES.index(f"moment_{n}")] for n in ("mean", "variance"))
        filled = ~empty_cells(image, cell, *moments)
        if filled.sum() < max(clusters or 2, 2):
            raise InputError(f"has {filled.sum()} cells that are not empty, too few to cluster")
        rim = ndimage.binary_dilation(~filled, np.ones((3, 3)))
        scores = standard_scores(backend, features, filled, rim)
        if method == "kmeans":
            points = principal_components(scores, parameters.kmeans_components)
            found = ops.kmeans(points, min(clusters or CLUSTERS, len(points)))[0]
        else:
            points = principal_components(scores, parameters.hdbscan_components)
            found = prominent_clusters(points, parameters)
        labels = np.zeros(filled.shape, np.uint8)
        labels[filled] = to_host(found) + 1
    features[:, ~filled] = np.nan
    sides = (np.minimum(size - np.arange(0, size, cell), cell) for size in image.shape)
    areas = np.outer(*sides) * pixel_size**2 * filled
    described = _describe(labels, areas, rim, to_host(scores), to_host(points))
    return TextureMap(features, labels, described, areas, cell, pixel_size)


def prominent_clusters(points: Array, parameters: TextureParameters) -> np.ndarray:
    """Label ``(n, d)`` points by those of HDBSCAN's clusters that stand out; -1 for the rest."""
    neighbours = parameters.density_neighbours
    smallest = max(int(parameters.smallest_share * len(points)), neighbours)
    tree = ops.hdbscan_tree(points, smallest, neighbours)
    prominence = tree.prominence[tree.selected]
    kept = prominence >= parameters.min_prominence
    kept &= (prominence >= parameters.clear_prominence).any()
    # The last entry is read by the noise label, -1.
    return np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[to_host(tree.labels)]


def check_clustering(method: str, clusters: int | None) -> None:
    """Raise `UsageError` unless `map_texture` can take these settings."""
    if method not in METHODS:
        raise UsageError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if clusters is not None and method == "hdbscan":
        raise UsageError("HDBSCAN finds its own number of clusters; leave --clusters out")
    if clusters is not None and not 1 <= clusters <= MAX_CLUSTERS:
        raise UsageError(f"clusters must be 1 to {MAX_CLUSTERS}, not {clusters}")


def eight_bits(image: np.ndarray) -> np.ndarray:
    """Apply `ops.to_uint8` to a large host image, with no temporary of its size."""
    if image.dtype == np.uint8:
        return image
    levels, result = ops.grey_range(image), np.empty(image.shape, np.uint8)
    for top in range(0, len(image), 256):
        result[top : top + 256] = ops.to_uint8(image[top : top + 256], levels)
    return result


def _cell_pixels(shape: tuple[int, ...], wanted: float) -> int:
    if wanted > MAX_CELL_PIXELS:
        raise InputError(
            f"a cell would be {wanted:.0f} px wide, past {MAX_CELL_PIXELS}; lower --cell-size"
        )
    cell = max(round(wanted), MIN_CELL_PIXELS)
    if min(shape) < cell:
        raise InputError(f"at {shape[1]}×{shape[0]} px, it is narrower than a cell of {cell} px")
    if shape[0] * shape[1] > MAX_CELLS * cell**2:
        raise InputError(f"holds more than {MAX_CELLS:,} cells of {cell} px; raise --cell-size")
    return cell


def _describe(
    labels: np.ndarray, areas: np.ndarray, rim: np.ndarray, scores: np.ndarray, points: np.ndarray
) -> tuple[Cluster, ...]:
    places, described = np.argwhere(areas > 0), []
    for label in np.unique(labels[labels > 0]).tolist():
        own = labels[areas > 0] == label
        means = scores[own].mean(axis=0)
        # Neighbouring rings and scales say the same thing, so each kind of feature is named once.
        kinds: dict[str, int] = {}
        for index in np.argsort(-np.abs(means), kind="stable").tolist():
            kinds.setdefault(re.sub("_[0-9]+| /.*", "", NAMES[index]), index)
        strongest = list(kinds.values())[:DISTINGUISHING_FEATURES]
        distances = np.square(points[own] - points[own].mean(axis=0)).sum(axis=1)
        typical = places[own][np.lexsort([distances, rim[areas > 0][own]])[:TYPICAL_CELLS]]
        distinguishing = {NAMES[index]: float(means[index]) for index in strongest}
        described.append(
            Cluster(label, float(areas[labels == label].sum()), distinguishing, typical)
        )
    return tuple(described)
