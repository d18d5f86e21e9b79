"""How well a mask agrees with the true one."""

import math
from dataclasses import dataclass

import numpy as np

from gpuskin.errors import InputError


@dataclass(frozen=True)
class MaskScores:
    """The agreement of two masks.

    Attributes
    ----------
    jaccard, dice : float
        0 to 1. Two empty masks agree fully.
    border_error : float
        The area where they differ over the true area, so it can pass 1. NaN with no true area.
    """

    jaccard: float
    dice: float
    border_error: float


def score_mask(mask: np.ndarray, truth: np.ndarray) -> MaskScores:
    """Compare two ``(y, x)`` masks of one size, in which the lesion is not zero."""
    mask, truth = np.asarray(mask, bool), np.asarray(truth, bool)
    if mask.shape != truth.shape:
        ours, theirs = ("×".join(map(str, one.shape[::-1])) for one in (mask, truth))
        raise InputError(f"the mask is {ours} px but the truth {theirs}; bring both to one size")
    found, true, both = (int(np.count_nonzero(one)) for one in (mask, truth, mask & truth))
    if found + true == 0:
        return MaskScores(1.0, 1.0, math.nan)
    either = found + true - both
    return MaskScores(
        both / either, 2 * both / (found + true), (either - both) / true if true else math.nan
    )
