"""The default segmentation: a small network looks at the whole field, and then more closely."""

from dataclasses import dataclass

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant
from gpuskin.backend.base import batch_slices
from gpuskin.lesion.model import SegmenterModel
from gpuskin.lesion.network import forward
from gpuskin.lesion.outline import likeliest_region
from gpuskin.lesion.parameters import LearnedParameters
from gpuskin.lesion.preprocess import Prepared
from gpuskin.lesion.regions import Box, bounding_box
from gpuskin.lesion.views import VIEW, network_inputs, planes_of, stretch

# A pose is a number of quarter turns, and whether it is mirrored. A "look" is one pass of the
# network over a box of the photograph. Successive looks alternate between these two sets of poses.
POSES = (
    ((0, False), (1, True), (2, False), (3, True)),
    ((0, True), (1, False), (2, True), (3, False)),
)
# A look's weight fades to 0 over this many pixels at the edge of its box.
FADE = 6
WORKING_BYTES_PER_VIEW = 2 << 20


@dataclass(frozen=True)
class Prediction:
    """What the network makes of a photograph, at the working size.

    Attributes
    ----------
    probability : array of float32, (y, x)
        That a pixel is lesion: the mean over all views.
    sd : array of float32, (y, x)
        Its standard deviation between them.
    """

    probability: Array
    sd: Array


@device_constant
def _weights(model: SegmenterModel, member: int) -> tuple[np.ndarray, ...]:
    return tuple(model.networks[member].values())


def _logits(model: SegmenterModel, member: int, views: Array) -> Array:
    """Return ``(views, y, x)`` from one of the model's networks."""
    backend = backend_of(views)
    weights = dict(zip(model.networks[member], _weights(backend, model, member), strict=True))
    return backend.map_batches(
        lambda batch: forward(weights, network_inputs(batch)).transpose(1, 0, 2),
        views,
        item_bytes=WORKING_BYTES_PER_VIEW,
    )


def _posed(planes: Array, turns: int, mirrored: bool) -> Array:
    turned = backend_of(planes).xp.rot90(planes, turns, axes=(-2, -1))
    return turned[..., ::-1] if mirrored else turned


def _look(model: SegmenterModel, planes: Array, box: Box, number: int) -> Array:
    """Return ``(2, y, x)``: the mean and mean square of the probabilities in `box`, else 0."""
    backend = backend_of(planes)
    xp = backend.xp
    view, poses = stretch(planes, box), POSES[number % len(POSES)]
    views, logits = xp.stack([_posed(view, *pose) for pose in poses]), []
    # The poses are divided among the networks, so that two cost no more than one.
    for member, share in enumerate(batch_slices(len(poses), len(poses) // len(model.networks))):
        logits += list(_logits(model, member, views[share]))
    # Turn each result back. A mirrored pose is its own inverse.
    upright = [
        _posed(logit, turns if mirrored else -turns, mirrored)
        for logit, (turns, mirrored) in zip(logits, poses, strict=True)
    ]
    probabilities = 0.5 + 0.5 * xp.tanh(xp.stack(upright) / 2)
    moments = xp.stack([probabilities.mean(axis=0), (probabilities**2).mean(axis=0)])
    top, left, bottom, right = map(int, box)
    placed = xp.zeros((2, *planes.shape[1:]), xp.float32)
    placed[:, top:bottom, left:right] = stretch(
        moments, (0, 0, VIEW, VIEW), (bottom - top, right - left)
    )
    return placed


def _closer_box(lesion: Box, frame: Box, zoom: float, smallest: float) -> Box:
    """Return a box of the frame's proportions, inside it and `zoom` times as wide as the lesion."""
    (start, stop), (first, last) = np.reshape(lesion, (2, 2)), np.reshape(frame, (2, 2))
    share = np.clip(zoom * ((stop - start) / (last - first)).max(), smallest, 1)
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


def predict(prepared: Prepared, model: SegmenterModel, parameters: LearnedParameters) -> Prediction:
    """Run the network on the whole field, and then on closer boxes around what it found there."""
    field = prepared.field
    backend = backend_of(field)
    planes, frame = planes_of(prepared), bounding_box(field)
    moments = _look(model, planes, frame, 0) * field
    if (found := likeliest_region(moments[0], field, parameters.level)).any():
        lesion, total = bounding_box(found), backend.xp.ones(field.shape, "float32")
        for number, zoom in enumerate(parameters.closer_looks, 1):
            box = _closer_box(lesion, frame, zoom, parameters.smallest_look)
            weight = backend.put(_fade(box, frame, field.shape))
            moments += _look(model, planes, box, number) * weight * field
            total += weight
        moments /= total
    mean, mean_square = moments
    return Prediction(mean, backend.xp.sqrt(abs(mean_square - mean**2)))
