"""Which of a mask's two colours is the lesion."""

import math
from pathlib import Path

import numpy as np
from scipy import ndimage

from gpuskin.errors import InputError
from gpuskin.io.notes import warn

SAMPLE_SIDE = 400
# A pixel has a colour if it lies within this share of the contrast between the two.
COLOUR_TOLERANCE = 0.08
# Soft edges and JPEG ringing leave some pixels between a mask's two colours, but never this share.
MAX_MIDTONE_SHARE = 0.15
# In a mask, at least this share has exactly one of the two colours. In a photograph, far less.
MIN_EXACT_SHARE = 0.4
# A third colour counts as a class if its area is over this share of the smaller class's.
MAX_THIRD_SHARE = 0.03
# A frame covers at least this share of the border, and its hole this share of the image.
FRAME_SHARE, HOLE_SHARE = 0.9, 0.002
# A lesion that holds more of the border than this is possible, but worth a look.
DOUBTFUL_BORDER_SHARE = 0.6
# A rim along a side is at most this many pixels wide, or this share of the image if that is more.
RIM_PIXELS, RIM_SHARE = 3, 0.03


def _reduced(image: np.ndarray) -> np.ndarray:
    step = math.ceil(max(image.shape[:2]) / SAMPLE_SIDE)
    return image[::step, ::step]


def _commonest(colours: np.ndarray) -> np.ndarray:
    codes = colours @ 2.0 ** (16 * np.arange(colours.shape[1]))
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    return colours[first[counts.argmax()]]


def two_colours(path: Path, image: np.ndarray, lossy: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the commonest colour of ``(y, x, channels)``, and the commonest unlike it."""
    sample = _reduced(image).astype(np.float32)
    first = _commonest(sample.reshape(-1, sample.shape[2]))
    from_first = np.abs(sample - first).max(axis=2)
    if not from_first.any():  # The sample missed the lesion, if there is one.
        return first, image[
            np.unravel_index((image != first).any(axis=2).argmax(), image.shape[:2])
        ]
    second = _commonest(sample[from_first > from_first.max() / 2])
    from_second, contrast = np.abs(sample - second).max(axis=2), np.abs(second - first).max()
    off = np.minimum(from_first, from_second) / contrast
    if not off.any():
        return first, second
    if np.mean(off > COLOUR_TOLERANCE) > MAX_MIDTONE_SHARE or np.mean(off == 0) < MIN_EXACT_SHARE:
        raise InputError(f"{path}: is not a mask; save the lesion in white on black, with no greys")
    # Soft edges spread over many values, whereas a third class has a single value.
    others = off[off > (COLOUR_TOLERANCE if lossy else 0)]
    third = np.unique(others, return_counts=True)[1].max(initial=0)
    smaller = min(np.sum(from_first < from_second), np.sum(from_first > from_second))
    if third > max(MAX_THIRD_SHARE * smaller, len(others) / 2):
        raise InputError(f"{path}: has more than two classes; save the lesion in white on black")
    return first, second


def _border_share(mask: np.ndarray) -> float:
    return float(np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean())


def _rim_width(lines: np.ndarray) -> int:
    """Count the first rows of a mask that are all of one colour, if the other follows abruptly."""
    most = min(max(RIM_PIXELS, int(RIM_SHARE * len(lines))), len(lines) // 4)
    alike = (lines[: most + 1] == lines[0, 0]).mean(axis=1)
    width = int((alike < 1).argmax())
    return width if alike[width] < 0.5 else 0


def _inside_rim(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut off any rim, as watershed tools leave. Also return its widths, as `np.pad` takes them."""
    top, bottom, left, right = map(_rim_width, (mask, mask[::-1], mask.T, mask.T[::-1]))
    inside = mask[top : mask.shape[0] - bottom, left : mask.shape[1] - right]
    return inside, np.array([[top, bottom], [left, right]])


def _is_frame(mask: np.ndarray) -> bool:
    """Tell whether `mask` surrounds a hole, as the skin or an outline surrounds a lesion."""
    sample = _reduced(mask)
    parts, _ = ndimage.label(~sample)
    edge = np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1], [0]])
    hole = np.delete(np.bincount(parts.ravel()), edge).sum() / sample.size
    outside = 1 - hole - sample.mean()
    framed = _border_share(mask) >= FRAME_SHARE and hole > outside
    return bool(hole > HOLE_SHARE and (framed or hole > sample.mean()))


def lesion_in(path: Path, image: np.ndarray, lossy: bool) -> np.ndarray:
    """Return the lesion, ``bool (y, x)``, in the ``(y, x, 1 or 3)`` mask `path`."""
    first, second = (one.astype(float) for one in two_colours(path, image, lossy))
    if (first == second).all():
        return np.full(image.shape[:2], first.any())
    channel = np.abs(second - first).argmax()
    high, low = (first, second) if first[channel] > second[channel] else (second, first)
    middle = (high[channel] + low[channel]) / 2
    mask = image[..., channel] > (middle if image.dtype.kind == "f" else math.floor(middle))
    tolerance, white = COLOUR_TOLERANCE * np.abs(high - low).max(), max(*high, *low)
    tinted = [np.ptp(one) > tolerance for one in (high, low)]
    black_or_white = [
        one.max() <= tolerance or one.min() >= white - tolerance for one in (high, low)
    ]
    inside, rim = _inside_rim(mask)
    if any(tinted) and not any(black_or_white):
        warn(f"{path}: has two colours; the one that holds less of the border is taken as lesion")
        inverted = _border_share(inside) >= 0.5
    else:
        inverted = tinted[1]
    mask, inside = (~mask, ~inside) if inverted else (mask, inside)
    if _is_frame(inside):
        raise InputError(
            f"{path}: its lesion would be a frame with a hole; fill the lesion in white, on black"
        )
    if _border_share(inside) > DOUBTFUL_BORDER_SHARE:
        if any(tinted) and max(high.min(), low.min()) >= white - tolerance:
            raise InputError(
                f"{path}: its colour holds most of the border, so the lesion may be the white part;"
                " save the lesion in white on black"
            )
        warn(f"{path}: its lesion holds most of the border; check that the mask is not inverted")
    return mask & np.pad(inside, rim, mode="edge") if rim.any() else mask
