"""The hand work that is in force for one run of a study."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuskin.errors import UsageError, listed
from gpuskin.io.notes import warn
from gpuskin.study.folder import set_aside
from gpuskin.study.hand_work.corrections import with_corrections
from gpuskin.study.hand_work.renames import note_departures, note_matches, stale_names
from gpuskin.study.hand_work.stacks import with_marks
from gpuskin.study.hand_work.store import Store
from gpuskin.study.items import Item
from gpuskin.study.migration import earlier_hand_work, earlier_settings
from gpuskin.study.processing import Task
from gpuskin.study.roster import Roster
from gpuskin.study.run import log
from gpuskin.study.sheet import Sheet, with_levels


class HandWork:
    """What is given now, and what the output folder remembers. Nothing is written before `save`.

    `inner` are folders within the output folder that may remember a sheet of their own.

    Attributes
    ----------
    sheet : Path or None
    levels : sequence of str
    table : Sheet or None
        The `sheet` as `describe` has matched it.
    """

    def __init__(self, task: Task, roster: Roster, inner: Sequence[Path]) -> None:
        request = self._request = task.request
        self._task, self._roster, self._store = task, roster, Store(request, roster.root)
        self._dropped: list[Path] = []
        self.sheet, self._corrections = request.sheet, request.corrections
        if not self._store.exists and (roster.continues or request.overwrite):
            self.sheet, self._corrections = earlier_hand_work(task, roster.continues)
        self.sheet, self.levels = self._sheet_in_force(self.sheet), self._levels_in_force()
        self.table: Sheet | None = None
        self._replaced = [store for store in map(self._inner_store, inner) if store.sheet]

    def _inner_store(self, folder: Path) -> Store:
        """Return an inner folder's hand work. Refuse if its sheet would be dropped in silence."""
        request, store = self._request, Store(replace(self._request, out=folder), None)
        had_sheet = store.sheet if store.exists else earlier_settings(folder, request).get("sheet")
        if had_sheet and not (request.sheet or "sheet" in request.forget):
            raise UsageError(
                f"{folder}: was made with a sheet of its own; give one --sheet for the whole study,"
                " or --forget sheet"
            )
        return store

    def _sheet_in_force(self, given: Path | None) -> Path | None:
        request, store = self._request, self._store
        if given or "sheet" in request.forget or not store.sheet:
            return given
        if not self._roster.continues:
            if not request.overwrite:
                return None  # The run will be refused for the results that are in its way.
            raise UsageError(
                f"{request.out}: remembers a sheet that was given for other inputs; give --sheet,"
                " or --forget sheet"
            )
        if (source := store.source_of(store.sheet)) and source.is_file():
            log.info("Using the sheet %s, as before", source)
            return source
        name = Path(store.sheet.source).name
        warn(f"{name} is no longer found, so the study's copy of that sheet is used")
        return store.copy_of(store.sheet)

    def _levels_in_force(self) -> Sequence[str]:
        request, stored = self._request, self._store.levels
        if request.levels or "levels" in request.forget or not self._roster.continues:
            return request.levels
        if stored and self._roster.widened_from:
            raise UsageError(
                f"{request.out}: its --levels {'/'.join(stored)} were those of another folder; give"
                " --levels for this one, or --forget levels"
            )
        return stored

    def describe(self, items: Sequence[Item]) -> list[Item]:
        """Return `items` with what the levels and the sheet say of each."""
        if self.levels and self._roster.alone:
            raise UsageError("--levels names a study's folders; give the folder above them")
        items = with_levels(items, self.levels) if self.levels else list(items)
        if not self.sheet:
            self._store.rows, self._store.former = {}, {}
            return items
        task, store = self._task, self._store
        table = self.table = Sheet(self.sheet, items, self._roster.root, self.levels)
        items = list(map(table.described, items))
        table.warn_of_unknown(items)
        if self._request.sheet:
            self._check_others_keep_rows(table)
            store.rows, store.former = {}, {}
        else:
            note_departures(task, table, items, self._roster.widened_from, store)
        note_matches(task, table, items, store)
        return items

    def _check_others_keep_rows(self, table: Sheet) -> None:
        """Refuse a new sheet that lacks the rows of inputs that are not given now."""
        store = self._store
        earlier = store.sheet and store.source_of(store.sheet)
        if "sheet" in self._request.forget or (
            earlier and earlier.resolve() == table.path.resolve()
        ):
            return
        others = (item.name for item in self._roster.others if item.name in store.rows)
        if lost := [name for name in others if not table.rows_of(name)]:
            raise UsageError(
                f"{table.path}: would replace the study's sheet, but has no row for {listed(lost)};"
                " keep all rows in one sheet, or add --forget sheet"
            )

    def attach(
        self, task: Task, items: list[Item], others: list[Item]
    ) -> tuple[list[Item], list[Item]]:
        """Return the given `items` and the study's `others`, with the hand work of each."""
        store = self._store
        if self.table:
            causes = stale_names(task, self.table, items + others, store)
            remedy = "check its row, and give --sheet again"
            items = [
                replace(item, excluded=False, stale=f"{causes[item.name]}; {remedy}")
                if item.name in causes and not item.problem
                else item
                for item in items
            ]
        if task.job.marked:
            items, self._dropped = with_marks(task, items, others, store)
            others = [replace(one, companions=task.folder(one).hand_files()) for one in others]
        if task.job.corrected:
            forget = {item.name for item in items if "corrections" in self._request.forget}
            every = with_corrections(task, items + others, self._corrections, forget, store)
            items, others = every[: len(items)], every[len(items) :]
        return items, others

    def save(self) -> None:
        """Record the hand work for later runs, and drop what ``--forget`` names."""
        store = self._store
        if not (store.sheet and self.sheet == store.copy_of(store.sheet)):
            store.sheet = store.keep(self.sheet) if self.sheet else None
        store.levels = self.levels
        # With no record, the next run would take the study for one of release 0.2.0, and bring back
        # the sheet and corrections that its summary names.
        store.save(even_if_empty=bool(self._corrections or self._request.forget))
        for inner in self._replaced:
            inner.sheet = None
            inner.save()
        while self._dropped:
            file = self._dropped.pop()
            log.info("%s: is no longer used, and is kept as %s", file, set_aside(file))
