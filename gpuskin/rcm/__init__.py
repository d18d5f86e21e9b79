"""The dermal-epidermal junction (DEJ) in reflectance confocal stacks. Lengths are in µm."""

from gpuskin.rcm.dej import PreparedStack, locate_dej, prepare_stack
from gpuskin.rcm.junction.model import DEJModel
from gpuskin.rcm.labels.evaluation import agreement, evaluate_dej, evaluate_sparse
from gpuskin.rcm.labels.sparse_truth import MarkedTruth, SliceLabels
from gpuskin.rcm.labels.training import Training, prepare_example, train_model
from gpuskin.rcm.labels.truth import Truth, as_truth
from gpuskin.rcm.layers.honeycomb import Honeycomb
from gpuskin.rcm.layers.measure import Layers, measure_honeycomb, measure_layers
from gpuskin.rcm.live import LiveDEJ, LiveEstimate
from gpuskin.rcm.measures.skin import surface_measures
from gpuskin.rcm.result import DEJResult, Layer
from gpuskin.rcm.selftest import SelfTest, self_test
from gpuskin.rcm.settings import DEJSettings
from gpuskin.rcm.verdict.signs import Sign

__all__ = [
    "DEJModel",
    "DEJResult",
    "DEJSettings",
    "Honeycomb",
    "Layer",
    "Layers",
    "LiveDEJ",
    "LiveEstimate",
    "MarkedTruth",
    "PreparedStack",
    "SelfTest",
    "Sign",
    "SliceLabels",
    "Training",
    "Truth",
    "agreement",
    "as_truth",
    "evaluate_dej",
    "evaluate_sparse",
    "locate_dej",
    "measure_honeycomb",
    "measure_layers",
    "prepare_example",
    "prepare_stack",
    "self_test",
    "surface_measures",
    "train_model",
]
