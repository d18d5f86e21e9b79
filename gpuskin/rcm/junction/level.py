"""How far below a fitted surface the junction lies.

Aligning the columns fixes the surface's shape but not its level: it could as well follow the end
of the nuclei, or the first fibres. The mean profile across it tells which, almost free of noise.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuskin.choices import Skin
from gpuskin.rcm.junction.section import OFFSETS, Edge, Section, Window, steepest_rise, window_mean

# In `Cues.spots`: nuclei this dark show as a honeycomb, and basal cells this bright are pigmented.
NUCLEI_SPOTS, PIGMENT_SPOTS = -0.05, 0.08
# In log brightness. Speckle hides pigmented cells' spots, but not that their layer is bright.
PIGMENT_BRIGHTNESS = 0.13
SEARCH: Window = (-24.0, 12.0)
# The basal layer, whose nuclei are small and faint, lies between the last clear nuclei and the
# junction. Measured vertically it is thicker than its 9 µm, since it covers the papillae's sides.
BASAL_LAYER: Window = (5.0, 20.0)
USUAL_BASAL_UM = 11.0
# The gradient per µm at which an edge in each cue is just clear. It also weighs them.
CLEAR_ENERGY_FALL, CLEAR_DARKENING, CLEAR_ONSET = 0.03, 0.005, 0.004
# Fibres take an optical section to fill the view, so they begin at this share of their rise.
ONSET_SHARE = 0.35
# The share of the cells' energy that is left at the junction: a quarter if only the optical section
# blurs the edge, and a half if only its slope does. A smaller fall in log energy is not used so.
ENERGY_AT_EDGE, LEAST_FALL = 0.28, 0.1
# An edge that lies further than this from the end of the cells is not the same edge.
SAME_EDGE_UM = 5.0
# The level's SD when the edges agree, and when none is clear, µm.
LEAST_DOUBT_UM, UNSEEN_DOUBT_UM = 1.0, 3.5


class Level(NamedTuple):
    """The junction's offset below the surface and the SD of that, µm; and if it is pigmented."""

    offset: float
    doubt: float
    pigmented: bool


def find_level(section: Section, skin: Skin = "auto") -> Level:
    """Place the junction at the last edge of the cells, helped by edges that coincide with it."""
    spots, darkness = section.profile("spots"), -section.profile("brightness")
    smoothness = -section.profile("cell_energy")
    honeycomb = min(window_mean(spots, (top, top + 8)) for top in range(-32, 1, 4)) < NUCLEI_SPOTS
    window, usual = (-SAME_EDGE_UM * 2, SAME_EDGE_UM * 2), 0.0
    # Bright basal cells hide where the nuclei end, and themselves end at the junction.
    if honeycomb and not is_pigmented(section):
        nuclei_end = steepest_rise(np.minimum(spots, 0), SEARCH).offset
        window = (nuclei_end + BASAL_LAYER[0], nuclei_end + BASAL_LAYER[1])
        usual = nuclei_end + USUAL_BASAL_UM
    cells_end = _scaled(steepest_rise(smoothness, window), CLEAR_ENERGY_FALL)
    darkening = _scaled(steepest_rise(darkness, window), CLEAR_DARKENING)
    onset = _scaled(_fibre_onset(section.profile("fine_fibres"), window), CLEAR_ONSET)

    edges = [edge for edge in (cells_end, darkening, onset) if edge.gradient > 1]
    if cells_end in edges or not honeycomb:
        # A featureless band may lie between the cells and the fibres.
        near = [edge for edge in edges if abs(edge.offset - cells_end.offset) < SAME_EDGE_UM]
        edges = near or [cells_end]
    elif darkening in edges and onset.offset > darkening.offset + SAME_EDGE_UM:
        edges = [darkening]
    if edges:
        offsets, gradients = np.transpose(edges)
        weights = gradients**2 + 1e-12
        offset = float(np.average(offsets, weights=weights))
        doubt = math.sqrt(LEAST_DOUBT_UM**2 + np.average((offsets - offset) ** 2, weights=weights))
    else:
        offset, doubt = usual, UNSEEN_DOUBT_UM
    pigmented = is_pigmented(section, offset) if skin == "auto" else skin == "dark"
    if not (honeycomb or pigmented):
        offset = _half_contrast(-smoothness, offset)
    return Level(offset, doubt, pigmented)


def _half_contrast(log_energy: np.ndarray, edge: float) -> float:
    """Return where the cells' contrast has fallen by half, near the steepest fall at `edge`.

    Energy is contrast squared, and an unpigmented basal layer has little. Both put the steepest
    fall too high, and more so where the fall is broad, as on the walls of deep ridges.
    """
    cells, dermis = (window_mean(log_energy, (edge + a, edge + b)) for a, b in ((-16, -6), (6, 14)))
    if cells - dermis < LEAST_FALL:
        return edge
    level = dermis + math.log1p(ENERGY_AT_EDGE * math.expm1(cells - dermis))
    near = edge + np.linspace(-6, 10, 161)
    return float(near[0] + np.ptp(near) * np.mean(np.interp(near, OFFSETS, log_energy) > level))


def _scaled(edge: Edge, clear: float) -> Edge:
    return Edge(edge.offset, edge.gradient / clear)


def _fibre_onset(fibres: np.ndarray, window: Window) -> Edge:
    steepest = steepest_rise(fibres, window)
    before, after = (
        window_mean(fibres, (steepest.offset + top, steepest.offset + bottom))
        for top, bottom in ((-11, -4), (3, 9))
    )
    near = steepest.offset + np.linspace(-6, 4, 101)
    not_begun = np.interp(near, OFFSETS, fibres) < before + ONSET_SHARE * (after - before)
    return Edge(float(near[0] + not_begun.mean() * np.ptp(near)), steepest.gradient)


def is_pigmented(section: Section, junction: float = 0.0) -> bool:
    """Tell whether a layer of bright cells lies on a `junction`, µm below the surface."""
    spots, brightness = section.profile("spots"), section.profile("brightness")
    layers = [(junction + top, junction + top + 4) for top in range(-14, -1, 2)]
    around = max(
        window_mean(brightness, (junction + top, junction + bottom))
        for top, bottom in ((-32, -20), (3, 9))
    )
    return any(
        window_mean(spots, layer) > PIGMENT_SPOTS
        or window_mean(brightness, layer) > around + PIGMENT_BRIGHTNESS
        for layer in layers
    )
