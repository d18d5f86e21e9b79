"""The guard, through which every result is written and every old one removed.

A file is replaced or deleted only if gpuskin wrote it there, for the same command and input, and
nobody has changed it since; or if the user gave ``--overwrite``. An input is the same if it lies at
the same place, on the disk or as seen from its result, or if it holds the same bytes.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from gpuskin.errors import InputError, OutputError, UsageError
from gpuskin.io.output import aside, move_over, remove_partial_files, write_text, writing
from gpuskin.study.items import SUMMARY, Request
from gpuskin.study.records import (
    RECORDS,
    Record,
    Written,
    content_of,
    load_record,
    places_of,
    record_path,
    save_record,
)

LOCK = Path(RECORDS, "lock")


@contextmanager
def holding(request: Request) -> Iterator[None]:
    """Keep other commands out of the output folder. If nothing gets written, leave no trace.

    The lock is the operating system's, so it ends with the process, however that ends.
    """
    from filelock import FileLock, Timeout

    out = request.out
    if out.resolve() in {path.resolve() for path in request.inputs}:
        raise UsageError(f"{out}: is an input, and inputs are never changed; choose another -o")
    if out.exists() and not out.is_dir():
        raise OutputError(f"{out}: is a file, but -o names a folder")
    created = [folder for folder in (out / LOCK).parents if not folder.exists()]
    lock = FileLock(out / LOCK)
    with writing(out):
        (out / RECORDS).mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise OutputError(
                f"{out}: another gpuskin command is writing there; wait, or choose another -o"
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            if os.listdir(out / RECORDS) == [LOCK.name]:  # noqa: PTH208
                (out / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for folder in created:
                folder.rmdir()


def check_held(out: Path) -> None:
    """Raise an error if the folder that `holding` took has since been removed."""
    if not (out / LOCK).exists():
        raise OutputError(f"{out}: was removed while gpuskin was writing to it; run this again")


class Outputs:
    """The files of one result. They are written aside, and `commit` puts them in place together.

    Parameters
    ----------
    request : Request
    folder : Path
        Where the files and their record lie.
    inputs : sequence of Path
        What the result is of.
    key : str, optional
        Tells apart the results of one command in one folder.
    companions : sequence of Path, optional
        Further files that it reads, and so must not replace.
    """

    def __init__(
        self,
        request: Request,
        folder: Path,
        inputs: Sequence[Path],
        key: str = "",
        companions: Sequence[Path] = (),
    ) -> None:
        self.folder, self.inputs = folder, inputs
        self.record_path = record_path(folder, request.command, key)
        self.record = load_record(self.record_path)
        self._request, self._key = request, key
        self._read = *inputs, *companions
        self._staged: dict[str, Path] = {}
        self._kept: set[str] = set()

    @cached_property
    def places(self) -> set[str]:
        """Digests of where the inputs lie."""
        return places_of(self.inputs, self.folder)

    def contents(self) -> list[str]:
        """Return digests of the inputs' bytes, or none if they cannot be read."""
        try:
            return [content_of(path) for path in self.inputs]
        except (OSError, InputError):
            return []

    @cached_property
    def same_input(self) -> bool:
        """Whether the record is of these inputs."""
        if self.places.intersection(self.record.places):
            return True
        recorded = list(self.record.contents[: len(self.inputs)])
        return bool(recorded) and recorded == self.contents()

    def _is_input(self, name: str) -> bool:
        path = (self.folder / name).resolve()
        return path in self._request.protected or path in map(Path.resolve, self._read)

    def _ours(self, name: str, trust_time: bool = False) -> Written | None:
        """Return the file `name` as gpuskin wrote it, if it is still so and may be replaced."""
        if self.same_input or self._request.overwrite:
            for written in (self.record.outputs.get(name), self.record.replaced.get(name)):
                if written and written.describes(self.folder / name, trust_time):
                    return None if self._is_input(name) else written
        return None

    def whole(self) -> bool:
        """Tell whether every recorded file is there, as it was written."""
        files = self.record.outputs.items()
        return all(written.describes(self.folder / name, True) for name, written in files)

    def edited(self) -> list[str]:
        """Return the recorded files that somebody has changed."""
        there = (name for name in self.record.outputs if (self.folder / name).exists())
        return [name for name in there if not self._ours(name, trust_time=True)]

    def check(self, names: Iterable[str]) -> None:
        """Raise an error unless each of the files `names` may be written."""
        for name in names:
            path = self.folder / name
            if not os.path.lexists(path):
                continue
            if self._is_input(name):
                raise UsageError(f"{path}: is an input, and would be replaced; choose another -o")
            if path.is_dir():
                raise OutputError(f"{path}: is a folder, where a file must go; choose another -o")
            if self._request.overwrite or self._ours(name):
                continue
            if name not in self.record.outputs:
                cause = f"is not on record as written by `{self._request.command}` for this input"
            elif self.same_input:
                cause = "was changed after gpuskin wrote it"
            else:
                cause = "is the result of another input"
            raise OutputError(f"{path}: {cause}; choose another -o, or give --overwrite")

    def path(self, name: str) -> Path:
        """Return where to write the file `name`, which takes its place at the next `commit`."""
        return self._staged.setdefault(name, aside(self.folder / name))

    def publish(self, name: str, text: str) -> None:
        """Write a page that is watched while the result is made, and put it in place at once."""
        alone = Outputs(self._request, self.folder, self.inputs, self._key)
        self.keep(name)
        try:
            write_text(alone.path(name), text)
            alone.commit(alone.record if alone.same_input else None, interim=True)
        finally:
            alone.discard()
            self.record, self.same_input = alone.record, alone.same_input

    def keep(self, name: str) -> None:
        """Let the old file `name` stay, though it is not written again."""
        self._kept.add(name)

    def commit(self, facts: Record | None = None, interim: bool = False) -> None:
        """Put the new files in place, and remove the old ones that have no successor.

        Parameters
        ----------
        facts : Record, optional
            What to record besides the inputs' places and the files.
        interim : bool
            Whether more is to come, so that the other old files stay.
        """
        from gpuskin.backend import thread_map

        old = self.record
        names = {*self._staged} if interim else {*old.outputs, *old.replaced} - self._kept
        # Time has passed since the first check, and somebody may have edited a file.
        replaced = {name: written for name in names if (written := self._ours(name))}
        self.check(name for name in self._staged if name not in replaced)

        def staying(files: Iterable[tuple[str, Written]]) -> dict[str, Written]:
            return {name: file for name, file in files if self.same_input and name not in names}

        with writing(self.folder):
            described = thread_map(Written.of, self._staged.values())
        new = dict(zip(self._staged, described, strict=True))
        record = replace(
            facts or Record(),
            places=sorted(self.places),
            outputs=staying(old.outputs.items()) | new,
            replaced=staying(old.replaced.items()) | replaced,
        )
        # The record goes first and knows both sets of files, so a kill leaves none unclaimed.
        save_record(self.record_path, record)
        self.record, self.same_input = record, True
        self._swap([name for name in replaced if name not in new], wait=not interim)
        self._staged.clear()

    def _swap(self, surplus: Sequence[str], wait: bool) -> None:
        """Move the new files in and the `surplus` ones out. If one fails, put the old ones back."""
        summary = self.folder / SUMMARY
        backups: dict[Path, Path] = {}
        for path in (self.folder / name for name in (*self._staged, *surplus)):
            with suppress(OSError):  # There is no old file, or the file system has no links.
                (backup := aside(path)).hardlink_to(path)
                backups[path] = backup
        try:
            # A summary says that its result is whole, so the old goes first and the new comes last.
            if SUMMARY in self._staged and summary in backups:
                with writing(summary):
                    shutil.copymode(summary, self._staged[SUMMARY])
                    summary.unlink()
            for name in surplus:
                with writing(self.folder / name):
                    (self.folder / name).unlink()
            for name in sorted(self._staged, key=lambda name: name == SUMMARY):
                with writing(self.folder / name):
                    move_over(self._staged[name], self.folder / name, wait)
        except BaseException:
            for path, backup in backups.items():
                with suppress(OSError):
                    backup.replace(path)
            raise
        finally:
            _remove(backups.values())

    def discard(self) -> None:
        """Remove whatever was written aside, and not committed."""
        _remove(self._staged.values())
        self._staged.clear()


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def tidy(folders: Iterable[Path]) -> None:
    """Remove what a killed process has left aside in `folders`, which this one is holding."""
    for folder in set(folders):
        remove_partial_files(folder)
        remove_partial_files(folder / RECORDS)
