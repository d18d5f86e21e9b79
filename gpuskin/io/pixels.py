"""What stored samples mean: one rule each for palettes, grey, colour, footers and no-data.

The rule for black and white is in `gpuskin.ops.grey`, since arrays need it too.
"""

import functools
from pathlib import Path

import imagecodecs
import numpy as np

from gpuskin.errors import InputError, blaming
from gpuskin.io.formats import Raster
from gpuskin.io.notes import record, warn
from gpuskin.ops.grey import GreyRange, grey_range, photo_range, to_uint8

# ITU-R BT.601 in 256ths. They add up to 256, so grey that was saved as colour keeps its values.
LUMA = np.array([77, 150, 29], np.float32) / 256
BAND_ROWS, LOOK_UP_BAND = 256, 2**15
# Lossy compression leaves the channels of a grey image this far apart, as a share of white.
GREY_TOLERANCE = 0.02
# A coloured mark or scale bar covers less of an image than this.
MAX_MARKED_SHARE = 0.05
# Neighbouring entries of a lookup table such as ImageJ's Fire differ by no more, in grey levels.
DISPLAY_TABLE_STEP = 12
MAX_FOOTER_ROWS = 100
# In grey levels: how far text stands out, its background varies, and JPEG rings beside an edge.
TEXT_CONTRAST, FLATNESS, RINGING = 100, 4, 16
# Shares of a row that are background: in a blank row, in a footer on average, and in the scene.
BLANK_ROW, FOOTER_ROW, SCENE_ROW = 0.98, 0.6, 0.25
MIN_TEXT_SHARE = 0.002
# What scanners and scripts write where they measured nothing, beside NaN and huge floats.
NO_DATA = (0, -1, -999, -9999, 9999, -32768, 32767, 65535)
# How far outside the other values' range, in multiples of that range, a value must lie to mark
# holes: if it is one of NO_DATA, and if it is any other minimum or maximum.
NO_DATA_MARGIN, EXTREME_MARGIN = 1 / 20, 4
HUGE = 1e30
# For each EXIF orientation: whether to transpose, and then the step along y and along x.
ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def upright(image: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of a ``(y, x, ...)`` image, turned as its EXIF `orientation` says."""
    transpose, down, across = ORIENTATIONS.get(orientation, (False, 1, 1))
    return (image.swapaxes(0, 1) if transpose else image)[::down, ::across]


def has_inverting_ramp(raster: Raster) -> bool:
    """Tell whether the palette is ImageJ's Invert LUT, which shows 0 as white and 255 as black."""
    ramp = np.arange(255, -1, -1)[:, None].repeat(3, axis=1)
    return raster.palette is not None and np.array_equal(raster.palette, ramp)


def has_display_table(raster: Raster, samples: np.ndarray) -> bool:
    """Tell whether the palette is only for show, so that the stored values are the intensities."""
    if raster.palette is None or raster.format == "ImageJ":
        return raster.palette is not None
    if has_inverting_ramp(raster):
        # Other programs may write the same palette and mean it. We choose the darker reading.
        return bool(samples.mean() < 128)
    colours = raster.palette[:, :3].astype(int)
    steps = np.abs(np.diff(colours, axis=0)).max(axis=1)
    smooth = np.median(steps) > 0 and np.percentile(steps, 90) <= DISPLAY_TABLE_STEP
    return bool(smooth and is_colour(raster.palette[:, None].repeat(4, axis=0)))


@functools.lru_cache(4)
def _pair_table(table: bytes) -> np.ndarray:
    """Return what a `table` of up to 256 bytes makes of each pair of bytes, as ``uint16``."""
    single = np.frombuffer(table[:256].ljust(256, b"\0"), np.uint8)
    return single[np.arange(2**16, dtype=np.uint16).view(np.uint8)].view(np.uint16)


def _looked_up(indices: np.ndarray, table: bytes) -> np.ndarray:
    """Return ``table[indices]`` for bytes. Two at a time and in bands, it is much faster."""
    flat = np.empty(indices.size + indices.size % 2, np.uint8)
    result = flat[: indices.size].reshape(indices.shape)
    result[:], pairs = indices, flat.view(np.uint16)
    for start in range(0, len(pairs), LOOK_UP_BAND):
        band = pairs[start : start + LOOK_UP_BAND]
        _pair_table(table).take(band, out=band, mode="wrap")
    return result


def through_palette(raster: Raster, samples: np.ndarray) -> np.ndarray:
    """Return ``(..., channels)`` samples with any palette applied; one channel if it is grey."""
    if (palette := raster.palette) is None:
        return samples
    indices = samples[..., 0] if raster.bits != 1 else samples[..., 0] & 1
    if (palette == palette[:, :1]).all():
        palette = palette[:, :1]
        if indices.dtype == np.uint8:
            return _looked_up(indices, palette.tobytes())[..., None]
    return palette[indices]


class Intensities:
    """Reads slices or tiles. The first file decides whether palettes are applied to all.

    Attributes
    ----------
    first : ndarray, (frames, y, x, channels)
    """

    def __init__(self, first: Raster, max_pixels: int) -> None:
        self._max_pixels, samples = max_pixels, first.read(max_pixels)
        self._as_stored = has_display_table(first, samples[0])
        if self._as_stored:
            warn(f"{first.path}: its lookup table was taken as for display only, and left out")
        self.first = self._meant(first, samples)
        self._name, self._form = first.path.name, self._describe(self.first)

    def _meant(self, raster: Raster, samples: np.ndarray) -> np.ndarray:
        if raster.cmyk:
            return np.stack([to_srgb(raster, frame) for frame in samples])
        return samples if self._as_stored else through_palette(raster, samples)

    @staticmethod
    def _describe(samples: np.ndarray) -> str:
        return f"{samples.shape[2]}×{samples.shape[1]} px of {8 * samples.itemsize} bits"

    def read(self, raster: Raster) -> np.ndarray:
        """Return the samples of a further file, which must be like the first."""
        samples = self._meant(raster, raster.read(self._max_pixels))
        if (form := self._describe(samples)) != self._form:
            raise InputError(
                f"{raster.path}: is {form}, but {self._name} is {self._form}; keep one stack or"
                " mosaic in a folder"
            )
        return samples


def is_colour(image: np.ndarray) -> bool:
    """Tell whether a ``(y, x, channels)`` image has colour, and is not grey saved as colour."""
    if image.shape[2] < 3:
        return False
    red, green, blue = (image[::4, ::4, channel].astype(np.float32) for channel in range(3))
    spread = np.maximum(np.abs(red - green), np.abs(blue - green))
    return bool((spread > GREY_TOLERANCE * green.max()).mean() > MAX_MARKED_SHARE)


def to_grey(image: np.ndarray) -> np.ndarray:
    """Return the luma ``(y, x)`` of a ``(y, x, channels)`` image, in its type. Alpha is ignored."""
    if image.shape[2] < 3:
        return image[..., 0]
    grey = image[..., 1].copy()
    for top in range(0, len(image), BAND_ROWS):
        red, green, blue = np.moveaxis(image[top : top + BAND_ROWS, :, :3], 2, 0)
        if not (np.array_equal(red, green) and np.array_equal(blue, green)):
            luma = red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]
            grey[top : top + BAND_ROWS] = luma if image.dtype.kind == "f" else np.rint(luma)
    return grey


