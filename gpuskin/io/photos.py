"""Dermoscopy photographs and their masks, as a viewer would display them.

Only pixels leave this module: EXIF details, which can name a patient or a place, are never read
beyond the orientation.
"""

import io
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from gpuskin.errors import InputError
from gpuskin.io.files import IMAGE_SUFFIXES, TIFF_SUFFIXES, check_size, reading, tiff_pixels
from gpuskin.io.output import whole_file
from gpuskin.ops.grey import photo_range, to_uint8

MAX_PHOTO_PIXELS = 100_000_000
MASK_ENDINGS = ("_segmentation", "_lesion", "_mask")
# Soft edges and JPEG ringing leave some pixels between a mask's two levels, but never this share.
MAX_MIDTONE_SHARE = 0.15
# For each EXIF orientation: whether to transpose, and then the step along y and along x.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@dataclass(frozen=True)
class Photo:
    """A photograph, upright.

    Attributes
    ----------
    pixels : ndarray of uint8, (y, x, 3)
        RGB, possibly reduced.
    shape : (int, int)
        Height and width of the whole photograph as displayed.
    """

    pixels: np.ndarray
    shape: tuple[int, int]


@dataclass(frozen=True)
class _Stored:
    """Samples in the file's own order and depth: grey or RGB, each perhaps followed by alpha."""

    samples: np.ndarray
    shape: tuple[int, int]
    orientation: int


def _cmyk_to_rgb(image: Image.Image, profile: bytes | None) -> np.ndarray:
    # A converter may leave the RGB original's profile behind. Its header says what it is for.
    if not profile or profile[16:20] != b"CMYK":
        return np.asarray(image.convert("RGB"))
    from PIL import ImageCms

    srgb = ImageCms.createProfile("sRGB")
    return np.asarray(ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB"))


def _decode_tiff(path: Path) -> _Stored:
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        shape = (page.imagelength, page.imagewidth)
        check_size(path, shape, MAX_PHOTO_PIXELS)
        series = tiff.series[0]
        # ImageJ saves 16-bit colour as three grey pages.
        axes = series.axes.replace("C", "S") if series.shape[:-2] == (3,) else series.axes
        if set(axes) - set("YXS") or page.samplesperpixel > 5:
            raise InputError(f"{path}: holds several images, not one; save each by itself")
        samples, kind = series.asarray(), tifffile.PHOTOMETRIC(page.photometric)
        if kind == kind.PALETTE and page.colormap is not None:
            colours = page.colormap.T
            samples = to_uint8(colours, photo_range(colours[None]))[samples.astype(np.uint16)]
        elif kind == kind.MINISWHITE and samples.dtype == bool:
            samples = ~samples
        else:
            samples = tiff_pixels(page, axes, samples)
        if kind == kind.SEPARATED:
            inks = Image.frombytes("CMYK", shape[::-1], to_uint8(samples[..., :4]).tobytes())
            samples = _cmyk_to_rgb(inks, page.iccprofile)
        elif kind > kind.PALETTE and not (kind == kind.YCBCR and page.compression in (6, 7)):
            raise InputError(f"{path}: its colours are {kind.name}; save it as RGB")
        return _Stored(samples, shape, int(page.tags.valueof("Orientation", 1)))


def _decode(path: Path, longest_side: int | None = None) -> _Stored:
    if path.suffix.lower() in TIFF_SUFFIXES:
        return _decode_tiff(path)
    with Image.open(path, formats=("JPEG", "PNG", "BMP", "WEBP")) as image:
        width, height = image.size
        check_size(path, (height, width), MAX_PHOTO_PIXELS)
        if longest_side:
            share = longest_side / max(width, height)
            image.draft(None, (math.ceil(width * share), math.ceil(height * share)))
        if image.format == "PNG":  # Pillow reduces 16-bit colour to 8 bits.
            samples = imagecodecs.png_decode(path.read_bytes())
        elif image.mode == "CMYK":
            samples = _cmyk_to_rgb(image, image.info.get("icc_profile"))
        else:
            samples = np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))
        # PNG's own getexif would decode the pixels again, to look for a chunk behind them.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        return _Stored(samples, (height, width), orientation)


def _displayed(stored: _Stored) -> tuple[np.ndarray, tuple[int, int]]:
    """Return upright ``(y, x, 1 or 3)`` samples, black where transparent, and the whole shape."""
    samples, shape = np.atleast_3d(stored.samples), stored.shape
    colours = 3 if samples.shape[2] >= 3 else 1
    samples, alpha = samples[..., :colours], samples[..., colours : colours + 1]
    # Some programs leave a fourth channel at zero and mean nothing by it.
    if alpha.any() and not alpha.all():
        samples = samples * (alpha > 0)
    transpose, down, across = _ORIENTATIONS.get(stored.orientation, (False, 1, 1))
    if transpose:
        samples, shape = samples.swapaxes(0, 1), shape[::-1]
    return samples[::down, ::across], shape


