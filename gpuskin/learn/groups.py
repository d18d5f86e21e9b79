"""Finding rows that are copies of each other, and joining linked rows into groups.

A set of links is ``int (2, pairs)``: the two rows of each pair.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import coo_array, csgraph

# Two rows with this few distinct values, such as checklist scores, may be equal by chance.
COARSE_VALUES = 20
# Copies lie within this RMS distance in a set of up to 200 rows. In a larger set, unrelated rows
# come closer by chance, so the limit falls by this power of the number of rows. Both were chosen on
# ISIC 2017's training images, so that under 0.5% of images are linked to another.
COPY_DISTANCE, AT_ROWS, CROWDING = 0.36, 200, -0.09
# A feature's unit is twice this quantile of the gaps between sampled pairs of rows, which for
# normal data is about its SD. Unlike the SD, it is not inflated where two classes lie far apart.
GAP_QUANTILE, SAMPLED_PAIRS, MIN_UNIT = 0.3, 2000, 0.1


def first_with_same(names: Sequence[Hashable | None]) -> np.ndarray:
    """Link each row to the first that has the same name. None is linked to nothing."""
    first: dict[Hashable, int] = {}
    pairs = [(row, first.setdefault(one, row)) for row, one in enumerate(names) if one is not None]
    return np.array(pairs, int).reshape(-1, 2).T


def joined(count: int, links: Sequence[np.ndarray]) -> np.ndarray:
    """Return the group of each of `count` rows, where linked rows share a group."""
    pairs = np.hstack([np.empty((2, 0), int), *links])
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def identical_rows(values: np.ndarray) -> np.ndarray:
    """Link the rows of ``(n, features)`` that are the same, unless they could be so by chance."""
    comparable = np.nan_to_num(values, nan=np.inf) + 0.0  # NaN would differ from itself.
    fine = [np.unique(row).size > COARSE_VALUES for row in comparable]
    return first_with_same(
        [row.tobytes() if ok else None for row, ok in zip(comparable, fine, strict=True)]
    )


def copy_distance(rows: int) -> float:
    """Return the RMS distance of scaled features within which one of so many `rows` is a copy."""
    return COPY_DISTANCE * max(rows / AT_ROWS, 1) ** CROWDING


def similar_rows(values: np.ndarray) -> np.ndarray:
    """Link the rows of ``(n, features)`` that differ only as a photograph does from its copy.

    Rows with a NaN are linked to nothing.
    """
    from sklearn.neighbors import radius_neighbors_graph

    whole = np.flatnonzero(np.isfinite(values).all(axis=1))
    if len(whole) < 2:
        return np.empty((2, 0), int)
    centred = values[whole] - np.median(values[whole], axis=0)
    # The arcsinh damps outliers, so that one unstable feature cannot separate two copies.
    scaled = np.arcsinh(centred / (np.abs(centred).mean(axis=0) + 1e-9))
    random = np.random.default_rng(0)
    first = random.integers(len(whole), size=SAMPLED_PAIRS)
    second = (first + random.integers(1, len(whole), SAMPLED_PAIRS)) % len(whole)
    gaps = np.quantile(np.abs(scaled[first] - scaled[second]), GAP_QUANTILE, axis=0)
    scaled /= np.maximum(2 * gaps, MIN_UNIT)
    radius = copy_distance(len(whole)) * values.shape[1] ** 0.5
    return whole[np.array(radius_neighbors_graph(scaled, radius).nonzero())]
