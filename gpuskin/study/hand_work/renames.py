"""Noticing that a name in a remembered sheet no longer means the input that it was written for.

A sheet matches by name. A renamed input would lose its spacing or its exclusion, and a new scan
under an old name would get another's. Either is made stale, until the user gives the sheet again.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuskin.errors import InputError
from gpuskin.io.notes import noting
from gpuskin.study.finding import places_for
from gpuskin.study.items import Item
from gpuskin.study.processing import Task
from gpuskin.study.roster import members_of, study_record
from gpuskin.study.sheet import Sheet


def excluded_names(task: Task, items: Sequence[Item], known: dict[str, str]) -> dict[str, str]:
    """Return the excluded items' names by their digests. Those in `known` are not read again.

    An input that has always been excluded has no result, so no other record has its digest.
    """
    excluded = {item.name: item for item in items if item.excluded}
    names = {digest: name for digest, name in known.items() if name in excluded}
    for name in excluded.keys() - names.values():
        names |= {content.digest: name for content in task.folder(excluded[name]).contents}
    return names


def with_stale_names(
    task: Task, sheet: Sheet, items: Sequence[Item], others: Sequence[Item], former: dict[str, str]
) -> list[Item]:
    """Return `items`, of which those are stale that the `sheet` may no longer describe.

    `former` has the names that inputs had before, by their digests. It is brought up to date.
    """
    folders = {item.name: task.folder(item) for item in items if not item.problem}
    changed = {name for name, one in folders.items() if one.holds_another_input() and one.contents}
    unchanged = {item.name for item in (*items, *others)} - changed
    for member in members_of(study_record(task.request), task.request.out, ""):
        if member.name not in unchanged:
            former |= {one.digest: member.name for one in task.folder(member).record.inputs}
    former_lines = _lines_of(sheet, sorted({*former.values()}))

    # By digest, the rows that now apply to an input with that content.
    lines_now: dict[str, set[int]] = defaultdict(set)
    new = changed | {name for name, one in folders.items() if not one.record.inputs}
    for name, folder in folders.items() if new and any(former_lines.values()) else ():
        for content in folder.contents:
            lines_now[content.digest] |= sheet.lines_of(name)

    def cause(name: str) -> str | None:
        if name in changed and sheet.lines_of(name):
            return "it has changed since the sheet was given"
        for content in folders[name].contents if lines_now and name in new else ():
            old = former.get(content.digest, "")
            if former_lines.get(old, set()) - lines_now[content.digest]:
                return f"it was {old} when the sheet was given"
        return None

    return [
        replace(item, stale=f"{why}; check its row, and give --sheet again")
        if not (item.problem or item.excluded) and (why := cause(item.name))
        else item
        for item in items
    ]


def _lines_of(sheet: Sheet, names: Sequence[str]) -> dict[str, set[int]]:
    """Return the lines of the rows that would apply to inputs with these `names`."""
    places = zip(names, places_for(names, ()), strict=True)
    if items := [Item(Path(name), name, place) for name, place in places]:
        with noting(), suppress(InputError):
            matched = Sheet(sheet.path, items, None, sheet.levels)
            return {name: matched.lines_of(name) for name in names}
    return {}
