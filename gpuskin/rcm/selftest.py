"""Testing the junction method on a stack that has no labels.

There are two tests. The stack is bent in depth by drawn papillae, and the junction should move by
just that much. And the junction of the even slices should equal that of the odd ones. Both compare
the method with itself, so neither shows an error that all its answers share.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpuskin import ops
from gpuskin.backend import Array, thread_map, to_host
from gpuskin.choices import Device, Skin
from gpuskin.errors import InputError
from gpuskin.rcm.dej import locate_dej
from gpuskin.rcm.junction.model import DEJModel
from gpuskin.rcm.result import DEJResult


class Relief(NamedTuple):
    """Papillae to draw: the greatest height, and the least and greatest radius, in µm."""

    name: str
    height: float
    least_radius: float
    greatest_radius: float


RELIEFS = Relief("usual", 24, 40, 85), Relief("low", 12, 40, 85), Relief("narrow", 24, 28, 45)
# Papillae are placed at random, where there is room. A field gets this many tries, or more if it is
# larger than a mm².
TRIES_PER_MM2 = 1500
# Two centres are at least this share of the summed radii apart.
LEAST_DISTANCE = 0.92
LOWEST_SHARE, DOME_EXPONENT, SMOOTHING_UM = 0.6, 2.6, 4.0
# The ridges sink by this share of the height. Sinking keeps the junction clear of the upper layers.
SINKING_SHARE = 0.75
# The bend grows from nothing, this far above the junction, to its full size over this length.
BEND_START_UM, BEND_LENGTH_UM = 45.0, 30.0
# The junction is smoothed by this SD to say where the bend begins, and sampled at this spacing.
OVERALL_SD_UM, OVERALL_SAMPLE_UM = 55.0, 4.0
# An error over this has jumped to another layer.
JUMP_UM = 10.0
# The method's own targets for the usual relief. A stack that misses one gets a doubt.
LEAST_RECOVERED, MOST_JUMPS, LEAST_KEPT, MOST_REPEAT_ERROR_UM = 0.8, 0.04, 0.8, 4.0


@dataclass(frozen=True, eq=False)
class Recovery:
    """How much of one drawn relief came back.

    Attributes
    ----------
    relief : Relief
    drawn, found : ndarray of float32, (y, x)
        How far the junction was moved down, and how far the method's answer moved, in µm. `found`
        is NaN unless the junction is known both before and after.
    recovered : float
        The slope of `found` against `drawn`: 1 if all the relief came back, and 0 if none did.
    error_um, error_if_flat_um : float or None
        The mean distance from `drawn` of `found`, and of an answer that ignores the relief.
    jumps : float or None
        The share of `found` that is off by over 10 µm.
    kept : float
        The share of the answered area that is still answered after the bend.
    """

    relief: Relief
    drawn: np.ndarray
    found: np.ndarray
    recovered: float = 0.0
    error_um: float | None = None
    error_if_flat_um: float | None = None
    jumps: float | None = None
    kept: float = 0.0


@dataclass(frozen=True, eq=False)
class SelfTest:
    """What `self_test` found. Maps are in the first slice's frame.

    Attributes
    ----------
    straight : DEJResult
        Of the registered stack, before any bend. If it has no junction, nothing is tested.
    recoveries : tuple of Recovery
        For each of `RELIEFS`.
    bent : ndarray of uint8, (z, y, x), or None
        The registered stack with the first relief.
    halves : tuple of DEJResult
        Of the even slices and of the odd ones, each measured from its own first slice. There are
        none if half of the slices are too few for the method.
    repeat_difference : ndarray of float32, (y, x), or None
        The odd slices' junction minus the even slices', in µm. None if they share no answer.
    """

    straight: DEJResult
    recoveries: tuple[Recovery, ...] = ()
    bent: np.ndarray | None = None
    halves: tuple[DEJResult, ...] = ()
    repeat_difference: np.ndarray | None = None

    @property
    def figures(self) -> dict[str, float | None]:
        """The columns of ``rcm selftest``. A figure that could not be measured is None."""
        figures: dict[str, float | None] = {}
        by_relief = {recovery.relief: recovery for recovery in self.recoveries}
        for relief in RELIEFS:
            prefix, own = "" if relief is RELIEFS[0] else f"{relief.name}_", by_relief.get(relief)
            figures[f"{prefix}relief_recovered"] = own.recovered if own else None
            figures[f"{prefix}relief_error_um"] = own.error_um if own else None
            figures[f"{prefix}jumps"] = own.jumps if own else None
            if not prefix:
                figures["kept"] = own.kept if own else None
                figures["repeat_error_um"] = self.repeat_error_um
        return figures | {"coverage": self.straight.coverage}

    @property
    def repeat_error_um(self) -> float | None:
        """The mean distance between the junctions of the odd and the even slices."""
        difference = self.repeat_difference
        return None if difference is None else float(np.nanmean(np.abs(difference)))

    @property
    def doubts(self) -> tuple[str, ...]:
        """The straight stack's own doubts, and then a sentence for each target that is missed."""
        if not self.recoveries:
            return ()
        usual, repeat, doubts = self.recoveries[0], self.repeat_error_um, []
        if usual.kept and usual.recovered < LEAST_RECOVERED:
            doubts.append(
                f"{max(usual.recovered, 0):.1%} of the drawn relief came back, where the target is "
                f"{LEAST_RECOVERED:.0%}, so this stack's own relief may be underestimated"
            )
        if usual.jumps and usual.jumps > MOST_JUMPS:
            doubts.append(f"{usual.jumps:.0%} of the bent junction is off by over {JUMP_UM:g} µm")
        if usual.kept < LEAST_KEPT:
            doubts.append(
                f"only {usual.kept:.0%} of the junction was still found once it was bent; the "
                "stack may end too soon below it"
            )
        doubts += [
            f"no junction was found once the stack was bent by {one.relief.name} papillae"
            for one in self.recoveries[1:]
            if not one.kept
        ]
        if repeat is None:
            doubts.append(
                "the odd and the even slices do not both show the junction, so repeat_error_um is "
                f"null; their step is {2 * self.straight.z_step:g} µm"
            )
        elif repeat > MOST_REPEAT_ERROR_UM:
            doubts.append(f"the odd and the even slices disagree by {repeat:.1f} µm")
        return (*self.straight.doubts, *doubts)

    @property
    def quality(self) -> str:
        """``none`` if nothing was tested, ``check`` if there are `doubts`, and else ``good``."""
        return "none" if not self.recoveries else "check" if self.doubts else "good"


