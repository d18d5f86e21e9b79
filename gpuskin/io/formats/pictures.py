"""JPEG, PNG, BMP and the other formats that hold one picture, through Pillow."""

import functools
import io
import math
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile

from gpuskin.io.files import read_bytes
from gpuskin.io.formats import Raster

FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "AVIF", "GIF", "JPEG2000", "PPM")
BAND_ROWS = 256
# Cameras embed no profile for Adobe RGB, but name it so in EXIF (JEITA CP-3461, DCF 2.0).
ADOBE_RGB_INDEX = "R03"
# A BMP's usual header with its palette, and the most that is read of a longer one.
BMP_HEADER_BYTES, MAX_BMP_HEADER_BYTES = 1078, 2**19
# For each of Pillow's raw modes that a BMP may have: a pixel's bytes, and which are its channels.
BMP_PIXELS = {
    "L": (1, slice(None)),
    "P": (1, slice(None)),
    "BGR": (3, slice(None, None, -1)),
    "BGRX": (4, slice(2, None, -1)),
}


def _opened(file: BinaryIO) -> ImageFile.ImageFile:
    """Open as `Image.open` does, but without Pillow's global limit on size. We have our own."""
    start = file.read(16)
    file.seek(0)
    for import_plugins in (Image.preinit, Image.init):  # The usual few, and then all.
        import_plugins()
        for factory, accepts in (Image.OPEN[name] for name in FORMATS if name in Image.OPEN):
            if accepts and accepts(start) is True:
                return factory(file, "")
    raise ValueError("it is in no known image format")


@functools.lru_cache(4)
def _bmp_header(header: bytes) -> ImageFile.ImageFile:
    return _opened(io.BytesIO(header))


def _header_of(file: BinaryIO) -> ImageFile.ImageFile:
    """Open a picture for its attributes alone. The result must not be changed or loaded."""
    start = file.read(BMP_HEADER_BYTES)
    if not start.startswith(b"BM"):
        file.seek(0)
        return _opened(file)
    # Pillow takes longer over a palette than the pixels take to read, and slices share theirs.
    pixels_at = min(int.from_bytes(start[10:14], "little"), MAX_BMP_HEADER_BYTES)
    return _bmp_header(start + file.read(max(pixels_at - len(start), 0)))


def _is_grey(pixels: np.ndarray) -> bool:
    """Tell whether the first three channels of ``(y, x, 3 or 4)`` bytes are equal throughout."""
    # Comparing neighbouring bytes is several times as fast as comparing strided channels.
    rows = pixels.reshape(len(pixels), -1)
    within_pixel = np.arange(rows.shape[1] - 1) % pixels.shape[2] < 2
    bands = np.split(rows, range(BAND_ROWS // 4, len(rows), BAND_ROWS // 4))
    return not any(((band[:, 1:] != band[:, :-1]) & within_pixel).any() for band in bands)


def _bmp_view(content: bytes) -> np.ndarray | None:
    """Return a read-only ``(y, x, channels)`` view of an uncompressed BMP's bytes, or None.

    Grey that was saved as colour has one channel.
    """
    image = _header_of(io.BytesIO(content))
    codec, _, offset, arguments = image.tile[0]
    if codec != "raw" or not isinstance(arguments, tuple) or arguments[0] not in BMP_PIXELS:
        return None
    (mode, stride, direction), (width, height) = arguments, image.size
    size, channels = BMP_PIXELS[mode]
    # Some writers leave out the last row's padding.
    if stride < width * size or len(content) < offset + stride * (height - 1) + width * size:
        return None
    pixels = np.ndarray((height, width, size), np.uint8, content, offset, (stride, size, 1))
    if size > 1 and _is_grey(pixels):
        channels = slice(1)
    return pixels[::direction, :, channels]


def _decode(path: Path, longest_side: int | None) -> np.ndarray:
    content = read_bytes(path)
    if content.startswith(b"BM") and (view := _bmp_view(content)) is not None:
        return view[None]
    image = _opened(io.BytesIO(content))
    if image.format == "PNG" and image.mode != "P":  # Pillow reduces 16-bit colour to 8 bits.
        return np.atleast_3d(imagecodecs.png_decode(content))[None]
    if longest_side:
        share = longest_side / max(image.size)
        image.draft(None, (math.ceil(image.width * share), math.ceil(image.height * share)))
    # Copying in bands keeps a large picture from being in memory three times.
    width, height = image.size
    corner = np.atleast_3d(np.asarray(image.crop((0, 0, 1, 1))))
    samples = np.empty((1, height, width, corner.shape[2]), corner.dtype)
    for top in range(0, height, BAND_ROWS):
        band = image.crop((0, top, width, min(top + BAND_ROWS, height)))
        samples[0, top : top + BAND_ROWS] = np.atleast_3d(np.asarray(band))
    return samples


def _palette(image: ImageFile.ImageFile) -> np.ndarray | None:
    if image.mode != "P":
        return None
    entries = Image.frombytes("P", (256, 1), bytes(range(256)))
    if image.palette:
        entries.putpalette(image.palette.palette, image.palette.rawmode or image.palette.mode)
    if (transparency := image.info.get("transparency")) is not None:
        entries.info["transparency"] = transparency
    return np.asarray(entries.convert("RGB" if transparency is None else "RGBA"))[0]


def open_picture(path: Path) -> Raster:
    """Read the header of a picture."""
    with path.open("rb") as file:
        image = _header_of(file)
        # PNG's own getexif would decode the pixels, to look for a chunk behind them.
        exif, profile = Image.Image.getexif(image), image.info.get("icc_profile")
        if not profile and ExifTags.IFD.Interop in exif.get_ifd(ExifTags.IFD.Exif):
            index = exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
            profile = imagecodecs.cms_profile("adobergb") if index == ADOBE_RGB_INDEX else None
        # A phone's JPEG carries previews and gain maps as further frames.
        format = "JPEG" if image.format == "MPO" else str(image.format)
        return Raster(
            path,
            format,
            1 if format == "JPEG" else getattr(image, "n_frames", 1),
            (image.height, image.width),
            len(image.getbands()),
            functools.partial(_decode, path),
            orientation=exif.get(ExifTags.Base.Orientation, 1),
            profile=profile,
            palette=_palette(image),
            cmyk=image.mode == "CMYK",
            software=image.info.get("Software"),
        )
