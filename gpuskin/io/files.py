"""What every reader needs: listing a folder, limits, and errors that name their file."""

import errno
import hashlib
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from gpuskin.errors import GpuskinError, InputError
from gpuskin.io.notes import pass_over

IMAGE_SUFFIXES = (
    *(".bmp", ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff"),
    *(".webp", ".avif", ".gif", ".jp2", ".pgm", ".ppm"),
)
DICOM_SUFFIXES = (".dcm", ".dicom")
# Formats that we refuse by name. Most raw files are TIFFs inside, and we would read their preview.
FOREIGN_SUFFIXES = (
    *(".heic", ".heif", ".jxl", ".psd"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
KNOWN_SUFFIXES = frozenset((*IMAGE_SUFFIXES, *DICOM_SUFFIXES, *FOREIGN_SUFFIXES))
_HIDDEN = re.compile(r"\..*|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information", re.DOTALL)
_DIGESTS: ContextVar[dict[Path, str] | None] = ContextVar("digests", default=None)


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


def require_regular(path: Path) -> None:
    """Refuse a pipe, socket or device, since opening one can block for ever."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path}: is a pipe or a device; save its content to a file")


@contextmanager
def digesting() -> Iterator[dict[Path, str]]:
    """Collect the SHA-256 of each file that `read_bytes` reads within the block."""
    digests: dict[Path, str] = {}
    token = _DIGESTS.set(digests)
    try:
        yield digests
    finally:
        _DIGESTS.reset(token)


def read_bytes(path: Path) -> bytes:
    """Read a whole file. Within `digesting`, also digest it, which saves reading it again."""
    content = path.read_bytes()
    if (digests := _DIGESTS.get()) is not None:
        digests[path] = hashlib.sha256(content).hexdigest()
    return content


def check_size(path: Path, shape: tuple[int, ...], limit: int, unit: str = "pixels") -> None:
    """Refuse an image whose header announces more than `limit` values."""
    if math.prod(shape) > limit:
        size = "×".join(map(str, shape))
        raise InputError(f"{path}: {size} is past the limit of {limit:,} {unit}; split or crop it")


def is_hidden(name: str) -> bool:
    """Tell whether a file or folder belongs to the operating system, such as macOS's ``._*``."""
    return _HIDDEN.fullmatch(name) is not None


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the files and the folders in `folder`, sorted, without hidden or special ones."""
    files, folders = [], []
    with reading(folder), os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if is_hidden(entry.name):
                continue
            path = folder / entry.name
            try:
                if entry.is_dir():
                    folders.append(path)
                # A broken link is listed, so that the input which it stood for fails visibly.
                elif entry.is_file() or not path.exists():
                    files.append(path)
                else:
                    pass_over(path, "it is a pipe or a device")
            except OSError as error:
                if error.errno == errno.ELOOP:
                    pass_over(path, "it is a link to itself")
                else:
                    files.append(path)
    return files, folders


def files_in(folder: Path) -> list[Path]:
    """List the files directly in `folder`, but for hidden ones, pipes and devices."""
    return _entries(folder)[0]


def folders_in(folder: Path) -> list[Path]:
    """List the folders directly in `folder`, but for hidden ones."""
    return _entries(folder)[1]


def is_image_name(path: Path) -> bool:
    """Tell whether `path` has the extension of an image that is not DICOM."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def image_files(folder: Path) -> list[Path]:
    """List the images directly in `folder`, by their extensions."""
    return list(filter(is_image_name, files_in(folder)))


def is_dicom(path: Path) -> bool:
    """Tell whether `path` is a DICOM image. Those from an archive often have no extension."""
    suffix = path.suffix.lower()
    if suffix in DICOM_SUFFIXES:
        return not path.is_dir()
    if suffix.strip(".0123456789") or path.name == "DICOMDIR" or not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def series_files(folder: Path) -> list[Path]:
    """List the files that may be the slices or tiles in `folder`: DICOM, or else plain images."""
    files = files_in(folder)
    dicoms, images = list(filter(is_dicom, files)), list(filter(is_image_name, files))
    return dicoms if len(dicoms) > 1 or not images else images
