"""``gpuskin rcm``: the commands that take labelled stacks."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gpuskin.cli.options import Device, NoReport, OnDevice, Out, PixelSize, ZStep, show
from gpuskin.cli.rcm import FillGaps

app = typer.Typer()


class TakesManyTruths(TyperCommand):
    """Reads ``--truth A B`` as ``--truth A --truth B``, unless B is a folder."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:  # noqa: D102
        words: list[str] = []
        for word in args:
            if words[-2:-1] == ["--truth"] and not (word.startswith("-") or Path(word).is_dir()):
                words.append("--truth")
            words.append(word)
        return super().parse_args(ctx, words)


def _truth_option(text: str) -> Any:
    return typer.Option(
        metavar="FILE...", help=f"A depth map in µm or a label volume, as TIFF. {text}"
    )


Every = Annotated[
    int, typer.Option(min=1, metavar="N", help="The label volume holds only slices 0, N, 2N, ...")
]
Unregistered = Annotated[
    bool, typer.Option("--unregistered", help="The labels were painted on the raw slices.")
]


@app.command(cls=TakesManyTruths)
def train(
    stacks: Annotated[list[Path], typer.Argument(help="The labelled stacks.")],
    truth: Annotated[list[Path], _truth_option("One for each stack, in the same order.")],
    out: Out,
    pixel_size: PixelSize = None,
    z_step: ZStep = None,
    every: Every = 1,
    unregistered: Unregistered = False,
    fill_gaps: FillGaps = False,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Fit a model to labelled stacks, and score it on each one left out."""
    from gpuskin.jobs.rcm_training import TrainSettings, train_job

    settings = TrainSettings(
        every, unregistered, device.value, not no_report, pixel_size, z_step, fill_gaps
    )
    show(train_job(stacks, truth, out, settings), out, "trained_error_um", "untrained_error_um")


@app.command(cls=TakesManyTruths)
def evaluate(
    result: Annotated[Path, typer.Argument(help="The folder that `rcm dej` wrote.")],
    truth: Annotated[list[Path], _truth_option("Two are also compared with each other.")],
    out: Out,
    stack: Annotated[Path | None, typer.Option(help="The stack, if it has moved since.")] = None,
    every: Every = 1,
    unregistered: Unregistered = False,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Score a result against an expert's junction."""
    from gpuskin.jobs.rcm_truth import TruthSettings, evaluate_job

    settings = TruthSettings(every, unregistered, device.value, not no_report)
    summary = evaluate_job(result, truth, stack, out, settings)
    between = {f"experts_{key}": value for key, value in summary.get("agreement", {}).items()}
    keys = "mean_error_um", "sd_error_um", "bias_um", "answered", "misclassified"
    show(summary | between, out, *keys, *between)
