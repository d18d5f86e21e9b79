"""What opens when a file or folder is dropped on napari, and the sample."""

import re
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from shutil import rmtree

from gpuskin.commands.mosaic.cube import CUBE
from gpuskin.commands.mosaic.stitched import MOSAIC
from gpuskin.errors import InputError
from gpuskin.io.files import series_files
from gpuskin.io.layers import FLATTENED
from gpuskin.io.notes import warn
from gpuskin.io.output import write_volume
from gpuskin.io.raster import open_raster
from gpuskin.io.results import DEJ_FILES, is_dej_result
from gpuskin.io.search import cube_levels, is_export_name, is_stack_name, mosaics_in
from gpuskin.study.finding import STACKS, find_inputs
from gpuskin.study.items import RESULTS
from gpuskin.viewer import mosaics
from gpuskin.viewer.flattened import flattened_layer
from gpuskin.viewer.folders import quality_of, results_in
from gpuskin.viewer.layers import LayerData, stack_layers
from gpuskin.viewer.stack import OpenStack

# Numbered images are slices, unless this is in their names or in their folder's.
_OF_TILES = re.compile("tile|mosaic", re.IGNORECASE)


def reader_for(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Return `read`, unless napari asks for several files as one."""
    return None if isinstance(path, list) else read


def read(path: str | Path) -> list[LayerData]:
    """Return the layers of a stack, a result, a study or a mosaic."""
    path = Path(path).absolute()
    if path.name in DEJ_FILES and is_dej_result(path.parent):
        path = path.parent
    return _read_folder(path) if path.is_dir() else _read_file(path)


def _read_file(path: Path) -> list[LayerData]:
    if path.name == FLATTENED:
        return [flattened_layer(path)]
    if path.name in (MOSAIC, CUBE) or mosaics.is_pyramid(path):
        return [mosaics.stored_pyramid(path)]
    if (raster := open_raster(path)).tiled or raster.frames == 1:
        return [mosaics.assembled(path)]
    return stack_layers(OpenStack.from_slices(path))


def _read_folder(folder: Path) -> list[LayerData]:
    if is_dej_result(folder):
        return stack_layers(OpenStack.from_result(folder))
    for name in (CUBE, MOSAIC):
        if (folder / name).is_file():
            return _read_file(folder / name)
    if (folder / RESULTS).is_file():
        if not (results := results_in(folder)):
            raise InputError(f"{folder}: is a study with no junctions; drop one result's folder")
        doubtful = (result for result in results if quality_of(result) == "check")
        return stack_layers(OpenStack.from_result(next(doubtful, results[0])))
    if cube_levels(folder):
        raise InputError(f"{folder}: is a cube; run `gpuskin mosaic stitch`, and drop its result")
    if _holds_tiles(folder):
        return [mosaics.stitched(folder)]
    first, *others = find_inputs(STACKS, [folder], folder / RESULTS)
    if first.is_dir() and _holds_tiles(first):
        return [mosaics.stitched(first)]
    if others:
        warn(f"{folder}: holds {len(others) + 1} stacks, of which {first.name} is shown")
    return stack_layers(OpenStack.from_slices(first))


def _holds_tiles(folder: Path) -> bool:
    if is_stack_name(folder.name) or not mosaics_in(folder):
        return False
    names = folder.name, series_files(folder)[0].name
    return is_export_name(folder.name) or any(map(_OF_TILES.search, names))


def sample_stack() -> list[LayerData]:
    """Return a simulated stack. It is written to a temporary file, since Save needs one."""
    from gpuskin.simulate import Microscope, simulate_stack

    scan = simulate_stack("dark", Microscope(size=400, slices=48, pixel_size=1, z_step=2))
    path = Path(tempfile.mkdtemp(prefix="gpuskin-"), "simulated.ome.tif")
    write_volume(path, scan.stack, scan.pixel_size, scan.z_step)
    opened = OpenStack.from_slices(path)
    weakref.finalize(opened, partial(rmtree, path.parent, ignore_errors=True))
    return stack_layers(opened)
