"""What all commands share. A command is a frozen dataclass, and each field is an option."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, get_args

import typer

from gpuskin.choices import Device, HandWork
from gpuskin.commands.settings import STORED
from gpuskin.errors import printable
from gpuskin.study import Job, Request, Run, Summary
from gpuskin.study.items import REPORT
from gpuskin.study.run import one_result

if TYPE_CHECKING:
    from gpuskin.study.runner import Study


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("must be a positive length in µm")
    return value


def _levels(text: str | None) -> str | None:
    names = [name.strip().casefold() for name in (text or "").split("/") if name.strip() != "-"]
    distinct = names and all(names) and len(set(names)) == len(names)
    if text is not None and (not distinct or any(mark in text for mark in "\\,;")):
        raise typer.BadParameter("must be different names with / between, such as subject/visit")
    return text


def _hand_work(kinds: list[str] | None) -> list[str] | None:
    if not set(kinds or ()) <= set(get_args(HandWork)):
        raise typer.BadParameter(f"must be one of {', '.join(get_args(HandWork))}")
    return kinds


def _workers(value: str) -> str:
    if value != "auto" and not (value.isdecimal() and int(value) > 0):
        raise typer.BadParameter("must be auto, or a whole number from 1")
    return value


def length_option(text: str) -> Any:
    """Return an option that takes a length in µm."""
    return typer.Option(metavar="UM", callback=_positive, help=text)


def switch(name: str, text: str) -> Any:
    """Return an option that takes no value. It is false unless it is given."""
    return typer.Option(name, help=text)


def off_switch(name: str, text: str) -> Any:
    """Return an option that takes no value. It is true unless it is given."""
    return typer.Option(f" /{name}", help=text, show_default=False)


Out = Annotated[Path, typer.Option("--out", "-o", metavar="OUT", help="Folder for the results.")]
PixelSize = Annotated[float | None, length_option("Pixel size in µm; overrides the file's.")]


@dataclass(frozen=True, kw_only=True)
class Command:
    """A command that writes into a folder. A subclass's docstring is its help.

    Attributes
    ----------
    name : str
        Such as ``rcm dej``.
    shown : tuple of str
        The keys of the summary that are printed.
    """

    name: ClassVar[str]
    shown: ClassVar[tuple[str, ...]] = ()

    out: Out
    device: Annotated[
        Device,
        typer.Option(help="Where to compute. auto takes a GPU where that is quicker."),
    ] = "auto"
    report: Annotated[bool, off_switch("--no-report", "Do not write report.html.")] = True
    overwrite: Annotated[
        bool,
        switch("--overwrite", "Replace files that were edited, or that are not this result's."),
    ] = False

    @property
    def inputs(self) -> Sequence[Path]:
        """The paths that the results belong to. Replacing another input's needs --overwrite."""
        return ()

    def run(self) -> Summary:
        """Do the work, and return the summary."""
        raise NotImplementedError

    def request(self) -> Request:
        """Return the options as the runner takes them."""
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        files = [
            value for name, value in options.items() if isinstance(value, Path) and name != "out"
        ]
        levels = options.get("levels")
        return Request(
            command=self.name,
            inputs=self.inputs,
            out=self.out,
            settings={name: options[name] for name in STORED[self.name]},
            protected=frozenset(path.resolve() for path in (*self.inputs, *files)),
            device=self.device,
            report=self.report,
            overwrite=self.overwrite,
            sheet=options.get("sheet"),
            levels=[name.strip() for name in levels.split("/")] if levels else (),
            corrections=options.get("corrections"),
            marks_unit=options.get("marks_unit"),
            forget=options.get("forget") or (),
            workers=None if options.get("workers", "auto") == "auto" else int(options["workers"]),
            scheduler=options.get("scheduler"),
        )

    def result(self, *names: str) -> AbstractContextManager[Run]:
        """Begin one result of all the inputs, such as a model, with the files `names`."""
        return one_result(self.request(), names)

    def study(self, job: Job) -> AbstractContextManager[Study]:
        """Begin a result for each input."""
        from gpuskin.study.runner import open_study

        return open_study(self.request(), job)

    def printed(self, summary: Summary) -> Summary:
        """Return the figures for standard output."""
        return {key: summary.get(key) for key in self.shown}

    def main(self) -> None:
        """Run, print the main figures, and say where the rest is. Exit with 1 on a failure."""
        summary = self.run()
        states = "succeeded", "no_junction", "failed", "stale", "excluded"
        counts = {key: summary.get(key) for key in states}
        counts["skipped"] = summary.get("skipped") or None
        counts["passed_over"] = len(summary.get("passed_over", ())) or None
        for key, value in (counts | self.printed(summary)).items():
            if value is not None:
                text = f"{value:.4g}" if isinstance(value, float) else value
                typer.echo(printable(f"{key}: {text}"))
        written = self.out / REPORT if self.report else self.out
        typer.echo(printable(f"Wrote {written} ({summary['seconds']:.1f} s)"), err=True)
        if summary.get("failed", 0) > summary.get("failed_earlier", 0):
            raise typer.Exit(1)


@dataclass(frozen=True, kw_only=True)
class StudyCommand(Command):
    """A command that takes any number of inputs, and can spread them over workers."""

    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Inputs, or folders that hold them.")
    ]
    sheet: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A table of each input's pixel_size, z_step, exclude, and columns to carry along."
            " Later runs remember it.",
        ),
    ] = None
    levels: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            callback=_levels,
            help="Turn the levels of the study's folders into columns, such as subject/visit/site.",
        ),
    ] = None
    forget: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            callback=_hand_work,
            help="Drop the remembered sheet or levels, or these inputs' marks, region or"
            " corrections.",
        ),
    ] = None
    workers: Annotated[
        str,
        typer.Option(
            metavar="N|auto",
            callback=_workers,
            help="Spread the inputs over N processes. auto uses several if that is quicker.",
        ),
    ] = "auto"
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Spread the inputs over this Dask cluster."),
    ] = None

    @property
    def inputs(self) -> Sequence[Path]:
        """The paths that were given."""
        return self.paths
