"""The fitted parameters of the default method, and their JSON form."""

import base64
import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import numpy as np

from gpuskin.errors import InputError
from gpuskin.lesion.network import LAYERS

MODEL_FORMAT = 3
SHIPPED_FILE = "segmenter.json"
MAX_STEPS = 127  # Of a signed byte.
Weights = Mapping[str, np.ndarray]


def _stored(weights: Weights) -> dict[str, Any]:
    """Return each matrix as base64 ``int8``, with a step for each layer."""
    layers = {}
    for layer in LAYERS:
        weight = weights[layer.name]
        step = float(np.abs(weight).max()) / MAX_STEPS
        bias = weights[f"{layer.name}.bias"].astype(np.float32)
        layers[layer.name] = {
            "step": float(f"{step:.5g}"),
            "weight": base64.b64encode(np.rint(weight / step).astype(np.int8).data).decode(),
            "bias": [round(value, 4) for value in bias.tolist()],
        }
    return layers


def _restored(layers: Mapping[str, Any]) -> Weights:
    weights = {}
    for layer in LAYERS:
        stored = layers[layer.name]
        steps = np.frombuffer(base64.b64decode(stored["weight"]), np.int8)
        weights[layer.name] = steps.reshape(layer.weight_shape) * np.float32(stored["step"])
        weights[f"{layer.name}.bias"] = np.array(stored["bias"], np.float32)
    return weights


@dataclass(frozen=True, eq=False)
class SegmenterModel:
    """What ``python -m training`` fits.

    Attributes
    ----------
    networks : tuple of mapping of str to ndarray of float32
        The weights of one or two networks, whose probabilities are averaged.
    quality : tuple of float
        The log odds of the Jaccard index are these times `quality_terms`, summed.
    fitted_on : str
    limits : mapping of str to float
        The limit of each sign of a wrong object. Weights before format 3 have none.
    """

    networks: tuple[Weights, ...]
    quality: tuple[float, ...]
    fitted_on: str
    limits: Mapping[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "format_version": MODEL_FORMAT,
            "fitted_on": self.fitted_on,
            "quality": [round(value, 4) for value in self.quality],
            "limits": {name: round(float(limit), 3) for name, limit in self.limits.items()},
            "networks": [_stored(weights) for weights in self.networks],
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "SegmenterModel":
        """Undo `to_json`, of this release or an earlier one."""
        version = content.get("format_version")
        if version == 1:  # It had one network, and no term for the contrast.
            networks, quality = [content["layers"]], [*content["quality"], 0]
        elif version in (2, MODEL_FORMAT):
            networks, quality = content["networks"], content["quality"]
        else:
            raise InputError(f"the segmenter has format version {version}; update gpuskin")
        return cls(
            tuple(map(_restored, networks)),
            tuple(quality),
            content["fitted_on"],
            content.get("limits", {}),
        )


@functools.cache
def shipped_model() -> SegmenterModel:
    """Return the parameters that come with gpuskin."""
    stored = resources.files("gpuskin.lesion") / SHIPPED_FILE
    return SegmenterModel.from_json(json.loads(stored.read_bytes()))
