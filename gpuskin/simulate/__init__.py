"""Simulated skin and microscopes, with known truth. No method imports this package."""

from gpuskin.simulate.stack import Microscope, SimulatedStack, simulate_stack
from gpuskin.simulate.tissue import SKIN_TYPES, Skin

__all__ = ["SKIN_TYPES", "Microscope", "SimulatedStack", "Skin", "simulate_stack"]
