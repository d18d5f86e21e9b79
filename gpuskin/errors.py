"""Errors that a user can cause. Each message is one line: the file, the cause, the way out."""


class GpuskinError(Exception):
    """Base of every error that a user can cause."""


class InputError(GpuskinError, ValueError):
    """A file or array is broken, ambiguous or past a limit."""


class UsageError(GpuskinError, ValueError):
    """A setting is out of range, or settings contradict each other."""


class DeviceError(GpuskinError, RuntimeError):
    """The device that was asked for cannot be used."""


class OutputError(GpuskinError, OSError):
    """A result cannot be written."""


def require_positive(**lengths: float) -> None:
    """Raise `UsageError` unless each named value is finite and above zero."""
    for name, value in lengths.items():
        if not 0 < value < float("inf"):
            raise UsageError(f"{name.replace('_', ' ')} must be a positive number, not {value}")
