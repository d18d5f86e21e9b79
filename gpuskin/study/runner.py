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
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuskin.errors import GpuskinError, InputError, OutputError, UsageError, listed
from gpuskin.io.naming import natural_order
from gpuskin.io.notes import noting, pass_over
from gpuskin.io.output import write_csv
from gpuskin.report.study import review_page
from gpuskin.study import finding
from gpuskin.study.dispatch import dispatch
from gpuskin.study.folder import ResultFolder, set_aside
from gpuskin.study.hand_work.in_force import HandWork
from gpuskin.study.items import REPORT, RESULTS, SUMMARY, Item, Outcome, Request, Result, Summary
from gpuskin.study.job import Job
from gpuskin.study.lock import check_held, holding, tidy
from gpuskin.study.migration import migrate_item, migrate_study
from gpuskin.study.processing import Task
from gpuskin.study.progress import tracked
from gpuskin.study.records import STUDY, Member, Record, read_stored, record_path
from gpuskin.study.roster import (
    Roster,
    folders_within,
    member_roster,
    roster_of,
    study_above,
    study_record,
    without_moved,
)
from gpuskin.study.run import Page, Run, closing_files, for_page, log
from gpuskin.study.table import entry_of, results_table, summarise

CompanionFinder = Callable[[Item], Mapping[str, Path | None]]


@contextmanager
def open_study(request: Request, job: Job) -> Iterator["Study"]:
    """Yield the study that `request` asks for, and hold its output folder meanwhile.

    One input whose output folder is its own within a study is run as a member of that study, so
    that the study's sheet applies and its table stays current. Any other output folder that holds
    a study's results is refused.
    """
    with ExitStack() as held:
        held.enter_context(holding(request))
        with noting() as notes:
            found = finding.find_inputs(job.inputs, request.inputs, request.out)
        migrate_study(task := Task(request, job))
        roster = roster_of(task, found)
        shares_folders = job.inputs.own_folder
        for folder in finding.absolute(request.out).parents if shares_folders else ():
            migrate_study(Task(replace(request, out=folder), job))
        if shares_folders and (above := study_above(request.out, request.command)):
            study_folder, name = above
            # A command with a table of its own needs all its inputs to rewrite it.
            if not (roster.alone and name) or job.tables:
                raise OutputError(
                    f"{request.out}: holds results that have rows in {study_folder / RESULTS}; give"
                    f" -o {study_folder} to redo them there, or choose another -o"
                )
            own = task.folder(roster.items[0])
            if own.holds_another_input() and not own.continues:
                raise OutputError(
                    f"{request.out}: is the result of another input, {name}, and has a row in"
                    f" {study_folder / RESULTS}; choose another -o"
                )
            request = replace(request, out=study_folder)
            held.enter_context(holding(request))
            roster = member_roster(request, roster.items[0].path, name)
        study = held.enter_context(Study(Task(request, job), roster))
        study.run.take(notes)
        yield study