def self_test(
    stack: Array,
    pixel_size: float,
    z_step: float,
    device: Device = "auto",
    skin: Skin = "auto",
    model: DEJModel | None = None,
) -> SelfTest:
    """Measure how well `locate_dej` follows a known relief in this stack, and repeats itself.

    It costs about five calls of `locate_dej`, and needs no labels. It cannot show that the junction
    lies at the right depth: see docs/validation.md.

    Parameters
    ----------
    stack : array, (z, y, x)
        Slices from the top down, unregistered.
    pixel_size, z_step : float
        Spacing, µm.
    device, skin, model
        As for `locate_dej`.

    Examples
    --------
    >>> from gpuskin.simulate import Microscope, simulate_stack
    >>> scan = simulate_stack("dark", Microscope(size=200, slices=45, pixel_size=1, z_step=2))
    >>> self_test(scan.stack, pixel_size=1, z_step=2).figures["relief_recovered"] > 0.8
    True
    """
    locate = partial(locate_dej, pixel_size=pixel_size, device=device, skin=skin, model=model)
    grey = to_host(ops.to_uint8(stack))
    shifts = np.rint(to_host(ops.stack_shifts(grey))).astype(int)
    # Whole pixels keep the speckle as it is. What rolls in at an edge is left out below.
    slices = np.stack([np.roll(one, -by, (0, 1)) for one, by in zip(grey, shifts, strict=True)])
    straight = locate(slices, z_step=z_step)
    before = np.where(_in_view(straight.dej / z_step, shifts), straight.dej, np.nan)
    if straight.reason or np.isnan(before).all():
        return SelfTest(straight)
    overall, recoveries, first = _overall(straight.dej, pixel_size), [], None
    for seed, relief in enumerate(RELIEFS):
        drawn = draw_papillae(before.shape, pixel_size, relief, seed)
        bent = bend(slices, z_step, overall, drawn)
        first = bent if first is None else first
        recoveries.append(_recovery(relief, drawn, before, locate(bent, z_step=z_step).dej))
    halves, difference = _repeat(locate, slices, z_step, np.isfinite(before))
    return SelfTest(straight, tuple(recoveries), first, halves, difference)


