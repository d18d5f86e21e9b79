"""What is known of how pairs of tiles overlap."""

from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True)
class Matches:
    """A row for each pair of tiles. Rows are read and written by index, as an array's are.

    Attributes
    ----------
    offsets : ndarray, (m, 2)
        The overlap, and the second tile's sideways offset, px. NaN where there is no match.
    scores : ndarray, (m,)
        The correlation there, 0 to 1.
    evidence : ndarray, (m,)
        In SDs of what unrelated tiles give.
    errors : ndarray, (m,)
        The standard error of the offset, px.
    """

    offsets: np.ndarray
    scores: np.ndarray
    evidence: np.ndarray
    errors: np.ndarray

    @classmethod
    def none(cls, count: int) -> "Matches":
        """Return `count` rows without a match."""
        offsets, errors = np.full((count, 2), np.nan), np.full(count, np.nan)
        return cls(offsets, np.zeros(count), np.zeros(count), errors)

    @property
    def overlaps(self) -> np.ndarray:
        """``(m,)``, px."""
        return self.offsets[:, 0]

    @property
    def exist(self) -> np.ndarray:
        """``bool (m,)``: the rows that hold a match."""
        return np.isfinite(self.overlaps)

    def __getitem__(self, rows: np.ndarray) -> "Matches":
        return Matches(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: np.ndarray, other: "Matches") -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)

    def adopt(self, rows: np.ndarray, other: "Matches", min_evidence: float | np.ndarray) -> None:
        """Put into `rows`, which are indices, those of `other` that pass `min_evidence`."""
        believed = other.evidence > min_evidence
        self[rows[believed]] = other[believed]
