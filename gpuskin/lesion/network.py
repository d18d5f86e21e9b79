"""A small convolutional network, as plain matrix products that run on either device.

Activations are laid out ``(y, view, x, channel)``, so that a step up or down the image is a
contiguous slice and a 3×3 convolution is three products.
"""

import itertools
from collections.abc import Mapping
from typing import Literal, NamedTuple

from gpuskin.backend import Array, backend_of

INPUT_CHANNELS = 12
# Channels at full size, and after each halving.
WIDTHS = (12, 20, 28, 36, 32)


class Layer(NamedTuple):
    """One step. It reads the previous step's output, and may add an earlier one's before ReLU."""

    name: str
    kind: Literal["point", "around", "down", "up"]
    inputs: int
    outputs: int
    adds: str | None = None

    @property
    def weight_shape(self) -> tuple[int, int]:
        """Rows and columns of its matrix."""
        taps = {"around": 9, "down": 4}.get(self.kind, 1)
        return taps * self.inputs, self.outputs * (4 if self.kind == "up" else 1)


def _layers() -> tuple[Layer, ...]:
    steps = list(enumerate(itertools.pairwise(WIDTHS), 1))
    layers = [Layer("seen0", "point", INPUT_CHANNELS, WIDTHS[0])]
    for level, (fine, coarse) in steps:
        layers.append(Layer(f"down{level}", "down", fine, coarse))
        layers.append(Layer(f"seen{level}", "around", coarse, coarse, f"down{level}"))
    for level, (fine, coarse) in reversed(steps):
        layers.append(Layer(f"merged{level}", "around", coarse, coarse, layers[-1].name))
        layers.append(Layer(f"up{level}", "up", coarse, fine, f"seen{level - 1}"))
    return (*layers, Layer("logit", "point", WIDTHS[0], 1))


LAYERS = _layers()


def fold(values: Array) -> Array:
    """Halve the size, and put each 2×2 block's values side by side as channels."""
    height, views, width, channels = values.shape
    blocks = values.reshape(height // 2, 2, views, width // 2, 2 * channels)
    return blocks.transpose(0, 2, 3, 1, 4).reshape(height // 2, views, width // 2, 4 * channels)


def unfold(values: Array) -> Array:
    """Undo `fold`."""
    height, views, width, channels = values.shape
    blocks = values.reshape(height, views, width, 2, channels // 2)
    return blocks.transpose(0, 3, 1, 2, 4).reshape(2 * height, views, 2 * width, channels // 4)


def neighbours(values: Array) -> list[Array]:
    """Return each pixel's three neighbours above, level and below, as three matrices."""
    xp = backend_of(values).xp
    height, views, width, channels = values.shape
    rows = xp.zeros((height + 2, views, width, 3, channels), values.dtype)
    rows[1:-1, :, 1:, 0] = values[:, :, :-1]
    rows[1:-1, :, :, 1] = values
    rows[1:-1, :, :-1, 2] = values[:, :, 1:]
    return [rows[step : step + height].reshape(-1, 3 * channels) for step in range(3)]


def product(parts: list[Array], weight: Array) -> Array:
    """Multiply `parts`, as if they stood side by side in one matrix, by `weight`."""
    blocks = weight.reshape(len(parts), -1, weight.shape[1])
    total = parts[0] @ blocks[0]
    for index in range(1, len(parts)):
        total += parts[index] @ blocks[index]
    return total


def forward(
    weights: Mapping[str, Array], inputs: Array, tape: list[tuple[list[Array], Array]] | None = None
) -> Array:
    """Return the log odds of lesion at each pixel.

    Parameters
    ----------
    weights : mapping
        For each of `LAYERS`, its matrix by its name, and its bias by its name and ``.bias``.
    inputs : array of float32, (y, views, x, INPUT_CHANNELS)
        Both sides are multiples of 16.
    tape : list, optional
        Gets what each layer multiplied and what it gave, which fitting needs.

    Returns
    -------
    array of float32, (y, views, x)
    """
    xp = backend_of(inputs).xp
    values = inputs
    given: dict[str, Array] = {}
    for layer in LAYERS:
        if layer.kind == "down":
            values = fold(values)
        flat = values.reshape(-1, values.shape[3])
        parts = neighbours(values) if layer.kind == "around" else [flat]
        values = product(parts, weights[layer.name]).reshape(*values.shape[:3], -1)
        values += weights[f"{layer.name}.bias"]
        if layer.kind == "up":
            values = unfold(values)
        if layer.adds:
            values += given[layer.adds]
        if layer is not LAYERS[-1]:
            xp.maximum(values, 0, out=values)
        given[layer.name] = values
        if tape is not None:
            tape.append((parts, values))
    return values[..., 0]
