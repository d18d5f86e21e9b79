"""Dermoscopy photographs, upright and in sRGB, and their masks and depth maps.

Only pixels leave this module: EXIF details, which can name a patient or a place, are never read
beyond the orientation and the colour space.
"""

import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np

from gpuskin.choices import DrawnOn
from gpuskin.errors import InputError, blaming
from gpuskin.io.formats import Raster
from gpuskin.io.masks import lesion_in
from gpuskin.io.notes import warn
from gpuskin.io.output import whole_file
from gpuskin.io.pixels import (
    has_inverting_ramp,
    is_colour,
    through_palette,
    to_srgb,
    upright,
    with_holes,
)
from gpuskin.io.raster import open_image

# Phones reach 200 Mpx.
MAX_PHOTO_PIXELS = 2**28
# A mask or map is compared with its photograph on a grid with this many points a side.
GRID_SIDE = 64
# It is confirmed as upright if it explains the colours this many times as well as when turned.
CLEARLY_BETTER = 4.0
# Turning it makes no difference if it correlates this well with its turned self.
SYMMETRIC = 0.95
# Our masks always fit the photograph as displayed. This name in the PNG saves checking them.
SOFTWARE = "gpuskin"
PNG_HEADER_BYTES = 33


@dataclass(frozen=True)
class Photo:
    """A photograph, upright.

    Attributes
    ----------
    pixels : ndarray of uint8, (y, x, 3)
        sRGB, possibly reduced.
    shape : (int, int)
        Height and width of the whole photograph as displayed.
    orientation : int
        The EXIF orientation that has been applied.
    """

    pixels: np.ndarray
    shape: tuple[int, int]
    orientation: int = 1


def _without_alpha(raster: Raster, samples: np.ndarray) -> np.ndarray:
    """Return the colours of ``(y, x, channels)`` samples, black where they are transparent."""
    count = 4 if raster.cmyk else 3 if samples.shape[2] >= 3 else 1
    colours, alpha = samples[..., :count], samples[..., count : count + 1]
    # Some programs leave a fourth channel at zero and mean nothing by it.
    return colours * (alpha > 0) if alpha.any() and not alpha.all() else colours


def read_photo(path: Path | str, longest_side: int | None = None) -> Photo:
    """Read a photograph as a colour-managed viewer shows it: upright, in 8-bit sRGB.

    Parameters
    ----------
    path : Path
    longest_side : int, optional
        Lets a JPEG be decoded at a half, a quarter or an eighth of its size, which is faster, as
        long as its longer side keeps this many pixels. Other formats come whole.

    Raises
    ------
    InputError
        If the file is damaged, or its header announces more than `MAX_PHOTO_PIXELS`.
    """
    raster = open_image(Path(path))
    samples = through_palette(raster, raster.read(MAX_PHOTO_PIXELS, longest_side)[0])
    with blaming(path):
        pixels = to_srgb(raster, _without_alpha(raster, samples))
    height, width = upright(np.empty((*raster.size, 0)), raster.orientation).shape[:2]
    pixels = np.require(upright(pixels, raster.orientation), requirements=("C", "W"))
    return Photo(pixels, (height, width), raster.orientation)


def _detrended(image: np.ndarray) -> np.ndarray:
    """Return a grid of an image's pixels, ``(points, channels)``, minus the plane through them."""
    places = (np.mgrid[:GRID_SIDE, :GRID_SIDE].reshape(2, -1).T + 0.5) / GRID_SIDE
    rows, columns = (places * image.shape[:2]).astype(int).T
    values = np.atleast_3d(image)[rows, columns].astype(float)
    known, plane = np.isfinite(values[:, 0]), np.column_stack([places, np.ones(len(places))])
    return np.nan_to_num(values - plane @ np.linalg.lstsq(plane[known], values[known])[0])


def _is_confirmed(image: np.ndarray, turned: np.ndarray, photo: Photo) -> bool:
    """Tell whether `image` clearly lies on `photo` as it is, or is the same when `turned`."""
    both = np.hstack([_detrended(image), _detrended(turned)])
    products = both.T @ both
    if products[0, 1] >= SYMMETRIC * np.sqrt(products[0, 0] * products[1, 1]) - 1e-6:
        return True
    # In a joint fit, only the places where the two differ decide between them.
    as_is, as_turned = np.linalg.norm(np.linalg.lstsq(both, _detrended(photo.pixels))[0], axis=1)
    return bool(as_is > CLEARLY_BETTER * as_turned)


