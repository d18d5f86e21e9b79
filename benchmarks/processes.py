"""Whole processes of this checkout, and of the release that it is compared with."""

import functools
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from benchmarks.harness import ROOT

RELEASE, RELEASE_COMMIT = "release 0.2.0", "58438d1"
# This runs the command line as its script does. A child's own count of its peak is the only true
# one, since the system's starts from its parent's.
COMMAND = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
from gpuskin.cli import main
main()
"""


@dataclass(frozen=True)
class Finished:
    """A command that has run."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    status: int


@dataclass(frozen=True)
class Checkout:
    """A copy of gpuskin's source, which runs on this environment's libraries. Linux only."""

    root: Path

    def python(self, code, *arguments, check=True, **variables):
        """Run `code` in a fresh Python."""
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, [self.root, self.root / "kernels"])),
            "PYTHONDONTWRITEBYTECODE": "",
            **{name: str(value) for name, value in variables.items()},
        }
        words = [sys.executable, "-c", code, *map(str, arguments)]
        run = subprocess.run(words, cwd=self.root, env=environment, capture_output=True, text=True)
        if check and run.returncode:
            raise RuntimeError(run.stderr)
        return run

    def figures(self, code, *arguments):
        """Return the JSON that `code` prints."""
        return json.loads(self.python(code, *arguments).stdout)

    def command(self, *arguments, **options):
        """Time ``gpuskin ARGUMENTS``, from starting Python to its exit."""
        started, used = time.perf_counter(), sum(os.times()[2:4])
        run = self.python(COMMAND, *arguments, **options)
        seconds, cpu_seconds = time.perf_counter() - started, sum(os.times()[2:4]) - used
        return Finished(seconds, cpu_seconds, int(run.stdout.split()[-1]) / 1024, run.returncode)


CURRENT = Checkout(ROOT)


@contextmanager
def on_cores(count):
    """Confine the processes that the block starts to so many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@functools.cache
def _release_folder():
    folder = tempfile.TemporaryDirectory()
    archive = ["git", "archive", RELEASE_COMMIT, "gpuskin", "kernels", "tests/mockgpu"]
    with tarfile.open(fileobj=BytesIO(subprocess.check_output(archive, cwd=ROOT))) as source:
        source.extractall(folder.name, filter="data")
    return folder


def release():
    """Return `RELEASE`, taken from the git history."""
    return Checkout(Path(_release_folder().name))


def in_turns(measure, rounds):
    """Return what `measure(checkout)` gives for `CURRENT` and for `RELEASE`, a list for each.

    They take turns, so that a change in the machine's load falls on both.
    """
    turns = [[measure(checkout) for checkout in (CURRENT, release())] for _ in range(rounds)]
    return tuple(zip(*turns, strict=True))


def median_seconds(runs):
    return statistics.median(run.seconds for run in runs)
