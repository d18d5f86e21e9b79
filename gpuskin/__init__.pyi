from gpuskin import lesion, mosaic, ops, rcm, simulate
from gpuskin.api import load_model, load_network, load_result, plot, save_result
from gpuskin.io.stacks import read_stack

__version__: str
__all__ = [
    "lesion",
    "load_model",
    "load_network",
    "load_result",
    "mosaic",
    "ops",
    "plot",
    "rcm",
    "read_stack",
    "save_result",
    "simulate",
]
