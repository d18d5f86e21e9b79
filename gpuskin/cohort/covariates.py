"""Columns about the patient, such as age and sex, as features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from gpuskin.cohort.identifiers import Cells
from gpuskin.errors import InputError, listed
from gpuskin.io.naming import key
from gpuskin.io.sheets import number
from gpuskin.learn import leaks


def is_stated(cell: str | None) -> TypeGuard[str]:
    """Tell whether a cell holds a value. ISIC's and HAM10000's tables say ``unknown`` for none."""
    return key(cell or "") not in ("", "unknown")


@dataclass(frozen=True)
class Covariate:
    """A `column` of numbers, or else of text with these `levels`."""

    column: str
    levels: tuple[str, ...] = ()

    @classmethod
    def of(cls, column: str, cells: Cells) -> "Covariate":
        """Tell from a training set's cells what the column holds."""
        filled = [cell for cell in cells if is_stated(cell)]
        texts = [cell for cell in filled if number(cell) is None]
        if not filled:
            raise InputError(f"the covariate {column} is empty; fill it in, or leave it out")
        if not texts:
            return cls(column)
        if len(texts) < len(filled) / 2:
            raise InputError(f"{column} holds numbers, but also {texts[0]!r}; correct or clear it")
        levels = tuple(sorted(set(map(key, filled))))
        if len(levels) > leaks.MAX_LEVELS:
            raise InputError(
                f"the covariate {column} has {len(levels)} different texts; merge them into"
                f" {leaks.MAX_LEVELS} or fewer, or leave it out"
            )
        return cls(column, levels)

    @property
    def features(self) -> list[str]:
        """Its columns in a model: itself, or one for each level."""
        return [f"{self.column}={level}" for level in self.levels] or [self.column]

    def _code(self, cell: str | None) -> float:
        if not is_stated(cell):
            return np.nan
        if not self.levels and (value := number(cell)) is not None:
            return value
        if key(cell) in self.levels:
            return self.levels.index(key(cell))
        known = f"one of {listed(self.levels)}" if self.levels else "a number"
        raise InputError(f"{self.column} is {cell!r}, but in training it was {known}; correct it")

    def codes(self, cells: Cells) -> np.ndarray:
        """Return ``(n,)``: each cell's number, or its level's; NaN if it is empty."""
        return np.array([self._code(cell) for cell in cells], float)

    def values(self, cells: Cells) -> np.ndarray:
        """Return ``(n, len(features))``."""
        codes = self.codes(cells)[:, None]
        if not self.levels:
            return codes
        return np.where(np.isnan(codes), np.nan, codes == np.arange(len(self.levels)))

    def check_leak(self, cells: Cells, labels: np.ndarray, classes: Sequence[str]) -> list[str]:
        """Refuse the column if it gives the label away, and return a warning if it may."""
        codes = self.codes(cells)
        label, auc = leaks.telling(codes, labels)
        tells = f"{self.column} by itself tells {classes[label]} with an AUC of {auc:.2f}"
        gives_away, suspect = auc >= leaks.GIVES_AWAY, auc >= leaks.SUSPECT
        if not gives_away and (marked := leaks.marked_class(codes, labels)) is not None:
            tells = f"{self.column} is filled in or unusual only for {classes[marked]}"
            # A real trait, such as being a child, may imply the majority class but not a rare one.
            gives_away, suspect = bool(np.mean(labels == marked) <= 1 / 2), True
        if gives_away:
            raise InputError(f"{tells}, so it gives the label away; leave out that --covariate")
        return [f"{tells}; make sure that it is known before the diagnosis"] if suspect else []

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {"column": self.column, "levels": self.levels}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Covariate":
        """Undo `to_dict`."""
        return cls(content["column"], tuple(content["levels"]))
