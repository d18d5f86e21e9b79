"""What every job shares: its output folder, its timings and its summary."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpuskin import __version__
from gpuskin.backend import backend_for
from gpuskin.errors import InputError, OutputError, UsageError
from gpuskin.io.output import plain, remove_partial_files, write_json, write_text

SUMMARY_FORMAT = 1
SUMMARY, REPORT, RESULTS = "summary.json", "report.html", "results.csv"
FILE_LIBRARIES = "tifffile, pillow, imagecodecs, pydicom"
Summary = dict[str, Any]
log = logging.getLogger("gpuskin")


class Run:
    """One job's progress. ``summary.json`` is written last, so it marks a complete result.

    Parameters
    ----------
    command : str
    out : Path
        The output folder.
    settings : dataclass
        With the fields ``device`` and ``report``.
    inputs : sequence of Path
        Files and folders that must not be written to.
    device : str, optional
        This process's device, where ``settings.device`` is meant for workers elsewhere.

    Attributes
    ----------
    written : list of Path
        The outputs so far.
    """

    def __init__(
        self,
        command: str,
        out: Path,
        settings: Any,
        inputs: Sequence[Path] = (),
        device: str | None = None,
    ) -> None:
        self._started = time.perf_counter()
        self.out, self.settings = out, settings
        self.backend = backend_for(device or settings.device)
        self._inputs = {path.resolve() for path in inputs}
        if out.resolve() in self._inputs:
            raise UsageError(f"{out}: is an input, and inputs are never changed; choose another -o")
        if out.exists() and not out.is_dir():
            raise OutputError(f"{out}: is a file, but -o names a folder")
        self.written: list[Path] = []
        self.summary: Summary = {
            "format_version": SUMMARY_FORMAT,
            "version": __version__,
            "command": command,
            "inputs": list(inputs),
            "settings": asdict(settings),
            "device": self.backend.device,
            "libraries": {},
            "stage_seconds": {},
        }

    @contextmanager
    def stage(self, name: str, libraries: str | None = None) -> Iterator[None]:
        """Time a stage, and note the libraries that ran it: by default, the device's."""
        started = time.perf_counter()
        self.summary["libraries"][name] = libraries or self.backend.libraries
        yield
        self.summary["stage_seconds"][name] = round(time.perf_counter() - started, 3)

    def add_stage(self, name: str, libraries: str, seconds: float) -> None:
        """Count a stage that ran before this run began, such as reading ahead."""
        self._started -= seconds
        self.summary["libraries"][name] = libraries
        self.summary["stage_seconds"][name] = round(seconds, 3)

    def path(self, name: str) -> Path:
        """Return where to write the output `name`. An earlier result stops counting as whole."""
        path = self.out / name
        if path.resolve() in self._inputs:
            raise UsageError(f"{path}: is an input, and would be overwritten; choose another -o")
        if not self.written:
            remove_partial_files(self.out)
            for stale in (self.out / SUMMARY, self.out / REPORT):
                try:
                    stale.unlink(missing_ok=True)
                except OSError as error:
                    raise OutputError(f"{stale}: {error.strerror}; choose another -o") from error
        self.written.append(path)
        return path

    def finish(self, figures: Summary, report: Callable[[Summary], str]) -> Summary:
        """Write the page that `report` makes from the summary, if wanted, and then the summary."""
        self.summary = plain(self.summary | figures)
        if self.settings.report:
            with self.stage("report", "jinja2"):
                write_text(self.path(REPORT), report(self.summary))
        self.summary["seconds"] = round(time.perf_counter() - self._started, 3)
        write_json(self.path(SUMMARY), self.summary)
        return self.summary


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Name `path` in a method's complaint about its array, since methods know no files."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
