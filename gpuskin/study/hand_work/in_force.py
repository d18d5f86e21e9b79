"""The hand work that is in force for one run of a study."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuskin.errors import UsageError
from gpuskin.io.notes import warn
from gpuskin.study.folder import set_aside
from gpuskin.study.hand_work.corrections import with_corrections
from gpuskin.study.hand_work.renames import excluded_names, with_stale_names
from gpuskin.study.hand_work.stacks import with_marks
from gpuskin.study.hand_work.store import Store
from gpuskin.study.items import Item
from gpuskin.study.migration import earlier_hand_work
from gpuskin.study.processing import Task
from gpuskin.study.roster import Roster
from gpuskin.study.run import log
from gpuskin.study.sheet import Sheet, with_levels


class HandWork:
    """What is given now, and what the output folder remembers. Nothing is written before `save`.

    Attributes
    ----------
    sheet : Path or None
    levels : sequence of str
    table : Sheet or None
        The `sheet` as `describe` has matched it.
    """

    def __init__(self, task: Task, roster: Roster) -> None:
        request = self._request = task.request
        self._roster, self._store = roster, Store(request, roster.root)
        self._dropped: list[Path] = []
        self.sheet, self._corrections = request.sheet, request.corrections
        if not self._store.exists and (roster.continues or request.overwrite):
            self.sheet, self._corrections = earlier_hand_work(task, roster.continues)
        self.sheet, self.levels = self._sheet_in_force(self.sheet), self._levels_in_force()
        self.table: Sheet | None = None

    def _sheet_in_force(self, given: Path | None) -> Path | None:
        request, store = self._request, self._store
        if given or "sheet" in request.forget or not store.sheet:
            store.sheet = None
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
        if stored and self._roster.widened:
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
        if self.sheet:
            self.table = Sheet(self.sheet, items, self._roster.root, self.levels)
            items = list(map(self.table.described, items))
            self.table.warn_of_unknown(items)
        return items

    def attach(
        self, task: Task, items: list[Item], others: list[Item]
    ) -> tuple[list[Item], list[Item]]:
        """Return the given `items` and the study's `others`, with the hand work of each."""
        store = self._store
        if self.table and not self._request.sheet:
            items = with_stale_names(task, self.table, items, others, store.former)
        else:
            store.former = excluded_names(task, items + others)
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
        if self.sheet and not (store.sheet and self.sheet == store.copy_of(store.sheet)):
            store.sheet = store.keep(self.sheet)
        store.levels = self.levels
        # With no record, the next run would take the study for one of release 0.2.0, and bring back
        # the sheet and corrections that its summary names.
        store.save(even_if_empty=bool(self._corrections or self._request.forget))
        while self._dropped:
            file = self._dropped.pop()
            log.info("%s: is no longer used, and is kept as %s", file, set_aside(file))