class Study:
    """The inputs of a command and, after `process`, their results. The caller holds the folder.

    Attributes
    ----------
    run : Run
        Collects the study's own tables and summary.
    alone : bool
        Whether there is one input, whose results go straight into the output folder.
    sheet : Path or None
        The sheet in force, which may be remembered from an earlier run.
    items : list of Item
        The inputs that were given, in the order of their names.
    results : list of Result
        One for each of `items` and for each input of earlier runs, unless it is excluded.
    """

    def __init__(self, task: Task, roster: Roster) -> None:
        request, record = task.request, study_record(task.request)
        self._roster, self.alone = roster, roster.alone
        # To redo a study, a user deletes its record and gives --overwrite.
        self._afresh = request.overwrite and not (record.members or request.live)
        self._places = record.places if roster.member else ()
        own = replace(request, report=REPORT in record.outputs) if roster.member else request
        linked = own.report and task.job.inputs.own_folder and not self.alone
        self._task = replace(task, single=self.alone or roster.member, study_report=linked)
        inputs = [roster.root] if roster.root else request.inputs
        folder = ResultFolder(own, own.out, inputs, STUDY, contents=[], continues=roster.continues)
        self.run, self.results = Run(own, folder), list[Result]()
        if roster.member:
            earlier = read_stored(request.out / SUMMARY, 1)
            self.run.summary |= {
                key: earlier[key] for key in ("inputs", "settings") if key in earlier
            }
        # Earlier commands may have had these as their -o. This study takes their results over.
        joined = roster.items if task.job.inputs.own_folder else ()
        self._inner = folders_within(request.out, joined)
        with noting() as notes:
            self._hand_work = HandWork(task, roster, self._inner)
            items = self._hand_work.describe([*roster.items, *roster.others])
        self.run.take(notes)
        self.sheet = self._hand_work.sheet
        self.items, self._others = items[: len(roster.items)], items[len(roster.items) :]
        if self.alone and items[0].excluded:
            raise UsageError(
                f"{items[0].path}: is excluded by {self.sheet}, so there is nothing to do"
            )

    def __enter__(self) -> "Study":
        return self

    def __exit__(self, *_: object) -> None:
        self.run.folder.discard()

    def process(self, companions: CompanionFinder | None = None) -> None:
        """Run the job on each item that has no complete, current result.

        Parameters
        ----------
        companions : callable, optional
            Gives an item's other input files by role, such as its mask; None stands for no file. It
            is called in this process. If it raises a `GpuskinError`, that item fails.
        """
        task, out = self._task, self.run.request.out
        if not self.alone:
            self.run.folder.check([*task.job.tables, RESULTS, *closing_files(self.run.request)])
            for item in self.items:
                migrate_item(task, item)
        items = [_with_companions(item, companions) for item in self.items]
        with noting() as notes:
            items, self._others = self._hand_work.attach(task, items, self._others)
            self.items = _without_companions(items)
        self.run.take(notes)
        results: dict[str, Result] = {}
        if task.single:
            (item,) = pending = self.items
            if item.problem or item.stale:
                raise InputError(item.problem or f"{item.path}: {item.stale}")
        else:
            results = self._known_results()
            pending = [item for item in self.items if not (item.name in results or item.excluded)]
        for item in pending:
            task.check(item)
        self._hand_work.save()
        for folder in self._inner:
            _retire_tables(replace(task.request, out=folder))
        if not self.alone:  # The study is remembered even if this run is killed.
            self._record({item.name: item.problem for item in self._others}, interim=True)
        folders = {out, *(out / item.place for item in self.items)}
        folders |= {(out / item.place).parent for item in self.items if item.place}
        tidy(folders)
        try:
            results |= self._compute(pending) if pending else {}
        finally:
            tidy(folders)  # A worker that died may have left unfinished files.
        is_visit = task.request.live and not task.single
        if root := task.request.inputs[0] if is_visit else self._roster.root:
            self._others = without_moved(task, root, self.items, self._others)
        results |= {one.item.name: one for one in map(self._carried, self._others) if one}
        self.results = [
            self._verified(results[name])
            for name in sorted(results, key=natural_order)
            if not results[name].item.excluded
        ]

    def go_on_with(self, job: Job) -> None:
        """Switch to a second pass: the next `process` runs `job` on every input that succeeded.

        That includes the study's inputs that were not given. Failed and stale ones are not retried.
        """
        self._task = replace(self._task, job=job)
        states = {one.item.name: replace(one.item, problem=one.error) for one in self.results}
        done = {one.item.name for one in self.succeeded}
        self.items += [one for one in self._others if one.name in done]
        self.items = [states.get(one.name, one) for one in self.items]
        self._others = [one for one in self._others if one.name not in done]

    def _known_results(self) -> dict[str, Result]:
        """Return the results of the given inputs that are current, or that cannot be run."""
        known, said, job = {}, {result.error for result in self.results}, self._task.job
        for item in (item for item in self.items if not item.excluded):
            if item.problem or item.stale:
                if item.problem and item.problem not in said:
                    log.error("%s", item.problem)
                known[item.name] = Result(item, error=item.problem)
            elif not self._afresh and (result := self._task.recall(item)):
                known[item.name] = result
        if skipped := sum(result.skipped for result in known.values()):
            state = f"have their {job.step}" if job.step else "are complete"
            log.info("%d of %d %s %s already", skipped, len(self.items), job.inputs.noun, state)
        return known

    def _record(self, errors: Mapping[str, str | None], interim: bool) -> None:
        """Record the study's inputs, with the errors of those that failed."""
        items = *self._others, *self.items
        members = {item.name: Member(item.place, errors.get(item.name)) for item in items}
        facts = Record(places=self._places, members=members, whole_folder=self._roster.whole_folder)
        self.run.folder.commit(facts, interim)

    def _compute(self, pending: Sequence[Item]) -> dict[str, Result]:
        request, results = self._task.request, {}
        fresh = dispatch(self._task, pending)
        with closing(fresh), closing(tracked(fresh, len(pending))) as shown:
            for result in shown:
                check_held(request.out)
                results[result.item.name] = result
                if result.error and self._task.single:
                    raise OutputError(result.error)
                if result.error:
                    log.error("%s", result.error)
        return results

    def _carried(self, item: Item) -> Result | None:
        """Return what an earlier run found for an input that is not given now."""
        if item.problem:
            removed = self._roster.root and not item.path.exists()
            return None if removed else Result(item, error=item.problem)
        folder = self._task.folder(item)
        result = None if item.excluded else self._task.recorded(item, folder.record)
        if result is None or self._is_gone(result):
            return None
        if outdated := folder.why_outdated(self._task.job.hand_roles):
            stale = replace(item, stale=f"{outdated}; run the command on it again")
            return Result(stale, written=result.written)
        return replace(result, skipped=True)

    def _is_gone(self, result: Result) -> bool:
        there = ((self.run.request.out / name).exists() for name in result.written)
        return bool(result.written) and not any(there)

    def _verified(self, result: Result) -> Result:
        """Fail a result whose files have gone, and warn if a failed one has old files left."""
        item = result.item
        if self._is_gone(result):
            error = f"{item.path}: its result was removed while gpuskin ran; run this again"
            log.error("%s", error)
            return Result(item, error=error)
        if result.error and self._task.folder(item).record.outputs:
            old = "the files of an earlier run are kept, and may no longer fit this input"
            return replace(result, outcome=Outcome(warnings=[old]))
        return result

    @property
    def succeeded(self) -> list[Result]:
        """The results that are ``ok``."""
        return [result for result in self.results if result.status == "ok"]

    @property
    def readable(self) -> list[Result]:
        """Those of `succeeded` that were given this time, so that a report can read their files."""
        given = {item.name for item in self.items}
        return [result for result in self.succeeded if result.item.name in given]

    @property
    def errors(self) -> list[str]:
        """The errors of the results that failed, as a page may show them."""
        return for_page(self.run.request, [result.error for result in self.results if result.error])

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
        return [name for name, one in zip(images, self.results, strict=True) if one.status == "ok"]

    def write_table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Write one of the job's `tables`. An earlier one stays if every input has failed."""
        all_failed = self.results and all(result.error for result in self.results)
        if all_failed and (self.run.request.out / name).exists():
            self.run.keep(name)
            self.run.warn(f"every input failed, so {name} is left as an earlier run wrote it")
        else:
            write_csv(self.run.path(name), header, rows)

    def finish(self, figures: Summary | None = None, page: Page | None = None) -> Summary:
        """Write ``results.csv``, the report (by default the review page) and the summary.

        Returns
        -------
        dict
            The study's summary, or the input's if a single result was asked for.
        """
        out = self.run.request.out
        if self.alone and (error := self.results[0].error):
            raise OutputError(error)
        summary = {} if self.alone else self._finish_study(figures or {}, page or self.review)
        if self._task.single:
            return json.loads((out / self.items[0].place / SUMMARY).read_bytes())
        return summary

    def _finish_study(self, figures: Summary, page: Page) -> Summary:
        run, rows, totals = self.run, self._rows(), self._task.job.totals
        # --overwrite was meant for the one stack's folder, so the study's edited table is kept.
        if self._roster.member and RESULTS in run.folder.edited():
            log.warning("The edited table is kept as %s", set_aside(run.request.out / RESULTS))
        write_csv(run.path(RESULTS), *results_table(rows))
        summarise(run.summary, rows)
        others = {item.name for item in self._others}
        if earlier := sum(one.item.name in others for one in self.results if one.error):
            run.summary["failed_earlier"] = earlier
        if stale := [one.item.name for one in rows if one.status == "stale"]:
            log.warning("Out of date, and so without figures in %s: %s", RESULTS, listed(stale))
        by_hand = {"sheet": self.sheet, "levels": "/".join(self._hand_work.levels)}
        run.summary["settings"] |= {name: value for name, value in by_hand.items() if value}
        run.summary |= {"folder": self._roster.prefix} | self.usual_device
        summary = run.finish((totals(self.succeeded) if totals else {}) | figures, page)
        check_held(run.request.out)
        self._record({one.item.name: one.error for one in self.results}, interim=False)
        return summary

    def _rows(self) -> list[Result]:
        """Return the results, and what the excluded inputs have on record."""
        items = (item for item in (*self.items, *self._others) if item.excluded)
        excluded = [self._task.recorded(item) or Result(item) for item in items]
        return sorted(self.results + excluded, key=lambda result: natural_order(result.item.name))

    def review(self, summary: Summary, template: str = "study.html", **content: Any) -> str:
        """Return the page that lists every input. A command's own `template` may extend it."""
        entries = [entry_of(result, self.run.request) for result in self._rows()]
        sheet = self._hand_work.table.for_page() if self._hand_work.table else None
        return review_page(entries, summary, template, sheet=sheet, **content)


def _retire_tables(request: Request) -> None:
    """Set aside the tables of a study that has become part of a larger one, lest they go stale."""
    if (record := study_record(request)).members:
        with holding(request):
            for file in filter(Path.is_file, (request.out / name for name in record.outputs)):
                set_aside(file)
            record_path(request.out, request.command, STUDY).unlink()
        log.info("%s: is now part of this study, and its own tables are in earlier/", request.out)


def _with_companions(item: Item, companions: CompanionFinder | None) -> Item:
    try:
        found = companions(item) if companions and not item.problem else {}
        return replace(item, companions={role: path for role, path in found.items() if path})
    except GpuskinError as error:
        return replace(item, problem=str(error))


def _without_companions(items: Sequence[Item]) -> list[Item]:
    """Leave out any item that is another's companion."""
    pairs = {
        (item.path.resolve(), path.resolve()) for item in items for path in item.companions.values()
    }
    serving = {second for first, second in pairs if (second, first) not in pairs}
    kept = []
    for item in items:
        if serving and item.path.resolve() in serving:
            pass_over(item.path, "it is another input's mask or depth map")
        else:
            kept.append(item)
    return kept
