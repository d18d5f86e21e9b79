"""The forward pass of a DINOv2 vision transformer, on either device.

Oquab and others (2023), doi:10.48550/arXiv.2304.07193. Weights have the names that Hugging Face's
``Dinov2Model`` gives them.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuskin.backend import Array, Backend, backend_of, device_constant
from gpuskin.errors import InputError

# ImageNet's channel means and SDs, by which the network's training images were standardised.
PIXEL_MEAN, PIXEL_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Keys' cubic kernel as PyTorch has it, by which the position embeddings are resampled.
CUBIC_A = -0.75
# Hendrycks and Gimpel's tanh form of GELU. It is within 0.001 of the exact one, and NumPy has no
# error function.
GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_PATCHES = "embeddings.patch_embeddings.projection"


@dataclass(frozen=True, eq=False)
class Transformer:
    """A network's weights, on the host, and the numbers that their shapes do not give."""

    weights: Mapping[str, np.ndarray]
    layers: int
    heads: int
    epsilon: float
    digest: str

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any], weights: Mapping[str, np.ndarray], digest: str
    ) -> "Transformer":
        """Take a model as Hugging Face stores it. `digest` tells its weights from any others."""
        plain = config.get("hidden_act", "gelu") == "gelu" and not config.get("use_swiglu_ffn")
        if config.get("model_type") != "dinov2" or not plain:
            raise InputError(
                "is not a network that gpuskin runs; give DINOv2 small, base or large, without"
                " registers"
            )
        # A fine-tuned classifier keeps the same weights under a prefix.
        own = {
            name.removeprefix("dinov2."): weight.astype(np.float32, copy=False)
            for name, weight in weights.items()
        }
        try:
            sizes = config["num_hidden_layers"], config["num_attention_heads"]
            network = cls(own, *sizes, config.get("layer_norm_eps", 1e-6), digest)
            forward(network, np.zeros((3, network.patch, network.patch), np.float32))
        except (KeyError, ValueError) as error:
            raise InputError(f"its weights do not fit its configuration ({error})") from error
        return network

    @property
    def width(self) -> int:
        """The length of a token."""
        return len(self.weights[f"{_PATCHES}.weight"])

    @property
    def patch(self) -> int:
        """A patch's side, px."""
        return self.weights[f"{_PATCHES}.weight"].shape[-1]


@functools.lru_cache(maxsize=2)
def _on_device(backend: Backend, network: Transformer) -> dict[str, Array]:
    return {name: backend.put(weight) for name, weight in network.weights.items()}


def _cubic_matrix(source: int, target: int) -> np.ndarray:
    """Return the ``(target, source)`` matrix of bicubic resampling, with the edges repeated."""
    places = (np.arange(target)[:, None] + 0.5) * source / target - 0.5
    taps = np.floor(places).astype(int) + np.arange(-1, 3)
    far = np.abs(places - taps)
    inner = ((CUBIC_A + 2) * far - (CUBIC_A + 3)) * far**2 + 1
    outer = CUBIC_A * (far - 1) * (far - 2) ** 2
    matrix = np.zeros((target, source), np.float32)
    rows = np.arange(target)[:, None]
    np.add.at(matrix, (rows, taps.clip(0, source - 1)), np.where(far <= 1, inner, outer))
    return matrix


@device_constant
def _constants(network: Transformer, rows: int, columns: int) -> tuple[np.ndarray, ...]:
    """Return the class token and the patches' position embeddings, and the pixels' scaling."""
    stored = network.weights["embeddings.position_embeddings"][0]
    side = math.isqrt(len(stored) - 1)
    grid = stored[1:].T.reshape(-1, side, side)
    grid = _cubic_matrix(side, rows) @ grid @ _cubic_matrix(side, columns).T
    first = network.weights["embeddings.cls_token"][0] + stored[:1]
    scaling = (255 * np.array(one, np.float32)[:, None, None] for one in (PIXEL_MEAN, PIXEL_SD))
    return first, grid.reshape(network.width, -1).T.copy(), *scaling


def forward(network: Transformer, planes: Array) -> Array:
    """Return the tokens of one image.

    Parameters
    ----------
    network : Transformer
    planes : array of float32, (3, y, x)
        RGB from 0 to 255. Both sides are multiples of the patch's.

    Returns
    -------
    array of float32, (1 + patches, width)
        The class token, and then the patches' row by row.
    """
    backend = backend_of(planes)
    xp, weights, patch = backend.xp, _on_device(backend, network), network.patch
    rows, columns = (size // patch for size in planes.shape[1:])
    first, positions, mean, sd = _constants(backend, network, rows, columns)

    def linear(name: str, values: Array) -> Array:
        result = values @ weights[f"{name}.weight"].reshape(-1, values.shape[1]).T
        result += weights[f"{name}.bias"]
        return result

    def layer_norm(name: str, values: Array) -> Array:
        values = values - values.mean(axis=1, keepdims=True)
        values /= xp.sqrt((values * values).mean(axis=1, keepdims=True) + network.epsilon)
        return values * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def attention(name: str, values: Array) -> Array:
        query, key, value = (
            linear(f"{name}.attention.{part}", values)
            .reshape(len(values), network.heads, -1)
            .transpose(1, 0, 2)
            for part in ("query", "key", "value")
        )
        scores = (query / math.sqrt(query.shape[2])) @ key.transpose(0, 2, 1)
        scores -= scores.max(axis=2, keepdims=True)
        xp.exp(scores, out=scores)
        mixed = scores @ value / scores.sum(axis=2, keepdims=True)
        return linear(f"{name}.output.dense", mixed.transpose(1, 0, 2).reshape(values.shape))

    def perceptron(name: str, values: Array) -> Array:
        hidden = linear(f"{name}.fc1", values)
        gate = xp.tanh(hidden * (GELU_SCALE + GELU_SCALE * GELU_CUBIC * hidden * hidden))
        return linear(f"{name}.fc2", hidden * (gate + 1) / 2)

    patches = ((planes - mean) / sd).reshape(3, rows, patch, columns, patch)
    patches = patches.transpose(1, 3, 0, 2, 4).reshape(rows * columns, -1)
    tokens = xp.concatenate([first, linear(_PATCHES, patches) + positions])
    for number in range(network.layers):
        layer = f"encoder.layer.{number}"
        attended = attention(f"{layer}.attention", layer_norm(f"{layer}.norm1", tokens))
        tokens += attended * weights[f"{layer}.layer_scale1.lambda1"]
        perceived = perceptron(f"{layer}.mlp", layer_norm(f"{layer}.norm2", tokens))
        tokens += perceived * weights[f"{layer}.layer_scale2.lambda1"]
    return layer_norm("layernorm", tokens)
