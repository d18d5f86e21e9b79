"""Simulated skin and microscopes, with known truth. No method imports this package."""

from gpuskin.simulate.settings import (
    REALISTIC_MICROSCOPE,
    REALISTIC_SKIN,
    SKIN_TYPES,
    Microscope,
    Skin,
    microscope_for,
)
from gpuskin.simulate.stack import SimulatedStack, simulate_stack, simulate_twins

__all__ = [
    "REALISTIC_MICROSCOPE",
    "REALISTIC_SKIN",
    "SKIN_TYPES",
    "Microscope",
    "SimulatedStack",
    "Skin",
    "microscope_for",
    "simulate_stack",
    "simulate_twins",
]
