"""Running a command: finding its inputs, guarding its outputs, resuming, and workers.

Importing this package loads no array library, so that ``--help`` is quick. Commands therefore
import `gpuskin.study.runner`, which does, only when they run.
"""

from gpuskin.study.items import Item, Outcome, Request, Result, Summary
from gpuskin.study.job import Job
from gpuskin.study.run import Run, log

__all__ = ["Item", "Job", "Outcome", "Request", "Result", "Run", "Summary", "log"]
