"""Dermal papillae, as the peaks of the junction. On the host."""

import numpy as np
from scipy import ndimage

# A peak is a papilla if it stands this far above the saddle that joins it to a higher one.
LEAST_PROMINENCE_UM = 5.0
PAPILLA = np.dtype(
    [
        ("y", int),
        ("x", int),
        ("depth_um", float),
        ("height_um", float),
        ("diameter_um", float),
        ("prominence_um", float),
        ("cut", bool),
    ]
)


def find_papillae(
    height: np.ndarray,
    known: np.ndarray,
    spacing: float,
    least: float = LEAST_PROMINENCE_UM,
) -> np.ndarray:
    """Return a `PAPILLA` for each prominent peak whose summit is `known`.

    Parameters
    ----------
    height : ndarray, (y, x)
        The junction's height above any level, µm. It is finite everywhere.
    known : ndarray of bool, (y, x)
        False where `height` only bridges a gap.
    spacing : float
        Of the samples, µm.
    least : float
        The prominence that a peak needs, µm.

    Returns
    -------
    ndarray of PAPILLA
        ``y`` and ``x`` count samples, and ``depth_um`` is left for the caller.
    """
    summits, basins = _basins(height)
    prominences, owners = _prominences(height, summits, basins, least)
    territories = owners[basins] + 1
    # The ridges around a papilla are where its territory meets another's.
    ridges = ndimage.maximum_filter(territories, 3) > ndimage.minimum_filter(territories, 3)
    edge = ndimage.binary_dilation(~known, border_value=1)
    rows = []
    for peak, box in enumerate(ndimage.find_objects(territories)):
        if box is None or prominences[peak] < least or not known.flat[summits[peak]]:
            continue
        y, x = np.unravel_index(summits[peak], height.shape)
        own, local = territories[box] == peak + 1, height[box]
        around = local[own & ridges[box] & known[box]]
        foot = np.median(around) if around.size else local[own].min()
        summit = y - box[0].start, x - box[1].start
        pieces, _ = ndimage.label(own & (local >= (height[y, x] + foot) / 2), np.ones((3, 3)))
        cap = pieces == pieces[summit]
        cut = (cap & edge[box]).any()
        width = spacing * _width(cap, summit, edge[box])
        rows.append((y, x, np.nan, height[y, x] - foot, width, prominences[peak], cut))
    return np.array(rows, PAPILLA)


def _basins(height: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the summits' flat indices, and the number of the one that each sample climbs to."""
    rows, columns = height.shape
    padded = np.pad(height, 1, constant_values=-np.inf)
    moves = [(down, across) for down in range(3) for across in range(3)]
    around = np.stack([padded[y : y + rows, x : x + columns] for y, x in moves])
    steps = np.array([(y - 1) * columns + x - 1 for y, x in moves])
    # Of equal samples the first wins, so a plateau has no loops.
    uphill = np.arange(height.size) + steps[around.argmax(axis=0).ravel()]
    while not np.array_equal(further := uphill[uphill], uphill):
        uphill = further
    is_summit = uphill == np.arange(height.size)
    return np.flatnonzero(is_summit), (np.cumsum(is_summit) - 1)[uphill].reshape(height.shape)


def _prominences(
    height: np.ndarray, summits: np.ndarray, basins: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each summit's prominence, and the prominent summit on whose flank it lies.

    As a flood recedes, islands join at their saddles, and the lower one's prominence is settled.
    """
    sides = (np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])
    crossings = []
    for one, other in sides:
        border = basins[one] != basins[other]
        level = np.minimum(height[one], height[other])
        crossings.append((level[border], basins[one][border], basins[other][border]))
    levels, first, second = map(np.concatenate, zip(*crossings, strict=True))
    order = np.argsort(-levels, kind="stable")
    _, highest = np.unique((first * len(summits) + second)[order], return_index=True)
    saddles = order[np.sort(highest)]

    tops = height.ravel()[summits]
    prominences = tops - height.min()
    islands, owners = np.arange(len(summits)), np.arange(len(summits))
    for level, one, other in zip(levels[saddles], first[saddles], second[saddles], strict=True):
        if islands[one] == islands[other]:
            continue
        low, high = (one, other) if tops[islands[one]] < tops[islands[other]] else (other, one)
        peak = islands[low]
        prominences[peak] = tops[peak] - level
        islands[islands == peak] = islands[high]
        if prominences[peak] < least:
            owners[owners == peak] = owners[high]
    return prominences, owners


def _width(cap: np.ndarray, summit: tuple[np.intp, np.intp], edge: np.ndarray) -> float:
    """Return the diameter, in samples, of a circle as large as a `cap` that `edge` may cut."""
    diameter = 2 * np.sqrt(cap.sum() / np.pi)
    outline = np.argwhere(cap & ~ndimage.binary_erosion(cap) & ~edge)
    if (cap & edge).any() and len(outline):
        # Its area is too small, but what is left of its outline still gives its radius.
        diameter = max(diameter, 2 * np.hypot(*(outline - summit).T).mean() + 1)
    return float(diameter)
