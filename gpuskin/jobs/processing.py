"""Running a job on items, in the process that calls: the user's own, or a worker."""

import time
import traceback
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from gpuskin.backend import Backend, backend_for, thread_count
from gpuskin.backend.threads import serial_blas
from gpuskin.errors import GpuskinError
from gpuskin.io.output import plain
from gpuskin.jobs.items import Item, Job, Result
from gpuskin.jobs.messages import one_line
from gpuskin.jobs.records import Records
from gpuskin.jobs.run import FILE_LIBRARIES, log


@dataclass(frozen=True)
class Task:
    """All that a process needs to work on items: names and settings, but no pixels."""

    job: Job
    settings: Any
    records: Records

    def process(self, items: Iterable[Item]) -> Generator[Result, None, None]:
        """Yield each item's result in order, reading the next items while one is computed."""
        # Choosing a device imports CuPy, which a reader must not find half imported.
        backend = backend_for(self.settings.device)
        ahead = self.job.inputs.read_ahead
        waiting: deque[tuple[Item, Future]] = deque()
        readers = ThreadPoolExecutor(min(ahead, thread_count()), "gpuskin-reader")
        try:
            # BLAS's limit is the whole process's, so a reader must not lift it under a method.
            with serial_blas():
                for item in items:
                    waiting.append((item, readers.submit(self._read, item)))
                    if len(waiting) > ahead:
                        yield self._compute(*waiting.popleft(), backend)
                while waiting:
                    yield self._compute(*waiting.popleft(), backend)
        finally:
            readers.shutdown(cancel_futures=True)

    def _read(self, item: Item) -> tuple[Any, float]:
        started = time.perf_counter()
        return self.job.read(item, self.settings), time.perf_counter() - started

    def _compute(self, item: Item, reading: Future, backend: Backend) -> Result:
        try:
            item = self.records.reopen(item)
            loaded, read_seconds = reading.result()
            started = time.perf_counter()
            outcome = self.job.compute(item, loaded, self.settings)
            libraries = outcome.libraries or {"compute": backend.libraries}
            result = Result(
                item,
                figures=plain(dict(outcome.figures)),
                extras=plain(dict(outcome.extras)),
                libraries={"read": FILE_LIBRARIES, **libraries},
                device=backend.device,
                seconds={"read": read_seconds, "compute": time.perf_counter() - started},
            )
            self.records.save(result)
        except Exception as error:  # Whatever one input does, the others go on.
            log.debug("%s", traceback.format_exc())
            # Its frames hold the pixels, in a cycle that only a full collection would free.
            traceback.clear_frames(error.__traceback__)
            named = "" if isinstance(error, GpuskinError) else f"{item.path}: "
            return Result(item, named + one_line(error))
        return result
