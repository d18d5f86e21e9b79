"""Decoding grey images, and what their pixels mean."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from gpuskin.errors import GpuskinError, InputError

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".bmp", ".png", ".jpg", ".jpeg", *TIFF_SUFFIXES)
MAX_SLICE_PIXELS = 4096 * 4096
MAX_CHANNELS = 4
MAX_FOOTER_ROWS = 100
MIN_TEXT_CONTRAST = 100
# Lossy compression leaves the channels of a grey image this far apart, as a share of white.
GREY_TOLERANCE = 0.02
_FILTERS_LOCK = threading.Lock()

# Each reader checks its own limit against the header, and says which it is.
Image.MAX_IMAGE_PIXELS = None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while `path` is read into one line that names it."""
    thread, damage = threading.get_ident(), []

    # tifffile only logs that a file is cut short, and returns the pages before the cut.
    def note_damage(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        lost = record.levelno >= logging.ERROR or "missing" in message or "failed" in message
        if lost and record.thread == thread and "TiffTag" not in message:
            damage.append(message.rpartition("> ")[2])
        return record.thread != thread

    with _FILTERS_LOCK:
        tifffile.logger().addFilter(note_damage)
    try:
        yield
        if damage:
            raise ValueError(damage[0])
    except GpuskinError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception as error:  # Decoders raise every kind of exception on broken files.
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        message = f"{path}: cannot be read ({cause}); it may be damaged, so copy or export it again"
        raise InputError(message) from error
    finally:
        # A new list, since another thread may be going through the old one.
        with _FILTERS_LOCK:
            logger = tifffile.logger()
            logger.filters = [other for other in logger.filters if other is not note_damage]


def image_files(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """List the images directly in `folder`, less hidden files such as macOS's ``._*``."""
    with reading(folder):
        return sorted(
            path
            for path in folder.iterdir()
            if path.suffix.lower() in suffixes and path.name[0] != "." and not path.is_dir()
        )


def check_size(path: Path, shape: tuple[int, ...], limit: int, unit: str = "pixels") -> None:
    """Refuse an image whose header announces more than `limit` values."""
    if math.prod(shape) > limit:
        size = "×".join(map(str, shape))
        raise InputError(f"{path}: {size} is past the limit of {limit:,} {unit}; split or crop it")


def decode_image(path: Path, max_pixels: int = MAX_SLICE_PIXELS) -> np.ndarray:
    """Decode one image at its own bit depth, as ``(y, x)`` or ``(y, x, channels)``."""
    with reading(path):
        if path.suffix.lower() in TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                page = tiff.pages.first
                check_size(path, (page.imagelength, page.imagewidth), max_pixels)
                check_size(path, (page.samplesperpixel,), MAX_CHANNELS, "channels")
                series = tiff.series[0]
                if set(series.axes) - set("YXS"):
                    raise InputError(f"{path}: holds several images, not one; give it by itself")
                return tiff_pixels(page, series.axes, series.asarray())
        with Image.open(path) as image:
            check_size(path, image.size[::-1], max_pixels)
            if image.format == "PNG":  # Pillow reduces 16-bit colour to 8 bits.
                return imagecodecs.png_decode(path.read_bytes())
            return np.asarray(image if image.mode == "L" else image.convert("RGB"))


def tiff_pixels(page: tifffile.TiffPage, axes: str, data: np.ndarray) -> np.ndarray:
    """Give TIFF samples their meaning: channels last, a grey palette applied, black at zero."""
    if "S" in axes:
        return np.moveaxis(data, axes.index("S"), -1)
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and data.dtype.kind == "u":
        return (2**page.bitspersample - 1) - data
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        red, green, blue = page.colormap
        # A coloured palette is a display table over the intensities, as ImageJ writes.
        if (red == green).all() and (green == blue).all():
            return (red >> 8 if red.max() > 255 else red).astype(np.uint8)[data]
    return data


def to_grey(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Return ``(y, x)`` from grey that may be saved as colour or with alpha."""
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] < 3:
        return pixels[..., 0]
    sample = pixels[::4, ::4, :3].astype(np.float32)
    # A coloured mark or scale bar does not make a photograph.
    if (np.ptp(sample, axis=2) > GREY_TOLERANCE * sample.max()).mean() > 0.05:
        raise InputError(f"{path}: is a colour image, but confocal images are grey")
    return pixels[..., 1]


def rows_without_footer(first: np.ndarray) -> int:
    """Return the height of a slice, less any strip of burnt-in text under its image."""
    height, width = first.shape[:2]
    if first.size == 0:
        return height
    if 0 < height - width <= MAX_FOOTER_ROWS:
        strip, above = first[width:], first[:width][-MAX_FOOTER_ROWS:]
        # Text lies on one flat background. So does a black slice, but then nothing stands out.
        text = _range(strip) > min(2 * _range(above), MIN_TEXT_CONTRAST)
        if _flat(strip, strip) and (text or not _flat(above, strip)):
            return width
    return height - _text_rows(first[-MAX_FOOTER_ROWS - 1 :])


def _range(pixels: np.ndarray) -> float:
    return float(pixels.max()) - float(pixels.min())


def _flat(pixels: np.ndarray, strip: np.ndarray) -> bool:
    """Tell whether most `pixels` have the usual value of `strip`."""
    usual = np.median(strip.astype(np.float32), axis=(0, 1))
    return bool((np.abs(pixels - usual) <= _range(strip) / 64).mean() > 0.5)


def _text_rows(bottom: np.ndarray) -> int:
    """Count the last rows that begin abruptly with a blank one, and go on to hold text."""
    blank = (bottom == bottom[:, :1]).reshape(len(bottom), -1).all(axis=1)
    top = int(blank.argmax())
    if top == 0 or blank[top:].all():
        return 0
    shares = (bottom == bottom[top, 0]).reshape(len(bottom), -1).mean(axis=1)
    return len(bottom) - top if shares[top - 1] < 0.25 and shares[top:].mean() > 0.6 else 0
