"""Running a job on items, in the process that calls: the user's own, or a worker."""

import time
import traceback
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import gpuskin
from gpuskin.backend import repeated, thread_count
from gpuskin.backend.devices import may_use_gpu
from gpuskin.backend.threads import serial_blas
from gpuskin.errors import GpuskinError, one_line
from gpuskin.io.notes import Notes, noting
from gpuskin.io.output import plain
from gpuskin.study.items import Item, Job, Request, Result
from gpuskin.study.outputs import Outputs
from gpuskin.study.records import Record, content_of, digest, save_record, stamp_of
from gpuskin.study.run import FILE_LIBRARIES, Run, closing_files, log


class _Read(NamedTuple):
    loaded: Any
    notes: Notes
    stamp: str
    seconds: float


@dataclass(frozen=True)
class Task:
    """All that a process needs to work on items: names, settings and any model, but no pixels."""

    request: Request
    job: Job
    inputs_per_process: float = 1

    def outputs(self, item: Item) -> Outputs:
        """Return the guard of an item's files."""
        out, companions = self.request.out, item.files[1:]
        if self.job.inputs.own_folder:
            return Outputs(self.request, out / item.place, [item.path], self.job.step, companions)
        return Outputs(self.request, out, [item.path], item.name, companions)

    def _prefix(self, item: Item) -> str:
        return "" if self.job.inputs.own_folder else item.place

    def check(self, item: Item) -> None:
        """Raise an error if a file that must be kept is in the way of an item's outputs."""
        closes = self.job.inputs.own_folder and not self.job.step
        closing = closing_files(self.request) if closes else []
        names = (self._prefix(item) + name for name in (*self.job.outputs, *closing))
        self.outputs(item).check(names)

    def _request_for(self, item: Item) -> Request:
        """Return the request, with the item's own spacing where the command takes one."""
        settings = self.request.settings
        own = {name: item.spacing.get(name, value) for name, value in settings.items()}
        return replace(self.request, settings=own)

    def _settings(self, item: Item) -> str:
        """Return a digest of all that affects an item's outcome, besides the bytes of its files."""
        # A file or folder counts by what is in it, as a companion or a model, and not by its path.
        settings = {
            name: isinstance(value, Path) or value
            for name, value in self._request_for(item).settings.items()
            if name not in self.job.ignores
        }
        roles = sorted(item.companions)
        return digest([gpuskin.__version__, settings, self.job.model, roles, self._prefix(item)])

    def recorded(self, item: Item, record: Record) -> Result | None:
        """Return the result that `record` holds, whether or not it is current."""
        if record.outcome is None:
            return None
        folder = f"{item.place}/" if self.job.inputs.own_folder and item.place else ""
        return Result(item, record.outcome, written=[folder + name for name in record.outputs])

    def recall(self, item: Item) -> Result | None:
        """Return an item's earlier result, if it is current or somebody has edited it."""
        outputs = self.outputs(item)
        result = self.recorded(item, outputs.record)
        if result is None or not outputs.same_input:
            return None
        if not self.request.overwrite and (edited := outputs.edited()):
            warning = (
                f"{', '.join(edited)} was edited, so this result is kept, with its figures from"
                " before the edit; --overwrite redoes it"
            )
            if outputs.record.contents and outputs.contents() != outputs.record.contents[:1]:
                warning = f"the input has changed since its result was made, but {warning}"
            log.warning("%s: %s", item.path, warning)
            outcome = replace(result.outcome, warnings=[*result.outcome.warnings, warning])
            return replace(result, outcome=outcome, skipped=True)
        return replace(result, skipped=True) if self._is_current(item, outputs) else None

    def _is_current(self, item: Item, outputs: Outputs) -> bool:
        record = outputs.record
        lacks_report = self.request.report and not (record.report or self.job.step)
        if record.settings != self._settings(item) or lacks_report or not outputs.whole():
            return False
        try:
            stamp = stamp_of(item.files)
            if stamp == record.stamp:
                return True
            if list(map(content_of, item.files)) != record.contents:
                return False
        except (OSError, GpuskinError):  # Running it will say what is wrong.
            return False
        # The files were moved or copied. Noting that spares the next run from reading them.
        moved = replace(record, stamp=stamp, places=sorted(outputs.places))
        save_record(outputs.record_path, moved)
        return True

    def process(self, items: Iterable[Item]) -> Generator[Result, None, None]:
        """Yield each item's result in order, reading the next items while one is computed."""
        # Choosing a device imports CuPy, which a reader must not find half imported.
        if self.inputs_per_process > 1 and may_use_gpu(self.request.device):
            with suppress(Exception):  # The probe says what is wrong with it.
                import cupy  # noqa: F401
        ahead = self.job.inputs.read_ahead
        waiting: deque[tuple[Item, Future]] = deque()
        # One thread more than those that read ahead takes the digests of the item in hand.
        readers = ThreadPoolExecutor(min(ahead, thread_count()) + 1, "gpuskin-reader")
        try:
            # BLAS's limit is the whole process's, so a reader must not lift it under a method.
            with serial_blas():
                for item in items:
                    waiting.append((item, readers.submit(self._read, item)))
                    if len(waiting) > ahead:
                        yield self._attempt(*waiting.popleft(), readers)
                while waiting:
                    yield self._attempt(*waiting.popleft(), readers)
        finally:
            readers.shutdown(cancel_futures=True)

    def _read(self, item: Item) -> _Read:
        started, stamp = time.perf_counter(), ""
        with suppress(OSError, GpuskinError):  # The reader says better what is wrong.
            stamp = stamp_of(item.files)
        with noting() as notes:
            loaded = self.job.read(item)
        return _Read(loaded, notes, stamp, time.perf_counter() - started)

    def _attempt(self, item: Item, read: Future, readers: ThreadPoolExecutor) -> Result:
        try:
            return self._compute(item, read.result(), readers)
        except Exception as error:  # Whatever one input does, the others go on.
            if not item.place:  # There are no others.
                raise
            log.debug("%s", traceback.format_exc())
            # Its frames hold the pixels, in a cycle that only a full collection would free.
            traceback.clear_frames(error.__traceback__)
            named = "" if isinstance(error, GpuskinError) else f"{item.path}: "
            return Result(item, error=named + one_line(error))

    def _compute(self, item: Item, read: _Read, readers: ThreadPoolExecutor) -> Result:
        contents = readers.submit(_contents, item, read.stamp)
        outputs = self.outputs(item)
        run = Run(self._request_for(item), outputs, item.path, self._prefix(item))
        run.add_stage("read", FILE_LIBRARIES, read.seconds)
        run.take(read.notes)
        try:
            with repeated(self.inputs_per_process):
                found = self.job.compute(run, item, read.loaded)
            outcome = replace(
                found,
                figures=plain(dict(found.figures)),
                extras=plain(dict(found.extras)),
                warnings=run.summary["warnings"],
                libraries=run.summary["libraries"],
                seconds=run.summary["stage_seconds"],
                device=run.summary["device"],
                device_reason=run.summary["device_reason"],
            )
            facts = Record(
                contents=contents.result(),
                stamp=read.stamp,
                settings=self._settings(item),
                report=self.request.report,
                outcome=outcome,
            )
            outputs.commit(facts)
        finally:
            outputs.discard()
        result = self.recorded(item, outputs.record)
        assert result is not None
        return result


def _contents(item: Item, stamp: str) -> list[str]:
    """Return digests of an item's files, or none if they have changed since they were read."""
    try:
        contents = [content_of(path) for path in item.files]
        return contents if stamp_of(item.files) == stamp else []
    except (OSError, GpuskinError):
        return []
