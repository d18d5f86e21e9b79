"""The loop of ``rcm live``: which stack to follow, when to save it, and when to end."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuskin.commands.rcm.dej import DEJ
from gpuskin.commands.rcm.live_page import LIVE_PAGE, Saved, page
from gpuskin.commands.rcm.live_stack import Estimators, LiveStack
from gpuskin.errors import GpuskinError, InputError, OutputError
from gpuskin.io.output import write_text
from gpuskin.io.watch import exports_in, stack_folders
from gpuskin.study import Item, Summary, log
from gpuskin.study.content import Content
from gpuskin.study.folder import ResultFolder
from gpuskin.study.items import REPORT, SUMMARY
from gpuskin.study.lock import tidy
from gpuskin.study.migration import migrate_live_page
from gpuskin.study.processing import Task
from gpuskin.study.records import LIVE, read_stored
from gpuskin.study.roster import prefix_of, study_record
from gpuskin.study.run import for_page
from gpuskin.study.visit import check_tables, is_current, placed, run_visit

POLL_SECONDS = 0.015
# The page is written at most this often, and at least this often to show that the command runs.
PAGE_SECONDS, HEARTBEAT_SECONDS = 0.5, 2.0
# Once the current stack has paused for this long, a visit's other folders are polled this often.
LOOK_SECONDS = 0.25
# A stack with no new slice for this long is saved, and saved again if it goes on.
SAVE_SECONDS = 5.0
# A single stack has ended after this long. One that is not deep enough has more likely paused.
IDLE_SECONDS, SHALLOW_IDLE_SECONDS = 10.0, 60.0
NO_SPACING = (
    "Waiting for a slice that states its spacing. A VivaScope's exports do not: for those, press "
    "Ctrl-C, and give --pixel-size and --z-step in µm"
)


class Watch:
    """Follows one folder of slices, or the stacks of a visit, one at a time.

    An empty folder may become either. It is a visit if an export's folder comes before a slice,
    or if the output folder holds a visit's table.
    """

    def __init__(self, command: DEJ, idle: float | None) -> None:
        self._options, self._idle, model = command, idle, command.read_model()
        self._task = Task(command.request(), command.job(model))
        (self._folder,), self._out = command.paths, command.out
        had_stacks = study_record(self._task.request).members
        self._is_visit = bool(had_stacks or exports_in(self._folder, self._out))
        self._check_outputs()
        self._stacks: dict[Path, LiveStack] = {}
        self._current: LiveStack | None = None
        self._saved: dict[str, Saved] = {}
        self._summary: Summary = {}
        self._ready, self._started = False, time.monotonic()
        self._shown: object = None
        self._shown_at = self._looked_at = self._saved_at = -math.inf
        if (self._out / LIVE_PAGE).exists():  # An earlier run's page must not stay on show.
            self.show(starting=True)
        self._estimators = Estimators(command, model)
        self._current = None if self._is_visit else self._new_stack(self._folder)
        self._check_spacing()
        self.show()
        if not self._ready:
            log.warning(NO_SPACING)

    def _check_outputs(self) -> None:
        """Refuse now if a file is in the way, and not once a stack has been taken."""
        request, single = self._task.request, self._item(self._folder)
        migrate_live_page(request, LIVE_PAGE)
        self._page_folder().check([LIVE_PAGE])
        if self._is_visit:
            check_tables(self._task)
        elif not self._task.folder(single).record.outputs:
            self._task.check(single)
        tidy([self._out])

    def _page_folder(self) -> ResultFolder:
        return ResultFolder(self._task.request, self._out, [], LIVE, continues=True)

    def _item(self, folder: Path) -> Item:
        if folder == self._folder:
            whole = folder.resolve()
            return Item(folder, whole.name, "", prefix_of(whole.parent, folder))
        place = folder.relative_to(self._folder).as_posix()
        return Item(folder, place, place, prefix_of(self._folder, self._folder))

    def _new_stack(self, folder: Path) -> LiveStack:
        return LiveStack(self._item(folder), self._options, self._estimators)

    def _check_spacing(self) -> None:
        """Refuse slices that are there already, if their spacing is unknown."""
        self._ready = None not in (self._options.pixel_size, self._options.z_step)
        folders = stack_folders(self._folder, self._out) if self._is_visit else [self._folder]
        for stack in map(self._new_stack, [] if self._ready else folders):
            if stack.watcher.scan() and (stated := stack.watcher.spacing):
                stack.spacing(stated)
                self._ready = True

    def _say_ready(self) -> None:
        log.info("Ready. Watching %s; open %s", self._folder, self._out / LIVE_PAGE)

    def follow(self, interrupted: Callable[[], bool]) -> Summary:
        """Take and save slices until they stop or `interrupted` is true. Return the summary."""
        if self._ready:
            self._say_ready()
        while True:
            stack = self._current
            due = HEARTBEAT_SECONDS if self._shown == self._state() else PAGE_SECONDS
            if time.monotonic() - self._shown_at > due:
                self.show()
            if stack and stack.advance(partial(self._try_saving, stack)):
                if not self._ready and stack.estimate:
                    self._ready = True
                    self._say_ready()
                continue
            if not (stack and stack.watcher.pending):
                ending = interrupted() or self._is_idle()
                if self._turn_to_another(at_once=ending):
                    continue
                if ending:
                    break
                self._save_if_resting()
            time.sleep(POLL_SECONDS)
        return self._end(interrupted())

    def _is_idle(self) -> bool:
        stack, limit = self._current, self._idle
        if stack is None:  # Any stacks of the visit had their results already.
            waited = time.monotonic() - self._started
            begun = any(one.watcher.spacing for one in self._stacks.values())
            return begun and limit is not None and waited > limit
        if not (self._is_visit or stack.estimate or stack.problem):
            return False
        if limit is None and not self._is_visit:
            enough = stack.estimate and stack.estimate.deep_enough
            limit = IDLE_SECONDS if enough else SHALLOW_IDLE_SECONDS
        return limit is not None and stack.quiet_seconds > limit

    def _turn_to_another(self, at_once: bool) -> bool:
        """Switch to a visit's next stack that has new slices, and tell whether there is one."""
        stack = self._current
        waited = min(time.monotonic() - self._looked_at, stack.quiet_seconds if stack else math.inf)
        if waited < LOOK_SECONDS and not at_once:
            return False
        if stack and stack.estimate and not self._is_visit:
            return False
        self._looked_at = time.monotonic()
        if not self._is_visit and exports_in(self._folder, self._out):
            self._is_visit, self._current = True, None
            check_tables(self._task)
            return True
        for folder in stack_folders(self._folder, self._out):
            if folder not in self._stacks:
                self._stacks[folder] = self._new_stack(folder)
            if (other := self._stacks[folder]) is stack or not self._has_new_slices(other):
                continue
            if stack:
                self._close(stack, interrupted=False)
                stack.put_aside()
            self._current = other
            return True
        return False

    def _has_new_slices(self, stack: LiveStack) -> bool:
        """Tell whether a stack's files have changed, and hold more than its saved results do."""
        if not stack.has_changed():
            return False
        if not (files := stack.watcher.sha256s):
            return stack.problem is not None
        item = placed(self._task, stack.item, Content.of_files(files))
        return item is not None and not is_current(self._task, item)

    def _save_if_resting(self) -> None:
        stack = self._current
        if stack is None or stack.problem or not stack.unsaved:
            return
        # If its files have all gone, the next scan may take its name at any moment.
        ended = stack.quiet_seconds > SAVE_SECONDS or not stack.watcher.sha256s
        if ended and time.monotonic() - self._saved_at > SAVE_SECONDS:
            self._close(stack, interrupted=False)
            self._saved_at = time.monotonic()

    def _close(self, stack: LiveStack, interrupted: bool) -> None:
        """Save a stack, or note its failure. After Ctrl-C, the slices up to a bad one are saved."""
        stack.settle_step()
        problem = None if interrupted and stack.unsaved else stack.problem
        if problem or stack.unsaved:
            self._try_saving(stack, problem)

    def _try_saving(self, stack: LiveStack, problem: InputError | None = None) -> None:
        """Save a stack without ending the acquisition. After a failure it is tried again later."""
        try:
            self._save(stack, problem)
        except GpuskinError as error:
            failed = Saved(error=str(error))
            if self._saved.get(stack.saved_as) != failed:
                log.error("%s", error)
            self._saved[stack.saved_as] = failed

    def _save(self, stack: LiveStack, problem: InputError | None = None) -> None:
        """Give the slices so far, or else the stack's `problem`, to the runner."""
        scan = Content.of_files(stack.watcher.sha256s) if problem else stack.scan
        if (item := placed(self._task, stack.item, scan)) is None:
            if problem:
                raise problem
            log.info("%s: has only slices whose result is saved already", stack.item.path)
            stack.unsaved = False
            return
        if item.name != stack.item.name and item.name not in self._saved:
            log.warning(
                "%s: is another scan than the saved one, so it goes into %s",
                item.path,
                self._out / item.place,
            )
        stack.saved_as = item.name
        task = replace(self._task, job=stack.job(self._task.job))
        item = replace(item, problem=str(problem) if problem else None)
        self._summary, (result,) = run_visit(task, [item], self._is_visit)
        if result.status != "ok":
            self._saved[item.name] = Saved(
                error=result.error or f"It is out of date: {result.item.stale}"
            )
            return
        stack.unsaved = False
        self._saved[item.name] = Saved(
            slices=len(stack.frames),
            figures=result.figures,
            warnings=result.outcome.warnings,
            report=f"{item.place}/{REPORT}".lstrip("/") if self._options.report else None,
        )

    def _end(self, interrupted: bool) -> Summary:
        stack = self._current
        if self._is_visit:
            if stack:
                self._close(stack, interrupted)
            failures = sum(bool(saved.error) for saved in self._saved.values())
            summary, _ = run_visit(self._task, [], is_visit=True)
            return summary | {"failed": failures, "failed_earlier": 0}
        assert stack is not None
        stack.settle_step()
        if stack.problem and not (interrupted and stack.estimate):
            raise stack.problem
        if stack.estimate is None:
            raise InputError(f"{self._folder}: stopped before the first slice came")
        if stack.unsaved:
            self._save(stack)
        return self._summary or read_stored(self._out / SUMMARY, 1)

    def _problem(self) -> str | None:
        """Return why the next slice cannot be taken, unless a file may still be being written."""
        stack = self._current
        if stack and stack.problem and stack.quiet_seconds > PAGE_SECONDS:
            return str(stack.problem)
        return None

    def _state(self) -> object:
        """Return something that changes whenever the page would."""
        estimate = self._current and self._current.estimate
        return estimate and estimate.latency_ms, self._problem(), dict(self._saved)

    def show(self, starting: bool = False, ended: bool = False, error: str | None = None) -> None:
        """Write ``live.html``. Once the command has `ended`, the page says so, with any `error`."""
        stack, shown = self._current, partial(for_page, self._task.request)
        has_table = self._is_visit and self._options.report and (self._out / REPORT).exists()
        with self._page_folder() as folder:
            text = page(
                (stack.item if stack else self._item(self._folder)).label,
                stack.latest if stack else None,
                problem=shown(error or self._problem()),
                saved={
                    name: replace(one, error=shown(one.error), warnings=shown([*one.warnings]))
                    for name, one in self._saved.items()
                },
                current=stack.saved_as if stack and not stack.unsaved else None,
                starting=starting,
                ended=ended,
                table=REPORT if has_table else None,
            )
            with suppress(OutputError):  # A locked page must not end the acquisition.
                write_text(folder.stage(LIVE_PAGE), text)
                folder.commit(interim=True)
                self._shown = self._state()
        self._shown_at = time.monotonic()
