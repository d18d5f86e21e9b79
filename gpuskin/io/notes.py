"""Collects the readers' warnings, findings and skipped files, for the summary and the user."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path


class InputWarning(UserWarning):
    """A file was read by a guess that may surprise its user."""


@dataclass
class Notes:
    """What was noted while files were found or read.

    Attributes
    ----------
    warnings : list of str
        Sentences, each of which names its file.
    facts : dict
        Routine findings, such as the slices' order, by their keys in the summary.
    passed_over : dict of Path to str
        Why each skipped file or folder was not taken as an input.
    """

    warnings: list[str] = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)
    passed_over: dict[Path, str] = field(default_factory=dict)


_CURRENT: ContextVar[Notes | None] = ContextVar("notes", default=None)


@contextmanager
def noting() -> Iterator[Notes]:
    """Collect what this thread notes within the block."""
    token = _CURRENT.set(notes := Notes())
    try:
        yield notes
    finally:
        _CURRENT.reset(token)


def warn(sentence: str) -> None:
    """Note a guess. Where nothing collects notes, as in a notebook, it is an `InputWarning`."""
    if (notes := _CURRENT.get()) is None:
        warnings.warn(sentence, InputWarning, stacklevel=2)
    elif sentence not in notes.warnings:
        notes.warnings.append(sentence)


def record(**facts: object) -> None:
    """Note facts for the summary."""
    if notes := _CURRENT.get():
        notes.facts |= facts


def pass_over(path: Path, reason: str) -> None:
    """Note why `path` is not taken as an input."""
    if notes := _CURRENT.get():
        notes.passed_over[path] = reason
