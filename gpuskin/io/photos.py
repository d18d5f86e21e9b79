"""Dermoscopy photographs, upright and in sRGB, and their masks and depth maps.

Only pixels leave this module: EXIF details, which can name a patient or a place, are never read
beyond the orientation and the colour space.
"""

from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np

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
# A mask is turned with its photograph if it then fits this much better, at this many pixels.
BETTER_FIT, FIT_SIDE = 1.1, 64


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
    pixels = np.ascontiguousarray(upright(pixels, raster.orientation))
    return Photo(pixels, (height, width), raster.orientation)


def _relief(image: np.ndarray) -> np.ndarray:
    """Return a grid of an image's pixels, ``(points, channels)``, minus the plane through them."""
    places = np.mgrid[:FIT_SIDE, :FIT_SIDE].reshape(2, -1).T / FIT_SIDE
    rows, columns = (places * image.shape[:2]).astype(int).T
    values = np.atleast_3d(image)[rows, columns].astype(float)
    known, plane = np.isfinite(values[:, 0]), np.column_stack([places, np.ones(len(places))])
    return np.nan_to_num(values - plane @ np.linalg.lstsq(plane[known], values[known])[0])


def _laid_on(photo: Photo | None, image: np.ndarray, raster: Raster) -> np.ndarray:
    """Return a ``(y, x)`` mask or map upright, as its own tag says or else as it fits `photo`.

    Some programs ignore EXIF, so a file with no tag may show the unturned photograph.
    """
    if photo is None or raster.orientation > 1 or photo.orientation <= 1:
        return upright(image, raster.orientation)
    colours, turned = _relief(photo.pixels), upright(image, photo.orientation)

    def fit(way: np.ndarray) -> float:
        same_shape = np.sign(np.diff(way.shape)) == np.sign(np.diff(photo.shape))
        return float(np.abs(_relief(way).T @ colours).max()) if same_shape else 0

    if fit(turned) > BETTER_FIT * fit(image):
        warn(f"{raster.path}: was turned as EXIF turns its photograph, which it then fits better")
        return turned
    if fit(image) < BETTER_FIT * fit(turned):
        warn(f"{raster.path}: is taken to show its photograph as EXIF turns it, and not as stored")
    return image


def read_depth_map(path: Path, photo: Photo | None = None) -> np.ndarray:
    """Read a grey image as upright ``float32 (y, x)`` in its own units, with NaN at holes."""
    raster = open_image(path)
    samples = raster.read(MAX_PHOTO_PIXELS)[0]
    if is_colour(samples):
        raise InputError(f"{path}: is a coloured picture; export the depths as float or 16 bit")
    return _laid_on(photo, with_holes(samples[..., 0]), raster)


def read_mask(path: Path | str, photo: Photo | None = None) -> np.ndarray:
    """Read a mask as upright ``bool (y, x)``.

    The lesion is the brighter of two greys as displayed, or the higher value under ImageJ's
    inverting lookup table. Of two colours it is the one that is neither black nor white, or else
    the one that holds less of the border.

    Parameters
    ----------
    path : Path
    photo : Photo, optional
        If EXIF turns it, and the mask fits it better when turned likewise, the mask is.

    Raises
    ------
    InputError
        If the file is damaged or too large, has more than two classes, is drawn in alpha alone, or
        is a frame with a hole.
    """
    raster = open_image(path := Path(path))
    samples = raster.read(MAX_PHOTO_PIXELS)[0]
    if not has_inverting_ramp(raster):
        samples = through_palette(raster, samples)
    image = np.nan_to_num(_without_alpha(raster, samples), copy=False)
    if raster.cmyk:
        raise InputError(f"{path}: is in CMYK; save the lesion in white on black")
    if not image.any() and samples[..., -1].any() and not samples[..., -1].all():
        raise InputError(f"{path}: is only black and transparent; save the lesion in white")
    lossy = raster.format in ("JPEG", "WEBP", "AVIF")
    return _laid_on(photo, lesion_in(path, image, lossy), raster)


def write_mask(path: Path, mask: np.ndarray) -> None:
    """Write a ``bool (y, x)`` mask as an 8-bit PNG of 0 and 255."""
    with whole_file(path) as partial:
        levels = np.multiply(mask, np.uint8(255), order="C")
        runs, unfiltered = imagecodecs.PNG.STRATEGY.RLE, imagecodecs.PNG.FILTER.NONE
        partial.write_bytes(imagecodecs.png_encode(levels, strategy=runs, filter=unfiltered))
