"""The depths that the junction may take, and how each slice lies against each of them.

Volumes here are ``(z, tiles)``, with the tiles of a slice in one row.
"""

import math

import numpy as np

from gpuskin.backend import Array, Backend, backend_of, to_host
from gpuskin.rcm.maps import gaussian_weights

CANDIDATE_STEP_UM = 2.0
# Tissue further than this from the junction says only which side it is on.
REACH_UM = 18.0
OPTICAL_SECTION_UM = 3.0
# A junction is seen only where the stack shows this much of both sides.
END_MARGIN_UM = 2.0


class DepthGrid:
    """Candidate depths for the junction, which run past both ends of the stack.

    Its arrays are small, and on the host. `backend` is the device of the volumes.

    Attributes
    ----------
    tiles : (int, int)
    tile, z_step, bottom : float
        The spacing of tiles and slices, and the depth of the last slice, µm.
    slice_weight : float
        The µm of tissue that a slice adds. Slices closer than an optical section repeat it.
    candidates : ndarray, (candidates,)
        µm below the first slice.
    under : ndarray, (candidates, z)
        How far each slice lies below each candidate, µm.
    below : ndarray, (candidates, z)
        The share of each slice's optical section that lies below each candidate.
    """

    def __init__(
        self, backend: Backend, shape: tuple[int, ...], z_step: float, tile: float
    ) -> None:
        step = CANDIDATE_STEP_UM
        self.backend, self.tiles, self.tile = backend, shape[1:], tile
        self.z_step, self.bottom = z_step, (shape[0] - 1) * z_step
        self.slice_weight = min(z_step, OPTICAL_SECTION_UM)
        self.candidates = np.arange(
            -REACH_UM, self.bottom + REACH_UM + step, step, dtype=np.float32
        )
        self.under = np.arange(shape[0], dtype=np.float32) * z_step - self.candidates[:, None]
        self.below = np.clip(self.under / OPTICAL_SECTION_UM + 0.5, 0, 1)

    def put(self, table: np.ndarray) -> Array:
        """Return `table` on the volumes' device, in single precision."""
        return self.backend.put(np.ascontiguousarray(table, np.float32))

    def holds(self, depth: np.ndarray) -> np.ndarray:
        """Tell where the stack shows both sides of a junction at `depth`."""
        return (depth >= END_MARGIN_UM) & (depth <= self.bottom - END_MARGIN_UM)

    def distance_from(self, depth: Array) -> Array:
        """Return how far each candidate lies below each tile's `depth`; ``(candidates, tiles)``."""
        return self.put(self.candidates[:, None]) - depth.reshape(-1)

    def fall_in(
        self, values: Array, usable: Array, reach: float, offset: float = 0
    ) -> tuple[Array, Array]:
        """Return how far `values` falls across each candidate, and how fully both sides were seen.

        Each side is a mean with half a Gaussian's weights, whose SD is `reach` µm. They meet
        `offset` µm below the candidate. Both results are ``(candidates, tiles)``, and the second
        runs from 0 to 1.
        """
        under = self.under - offset
        below = np.clip(under / OPTICAL_SECTION_UM + 0.5, 0, 1)
        fade = np.exp(-((under / reach) ** 2) / 2) * (np.abs(under) < 4 * reach)
        fade *= self.z_step / (reach * math.sqrt(math.pi / 2))
        sides = self.put(np.concatenate([fade * (1 - below), fade * below]))
        shape = 2, len(fade), -1
        totals, weights = ((sides @ each).reshape(shape) for each in (values * usable, usable))
        out = self.backend.xp.empty_like(totals)
        self.backend.kernels.falls_across(totals, weights, out)
        return out[0], out[1]

    def lowest_mean(self, values: Array, usable: Array, sd_um: float) -> np.ndarray:
        """Return each column's lowest running mean, ``(tiles,)`` on the host; inf if unseen."""
        smoothing = self.put(gaussian_weights(len(usable), sd_um / self.z_step))
        totals, seen = to_host(smoothing @ self.backend.xp.stack([values * usable, usable]))
        return np.where(seen > 0.5, totals / (seen + 1e-6), np.inf).min(axis=0)


def sample_columns(values: Array, position: Array) -> Array:
    """Interpolate ``values (k, n, tiles)`` at ``position (m, tiles)``, which counts along n."""
    backend = backend_of(values)
    out = backend.xp.empty((len(values), *position.shape), np.float32)
    backend.kernels.interpolate_columns(values, position, out)
    return out
