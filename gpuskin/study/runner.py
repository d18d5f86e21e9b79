"""The one runner, for one input or many.

A command describes the work on one input as a `Job`. The runner finds the inputs, refuses if a file
is in the way, skips the inputs that are complete, runs the rest, and lets each fail alone. The
command then writes any table of its own, and finishes::

    with self.study(job) as study:
        study.process(companions=lambda item: {"mask": masks.of(item.name)})
        study.write_table("features.csv", header, rows_of(study.succeeded))
        return study.finish({"a_figure": 2}, page)
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuskin.errors import GpuskinError, OutputError, UsageError
from gpuskin.io.naming import natural_order
from gpuskin.io.notes import noting, pass_over
from gpuskin.io.output import plain, write_csv, write_text
from gpuskin.report.study import Entry, review_page
from gpuskin.study import finding
from gpuskin.study.items import (
    INDEX,
    REPORT,
    RESULTS,
    SUMMARY,
    Item,
    Job,
    Outcome,
    Request,
    Result,
    Summary,
)
from gpuskin.study.migration import migrate_item, migrate_study
from gpuskin.study.outputs import Outputs, check_held, holding, tidy
from gpuskin.study.processing import Task
from gpuskin.study.progress import tracked
from gpuskin.study.records import STUDY, Member, Record
from gpuskin.study.roster import Roster
from gpuskin.study.run import Page, Run, closing_files, log
from gpuskin.study.sheet import results_table, with_sheet

CompanionFinder = Callable[[Item], Mapping[str, Path | None]]
MAX_WARNINGS = 100


@contextmanager
def open_study(request: Request, job: Job) -> Iterator["Study"]:
    """Yield the study that `request` asks for, and hold its output folder meanwhile."""
    with holding(request):
        study = Study(Task(request, job))
        try:
            yield study
        finally:
            study.run.outputs.discard()


class Study:
    """The inputs of a command and, after `process`, their results.

    Attributes
    ----------
    run : Run
        Of the study's own tables and summary.
    alone : bool
        Whether there is one input, whose results go straight into the output folder.
    afresh : bool
        Whether `process` also redoes the inputs that are complete.
    items : list of Item
        The inputs that were given, in the order of their names.
    results : list of Result
        Theirs, and those of the study's other inputs from earlier runs. Excluded inputs have none.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._request = task, task.request
        request, out = task.request, task.request.out
        with noting() as notes:
            found = finding.find_inputs(task.job.inputs, request.inputs, out)
        migrate_study(task, task.job.tables)
        roster = Roster(task, found)
        self.items, self._others = roster.items, {item.name: item for item in roster.others}
        self.alone, self._whole_folder = roster.alone, roster.whole_folder
        # To redo a study, a user deletes its records. Those in its inputs' folders go with them.
        self.afresh = request.overwrite and roster.is_new
        self.results: list[Result] = []

        outputs = Outputs(request, out, [roster.root] if roster.root else request.inputs, STUDY)
        if not self.alone:
            outputs.same_input = roster.continues_record()
        self.run = Run(request, outputs)
        self.run.take(notes)
        if request.sheet:
            self._read_sheet(request.sheet)

    def _read_sheet(self, sheet: Path) -> None:
        with noting() as notes:
            items = with_sheet([*self.items, *self._others.values()], sheet)
        self.run.take(notes)
        self.run.summary["settings"]["sheet"] = sheet
        self.items = items[: len(self.items)]
        self._others = {item.name: item for item in items[len(self.items) :]}
        if self.alone and items[0].excluded:
            raise UsageError(f"{items[0].path}: is excluded by {sheet}, so there is nothing to do")

    def process(self, companions: CompanionFinder | None = None) -> None:
        """Run the job on each item that has no complete, current result.

        Parameters
        ----------
        companions : callable, optional
            Gives an item's other input files by role, such as its mask; None stands for no file. It
            is called in this process. If it raises a `GpuskinError`, that item fails.
        """
        if companions:
            with noting() as notes:
                self.items = _with_companions(self.items, companions)
            self.run.take(notes)
        results = {} if self.alone else self._known_results()
        pending = [item for item in self.items if not (item.name in results or item.excluded)]
        for item in pending:
            self._task.check(item)
        if not self.alone:  # The study is remembered even if this run is killed.
            self._record({name: item.problem for name, item in self._others.items()}, interim=True)
        out = self._request.out
        folders = {out, *(out / item.place for item in self.items)}
        folders |= {(out / item.place).parent for item in self.items if item.place}
        tidy(folders)
        try:
            results |= self._compute(pending) if pending else {}
        finally:
            tidy(folders)  # Workers may have died.
        results = self._carried_results() | results
        self.results = [
            self._verified(results[name]) for name in sorted(results, key=natural_order)
        ]

    def go_on_with(self, job: Job) -> None:
        """Make `job` what `process` runs, on every input that has a result by now.

        That takes in the study's other inputs. Those that have failed stay so.
        """
        self._task, errors = (
            Task(self._request, job),
            {one.item.name: one.error for one in self.results},
        )
        self.items = [replace(one, problem=errors.get(one.name, one.problem)) for one in self.items]
        self.items += [
            self._others.pop(one.item.name)
            for one in self.succeeded
            if one.item.name in self._others
        ]

    def _known_results(self) -> dict[str, Result]:
        """Refuse if the study's tables cannot be written. Return the results that need no work."""
        request, job = self._request, self._task.job
        index = [INDEX] if self._has_index else []
        self.run.outputs.check([*job.tables, RESULTS, *index, *closing_files(request)])
        known, said = {}, set(self.errors)
        for item in self.items:
            migrate_item(self._task, item)
            if item.excluded:
                continue
            if item.problem:
                if item.problem not in said:
                    log.error("%s", item.problem)
                known[item.name] = Result(item, error=item.problem)
            elif not self.afresh and (result := self._task.recall(item)):
                known[item.name] = result
        if skipped := sum(result.skipped for result in known.values()):
            state = f"have their {job.step}" if job.step else "are complete"
            log.info("%d of %d %s %s already", skipped, len(self.items), job.inputs.noun, state)
        return known

    def _record(self, errors: Mapping[str, str | None], interim: bool) -> None:
        """Record the study's inputs, with the errors of those that failed."""
        items = *self._others.values(), *self.items
        members = {item.name: Member(item.place, errors.get(item.name)) for item in items}
        self.run.outputs.commit(Record(members=members, whole_folder=self._whole_folder), interim)

    def _compute(self, pending: Sequence[Item]) -> dict[str, Result]:
        request, results = self._request, {}
        task = replace(self._task, inputs_per_process=len(pending) / (request.workers or 1))
        if request.scheduler or (request.workers and not self.alone):
            from gpuskin.study.cluster import process_on_cluster

            fresh = process_on_cluster(task, pending)
        else:
            fresh = task.process(pending)
        with closing(fresh), closing(tracked(fresh, len(pending))) as shown:
            for result in shown:
                check_held(request.out)
                results[result.item.name] = result
                if result.error:
                    log.error("%s", result.error)
        return results

    def _carried_results(self) -> dict[str, Result]:
        """Return what earlier runs found for the study's other inputs."""
        carried = {}
        for name, item in self._others.items():
            result = self._task.recorded(item, self._task.outputs(item).record)
            if item.problem:
                result = Result(item, error=item.problem) if item.path.exists() else None
            if result and not (item.excluded or self._is_gone(result)):
                carried[name] = replace(result, skipped=result.error is None)
        return carried

    def _is_gone(self, result: Result) -> bool:
        there = ((self._request.out / name).exists() for name in result.written)
        return bool(result.written) and not any(there)

    def _verified(self, result: Result) -> Result:
        """Return `result`, with what the output folder holds for it by now."""
        item = result.item
        if self._is_gone(result):
            error = f"{item.path}: its result was removed while gpuskin ran; run this again"
            log.error("%s", error)
            return Result(item, error=error)
        if result.error and self._task.outputs(item).record.outputs:
            stale = "the files of an earlier run are kept, and may no longer fit this input"
            return replace(result, outcome=Outcome(warnings=[stale]))
        return result

    @property
    def succeeded(self) -> list[Result]:
        """The results that have no error."""
        return [result for result in self.results if result.error is None]

    @property
    def readable(self) -> list[Result]:
        """Those of `succeeded` that were given this time, so that a report can read their files."""
        return [result for result in self.succeeded if result.item.name not in self._others]

    @property
    def errors(self) -> list[str]:
        """The errors of the results that failed."""
        return [result.error for result in self.results if result.error]

    @property
    def usual_device(self) -> Summary:
        """The ``device`` and ``device_reason`` of most results, if there are any."""
        taken = Counter((one.outcome.device, one.outcome.device_reason) for one in self.succeeded)
        if not taken:
            return {}
        device, reason = taken.most_common(1)[0][0]
        return {"device": device, "device_reason": reason}

    def image_names(self) -> list[str]:
        """Return what a table's ``image`` column calls each of `succeeded`."""
        images = finding.image_names([result.item.name for result in self.results])
        return [image for image, one in zip(images, self.results, strict=True) if not one.error]

    def write_table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Write one of the job's `tables`. An earlier one stays if every input has failed."""
        if self.succeeded or not (self._request.out / name).exists():
            write_csv(self.run.path(name), header, rows)
        else:
            self.run.outputs.keep(name)
            self.run.warn(f"every input failed, so {name} is left as an earlier run wrote it")

    def finish(self, figures: Summary | None = None, page: Page | None = None) -> Summary:
        """Write ``results.csv``, the report (by default an index) and the summary."""
        out = self._request.out
        if self.alone:
            if error := self.results[0].error:
                raise OutputError(error)
            return json.loads((out / SUMMARY).read_bytes())
        write_csv(self.run.path(RESULTS), *results_table(self._rows()))
        self._summarise()
        # A command's own report, such as a gallery, need not show every input.
        if page and self._has_index:
            write_text(self.run.path(INDEX), self.review(plain(self.run.summary)))
        summary = self.run.finish(figures or {}, page or self.review)
        check_held(out)
        self._record({one.item.name: one.error for one in self.results}, interim=False)
        return summary

    def _rows(self) -> list[Result]:
        """Return the results, with an empty one for each excluded input."""
        excluded = [Result(one) for one in (*self.items, *self._others.values()) if one.excluded]
        return sorted(self.results + excluded, key=lambda result: natural_order(result.item.name))

    def _summarise(self) -> None:
        """Count the results, gather their warnings, and add up this run's time in each stage."""
        summary, done = self.run.summary, self.succeeded
        summary["succeeded"], summary["failed"] = len(done), len(self.errors)
        summary["skipped"] = sum(result.skipped for result in done)
        if excluded := sum(one.excluded for one in (*self.items, *self._others.values())):
            summary["excluded"] = excluded
        if earlier := sum(one.item.name in self._others for one in self.results if one.error):
            summary["failed_earlier"] = earlier
        warnings = [
            f"{one.item.name}: {text}" for one in self.results for text in one.outcome.warnings
        ]
        summary["warnings"] += warnings[:MAX_WARNINGS]
        if len(warnings) > MAX_WARNINGS:
            summary["warnings"].append(f"{len(warnings) - MAX_WARNINGS} more are in {RESULTS}")
        summary |= self.usual_device
        libraries: dict[str, set[str]] = defaultdict(set)
        seconds: dict[str, float] = defaultdict(float)
        for result in done:
            for stage, names in result.outcome.libraries.items():
                libraries[stage].add(names)
            for stage, spent in result.outcome.seconds.items():
                seconds[stage] += 0 if result.skipped else spent
        summary["stage_seconds"] |= {stage: round(spent, 3) for stage, spent in seconds.items()}
        summary["libraries"] |= {stage: "; ".join(sorted(one)) for stage, one in libraries.items()}

    @property
    def _has_index(self) -> bool:
        job = self._task.job
        return self._request.report and bool(job.outputs) and not job.inputs.own_folder

    def review(self, summary: Summary, template: str = "study.html", **content: Any) -> str:
        """Return the page that lists every input. A command's own `template` may extend it."""
        return review_page(list(map(_entry, self._rows())), summary, template, **content)


