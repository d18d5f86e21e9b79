"""A lesion and the skin beside it, at the working scale, with all else painted out."""

from dataclasses import dataclass

import numpy as np

from gpuskin.backend import Array, Backend, backend_of, device_constant, to_host
from gpuskin.errors import InputError
from gpuskin.lesion.features.scale import blur, rescale, working_shape
from gpuskin.lesion.features.statistics import percentiles

# Lengths are in working pixels, and colour differences in CIELAB units.
MIN_LESION_PIXELS, MIN_SKIN_PIXELS = 6, 24
SKIN_GAP, SKIN_REACH = 2, 14
SKIN_TOLERANCE = 16.0
BLACK_LIGHTNESS = 12.0
VIGNETTE_HALO = 4
ALIGNED_SIDE = 48
# JPEG keeps colour at half the resolution of brightness, and more coarsely still.
CHROMA_BLUR = 1.8
# It smooths the steps of a coarse mask, which would lengthen its border.
OUTLINE_BLUR = 1.0
# The luma weights of ITU-R BT.601, which JPEG uses.
LUMA = (0.299, 0.587, 0.114)
# In grey levels, added before a logarithm so that noise in the blacks is no pigment.
PIGMENT_OFFSET = 8
# Where no skin shows, the lightest tenth of the lesion's pixels stands in for it.
STAND_IN_SKIN = 10
# For the principal axes: the least cover of a pixel that counts, and the least variance.
MIN_COVER, MIN_VARIANCE = 0.02, 0.25
# Normalising brings the skin to this colour, which is about (75, 10, 12) in CIELAB.
STANDARD_SKIN = (210, 178, 163)
# Skin is lighter than this share of the bright percentile of the lesion and its surroundings.
LIT_SHARE, BRIGHT_PERCENT = 0.3, 95
# IEC 61966-2-1: sRGB's curve has a linear toe up to a knee, and then a power with an offset.
SRGB_KNEE, SRGB_TOE, SRGB_OFFSET, SRGB_POWER = 0.04045, 12.92, 0.055, 2.4
SRGB_TO_XYZ = ((0.4124, 0.3576, 0.1805), (0.2126, 0.7152, 0.0722), (0.0193, 0.1192, 0.9505))
# CIE 15: likewise for CIELAB's cube root.
LAB_KNEE, LAB_TOE, LAB_OFFSET = 0.008856, 7.787, 16
LAB_AXES = ((0, 116, 0), (500, -500, 0), (0, 200, -200))


class NothingToMeasure(InputError):
    """The mask covers too little of the picture."""


@dataclass(frozen=True)
class View:
    """What the features are measured on. Planes are ``(..., y, x)``, cropped to lesion and skin.

    Attributes
    ----------
    rgb, lab : array of float32, (3, y, x)
        0 to 255, and CIELAB.
    pigments : array of float32, (2, y, x)
        The haemoglobin and melanin indices, which do not change with the strength of the light.
    cover : array of float32, (y, x)
        How much of each pixel the mask covers.
    inset : array of float32, (y, x)
        Distance from the border, positive inside the lesion.
    lesion, skin : array of int
        Flat indices. Where a lesion fills the frame, its lightest tenth stands for the skin.
    centre : ndarray, (2,)
    axes : ndarray, (2, 2)
        The major and the minor axis, as rows of ``(y, x)``.
    sds : ndarray, (2,)
        The lesion's SD along them.
    """

    rgb: Array
    lab: Array
    pigments: Array
    cover: Array
    inset: Array
    lesion: Array
    skin: Array
    centre: np.ndarray
    axes: np.ndarray
    sds: np.ndarray


def pixels_at(planes: Array, indices: Array) -> Array:
    """Return ``(..., n)`` from `planes`, ``(..., y, x)``, at flat `indices`."""
    return planes.reshape(*planes.shape[:-2], -1).take(indices, axis=-1)


