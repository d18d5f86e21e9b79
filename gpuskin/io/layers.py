"""The files of ``rcm dej --layers``."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuskin.io.output import write_csv, write_volume

FLATTENED, PROFILES = LAYER_FILES = "flattened.ome.tif", "profiles.csv"


def write_layers(path_of: Callable[[str], Path], layers: Any) -> dict[str, Any]:
    """Write the `LAYER_FILES` of an `rcm.Layers`, and return its keys in the summary.

    A stack with no junction has no flattened stack, and no rows in its profiles.
    """
    if layers.flattened is not None:
        write_volume(path_of(FLATTENED), layers.flattened, layers.pixel_size, layers.z_step)
    write_csv(path_of(PROFILES), layers.profiles.dtype.names, layers.profiles.tolist())
    return {"junction_plane": layers.junction_plane, **layers.measures}
