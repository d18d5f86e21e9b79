"""Finding each stack's marks and region, also after the stack has changed its place in a study."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuskin.study.folder import EARLIER, HAND_FILES, ResultFolder
from gpuskin.study.hand_work.store import Store
from gpuskin.study.items import Item
from gpuskin.study.migration import migrate_marks
from gpuskin.study.processing import Task
from gpuskin.study.records import RECORDS


def with_marks(
    task: Task, items: Sequence[Item], others: Sequence[Item], store: Store
) -> tuple[list[Item], list[Path]]:
    """Return `items` with their marks and regions, and the files that ``--forget`` drops."""
    request = task.request
    in_study = others or any(item.place for item in items)
    below = request.out if in_study else request.out / EARLIER
    folders = {request.out, *(records.parent for records in below.rglob(RECORDS))}
    for path in folders:
        migrate_marks(request, path)
    vacated = _vacated(task, folders, items, others)
    found, dropped = [], []
    for item in items:
        folder = source = task.folder(item)
        files = {} if item.problem else folder.hand_work()
        dropped += [
            files[role] for role in request.forget if role in files and role not in item.companions
        ]
        if vacated and not (files or item.problem or _has_its_result(folder)):
            source = next(
                (vacated[c.digest] for c in folder.contents if c.digest in vacated), folder
            )
            files = {} if source is folder else source.hand_files()
        for role in (*request.forget, *item.companions):
            files.pop(role, None)
        if files and source is folder and folder.is_unrecorded():
            role, file = files.popitem()
            remedy = f"give it with --{role} if it is this stack's, or else --forget {role}"
            item = replace(item, problem=f"{file}: no record says which stack it is of; {remedy}")
        marks, unit = item.companions.get("marks", files.get("marks")), request.marks_unit
        # In a study the option is for new marks only, as the others may have the other unit.
        if marks and not (unit and len(items) == 1) and (made := source.made_with(marks)):
            unit = made.marks_unit
        if source is not folder:  # Its files may give way to another stack's in this very run.
            files = {role: store.copy_of(store.keep(file)) for role, file in files.items()}
        companions = {**files, **item.companions}
        found.append(replace(item, companions=companions, marks_unit=unit if marks else None))
    return found, dropped


def _has_its_result(folder: ResultFolder) -> bool:
    """Tell whether a stack's result is whole. If it has no hand work then, that was dropped."""
    return bool(folder.record.inputs) and folder.is_whole() and not folder.holds_another_input()


def _vacated(
    task: Task, folders: set[Path], items: Sequence[Item], others: Sequence[Item]
) -> dict[str, ResultFolder]:
    """Return the newest result of each stack that has left its place, by the stack's digest.

    That happens when a stack is renamed, or a study is widened to the folder above. If none of
    these results has hand work, none is returned, so that no stack is digested for nothing.
    """
    out, names = task.request.out, HAND_FILES.values()
    marked = {path for path in folders if any((path / name).exists() for name in names)}
    left = folders - {out / item.place for item in others if item.path.exists()}
    for item in items:
        if out / item.place not in marked or not task.folder(item).holds_another_input():
            left.discard(out / item.place)
    results = [ResultFolder(task.request, path, []) for path in left] if left & marked else []
    results.sort(key=lambda folder: folder.record.made)
    return {content.digest: folder for folder in results for content in folder.record.inputs}
