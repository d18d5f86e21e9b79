"""Climbing a correlation's peak by Newton's method; `gpuskin.mosaic.refinement` has the theory."""

import math
from typing import Any

import numpy as np

from gpuskin_kernels.portable import (
    HALF,
    LOWEST,
    ONE,
    TWO,
    ZERO,
    blocks,
    lane_max,
    lane_min,
    lane_sum,
    lanes,
    twin,
)

# The start is within half a pixel of the peak, so no step needs to be longer.
NEWTON_STEPS, MAX_STEP = 3, np.float32(0.5)
# The correction for the window takes at most this share of the peak's curvature.
MAX_WINDOW_SHARE = np.float32(0.5)
TINY = np.float32(1e-12)
TURN = np.float32(2 * np.pi)
# Of the Taylor series, which reach single precision within an eighth of a turn.
TERMS = 5


@twin(block_axes=2)
def clip_and_window(images: Any, limits: Any, window: Any, out: Any) -> None:
    """Fill the top left of ``out[n]`` with image ``n`` within ``±limits[n]``, times `window`."""
    height, width = window.shape
    for line in blocks(len(out) * height):
        n, y = line // height, line % height
        limit = limits[n]
        for x in lanes(width):
            out[n, y, x] = min(max(images[n, y, x], -limit), limit) * window[y, x]


def _cosine_and_sine(angle: Any) -> tuple[Any, Any]:
    """Sum the series for a quarter of `angle`. CUDA's own functions bring in double precision."""
    turns = angle / TURN
    quarter = (turns - np.float32(math.floor(turns + HALF))) * TURN * HALF * HALF
    cosine = sine = ONE
    for term in range(TERMS, 0, -1):
        cosine = ONE - cosine * quarter * quarter / np.float32(2 * term * (2 * term - 1))
        sine = ONE - sine * quarter * quarter / np.float32(2 * term * (2 * term + 1))
    sine *= quarter
    for _ in range(2):
        cosine, sine = cosine * cosine - sine * sine, TWO * sine * cosine
    return cosine, sine


def _solve(matrix: tuple[Any, Any, Any], y: Any, x: Any) -> tuple[Any, Any]:
    """Multiply ``(y, x)`` by the inverse of the symmetric matrix ``(yy, yx, xx)``."""
    yy, yx, xx = matrix
    determinant = max(yy * xx - yx * yx, TINY)
    return (xx * y - yx * x) / determinant, (yy * x - yx * y) / determinant


def _highest_shift(surface: Any, reach: int) -> tuple[Any, Any]:
    side, best, place = 2 * reach + 1, LOWEST, 0
    for index in lanes(side * side):
        value = surface[index // side - reach, index % side - reach]
        if value > best:
            best, place = value, index
    place = lane_min(place if best == lane_max(best) else side * side - 1)
    return np.float32(place // side - reach), np.float32(place % side - reach)


def _moments(cross: Any, down: Any, across: Any, dy: Any, dx: Any, ramp: Any) -> tuple[Any, ...]:
    """Return, at a shift, the correlation, its gradient, minus its Hessian, and their noise.

    The last is the gradient's covariance: at the true shift, imaginary parts are noise alone.
    """
    for x in lanes(len(across)):
        ramp[0, x], ramp[1, x] = _cosine_and_sine(dx * across[x])
    height = gradient_y = gradient_x = yy = yx = xx = noise_yy = noise_yx = noise_xx = ZERO
    for y in range(len(down)):
        wave_y = down[y]
        cosine_y, sine_y = _cosine_and_sine(dy * wave_y)
        for x in lanes(len(across)):
            value, wave_x = cross[y, x], across[x]
            cosine = cosine_y * ramp[0, x] - sine_y * ramp[1, x]
            sine = sine_y * ramp[0, x] + cosine_y * ramp[1, x]
            real = value.real * cosine - value.imag * sine
            imaginary = value.real * sine + value.imag * cosine
            pull_y, pull_x = imaginary * wave_y, imaginary * wave_x
            height += real
            gradient_y -= pull_y
            gradient_x -= pull_x
            yy += real * wave_y * wave_y
            yx += real * wave_y * wave_x
            xx += real * wave_x * wave_x
            noise_yy += pull_y * pull_y
            noise_yx += pull_y * pull_x
            noise_xx += pull_x * pull_x
    return (
        lane_sum(height),
        (lane_sum(gradient_y), lane_sum(gradient_x)),
        (lane_sum(yy), lane_sum(yx), lane_sum(xx)),
        (lane_sum(noise_yy), lane_sum(noise_yx), lane_sum(noise_xx)),
    )


@twin(block_axes=1)
def climb_peaks(
    cross: Any,
    surfaces: Any,
    reach: int,
    down: Any,
    across: Any,
    window_curvature: float,
    room: Any,
    out: Any,
) -> None:
    """Climb from the highest sample of each of `surfaces` within `reach` of no shift.

    `cross` holds their ``(n, y, x)`` half spectra, at the angular frequencies `down` and `across`.
    `room` is scratch, ``(n, 2, x)``. ``out (n, 5)`` gets the shift (dy, dx), the height within 0
    to 1, the height in SDs of what random phases give, and the shift's standard error.
    """
    for n in blocks(len(out)):
        dy, dx = _highest_shift(surfaces[n], reach)
        height, hessian, noise = ZERO, (ZERO, ZERO, ZERO), (ZERO, ZERO, ZERO)
        for _ in range(NEWTON_STEPS):
            height, gradient, hessian, noise = _moments(cross[n], down, across, dy, dx, room[n])
            # The window overlaps itself less as the strips move apart, which would pull the peak
            # towards the guess. That parabola is taken out of the gradient and the Hessian.
            pull = min(window_curvature * height, MAX_WINDOW_SHARE * hessian[0])
            hessian = hessian[0] - pull, hessian[1], hessian[2]
            step_y, step_x = _solve(hessian, gradient[0] + pull * dy, gradient[1])
            dy += min(max(step_y, -MAX_STEP), MAX_STEP)
            dx += min(max(step_x, -MAX_STEP), MAX_STEP)
        # The shift's covariance is H⁻¹ G H⁻¹, and its trace the squared error.
        left_y, left_x = _solve(hessian, noise[0], noise[1]), _solve(hessian, noise[1], noise[2])
        variance = (
            _solve(hessian, left_y[0], left_x[0])[0] + _solve(hessian, left_y[1], left_x[1])[1]
        )
        power = ZERO
        for y in range(len(down)):
            for x in lanes(len(across)):
                value = cross[n, y, x]
                power += value.real * value.real + value.imag * value.imag
        out[n, 0], out[n, 1], out[n, 2] = dy, dx, min(max(height, ZERO), ONE)
        out[n, 3] = height / math.sqrt(max(HALF * lane_sum(power), TINY))
        out[n, 4] = math.sqrt(abs(variance))
