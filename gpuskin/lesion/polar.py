"""Zhou's segmentation: clustering by colour and distance from the centre."""

import itertools
from dataclasses import dataclass

import numpy as np

from gpuskin import ops
from gpuskin.backend import Array, backend_of, to_host
from gpuskin.lesion.parameters import BoundaryTerms, PolarParameters
from gpuskin.lesion.preprocess import Prepared
from gpuskin.lesion.regions import centrality, main_region, positions, without_bridges
from gpuskin.lesion.textons import texture_gradient
from gpuskin.lesion.views import stretch

# k-means on the 30 cluster centres is restarted this often. One run would depend on its seed, so
# that a reduced copy of a photograph could get another mask.
RESTARTS = 10


@dataclass(frozen=True)
class SuperRegions:
    """The super-regions of an image, and what lies between them.

    Attributes
    ----------
    labels : array of int, (y, x)
        Outside the field it is the number of regions.
    areas, radii, blues : ndarray, (regions,)
        Each one's share of the field, its mean distance from the centre, and its mean blue.
    distances : ndarray, (regions, regions)
        The earth mover's distance between their colours, in L*a*b* units.
    borders, edges : ndarray, (regions, regions)
        The length of their common border in pixels, and the texture gradient summed along it.
    """

    labels: Array
    areas: np.ndarray
    radii: np.ndarray
    blues: np.ndarray
    distances: np.ndarray
    borders: np.ndarray
    edges: np.ndarray


def _border_sums(labels: Array, values: Array, count: int) -> np.ndarray:
    """Sum `values` over the pairs of adjacent pixels, by the two labels of each pair."""
    xp = backend_of(labels).xp
    pairs = [(np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])]
    keys = xp.concatenate([(labels[a] * (count + 1) + labels[b]).ravel() for a, b in pairs])
    means = xp.concatenate([(values[a] + values[b]).ravel() / 2 for a, b in pairs])
    sums = to_host(xp.bincount(keys, weights=means, minlength=(count + 1) ** 2))
    table = sums.reshape(count + 1, count + 1)[:count, :count]
    return table + table.T


def _second_round(centres: np.ndarray, count: int) -> np.ndarray:
    """Return each cluster's super-region, from the tightest of several runs of k-means++."""
    runs = (ops.kmeans(centres, min(count, len(centres)), seed) for seed in range(RESTARTS))
    return min(runs, key=lambda run: np.square(centres - run[1][run[0]]).sum())[0]


def super_regions(prepared: Prepared, parameters: PolarParameters) -> SuperRegions:
    """Cluster the field's pixels twice, and measure the colour and texture between the results."""
    from scipy.stats import wasserstein_distance_nd

    field, lab = prepared.field, prepared.lab()
    backend = backend_of(field)
    xp = backend.xp
    radius = xp.linalg.norm(positions(field), axis=2, keepdims=True)
    clusters, centres = ops.kmeans(
        xp.concatenate([lab, parameters.radius_weight * radius], 2)[field], parameters.clusters
    )
    shares = to_host(xp.bincount(clusters)) / len(clusters)
    centres = to_host(centres)[: len(shares)].astype(float)  # Empty clusters come last.
    region_of = _second_round(centres, parameters.super_regions)
    count = int(region_of.max()) + 1
    labels = xp.full(field.shape, count, xp.int64)
    labels[field] = backend.put(region_of)[clusters]

    colours, cluster_radii = centres[:, :3], centres[:, 3]
    distances = np.zeros((count, count))
    for a, b in itertools.combinations(range(count), 2):
        one, other = region_of == a, region_of == b
        distances[a, b] = distances[b, a] = wasserstein_distance_nd(
            colours[one], colours[other], shares[one], shares[other]
        )

    height, width = field.shape
    half = stretch(lab[..., 0], (0, 0, height, width), (height // 2, width // 2))
    gradient = stretch(texture_gradient(half), (0, 0, height // 2, width // 2), field.shape)
    areas = np.bincount(region_of, shares)
    radii = np.bincount(region_of, shares * cluster_radii) / areas
    blue_sums = xp.bincount(labels[field], weights=prepared.image[..., 2][field].astype(xp.float32))
    blues = to_host(blue_sums) / (areas * len(clusters))
    borders, edges = (
        _border_sums(labels, one, count) for one in (xp.ones_like(gradient), gradient)
    )
    return SuperRegions(labels, areas, radii, blues, distances, borders, edges)


def boundary_terms(regions: SuperRegions, inside: np.ndarray) -> BoundaryTerms:
    """Measure the boundary around the super-regions that ``bool (regions,)`` `inside` marks."""
    lesion, skin = regions.areas * inside, regions.areas * ~inside
    balance, length = lesion.sum() * skin.sum(), max(inside @ regions.borders @ ~inside, 1)
    skin_minus_lesion = skin / skin.sum() - lesion / lesion.sum()
    return BoundaryTerms(
        colour=lesion @ regions.distances @ skin / balance,
        texture=inside @ regions.edges @ ~inside / length,
        balance=balance,
        centring=max(skin_minus_lesion @ regions.radii, 0),
        pigment=max(skin_minus_lesion @ regions.blues, 0),
        length=length / lesion.sum() ** 0.5,
    )


def splits(regions: SuperRegions) -> np.ndarray:
    """Return ``bool (splits, regions)``: each way to call some regions lesion, but not all."""
    return np.array(list(itertools.product((False, True), repeat=len(regions.areas))))[1:-1]


def region_inside(regions: SuperRegions, inside: np.ndarray, field: Array) -> Array:
    """Return ``bool (y, x)``: the main part of the super-regions that `inside` marks."""
    lesion = backend_of(field).put(np.append(inside, False))[regions.labels]
    return main_region(without_bridges(lesion), centrality(field) ** 2)


def polar_region(prepared: Prepared, parameters: PolarParameters) -> Array:
    """Return the lesion as ``bool (y, x)``: the union of super-regions with the best boundary."""
    regions = super_regions(prepared, parameters)
    inside = max(
        splits(regions),
        key=lambda split: np.power(boundary_terms(regions, split), parameters.powers).prod(),
        default=np.zeros(1, bool),
    )
    return region_inside(regions, inside, prepared.field)
