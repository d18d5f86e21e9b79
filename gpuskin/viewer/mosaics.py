"""A mosaic as a napari layer: a pyramid, of which only the level in view is drawn."""

from pathlib import Path
from typing import Any

import dask
import dask.array
import numpy as np
import tifffile

from gpuskin import mosaic
from gpuskin.errors import blaming
from gpuskin.io.files import reading
from gpuskin.io.mosaic_images import pyramid, read_mosaic
from gpuskin.io.mosaic_tiles import number_tiles, read_tiles
from gpuskin.io.raster import open_raster
from gpuskin.io.spacing import Spacing
from gpuskin.viewer.layers import LayerData, contrast_limits, placing


def _layer(name: str, levels: list[Any], spacing: Spacing, colour: bool) -> LayerData:
    sizes = [spacing.y, spacing.x]
    if levels[0].ndim - colour == 3:
        sizes.insert(0, spacing.z or spacing.x)
    settings = {"name": name, "rgb": colour, "multiscale": len(levels) > 1, **placing(*sizes)}
    settings["contrast_limits"] = contrast_limits(np.asarray(levels[-1]))
    return LayerData(levels if len(levels) > 1 else levels[0], settings, "image")


def is_pyramid(path: Path) -> bool:
    """Tell whether `path` is a TIFF that holds reduced copies of its image."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return False
    with reading(path), tifffile.TiffFile(path) as tiff:
        return len(tiff.series[0].levels) > 1


def stored_pyramid(path: Path) -> LayerData:
    """Return a mosaic or a cube that ``mosaic stitch`` wrote. A plane is read when it is shown."""
    levels = []
    with reading(path), tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        for index, level in enumerate(series.levels):
            planes = [
                dask.array.from_delayed(
                    dask.delayed(tifffile.imread)(path, key=plane, series=0, level=index),
                    level.keyframe.shape,
                    level.dtype,
                )
                for plane in range(len(level))
            ]
            levels.append(dask.array.stack(planes) if len(planes) > 1 else planes[0])
        colour = series.axes.endswith("S")
    return _layer(path.parent.name, levels, open_raster(path).spacing, colour)


def assembled(path: Path) -> LayerData:
    """Return a mosaic that other software has put together."""
    image, spacing = read_mosaic(path)
    return _layer(path.name, pyramid(image), spacing, colour=False)


def stitched(folder: Path) -> LayerData:
    """Return a folder of tiles, stitched as ``mosaic stitch`` does by default."""
    named = number_tiles(folder)
    tiles, spacing = read_tiles(named.files)
    scan = mosaic.Scan(
        numbers=named.numbers,
        line=named.line,
        likely_order="columns" if named.by_columns else "rows",
    )
    with blaming(folder):
        image = mosaic.stitch(tiles, scan).image
    return _layer(folder.name, pyramid(image), spacing, colour=image.ndim == 3)
