"""A flattened stack as napari's layer."""

from pathlib import Path

from gpuskin.io.raster import open_raster
from gpuskin.io.results import is_dej_result, read_dej
from gpuskin.io.stacks import MAX_SLICE_PIXELS
from gpuskin.viewer.layers import LayerData, contrast_limits, placing


def flattened_layer(path: Path) -> LayerData:
    """Return the stack in µm. In its result's folder, z is the distance below the junction."""
    raster = open_raster(path)
    planes = raster.read(MAX_SLICE_PIXELS)[..., 0]
    pixel_size, z_step = raster.spacing.x, raster.spacing.z
    settings = placing(z_step, pixel_size, pixel_size) | {"name": "flattened"}
    settings |= {
        "axis_labels": ("z", "y", "x"),
        "contrast_limits": contrast_limits(planes[:, ::8, ::8]),
    }
    if z_step and is_dej_result(path.parent):
        plane = read_dej(path.parent).summary.get("junction_plane") or 0
        settings |= {
            "translate": (-plane * z_step, 0, 0),
            "axis_labels": ("below the junction", "y", "x"),
        }
    return LayerData(planes, settings, "image")
