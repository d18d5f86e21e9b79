"""What a user has given a study by hand, which later runs use until ``--forget`` drops it.

A stack's marks and region lie in its result's folder. The sheet, the levels and corrected masks
are the whole study's, so they are copied into its ``.gpuskin/``, and listed in a record there.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuskin.errors import GpuskinError, InputError, UsageError, listed
from gpuskin.io import naming
from gpuskin.io.files import reading
from gpuskin.io.notes import warn
from gpuskin.io.output import whole_file, write_text
from gpuskin.study.content import content_of, digest, path_from
from gpuskin.study.folder import EARLIER, HAND_FILES, ResultFolder, set_aside
from gpuskin.study.items import Item
from gpuskin.study.migration import earlier_hand_work, migrate_marks
from gpuskin.study.processing import Task
from gpuskin.study.records import RECORDS, read_stored, record_path
from gpuskin.study.roster import Roster, members_of, study_record
from gpuskin.study.run import log
from gpuskin.study.sheet import Sheet, with_levels

GIVEN_FORMAT = 1
# The key of that record, and the folder of the copies.
GIVEN, COPIES = "/given", Path(RECORDS, "given")


class HandWork:
    """The hand work in force for one run of a study.

    Attributes
    ----------
    sheet : Path or None
        The sheet that was given now, or else the remembered one.
    levels : sequence of str
    table : Sheet or None
        The `sheet` as `describe` has matched it.
    """

    def __init__(self, task: Task, roster: Roster) -> None:
        self._request, self._roster, self._out = task.request, roster, task.request.out
        request, self._path = (
            task.request,
            record_path(task.request.out, task.request.command, GIVEN),
        )
        stored = read_stored(self._path, GIVEN_FORMAT)
        # By the digest of the photograph: its name, the mask's copy, and where the mask came from.
        self._corrections: dict[str, dict[str, str]] = stored.get("corrections", {})
        self._drawn_for = {entry["name"]: photo for photo, entry in self._corrections.items()}
        self._corrections_in, self.sheet = request.corrections, request.sheet
        self.levels: Sequence[str] = request.levels
        self.table: Sheet | None = None
        self._stored_sheet: dict[str, Any] | None = None
        self._copies: dict[str, Path] = {}
        if not roster.continues:
            return
        if not stored:
            self.sheet, self._corrections_in = earlier_hand_work(task)
        elif stored["sheet"] and not self.sheet and "sheet" not in request.forget:
            self.sheet = self._remembered_sheet(stored["sheet"])
        if stored.get("levels") and not self.levels and "levels" not in request.forget:
            if roster.widened:
                raise UsageError(
                    f"{self._out}: its --levels {'/'.join(stored['levels'])} were those of another"
                    " folder; give --levels for this one, or --forget levels"
                )
            self.levels = stored["levels"]

    def _anchors(self) -> list[str]:
        """Return digests that both change if the output folder moves away from its inputs."""
        root = self._roster.root
        return [digest(self._out.resolve()), digest(root and path_from(self._out, root))]

    def _remembered_sheet(self, stored: dict[str, Any]) -> Path:
        """Return the user's own file, with any changes, or else the copy."""
        source = (self._out.resolve() / stored["source"]).resolve()
        # After a move, another study's sheet may lie at the same relative path.
        if source.is_file() and not set(self._anchors()).isdisjoint(stored["anchors"]):
            log.info("Using the sheet %s, as before", source)
            return source
        warn(f"{source.name} is no longer found, so the study's copy of that sheet is used")
        self._stored_sheet = stored
        return self._out / COPIES / Path(stored["copy"]).name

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
        self, task: Task, items: Sequence[Item], others: Sequence[Item]
    ) -> tuple[list[Item], list[Item]]:
        """Return the given `items` and the study's `others`, with the hand work of each."""
        items, others = list(items), list(others)
        if self.table and not self._request.sheet:
            items = self._checked_against_sheet(task, self.table, items, others)
        if task.job.marked:
            items = self._marked(task, items, others)
            others = [replace(one, companions=task.folder(one).hand_files()) for one in others]
        if task.job.corrected:
            every = self._corrected(task, items, others)
            items, others = every[: len(items)], every[len(items) :]
        return items, others

    def _checked_against_sheet(
        self, task: Task, table: Sheet, items: list[Item], others: list[Item]
    ) -> list[Item]:
        """Hold back the inputs that a remembered sheet's names no longer stand for."""
        present = {item.name for item in (*items, *others)}
        former: dict[str, str] = {}
        for item in (
            members_of(study_record(self._request), self._out, "") if table.has_strays else ()
        ):
            if item.name not in present:
                former |= {one.digest: item.name for one in task.folder(item).record.inputs}

        def doubt(item: Item) -> str | None:
            if item.problem or item.excluded:
                return None
            folder = task.folder(item)
            if table.names(item):
                changed = folder.holds_another_input() and folder.contents
                return "it has changed since the sheet was given" if changed else None
            if former and not folder.record.inputs:
                names = (former.get(content.digest) for content in folder.contents)
                return next(
                    (f"it was {name} when the sheet was given" for name in names if name), None
                )
            return None

        doubts = {item.name: doubt(item) for item in items}
        remedy = "check its row, and give --sheet again"
        return [
            replace(item, stale=f"{doubts[item.name]}; {remedy}") if doubts[item.name] else item
            for item in items
        ]

    # A stack's marks and region.

    def _marked(self, task: Task, items: list[Item], others: list[Item]) -> list[Item]:
        below = self._out / EARLIER if self._roster.alone else self._out
        folders = {self._out, *(records.parent for records in below.rglob(RECORDS))}
        for folder in folders:
            migrate_marks(self._request, folder)
        for item in items:
            for role, file in task.folder(item).hand_files().items():
                if role in self._request.forget and role not in item.companions:
                    log.info("%s: is dropped, and kept as %s", file, set_aside(file))
        vacated = dict(self._vacated(task, folders, items, others))
        return [self._with_marks(task, item, vacated, len(items) == 1) for item in items]

    def _vacated(
        self, task: Task, folders: set[Path], items: list[Item], others: list[Item]
    ) -> Iterator[tuple[str, ResultFolder]]:
        """Yield the results whose stacks have left their places, by content, the newest last.

        That happens when a stack is renamed, or a study is widened to the folder above.
        """
        marked = {
            one for one in folders if any((one / name).exists() for name in HAND_FILES.values())
        }
        in_place = {self._out / item.place for item in others if item.path.exists()} | {
            self._out / item.place
            for item in items
            if not (self._out / item.place in marked and task.folder(item).holds_another_input())
        }
        if marked - in_place:
            left = (ResultFolder(self._request, one, []) for one in folders - in_place)
            for folder in sorted(left, key=lambda folder: folder.record.made):
                yield from ((content.digest, folder) for content in folder.record.inputs)

    def _with_marks(
        self, task: Task, item: Item, vacated: dict[str, ResultFolder], only: bool
    ) -> Item:
        if item.problem:
            return item
        folder, request = task.folder(item), self._request
        found = {
            role: file for role, file in folder.hand_work().items() if role not in item.companions
        }
        if found and folder.is_unrecorded():
            role, file = found.popitem()
            remedy = f"give it with --{role} if it is this stack's, or else --forget {role}"
            return replace(item, problem=f"{file}: no record says which stack it is of; {remedy}")
        source = folder
        # A whole result of this stack has taken over any hand work, which may since be dropped.
        if vacated and not (
            folder.record.inputs and folder.is_whole() and not folder.holds_another_input()
        ):
            source = next(
                (vacated[one.digest] for one in folder.contents if one.digest in vacated), folder
            )
        if source is not folder and not found:
            # The files are copied first, since the result beside them may give way in this run.
            files = source.hand_files().items()
            found = {role: self._copied(file) for role, file in files if role not in request.forget}
            self._save_copies()
        companions, unit = {**found, **item.companions}, request.marks_unit
        # In a study the option is for new marks only, as the others may have the other unit.
        if "marks" in companions and not (only and unit):
            made = source.made_with(companions["marks"])
            unit = made.marks_unit if made else unit
        return replace(
            item, companions=companions, marks_unit=unit if "marks" in companions else None
        )

    # Corrected masks.

    def _corrected(self, task: Task, items: list[Item], others: list[Item]) -> list[Item]:
        every, folder = [*items, *others], self._corrections_in
        if not (folder or self._corrections):
            return every
        masks = None
        if folder:
            inputs = {one.name: one.path for one in every if one.path.is_file()}
            masks = naming.Companions(folder, inputs, naming.MASKS)
            # A misnamed mask would leave gpuskin's own in use, and nobody would notice.
            known = masks.used | {path.resolve() for path in inputs.values()}
            if strays := [path.name for path in masks.files if path.resolve() not in known]:
                warn(f"{folder}: no photograph goes with {listed(strays)}")
        found = []
        for index, item in enumerate(every):
            try:
                forget = index < len(items) and "corrections" in self._request.forget
                mask = self._correction(task.folder(item), item, masks, forget)
                item = (
                    replace(item, companions={**item.companions, "correction": mask})
                    if mask
                    else item
                )
            except GpuskinError as error:
                item = replace(item, problem=str(error))
            found.append(item)
        return found

    def _correction(
        self, folder: ResultFolder, item: Item, masks: naming.Companions | None, forget: bool
    ) -> Path | None:
        """Return a photograph's mask: the one that is given now, or else the remembered one."""
        mask = masks.get(item.name) if masks else None
        if not (mask or self._corrections) or (masks and item.path.resolve() in masks.used):
            return None
        # The photograph of another run's row may have been archived.
        if not (contents := folder.contents or folder.record.inputs):
            return None
        photograph = contents[0].digest
        stored = self._corrections.pop(photograph, None)
        namesake = self._drawn_for.get(item.name, photograph)
        earlier = self._corrections.get(namesake) if namesake != photograph else None
        if earlier and forget:
            del self._corrections[namesake]
        elif earlier and not (mask or stored):
            warn(f"{item.path}: is not the photograph that was corrected, so that mask is not used")
        elif mask and not stored and _was_for_another(mask, earlier, folder) and not forget:
            raise InputError(
                f"{item.path}: is not the photograph that {mask} was drawn for; draw that again,"
                " remove it, or give --forget corrections with --corrections to use it anyway"
            )
        if not mask and stored and not forget:
            source = (self._out.resolve() / stored["source"]).resolve()
            if (
                source.is_file()
                and stored["name"] == item.name
                and stored["anchor"] in self._anchors()
            ):
                mask = source  # It may have been redrawn.
            elif source.exists() or not (masks and source.is_relative_to(masks.folder.resolve())):
                self._corrections[photograph] = stored
                return self._out / COPIES / Path(stored["copy"]).name
        if mask:
            self._corrections[photograph] = {
                "name": item.name,
                "copy": self._copied(mask).name,
                "source": path_from(self._out, mask),
                "anchor": self._anchors()[1],
            }
        return mask

    # Keeping it for later runs.

    def _copied(self, file: Path) -> Path:
        """Return where `file` will have its copy."""
        with reading(file):
            name = content_of(file).digest + file.suffix
        self._copies[name] = file
        return self._out / COPIES / name

    def _save_copies(self) -> None:
        for name, file in self._copies.items():
            if not (copy := self._out / COPIES / name).exists():
                with whole_file(copy) as partial:
                    shutil.copy(file, partial)

    def save(self) -> None:
        """Record the hand work that is in force, and remove the copies that are not needed."""
        sheet = self._stored_sheet
        if self.sheet and not sheet:
            source, copy = path_from(self._out, self.sheet), self._copied(self.sheet).name
            sheet = {"source": source, "copy": copy, "anchors": self._anchors()}
        old = read_stored(self._path, GIVEN_FORMAT)
        given = {"sheet": sheet, "levels": list(self.levels), "corrections": self._corrections}
        if old or any(given.values()) or self._request.forget:
            self._save_copies()
            write_text(self._path, json.dumps({"format_version": GIVEN_FORMAT, **given}))
            for name in _copies_in(old) - _copies_in(given):
                (self._out / COPIES / name).unlink(missing_ok=True)


def _was_for_another(mask: Path, earlier: dict[str, str] | None, folder: ResultFolder) -> bool:
    """Tell whether `mask` was used for the photograph that had this one's name before."""
    if earlier:
        return earlier["copy"].startswith(content_of(mask).digest)
    return folder.holds_another_input() and folder.made_with(mask) is not None


def _copies_in(given: dict[str, Any]) -> set[str]:
    entries = given.get("sheet"), *given.get("corrections", {}).values()
    return {Path(entry["copy"]).name for entry in entries if entry}
