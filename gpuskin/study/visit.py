"""Live mode as a source of inputs: where each scan's result goes, and when it is replaced.

A saved result gives way to a longer scan of the same stack, and to nothing else. Another scan under
the same name gets a folder of its own, and a result keeps its row when its slices are archived.
"""

import glob
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuskin.errors import InTheWayError
from gpuskin.study.content import Content
from gpuskin.study.folder import EARLIER, ResultFolder
from gpuskin.study.items import RESULTS, Item, Result, Summary
from gpuskin.study.processing import Task
from gpuskin.study.records import STUDY, record_path
from gpuskin.study.roster import NOWHERE, Roster, members_of, prefix_of, study_record
from gpuskin.study.run import closing_files, log
from gpuskin.study.runner import Study


def placed(task: Task, item: Item, scan: Content) -> Item | None:
    """Return `item` with the place where the result of this `scan` belongs.

    A scan that is saved already keeps its place, and a longer one takes that of the shorter.
    For a mere part of what is saved, as while a stack's files are being moved away, return None.
    """
    if task.request.overwrite and not (item.place or task.folder(item).continues):
        return replace(item, scan=scan)  # It replaces the result of another folder's stack.
    saved: Counter[str] = Counter()
    shorter = free = None
    for one in _numbered(replace(item, scan=scan), task.request.out):
        record = task.folder(one).record
        if not record.outputs:
            free = free or one
        for earlier in record.inputs:
            if earlier.is_part_of(scan) and scan.is_part_of(earlier):
                return replace(one, scan=earlier)
            saved |= Counter(earlier.parts)
            shorter = one if earlier.is_part_of(scan) else shorter
    return None if saved and Counter(scan.parts) <= saved else shorter or free


def _numbered(item: Item, out: Path) -> list[Item]:
    """Return `item`, and then ``NAME (2)`` and so on, to one past the last that lies in `out`."""
    folders = out.glob(f"{glob.escape(item.name)} (*)")
    numbers = (folder.name[:-1].rpartition("(")[2] for folder in folders)
    last = max(map(int, filter(str.isdecimal, numbers)), default=1)
    names = (f"{item.name} ({number})" for number in range(2, last + 2))
    return [item, *(replace(item, name=name, place=name) for name in names)]


def is_current(task: Task, item: Item) -> bool:
    """Tell whether a `placed` item has a result that is whole and up to date."""
    return task.recall(replace(item, companions=task.folder(item).hand_files())) is not None


def _tables(task: Task, continues: bool | None = None) -> ResultFolder:
    request = task.request
    return ResultFolder(
        request, request.out, request.inputs, STUDY, contents=[], continues=continues
    )


def check_tables(task: Task) -> None:
    """Raise an error unless the output folder is free for this visit's table, or holds it."""
    if not (continues := _tables(task).continues):  # A visit that has moved is known by its stacks.
        stacks = members_of(study_record(task.request), task.request.inputs[0], "")
        folders = list(map(task.folder, stacks))
        present = [content for folder in folders for content in folder.contents]
        continues = any(folder.is_of(present) for folder in folders)
    _tables(task, continues).check([RESULTS, *closing_files(task.request)])


def _saved_stacks(task: Task, prefix: str) -> list[Item]:
    """Return the stacks in the visit's table, and any that were saved while it was locked.

    They count as archived, since by now another scan may lie at a stack's real path, which must not
    make its row stale.
    """
    out = task.request.out
    stacks = {one.name: one for one in members_of(study_record(task.request), None, prefix)}
    for record in out.glob(f"*/**/{record_path(out, task.request.command).name}"):
        name = record.parents[1].relative_to(out).as_posix()
        if name != "." and record.parents[2].name != EARLIER:
            stacks.setdefault(name, Item(NOWHERE / name, name, name, prefix))
    return list(stacks.values())


def run_visit(task: Task, items: Sequence[Item], is_visit: bool) -> tuple[Summary, list[Result]]:
    """Run `placed` items, and bring a visit's table up to date. The caller holds the folder.

    Returns
    -------
    summary : dict
        The visit's, or else the single stack's.
    results : list of Result
        Those of `items`.
    """
    roster, names = Roster(items=items, alone=True), {item.name for item in items}
    try:
        if is_visit:
            _tables(task, continues=True).check([RESULTS, *closing_files(task.request)])
            prefix = prefix_of(task.request.inputs[0], task.request.inputs[0])
            others = [one for one in _saved_stacks(task, prefix) if one.name not in names]
            roster = Roster(items=items, others=others, prefix=prefix, whole_folder=True)
    except InTheWayError as error:
        if not items:
            raise
        log.warning("%s, so it is not updated", error.reason)  # The stack is saved all the same.
    with Study(task, roster) as study:
        study.process()
        return study.finish(), [one for one in study.results if one.item.name in names]
