"""A result's folder: which input it is of, its hand work, whether it is current, and its writing.

Commands, live mode, the notebook API and the viewer all write through `ResultFolder`. Its rules:

- A result belongs to its input's content. An input that has changed at the same path is redone.
- A file is replaced or deleted only if gpuskin wrote it there, for the same command and input, and
  nobody has changed it since; or if the user gave ``--overwrite``.
- The hand work in a folder belongs to the input of the result beside it, and is never deleted.
  Replaced hand work is moved into ``earlier/``, as is a result when another scan takes its path.
  A result is also kept there when its scan has lost slices, as it does while it is archived.
"""

import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from os.path import lexists
from pathlib import Path
from typing import Any

import gpuskin
from gpuskin.errors import InputError, InTheWayError, OutputError, UsageError
from gpuskin.io.output import aside, writing
from gpuskin.io.results import MARKS, REGION, RESULT_FORMAT
from gpuskin.study.content import Content, content_of, path_from, places_of
from gpuskin.study.items import REPORT, SUMMARY, Item, Request, Summary
from gpuskin.study.records import (
    RECORDS,
    STUDY,
    Record,
    Written,
    load_record,
    read_stored,
    record_path,
    save_record,
)
from gpuskin.study.swap import remove, swap_in

# The files that a user may put into a stack's folder, by role.
HAND_FILES = {"marks": MARKS, "region": REGION}
EARLIER = "earlier"


def set_aside(file: Path) -> Path:
    """Move a file of hand work into ``earlier/``, where it is no longer in force."""
    kept = file.parent / EARLIER / f"{file.stem}-{content_of(file).digest[:8]}{file.suffix}"
    with writing(kept):
        kept.parent.mkdir(exist_ok=True)
        return file.replace(kept)


