"""Solving for all tiles' positions together."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from gpuskin.mosaic.layout import Layout
from gpuskin.mosaic.seams import Seams

# The weight of the usual step. It places unmatched tiles, and is too weak to move matched ones.
STEP_WEIGHT = 1e-7
# Weaker still: it only fixes the whole mosaic's place.
ANCHOR_WEIGHT = 1e-3 * STEP_WEIGHT
# Least absolute error, by reweighted least squares. A residual counts as at least this many px.
ROBUST_ROUNDS, MIN_RESIDUAL = 25, 0.05
# A seam is trusted half at this many times the median departure from the usual step.
SURPRISING_MEDIANS, MIN_TRUST = 3, 0.1
# A seam is dropped if its residual passes all of: this many px, this many of its own errors, and
# this many times this percentile of the residuals.
MIN_TOLERANCE_PIXELS, TOLERATED_ERRORS = 1.5, 3
TOLERATED_RESIDUALS, RESIDUAL_PERCENTILE = 4, 70
# A seam's predicted error counts the noise, but not the lens or the skin's movement.
LEAST_ERROR_PIXELS = 0.2


def differences(pairs: np.ndarray, count: int) -> sparse.csr_array:
    """Return the matrix that takes each pair's first tile from its second."""
    rows = np.repeat(np.arange(len(pairs)), 2)
    signs = np.tile([-1.0, 1.0], len(pairs))
    return sparse.csr_array((signs, (rows, pairs.ravel())), shape=(len(pairs), count))


def solve_positions(seams: Seams, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Place the tiles so that the seams which agree with each other fit best.

    Returns
    -------
    positions : ndarray, (n, 2)
        Top left corners in px, the least of each coordinate being 0.
    used : ndarray of bool, (m,)
        The seams that placed them.
    """
    count = len(layout.cells)
    links, steps = differences(seams.pairs, count), seams.steps[seams.axes]
    used = np.isfinite(seams.offsets[:, 0])
    # The unknowns are departures from the regular grid, which also holds tiles with no neighbour.
    measured = np.nan_to_num(seams.offsets - steps)
    anchor = ANCHOR_WEIGHT * sparse.eye_array(count)

    def solve(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        normal = links.T @ sparse.diags_array(weights + STEP_WEIGHT) @ links + anchor
        moves = spsolve(normal.tocsc(), links.T @ (weights[:, None] * measured))
        return moves, np.hypot(*(links @ moves - measured).T)

    moves = np.zeros((count, 2))
    if used.any():
        # Least absolute error leaves the whole of a loop's residual on its least trusted seam.
        surprise = np.hypot(*measured.T)
        surprise /= SURPRISING_MEDIANS * np.median(surprise[used]) + MIN_TOLERANCE_PIXELS
        errors = np.hypot(np.nan_to_num(seams.errors), LEAST_ERROR_PIXELS)
        quality = used * LEAST_ERROR_PIXELS / errors
        trust = quality * np.maximum(1 / (1 + surprise**2), MIN_TRUST)
        residual = np.ones(len(trust))
        for _ in range(ROBUST_ROUNDS):
            _, residual = solve(trust / np.maximum(residual, MIN_RESIDUAL))
        # That fit makes half of the residuals zero, so their median would understate the misfit.
        usual = np.percentile(residual[used], RESIDUAL_PERCENTILE)
        tolerance = max(MIN_TOLERANCE_PIXELS, TOLERATED_RESIDUALS * usual)
        used &= residual <= np.maximum(tolerance, TOLERATED_ERRORS * errors)
        moves, _ = solve(used * quality**2)
    positions = layout.cells @ seams.steps + moves
    return positions - positions.min(axis=0), used
