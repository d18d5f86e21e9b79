"""A job so small that tests of the runner see only the runner. Workers import it from here."""

import csv
import os
import signal
from dataclasses import dataclass
from pathlib import Path

from gpuskin.errors import InputError
from gpuskin.io.output import whole_file
from gpuskin.jobs.run import log
from gpuskin.jobs.study import PHOTOS, Job, Outcome, run_study


@dataclass(frozen=True)
class Settings:
    ending: str = "!"
    model: Path | None = None
    device: str = "cpu"
    report: bool = True


def read(item, settings):
    if (text := item.path.read_text()) == "broken":
        raise InputError(f"{item.path}: is broken")
    return text


def compute(item, text, settings):
    """Copy the text, unless it asks for a mishap."""
    if text == "bug":
        raise KeyError("oops")
    if text == "odd":
        log.warning("%s: is odd", item.name)
    with whole_file(item.output("_copy.txt")) as partial:
        partial.write_text(text)
        first_time = text == "die once" and not item.path.with_suffix(".died").exists()
        if first_time or text == "die":
            item.path.with_suffix(".died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        partial.write_text(text + settings.ending)
    where = {"process": os.getpid(), "threads": os.environ.get("GPUSKIN_THREADS")}
    return Outcome({"length": len(text), "text": text}, where)


COPY = Job("copy", PHOTOS, read, compute)


def copy_study(paths, out, spread=None, companions=None, **settings):
    study = run_study(COPY, paths, out, Settings(**settings), spread, companions)
    study.finish()
    return study


def make_tree(root, files):
    """Write each of `files`, a mapping from name to text, or names that are their own text."""
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(files[name] if isinstance(files, dict) else name)
    return root


def redone(study):
    return [result.item.name for result in study.results if not result.skipped]


def rows_of(out):
    with (out / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
