"""Writing results, so that each file appears whole or not at all."""

import csv
import errno
import json
import math
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from gpuskin.errors import OutputError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write, and give it the name `path` once the block has succeeded."""
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        cause = error.strerror or error
        full = error.errno in (None, errno.ENOSPC, errno.EDQUOT)  # NumPy's short write has none.
        way_out = "free some space, or choose another -o" if full else "choose another -o"
        raise OutputError(f"{path}: cannot be written ({cause}); {way_out}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partial_files(folder: Path) -> None:
    """Remove what a process that was killed while writing has left in `folder`."""
    with suppress(OSError):
        for partial in folder.glob(f".{'[0-9a-f]' * 12}{PARTIAL_SUFFIX}"):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text."""
    with whole_file(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")


def plain(value: Any) -> Any:
    """Return `value` in JSON's own types, with NaN and infinity as None."""
    if isinstance(value, np.ndarray | np.generic):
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
    # A spreadsheet would run this as a formula.
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table in which text stays text in a spreadsheet, and None or NaN is empty."""
    with (
        whole_file(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        csv.writer(file, lineterminator="\n").writerows(map(_cell, row) for row in (header, *rows))


def write_map(path: Path, image: np.ndarray, pixel_size: float) -> None:
    """Write a ``(y, x)`` image as a TIFF whose pixel size (µm) Fiji and tifffile read."""
    with whole_file(path) as partial:
        resolution = (1 / pixel_size, 1 / pixel_size)
        tifffile.imwrite(
            partial, image, imagej=True, resolution=resolution, metadata={"unit": "um"}
        )


def write_volume(
    path: Path,
    volume: np.ndarray,
    pixel_size: float | None,
    z_step: float | None,
    compress: bool = False,
) -> None:
    """Write a ``(z, y, x)`` volume as OME-TIFF, with the spacing (µm) that is known."""
    sizes = {"PhysicalSizeX": pixel_size, "PhysicalSizeY": pixel_size, "PhysicalSizeZ": z_step}
    metadata: dict[str, Any] = {"axes": "ZYX"}
    for key, size in sizes.items():
        if size is not None:
            metadata |= {key: size, f"{key}Unit": "µm"}
    with whole_file(path) as partial:
        tifffile.imwrite(
            partial,
            volume,
            ome=True,
            photometric="minisblack",
            metadata=metadata,
            compression="zlib" if compress else None,
            compressionargs={"level": 1} if compress else None,
        )
