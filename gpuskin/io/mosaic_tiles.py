"""Reading a folder of mosaic tiles, and what their names say about the grid."""

import itertools
import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuskin.backend import thread_map
from gpuskin.errors import InputError
from gpuskin.io.files import check_size, is_dicom, series_files
from gpuskin.io.naming import natural_order
from gpuskin.io.numbering import SCAN_LABEL, Field, name_fields, without_strays
from gpuskin.io.pixels import Intensities, is_colour, to_grey, told_range
from gpuskin.io.raster import open_image
from gpuskin.io.spacing import Spacing

MAX_TILES = 4096
MAX_TILE_PIXELS = 4096 * 4096
MAX_BYTES = 2**32
# Numbers must fill this share of their range to be a count, or of their grid to be rows and
# columns. A diamond-shaped scan fills half of its grid.
MIN_FILLED, MIN_GRID_FILLED = 0.75, 0.5
# Stage coordinates of one row differ by less than this share of the step between rows.
JITTER = 0.1
_ROW, _COLUMN = (re.compile(rf"(^|[^a-z])({names})$") for names in ("y|r|row", "x|c|col|column"))
# Labels of a number that tells mosaics apart, and of one that counts a mosaic's tiles.
_SCAN = re.compile(rf"{SCAN_LABEL.pattern}|(^|[^a-z])(z|time|level)$")
_POSITION = re.compile(r"(^|[^a-z])(p|pos|position|tile|s|site|m|f|fov|field|xy)$")
# These may also stand for "tile" or "column", so they tell scans apart only beside a position.
_PERHAPS_SCAN = re.compile(r"(^|[^a-z])(t|c|scan)$")


@dataclass(frozen=True)
class Numbering:
    """Files in the order of the scan.

    Attributes
    ----------
    files : tuple of Path
    numbers : tuple of int
        Each one's place in the scan, from 0. A gap is a missing tile.
    line : int or None
        Tiles in one line, where the names hold two indices.
    by_columns : bool
        Whether the names call the first of those x or a column.
    has_axes : bool
        Whether the names call both of them a row or a column, or y or x.
    """

    files: tuple[Path, ...]
    numbers: tuple[int, ...]
    line: int | None = None
    by_columns: bool = False
    has_axes: bool = False


def _in_order(files: Sequence[Path], numbers: np.ndarray) -> Numbering:
    order = np.argsort(numbers)
    return Numbering(tuple(files[i] for i in order), tuple(numbers[order].tolist()))


def _lines(values: list[float]) -> np.ndarray:
    """Return the row or column, from 0, that each index or stage coordinate stands for."""
    distinct, which = np.unique(values, return_inverse=True)
    gaps = np.diff(distinct)
    step = np.quantile(gaps[gaps > JITTER * gaps.max()], 0.5, method="lower")
    return np.cumsum([0, *np.rint(gaps / step).astype(int)])[which]


def _as_grid(files: list[Path], slow: Field, fast: Field, count: int | None) -> Numbering | None:
    line, along = _lines(slow.values), _lines(fast.values)
    length = int(along.max()) + 1
    numbers, cells = line * length + along, (int(line.max()) + 1) * length
    named = all(_ROW.search(one.label) or _COLUMN.search(one.label) for one in (slow, fast))
    filled = len(files) >= MIN_GRID_FILLED * cells or (named and cells <= MAX_TILES)
    if len(set(numbers)) < len(files) or not filled or count not in (None, cells):
        return None
    by_columns = bool(_COLUMN.search(slow.label))
    return replace(_in_order(files, numbers), line=length, by_columns=by_columns, has_axes=named)


def _as_count(files: list[Path], values: Sequence[float], count: int | None) -> Numbering | None:
    if len(set(values)) < len(files):
        return None
    numbers = np.rint(np.subtract(values, min(values)) / np.diff(sorted(values)).min()).astype(int)
    span = int(numbers.max()) + 1
    fits = len(files) >= MIN_FILLED * span and count in (None, span)
    return _in_order(files, numbers) if fits else None


def _namesakes(files: list[Path], fields: Sequence[Field]) -> tuple[Path, Path] | None:
    """Return two files that are equal in all of `fields`, if there are any."""
    seen: dict[tuple[float, ...], Path] = {}
    for file, *numbers in zip(files, *(field.values for field in fields), strict=True):
        if fields and seen.setdefault(tuple(numbers), file) != file:
            return seen[tuple(numbers)], file
    return None


