"""The part of a photograph that shows skin: inside any frame and any dark vignette."""

import numpy as np

from gpuskin.backend import Array, backend_of, follows_array, to_host

# A vignette is darker than this share of the bright skin, and than this grey level.
DARK_SHARE, BRIGHT_PERCENTILE, DARK_LEVEL = 0.3, 95, 60
WHITE_LEVEL = 250
# A row is part of a white frame if this share of it is white; the rest may be burnt-in text.
FRAME_SHARE = 0.98
# The picture inside a frame has less than this share of white pixels.
WHITE_INSIDE = 0.1
HULL_SIDES = 48
# Shares of the mean side: the widest burnt-in stroke, and the soft rim of a vignette.
STROKE, RIM = 0.03, 0.01


def _inside_white_frame(white: np.ndarray) -> np.ndarray:
    """Return all but the white rows and columns along the edges."""
    inside = np.zeros_like(white)
    rows, columns = (np.flatnonzero(white.mean(axis) < FRAME_SHARE) for axis in (1, 0))
    if not len(rows) or not len(columns):
        return ~inside
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    inside[box] = True
    # A lesion on overexposed skin has white rows around it too, but does not fill their box.
    return inside if white[box].mean() < WHITE_INSIDE else np.ones_like(white)


def _convex_hull(mask: np.ndarray) -> np.ndarray:
    """Return the smallest polygon around `mask` whose sides have `HULL_SIDES` fixed directions.

    It takes a tenth of the time of scikit-image's ``convex_hull_image``.
    """
    height, width = mask.shape
    rows = np.flatnonzero(mask.any(axis=1))
    ends = np.stack([mask.argmax(axis=1), width - 1 - mask[:, ::-1].argmax(axis=1)])[:, rows]
    headings = np.linspace(-np.pi / 2, np.pi / 2, HULL_SIDES // 2 + 1)[1:-1, None]
    slopes, y, x = np.tan(headings), np.arange(height), np.arange(width)
    left = ((ends[0] + slopes * rows).min(axis=1, keepdims=True) - slopes * y).max(axis=0)
    right = ((ends[1] + slopes * rows).max(axis=1, keepdims=True) - slopes * y).min(axis=0)
    between = (y >= rows[0]) & (y <= rows[-1])
    return between[:, None] & (x > left[:, None] - 0.5) & (x < right[:, None] + 0.5)


@follows_array
def field_mask(image: Array) -> Array:
    """Return what is neither a black or white frame nor a dark vignette.

    A field is convex, so it is the hull of the lit pixels: a black lesion that runs into the
    vignette stays inside it.

    Parameters
    ----------
    image : array of uint8, (y, x, 3)

    Returns
    -------
    array of bool, (y, x)
        Never empty: a picture that is dark all over is all field.
    """
    backend = backend_of(image)
    xp, ndimage = backend.xp, backend.ndimage
    red, green, blue = (image[..., channel] for channel in range(3))
    side = (image.shape[0] * image.shape[1]) ** 0.5
    inside = _inside_white_frame(to_host(xp.minimum(xp.minimum(red, green), blue) >= WHITE_LEVEL))
    value = xp.maximum(xp.maximum(red, green), blue)
    bright = float(xp.percentile(value[::4, ::4], BRIGHT_PERCENTILE))
    lit = value > min(DARK_SHARE * bright, DARK_LEVEL)
    lit = to_host(ndimage.grey_opening(lit.view(xp.uint8), size=round(STROKE * side) | 1)) > 0
    lit &= inside
    field = _convex_hull(lit) if lit.any() else inside
    # One dark corner is no vignette: it may be a lesion that runs off the picture.
    if field[[0, 0, -1, -1], [0, -1, 0, -1]].sum() > 2:
        return xp.ones(field.shape, bool)
    shrunk = ndimage.minimum_filter(backend.put(field), size=2 * round(RIM * side) + 1)
    return shrunk if shrunk.any() else backend.put(field)
