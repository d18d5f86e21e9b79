"""One result while it is made: its files, timings, warnings and summary."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from gpuskin.io.notes import Notes, noting
from gpuskin.io.output import plain, write_json, write_text
from gpuskin.io.results import new_summary
from gpuskin.study.folder import ResultFolder
from gpuskin.study.items import REPORT, SUMMARY, Request, Summary, log
from gpuskin.study.lock import check_held, holding, tidy

FILE_LIBRARIES = "tifffile, pillow, imagecodecs, pydicom"
Page = Callable[[Summary], str]


def closing_files(request: Request) -> list[str]:
    """Return the files that `Run.finish` writes."""
    return [REPORT, SUMMARY] if request.report else [SUMMARY]


@lru_cache(1)
def _upper_folders(paths: tuple[Path | None, ...]) -> re.Pattern[str]:
    folders = {one for path in paths if path and path.is_absolute() for one in path.parents[:-1]}
    longest_first = sorted((re.escape(f"{one}{os.sep}") for one in folders), key=len, reverse=True)
    return re.compile(rf"(?<![\w.])(?:{'|'.join(longest_first)})")


def for_page(request: Request, value: Any) -> Any:
    """Remove the folders above the inputs from all text in `value`, as they may name a patient."""
    upper = _upper_folders((*request.inputs, request.out, request.sheet, *request.protected))

    def shown(value: Any) -> Any:
        if isinstance(value, dict):
            return {shown(key): shown(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(shown, value))
        return upper.sub("", value) if isinstance(value, str) else value

    return shown(value) if value else value


class Run:
    """Collects one result's files and summary.

    Parameters
    ----------
    request : Request
    folder : ResultFolder
    subject : Path, optional
        The one input that the result is of, where the request may name many.
    prefix : str, optional
        How the names of its files begin.

    Attributes
    ----------
    summary : dict
        What ``summary.json`` will hold.
    study_page : str or None
        The report of the study that the result is part of, as a relative path.
    """

    def __init__(
        self, request: Request, folder: ResultFolder, subject: Path | None = None, prefix: str = ""
    ) -> None:
        from gpuskin.backend.devices import expected_choice

        self._started = time.perf_counter()
        self._subject, self._prefix = subject, prefix
        self.request, self.folder = request, folder
        self.study_page: str | None = None
        # With a scheduler, --device applies to the workers, and this process needs no GPU.
        choice = expected_choice("cpu" if request.scheduler else request.device)
        settings = {**request.settings, "device": request.device, "report": request.report}
        inputs = [subject] if subject else request.inputs
        self.summary = new_summary(request.command, inputs, settings, choice.device)
        self.summary["device_reason"] = choice.reason

    def path(self, name: str) -> Path:
        """Return where to write the output `name`. It appears once the whole result is ready."""
        return self.folder.stage(self._prefix + name)

    def keep(self, name: str) -> None:
        """Let an earlier run's output `name` stay, though it is not written again."""
        self.folder.keep(self._prefix + name)

    def warn(self, *sentences: str) -> None:
        """Tell the user of a doubt or a guess, now and in the summary."""
        named = f"{self._subject}: " if self._subject else ""
        for sentence in (sentence.removeprefix(named) for sentence in sentences):
            if sentence not in self.summary["warnings"]:
                self.summary["warnings"].append(sentence)
                log.warning("%s%s", named, sentence)

    def take(self, notes: Notes) -> None:
        """Put what the readers have guessed or passed over into the summary."""
        self.warn(*notes.warnings)
        self.summary |= notes.facts
        if notes.passed_over:
            self.summary["passed_over"] = self.summary.get("passed_over", {}) | notes.passed_over

    @contextmanager
    def reading(self, libraries: str = FILE_LIBRARIES) -> Iterator[None]:
        """Time the reading of inputs, and `take` the readers' notes."""
        with self.stage("read", libraries), noting() as notes:
            yield
        self.take(notes)

    @contextmanager
    def stage(self, name: str, libraries: str | None = None) -> Iterator[None]:
        """Time a stage, and note the libraries that ran it: by default, the device's."""
        from gpuskin.backend import backend_for, devices_chosen, libraries_used

        started = time.perf_counter()
        with libraries_used() as chosen, devices_chosen() as choices:
            yield
        # The run's device is the GPU if any stage ran there.
        choice = max(choices, key=lambda choice: choice.device == "gpu", default=None)
        if choice and (choice.device == "gpu" or self.summary["device"] == "cpu"):
            self.summary |= {"device": choice.device, "device_reason": choice.reason}
        own = libraries or backend_for(choice.device if choice else "cpu").libraries
        self.summary["libraries"][name] = ", ".join([own, *chosen])
        seconds = self.summary["stage_seconds"]
        seconds[name] = round(seconds.get(name, 0) + time.perf_counter() - started, 3)

    def add_stage(self, name: str, libraries: str, seconds: float) -> None:
        """Count a stage that ran before this run began, such as reading ahead."""
        self._started -= seconds
        self.summary["libraries"][name] = libraries
        self.summary["stage_seconds"][name] = round(seconds, 3)

    def finish(self, figures: Summary, page: Page) -> Summary:
        """Write the report that `page` makes from the summary, if wanted, and then the summary."""
        self.summary = plain(self.summary | figures)
        if self.request.report:
            with self.stage("report", "jinja2"):
                link = {"study_page": self.study_page} if self.study_page else {}
                write_text(self.path(REPORT), page(for_page(self.request, self.summary) | link))
        self.summary["seconds"] = round(time.perf_counter() - self._started, 3)
        write_json(self.path(SUMMARY), self.summary)
        return self.summary


@contextmanager
def one_result(request: Request, names: Sequence[str]) -> Iterator[Run]:
    """Yield the run of a command that makes one result of all its inputs, such as a model.

    `names` are the files that it will write. They appear when the block has ended without an error.
    """
    with holding(request), ResultFolder(request, request.out, request.inputs) as folder:
        folder.check([*names, *closing_files(request)])
        tidy([request.out, *((request.out / name).parent for name in names)])
        yield Run(request, folder)
        check_held(request.out)
        folder.commit()
