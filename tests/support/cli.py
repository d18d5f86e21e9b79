import contextlib
import io
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpuskin.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def gpuskin(*arguments):
    """Run the command line in this process."""
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main([str(argument) for argument in arguments])
    return Outcome(stop.value.code, out.getvalue(), err.getvalue())


def summary_of(out):
    return json.loads((Path(out) / "summary.json").read_text())
