"""The depths that the junction may take, and profiles measured from it rather than from the top.

Volumes here are ``(z, tiles)``, with the tiles of a slice in one row.
"""

from gpuskin.backend import Array, Backend

CANDIDATE_STEP_UM = 2.0
# Tissue further than this from the junction says only which side it is on.
REACH_UM = 18.0
OPTICAL_SECTION_UM = 3.0


class DepthGrid:
    """Candidate depths for the junction, which run past both ends of the stack.

    Attributes
    ----------
    tiles : (int, int)
    z_step, bottom : float
        The spacing of slices and the depth of the last, µm.
    slice_weight : float
        The µm of tissue that a slice adds. Slices closer than an optical section repeat it.
    candidates : array, (candidates,)
        µm below the first slice.
    under : array, (candidates, z)
        How far each slice lies below each candidate, µm.
    below : array, (candidates, z)
        The share of each slice's optical section that lies below each candidate.
    offsets : array, (offsets,)
        The knots of a profile about the junction, µm below it.
    knots : array, (candidates, z, offsets)
        The share of each knot in each slice, given each candidate.
    """

    def __init__(self, backend: Backend, shape: tuple[int, ...], z_step: float) -> None:
        xp, step = backend.xp, CANDIDATE_STEP_UM
        self.tiles = shape[1:]
        self.z_step, self.bottom = z_step, (shape[0] - 1) * z_step
        self.slice_weight = min(z_step, OPTICAL_SECTION_UM)
        self.candidates = xp.arange(-REACH_UM, self.bottom + REACH_UM + step, step, xp.float32)
        self.offsets = xp.arange(-REACH_UM, REACH_UM + step / 2, step, xp.float32)
        self.under = xp.arange(shape[0], dtype=xp.float32) * z_step - self.candidates[:, None]
        self.below = xp.clip(self.under / OPTICAL_SECTION_UM + 0.5, 0, 1)
        distance = xp.abs(xp.clip(self.under, -REACH_UM, REACH_UM)[..., None] - self.offsets)
        knots = xp.maximum(1 - distance / max(step, z_step / 2), 0)
        self.knots = knots / knots.sum(axis=-1, keepdims=True)

    def totals(self, belief: Array, values: Array) -> Array:
        """Sum ``values (z, tiles)`` at each offset from a junction held with `belief`."""
        return (belief @ values.T).reshape(-1) @ self.knots.reshape(-1, len(self.offsets))
