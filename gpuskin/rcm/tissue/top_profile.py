"""The skin's surface, from the whole profile of brightness under it. On the host.

A column is dark in the fluid, bright in the stratum corneum, and dimmer below. Automatic laser
power distorts that: it makes the first faint light of the highest skin look like its surface. But
all tiles of a slice share one power, and lie at different depths in the skin. So the profile, each
slice's power and each tile's surface can be fitted together. The profile's lower edge then places
the surface even where that lies just above the first slice.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from gpuskin.rcm.maps import pool, pool_known
from gpuskin.rcm.tissue.profiles import DARK_GREY
from gpuskin.rcm.tissue.surface import DARKEST_SKIN, USUAL_CORNEUM_UM

# The profile's parameters, with the mean and SD of what is expected of each: the log of its edges'
# width in µm, the stratum corneum's thickness in µm, the log of its brightness over the living
# epidermis's, and the loss of log brightness per µm.
EXPECTED = np.array([0.3, USUAL_CORNEUM_UM, 0.5, 0.0])
EXPECTED_SD = np.array([0.5, 10.0, 0.7, 0.003])
# SDs in log brightness: of a group's mean about the profile, and of the power from slice to slice.
MISFIT_SD, POWER_STEP_SD = 0.04, 0.15
# Brightness is compared as log(grey + this), so that noise in the fluid counts for little.
SOFT_GREY = 15.0
# Tiles at like depths are averaged in this many groups, for the fit of the profile.
GROUPS = 20
# Slices are used down to this far under the stratum corneum, and no closer together than this.
LIVING_UM, FINEST_STEP_UM = 22.0, 1.0
# SDs: of a tile's log brightness about the profile, and of its surface about its neighbourhood's.
TILE_SD, ROUGHNESS_UM, NEIGHBOURHOOD_UM = 0.2, 3.0, 25.0
TILE_POOL_UM = 6.0
# A first guess at a surface above the first slice keeps only this share of its height.
DOUBTED_SHARE = 0.2
# The groups' depths are expected within this SD of each other. Without that, a steeper surface
# and a softer edge would fit almost as well.
SPREAD_UM = 1.5
ROUNDS, STEPS = 2, 6


class TopProfile(NamedTuple):
    """The fitted profile, and where it lies.

    Attributes
    ----------
    surface : ndarray, (rows, cols)
        µm below the first slice that was given, and negative above it.
    corneum, contrast : float
        The stratum corneum's thickness in µm, and its brightness over the living epidermis's.
    power : ndarray, (z,)
        What the laser adds to each slice's log brightness.
    """

    surface: np.ndarray
    corneum: float
    contrast: float
    power: np.ndarray


def fit_top_profile(
    brightness: np.ndarray,
    valid: np.ndarray,
    deepest: float,
    corneum: float,
    z_step: float,
    tile: float,
) -> TopProfile | None:
    """Fit the profile to the top of a stack, or return None if too little of it can be used.

    Parameters
    ----------
    brightness, valid : ndarray, (z, rows, cols)
        Log brightness, and where it may be used.
    deepest, corneum : float
        Rough figures for the surface's greatest depth and the stratum corneum's thickness, µm.
    z_step, tile : float
        µm.
    """
    every, end = max(int(FINEST_STEP_UM / z_step), 1), (deepest + corneum + LIVING_UM) / z_step
    used = np.flatnonzero(valid[: int(end) + 1].any(axis=(1, 2)))[::every]
    weights = valid[used].astype(np.float32)
    seen = weights.mean(axis=0) > 0.5
    if len(used) < 4 or seen.sum() < GROUPS:
        return None
    grey, depths = DARK_GREY * np.expm1(brightness[used]), used * z_step
    fluid = min(float(grey[valid[used]].min()), DARKEST_SKIN)
    values = np.log(np.maximum(grey - fluid, 0) + SOFT_GREY)
    shape = np.array([EXPECTED[0], corneum, *EXPECTED[2:]])
    power = np.full(len(used), np.log(np.median(grey[-1][valid[used[-1]]]) + 1))
    candidates = np.arange(-corneum - 2 * USUAL_CORNEUM_UM / 3, deepest + USUAL_CORNEUM_UM)

    def placed(about: np.ndarray | None) -> np.ndarray:
        expected = _profile(depths[:, None] - candidates, power[:, None], shape).astype(np.float32)
        return _best_places(values, weights, expected, candidates, about, tile)

    surface = placed(None)
    # Under automatic power the highest skin looks far higher than it is.
    surface = np.maximum(surface, surface * DOUBTED_SHARE)
    for _ in range(ROUNDS):
        ranks = np.argsort(np.argsort(surface[seen]))
        members = (ranks * GROUPS // len(ranks) == np.arange(GROUPS)[:, None]).astype(np.float32)
        counts = weights[:, seen] @ members.T
        means = (values * weights)[:, seen] @ members.T / np.maximum(counts, 1)
        places = members @ surface[seen] / members.sum(axis=1)
        power, fitted, shape = _fit_groups(means, counts > 0, depths, power, places, shape)
        moved = surface + np.interp(surface, places, fitted - places)
        surface = placed(pool_known(moved, seen, NEIGHBOURHOOD_UM / tile))
    whole_power = np.interp(np.arange(len(brightness)), used, power)
    return TopProfile(surface, float(shape[1]), float(np.exp(shape[2])), whole_power)


def _profile(under: np.ndarray, power: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Return log(grey + `SOFT_GREY`) at `under` µm below the surface."""
    log_width, corneum, log_contrast, loss = shape
    width = np.exp(log_width)
    layers = 1 + np.expm1(log_contrast) * special.expit((corneum - under) / width)
    light = special.expit(under / width) * layers * np.exp(power - loss * under)
    # A tile's brightest pixels saturate well before its mean does.
    return np.log(light / np.sqrt(np.sqrt(1 + np.square(np.square(light / 255)))) + SOFT_GREY)


