"""A study's progress: a bar on a terminal, and otherwise a line every few seconds."""

import sys
import time
from collections.abc import Generator, Iterable
from datetime import timedelta
from typing import TypeVar

from gpuskin.study.run import log

Result = TypeVar("Result")
LOG_INTERVAL_SECONDS = 10


def describe(done: int, total: int, seconds: float) -> str:
    """Return the count, the rate and the time left."""
    rate = done / max(seconds, 1e-6)
    pace = f"{rate:.1f}/s" if rate >= 1 else f"{60 * rate:.1f}/min"
    return f"{done} of {total} done, {pace}, {timedelta(seconds=round((total - done) / rate))} left"


def tracked(results: Iterable[Result], total: int) -> Generator[Result, None, None]:
    """Yield `results`, of which there are `total`, and show progress on standard error."""
    started = time.monotonic()
    if total < 2:
        yield from results
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        columns = BarColumn(), "{task.description}"
        with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
            task = bar.add_task(f"0 of {total} done", total=total)
            for done, result in enumerate(results, 1):
                text = describe(done, total, time.monotonic() - started)
                bar.update(task, completed=done, description=text)
                yield result
    else:
        due = float(LOG_INTERVAL_SECONDS)
        for done, result in enumerate(results, 1):
            if (seconds := time.monotonic() - started) >= due or done == total:
                log.info("%s", describe(done, total, seconds))
                due = seconds + LOG_INTERVAL_SECONDS
            yield result
