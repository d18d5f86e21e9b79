"""Taking over the studies and the hand work of earlier releases.

Release 0.1.0's records, of format 1, know each input's files by size and time, but neither where
the input lay nor the study's own tables. The old summary and ``results.csv`` give the rest.
Release 0.2.0's records are converted as they are loaded. It kept no copy of a sheet, corrections or
``--marks``, but its summaries say where the first two lay, and list the marks.
"""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from gpuskin.errors import UsageError
from gpuskin.io.marks import write_marks
from gpuskin.io.results import MARKS, is_dej_result, layout_of
from gpuskin.study.content import places_of
from gpuskin.study.finding import common_folder, meanings_of
from gpuskin.study.folder import ResultFolder, set_aside
from gpuskin.study.items import REPORT, RESULTS, SUMMARY, Item, Request, Summary
from gpuskin.study.processing import Task
from gpuskin.study.records import (
    LIVE,
    RECORDS,
    STUDY,
    Member,
    Record,
    Written,
    load_record,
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


def migrate_item(task: Task, item: Item) -> Member | None:
    """Convert an item's record, if release 0.1.0 wrote it. Return the item as a study's member."""
    old_path = _old_record(task, item.name)
    if not (old := read_stored(old_path, 1)):
        return None
    out, folder = task.request.out, task.folder(replace(item, place=old["place"]))
    files = {}
    for name, (size, modified_ns) in old["outputs"].items():
        written = Written(size, modified_ns, checksum="")
        if written.describes(out / name, trust_time=True):
            written = Written.of(out / name)
        files[(out / name).relative_to(folder.path).as_posix()] = written
    places, outcome = sorted(places_of([item.path], folder.path)), stored_outcome(old)
    record = Record(version="0.1.0", places=places, inputs=folder.contents, outputs=files)
    if not folder.record.outputs:  # Otherwise a later release has redone this result by itself.
        save_record(folder.record_path, replace(record, outcome=outcome))
    if folder.record_path != old_path:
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
    # If it was moved or renamed, it may be one that holds the inputs which are given now.
    common = common_folder(request.inputs)
    places = *meanings_of(typed, request.out), *([common, *common.parents] if common else [])
    return max([typed, *places], key=lambda one: sum((one / name).exists() for name in names))


def migrate_study(task: Task) -> None:
    """Give the study in the output folder a record, if release 0.1.0 wrote it with this command."""
    request, out = task.request, task.request.out
    summary = read_stored(out / SUMMARY, 1) if (out / RECORDS).is_dir() else {}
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
        for name in (*task.job.tables, RESULTS, "inputs.html", REPORT, SUMMARY)
        if (out / name).is_file() and (out / name).stat().st_mtime_ns <= ended
    }
    places = sorted(places_of([root], out))
    save_record(path, Record(places=places, outputs=files, members=members, whole_folder=True))


def earlier_settings(folder: Path, request: Request) -> Summary:
    """Return the settings in the summary in `folder`, if the same command wrote it."""
    summary = read_stored(folder / SUMMARY, 1)
    return summary["settings"] if summary.get("command") == request.command else {}


def earlier_hand_work(task: Task, same_study: bool) -> tuple[Path | None, Path | None]:
    """Return the sheet and the folder of corrections: those given now, or else the summary's.

    The summary's are taken only for the `same_study`. Otherwise the user must decide.
    """
    request, settings = task.request, earlier_settings(task.request.out, task.request)

    def found(option: str, given: Path | None) -> Path | None:
        if given or not settings.get(option) or option in request.forget:
            return given
        places = {path.resolve() for path in meanings_of(Path(settings[option]), request.out)}
        if len(places) != 1 or not same_study:
            doubt = "cannot be located" if same_study else "may be for other inputs"
            raise UsageError(
                f"{request.out}: was made with --{option} {settings[option]}, which {doubt}; give"
                f" it again, or give --forget {option}"
            )
        return places.pop()

    corrections = found("corrections", request.corrections) if task.job.corrected else None
    return found("sheet", request.sheet), corrections


def migrate_marks(request: Request, path: Path) -> None:
    """Make ``marks.csv`` hold the marks that are in force for a result of release 0.2.0."""
    if not (read_stored(record_path(path, request.command), 2) and is_dej_result(path)):
        return
    folder, file = ResultFolder(request, path, []), path / MARKS
    if folder.is_disowned(file):
        set_aside(file)
    summary = read_stored(path / SUMMARY, 1)
    # Marks from --marks are restored. But the viewer passed the folder's own marks.csv as --marks,
    # and if that has gone, the user has deleted it.
    flag, points = summary["settings"].get("marks"), summary.get("mark_points")
    restore = points and flag and PurePath(flag).parts[-2:] != (path.resolve().name, MARKS)
    if restore and file.is_file():
        is_older = file.stat().st_mtime < (path / SUMMARY).stat().st_mtime
        if restore := is_older and not folder.made_with(file):
            set_aside(file)
    if restore:
        write_marks(file, np.array(points, float), layout_of(summary))
    save_record(folder.record_path, folder.record)


def migrate_live_page(request: Request, name: str) -> None:
    """Give live mode's page a record of its own. Release 0.2.0 listed it with a stack's files."""
    old = load_record(path := record_path(request.out, request.command))
    if name in old.outputs:
        page = {name: old.outputs[name]}
        replaced = {name: old.replaced[name]} if name in old.replaced else {}
        save_record(
            record_path(request.out, request.command, LIVE), Record(outputs=page, replaced=replaced)
        )
        rest = {one: file for one, file in old.outputs.items() if one != name}
        save_record(path, replace(old, outputs=rest, replaced={}))
