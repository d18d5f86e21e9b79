"""The one runner for every command that takes ``PATH...``.

A command describes the work on one input as a `Job`: two module-level functions, since they are
sent to workers. `run_study` finds the inputs, skips those that are complete, runs the rest, and
lets each fail alone. The command then writes any table of its own, and finishes::

    def _read(item, settings):                 # Runs ahead, on another thread.
        return read_photo(item.path), read_mask(item.companions["mask"])

    def _compute(item, loaded, settings):
        write_mask(item.output("_segmentation.png"), ...)     # DIR/a/x.jpg: OUT/a/x_segm...
        return Outcome(figures={"area_px": 1}, extras={"features": ..., "thumbnail": uri})

    FEATURES = Job("lesion features", PHOTOS, _read, _compute)

    def features_study(paths, out, settings, spread):
        study = run_study(FEATURES, paths, out, settings, spread,
                          companions=lambda item: {"mask": find_mask(item.path)})
        rows = ([one.item.path.stem, *one.extras["features"]] for one in study.succeeded)
        write_csv(study.run.path("features.csv"), header, rows)
        return study.finish({"a_figure": 2}, report=lambda summary: gallery(study.results, summary))

and in ``cli/``::

    def features(paths: Paths, out: Out, workers: Workers = None, scheduler: Scheduler = None):
        summary = features_study(paths, out, settings, Spread(workers, scheduler))
        show_study(summary, out, "a_figure")    # Exits with 1 if an input failed.

`settings` is a frozen dataclass with the fields ``device`` and ``report``. A field that is the
`Path` of a file, such as a model, counts as an input of every item.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuskin.errors import GpuskinError
from gpuskin.io.output import write_csv
from gpuskin.jobs.finding import PHOTOS, STACKS, find_items
from gpuskin.jobs.items import Item, Job, Outcome, Result, Spread
from gpuskin.jobs.processing import process
from gpuskin.jobs.run import Run, Summary, log

__all__ = [
    "PHOTOS",
    "STACKS",
    "Item",
    "Job",
    "Outcome",
    "Result",
    "Spread",
    "Study",
    "run_study",
]
RESULTS = "results.csv"
Companions = Callable[[Item], Mapping[str, Path | None]]


@dataclass(frozen=True)
class Study:
    """The results of all inputs, in the order of their names, before the summary is written."""

    run: Run
    results: list[Result]

    @property
    def succeeded(self) -> list[Result]:
        """The results that have no error."""
        return [result for result in self.results if result.error is None]

    def finish(
        self, figures: Summary | None = None, report: Callable[[Summary], str] | None = None
    ) -> Summary:
        """Write ``results.csv``, the report (by default an index) and the summary."""
        columns = list({name: None for result in self.results for name in result.figures})
        rows = [
            [one.item.path, one.status, one.error, *map(one.figures.get, columns)]
            for one in self.results
        ]
        write_csv(self.run.path(RESULTS), ["input", "status", "error", *columns], rows)
        counts = {
            "succeeded": len(self.succeeded),
            "failed": len(self.results) - len(self.succeeded),
            "skipped": sum(result.skipped for result in self.results),
        }
        return self.run.finish(counts | (figures or {}), report or (lambda summary: ""))


def run_study(
    job: Job,
    paths: Sequence[Path],
    out: Path,
    settings: Any,
    spread: Spread | None = None,
    companions: Companions | None = None,
) -> Study:
    """Run `job` on each input in `paths` that has no complete, current result in `out`.

    Parameters
    ----------
    job : Job
    paths : sequence of Path
        Inputs, or folders that hold them at any depth.
    out : Path
    settings : dataclass
    spread : Spread, optional
        Where to run. By default, in this process.
    companions : callable, optional
        Gives an item's other input files by role, such as its mask; None stands for no file. It is
        called in this process. If it raises a `GpuskinError`, that item fails.
    """
    run = Run(job.command, out, settings, paths)
    results = []
    for item in find_items(job.inputs, paths, out):
        try:
            found = companions(item) if companions else {}
        except GpuskinError as error:
            result = Result(item, error=str(error))
        else:
            item = replace(item, companions={role: path for role, path in found.items() if path})
            result = process(job, item, settings)
        if result.error:
            log.error("%s", result.error)
        results.append(result)
    return Study(run, results)
