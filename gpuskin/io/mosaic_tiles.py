"""Reading a folder of mosaic tiles, and what their names say about the grid."""

import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin.backend import thread_map
from gpuskin.errors import InputError
from gpuskin.io.files import check_size, decode_image, image_files, to_grey
from gpuskin.io.spacing import Spacing
from gpuskin.io.stacks import file_spacing

MAX_TILES = 4096
MAX_BYTES = 2**30
# Numbers that fill less of their range than this are times or coordinates, not a count.
MIN_FILLED = 0.75
COLOUR_SAMPLES = 5
_NUMBER = re.compile("([0-9]+)")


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
    """

    files: tuple[Path, ...]
    numbers: tuple[int, ...]
    line: int | None = None
    by_columns: bool = False


def number_tiles(folder: Path, count: int | None = None) -> Numbering:
    """Order the images in `folder` by their names. `count` is the grid's size, if it is known."""
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "no such folder"
        raise InputError(f"{folder}: {cause}; give the folder that holds the tiles")
    files = image_files(folder)
    numbered = [file for file in files if _NUMBER.search(file.stem)]
    # Among numbered tiles, a file with no number is a thumbnail or an overview.
    if len(numbered) > len(files) / 2 and count != len(files):
        files = numbered
    if len(files) < 2:
        found = "one image, and `mosaic texture` takes an assembled one" if files else "no images"
        raise InputError(f"{folder}: holds {found}; give a folder of BMP, PNG, JPEG or TIFF tiles")
    check_size(folder, (len(files),), MAX_TILES, "tiles")
    parts = {file: _NUMBER.split(file.stem.casefold()) for file in files}
    files.sort(key=lambda file: [int(p) if i % 2 else p for i, p in enumerate(parts[file])])
    for first, second in itertools.pairwise(files):
        if parts[first] == parts[second]:
            raise InputError(f"{first} and {second.name} are the same tile; keep one of each")
    fields = {
        index: [int(parts[file][index]) for file in files]
        for index in range(1, min(map(len, parts.values())), 2)
    }
    fields = {index: values for index, values in fields.items() if len(set(values)) > 1}
    for slow, fast in itertools.combinations(fields, 2):
        line, along = (np.unique(fields[i], return_inverse=True)[1] for i in (slow, fast))
        length = int(along.max()) + 1
        numbers, cells = line * length + along, (int(line.max()) + 1) * length
        if len(set(numbers)) == len(files) >= MIN_FILLED * cells and count in (None, cells):
            by_columns = re.search("(x|c|col|column)[ _-]?$", parts[files[0]][slow - 1])
            return Numbering(tuple(files), tuple(numbers.tolist()), length, bool(by_columns))
    for values in fields.values():
        numbers = np.subtract(values, min(values))
        numbers //= np.gcd.reduce(numbers)
        span = int(numbers.max()) + 1
        if len(set(values)) == len(files) >= MIN_FILLED * span and count in (None, span):
            return Numbering(tuple(files), tuple(numbers.tolist()))
    return Numbering(tuple(files), tuple(range(len(files))))


def _has_colour(pixels: np.ndarray, path: Path) -> bool:
    try:
        to_grey(pixels, path)
    except InputError:
        return True
    return False


def read_tiles(files: tuple[Path, ...]) -> tuple[np.ndarray, Spacing]:
    """Return ``(n, y, x)`` tiles at their own bit depth, or ``(n, y, x, 3)`` if in colour."""
    sampled = {file: decode_image(file) for file in files[:: -(-len(files) // COLOUR_SAMPLES)]}
    first = sampled[files[0]]
    colour = any(_has_colour(pixels, file) for file, pixels in sampled.items())
    shape = (len(files), *first.shape[:2], *([3] if colour else []))
    if math.prod(shape) * first.itemsize > MAX_BYTES:
        raise InputError(
            f"{files[0].parent}: {len(files)} tiles of {_form(first)} are past the limit of "
            f"{MAX_BYTES:,} bytes; stitch them in parts"
        )
    tiles = np.empty(shape, np.uint8 if first.dtype == bool else first.dtype)

    def load(index: int) -> None:
        file = files[index]
        pixels = sampled[file] if file in sampled else decode_image(file)
        if _form(pixels) != _form(first):
            raise InputError(
                f"{file}: is {_form(pixels)}, but {files[0].name} is {_form(first)}; "
                "keep only one mosaic's tiles in the folder"
            )
        pixels = np.atleast_3d(pixels)
        if pixels.shape[2] < 3:
            pixels = pixels[..., :1]
        tiles[index] = pixels[..., :3] if colour else pixels[..., pixels.shape[2] // 3]

    thread_map(load, range(len(files)))
    return tiles, file_spacing(files[0])


def _form(pixels: np.ndarray) -> str:
    return f"{pixels.shape[1]}×{pixels.shape[0]} px of {8 * pixels.itemsize} bits"
