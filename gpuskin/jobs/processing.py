"""Running a job on items, in the process that calls: the user's own, or a worker."""

from typing import Any

from gpuskin.errors import GpuskinError
from gpuskin.io.output import plain
from gpuskin.jobs.items import Item, Job, Result


def process(job: Job, item: Item, settings: Any) -> Result:
    """Return the result of one item."""
    try:
        outcome = job.compute(item, job.read(item, settings), settings)
    except GpuskinError as error:
        return Result(item, str(error))
    return Result(item, None, plain(outcome.figures), plain(outcome.extras), outcome.libraries)
