"""The dermal-epidermal junction (DEJ) in reflectance confocal stacks. Lengths are in µm."""

from gpuskin.rcm.dej import locate_dej
from gpuskin.rcm.evaluation import agreement, evaluate_dej
from gpuskin.rcm.live import LiveDEJ, LiveEstimate
from gpuskin.rcm.model import DEJModel
from gpuskin.rcm.result import DEJResult, Layer, surface_measures
from gpuskin.rcm.training import Training, prepare_example, train_model
from gpuskin.rcm.truth import Truth, as_truth

__all__ = [
    "DEJModel",
    "DEJResult",
    "Layer",
    "LiveDEJ",
    "LiveEstimate",
    "Training",
    "Truth",
    "agreement",
    "as_truth",
    "evaluate_dej",
    "locate_dej",
    "prepare_example",
    "surface_measures",
    "train_model",
]