def _check_one_scan(files: list[Path], indices: Sequence[Field]) -> None:
    """Refuse names that give two files one position, and differ in a scan's or channel's name."""
    fields = [field for field in indices if not field.is_fragment]
    rows, columns = ([one for one in fields if axis.search(one.label)] for axis in (_ROW, _COLUMN))
    # Each of these sets of numbers should tell all the tiles apart.
    positions = [rows + columns[-1:]] if rows and columns else []
    for field in fields:
        others = [other for other in fields if other is not field]
        beside_position = any(_POSITION.search(other.label) for other in others)
        if _SCAN.search(field.label) or (beside_position and _PERHAPS_SCAN.search(field.label)):
            positions.append(others)
    # A single letter may name a row, as in A1 and B1. A word names a channel.
    if len({tuple(re.findall(r"[^\W\d_]{2,}", file.stem.casefold())) for file in files}) > 1:
        positions.append(fields)
    for pair in filter(None, (_namesakes(files, position) for position in positions)):
        raise InputError(
            f"{pair[0]} and {pair[1].name} are named as one tile of two scans or channels; give"
            " each a folder of its own, or, if they are one scan, give --grid ROWSxCOLS"
        )


def number_tiles(folder: Path, count: int | None = None) -> Numbering:
    """Order the images in `folder` by their names. `count` is the grid's size, if it is known."""
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "no such folder"
        raise InputError(f"{folder}: {cause}; give the folder that holds the tiles")
    files = sorted(series_files(folder), key=lambda file: natural_order(file.name))
    numbered = sum(bool(re.search("[0-9]", file.stem)) for file in files)
    if numbered > len(files) / 2 and count != len(files):
        files = without_strays(files)
    if len(files) < 2:
        found = "one image, and `mosaic texture` takes an assembled one" if files else "no images"
        raise InputError(f"{folder}: holds {found}; give a folder that has a file for each tile")
    check_size(folder, (len(files),), MAX_TILES, "tiles")
    for first, second in itertools.pairwise(files):
        if first.stem.casefold() == second.stem.casefold() and not is_dicom(first):
            raise InputError(f"{first} and {second.name} are the same tile; keep one of each")
    fields = name_fields(files)
    indices = [field for field in fields if not field.is_time]
    if count != len(files) and not is_dicom(files[0]):
        _check_one_scan(files, indices)
    for slow, fast in itertools.combinations(indices, 2):
        if grid := _as_grid(files, slow, fast, count):
            return grid
    if is_dicom(files[0]):  # An archive's file names say nothing of the order.
        instances = [open_image(file).places[0].number for file in files]
        indices.insert(0, Field("", [number or 0 for number in instances]))
    for field in indices:
        if counted := _as_count(files, field.values, count):
            return counted
    # Times and other uneven numbers give only the order.
    order = next((field.values for field in fields if field.is_time), range(len(files)))
    return _in_order(files, np.argsort(np.argsort(order)))


def read_tiles(files: Sequence[Path]) -> tuple[np.ndarray, Spacing]:
    """Return ``(n, y, x)`` tiles at their own bit depth, or ``(n, y, x, 3)`` if any has colour."""
    first = open_image(files[0])
    reader, folder = Intensities(first, MAX_TILE_PIXELS), files[0].parent

    series: set[Hashable] = set()

    def read_all(colour: bool) -> np.ndarray | None:
        shape = (len(files), *first.size, *([3] if colour else []))
        if math.prod(shape) * reader.first.itemsize > MAX_BYTES:
            raise InputError(
                f"{folder}: {len(files)} tiles of {first.size[1]}×{first.size[0]} px are past the"
                f" limit of {MAX_BYTES >> 30} GiB; stitch them in parts"
            )
        tiles = np.empty(shape, reader.first.dtype)
        coloured: list[int] = []

        def load(index: int) -> None:
            if not coloured:
                raster = open_image(files[index])
                series.add(raster.series if raster.format == "DICOM" else None)
                tile = (reader.read(raster) if index else reader.first)[0]
                if colour:
                    tiles[index] = tile[..., : 3 if tile.shape[2] > 2 else 1]
                elif is_colour(tile):
                    coloured.append(index)
                else:
                    tiles[index] = to_grey(tile)

        thread_map(load, range(len(files)))
        return None if coloured else tiles

    tiles = read_all(colour=False)
    tiles = read_all(colour=True) if tiles is None else tiles
    assert tiles is not None
    if 1 < len(series) < len(files):
        raise InputError(f"{folder}: holds {len(series)} series or channels; give each a folder")
    # Shading and gains are factors on the light, so an offset has to go first.
    if black := told_range(folder, tiles.reshape(*tiles.shape[:2], -1)).black:
        shifted = tiles.view(tiles.dtype.str.replace("i", "u"))
        for index, tile in enumerate(tiles):
            shifted[index] = np.maximum(tile - float(black), 0)
        tiles = shifted
    return tiles, first.spacing
