"""``doctor``: what this machine can run, and how quickly."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.base import switch

if TYPE_CHECKING:
    from gpuskin.backend.timings import Timings


@dataclass(frozen=True, kw_only=True)
class Doctor:
    """Show the devices and libraries found, and check the GPU against the CPU."""

    name = "doctor"

    speed: Annotated[
        bool,
        switch("--speed", "Also time each device, and keep the times for --device auto."),
    ] = False
    as_json: Annotated[bool, switch("--json", "Print JSON.")] = False

    def main(self) -> None:
        from gpuskin import trials
        from gpuskin.backend.timings import timings_path
        from gpuskin.selfcheck import diagnose

        # This uses the GPU from a child process. In Exclusive Process mode that must come before
        # `diagnose` takes the GPU.
        cuda_start = trials.cuda_start_seconds() if self.speed else None
        found = diagnose()
        lines, failed = _lines(found), found["self_check"] and not found["self_check"]["passed"]
        timings = None
        if self.speed and not failed:  # `auto` must not learn to prefer a GPU that is wrong.
            timings, titles = trials.measure(cuda_start)
            found["speed"] = timings.to_dict()
            lines += ["", *_table(timings, titles)]
        typer.echo(json.dumps(found, indent=2) if self.as_json else "\n".join(lines))
        if timings:
            trials.keep(timings)
            typer.echo(f"Wrote {timings_path()}", err=True)
        if failed:
            raise typer.Exit(1)


def _lines(found: dict) -> list[str]:
    verdict = "not run, as there is no GPU to compare with the CPU"
    if check := found["self_check"]:
        verdict = (
            f"{'passed' if check['passed'] else 'FAILED'}; GPU minus CPU is {check['differences']}"
        )
    cpu = found["cpu"]
    return [
        f"gpuskin {found['version']}, Python {found['python']}",
        f"CPU: {cpu['name']}, {cpu['threads']} threads, {cpu['free_gb']} GB free",
        f"GPU: {found['gpu']['state']}: {found['gpu']['detail']}",
        *(
            f"  {index}: {card['name']}, {card['gb']} GB"
            + card["exclusive"] * ", Exclusive Process"
            for index, card in enumerate(found["gpu"]["visible"])
        ),
        *(
            f"  {name:14} {version or 'not installed'}"
            for name, version in found["libraries"].items()
        ),
        *(
            f"{name} is installed but unusable: {cause}"
            for name, cause in found["unusable"].items()
        ),
        *(f"Stage {stage}: {libraries}" for stage, libraries in found["stages"].items()),
        f"Self-check: {verdict}",
    ]


def _table(timings: Timings, titles: dict[str, str]) -> list[str]:
    """Return the timings as a Markdown table, which also reads well in a terminal."""
    rows = [["Milliseconds", "CPU, 1 thread", f"CPU, all {timings.threads}", "GPU", "Quicker"]]
    for name, timing in timings.trials.items():
        times = timing.one_thread, timing.all_threads, timing.gpu
        quicker = "GPU" if timing.gpu and timing.gpu < timing.all_threads else "CPU"
        rows.append([titles[name], *map(_milliseconds, times), quicker])
    if timings.cuda_start:
        rows.append(["Starting CUDA", "-", "-", _milliseconds(timings.cuda_start), "-"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return [
        f"| {' | '.join([title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])} |"
        for title, *cells in rows
    ]


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{1000 * seconds:.1f}"
