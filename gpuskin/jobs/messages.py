"""Wording an error for a user. It imports no array library, so it works in a broken install."""

from gpuskin.errors import GpuskinError


def one_line(error: Exception) -> str:
    """Return what to tell a user about `error`."""
    cause = " ".join(str(error).splitlines())
    if isinstance(error, GpuskinError):
        return cause
    return f"{type(error).__name__}: {cause} (--debug shows where)"
