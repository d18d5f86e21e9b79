"""The command line: parse, call, print. Commands import their jobs late, so ``--help`` is quick."""

import logging
import sys
from collections.abc import Sequence

from gpuskin.cli.app import app
from gpuskin.errors import GpuskinError, UsageError

FAILED, WRONG_USAGE = 1, 2


def main(arguments: Sequence[str] | None = None) -> None:
    """Run ``gpuskin``, and exit with its status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    debug = "--debug" in arguments
    for stream in (sys.stdout, sys.stderr):
        if hasattr(
            stream, "reconfigure"
        ):  # A legacy console has no µ, and names can hold anything.
            stream.reconfigure(errors="replace")
    log, messages = logging.getLogger("gpuskin"), logging.StreamHandler()
    log.addHandler(messages)
    log.setLevel(logging.INFO)
    try:
        app([word for word in arguments if word != "--debug"], prog_name="gpuskin")
    except Exception as error:
        if debug:
            raise
        cause = " ".join(str(error).splitlines())
        if not isinstance(error, GpuskinError):
            cause = f"{type(error).__name__}: {cause} (--debug shows where)"
        print(f"gpuskin: {cause}", file=sys.stderr)
        sys.exit(WRONG_USAGE if isinstance(error, UsageError) else FAILED)
    finally:
        log.removeHandler(messages)
