"""Noticing that a name in a remembered sheet no longer means the input that it was written for.

A sheet matches by name. A renamed input would lose its spacing or its exclusion, and a new scan
under an old name would get another's. Either is made stale, until the user gives the sheet again.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from gpuskin.errors import InputError
from gpuskin.io.notes import noting
from gpuskin.study.hand_work.store import Store
from gpuskin.study.items import Item
from gpuskin.study.processing import Task
from gpuskin.study.roster import NOWHERE, members_of, study_record
from gpuskin.study.sheet import Sheet


def _name(item: Item) -> str:
    """Return an input's name in the `Store`. A single input needs none."""
    return item.place and item.name


def note_matches(task: Task, sheet: Sheet, items: Sequence[Item], store: Store) -> None:
    """Add to `store` the rows that apply to `items`, and the contents of the excluded ones."""
    known = set(store.former.values())
    for item in items:
        name = _name(item)
        if rows := {*store.rows.get(name, ()), *sheet.rows_of(item.name)}:
            store.rows[name] = sorted(rows)
        if item.excluded and name not in known:  # No result may have its content on record.
            store.former |= {one.digest: name for one in task.folder(item).contents}


def note_departures(
    task: Task, sheet: Sheet, items: Sequence[Item], widened_from: str, store: Store
) -> None:
    """Add to `store` the inputs with a result that no longer lie under their names."""
    members = members_of(study_record(task.request), None, "")
    if members and not store.exists:  # Release 0.2.0 did not record what the rows matched.
        with noting(), suppress(InputError):
            note_matches(task, Sheet(sheet.path, members), members, store)
    store.former = {digest: widened_from + name for digest, name in store.former.items()}
    store.rows = {widened_from + name: rows for name, rows in store.rows.items()}
    by_name = {_name(item): item for item in items}
    for member in members or [Item(NOWHERE, "", "")]:
        name = widened_from + member.name
        now = by_name.get(name, member)
        folder = task.folder(replace(member, path=now.path, known=now.known))
        if name in store.rows and folder.holds_another_input():
            store.former |= {one.digest: name for one in folder.latest.inputs}


def stale_names(task: Task, sheet: Sheet, items: Sequence[Item], store: Store) -> dict[str, str]:
    """Return why the `sheet` may no longer describe some of `items`, by their names."""

    def digests_of(some: Iterable[Item]) -> dict[str, str]:
        return {item.name: one.digest for item in some for one in task.folder(item).contents}

    former, taken = store.former, set(store.former.values())
    digests = digests_of(item for item in items if _name(item) in taken)
    if former.keys() - digests.values():  # Only then is it worth reading the new inputs.
        digests = digests_of(items)
    # By digest, so that a mere copy of an input that has kept its rows has lost none.
    rows_now: dict[str, set[str]] = defaultdict(set)
    for item in items:
        rows_now[digests.get(item.name, item.name)] |= sheet.rows_of(item.name)
    causes = {}
    for item in items:
        name, digest = _name(item), digests.get(item.name, item.name)
        old = former.get(digest, name)
        lost = sheet.row_names.intersection(store.rows.get(old, ())) - rows_now[digest]
        is_another = name in taken and item.name in digests and former.get(digest) != name
        if is_another and sheet.rows_of(item.name):
            causes[item.name] = "it has changed since the sheet was given"
        elif lost and old and old != name:
            causes[item.name] = f"it was {old} when the sheet was given"
        elif lost:
            causes[item.name] = f"the sheet's row {min(lost)} no longer matches it"
    return causes
