"""Finding each stack's marks and region, also after the stack has changed its place in a study."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuskin.io.results import layout_of
from gpuskin.study.folder import EARLIER, HAND_FILES, ResultFolder
from gpuskin.study.hand_work.store import Store
from gpuskin.study.items import Item
from gpuskin.study.migration import migrate_marks
from gpuskin.study.processing import Task
from gpuskin.study.records import RECORDS
from gpuskin.study.roster import study_record


def with_marks(
    task: Task, items: Sequence[Item], others: Sequence[Item], store: Store
) -> tuple[list[Item], list[Path]]:
    """Return `items` with their marks and regions, and the files that ``--forget`` drops."""
    request = task.request
    in_study = any(item.place for item in items) or study_record(request).members
    below = request.out if in_study else request.out / EARLIER
    folders = {request.out, *(records.parent for records in below.rglob(RECORDS))}
    for path in folders:
        migrate_marks(request, path)
    vacated = _vacated(task, folders, items, others)
    found, dropped = [], []
    for item in items:
        folder = task.folder(item)
        own = {} if item.problem else folder.hand_work()
        dropped += [
            own[role] for role in request.forget if role in own and role not in item.companions
        ]
        former = None if item.problem else _former_place(folder, vacated)
        inherited = former.hand_files() if former else {}
        for role, file in own.items():
            if inherited and not folder.made_with(file):  # The user has just put it here.
                inherited.pop(role, None)
        for role in (*request.forget, *item.companions):
            own.pop(role, None)
            inherited.pop(role, None)
        if own and folder.is_unrecorded():
            role, file = own.popitem()
            remedy = f"give it with --{role} if it is this stack's, or else --forget {role}"
            item = replace(item, problem=f"{file}: no record says which stack it is of; {remedy}")
        # Copies are used, as another stack may take over the former folder in this very run.
        copies = {role: store.copy_of(store.keep(file)) for role, file in inherited.items()}
        marks = {**own, **inherited, **item.companions}.get("marks")
        item = replace(item, companions={**own, **copies, **item.companions})
        if marks:
            # In a study --marks-unit is for new marks only, as older ones may have the other unit.
            anew = request.marks_unit and len(items) == 1 and not item.scan
            source = former if former and "marks" in inherited else folder
            points = None if anew else _points_of(marks, source)
            unit = request.marks_unit if points is None else None
            item = replace(item, marks=points, marks_unit=unit)
        found.append(item)
    return found, dropped


def _points_of(marks: Path, folder: ResultFolder) -> np.ndarray | None:
    """Return the `Item.marks` that the table `marks` gave for the result in `folder`."""
    summary = folder.summary() if marks.is_file() and folder.made_with(marks) else {}
    points = summary.get("mark_points")
    return layout_of(summary).to_saved(np.array(points, float)) if points else None


def _former_place(folder: ResultFolder, vacated: Sequence[ResultFolder]) -> ResultFolder | None:
    """Return the folder that has a stack's newest result, unless that is its own `folder`."""
    former = next((one for one in vacated if one.is_of(folder.contents)), None)
    if former and folder.is_of(folder.contents) and folder.latest.made >= former.latest.made:
        # The summary is written last. If it is missing, the run may have been killed before it
        # copied the hand work.
        return None if folder.summary() else former
    return former


def _vacated(
    task: Task, folders: set[Path], items: Sequence[Item], others: Sequence[Item]
) -> list[ResultFolder]:
    """Return the results that stacks with hand work have left behind, the newest first.

    A stack leaves its result behind when it is renamed, or its study is widened to a folder above.
    """
    out, names = task.request.out, HAND_FILES.values()
    marked = {path for path in folders if any((path / name).exists() for name in names)}
    left = folders - {out / item.place for item in others if item.path.exists()}
    for item in items:
        if out / item.place not in marked or not task.folder(item).holds_another_input():
            left.discard(out / item.place)
    results = [ResultFolder(task.request, path, []) for path in left] if left & marked else []
    # A newer result of the same stack with no hand work shows that the user has dropped it.
    contents = [content for one in results if one.path in marked for content in one.latest.inputs]
    results = [one for one in results if one.is_of(contents)]
    return sorted(results, key=lambda one: one.latest.made, reverse=True)