def _entry(result: Result) -> Entry:
    def fitness(name: str) -> tuple[bool, int]:
        return not name.endswith(REPORT), name.count("/")

    return Entry(
        name=result.item.name,
        result=min(result.written, key=fitness, default=None),
        status=result.status,
        notes=[*filter(None, [result.error]), *result.outcome.warnings],
        figures=result.figures,
        spacing=result.item.spacing,
        subject=result.item.subject,
        thumbnails=result.outcome.extras.get("thumbnails", ()),
    )


def _with_companions(items: Sequence[Item], companions: CompanionFinder) -> list[Item]:
    """Give each item its companions. Leave out any that is another's companion."""
    prepared = []
    for item in items:
        try:
            if item.problem is None:
                found = {role: path for role, path in companions(item).items() if path}
                item = replace(item, companions=found)
        except GpuskinError as error:
            item = replace(item, problem=str(error))
        prepared.append(item)
    pairs = {
        (item.path.resolve(), path.resolve())
        for item in prepared
        for path in item.companions.values()
    }
    serving = {second for first, second in pairs if (second, first) not in pairs}
    kept = []
    for item in prepared:
        if item.path.resolve() in serving:
            pass_over(item.path, "it is another input's mask or depth map")
        else:
            kept.append(item)
    return kept
