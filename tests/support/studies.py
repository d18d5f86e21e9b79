"""A job so small that tests of the runner see only the runner. Workers import it from here."""

import csv
import os
import signal
from dataclasses import dataclass, replace
from pathlib import Path

from gpuskin.commands.base import StudyCommand
from gpuskin.commands.settings import STORED
from gpuskin.errors import InputError
from gpuskin.io.output import whole_file
from gpuskin.study import Job, Outcome
from gpuskin.study.finding import PHOTOS

STORED["copy"] = "ending", "title", "z_step", "corrections"


def read(item):
    if (text := item.path.read_text()) == "broken":
        raise InputError(f"{item.path}: is broken")
    return text


@dataclass(frozen=True, kw_only=True)
class Copy(StudyCommand):
    name = "copy"

    ending: str = "!"
    title: str = ""
    z_step: float | None = None
    corrections: Path | None = None

    def compute(self, run, item, text):
        """Copy the text, unless it asks for a mishap."""
        if text == "bug":
            raise KeyError("oops")
        if text == "odd":
            run.warn("is odd")
        with whole_file(run.path("_copy.txt")) as partial:
            partial.write_text(text)
            first_time = text == "die once" and not item.path.with_suffix(".died").exists()
            if first_time or text == "die":
                item.path.with_suffix(".died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            partial.write_text(text + self.ending)
        where = {"process": os.getpid(), "threads": os.environ.get("GPUSKIN_THREADS")}
        return Outcome({"length": len(text), "text": text}, where)


def copy_study(paths, out, companions=None, job=None, page=None, **options):
    """Run `Copy`, with the fields of its job that `job` gives replaced. Return the study."""
    command = Copy(paths=paths, out=out, **options)
    usual = Job(
        inputs=PHOTOS, read=read, compute=command.compute, outputs=["_copy.txt"], ignores=["title"]
    )
    with command.study(replace(usual, **job or {})) as study:
        study.process(companions)
        study.finish(page=page)
    return study


def make_tree(root, files):
    """Write each of `files`, a mapping from name to text, or names that are their own text."""
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(files[name] if isinstance(files, dict) else name)
    return root


def files_in(out):
    return {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}


def redone(study):
    return [
        result.item.name for result in study.results if not (result.skipped or result.item.stale)
    ]


def rows_of(out: Path, name="results.csv"):
    with (out / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(name, out="out"):
    return [row[name] for row in rows_of(Path(out))]
