"""Taking over a study that release 0.1.0 wrote, whose records are of format 1.

Those records know each input's files by size and time, but neither where the input lay nor the
study's own tables. The old summary and ``results.csv`` give the rest.
"""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from gpuskin.study.finding import absolute, common_folder
from gpuskin.study.items import INDEX, REPORT, RESULTS, SUMMARY, Item, Outcome, Request
from gpuskin.study.processing import Task
from gpuskin.study.records import (
    STUDY,
    Member,
    Record,
    Written,
    places_of,
    read_stored,
    record_path,
    save_record,
    stored_outcome,
)

# The summary was written last, so a table that is newer was edited. FAT rounds times to this.
TIME_TOLERANCE_NS = 2 * 10**9


def _old_record(task: Task, name: str) -> Path:
    return record_path(task.request.out, task.request.command, name)


def _rows(table: Path) -> Iterator[list[str]]:
    if table.is_file():
        with table.open(newline="", encoding="utf-8", errors="replace") as file:
            yield from filter(None, csv.reader(file))


def _outcome(old: dict[str, Any], out: Path) -> Outcome | None:
    """Return an old record's outcome. Its features lack names, so it needs their table whole."""
    outcome = replace(stored_outcome(old), warnings=["its figures are from gpuskin 0.1.0"])
    if not (values := outcome.extras.get("features")):
        return outcome
    names = next(_rows(out / "features.csv"), [])[1:]
    if len(names) != len(values):
        return None
    return replace(outcome, extras={"features": dict(zip(names, values, strict=True))})


def migrate_item(task: Task, item: Item) -> Member | None:
    """Convert the record under an item's name, if it is of format 1, into one of that item."""
    old_path = _old_record(task, item.name)
    if not (old := read_stored(old_path, 1)):
        return None
    out, outputs = task.request.out, task.outputs(replace(item, place=old["place"]))
    files = {}
    for name, (size, modified_ns) in old["outputs"].items():
        written = Written(size, modified_ns, sha256="")
        if written.describes(out / name, trust_time=True):
            written = Written.of(out / name)
        files[(out / name).relative_to(outputs.folder).as_posix()] = written
    places, outcome = sorted(outputs.places), _outcome(old, out)
    record = Record(places=places, contents=outputs.contents(), outputs=files, outcome=outcome)
    save_record(outputs.record_path, record)
    if outputs.record_path != old_path:
        old_path.unlink()
    return Member(old["place"])


def _old_inputs(task: Task) -> tuple[Path, list[str]]:
    """Return the old study's folder as it was typed, and the names of its inputs with a record."""
    folder, names = Path(), []
    for typed, *_ in _rows(task.request.out / RESULTS):
        parts = PurePath(typed).parts
        for start in range(len(parts)):
            if read_stored(_old_record(task, name := "/".join(parts[start:])), 1):
                folder = Path(*parts[:start])
                names.append(name)
                break
    return folder, names


def _found_again(request: Request, typed: Path, names: Sequence[str]) -> Path:
    """Return where the folder that was `typed` lies now, by the `names` of the inputs in it."""

    def count(folder: Path) -> int:
        return sum((folder / name).exists() for name in names)

    # The working folder was not recorded.
    for start in (Path(), *absolute(request.out).parents):
        if count(start / typed):
            return start / typed
    # It was moved or renamed, so it may be the one that holds the inputs which are given now.
    common = common_folder(request.inputs)
    return max([typed, *([common, *common.parents] if common else [])], key=count)


def migrate_study(task: Task, tables: Sequence[str]) -> None:
    """Give the study in the output folder a record, if release 0.1.0 wrote it with this command."""
    request, out = task.request, task.request.out
    summary = read_stored(out / SUMMARY, 1)
    is_study = summary.get("version") == "0.1.0" and "skipped" in summary
    path = record_path(out, request.command, STUDY)
    if not is_study or summary["command"] != request.command or path.exists():
        return
    typed, names = _old_inputs(task)
    root = _found_again(request, typed, names)
    members = {
        name: member
        for name in names
        if (member := migrate_item(task, Item(root / name, name, "")))
    }
    ended = (out / SUMMARY).stat().st_mtime_ns + TIME_TOLERANCE_NS
    files = {
        name: Written.of(out / name)
        for name in (*tables, RESULTS, INDEX, REPORT, SUMMARY)
        if (out / name).is_file() and (out / name).stat().st_mtime_ns <= ended
    }
    places = sorted(places_of([root], out))
    save_record(path, Record(places=places, outputs=files, members=members, whole_folder=True))