class ResultFolder:
    """The files of one result. Each is written to a hidden file, until `commit` renames them all.

    As a context manager, it removes the hidden files that were not committed.

    Parameters
    ----------
    request : Request
    path : Path
        Where the files and their record lie.
    source : Item or sequence of Path
        The input, or the inputs of a result that has several, such as a model.
    key : str, optional
        Tells apart the results of one command in one folder.
    contents : sequence of Content, optional
        The inputs' contents, if they are known already. With no `source`, they alone tell whether
        the recorded result is of the same input.
    continues : bool, optional
        The value of the property `continues`, if the caller knows it.
    keeps_earlier : bool, optional
        Whether the result of another scan at the same path is kept, rather than replaced.
    """

    def __init__(
        self,
        request: Request,
        path: Path,
        source: Item | Sequence[Path],
        key: str = "",
        *,
        contents: Sequence[Content] | None = None,
        continues: bool | None = None,
        keeps_earlier: bool = False,
    ) -> None:
        self.path, self._request, self._key = path, request, key
        self.record_path = record_path(path, request.command, key)
        self.record = load_record(self.record_path)
        self._item = source if isinstance(source, Item) else Item(path, "", "")
        self._inputs = [source.path] if isinstance(source, Item) else source
        self._contents, self._continues, self._keeps_earlier = contents, continues, keeps_earlier
        self._staged: dict[str, Path] = {}
        self._kept: set[str] = set()
        record = self.record
        for content in (*record.inputs, *record.companions.values(), *record.sources.values()):
            self._item.known.setdefault(content.stamp, content)
        if contents and not self._inputs:
            self._continues = _share_a_scan(record.inputs, contents)

    def __enter__(self) -> "ResultFolder":
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def discard(self) -> None:
        """Remove the files that were staged and not committed."""
        remove(self._staged.values())
        self._staged.clear()

    # Which input the result is of.

    @property
    def contents(self) -> Sequence[Content]:
        """The inputs' contents, or none if they cannot be read."""
        if self._contents is None:
            try:
                self._contents = [content_of(path, self._item.known) for path in self._inputs]
            except (OSError, InputError):
                self._contents = []
        return self._contents

    @cached_property
    def _places(self) -> set[str]:
        return places_of(self._inputs, self.path)

    def _is_unchanged(self) -> bool:
        recorded = [content.digest for content in self.record.inputs]
        return bool(recorded) and recorded == [content.digest for content in self.contents]

    @property
    def continues(self) -> bool:
        """Whether the recorded result has these inputs: the same paths, or the same bytes."""
        if self._continues is None:
            self._continues = (
                not self._places.isdisjoint(self.record.places) or self._is_unchanged()
            )
        return self._continues

    @cached_property
    def _maker(self) -> tuple[Path, Record]:
        """The path and the content of `latest`. It is the record that lists the present summary."""
        # A result with a key, such as a photograph's, shares its folder and has no summary.
        paths = () if self._key not in ("", STUDY) else (self.path / RECORDS).glob("*.json")
        for path in dict.fromkeys([self.record_path, *paths]):
            record = self.record if path == self.record_path else load_record(path)
            summary = record.outputs.get(SUMMARY)
            if record.inputs and summary and summary.describes(self.path / SUMMARY):
                return path, record
        return self.record_path, self.record

    @property
    def latest(self) -> Record:
        """The record of the result that lies here now, whichever command made it."""
        return self._maker[1]

    def is_of(self, contents: Sequence[Content]) -> bool:
        """Tell whether the result here is of the scan or image that has these `contents`."""
        return _share_a_scan(self.latest.inputs, contents)

    def holds_another_input(self) -> bool:
        """Tell whether a record shows that the result here is of another scan or image."""
        return bool(self.latest.inputs) and not self.is_of(self.contents)

    # What the user gave by hand.

    def hand_files(self) -> dict[str, Path]:
        """Return the files of hand work that lie here, by role, whichever input they are of."""
        files = {role: self.path / name for role, name in HAND_FILES.items()}
        return {role: file for role, file in files.items() if file.is_file()}

    def hand_work(self) -> dict[str, Path]:
        """Return the `hand_files` that belong to this input."""
        if not (files := self.hand_files()) or self.holds_another_input():
            return {}
        return {role: file for role, file in files.items() if not self.is_disowned(file)}

    def is_disowned(self, file: Path) -> bool:
        """Tell whether release 0.2.0 recorded `file` as another input's marks, and left it here."""
        foreign = self.record.outcome and self.record.outcome.extras.get("foreign_marks")
        return bool(foreign) and file.is_file() and content_of(file).digest == foreign

    def is_unrecorded(self) -> bool:
        """Tell whether a result lies here with no record of its input."""
        return not self.latest.inputs and (self.path / SUMMARY).exists()

    def made_with(self, file: Path) -> bool:
        """Tell whether the result here was made with `file` as it is now."""
        used = (content.digest for content in self.latest.companions.values())
        return content_of(file, self._item.known).digest in used

    def summary(self) -> Summary:
        """Return the summary of `latest`, or nothing if that has gone or was edited."""
        written, file = self.latest.outputs.get(SUMMARY), self.path / SUMMARY
        return read_stored(file, RESULT_FORMAT) if written and written.describes(file) else {}

    def earlier_folder(self) -> Path | None:
        """Return where `commit` will keep the old result, if it is of another or a longer scan."""
        kept = self.hand_files() or (self._keeps_earlier and not self._request.overwrite)
        pairs = zip(self.contents, self.latest.inputs, strict=False)
        shortened = any(len(now.parts) < len(before.parts) for now, before in pairs)
        if not (kept and (shortened or self.holds_another_input())):
            return None
        return self.path / EARLIER / self.latest.inputs[0].digest[:8]

    def _keep_earlier(self, target: Path) -> None:
        """Copy the result here to `target`, with its record. Another scan's hand work moves."""
        path, record = self._maker
        hand_files = list(self.hand_files().values())
        with writing(target):
            # If this record is there already, a killed run moved the hand work, which must stay.
            if load_record(target / path.relative_to(self.path)) != record:
                for file in filter(Path.is_file, (target / name for name in HAND_FILES.values())):
                    set_aside(file)
            for file in (*(self.path / name for name in record.outputs), *hand_files, path):
                if file.is_file():
                    copy = target / file.relative_to(self.path)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file, copy)
            for file in hand_files if self.holds_another_input() else ():
                if file.resolve() not in map(Path.resolve, self._item.companions.values()):
                    file.unlink()

    # Whether the result is current.

    def is_whole(self) -> bool:
        """Tell whether every recorded file is there, as it was written."""
        files = self.record.outputs.items()
        return all(written.describes(self.path / name, True) for name, written in files)

    def edited(self) -> list[str]:
        """Return the recorded files that somebody has changed."""
        there = (name for name in self.record.outputs if (self.path / name).exists())
        return [name for name in there if not self._ours(name, trust_time=True)]

    def why_outdated(
        self, roles: Iterable[str], settings: Mapping[str, Any] | None = None
    ) -> str | None:
        """Return what has changed since the result was made, if anything has.

        Parameters
        ----------
        roles : iterable of str
            The companions to compare.
        settings : mapping, optional
            This run's. They are None for an input that was not given: its options are not compared,
            but its spacing in the sheet and its `Record.sources` are.
        """
        record, item = self.record, self._item
        if record.version != gpuskin.__version__:
            return f"it was made by gpuskin {record.version}"
        if (self._contents or item.path.exists()) and not self._is_unchanged():
            return "its input has changed"
        if self._maker[0] != self.record_path:
            return "another command has replaced its result"
        for name in {*item.spacing, *record.spacing} & record.settings.keys():
            if item.spacing.get(name, (settings or {}).get(name)) != record.settings[name]:
                return f"its {name} has changed in the sheet"
        for role in sorted(roles):
            path, recorded = item.companions.get(role), record.companions.get(role)
            with suppress(OSError, InputError):
                if (path and content_of(path, item.known).digest) == (recorded and recorded.digest):
                    continue
            return f"its {role} file has changed"
        if settings is None:
            return next((f"{file.name} has changed" for file in self._changed_sources()), None)
        if item.marks_unit:
            return "a unit is given for its marks"
        for name, value in settings.items():
            if record.settings.get(name) != value:
                return f"the setting {name} has changed"
        return None

    def _changed_sources(self) -> Iterator[Path]:
        """Yield the recorded sources that have changed, or gone from a folder that is there."""
        for name, recorded in self.record.sources.items():
            file = (self.path.resolve() / name).resolve()
            if now := self.as_sources([file]):
                if [content.digest for content in now.values()] != [recorded.digest]:
                    yield file
            elif file.parent.is_dir() and self._item.path.exists():
                yield file

    def as_sources(self, files: Iterable[Path]) -> dict[str, Content]:
        """Return those of `files` that can be read, as `Record.sources` holds them."""
        sources = {}
        for file in files:
            with suppress(OSError, InputError):
                sources[path_from(self.path, file)] = content_of(file, self._item.known)
        return sources

    def restamp(self, sources: Iterable[Path]) -> None:
        """Record where the unchanged inputs lie now, so that the next run need not read them."""
        item = self._item
        companions = {role: content_of(path, item.known) for role, path in item.companions.items()}
        moved = replace(
            self.record,
            places=sorted(self._places),
            inputs=self.contents,
            companions=companions,
            sources=self.as_sources(sources),
        )
        if moved != self.record:
            save_record(self.record_path, moved)

    # Writing.

    def _is_input(self, name: str) -> bool:
        path, read = (self.path / name).resolve(), (*self._inputs, *self._item.companions.values())
        return path in self._request.protected or path in map(Path.resolve, read)

    def _ours(self, name: str, trust_time: bool = False) -> Written | None:
        """Return the record's entry for the file `name`, if that is unedited and may go."""
        if self._request.overwrite or self.continues:
            for written in (self.record.outputs.get(name), self.record.replaced.get(name)):
                if written and written.describes(self.path / name, trust_time):
                    return None if self._is_input(name) else written
        return None

    def check(self, names: Iterable[str], trust_time: bool = False) -> None:
        """Raise an error unless each of the files `names` may be written.

        With `trust_time`, a file with its recorded size and time is not read. `commit` checks its
        bytes later.
        """
        for name in names:
            if not lexists(path := self.path / name):
                continue
            if self._is_input(name):
                raise UsageError(f"{path}: is an input, and would be replaced; choose another -o")
            if path.is_dir():
                raise OutputError(f"{path}: is a folder, where a file must go; choose another -o")
            if self._request.overwrite or self._ours(name, trust_time):
                continue
            if name not in self.record.outputs:
                cause = f"is not on record as written by `{self._request.command}` for this input"
            elif self.continues:
                cause = "was changed after gpuskin wrote it"
            else:
                cause = "is the result of another input"
            raise InTheWayError(path, cause)

    def stage(self, name: str) -> Path:
        """Return where to write the file `name`, which takes its place at the next `commit`."""
        return self._staged.setdefault(name, aside(self.path / name))

    def keep(self, name: str) -> None:
        """Let the old file `name` stay, though it is not written again."""
        self._kept.add(name)

    def commit(self, facts: Record | None = None, interim: bool = False) -> None:
        """Put the new files in place, and remove the old ones that were not written again.

        Parameters
        ----------
        facts : Record, optional
            What to record besides the inputs and the files.
        interim : bool
            Whether more files are to come. The old ones that were not written again then stay.
        """
        from gpuskin.backend import thread_map

        old, facts = self.record, facts or Record()
        by_hand = {role: name for role, name in HAND_FILES.items() if name in self._staged}
        staged = [name for name in self._staged if name not in by_hand.values()]
        names = {*staged} if interim else {*old.outputs, *old.replaced} - self._kept
        # Somebody may have edited a file since the first check.
        replaced = {name: written for name in names if (written := self._ours(name))}
        self.check(name for name in staged if name not in replaced)

        def staying(files: Mapping[str, Written]) -> dict[str, Written]:
            return {
                name: one for name, one in files.items() if self.continues and name not in names
            }

        with writing(self.path):
            described = thread_map(Written.of, [self._staged[name] for name in staged])
            given = {role: content_of(self._staged[name]) for role, name in by_hand.items()}
        new = dict(zip(staged, described, strict=True))
        if SUMMARY in new and (earlier := self.earlier_folder()):
            self._keep_earlier(earlier)
        for role, file in self.hand_files().items():
            if role in given and content_of(file).digest != given[role].digest:
                set_aside(file)
        record = replace(
            facts,
            version=gpuskin.__version__,
            made=time.time(),
            places=facts.places or sorted(self._places),
            inputs=self.contents,
            companions={**facts.companions, **given},
            outputs=staying(old.outputs) | new,
            replaced=staying(old.replaced) | replaced,
        )
        # The record is saved first, and lists the old files as well as the new. After a kill, the
        # next run can then replace whichever are there.
        save_record(self.record_path, record)
        self.record, self._continues = record, True
        self._maker = self.record_path, record
        surplus = [name for name in replaced if name not in new]
        # During an acquisition, a report that a browser has locked must not cost the result.
        optional = [REPORT] if self._request.live else []
        swap_in(self.path, self._staged, surplus, optional, wait=not interim)
        self.discard()


def _share_a_scan(some: Sequence[Content], others: Sequence[Content]) -> bool:
    return any(one.is_same_scan(other) for one in some for other in others)
