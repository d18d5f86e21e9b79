"""Live mode as a source of inputs: where each scan's result goes, and when it is replaced.

A saved result gives way to a longer scan of the same stack, and to nothing else. Another scan under
the same name gets a folder of its own, and a result keeps its row when its slices are archived.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from gpuskin.study.content import Content
from gpuskin.study.items import Item, Result, Summary
from gpuskin.study.processing import Task
from gpuskin.study.records import RECORDS
from gpuskin.study.roster import Roster, members_of, prefix_of, study_record
from gpuskin.study.runner import Study


def placed(task: Task, item: Item, scan: Content) -> Item | None:
    """Return `item` at the place for this `scan` of it, or None if all its slices are saved.

    That is so while a saved stack's files are being moved away. The whole of a saved scan gets that
    scan's place, since its result may be out of date.
    """
    saved: Counter[str] = Counter()
    shorter = None
    for number in count(1):
        name = f"{item.name} ({number})"
        one = (
            replace(item, name=name, place=name, scan=scan)
            if number > 1
            else replace(item, scan=scan)
        )
        if not (record := task.folder(one).record).outputs:
            break
        for earlier in record.inputs:
            if earlier.is_part_of(scan) and scan.is_part_of(earlier):
                return replace(one, scan=earlier)
            saved |= Counter(earlier.parts)
            shorter = one if earlier.is_part_of(scan) else shorter
    return None if saved and Counter(scan.parts) <= saved else shorter or one


def is_current(task: Task, item: Item) -> bool:
    """Tell whether a `placed` item has a result that is whole and up to date."""
    folder = task.folder(item)
    item = replace(item, companions=folder.hand_files(), marks_unit=folder.record.marks_unit)
    return task.recall(item) is not None


def run_visit(task: Task, items: Sequence[Item], is_visit: bool) -> tuple[Summary, list[Result]]:
    """Run `placed` items, and bring a visit's table up to date. The caller holds the folder.

    Returns
    -------
    summary : dict
        The visit's, or else the single stack's.
    results : list of Result
        Those of `items`.
    """
    request, (folder,) = task.request, task.request.inputs
    roster, names = Roster(items=items, alone=True), {item.name for item in items}
    if is_visit:
        prefix = prefix_of(folder, folder)
        # Another scan may lie at an earlier stack's path by now, so those are not looked at.
        members = members_of(study_record(request), Path(request.out, RECORDS), prefix)
        others = [member for member in members if member.name not in names]
        roster = Roster(items=items, others=others, prefix=prefix, whole_folder=True)
    with Study(task, roster) as study:
        study.process()
        return study.finish(), [one for one in study.results if one.item.name in names]