def read_photo(path: Path | str, longest_side: int | None = None) -> Photo:
    """Read a JPEG, PNG, BMP or TIFF photograph as upright 8-bit RGB.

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
    path = Path(path)
    with reading(path):
        samples, shape = _displayed(_decode(path, longest_side))
    try:
        pixels = to_uint8(samples, photo_range(samples))
    except InputError as error:
        raise InputError(f"{path}: {error}; save it with 8 or 16 bits") from error
    return Photo(pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2), shape)


def read_mask(path: Path | str) -> np.ndarray:
    """Read a mask as ``bool (y, x)``: the lesion is the brighter of its two displayed levels.

    Raises
    ------
    InputError
        If the file is damaged, too large, has more than two levels, or is drawn in alpha alone.
    """
    path = Path(path)
    with reading(path):
        samples, _ = _displayed(stored := _decode(path))
    level = samples[..., 0]
    if samples.shape[2] == 3:
        level = np.maximum(np.maximum(level, samples[..., 1]), samples[..., 2])
    low, high = float(level.min()), float(level.max())
    if low == high:
        alpha = np.atleast_3d(stored.samples)[..., -1]
        if alpha.any() and not alpha.all():  # Either part may be the lesion.
            raise InputError(f"{path}: is only black and transparent; save the lesion in white")
        return level > 0
    sample = level[::3, ::3].astype(np.float32)
    midtones = np.abs(sample - (low + high) / 2) < 0.42 * (high - low)
    if not math.isfinite(low + high) or midtones.mean() > MAX_MIDTONE_SHARE:
        raise InputError(f"{path}: is not a mask; save the lesion in white on black, with no greys")
    middle = (low + high) / 2
    return level > (middle if level.dtype.kind == "f" else math.floor(middle))


def write_mask(path: Path, mask: np.ndarray) -> None:
    """Write a ``bool (y, x)`` mask as an 8-bit PNG of 0 and 255."""
    with whole_file(path) as partial:
        levels = np.multiply(mask, np.uint8(255), order="C")
        runs, unfiltered = imagecodecs.PNG.STRATEGY.RLE, imagecodecs.PNG.FILTER.NONE
        partial.write_bytes(imagecodecs.png_encode(levels, strategy=runs, filter=unfiltered))


def is_mask_name(path: Path) -> bool:
    """Tell whether `path` ends as masks' names do, in any letter case."""
    return path.stem.lower().endswith(MASK_ENDINGS)


def image_stem(mask: Path) -> str:
    """Return the stem of the image that the file `mask` belongs to."""
    return mask.stem.rpartition("_")[0] if is_mask_name(mask) else mask.stem


def images_below(folder: Path) -> list[Path]:
    """List the images in `folder` and its subfolders, less hidden ones."""
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a folder")
    with reading(folder):
        return sorted(
            path
            for path in folder.rglob("*")
            if path.suffix.lower() in IMAGE_SUFFIXES
            and not any(part.startswith(".") for part in path.relative_to(folder).parts)
            and path.is_file()
        )


class MaskFolder:
    """The masks in a folder and its subfolders, listed once and found by their images' names.

    A mask is named as its image's stem, in any letter case, and then ``_segmentation``,
    ``_lesion``, ``_mask`` or nothing. Of masks with one name in several subfolders, an image's is
    the one whose folders are named as its own are.
    """

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        self._marked: dict[str, list[Path]] = defaultdict(list)
        self._bare: dict[str, list[Path]] = defaultdict(list)
        for path in images_below(self.folder):
            self._bare[path.stem.casefold()].append(path)
            if is_mask_name(path):
                self._marked[image_stem(path).casefold()].append(path)

    def find(self, image: Path) -> Path | None:
        """Return the mask of `image`, or None if there is none.

        Raises
        ------
        InputError
            If several masks fit equally well.
        """
        # `lesion segment` keeps the extension where two images share a stem, and drops `.ome`.
        names = {image.stem.casefold(), image.name, image.stem.casefold().removesuffix(".ome")}
        named = sorted(path for name in names for path in self._named(name))
        return self._nearest([path for path in named if path.resolve() != image.resolve()], image)

    def find_counterpart(self, mask: Path) -> Path | None:
        """As `find`, but given another `mask` of the same image."""
        return self._nearest(self._named(image_stem(mask)), mask)

    def _named(self, stem: str) -> list[Path]:
        return self._marked.get(stem.casefold()) or self._bare.get(stem.casefold(), [])

    def _nearest(self, masks: list[Path], owner: Path) -> Path | None:
        folders, fits = owner.absolute().parents, {}
        names = [folder.name for folder in folders]
        for mask in masks:
            place = mask.parent.relative_to(self.folder)
            shared = sum(part in names for part in place.parts)
            # `a/x_mask.png` is not the mask of `b/x.jpg` if there is an `a/x.jpg`.
            if shared == len(place.parts) or not any(
                (folder / place / owner.name).exists()
                and (folder / place / owner.name).resolve() != mask.resolve()
                for folder in folders
            ):
                fits[mask] = (shared, shared - len(place.parts), names[0] == mask.parent.name)
        best = [mask for mask, fit in fits.items() if fit == max(fits.values())]
        if len(best) > 1:
            raise InputError(f"{owner}: both {best[0]} and {best[1]} could be its mask; keep one")
        return best[0] if best else None


def find_mask(image: Path, folder: Path | str) -> Path:
    """Return the mask of `image` in `folder`. For many images, list it once with `MaskFolder`.

    Raises
    ------
    InputError
        If there is none, or several.
    """
    if (found := MaskFolder(folder).find(image)) is None:
        raise InputError(f"{image}: has no mask in {folder}; name it {image.stem}_segmentation.png")
    return found
