"""What the network is shown: a box of the photograph, as colours relative to its own skin."""

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant
from gpuskin.lesion.preprocess import Prepared
from gpuskin.lesion.regions import Box

VIEW = 64
# Added before the logarithm, so that noise in the blacks does not count as structure.
BLACK = 12.0
RED, GREEN, BLUE, ROUGHNESS, FIELD = range(5)
# Log RGB to lightness, red against green, and green against blue, at similar SDs.
_OPPONENTS = np.array([[1 / 3, 2, 0], [1 / 3, -2, 2], [1 / 3, 0, -2]], np.float32)
_TYPICAL_SKIN = np.array([5.1, 0.4, 0.2], np.float32)
# Contrast below this is noise, and is not amplified further.
CONTRAST_FLOOR = 0.03
# These bring each input to an SD near 1. The stored weights were fitted with them, so they are part
# of the segmenter's format, and no setting.
SKIN_SHARPNESS, COLOUR_GAIN, COLOUR_LIMIT, CONTRAST_LIMIT = 2, 2.5, 2, 4
ROUGHNESS_FLOOR, ROUGHNESS_OFFSET, MEAN_RADIUS = 0.005, 0.5, 0.75


def planes_of(prepared: Prepared) -> Array:
    """Return ``float32 (5, y, x)``: log red, green and blue, roughness, and the field."""
    xp = backend_of(prepared.image).xp
    planes = xp.zeros((5, *prepared.field.shape), xp.float32)
    planes[:3] = xp.log(prepared.image.transpose(2, 0, 1).astype(xp.float32) + BLACK)
    green = planes[GREEN]
    down, across = green[2:, 1:-1] - green[:-2, 1:-1], green[1:-1, 2:] - green[1:-1, :-2]
    planes[ROUGHNESS, 1:-1, 1:-1] = xp.sqrt(down**2 + across**2)
    planes[FIELD] = prepared.field
    return planes


def _shares(start: float, stop: float, count: int, size: int) -> np.ndarray:
    """Return ``(count, size)``: each pixel's share in `count` even cells from `start` to `stop`."""
    step = (stop - start) / count
    centres = np.clip(start + step * (np.arange(count, dtype=np.float32) + 0.5), 0.5, size - 0.5)
    distances = np.abs(centres[:, None] - np.arange(size, dtype=np.float32) - 0.5)
    shares = np.clip((max(step, 1) + 1) / 2 - distances, 0, 1)
    return shares / shares.sum(axis=1, keepdims=True)


def stretch(planes: Array, box: Box, shape: tuple[int, int] = (VIEW, VIEW)) -> Array:
    """Resample `box` of ``float32 (..., y, x)`` to `shape`, with its own scale along each axis."""
    backend = backend_of(planes)
    top, left, bottom, right = map(float, box)
    rows = backend.put(_shares(top, bottom, shape[0], planes.shape[-2]))
    return rows @ planes @ backend.put(_shares(left, right, shape[1], planes.shape[-1]).T)


@device_constant
def _tables(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    along = np.linspace(-1, 1, size, dtype=np.float32)
    return np.hypot(along[:, None], along), _OPPONENTS.T.copy(), _TYPICAL_SKIN[:, None, None]


def network_inputs(views: Array) -> Array:
    """Turn ``(views, 5, y, x)`` planes into the network's ``(y, views, x, 12)`` inputs.

    Differences of logarithms do not change with exposure or white balance, and those divided by
    the view's contrast do not change with the camera's tone curve either.
    """
    backend = backend_of(views)
    xp = backend.xp
    radius, opponents, typical = _tables(backend, views.shape[-1])

    def mean(values: Array, weights: Array) -> Array:
        total = weights.sum(axis=(2, 3), keepdims=True) + 1e-6
        return (values * weights).sum(axis=(2, 3), keepdims=True) / total

    colour = (opponents @ views[:, :3].reshape(len(views), 3, -1)).reshape(views[:, :3].shape)
    field, roughness = views[:, FIELD, None], views[:, ROUGHNESS, None]
    # Skin is the lighter and the outer part of the field.
    lightness = colour[:, :1] - mean(colour[:, :1], field)
    sd = xp.sqrt(mean(lightness**2, field) + CONTRAST_FLOOR**2)
    skin = mean(colour, field * radius * (1 + xp.tanh(SKIN_SHARPNESS * lightness / sd)))
    relative = (colour - skin) * field
    contrast = xp.sqrt(mean((relative**2).sum(axis=1, keepdims=True), field) + CONTRAST_FLOOR**2)

    relative_roughness = roughness / (mean(roughness, field) + ROUGHNESS_FLOOR)
    channels = [
        xp.tanh(relative * COLOUR_GAIN) * COLOUR_LIMIT,
        xp.clip(relative / contrast, -CONTRAST_LIMIT, CONTRAST_LIMIT),
        (colour - typical) * field,
        xp.log(relative_roughness + ROUGHNESS_OFFSET) * field,
        1 - field,
        xp.broadcast_to(2 * (radius - MEAN_RADIUS), field.shape),
    ]
    return xp.ascontiguousarray(xp.concatenate(channels, axis=1).transpose(2, 0, 3, 1))