def draw_papillae(
    shape: tuple[int, ...], pixel_size: float, relief: Relief, seed: int
) -> np.ndarray:
    """Return a ``(y, x)`` change in depth, in µm, that sinks the ridges and lifts the tips."""
    rng = np.random.default_rng(seed)
    y, x = (np.arange(size, dtype=np.float32) * pixel_size for size in shape)
    tries = round(TRIES_PER_MM2 * max(y[-1] * x[-1] / 1e6, 1))
    bounds = (0, 0, relief.least_radius), (y[-1], x[-1], relief.greatest_radius)
    domes, placed = np.zeros(shape, np.float32), np.empty((0, 3))
    for middle_y, middle_x, radius in rng.uniform(*bounds, (tries, 3)):
        apart = np.hypot(middle_y - placed[:, 0], middle_x - placed[:, 1])
        if (apart <= LEAST_DISTANCE * (radius + placed[:, 2])).any():
            continue
        placed = np.vstack([placed, (middle_y, middle_x, radius)])
        rows = slice(*np.searchsorted(y, (middle_y - radius, middle_y + radius)))
        columns = slice(*np.searchsorted(x, (middle_x - radius, middle_x + radius)))
        distance = np.hypot(y[rows, None] - middle_y, x[columns] - middle_x) / radius
        dome = rng.uniform(LOWEST_SHARE, 1) * (1 - distance**DOME_EXPONENT)
        domes[rows, columns] = np.maximum(domes[rows, columns], dome)
    smooth = ndimage.gaussian_filter(domes, SMOOTHING_UM / pixel_size)
    return relief.height * (SINKING_SHARE - smooth)


def bend(slices: np.ndarray, z_step: float, junction: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Move the tissue about and below `junction` down by `change`; both are ``(y, x)``, in µm.

    Each voxel is copied from the nearest slice, since interpolation would smooth the speckle and so
    give the bend away.
    """
    bent, last = np.empty_like(slices), len(slices) - 1
    # In slices: where the bend begins, how long it is once it has been stretched, and its size.
    start, length = (junction - BEND_START_UM) / z_step, (BEND_LENGTH_UM + change) / z_step
    size, pixels = change / z_step, np.arange(change.size).reshape(change.shape)

    def fill(index: int) -> None:
        source = np.rint(index - size * np.clip((index - start) / length, 0, 1)).clip(0, last)
        bent[index] = slices.take(source.astype(np.intp) * change.size + pixels)

    thread_map(fill, range(len(slices)))
    return bent


def _in_view(junction: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Mark where the slice at `junction`, a ``(y, x)`` map in slices, has not left the frame."""
    nearest = np.nan_to_num(junction).round().astype(int).clip(0, len(shifts) - 1)
    places = np.indices(junction.shape).transpose(1, 2, 0) + shifts[nearest]
    return ((places >= 0) & (places < junction.shape)).all(axis=2)


def _overall(junction: np.ndarray, pixel_size: float) -> np.ndarray:
    """Return the junction without its gaps and papillae."""
    step = math.ceil(OVERALL_SAMPLE_UM / pixel_size)
    samples = np.nan_to_num(junction[::step, ::step], nan=float(np.nanmedian(junction)))
    smooth = ndimage.gaussian_filter(samples, OVERALL_SD_UM / (step * pixel_size))
    return ndimage.zoom(smooth, np.divide(junction.shape, smooth.shape), order=1, mode="nearest")


def _recovery(relief: Relief, drawn: np.ndarray, before: np.ndarray, after: np.ndarray) -> Recovery:
    found = after - before
    both = np.isfinite(found)
    truth, answer = drawn[both].astype(float), found[both].astype(float)
    if not both.any() or not np.ptp(truth):
        return Recovery(relief, drawn, found)
    error = np.abs(answer - truth)
    return Recovery(
        relief,
        drawn,
        found,
        recovered=float(np.cov(truth, answer, bias=True)[0, 1] / truth.var()),
        error_um=float(error.mean()),
        error_if_flat_um=float(np.abs(truth - np.median(truth)).mean()),
        jumps=float(np.mean(error > JUMP_UM)),
        kept=float(both.sum() / np.isfinite(before).sum()),
    )


def _repeat(
    locate: Callable[..., DEJResult], slices: np.ndarray, z_step: float, answered: np.ndarray
) -> tuple[tuple[DEJResult, ...], np.ndarray | None]:
    """Return the results of the even and the odd slices, and their difference where `answered`."""
    try:
        even, odd = (locate(slices[first::2], z_step=2 * z_step) for first in (0, 1))
    except InputError:  # The whole stack was accepted, so a half is too short or too coarse.
        return (), None
    difference = np.where(answered, odd.dej + z_step - even.dej, np.nan)
    return (even, odd), difference if np.isfinite(difference).any() else None