def _encoded(mask: np.ndarray) -> bytes:
    levels = np.multiply(mask, np.uint8(255), order="C")
    runs, unfiltered = imagecodecs.PNG.STRATEGY.RLE, imagecodecs.PNG.FILTER.NONE
    return bytes(imagecodecs.png_encode(levels, strategy=runs, filter=unfiltered))


def _is_ours(image: np.ndarray, raster: Raster) -> bool:
    """Tell whether gpuskin wrote a mask. Before 0.3.0 it left no name, so we go by the bytes."""
    if raster.software is not None or raster.format != "PNG" or image.dtype != bool:
        return raster.software == SOFTWARE
    return _encoded(image) == raster.path.read_bytes()


def _laid_on(
    photo: Photo | None, image: np.ndarray, raster: Raster, drawn_on: DrawnOn | None
) -> np.ndarray:
    """Return a ``(y, x)`` mask or map upright.

    Some programs ignore EXIF, so a file with no tag of its own may show the unturned photograph.
    It is turned only if `drawn_on` or its shape says so.
    """
    if photo is None or raster.orientation > 1 or photo.orientation <= 1 or _is_ours(image, raster):
        return upright(image, raster.orientation)
    turned = upright(image, photo.orientation)
    if drawn_on is not None:
        return turned if drawn_on == "stored" else image
    fits_as_is, fits_turned = (
        np.sign(np.diff(one.shape)) == np.sign(np.diff(photo.shape)) for one in (image, turned)
    )
    if fits_turned and not fits_as_is:
        warn(f"{raster.path}: has the shape of its photograph as stored, and was turned with it")
        return turned
    if (fits_as_is and not fits_turned) or _is_confirmed(image, turned, photo):
        return image
    raise InputError(
        f"{raster.path}: its photograph has an EXIF rotation, which it may have been made without;"
        " give --drawn-on displayed if it fits the photograph as viewers show it, or else stored"
    )


def read_depth_map(
    path: Path, photo: Photo | None = None, drawn_on: DrawnOn | None = None
) -> np.ndarray:
    """Read a grey image as upright ``float32 (y, x)`` in its own units, with NaN at holes."""
    raster = open_image(path)
    samples = raster.read(MAX_PHOTO_PIXELS)[0]
    if is_colour(samples):
        raise InputError(f"{path}: is a coloured picture; export the depths as float or 16 bit")
    return _laid_on(photo, with_holes(samples[..., 0]), raster, drawn_on)


def read_mask(
    path: Path | str, photo: Photo | None = None, drawn_on: DrawnOn | None = None
) -> np.ndarray:
    """Read a mask as upright ``bool (y, x)``.

    The lesion is the brighter of two greys as displayed, or the higher value under ImageJ's
    inverting lookup table. Of two colours it is the one that is neither black nor white, or else
    the one that holds less of the border.

    Parameters
    ----------
    path : Path
    photo : Photo, optional
        The mask's photograph, which EXIF may have turned.
    drawn_on : {"displayed", "stored"}, optional
        Whether a mask with no orientation tag shows that photograph after EXIF's turn or before.

    Raises
    ------
    InputError
        If the file is damaged or too large, has more than two classes, is drawn in alpha alone, or
        is a frame with a hole; or if `drawn_on` is needed and not given.
    """
    raster = open_image(path := Path(path))
    samples = raster.read(MAX_PHOTO_PIXELS)[0]
    if not has_inverting_ramp(raster):
        samples = through_palette(raster, samples)
    image = _without_alpha(raster, samples)
    if image.dtype.kind == "f":
        image = np.nan_to_num(image, copy=False)
    if raster.cmyk:
        raise InputError(f"{path}: is in CMYK; save the lesion in white on black")
    if not image.any() and samples[..., -1].any() and not samples[..., -1].all():
        raise InputError(f"{path}: is only black and transparent; save the lesion in white")
    lossy = raster.format in ("JPEG", "WEBP", "AVIF")
    return _laid_on(photo, lesion_in(path, image, lossy), raster, drawn_on)


def write_mask(path: Path, mask: np.ndarray) -> None:
    """Write a ``bool (y, x)`` mask as an 8-bit PNG of 0 and 255."""
    with whole_file(path) as partial:
        png, text = _encoded(mask), f"tEXtSoftware\0{SOFTWARE}".encode()
        chunk = struct.pack(f">I{len(text)}sI", len(text) - 4, text, zlib.crc32(text))
        partial.write_bytes(png[:PNG_HEADER_BYTES] + chunk + png[PNG_HEADER_BYTES:])
