"""What ``rcm/layers.html`` draws: the evidence for the measures inside the layers."""

import math
from typing import Any

import numpy as np

from gpuskin.rcm import Layers
from gpuskin.rcm.layers.honeycomb import SPACING_PER_WAVELENGTH
from gpuskin.rcm.layers.pigment import BASAL_UM, SPINOUS_UM
from gpuskin.report.page import image_uri, script_array
from gpuskin.report.stack_figures import Preview

# The page steps through planes this far apart, and this far above and below the junction. That
# reaches the granular layer of a thick epidermis.
PLANE_STEP_UM, ABOVE_UM, BELOW_UM = 2.9, 120.0, 60.0
PLANE_VOXELS, PLANE_BYTES, PATCH_PIXELS = 4_000_000, 800_000, 512
WHITE_PERCENTILE = 99.7


def layers_drawing(layers: Layers | None) -> dict[str, Any] | None:
    """Return what ``layers.js`` takes, or None if there is no flattened stack."""
    if layers is None or layers.flattened is None or layers.junction_plane is None:
        return None
    every, junction = math.ceil(PLANE_STEP_UM / layers.z_step), layers.junction_plane
    step = every * layers.z_step
    above = min(junction // every, int(ABOVE_UM / step))
    planes = layers.flattened[junction - above * every :: every][: above + int(BELOW_UM / step) + 1]
    still = np.zeros((len(planes), 2))
    preview = Preview.of(planes, still, layers.pixel_size, step, PLANE_VOXELS)
    profiles = layers.profiles
    return {
        "width": preview.width,
        "height": preview.height,
        "step": step,
        "junction": above,
        "planes": preview.slices(PLANE_BYTES),
        "profiles": {name: script_array(profiles[name], 3) for name in profiles.dtype.names or ()},
        "compared": {"basal": BASAL_UM, "spinous": SPINOUS_UM},
        "patches": {name: _patch(one, layers.pixel_size) for name, one in layers.patches.items()},
        "spectra": {
            name: script_array(honeycomb.spectrum * (SPACING_PER_WAVELENGTH, 1), 3)
            for name, honeycomb in layers.honeycombs.items()
            if honeycomb.spectrum[:, 1].any()
        },
        "measures": layers.measures,
    }


def _patch(pixels: np.ndarray, pixel_size: float) -> dict[str, Any]:
    step = math.ceil(len(pixels) / PATCH_PIXELS)
    shown = pixels[::step, ::step]
    gain = 255 / max(float(np.percentile(shown, WHITE_PERCENTILE)), 1)
    stretched = np.minimum(shown * np.float32(gain), 255).astype(np.uint8)
    return {"image": image_uri(stretched), "side": len(pixels) * pixel_size}
