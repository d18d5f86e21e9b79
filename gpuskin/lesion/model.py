"""The fitted parameters of the default method, and their JSON form."""

import base64
import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from gpuskin.errors import InputError
from gpuskin.lesion.network import LAYERS

MODEL_FORMAT = 1
SHIPPED_FILE = "segmenter.json"


@dataclass(frozen=True, eq=False)
class SegmenterModel:
    """What `training` fits.

    Attributes
    ----------
    weights : mapping of str to ndarray of float32
        The network's.
    quality : tuple of float
        The log odds of the Jaccard index are these times `quality_terms`, summed.
    fitted_on : str
    """

    weights: Mapping[str, np.ndarray]
    quality: tuple[float, ...]
    fitted_on: str

    def to_json(self) -> dict[str, Any]:
        """Return the stored form: each matrix as base64 ``int8``, in steps of its layer's own."""
        layers = {}
        for layer in LAYERS:
            weight = self.weights[layer.name]
            step = float(np.abs(weight).max()) / 127
            bias = self.weights[f"{layer.name}.bias"].astype(np.float32)
            layers[layer.name] = {
                "step": float(f"{step:.5g}"),
                "weight": base64.b64encode(np.rint(weight / step).astype(np.int8).data).decode(),
                "bias": [round(value, 4) for value in bias.tolist()],
            }
        return {
            "format_version": MODEL_FORMAT,
            "fitted_on": self.fitted_on,
            "quality": [round(value, 4) for value in self.quality],
            "layers": layers,
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "SegmenterModel":
        """Undo `to_json`."""
        if content.get("format_version") != MODEL_FORMAT:
            raise InputError(f"the segmenter is not of format {MODEL_FORMAT}; fit it again")
        weights = {}
        for layer in LAYERS:
            stored = content["layers"][layer.name]
            steps = np.frombuffer(base64.b64decode(stored["weight"]), np.int8)
            weights[layer.name] = steps.reshape(layer.weight_shape) * np.float32(stored["step"])
            weights[f"{layer.name}.bias"] = np.array(stored["bias"], np.float32)
        return cls(weights, tuple(content["quality"]), content["fitted_on"])


@functools.cache
def shipped_model() -> SegmenterModel:
    """Return the parameters that come with gpuskin."""
    stored = resources.files("gpuskin.lesion") / SHIPPED_FILE
    return SegmenterModel.from_json(json.loads(stored.read_bytes()))