def offsets_of(view: View, indices: Array) -> Array:
    """Return how far down and across from the centre the pixels at `indices` lie, ``(2, n)``."""
    xp, width, (y, x) = backend_of(indices).xp, view.inset.shape[1], view.centre.tolist()
    return xp.stack([indices // width - y, indices % width - x]).astype(xp.float32)


@device_constant
def _lab_tables() -> tuple[np.ndarray, ...]:
    level = np.arange(256) / 255
    power = ((level + SRGB_OFFSET) / (1 + SRGB_OFFSET)) ** SRGB_POWER
    linear = np.where(level > SRGB_KNEE, power, level / SRGB_TOE)
    xyz, lab = np.array(SRGB_TO_XYZ), np.array(LAB_AXES)
    xyz /= xyz.sum(axis=1, keepdims=True)
    return tuple(table.astype(np.float32) for table in (linear, xyz, lab))


def _to_lab(rgb: Array) -> Array:
    """Convert whole grey levels, ``(3, y, x)``, to CIELAB.

    scikit-image's ``rgb2lab`` has other digits in its matrix and white point. It would move the
    features that stored models were fitted on, and without cuCIM it would leave the GPU.
    """
    backend = backend_of(rgb)
    xp = backend.xp
    linear, to_xyz, to_lab = _lab_tables(backend)
    xyz = to_xyz @ linear.take(rgb.astype(xp.int32).reshape(3, -1))
    lab = to_lab @ xp.where(
        xyz > LAB_KNEE, xp.cbrt(xyz), LAB_TOE * xyz + LAB_OFFSET / LAB_AXES[0][1]
    )
    lab[0] -= LAB_OFFSET
    return lab.reshape(rgb.shape)


def _pigments(rgb: Array) -> Array:
    """Blood absorbs green, and melanin absorbs steadily more towards blue."""
    xp = backend_of(rgb).xp
    red, green, blue = 100 * xp.log(rgb + PIGMENT_OFFSET)
    return xp.stack([(red + blue) / 2 - green, red - blue])


def _vignette(lightness: Array, inside: Array) -> Array:
    """Find the black that reaches in from the frame's edge, and its fading rim."""
    backend = backend_of(lightness)
    xp, black = backend.xp, lightness < BLACK_LIGHTNESS
    if not (black & ~inside).any():
        return xp.zeros_like(inside)
    labels, count = backend.ndimage.label(black)
    sides = xp.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    # Black that lies mostly within the mask is the lesion's own pigment.
    vignette = xp.bincount(labels.ravel(), xp.where(inside, -1, 1).ravel(), count + 1) > 0
    vignette &= xp.bincount(sides, minlength=count + 1) > 0
    vignette[0] = False
    return backend.ndimage.maximum_filter(vignette[labels], 2 * VIGNETTE_HALO + 1)


def _skin(lab: Array, ring: Array) -> Array | None:
    """Keep the pixels of `ring` that have its usual colour: no sticker, ink or dark hair."""
    xp = backend_of(lab).xp
    indices = xp.flatnonzero(ring)
    if len(indices) < MIN_SKIN_PIXELS:
        return None
    colours = pixels_at(lab, indices)
    usual = xp.asarray(percentiles(colours, [50]))
    indices = indices[((colours - usual) ** 2).sum(axis=0) < SKIN_TOLERANCE**2]
    return indices if len(indices) >= MIN_SKIN_PIXELS else None


def _crop(inside: np.ndarray) -> tuple[slice, ...]:
    spans = (np.flatnonzero(inside.any(axis=1 - axis)) for axis in (0, 1))
    return tuple(slice(max(span[0] - SKIN_REACH, 0), span[-1] + SKIN_REACH + 1) for span in spans)


def _principal_axes(cover: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a region's centre, its axes (major first, pointing to the longer tail) and SDs."""
    points = np.array(np.nonzero(cover > MIN_COVER))
    weights = cover[points[0], points[1]].astype(float)
    weights /= weights.sum()
    centre = points @ weights
    offsets = points - centre[:, None]
    variances, vectors = np.linalg.eigh((offsets * weights) @ offsets.T)
    axes = vectors.T[::-1]
    along = axes @ offsets
    tails = np.where((along * along * along) @ weights < 0, -1, 1)
    return centre, axes * tails[:, None], np.sqrt(np.maximum(variances[::-1], MIN_VARIANCE))


def working_planes(image: Array, mask: Array, backend: Backend) -> tuple[Array, Array]:
    """Bring ``uint8 (y, x, 3)`` and its ``bool`` mask to the working scale.

    Returns
    -------
    rgb : array of float32, (3, y, x)
    cover : array of float32, (y, x)
        As in `View`.
    """
    rgb = rescale(image, working_shape(image.shape), backend)
    cover = blur(rescale(mask[..., None], rgb.shape[1:], backend)[0], OUTLINE_BLUR)
    if int((cover > 0.5).sum()) < MIN_LESION_PIXELS:
        raise NothingToMeasure(
            "the mask is empty or too small to measure; crop closer to the lesion"
        )
    return rgb, cover


def normalising_gains(rgb: Array, cover: Array) -> Array:
    """Return the factors, ``(3, 1, 1)``, that give the skin beside the lesion `STANDARD_SKIN`.

    Exposure and white balance multiply each channel, so the product depends on neither.
    """
    backend = backend_of(rgb)
    xp, distance = backend.xp, backend.ndimage.distance_transform_edt(cover <= 0.5)
    near = distance <= SKIN_REACH
    colours, around = rgb[:, near] + 1e-3, distance[near] > SKIN_GAP
    relative = colours / backend.put(percentiles(colours, [BRIGHT_PERCENT]))
    lightness = relative.mean(axis=0)
    skin = around & (lightness > LIT_SHARE)
    if int(skin.sum()) < MIN_SKIN_PIXELS:
        skin = xp.argsort(lightness)[-(len(lightness) // STAND_IN_SKIN + 1) :]
    gains = np.array(STANDARD_SKIN, np.float32) / percentiles(colours[:, skin], [50])[:, 0]
    return backend.put(gains[:, None, None])


def view_of(rgb: Array, cover: Array) -> View:
    """Prepare the `working_planes` for measuring."""
    backend = backend_of(rgb)
    xp, distance = backend.xp, backend.ndimage.distance_transform_edt
    grey = LUMA[0] * rgb[0] + LUMA[1] * rgb[1] + LUMA[2] * rgb[2]
    # Rounding gives every image the same noise floor, however many pixels were averaged.
    rgb = xp.clip(xp.rint(grey + blur(rgb - grey, CHROMA_BLUR)), 0, 255)
    lab, inside = _to_lab(rgb), cover > 0.5
    vignette = _vignette(lab[0], inside)
    if int((inside & ~vignette).sum()) < MIN_LESION_PIXELS:
        raise NothingToMeasure("the mask lies in the black border of the image; check the mask")
    box = (..., *_crop(to_host(inside)))
    rgb, lab, cover, inside, vignette = (
        xp.ascontiguousarray(plane[box]) for plane in (rgb, lab, cover, inside, vignette)
    )
    inward = distance(xp.pad(inside, 1))[1:-1, 1:-1]
    inset = (inward - distance(~inside)).astype(xp.float32)
    lesion = xp.flatnonzero(inside & ~vignette)
    skin = _skin(lab, (inset < -SKIN_GAP) & (inset >= -SKIN_REACH) & ~vignette)
    if skin is None:
        skin = lesion[xp.argsort(pixels_at(lab[0], lesion))[-(len(lesion) // STAND_IN_SKIN + 1) :]]
    kept = (inset >= -SKIN_GAP) & ~vignette
    kept.reshape(-1)[skin] = True
    rgb, lab = (
        xp.where(kept, planes, pixels_at(planes, skin).mean(axis=1)[:, None, None])
        for planes in (rgb, lab)
    )
    axes = _principal_axes(to_host(cover))
    return View(rgb, lab, _pigments(rgb), cover, inset, lesion, skin, *axes)


def bounded_cover(view: View) -> Array:
    """Return the cover with nothing on its edge, so that `turned` finds no lesion past it."""
    cover = view.cover.copy()
    cover[0] = cover[-1] = cover[:, 0] = cover[:, -1] = 0
    return cover


def turned(view: View, planes: Array, low: np.ndarray, high: np.ndarray) -> Array:
    """Sample `planes` on a square grid about the centre, with the major axis along its rows.

    The grid runs from `low` to `high` along the two axes. Past the view, its edge is repeated.
    """
    backend = backend_of(planes)
    xp, (height, width) = backend.xp, planes.shape[-2:]
    steps = (np.arange(ALIGNED_SIDE) + 0.5) / ALIGNED_SIDE
    along, across = low[:, None] + np.outer(high - low, steps)
    grid = view.axes[0][:, None, None] * along + view.axes[1][:, None, None] * across[:, None]
    y, x = backend.put((grid + view.centre[:, None, None]).astype(np.float32))
    y, x = xp.clip(y, 0, height - 1), xp.clip(x, 0, width - 1)
    top, left = xp.floor(y), xp.floor(x)
    down, right = y - top, x - left
    corner = (top * width + left).astype(xp.int32)
    step_x, step_y = right > 0, (down > 0) * width
    upper, lower = (
        pixels_at(planes, row) * (1 - right) + pixels_at(planes, row + step_x) * right
        for row in (corner, corner + step_y)
    )
    return upper + (lower - upper) * down
