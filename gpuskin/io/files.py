"""What every reader needs: listing a folder, limits, and errors that name their file."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuskin.errors import GpuskinError, InputError

IMAGE_SUFFIXES = (
    *(".bmp", ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff"),
    *(".webp", ".avif", ".gif", ".jp2", ".pgm", ".ppm"),
)
DICOM_SUFFIXES = (".dcm", ".dicom")
# Images that are not read. Most raw files are TIFFs inside, whose first page is a preview.
FOREIGN_SUFFIXES = (
    *(".heic", ".heif", ".jxl", ".psd"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
KNOWN_SUFFIXES = frozenset((*IMAGE_SUFFIXES, *DICOM_SUFFIXES, *FOREIGN_SUFFIXES))
_HIDDEN = re.compile(r"\..*|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information", re.DOTALL)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while `path` is read into one line that names it."""
    try:
        yield
    except GpuskinError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception as error:  # Decoders raise every kind of exception on broken files.
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        message = f"{path}: cannot be read ({cause}); it may be damaged, so copy or export it again"
        raise InputError(message) from error


def check_size(path: Path, shape: tuple[int, ...], limit: int, unit: str = "pixels") -> None:
    """Refuse an image whose header announces more than `limit` values."""
    if math.prod(shape) > limit:
        size = "×".join(map(str, shape))
        raise InputError(f"{path}: {size} is past the limit of {limit:,} {unit}; split or crop it")


def is_hidden(name: str) -> bool:
    """Tell whether a file or folder is a system's own, such as macOS's ``._*``."""
    return _HIDDEN.fullmatch(name) is not None


def files_in(folder: Path) -> list[Path]:
    """List the files directly in `folder`, but for hidden ones."""
    with reading(folder), os.scandir(folder) as entries:
        names = [entry.name for entry in entries if not entry.is_dir()]
    return [folder / name for name in sorted(names) if not is_hidden(name)]


def image_files(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """List the images directly in `folder`, by their extensions."""
    return [path for path in files_in(folder) if path.suffix.lower() in suffixes]


def is_dicom(path: Path) -> bool:
    """Tell whether `path` is a DICOM image. Archives name them by a number or UID alone."""
    if path.suffix.lower() in DICOM_SUFFIXES:
        return not path.is_dir()
    if path.name == "DICOMDIR" or path.suffix.strip(".0123456789") or not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def series_files(folder: Path) -> list[Path]:
    """List the files that may be the slices or tiles in `folder`: DICOM, or else plain images."""
    dicoms, images = list(filter(is_dicom, files_in(folder))), image_files(folder)
    return dicoms if len(dicoms) > 1 or not images else images
