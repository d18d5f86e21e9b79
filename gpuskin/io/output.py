"""Writing files, so that each appears whole or not at all.

These functions replace whatever lies at their path. Commands get their paths from
`gpuskin.study.folder.ResultFolder`, which decides what may be replaced.
"""

from __future__ import annotations

import csv
import errno
import io
import json
import math
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuskin.errors import OutputError

if TYPE_CHECKING:
    import numpy as np

# Windows cannot replace a file that is open, and a browser or virus scanner soon lets go of it.
RETRY_SECONDS = (0.05, 0.2, 0.75)
UM_PER_CM = 1e4
# A file system allows 255 bytes in a name, and a character takes up to four.
NAME_CHARACTERS = 56
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?")
_PARTIAL = re.compile(r"\.[0-9a-f]{12}(?:\.(.*))?\.partial", re.DOTALL)


def aside(path: Path) -> Path:
    """Return a new hidden path beside `path`, for a file that is not yet whole."""
    name = _final(path).name[-NAME_CHARACTERS:]
    return path.with_name(f".{uuid.uuid4().hex[:12]}.{name}.partial")


def _final(path: Path) -> Path:
    """Return the final path of a file that was put `aside`."""
    hidden = _PARTIAL.fullmatch(path.name)
    return path.with_name(hidden[1]) if hidden and hidden[1] else path


def remove_partial_files(folder: Path) -> None:
    """Remove what a process that was killed while writing has left in `folder`."""
    with suppress(OSError):
        for path in folder.glob(".*.partial"):
            if _PARTIAL.fullmatch(path.name):
                path.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn any OS error while `path` is written into an `OutputError` that names it."""
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        remedy = "choose another -o"
        if error.errno in (None, errno.ENOSPC, errno.EDQUOT):  # NumPy's short write has no errno.
            remedy = f"free some space, or {remedy}"
        if isinstance(error, PermissionError):
            remedy = f"close it if another program has it open, or {remedy}"
        cause = error.strerror or error
        raise OutputError(f"{_final(path)}: cannot be written ({cause}); {remedy}") from error


def move_over(source: Path, target: Path, wait: bool = True) -> None:
    """Rename `source` to `target`. A file that it replaces passes on its permissions."""
    with suppress(OSError):
        shutil.copymode(target, source)
    for seconds in RETRY_SECONDS if wait else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write, and give it the name `path` once the block has succeeded."""
    partial = aside(path)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            move_over(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    """Write text, with the same line ends on every system."""
    with whole_file(path) as partial:
        partial.write_text(text, encoding, errors="replace", newline="")


def plain(value: Any) -> Any:
    """Return `value` in JSON's own types, with NaN and infinity as None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON."""
    write_text(path, json.dumps(plain(content), indent=2) + "\n")


def _cell(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, float):
        return f"{value:.7g}"
    if not isinstance(value, str) or _NEGATIVE.fullmatch(value):
        return value
    # The writer quotes a line feed, but a bare carriage return would start a new row.
    text = value.replace("\r", "\n")
    # A spreadsheet would run this as a formula.
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\n")) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table in which text stays text in a spreadsheet, and None or NaN is empty."""
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    text = table.getvalue()
    # Excel sees UTF-8 only by its byte order mark, which some scripts mishandle.
    write_text(path, text, "utf-8" if text.isascii() else "utf-8-sig")


def write_map(path: Path, image: np.ndarray, pixel_size: float) -> None:
    """Write a ``(y, x)`` image as a TIFF whose pixel size (µm) Fiji and tifffile read."""
    import tifffile

    with whole_file(path) as partial:
        resolution = (1 / pixel_size, 1 / pixel_size)
        tifffile.imwrite(
            partial, image, imagej=True, resolution=resolution, metadata={"unit": "um"}
        )


def ome_metadata(**sizes: float | None) -> dict[str, Any]:
    """Return tifffile's metadata, with those sizes (µm) along X, Y and Z that are known."""
    known = {f"PhysicalSize{axis}": size for axis, size in sizes.items() if size}
    # tifffile's own UUID would hold the machine's network address and the time.
    return known | {f"{name}Unit": "µm" for name in known} | {"UUID": str(uuid.uuid4())}


def resolution_tags(width: float | None, height: float | None) -> dict[str, Any]:
    """Return tifffile's options for a pixel's size (µm). ImageJ by itself reads only these tags."""
    if not (width and height):
        return {}
    return {"resolution": (UM_PER_CM / width, UM_PER_CM / height), "resolutionunit": "CENTIMETER"}


def write_volume(
    path: Path,
    volume: np.ndarray,
    pixel_size: float | None,
    z_step: float | None,
    repeats: Sequence[int] | None = None,
    pixel_height: float | None = None,
) -> None:
    """Write a ``(z, y, x)`` volume as OME-TIFF, with the spacing (µm) that is known.

    With `repeats`, each slice is compressed once and written that many times, which suits labels.
    `pixel_height` is for pixels that are not square.
    """
    import tifffile

    pixel_height = pixel_height or pixel_size
    metadata = {"axes": "ZYX", **ome_metadata(X=pixel_size, Y=pixel_height, Z=z_step)}
    options = resolution_tags(pixel_size, pixel_height)
    options |= {"data": volume} if repeats is None else _deflated(volume, repeats)
    with whole_file(path) as partial:
        tifffile.imwrite(partial, ome=True, photometric="minisblack", metadata=metadata, **options)


def _deflated(volume: np.ndarray, repeats: Sequence[int]) -> dict[str, Any]:
    """Return tifffile's arguments for `volume`, with each slice as one compressed strip."""
    from imagecodecs import zlibng_encode

    # On the long runs of a label volume, zlib-ng is several times as fast as tifffile's own choice.
    strips = (zlibng_encode(plane.ravel(), level=2) for plane in volume)
    return {
        "data": (strip for strip, times in zip(strips, repeats, strict=True) for _ in range(times)),
        "shape": (sum(repeats), *volume.shape[1:]),
        "dtype": volume.dtype,
        "compression": "zlib",
        "rowsperstrip": volume.shape[1],
    }
