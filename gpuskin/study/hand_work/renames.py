"""Noticing that a name in a remembered sheet no longer means the input that it was written for.

A sheet matches by name. A renamed input would lose its spacing or its exclusion, and a new scan
under an old name would get another's. Either is made stale, until the user gives the sheet again.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuskin.errors import InputError
from gpuskin.io.notes import noting
from gpuskin.study.finding import places_for
from gpuskin.study.folder import ResultFolder
from gpuskin.study.items import Item
from gpuskin.study.processing import Task
from gpuskin.study.roster import members_of, study_record
from gpuskin.study.sheet import Sheet


def excluded_names(task: Task, items: Sequence[Item]) -> dict[str, str]:
    """Return the excluded items' names by their digests, which no result may have on record."""
    excluded = (item for item in items if item.excluded)
    return {one.digest: item.name for item in excluded for one in task.folder(item).contents}


def with_stale_names(
    task: Task, sheet: Sheet, items: Sequence[Item], others: Sequence[Item], former: dict[str, str]
) -> list[Item]:
    """Return `items`, of which those are stale that the `sheet` may no longer describe.

    `former` has the names that inputs had before, by their digests. It is brought up to date.
    """
    folders = {item.name: task.folder(item) for item in (*items, *others) if item.path.exists()}
    changed = {name for name, one in folders.items() if one.holds_another_input() and one.contents}
    known = set(former.values())
    for digest, name in excluded_names(task, [*items, *others]).items():
        if name not in known and name not in changed:
            former[digest] = name
        elif former.get(digest) != name:
            changed.add(name)
    unchanged = folders.keys() - changed
    for member in members_of(study_record(task.request), task.request.out, ""):
        if member.name not in unchanged:
            former |= {one.digest: member.name for one in task.folder(member).record.inputs}
    renamed = _that_lost_rows(sheet, folders, former, gone={*former.values()} - unchanged)
    causes = {name: f"it was {old} when the sheet was given" for name, old in renamed.items()}
    for name in filter(sheet.lines_of, changed):
        causes[name] = "it has changed since the sheet was given"
    return [
        replace(item, excluded=False, stale=f"{why}; check its row, and give --sheet again")
        if not item.problem and (why := causes.get(item.name))
        else item
        for item in items
    ]


def _that_lost_rows(
    sheet: Sheet, folders: Mapping[str, ResultFolder], former: Mapping[str, str], gone: set[str]
) -> dict[str, str]:
    """Return the old name of each input that lost a row of the sheet when it was renamed."""
    lines_before = _lines_of(sheet, sorted(gone))
    if not any(lines_before.values()):  # This spares reading the new inputs.
        return {}
    digests = {name: one.digest for name, folder in folders.items() for one in folder.contents}
    # By digest, so that a mere copy of an input that has kept its rows has lost none.
    lines_now: dict[str, set[int]] = defaultdict(set)
    for name, digest in digests.items():
        lines_now[digest] |= sheet.lines_of(name)
    return {
        name: former[digest]
        for name, digest in digests.items()
        if digest in former and lines_before.get(former[digest], set()) - lines_now[digest]
    }


def _lines_of(sheet: Sheet, names: Sequence[str]) -> dict[str, set[int]]:
    """Return the lines of the rows that would apply to inputs with these `names`."""
    places = zip(names, places_for(names, ()), strict=True)
    if items := [Item(Path(name), name, place) for name, place in places]:
        with noting(), suppress(InputError):
            matched = Sheet(sheet.path, items, None, sheet.levels)
            return {name: matched.lines_of(name) for name in names}
    return {}
