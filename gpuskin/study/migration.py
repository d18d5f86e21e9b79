"""Taking over a study that release 0.1.0 wrote, whose records are of format 1.

Those records know each input's files by size and time, but neither where the input lay nor the
study's own tables. The old summary and ``results.csv`` give the rest.
"""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from gpuskin.study.items import INDEX, REPORT, RESULTS, SUMMARY, Item, Outcome
from gpuskin.study.outputs import Outputs
from gpuskin.study.processing import Task
from gpuskin.study.records import (
    STUDY,
    Member,
    Record,
    Written,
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
    outcome = stored_outcome(old)
    if not (values := outcome.extras.get("features")):
        return outcome
    names = next(_rows(out / "features.csv"), [])[1:]
    if len(names) != len(values):
        return None
    return replace(outcome, extras={"features": dict(zip(names, values, strict=True))})


def migrate_item(task: Task, item: Item, place_known: bool = False) -> Member | None:
    """Convert an item's record, if it is of format 1. Without `place_known`, it fits any input."""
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
    record = Record(
        places=sorted(outputs.places) if place_known else None,
        contents=outputs.contents() if place_known else (),
        outputs=files,
        outcome=_outcome(old, out),
    )
    save_record(outputs.record_path, record)
    if outputs.record_path != old_path:
        old_path.unlink()
    return Member(old["place"])


def _named(task: Task, typed: PurePath) -> tuple[str, Path] | None:
    """Split a path from the old table into the input's name and the study's folder."""
    for start in range(len(typed.parts)):
        name = PurePosixPath(*typed.parts[start:]).as_posix()
        if read_stored(_old_record(task, name), 1):
            return name, Path(*typed.parts[:start])
    return None


def migrate_study(task: Task, tables: Sequence[str]) -> None:
    """Give the study in the output folder a record, if release 0.1.0 wrote it with this command."""
    request, out = task.request, task.request.out
    summary = read_stored(out / SUMMARY, 1)
    is_study = summary.get("version") == "0.1.0" and "skipped" in summary
    path = record_path(out, request.command, STUDY)
    if not is_study or summary["command"] != request.command or path.exists():
        return
    members, places = {}, None
    for typed, *_ in _rows(out / RESULTS):
        if found := _named(task, PurePath(typed)):
            # The paths stand as they were typed, so they may no longer lead anywhere.
            (name, root), there = found, Path(typed).exists()
            if member := migrate_item(task, Item(Path(typed), name, ""), there):
                members[name] = member
            if there and places is None:
                places = sorted(Outputs(request, out, [root], STUDY).places)
    ended = (out / SUMMARY).stat().st_mtime_ns + TIME_TOLERANCE_NS
    files = {
        name: Written.of(out / name)
        for name in (*tables, RESULTS, INDEX, REPORT, SUMMARY)
        if (out / name).is_file() and (out / name).stat().st_mtime_ns <= ended
    }
    save_record(path, Record(places=places, outputs=files, members=members, whole_folder=True))