def _best_places(
    values: np.ndarray,
    weights: np.ndarray,
    expected: np.ndarray,
    candidates: np.ndarray,
    about: np.ndarray | None,
    tile: float,
) -> np.ndarray:
    """Return the surface's depth in each tile, given the ``(z, candidates)`` profiles `expected`.

    A tile's own gain is free. If a smooth surface is given, depths far from `about` are unlikely.
    """
    tiles = values.shape[1:]
    values, weights = (one.reshape(len(one), -1) for one in (values, weights))
    # How far a change of gain moves each value: not at all in the fluid.
    gain = 1 - SOFT_GREY * np.exp(-expected)
    weighted = values * weights
    squares = (expected**2).T @ weights - 2 * expected.T @ weighted
    along = gain.T @ weighted - (gain * expected).T @ weights
    misfit = squares - along**2 / ((gain**2).T @ weights + 1)
    cost = pool(misfit.reshape(-1, *tiles), TILE_POOL_UM / tile) / TILE_SD**2
    if about is not None:
        cost += 3 * np.log1p(((candidates[:, None, None] - about) / ROUGHNESS_UM) ** 2 / 3)
    odds = np.exp(np.maximum(cost.min(axis=0) - cost, -40) / 2)
    return np.tensordot(candidates, odds, 1) / odds.sum(axis=0)


def _fit_groups(
    means: np.ndarray,
    present: np.ndarray,
    depths: np.ndarray,
    power: np.ndarray,
    places: np.ndarray,
    shape: np.ndarray,
) -> list[np.ndarray]:
    """Improve the slices' `power`, the groups' `places` and the profile's `shape` by least squares.

    `means` is ``(z, groups)``. These are Gauss-Newton steps, damped as Levenberg's are.
    """
    slices, groups = means.shape
    splits, small = (slices, slices + groups), 1e-4
    differences = np.diff(np.eye(slices), axis=0) / POWER_STEP_SD
    stiffness = np.zeros((slices + groups + len(shape),) * 2)
    stiffness[:slices, :slices] = differences.T @ differences
    stiffness[slices : splits[1], slices : splits[1]] = (np.eye(groups) - 1 / groups) / SPREAD_UM**2
    stiffness[-len(shape) :, -len(shape) :] = np.diag(EXPECTED_SD**-2)
    rest = np.r_[np.zeros(slices + groups), EXPECTED]
    damping = np.diag(np.r_[np.full(slices, 4.0), np.full(groups, 0.3), 16 / EXPECTED_SD**2])
    scale = present / MISFIT_SD
    for _ in range(STEPS):
        under, lit = depths[:, None] - places, power[:, None]
        model = _profile(under, lit, shape)
        nudged = [_profile(under, lit + small, shape), _profile(under - small, lit, shape)]
        nudged += [_profile(under, lit, shape + step) for step in small * np.eye(len(shape))]
        slopes = (np.array(nudged) - model) * scale / small
        columns = (
            slopes[0, ..., None] * np.eye(slices)[:, None],
            slopes[1, ..., None] * np.eye(groups),
            np.moveaxis(slopes[2:], 0, -1),
        )
        jacobian = np.concatenate(columns, axis=-1).reshape(means.size, -1)
        now = np.r_[power, places, shape]
        pull = jacobian.T @ ((means - model) * scale).ravel() + stiffness @ (rest - now)
        now += np.linalg.solve(jacobian.T @ jacobian + stiffness + damping, pull)
        power, places, shape = np.split(now, splits)
    return [power, places, shape]
