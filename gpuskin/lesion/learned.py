"""The default segmentation: a small network looks at the whole field, and then more closely."""

from dataclasses import dataclass

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant
from gpuskin.lesion.model import SegmenterModel
from gpuskin.lesion.network import forward
from gpuskin.lesion.preprocess import Prepared
from gpuskin.lesion.regions import Box, bounding_box, centrality, main_region
from gpuskin.lesion.views import VIEW, network_inputs, planes_of, stretch

# The closer looks are this many times as wide as the lesion, and at least this share of the field.
CLOSER_LOOKS = (1.7, 2.5)
SMALLEST_SHARE = 0.27
# The chance that counts as lesion. For a faint one, it is this share of the highest chance.
LEVEL = 0.5
# Quarter turns, and whether mirrored. Each look takes half of the eight, in turn.
POSES = (
    ((0, False), (1, True), (2, False), (3, True)),
    ((0, True), (1, False), (2, True), (3, False)),
)
# A look counts for less within this many of its pixels from its own edge.
FADE = 6
WORKING_BYTES_PER_VIEW = 2 << 20


@dataclass(frozen=True)
class Belief:
    """What the network makes of a photograph, at the working size.

    Attributes
    ----------
    chance : array of float32, (y, x)
        That a pixel is lesion: the mean over all views.
    spread : array of float32, (y, x)
        Its standard deviation between them.
    """

    chance: Array
    spread: Array


@device_constant
def _weights(model: SegmenterModel) -> tuple[np.ndarray, ...]:
    return tuple(model.weights.values())


def _posed(planes: Array, turns: int, mirrored: bool) -> Array:
    turned = backend_of(planes).xp.rot90(planes, turns, axes=(-2, -1))
    return turned[..., ::-1] if mirrored else turned


def _look(model: SegmenterModel, planes: Array, box: Box, number: int) -> Array:
    """Return ``(2, y, x)``: the mean and mean square of the chances in `box`, and 0 around it."""
    backend = backend_of(planes)
    xp = backend.xp
    weights = dict(zip(model.weights, _weights(backend, model), strict=True))
    view, poses = stretch(planes, box), POSES[number % len(POSES)]
    logits = backend.map_batches(
        lambda views: forward(weights, network_inputs(views)).transpose(1, 0, 2),
        xp.stack([_posed(view, *pose) for pose in poses]),
        item_bytes=WORKING_BYTES_PER_VIEW,
    )
    # A mirrored pose undoes itself.
    upright = [
        _posed(logit, turns if mirrored else -turns, mirrored)
        for logit, (turns, mirrored) in zip(logits, poses, strict=True)
    ]
    chances = 0.5 + 0.5 * xp.tanh(xp.stack(upright) / 2)
    moments = xp.stack([chances.mean(axis=0), (chances**2).mean(axis=0)])
    top, left, bottom, right = map(int, box)
    placed = xp.zeros((2, *planes.shape[1:]), xp.float32)
    placed[:, top:bottom, left:right] = stretch(
        moments, (0, 0, VIEW, VIEW), (bottom - top, right - left)
    )
    return placed


def _closer_box(lesion: Box, frame: Box, zoom: float) -> Box:
    """Return a box of the frame's proportions, inside it and `zoom` times as wide as the lesion."""
    (start, stop), (first, last) = np.reshape(lesion, (2, 2)), np.reshape(frame, (2, 2))
    share = np.clip(zoom * ((stop - start) / (last - first)).max(), SMALLEST_SHARE, 1)
    size = np.ceil(share * (last - first))
    corner = ((start + stop - size) // 2).clip(first, last - size)
    top, left, bottom, right = np.concatenate([corner, corner + size]).astype(int).tolist()
    return top, left, bottom, right


def _fade(box: Box, frame: Box, shape: tuple[int, int]) -> np.ndarray:
    """Return weights that fall to 0 at those edges of `box` that are not the frame's."""
    ramps = []
    for axis, size in enumerate(shape):
        start, stop, place = box[axis], box[axis + 2], np.arange(size, dtype=np.float32) + 0.5
        after = place - (start if start > frame[axis] else -size)
        before = (stop if stop < frame[axis + 2] else 2 * size) - place
        ramps.append((np.minimum(after, before) * VIEW / FADE / (stop - start)).clip(0, 1))
    return np.outer(*ramps)


def likeliest_region(chance: Array, field: Array) -> Array:
    """Return ``bool (y, x)``: the connected region that is most likely the lesion."""
    # Of two spots, the photographer meant the more central; but a lone one may lie anywhere.
    return main_region(chance > LEVEL * chance.max(), chance**2 * (0.1 + centrality(field)))


def believe(prepared: Prepared, model: SegmenterModel) -> Belief:
    """Run the network on the whole field, and then on two boxes around what it found there."""
    field = prepared.field
    backend = backend_of(field)
    planes, frame = planes_of(prepared), bounding_box(field)
    moments = _look(model, planes, frame, 0) * field
    if (found := likeliest_region(moments[0], field)).any():
        lesion, total = bounding_box(found), backend.xp.ones(field.shape, "float32")
        for number, zoom in enumerate(CLOSER_LOOKS, 1):
            box = _closer_box(lesion, frame, zoom)
            weight = backend.put(_fade(box, frame, field.shape))
            moments += _look(model, planes, box, number) * weight * field
            total += weight
        moments /= total
    return Belief(moments[0], backend.xp.sqrt(abs(moments[1] - moments[0] ** 2)))