def told_range(path: Path, images: np.ndarray) -> GreyRange:
    """Return the `grey_range` of ``(..., y, x)`` images, and record it for the summary."""
    with blaming(path):
        levels = grey_range(images)
    record(grey_range=list(levels))
    if levels.black:
        warn(f"{path}: its values have an offset, so {levels.black:g} is taken as black")
    return levels


def _transformed(colours: np.ndarray, profile: bytes) -> np.ndarray:
    space = {1: "gray", 3: "rgb", 4: "cmyk"}[colours.shape[2]]
    colours = np.ascontiguousarray(colours[..., 0] if space == "gray" else colours)
    srgb = imagecodecs.cms_profile("srgb")
    return imagecodecs.cms_transform(
        colours, profile, srgb, colorspace=space, outcolorspace="rgb", outdtype=np.uint8
    )


@functools.lru_cache(16)
def _differs_from_srgb(profile: bytes, channels: int) -> bool:
    probe = np.random.default_rng(0).integers(0, 256, (32, 32, channels), np.uint8)
    return channels == 4 or np.abs(_transformed(probe, profile) - probe.astype(int)).mean() > 0.5


def to_srgb(raster: Raster, colours: np.ndarray) -> np.ndarray:
    """Return a photograph's ``(y, x, 1, 3 or 4)`` grey, RGB or CMYK as ``uint8 (y, x, 3)`` sRGB."""
    levels, channels = photo_range(colours, raster.bits), colours.shape[2]
    if colours.dtype.kind in "iu" and levels.white < 2 ** (raster.bits or 8 * colours.itemsize) - 1:
        warn(f"{raster.path}: uses few of its bits, so {levels.white:g} is taken as white")
    # A converter may leave the original's profile behind. Its header says what it is for.
    profile, space = raster.profile or b"", {1: b"GRAY", 3: b"RGB ", 4: b"CMYK"}[channels]
    try:
        if profile[16:20] == space and _differs_from_srgb(profile, channels):
            record(colour_profile="converted to sRGB")
            # Linear light needs all of its 16 bits until it has been converted.
            deep = colours.dtype == np.uint16 and levels.white == 2**16 - 1
            return _transformed(colours if deep else to_uint8(colours, levels), profile)
    except imagecodecs.CmsError:
        warn(f"{raster.path}: its colour profile is damaged, so its colours are taken as sRGB")
    colours = to_uint8(colours, levels)
    if channels == 4:
        left = 255 - colours.astype(np.uint16)
        return ((left[..., :3] * left[..., 3:] + 127) // 255).astype(np.uint8)
    return colours if channels == 3 else colours.repeat(3, axis=2)


def _pads_a_square(bottom: np.ndarray, rows: int) -> bool:
    """Tell whether the last `rows` of `bottom`, without which it is square, are a footer."""
    strip, above = bottom[-rows:], bottom[:-rows][-MAX_FOOTER_ROWS:]
    background = np.median(strip)
    flat, flat_above = (np.mean(abs(part - background) <= FLATNESS) for part in (strip, above))
    # A black slice is as flat as a footer, so there the footer must show text.
    text = np.mean(abs(strip - background) > min(TEXT_CONTRAST, 2 * np.ptp(above))) > MIN_TEXT_SHARE
    # A stitched mosaic's ragged edge is mostly flat too, but never all the way across.
    begins = np.mean(abs(strip[0] - background) <= RINGING) > BLANK_ROW
    return bool(flat > 0.5 and begins and (text or flat_above <= 0.5))


def _rows_of_text(bottom: np.ndarray, tolerance: int) -> int:
    """Count the rows of a footer that begins abruptly with a blank row, and then holds text."""
    usual = np.median(bottom, axis=1, keepdims=True)
    blank = (abs(bottom - usual) <= tolerance).mean(axis=1) > BLANK_ROW
    top = int(blank.argmax())
    shares = (abs(bottom - usual[top]) <= tolerance).mean(axis=1)
    abrupt = top > 0 and shares[top - 1] < SCENE_ROW and shares[top:].mean() > FOOTER_ROW
    return len(bottom) - top if abrupt and not blank[top:].all() else 0


def footer_rows(image: np.ndarray) -> int:
    """Count the rows of burnt-in text, on a flat background, under a grey ``(y, x)`` image."""
    height, width = image.shape
    bottom = to_uint8(np.nan_to_num(image[-2 * MAX_FOOTER_ROWS :])).astype(np.int16)
    # Most frames are square, so a few rows more are a footer even if they are blank.
    if 0 < (rows := height - width) <= MAX_FOOTER_ROWS and _pads_a_square(bottom, rows):
        return rows
    bottom = bottom[-MAX_FOOTER_ROWS - 1 :]
    # A dark slice differs from a footer by a few levels, and JPEG blurs a bright one's by more.
    return max(_rows_of_text(bottom, tolerance) for tolerance in (0, FLATNESS, RINGING))


def with_holes(values: np.ndarray) -> np.ndarray:
    """Return a map of depths as ``float32``, with NaN where nothing was measured.

    A value of `NO_DATA`, or the lowest or highest, marks holes where it lies apart from nearly all
    the others. So a map of heights may well pass through 0, or have its skin there.
    """
    depth = np.where(np.abs(values.astype(np.float64)) < HUGE, values, np.nan).astype(np.float32)
    others = depth[np.isfinite(depth) & ~np.isin(depth, NO_DATA)]
    if not others.size:
        return depth
    margins: dict[float, float] = dict.fromkeys(NO_DATA, NO_DATA_MARGIN)
    between = others[(others > others.min()) & (others < others.max())]
    if between.size > others.size / 2:
        margins |= dict.fromkeys((others.min(), others.max()), EXTREME_MARGIN)
        others = between
    low, high = np.percentile(others, (0.1, 99.9))
    for value, margin in margins.items():
        marked = depth == value
        apart = max(low - value, value - high) > margin * (high - low)
        if apart and (value != 0 or marked.sum() < others.size):
            depth[marked] = np.nan
    return depth
