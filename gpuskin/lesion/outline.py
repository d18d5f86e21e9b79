"""From the network's probabilities to one region, with the margin that the lesion calls for.

Experts draw a clear, large lesion along its edge, and a faint one with a margin. The network learns
the mean of both habits, so one level would draw the first too wide and the second too small.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuskin.backend import Array, backend_of
from gpuskin.lesion.parameters import LearnedParameters, Span
from gpuskin.lesion.preprocess import Prepared
from gpuskin.lesion.regions import centrality, main_region

# The least weight of a spot far from the centre. Of two spots, the more central one is preferred.
OFF_CENTRE_WEIGHT = 0.1
# In working pixels: the width of the skin that a lesion is compared with, the width of the field's
# rim, and the SD of the colour's blur.
SKIN_REACH, RIM_WIDTH, COLOUR_BLUR = 8, 4, 1.5
# In grey levels, added before a logarithm so that noise in the blacks is no contrast.
BLUE_OFFSET = 8


class Outline(NamedTuple):
    """The lesion as ``bool (y, x)``, and the log ratio of the skin's blue to its own."""

    region: Array
    contrast: float


def likeliest_region(probability: Array, field: Array, level: float) -> Array:
    """Return ``bool (y, x)``: the likeliest connected region above `level` of the peak."""
    weights = probability**2 * (OFF_CENTRE_WEIGHT + centrality(field))
    return main_region(probability > level * probability.max(), weights)


def _ramp(value: float, span: Span) -> float:
    """Return how far `value` has come through `span`, from 0 to 1."""
    return float(np.clip((value - span[0]) / (span[1] - span[0]), 0, 1))


def outline_of(prepared: Prepared, probability: Array, parameters: LearnedParameters) -> Outline:
    """Choose the lesion's region from the network's ``(y, x)`` probabilities."""
    backend, field = backend_of(probability), prepared.field
    xp, ndimage = backend.xp, backend.ndimage
    region = likeliest_region(probability, field, parameters.level)
    if not region.any():
        return Outline(region, 0.0)
    # Melanin absorbs blue most.
    blue = xp.log(prepared.image[..., 2].astype(xp.float32) + BLUE_OFFSET)
    ring = ndimage.maximum_filter(region, 2 * SKIN_REACH + 1) & ~region & field
    skin = float(xp.median(blue[ring if ring.any() else region]))
    contrast = skin - float(xp.median(blue[region]))
    rim = field & ~ndimage.minimum_filter(field, 2 * RIM_WIDTH + 1, mode="constant")
    filling = _ramp(float(probability[rim].mean()), parameters.filling_rim)

    if widening := max(filling, _ramp(contrast, parameters.faint_contrast)):
        level = parameters.level + widening * (parameters.wide_level - parameters.level)
        region = likeliest_region(probability, field, level)
    area = int(region.sum())
    large = _ramp(area / int(field.sum()), parameters.large_share)
    if trimming := large * _ramp(contrast, parameters.clear_contrast) * (1 - filling):
        darkness = xp.clip((skin - ndimage.gaussian_filter(blue, COLOUR_BLUR)) / contrast, 0, 1)
        sure = probability + parameters.trim_colour_weight * darkness > parameters.trim_level
        depth = trimming * parameters.trim_depth * math.sqrt(area / math.pi)
        # Do not trim where the lesion runs off the field, since that is not its border.
        deep = ndimage.distance_transform_edt(region | ~field) > depth
        region = main_region(region & (sure | deep), probability)
    return Outline(region, contrast)
