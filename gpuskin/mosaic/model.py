"""Texture clusters that are fitted once, to any number of mosaics, and applied to each."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import median_low
from typing import Any, get_args

import numpy as np

from gpuskin import ops
from gpuskin.backend import Array, backend_for, to_host
from gpuskin.choices import TextureMethod
from gpuskin.errors import InputError, UsageError
from gpuskin.mosaic.descriptors import (
    NAMES,
    SHAPES,
    Descriptors,
    Scaling,
    coordinates,
    principal_axes,
)
from gpuskin.mosaic.features import Cells
from gpuskin.mosaic.parameters import TextureParameters

METHODS: tuple[TextureMethod, ...] = get_args(TextureMethod)
CLUSTERS, MAX_CLUSTERS = 12, 100
# The cells that are fitted, over all mosaics. Their descriptors take 22 MB.
MAX_FITTED_CELLS = 2**17
MAX_PROTOTYPES = 2**13
# The features' scales are in pixels. A field of 1000 px and one of 1024 still count as alike.
PIXEL_SIZE_TOLERANCE = 0.05
# A model's `reach` is the distance to a prototype within which this share of its cells lie.
USUAL_SHARE = 0.99


@dataclass(frozen=True, kw_only=True)
class TextureModel:
    """One set of texture clusters. A cell gets the label of its nearest prototype.

    Attributes
    ----------
    method : {"kmeans", "hdbscan"}
    pixel_size : float
        Of the mosaics, µm.
    cell : int
        A cell's side, px.
    scaling : Scaling
    axes : ndarray, (descriptors, components)
    prototypes : ndarray, (m, components)
        The centres of k-means, or a sample of the cells that HDBSCAN labelled.
    labels : ndarray of uint8, (m,)
        From 1, the largest cluster. 0 is for what HDBSCAN leaves out.
    profiles : ndarray, (clusters, descriptors)
        Each cluster's mean standard scores.
    reach : float
        Nearly all the fitted cells lie this near a prototype. HDBSCAN has no need of it.
    """

    method: TextureMethod
    pixel_size: float
    cell: int
    scaling: Scaling
    axes: np.ndarray
    prototypes: np.ndarray
    labels: np.ndarray
    profiles: np.ndarray
    reach: float

    def assign(self, cells: Descriptors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each cell's label, its coordinates, and whether it is unlike any fitted cell."""
        from scipy.spatial import KDTree

        points = coordinates(self.scaling.scores(cells), self.axes)
        distances, nearest = KDTree(self.prototypes).query(points)
        return self.labels[nearest], points, distances > self.reach

    def to_dict(self) -> dict[str, Any]:
        """Return the model as it is stored."""
        return {
            "method": self.method,
            "pixel_size_um": self.pixel_size,
            "cell_px": self.cell,
            "descriptors": list(NAMES),
            "log_offsets": self.scaling.offsets.tolist(),
            "means": self.scaling.means.tolist(),
            "sds": self.scaling.sds.tolist(),
            "rim_predictor": self.scaling.rim_predictor.tolist(),
            "axes": self.axes.tolist(),
            "prototypes": self.prototypes.tolist(),
            "labels": self.labels.tolist(),
            "profiles": self.profiles.tolist(),
            "reach": self.reach if math.isfinite(self.reach) else None,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "TextureModel":
        """Return the model that `to_dict` stored, or raise an `InputError`."""
        size = len(NAMES)

        def array(key: str, *shape: int) -> np.ndarray:
            return np.asarray_chkfinite(stored[key], np.float32).reshape(shape)

        try:
            axes, profiles = array("axes", size, -1), array("profiles", -1, size)
            labels = np.array(stored["labels"], np.uint8)
            if tuple(stored["descriptors"]) != NAMES or labels.max() > len(profiles):
                raise ValueError
            return cls(
                method=METHODS[METHODS.index(stored["method"])],
                pixel_size=float(stored["pixel_size_um"]),
                cell=int(stored["cell_px"]),
                scaling=Scaling(
                    array("log_offsets", size - len(SHAPES)),
                    array("means", size),
                    array("sds", size),
                    array("rim_predictor", size, size),
                ),
                axes=axes,
                prototypes=array("prototypes", len(labels), axes.shape[1]),
                labels=labels,
                profiles=profiles,
                reach=float(stored["reach"] or math.inf),
            )
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError("is damaged; fit it again with `mosaic texture`") from error


def is_comparable(pixel_size: float, other: float) -> bool:
    """Tell whether textures at two pixel sizes can be compared."""
    return math.isclose(pixel_size, other, rel_tol=PIXEL_SIZE_TOLERANCE)


def check_comparable(pixel_size: float, usual: float) -> None:
    """Raise an `InputError` unless a mosaic can share clusters with those of the `usual` size."""
    if not is_comparable(pixel_size, usual):
        raise InputError(
            f"has pixels of {pixel_size:.3g} µm, but the clusters are for {usual:.3g} µm; textures"
            " compare only at one pixel size, so map it by itself"
        )


def check_clustering(method: str, clusters: int | None) -> None:
    """Raise `UsageError` unless `fit_texture` can take these settings."""
    if method not in METHODS:
        raise UsageError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if clusters is not None and method == "hdbscan":
        raise UsageError("HDBSCAN finds its own number of clusters; leave --clusters out")
    if clusters is not None and not 1 <= clusters <= MAX_CLUSTERS:
        raise UsageError(f"clusters must be 1 to {MAX_CLUSTERS}, not {clusters}")


def fit_texture(
    mosaics: Iterable[Cells],
    method: TextureMethod = "kmeans",
    clusters: int | None = None,
    device: str = "auto",
    *,
    parameters: TextureParameters | None = None,
) -> TextureModel:
    """Fit one set of clusters to the cells of all `mosaics`, in bounded memory.

    Parameters
    ----------
    mosaics : iterable of Cells
        From `measure_cells`, all at one pixel size. Only one is held at a time.
    method : {"kmeans", "hdbscan"}
    clusters : int, optional
        How many k-means makes; 12 by default. HDBSCAN finds its own number.
    device : {"auto", "cpu", "gpu"}
    parameters : TextureParameters, optional

    Returns
    -------
    TextureModel
        For `label_cells`, or as the `model` of `map_texture`.
    """
    check_clustering(method, clusters)
    parameters = parameters or TextureParameters()
    sample, pixel_sizes, sides = _sample(mosaics)
    if (count := len(sample.rim)) < max(clusters or 2, 2):
        raise InputError(f"has {count} cells that are not empty, too few to cluster")
    backend = backend_for(device, like=method, size=count)
    by_means = method == "kmeans"
    components = parameters.kmeans_components if by_means else parameters.hdbscan_components
    with backend.active():
        scaling = Scaling.fit(sample)
        scores = scaling.scores(sample)
        # Brightness is relative to each mosaic's own median, so it is used only within one mosaic.
        axes = principal_axes(scores, components, with_levels=len(sides) == 1)
        points = coordinates(scores, axes)
        if by_means:
            fitted = ops.kmeans(backend.put(points), min(clusters or CLUSTERS, count))
            found, centres = map(to_host, fitted)
            prototypes, labels = centres[: found.max() + 1], np.arange(found.max() + 1)
            reach = np.quantile(np.linalg.norm(points - centres[found], axis=1), USUAL_SHARE)
        else:
            found = prominent_clusters(backend.put(points), parameters)
            rows = np.random.default_rng(0).permutation(count)[:MAX_PROTOTYPES]
            prototypes, labels, reach = points[rows], found[rows], math.inf
    profiles = [scores[found == label].mean(axis=0) for label in range(found.max() + 1)]
    return TextureModel(
        method=method,
        pixel_size=median_low(pixel_sizes),
        cell=median_low(sides),
        scaling=scaling,
        axes=axes,
        prototypes=prototypes,
        labels=(labels + 1).astype(np.uint8),
        profiles=np.array(profiles, np.float32).reshape(-1, len(NAMES)),
        reach=float(reach),
    )


def _sample(mosaics: Iterable[Cells]) -> tuple[Descriptors, list[float], list[int]]:
    """Return up to an equal number of each mosaic's cells, and their pixel sizes and sides."""
    random = np.random.default_rng(0)
    parts: list[Descriptors] = []
    pixel_sizes: list[float] = []
    sides: list[int] = []

    def thinned(part: Descriptors) -> Descriptors:
        most = max(MAX_FITTED_CELLS // len(sides), 1)
        return part.of_rows(np.sort(random.permutation(len(part.rim))[:most]))

    for cells in mosaics:
        pixel_sizes.append(cells.pixel_size)
        sides.append(cells.cell)
        parts.append(thinned(cells.descriptors))
        if sum(len(part.rim) for part in parts) > 2 * MAX_FITTED_CELLS:
            parts = list(map(thinned, parts))
    if not parts:
        raise UsageError("give at least one mosaic to fit clusters to")
    for pixel_size in pixel_sizes:
        check_comparable(pixel_size, median_low(pixel_sizes))
    values, rim = zip(*map(thinned, parts), strict=True)
    return Descriptors(np.concatenate(values), np.concatenate(rim)), pixel_sizes, sides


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
