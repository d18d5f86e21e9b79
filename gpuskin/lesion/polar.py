"""Zhou's segmentation: clustering by colour and distance from the centre."""

import itertools
from dataclasses import dataclass

import numpy as np

from gpuskin import ops
from gpuskin.backend import Array, backend_of, to_host
from gpuskin.lesion.preprocess import Prepared
from gpuskin.lesion.regions import bounding_box, centrality, main_region
from gpuskin.lesion.textons import texture_gradient
from gpuskin.lesion.views import stretch

CLUSTERS, SUPER_REGIONS = 30, 6
# On 30 points a single run depends on its seed, and a reduced copy would get another mask.
RESTARTS = 10
# L*a*b* units for the distance from the field's centre to its corner.
RADIUS_WEIGHT = 15.0
# A boundary's merit is the product of its `boundary_terms`, raised to these powers.
EXPONENTS = (1.0, 0.5, 0.75, 2.0)


@dataclass(frozen=True)
class SuperRegions:
    """The super-regions of an image, and what lies between them.

    Attributes
    ----------
    labels : array of int, (y, x)
        Outside the field it is the number of regions.
    areas, radii : ndarray, (regions,)
        Each one's share of the field, and its mean distance from the centre.
    distances : ndarray, (regions, regions)
        The earth mover's distance between their colours, in L*a*b* units.
    borders, edges : ndarray, (regions, regions)
        The length of their common border in pixels, and the texture gradient summed along it.
    """

    labels: Array
    areas: np.ndarray
    radii: np.ndarray
    distances: np.ndarray
    borders: np.ndarray
    edges: np.ndarray


def positions(field: Array) -> Array:
    """Return ``float32 (y, x, 2)`` offsets from the field's centre, of length 1 at its corner."""
    top, left, bottom, right = bounding_box(field)
    centre = np.array([top + bottom, left + right]) / 2
    offsets = np.moveaxis(np.indices(field.shape) + 0.5, 0, 2) - centre
    offsets /= np.hypot(bottom - top, right - left) / 2
    return backend_of(field).put(offsets.astype(np.float32))


def earth_movers_distance(
    colours: np.ndarray, weights: np.ndarray, other_colours: np.ndarray, other_weights: np.ndarray
) -> float:
    """Return the least mean distance that turns one weighted set of ``(n, 3)`` into the other."""
    from scipy.optimize import linprog

    costs = np.linalg.norm(colours[:, None] - other_colours, axis=2)
    sources, targets = costs.shape
    sums = np.vstack([np.repeat(np.eye(sources), targets, 1), np.tile(np.eye(targets), sources)])
    shares = np.concatenate([weights / weights.sum(), other_weights / other_weights.sum()])
    return float(linprog(costs.ravel(), A_eq=sums[:-1], b_eq=shares[:-1]).fun)


def _border_sums(labels: Array, values: Array, count: int) -> np.ndarray:
    """Sum `values` over the pairs of adjacent pixels, by the two labels of each pair."""
    xp = backend_of(labels).xp
    pairs = [(np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])]
    keys = xp.concatenate([(labels[a] * (count + 1) + labels[b]).ravel() for a, b in pairs])
    means = xp.concatenate([(values[a] + values[b]).ravel() / 2 for a, b in pairs])
    sums = to_host(xp.bincount(keys, weights=means, minlength=(count + 1) ** 2))
    table = sums.reshape(count + 1, count + 1)[:count, :count]
    return table + table.T


def _second_round(centres: np.ndarray) -> np.ndarray:
    """Return each cluster's super-region, from the tightest of several runs of k-means++."""
    runs = (ops.kmeans(centres, min(SUPER_REGIONS, len(centres)), seed) for seed in range(RESTARTS))
    return min(runs, key=lambda run: np.square(centres - run[1][run[0]]).sum())[0]


def super_regions(prepared: Prepared, radius_weight: float = RADIUS_WEIGHT) -> SuperRegions:
    """Cluster the field's pixels twice, and measure the colour and texture between the results."""
    field, lab = prepared.field, prepared.lab()
    backend = backend_of(field)
    xp = backend.xp
    radius = xp.linalg.norm(positions(field), axis=2, keepdims=True)
    clusters, centres = ops.kmeans(
        xp.concatenate([lab, radius_weight * radius], 2)[field], CLUSTERS
    )
    shares = to_host(xp.bincount(clusters)) / len(clusters)
    centres = to_host(centres)[: len(shares)].astype(float)  # Empty clusters come last.
    region_of = _second_round(centres)
    count = int(region_of.max()) + 1
    labels = xp.full(field.shape, count, xp.int64)
    labels[field] = backend.put(region_of)[clusters]

    signatures = [(centres[region_of == r, :3], shares[region_of == r]) for r in range(count)]
    distances = np.zeros((count, count))
    for a, b in itertools.combinations(range(count), 2):
        distances[a, b] = distances[b, a] = earth_movers_distance(*signatures[a], *signatures[b])

    height, width = field.shape
    half = stretch(lab[..., 0], (0, 0, height, width), (height // 2, width // 2))
    gradient = stretch(texture_gradient(half), (0, 0, height // 2, width // 2), field.shape)
    areas = np.bincount(region_of, shares)
    radii = np.bincount(region_of, shares * centres[:, 3]) / areas
    borders, edges = (
        _border_sums(labels, one, count) for one in (xp.ones_like(gradient), gradient)
    )
    return SuperRegions(labels, areas, radii, distances, borders, edges)


def boundary_terms(regions: SuperRegions, inside: np.ndarray) -> tuple[float, ...]:
    """Measure the boundary around the super-regions that ``bool (regions,)`` `inside` marks.

    Returns
    -------
    colour, texture, balance, centring : float
        The mean earth mover's distance between its sides, the mean texture gradient along it, the
        product of the sides' areas, and how much nearer to the centre the inside lies.
    """
    lesion, skin = regions.areas * inside, regions.areas * ~inside
    balance = lesion.sum() * skin.sum()
    return (
        lesion @ regions.distances @ skin / balance,
        inside @ regions.edges @ ~inside / max(inside @ regions.borders @ ~inside, 1),
        balance,
        max((skin / skin.sum() - lesion / lesion.sum()) @ regions.radii, 0),
    )


def splits(regions: SuperRegions) -> np.ndarray:
    """Return ``bool (splits, regions)``: each way to call some regions lesion, but not all."""
    return np.array(list(itertools.product((False, True), repeat=len(regions.areas))))[1:-1]


def region_inside(regions: SuperRegions, inside: np.ndarray, field: Array) -> Array:
    """Return ``bool (y, x)``: the main part of the super-regions that `inside` marks."""
    lesion = backend_of(field).put(np.append(inside, False))[regions.labels]
    return main_region(lesion, centrality(field))


def polar_region(prepared: Prepared) -> Array:
    """Return the lesion as ``bool (y, x)``: the union of super-regions with the best boundary."""
    regions = super_regions(prepared)
    inside = max(
        splits(regions),
        key=lambda split: np.power(boundary_terms(regions, split), EXPONENTS).prod(),
        default=np.zeros(1, bool),
    )
    return region_inside(regions, inside, prepared.field)
