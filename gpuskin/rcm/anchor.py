"""The mean profile across a fitted surface tells whether it is a junction, and exactly where.

Aligning the columns fixes the surface's shape but not its level: it could as well follow the top
of the basal layer. Averaged over all columns, though, the profile is almost free of noise.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.rcm.cues import FIBRE_MARGIN, ISOTROPIC, Cues
from gpuskin.rcm.depths import CANDIDATE_STEP_UM, DepthGrid
from gpuskin.rcm.model import BAND_UM

# Basal cells this much brighter than their surroundings, in `Cues.spots`, are pigmented.
DARK_SPOTS = 0.08
# No fibre mesh or noise has a layer of spots this strong, bright or dark.
CELL_SPOTS = 0.065
# Fibres begin at the junction, and take an optical section to fill the view.
ONSET_SHARE = 0.35
MAX_MOVE_UM = 12.0
MIN_VOXELS = 30

NO_DERMIS = "no fibrous dermis was found: the stack ends above the junction, or is not skin"
NO_EPIDERMIS = "no layer of cells was found: the stack starts below the junction, or is not skin"


@dataclass(frozen=True)
class JunctionProfile:
    """Mean cues at each offset below a surface (µm), and the voxels behind each; on the host."""

    offsets: np.ndarray
    voxels: np.ndarray
    fibres: np.ndarray
    spots: np.ndarray
    brightness: np.ndarray
    odds: np.ndarray

    @classmethod
    def across(
        cls, belief: Array, cues: Cues, grid: DepthGrid, odds: Array = 0
    ) -> "JunctionProfile":
        """Average the cues, and any `odds`, about a junction held with `belief`."""
        volumes = 1, cues.fibres, cues.spots, cues.brightness, odds
        rows = [grid.offsets, *(grid.totals(belief, cues.usable * values) for values in volumes)]
        offsets, voxels, *totals = to_host(backend_of(belief).xp.stack(rows))
        seen = voxels >= min(MIN_VOXELS, voxels.max())
        means = (total[seen] / np.maximum(voxels[seen], 1e-6) for total in totals)
        return cls(offsets, voxels, *(np.interp(offsets, offsets[seen], mean) for mean in means))

    def _mean(self, values: np.ndarray, top: float, bottom: float) -> float:
        return float(np.interp(np.linspace(top, bottom, 16), self.offsets, values).mean())

    @property
    def skin(self) -> str:
        """``"dark"`` if a layer of bright cells lies near the surface, else ``"fair"``."""
        brightest = max(self._mean(self.spots, top, top + 4) for top in range(-16, 3, 2))
        return "dark" if brightest > DARK_SPOTS else "fair"

    def _edge(self, values: np.ndarray) -> tuple[float, float]:
        """Return where `values` rises most steeply, and by how much a µm."""
        slope = ndimage.gaussian_filter1d(values, 2 / CANDIDATE_STEP_UM, order=1, mode="nearest")
        slope = np.maximum(slope / CANDIDATE_STEP_UM, 0) * (np.abs(self.offsets) <= MAX_MOVE_UM)
        return float(np.average(self.offsets, weights=slope**4 + 1e-30)), float(slope.max())

    @property
    def junction(self) -> float:
        """The offset at which fibres begin and brightness falls, each by its own sharpness."""
        steepest, rise = self._edge(self.fibres)
        cells = self._mean(self.fibres, steepest - 11, steepest - 4)
        fibres = self._mean(self.fibres, steepest + 3, steepest + 9)
        near = np.linspace(steepest - 6, steepest + 4, 101)
        before = np.interp(near, self.offsets, self.fibres) < cells + ONSET_SHARE * (fibres - cells)
        onset = near[0] + before.mean() * (near[-1] - near[0])
        darkening, fall = self._edge(-self.brightness)
        return float(np.average([onset, darkening], weights=[rise**2 + 1e-12, fall**2]))

    @property
    def learnt_edge(self) -> tuple[float, float]:
        """The offset at which a model's odds of dermis rise most steeply, and their whole rise."""
        edge, _ = self._edge(self.odds)
        above = self._mean(self.odds, edge - BAND_UM, edge)
        return edge, self._mean(self.odds, edge, edge + BAND_UM) - above

    @property
    def objection(self) -> str | None:
        """Why this is no dermal-epidermal junction, or None if it is one."""
        junction = self.junction
        above = self._mean(self.fibres, junction - 18, junction - 3)
        below = self._mean(self.fibres, junction + 3, junction + 12)
        if np.abs(self.spots[self.offsets < junction]).max() < CELL_SPOTS:
            return NO_EPIDERMIS if below > ISOTROPIC + 2 * FIBRE_MARGIN else NO_DERMIS
        # A few voxels can be picked from any epidermis for looking fibrous; their nuclei stay.
        chance = 1 / np.sqrt(self.voxels[self.offsets > junction + 3].sum() + 1)
        fibrous = below > max(above, ISOTROPIC) + FIBRE_MARGIN + chance
        spots_below = self._mean(self.spots, junction + 2, junction + 8)
        # Haze can hide the fibres, but nothing except dermis lies under a basal layer.
        basal = self._mean(self.spots, junction - 6, junction - 2) - max(spots_below, 0)
        found = fibrous or basal > CELL_SPOTS + chance
        return None if found and spots_below > -CELL_SPOTS else NO_DERMIS
