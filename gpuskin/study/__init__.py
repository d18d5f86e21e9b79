"""Running a command: finding its inputs, guarding its outputs, resuming, and workers.

The names here import no array library. The runner, `gpuskin.study.runner`, does.
"""

from gpuskin.study.items import Item, Outcome, Request, Result, Summary
from gpuskin.study.job import Job
from gpuskin.study.run import Run, log

__all__ = ["Item", "Job", "Outcome", "Request", "Result", "Run", "Summary", "log"]
