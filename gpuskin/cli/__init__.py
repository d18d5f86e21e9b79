"""The command line: parse, call, print. Commands import their jobs late, so ``--help`` is quick."""

import logging
import sys
from collections.abc import Sequence

from gpuskin.cli.app import app
from gpuskin.errors import UsageError
from gpuskin.jobs.messages import one_line

FAILED, WRONG_USAGE = 1, 2


class _Messages(logging.Handler):
    """Prints to whatever standard error is now, since a progress bar stands in for it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run ``gpuskin``, and exit with its status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    debug = "--debug" in arguments
    for stream in (sys.stdout, sys.stderr):
        # A legacy console has no µ, and names can hold anything.
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    log, messages = logging.getLogger("gpuskin"), _Messages()
    log.addHandler(messages)
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    try:
        app([word for word in arguments if word != "--debug"], prog_name="gpuskin")
    except Exception as error:
        if debug:
            raise
        print(f"gpuskin: {one_line(error)}", file=sys.stderr)
        sys.exit(WRONG_USAGE if isinstance(error, UsageError) else FAILED)
    finally:
        log.removeHandler(messages)
