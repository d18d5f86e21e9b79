"""Running a job on items, in the process that calls: the user's own, or a worker."""

import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuskin.backend import thread_count
from gpuskin.backend.threads import serial_blas
from gpuskin.errors import GpuskinError, InputError, one_line
from gpuskin.io.files import digesting, reading
from gpuskin.io.notes import Notes, noting
from gpuskin.io.output import plain
from gpuskin.study.content import Content, content_of, digest, stamp_of
from gpuskin.study.folder import ResultFolder
from gpuskin.study.items import REPORT, Item, Outcome, Request, Result
from gpuskin.study.job import Job
from gpuskin.study.records import Record
from gpuskin.study.run import FILE_LIBRARIES, Run, closing_files, log


class _Read(NamedTuple):
    loaded: Any
    notes: Notes
    contents: Sequence[Content]  # The input's, and then its companions'.
    seconds: float


@dataclass(frozen=True)
class Task:
    """All that a process needs to work on items: names, settings and any model, but no pixels.

    Attributes
    ----------
    single : bool
        Whether one result was asked for, so that its error is raised, and not put in a table.
    study_report : bool
        Whether the results belong to a study with a report, which theirs link to.
    """

    request: Request
    job: Job
    single: bool = False
    study_report: bool = False

    def folder(self, item: Item, content: Content | None = None) -> ResultFolder:
        """Return the folder of an item's result. `content` is the input's, if it is known."""
        inputs, out = self.job.inputs, self.request.out
        path, key = (out / item.place, self.job.step) if inputs.own_folder else (out, item.name)
        content = content or item.scan
        return ResultFolder(
            self.request,
            path,
            item,
            key,
            contents=[content] if content else None,
            continues=True if item.scan else None,  # Live mode has chosen this folder for it.
            keeps_earlier=inputs.scans,
        )

    def _prefix(self, item: Item) -> str:
        return "" if self.job.inputs.own_folder else item.place

    def check(self, item: Item) -> None:
        """Raise an error if a file that must be kept is in the way of an item's outputs."""
        closes = self.job.inputs.own_folder and not self.job.step
        closing = closing_files(self.request) if closes else []
        names = (self._prefix(item) + name for name in (*self.job.outputs, *closing))
        self.folder(item).check(names, trust_time=True)

    def _request_for(self, item: Item) -> Request:
        """Return the request, with the item's own spacing where the command takes one."""
        settings = self.request.settings
        own = {name: item.spacing.get(name, value) for name, value in settings.items()}
        return replace(self.request, settings=own)

    def settings(self, item: Item) -> dict[str, Any]:
        """Return all that affects an item's outcome, besides the bytes of its files."""
        # A file or folder counts by its content, as a companion or a model, and not by its path.
        settings = {
            name: isinstance(value, Path) or value
            for name, value in self._request_for(item).settings.items()
            if name not in self.job.ignores
        }
        model = self.job.model and digest(self.job.model)
        return plain(settings | {"model": model, "place": self._prefix(item)})

    def _sources(self, item: Item) -> list[Path]:
        """Return the masks, depth map and model that the options name for an item."""
        files = [path for role, path in item.companions.items() if role not in self.job.hand_roles]
        model = None if "model" in self.job.ignores else self.request.settings.get("model")
        return [*files, model] if model else files

    def recorded(self, item: Item, record: Record | None = None) -> Result | None:
        """Return the result that is on record for an item, whether or not it is current."""
        record = record or self.folder(item).record
        if record.outcome is None:
            return None
        folder = f"{item.place}/" if self.job.inputs.own_folder and item.place else ""
        return Result(item, record.outcome, written=[folder + name for name in record.outputs])

    def recall(self, item: Item) -> Result | None:
        """Return an item's earlier result if it is current or was edited. None means redo it."""
        folder = self.folder(item)
        record = folder.record
        if (result := self.recorded(item, record)) is None or not folder.continues:
            return None
        outdated = folder.why_outdated({*item.companions, *record.companions}, self.settings(item))
        if not self.request.overwrite and (edited := ", ".join(folder.edited())):
            if outdated:
                reason = f"{outdated}, but {edited} was edited; move that away, or give --overwrite"
                return Result(replace(item, stale=reason), written=result.written)
            warning = f"{edited} was edited and is kept, but the figures are from before the edit"
            log.warning("%s: %s", item.path, warning)
            outcome = replace(result.outcome, warnings=[*result.outcome.warnings, warning])
            return replace(result, outcome=outcome, skipped=True)
        lacks_report = self.request.report and not (record.report or self.job.step)
        if outdated or lacks_report or not (folder.contents and folder.is_whole()):
            return None
        folder.restamp(self._sources(item))
        return replace(result, skipped=True)

    def process(self, items: Iterable[Item]) -> Generator[Result, None, None]:
        """Yield each item's result in order.

        While one item is computed, the next are read and digested, and the previous one is written.
        """
        # BLAS's thread limit is global. It is held for the whole loop, as otherwise one thread
        # could restore it while another still computes.
        with serial_blas(), ThreadPoolExecutor(1, "gpuskin-writer") as writer, ExitStack() as stack:
            threads = max(min(self.job.inputs.read_ahead, thread_count()), 1)
            readers = ThreadPoolExecutor(threads, "gpuskin-reader")
            stack.callback(readers.shutdown, cancel_futures=True)
            writing: Future[Result] | None = None
            for item, read in self._read_ahead(items, readers):
                rest = self._attempt(item, self._compute, item, read)
                # Waiting for the previous item here keeps the memory from growing.
                last = writing and writing.result()
                writing = writer.submit(self._complete, item, rest)
                del read, rest
                if last:
                    yield last
            if writing:
                yield writing.result()

    def _read_ahead(
        self, items: Iterable[Item], readers: ThreadPoolExecutor
    ) -> Iterator[tuple[Item, Future[_Read]]]:
        waiting: deque[tuple[Item, Future[_Read]]] = deque()
        for item in items:
            waiting.append((item, readers.submit(self._read, item)))
            if len(waiting) > self.job.inputs.read_ahead:
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()

    def _read(self, item: Item) -> _Read:
        started, stamps = time.perf_counter(), []
        files = [*([] if item.scan else [item.path]), *item.companions.values()]
        with suppress(OSError, GpuskinError):  # The reader will fail too, and say more.
            stamps = list(map(stamp_of, files))
        with noting() as notes, ExitStack() as stack:
            digested = {} if item.known.keys() >= {*stamps} else stack.enter_context(digesting())
            loaded = self.job.read(item)
        with reading(item.path):
            contents = [content_of(path, item.known, digested) for path in files]
        if stamps != [content.stamp for content in contents]:
            raise InputError(f"{item.path}: changed while it was read; run this again")
        contents = [item.scan, *contents] if item.scan else contents
        return _Read(loaded, notes, contents, time.perf_counter() - started)

    def _attempt(self, item: Item, step: Callable[..., Any], *arguments: Any) -> Any:
        """Return what `step` returns, or else the result of an item that has failed."""
        try:
            return step(*arguments)
        except Exception as error:  # Whatever one input does, the others go on.
            if self.single:
                raise
            log.debug("%s", traceback.format_exc())
            # The traceback's frames hold the pixels, in a cycle that is slow to be collected.
            traceback.clear_frames(error.__traceback__)
            named = "" if isinstance(error, GpuskinError) else f"{item.path}: "
            return Result(item, error=named + one_line(error))

    def _complete(self, item: Item, rest: Result | Callable[[], Result]) -> Result:
        return rest if isinstance(rest, Result) else self._attempt(item, rest)

    def _compute(self, item: Item, read: Future[_Read]) -> Callable[[], Result]:
        """Compute an item, and return the function that writes and records its result."""
        loaded, notes, (content, *companions), seconds = read.result()
        with ExitStack() as stack:
            folder = stack.enter_context(self.folder(item, content))
            run = Run(self._request_for(item), folder, item.path, self._prefix(item))
            if self.study_report:
                run.study_page = "../" * len(Path(item.place).parts) + REPORT
            run.add_stage("read", FILE_LIBRARIES, seconds)
            run.take(notes)
            if self.job.inputs.own_folder and (earlier := folder.earlier_folder()):
                run.warn(f"the result of another or a longer scan is kept in {earlier}")
            found = self.job.compute(run, item, loaded)
            stack.pop_all()

        def write() -> Result:
            with folder:
                outcome = found if isinstance(found, Outcome) else found()
                outcome = replace(
                    outcome,
                    figures=plain(dict(outcome.figures)),
                    extras=plain(dict(outcome.extras)),
                    warnings=run.summary["warnings"],
                    libraries=run.summary["libraries"],
                    seconds=run.summary["stage_seconds"],
                    device=run.summary["device"],
                    device_reason=run.summary["device_reason"],
                )
                facts = Record(
                    companions=dict(zip(item.companions, companions, strict=True)),
                    sources=folder.as_sources(self._sources(item)),
                    settings=self.settings(item),
                    spacing=item.spacing,
                    report=self.request.report,
                    outcome=outcome,
                )
                folder.commit(facts)
            result = self.recorded(item, folder.record)
            assert result is not None
            return result

        return write
