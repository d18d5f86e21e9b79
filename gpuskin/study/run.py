"""The making of one result: its files, timings, warnings and summary."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuskin.io.notes import Notes, noting
from gpuskin.io.output import plain, write_json, write_text
from gpuskin.io.results import new_summary
from gpuskin.study.items import REPORT, SUMMARY, Request, Summary
from gpuskin.study.outputs import Outputs, check_held, holding, tidy
from gpuskin.study.records import Record

FILE_LIBRARIES = "tifffile, pillow, imagecodecs, pydicom"
Page = Callable[[Summary], str]
log = logging.getLogger("gpuskin")


def closing_files(request: Request) -> list[str]:
    """Return the files that `Run.finish` writes."""
    return [REPORT, SUMMARY] if request.report else [SUMMARY]


class Run:
    """One result in the making.

    Parameters
    ----------
    request : Request
    outputs : Outputs
    subject : Path, optional
        The one input that the result is of, where the request may name many.
    prefix : str, optional
        How the names of its files begin.

    Attributes
    ----------
    summary : dict
        What ``summary.json`` will hold.
    """

    def __init__(
        self, request: Request, outputs: Outputs, subject: Path | None = None, prefix: str = ""
    ) -> None:
        from gpuskin.backend import backend_for, devices_chosen

        self._started = time.perf_counter()
        self._subject, self._prefix = subject, prefix
        self.request, self.outputs = request, outputs
        # With a scheduler, the device that was asked for is the workers'.
        with devices_chosen() as choices:
            backend_for("cpu" if request.scheduler else request.device)
        settings = {**request.settings, "device": request.device, "report": request.report}
        inputs = [subject] if subject else request.inputs
        self.summary = new_summary(request.command, inputs, settings, choices[0].device)
        self.summary["device_reason"] = choices[0].reason

    def path(self, name: str) -> Path:
        """Return where to write the output `name`. It appears once the whole result is ready."""
        return self.outputs.path(self._prefix + name)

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
        # A run counts as the GPU's if any of it was.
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
                write_text(self.path(REPORT), page(self.summary))
        self.summary["seconds"] = round(time.perf_counter() - self._started, 3)
        write_json(self.path(SUMMARY), self.summary)
        return self.summary


@contextmanager
def one_result(request: Request, names: Sequence[str]) -> Iterator[Run]:
    """Yield the run of a command that makes one result of all its inputs, such as a model.

    `names` are the files that it will write. They appear when the block has ended without an error.
    """
    with holding(request):
        outputs = Outputs(request, request.out, request.inputs)
        outputs.check([*names, *closing_files(request)])
        tidy([request.out, *((request.out / name).parent for name in names)])
        try:
            yield Run(request, outputs)
            check_held(request.out)
            outputs.commit(Record(contents=outputs.contents()))
        finally:
            outputs.discard()
