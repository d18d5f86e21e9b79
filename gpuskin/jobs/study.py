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

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuskin.errors import GpuskinError
from gpuskin.io.output import plain, remove_partial_files, write_csv, write_text
from gpuskin.jobs.finding import PHOTOS, STACKS, find_items
from gpuskin.jobs.items import Item, Job, Outcome, Result, Spread
from gpuskin.jobs.processing import Task
from gpuskin.jobs.progress import tracked
from gpuskin.jobs.records import RECORDS, Records, inputs_digest, settings_digest
from gpuskin.jobs.run import REPORT, RESULTS, Run, Summary, log
from gpuskin.report.study import Entry, index_report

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
INDEX = "inputs.html"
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
        self.run.summary |= counts
        # A command's own report, such as a gallery, need not show every input.
        if report and self.run.settings.report and any(one.item.written for one in self.results):
            write_text(self.run.path(INDEX), self._index(plain(self.run.summary)))
        return self.run.finish(figures or {}, report or self._index)

    def _index(self, summary: Summary) -> str:
        entries = []
        for result in self.results:
            outputs = sorted(result.item.written, key=lambda path: path.name != REPORT)
            link = outputs[0].relative_to(self.run.out).as_posix() if outputs else None
            entries.append(Entry(result.item.name, link, result.error, result.figures))
        return index_report(entries, summary)


def run_study(
    job: Job,
    paths: Sequence[Path],
    out: Path,
    settings: Any,
    spread: Spread | None = None,
    companions: Companions | None = None,
    items: Sequence[Item] | None = None,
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
    items : sequence of Item, optional
        What `find_items` gives for `paths`, if the caller has looked already.
    """
    spread = spread or Spread()
    run = Run(job.command, out, settings, paths, device="cpu" if spread.scheduler else None)
    task = Task(job, settings, Records(out, job.command, settings_digest(settings)))
    items = _prepared(items or find_items(job.inputs, paths, out), companions)
    known = {
        item.name: Result(item, item.problem) if item.problem else task.records.recall(item)
        for item in items
    }
    results = {name: result for name, result in known.items() if result}
    pending = [item for item in items if item.name not in results]
    if skipped := sum(result.skipped for result in results.values()):
        log.info("%d of %d %s are complete already", skipped, len(items), job.inputs.noun)
    for result in results.values():
        _log_failure(result)

    if pending:
        _begin(run)
        if spread == Spread():
            fresh = task.process(pending)
        else:
            from gpuskin.jobs.cluster import process_on_cluster

            fresh = process_on_cluster(task, pending, spread)
        with closing(fresh), closing(tracked(fresh, len(pending))) as shown:
            for result in shown:
                _log_failure(result)
                results[result.item.name] = result
    places = {folder for item in pending for folder in (item.out, item.out.parent)}
    for folder in {out / RECORDS, *places} - {out.parent}:
        remove_partial_files(folder)
    study = Study(run, [results[item.name] for item in items])
    _summarise(run, study.succeeded)
    return study


def _prepared(items: Sequence[Item], companions: Companions | None) -> list[Item]:
    """Give each item its companions and digest. Leave out any that is another's companion."""
    prepared = []
    for item in items:
        try:
            if item.problem is None:
                found = companions(item) if companions else {}
                item = replace(item, companions={role: one for role, one in found.items() if one})
                item = replace(item, digest=inputs_digest(item))
        except GpuskinError as error:
            item = replace(item, problem=str(error))
        prepared.append(item)
    pairs = {
        (item.path.resolve(), path.resolve())
        for item in prepared
        for path in item.companions.values()
    }
    serving = {second for first, second in pairs if (second, first) not in pairs}
    return [item for item in prepared if not serving or item.path.resolve() not in serving]


def _begin(run: Run) -> None:
    """Withdraw the tables of an earlier run, and learn now whether the output can be written."""
    with suppress(OSError):
        run.path(RESULTS).unlink()
    note = "What gpuskin has finished here. Delete this folder to redo it all.\n"
    write_text(run.out / RECORDS / "README", note)


def _log_failure(result: Result) -> None:
    if result.error:
        log.error("%s", result.error)


def _summarise(run: Run, results: Sequence[Result]) -> None:
    """Note what ran the items, and add up the time that this run's own spent in each stage."""
    if devices := Counter(result.device for result in results):
        run.summary["device"] = devices.most_common(1)[0][0]
    ran: dict[str, set[str]] = {}
    seconds = run.summary["stage_seconds"]
    for result in results:
        for stage, libraries in result.libraries.items():
            ran.setdefault(stage, set()).add(libraries)
        for stage, spent in result.seconds.items():
            seconds[stage] = seconds.get(stage, 0) + (0 if result.skipped else spent)
    run.summary["stage_seconds"] = {stage: round(spent, 3) for stage, spent in seconds.items()}
    run.summary["libraries"] |= {stage: "; ".join(sorted(names)) for stage, names in ran.items()}
