"""The fitted junction, on tiles."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from gpuskin.rcm.junction.relief import Fidelity

TOLERANCE_UM = 4.0


@dataclass(frozen=True)
class TileSurface:
    """The junction in each tile, on the host. Arrays are ``(rows, cols)``; depths are in µm.

    Attributes
    ----------
    depth : ndarray
        Finite everywhere, and past an end of the stack where the junction is.
    spread : ndarray
        The SD of `depth`, with that of the whole surface's level.
    known : ndarray of bool
        Where the data supports `depth`.
    trusted : ndarray of bool
        The part of that which rests on its own evidence, and not on its neighbours'.
    fidelity : Fidelity
    skin : {"dark", "fair", "unknown"}
    """

    depth: np.ndarray
    spread: np.ndarray
    known: np.ndarray
    trusted: np.ndarray
    fidelity: Fidelity
    skin: str

    @property
    def confidence(self) -> np.ndarray:
        """The probability that the junction is within `TOLERANCE_UM` of `depth`."""
        return special.erf(TOLERANCE_UM / math.sqrt(2) / self.spread)
