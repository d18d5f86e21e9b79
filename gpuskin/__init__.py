"""Fast skin imaging on CPU and GPU. Research software, not a medical device.

The names here are imported when they are first used, so that ``import gpuskin`` is instant.
``__init__.pyi`` lists them for editors and type checkers.
"""

import importlib
from typing import Any

__version__ = "0.3.0"

_PACKAGES = ("lesion", "mosaic", "ops", "rcm", "simulate")
_FUNCTIONS = {
    "load_model": "gpuskin.api",
    "load_network": "gpuskin.api",
    "load_result": "gpuskin.api",
    "plot": "gpuskin.api",
    "read_stack": "gpuskin.io.stacks",
    "save_result": "gpuskin.api",
}
__all__ = [*_PACKAGES, *_FUNCTIONS]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"gpuskin.{name}")
    if name in _FUNCTIONS:
        return getattr(importlib.import_module(_FUNCTIONS[name]), name)
    raise AttributeError(f"module 'gpuskin' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
