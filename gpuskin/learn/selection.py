"""The record of a search for a subset of features."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """One move: the column that was added or removed, and the held-out score after it."""

    feature: int
    added: bool
    score: float
