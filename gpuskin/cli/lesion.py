"""``gpuskin lesion``: segmentation."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpuskin.cli.options import (
    Device,
    NoReport,
    OnDevice,
    Out,
    Paths,
    Scheduler,
    Workers,
    show_study,
)

app = typer.Typer(help="Dermoscopy images.", no_args_is_help=True)


class Method(StrEnum):
    """The values of ``--method``."""

    learned = "learned"
    polar = "polar"
    threshold = "threshold"


@app.command()
def segment(
    paths: Paths,
    out: Out,
    method: Annotated[
        Method, typer.Option(help="A fitted network, Zhou's clustering or Dolonius's threshold.")
    ] = Method.learned,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Outline the lesion in each photograph."""
    from gpuskin.jobs.lesion_segment import SegmentSettings, segment_study
    from gpuskin.jobs.study import Spread

    settings = SegmentSettings(method.value, device.value, not no_report)
    summary = segment_study(paths, out, settings, Spread(workers, scheduler))
    show_study(summary, out, "mean_quality", "to_check", "no_lesion", "device")


@app.command()
def evaluate(
    masks: Annotated[Path, typer.Argument(help="A mask, or a folder of them.")],
    truth: Annotated[Path, typer.Option(metavar="FOLDER", help="The true masks.")],
    out: Out,
    images: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Photographs to show the worst cases on.")
    ] = None,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Score masks against true masks: Jaccard, Dice and border error."""
    from gpuskin.jobs.lesion_segment_scores import EvaluateSettings, evaluate_study

    summary = evaluate_study(
        masks, out, EvaluateSettings(truth, images, device.value, not no_report)
    )
    show_study(summary, out, "unscored_truths", "mean_jaccard", "mean_dice", "mean_border_error")
