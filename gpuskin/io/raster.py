"""Opening any image file. Its format is recognised by its content, not its extension."""

from pathlib import Path

from gpuskin.errors import InputError
from gpuskin.io.files import FOREIGN_SUFFIXES, reading, require_regular
from gpuskin.io.formats import Raster
from gpuskin.io.formats.pictures import open_picture
from gpuskin.io.formats.tiff import open_tiff

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_raster(path: Path) -> Raster:
    """Read the header of an image file of any format. `Raster.read` decodes its pixels.

    Raises
    ------
    InputError
        If the file is damaged, of a format that is not read, or holds several stacks.
    """
    with reading(path):
        require_regular(path)
        with path.open("rb") as file:
            start = file.read(132)
        if start[128:] == b"DICM":
            from gpuskin.io.formats.dicom import open_dicom  # pydicom is slow to import.

            return open_dicom(path)
        foreign = path.suffix.lower() in FOREIGN_SUFFIXES and not start.startswith(b"\xff\xd8")
        if foreign or start[4:11] == b"ftyphei":
            kind = path.suffix[1:].upper() if foreign else "HEIC"
            raise InputError(f"{path}: {kind} files are not read; export it as JPEG, PNG or TIFF")
        return open_tiff(path) if start.startswith(TIFF_SIGNATURES) else open_picture(path)


def open_image(path: Path) -> Raster:
    """As `open_raster`, for a file that has to hold one whole image."""
    raster = open_raster(path)
    if raster.frames > 1:
        raise InputError(f"{path}: holds several images, not one; save each by itself")
    if raster.tiled and raster.parts > 1:
        raise InputError(f"{path}: is one part of a mosaic; export it as one file")
    return raster
