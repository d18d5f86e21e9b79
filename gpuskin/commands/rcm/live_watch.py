"""The loop of ``rcm live``: which stack to follow, when to save it, and when to end."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from gpuskin.commands.rcm.dej import junction_counts
from gpuskin.commands.rcm.live_page import LIVE_PAGE, page
from gpuskin.commands.rcm.live_stack import Estimators, LiveStack, stack_job
from gpuskin.errors import InputError, OutputError
from gpuskin.io.results import DEJ_FILES
from gpuskin.io.watch import exports_in, stack_folders
from gpuskin.study import Item, Request, Summary, log
from gpuskin.study.items import RESULTS, SUMMARY
from gpuskin.study.outputs import Outputs, tidy
from gpuskin.study.records import STUDY
from gpuskin.study.run import closing_files

if TYPE_CHECKING:
    from gpuskin.commands.rcm.live import Live

POLL_SECONDS = 0.015
PAGE_SECONDS = 0.5
# Once the stack in hand has rested this long, a visit's other folders are looked at this often.
LOOK_SECONDS = 0.25
# A stack that has rested this long is saved, and saved again if it goes on.
SAVE_SECONDS = 5.0
# A single stack has ended after this long. One that is not deep enough has more likely paused.
IDLE_SECONDS, SHALLOW_IDLE_SECONDS = 10.0, 60.0
NO_SPACING = (
    "Waiting for a slice that states its spacing. A VivaScope's exports do not: for those, press "
    "Ctrl-C, and give --pixel-size and --z-step in µm"
)


class Watch:
    """Follows one folder of slices, or the stacks of a visit, one at a time.

    An empty folder may become either. It is a visit if an export's folder comes before a slice.
    """

    def __init__(self, options: Live, request: Request) -> None:
        self._options, self._request = options, request
        self._folder, self._out = options.folder, options.out
        self._is_visit = bool(exports_in(self._folder, self._out))
        names, key = ([RESULTS], STUDY) if self._is_visit else (DEJ_FILES, "")
        Outputs(request, self._out, request.inputs, key).check([*names, *closing_files(request)])
        Outputs(request, self._out, request.inputs).check([LIVE_PAGE])
        tidy([self._out])
        self._estimators = Estimators(options)
        self._stacks: dict[Path, LiveStack] = {}
        self._current = None if self._is_visit else self._new_stack(self._folder)
        self._outcomes: dict[str, str] = {}
        self._ready, self._started = False, time.monotonic()
        self._shown: object = None
        self._shown_at = self._looked_at = self._saved_at = -math.inf
        self._check_spacing()
        self.show()
        if not self._ready:
            log.warning(NO_SPACING)

    def _new_stack(self, folder: Path) -> LiveStack:
        place = folder.relative_to(self._folder).as_posix() if self._is_visit else ""
        item = Item(folder, place or folder.name, place)
        return LiveStack(item, self._options, self._request, self._estimators)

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

    def follow(self, interrupted: Callable[[], bool]) -> None:
        """Take slices until they stop or `interrupted` is true, and save each stack's result."""
        if self._ready:
            self._say_ready()
        while True:
            stack = self._current
            if time.monotonic() - self._shown_at > PAGE_SECONDS and self._shown != self._state():
                self.show()
            if stack and stack.advance():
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
        self._end(interrupted())

    def _is_idle(self) -> bool:
        stack, limit = self._current, self._options.idle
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
        """Take up a visit's next stack that has new slices, and tell whether there is one."""
        stack = self._current
        waited = min(time.monotonic() - self._looked_at, stack.quiet_seconds if stack else math.inf)
        if waited < LOOK_SECONDS and not at_once:
            return False
        if stack and stack.estimate and not self._is_visit:
            return False
        self._looked_at = time.monotonic()
        if not self._is_visit and exports_in(self._folder, self._out):
            self._is_visit, self._current = True, None
            return True
        for folder in stack_folders(self._folder, self._out):
            if folder not in self._stacks:
                self._stacks[folder] = self._new_stack(folder)
            if (other := self._stacks[folder]) is stack or not other.has_news():
                continue
            if stack:
                self._close(stack, interrupted=False)
                stack.put_aside()
            self._current = other
            return True
        return False

    def _save_if_resting(self) -> None:
        stack = self._current
        if stack is None or stack.problem or not stack.unsaved:
            return
        if min(stack.quiet_seconds, time.monotonic() - self._saved_at) > SAVE_SECONDS:
            self._close(stack, interrupted=False)
            self._saved_at = time.monotonic()

    def _close(self, stack: LiveStack, interrupted: bool) -> None:
        """Save a stack if it can be, and note how it has ended. A failure is tried again later."""
        stack.settle_step()
        error: Exception | None = None if interrupted and stack.unsaved else stack.problem
        if stack.unsaved and not error:
            try:
                stack.save()
            except OutputError as refusal:
                error = refusal
        if error:
            if self._outcomes.get(stack.item.name) != str(error):
                log.error("%s", error)
            self._outcomes[stack.item.name] = str(error)
        elif stack.estimate:
            shallow = "" if stack.estimate.deep_enough else ", but it is not deep enough"
            self._outcomes[stack.item.name] = f"{len(stack.frames)} slices are saved{shallow}."

    def _end(self, interrupted: bool) -> None:
        stack = self._current
        if self._is_visit:
            if stack:
                self._close(stack, interrupted)
            return
        assert stack is not None
        stack.settle_step()
        if stack.problem and not (interrupted and stack.estimate):
            raise stack.problem
        if stack.estimate is None:
            raise InputError(f"{self._folder}: stopped before the first slice came")
        if stack.unsaved:
            stack.save()

    def summary(self) -> Summary:
        """Return the stack's summary. For a visit, write the table and index of its stacks."""
        if not self._is_visit:
            return json.loads((self._out / SUMMARY).read_bytes())
        with self._options.study(stack_job(self._options, self._estimators.model)) as study:
            study.afresh = False  # Even under --overwrite, what was just saved stands.
            study.process()
            return study.finish(junction_counts(study.succeeded))

    def _problem(self) -> str | None:
        """Return what holds the stack up. A file that is still being written is no news."""
        stack = self._current
        if stack and stack.problem and stack.quiet_seconds > PAGE_SECONDS:
            return str(stack.problem)
        return None

    def _state(self) -> object:
        """Return something that changes whenever the page would."""
        estimate = self._current and self._current.estimate
        return estimate and estimate.latency_ms, self._problem(), dict(self._outcomes)

    def show(self, ending: str | None = None) -> None:
        """Write ``live.html``. With an `ending` to show, it stops refreshing itself."""
        stack = self._current
        text = page(
            str(stack.item.path if stack else self._folder),
            stack.frames[-1] if stack and stack.frames else None,
            stack.estimate if stack else None,
            problem=self._problem(),
            earlier=self._outcomes,
            ending=ending,
        )
        with suppress(OutputError):  # A browser that holds the page must not end the acquisition.
            Outputs(self._request, self._out, self._request.inputs).publish(LIVE_PAGE, text)
            self._shown = self._state()
        self._shown_at = time.monotonic()
