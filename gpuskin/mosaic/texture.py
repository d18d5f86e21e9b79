"""Grouping a mosaic's cells by their texture."""

from dataclasses import dataclass

import numpy as np

from gpuskin.backend import Array
from gpuskin.choices import TextureMethod
from gpuskin.errors import InputError
from gpuskin.mosaic.features import CELL_UM, Cells, measure_cells
from gpuskin.mosaic.model import (
    PIXEL_SIZE_TOLERANCE,
    TextureModel,
    check_clustering,
    check_comparable,
    fit_texture,
)
from gpuskin.mosaic.parameters import TextureParameters
from gpuskin.mosaic.wording import distinguishing_features, in_words

TYPICAL_CELLS = 6


@dataclass(frozen=True)
class Cluster:
    """One texture.

    Attributes
    ----------
    label : int
        Its value in `TextureMap.clusters`.
    area : float
        µm². It is 0 if only other mosaics have this texture.
    distinguishing : dict
        Features, and how many SDs the cluster's mean lies above that of all fitted cells.
    typical : ndarray of int, (k, 2)
        Row and column of the cells nearest its centre.
    description : str
        How it differs from the other fitted cells, in plain words.
    """

    label: int
    area: float
    distinguishing: dict[str, float]
    typical: np.ndarray
    description: str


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
    model : TextureModel
        The clusters, to apply to other mosaics.
    unlike_share : float
        Of the cells, those far from every k-means cluster. It is 0.01 in the fitted cells.
    """

    features: np.ndarray
    clusters: np.ndarray
    described: tuple[Cluster, ...]
    areas: np.ndarray
    cell: int
    pixel_size: float
    model: TextureModel
    unlike_share: float


def map_texture(
    image: Array,
    pixel_size: float,
    method: TextureMethod = "kmeans",
    clusters: int | None = None,
    cell_size: float = CELL_UM,
    device: str = "auto",
    *,
    model: TextureModel | None = None,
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
    model : TextureModel, optional
        Clusters to apply, in place of fitting any. It also sets the cell's size.
    parameters : TextureParameters, optional

    Returns
    -------
    TextureMap
    """
    check_clustering(method, clusters)
    if model:
        check_comparable(pixel_size, model.pixel_size)
    cells = measure_cells(
        image, pixel_size, model.cell * pixel_size if model else cell_size, device
    )
    model = model or fit_texture([cells], method, clusters, device, parameters=parameters)
    return label_cells(cells, model)


def label_cells(cells: Cells, model: TextureModel) -> TextureMap:
    """Give each of a mosaic's cells one of a model's clusters.

    Parameters
    ----------
    cells : Cells
        From `measure_cells`.
    model : TextureModel
        From `fit_texture` or `gpuskin.load_model`.

    Returns
    -------
    TextureMap
    """
    check_comparable(cells.pixel_size, model.pixel_size)
    if abs(cells.cell - model.cell) > 1 + PIXEL_SIZE_TOLERANCE * model.cell:
        raise InputError(
            f"has cells of {cells.cell} px, but the clusters are for {model.cell} px; measure all"
            " mosaics with one cell size"
        )
    areas, descriptors = cells.areas, cells.descriptors
    filled = areas > 0
    found, points, unlike = model.assign(descriptors)
    labels = np.zeros(areas.shape, np.uint8)
    labels[filled] = found
    places, described = np.argwhere(filled), []
    for label, profile in enumerate(model.profiles, 1):
        own = found == label
        centre = model.prototypes[model.labels == label].mean(axis=0)
        distances = np.square(points[own] - centre).sum(axis=1)
        typical = places[own][np.lexsort([distances, descriptors.rim[own]])[:TYPICAL_CELLS]]
        area, words = float(areas[labels == label].sum()), in_words(profile, model)
        described.append(Cluster(label, area, distinguishing_features(profile), typical, words))
    return TextureMap(
        features=cells.features,
        clusters=labels,
        described=tuple(described),
        areas=areas,
        cell=cells.cell,
        pixel_size=cells.pixel_size,
        model=model,
        unlike_share=float(unlike.mean()),
    )
