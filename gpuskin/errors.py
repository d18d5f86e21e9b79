"""Errors that a user can cause. Each message is one line: the file, the cause and the remedy."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

# ASCII's and Latin-1's control characters, and Unicode's that break a line or reorder it.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class GpuskinError(Exception):
    """Base of every error that a user can cause."""


class InputError(GpuskinError, ValueError):
    """A file or array is broken, ambiguous or past a limit."""


class DesignError(InputError):
    """No test that gpuskin has fits a study's design."""


class UsageError(GpuskinError, ValueError):
    """A setting is out of range, or settings contradict each other."""


class DeviceError(GpuskinError, RuntimeError):
    """The device that was asked for cannot be used."""


class OutputError(GpuskinError, OSError):
    """A result cannot be written."""


class InTheWayError(OutputError):
    """A file that must be kept lies where a result would go. Overwriting lifts this refusal.

    Attributes
    ----------
    path : Path
    cause : str
        Why it is kept, such as ``was changed after gpuskin wrote it``.
    """

    def __init__(
        self, path: Path, cause: str, remedy: str = "choose another -o, or give --overwrite"
    ) -> None:
        self.path, self.cause, self._remedy = path, cause, remedy
        super().__init__(f"{self.reason}; {remedy}")

    @property
    def reason(self) -> str:
        """The message without its remedy, which names the command line's options."""
        return f"{self.path}: {self.cause}"

    def __reduce__(self) -> tuple:
        return type(self), (self.path, self.cause, self._remedy)


def require_positive(**lengths: float) -> None:
    """Raise `UsageError` unless each named value is finite and above zero."""
    for name, value in lengths.items():
        if not 0 < value < float("inf"):
            raise UsageError(f"{name.replace('_', ' ')} must be a positive number, not {value}")


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Put `path` in front of a method's `InputError`, since methods see only arrays."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def one_line(error: Exception) -> str:
    """Return what to tell a user about `error`."""
    cause = " ".join(str(error).splitlines())
    if isinstance(error, GpuskinError):
        return cause
    return f"{type(error).__name__}: {cause} (--debug shows where)"


def printable(text: str) -> str:
    """Return `text` with its control characters escaped, so that a terminal only shows it."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def listed(names: Sequence[str], most: int = 5) -> str:
    """Return the first few of `names`, for a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
