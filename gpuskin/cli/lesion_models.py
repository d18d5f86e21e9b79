"""``gpuskin lesion``: features and models."""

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
    length_option,
    show,
    show_study,
)

app = typer.Typer()


class Method(StrEnum):
    """The values of ``--method``."""

    kernel = "kernel"
    stepwise = "stepwise"
    bayes = "bayes"


class Criterion(StrEnum):
    """The values of ``--select-by``."""

    accuracy = "accuracy"
    cost = "cost"


class Points(StrEnum):
    """The values of ``--points``."""

    rows = "rows"
    columns = "columns"
    pixels = "pixels"


Masks = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Your masks. Without them, gpuskin segments.")
]
Depth = Annotated[Path | None, typer.Option(metavar="FOLDER", help="A depth map for each image.")]
Scale = Annotated[float | None, length_option("Pixel size in µm. It adds the features in mm.")]
Group = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Patient or lesion, to keep on one side of every test."),
]
LABELS = typer.Option(metavar="CSV", help="A CSV or xlsx table whose first column names the image.")
TARGET = typer.Option(metavar="COLUMN", help="The column of diagnoses.")


@app.command()
def features(
    paths: Paths,
    out: Out,
    masks: Masks = None,
    depth: Depth = None,
    pixel_size: Scale = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Measure each lesion's shape, colour, texture and surface."""
    from gpuskin.jobs.lesion_features import FeatureSettings, features_study
    from gpuskin.jobs.study import Spread

    settings = FeatureSettings(masks, depth, pixel_size, device.value, not no_report)
    summary = features_study(paths, out, settings, Spread(workers, scheduler))
    show_study(summary, out, "features", "device")


@app.command()
def clusters(
    paths: Paths,
    out: Out,
    min_cluster_size: Annotated[int, typer.Option(min=2, metavar="N", help="HDBSCAN's.")] = 10,
    crop: Annotated[
        float, typer.Option(metavar="SHARE", help="The central square, over the shorter side.")
    ] = 0.5,
    matrix: Annotated[int, typer.Option(metavar="N", help="The square is brought to N×N.")] = 64,
    points: Annotated[Points, typer.Option(help="What is clustered.")] = Points.rows,
    labels: Annotated[Path | None, LABELS] = None,
    target: Annotated[str | None, TARGET] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="CLASS", help="The class that clusters should show.")
    ] = None,
    group: Group = None,
    plots: Annotated[int, typer.Option(min=0, metavar="N", help="Images to draw.")] = 6,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Cluster the blue channel with HDBSCAN. With labels, test whether that tells anything."""
    from gpuskin.jobs.lesion_clusters import ClusterSettings, clusters_study
    from gpuskin.jobs.study import Spread

    settings = ClusterSettings(
        min_cluster_size=min_cluster_size,
        crop=crop,
        matrix=matrix,
        points=points.value,
        labels=labels,
        target=target,
        positive=positive,
        group=group,
        plots=plots,
        device=device.value,
        report=not no_report,
    )
    summary = clusters_study(paths, out, settings, Spread(workers, scheduler))
    show_study(summary, out, "with_clusters", "chosen_min_cluster_size", "balanced_accuracy")


@app.command()
def train(
    features: Annotated[Path, typer.Argument(help="The table that `lesion features` wrote.")],
    labels: Annotated[Path, LABELS],
    target: Annotated[str, TARGET],
    out: Out,
    group: Group = None,
    method: Annotated[
        Method, typer.Option(help="Kernel regression, Dolonius's regression or McDonagh's Bayes.")
    ] = Method.kernel,
    loss: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV", help="The cost of each decision (column) for each truth (row)."
        ),
    ] = None,
    select_by: Annotated[
        Criterion | None,
        typer.Option(help="What bayes chooses features by: the cost, if --loss is given."),
    ] = None,
    folds: Annotated[int, typer.Option(min=2, max=100, help="Of the cross-validation.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same folds.")] = 0,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Fit a classifier for research, and cross-validate it."""
    from gpuskin.jobs.lesion_train import TrainSettings, train_job

    settings = TrainSettings(
        labels=labels,
        target=target,
        group=group,
        method=method.value,
        loss=loss,
        select_by=select_by and select_by.value,
        folds=folds,
        seed=seed,
        device=device.value,
        report=not no_report,
    )
    summary = train_job(features, out, settings)
    cost = ["cost"] if loss else []
    show(summary, out, "method", "images", "auc", "balanced_accuracy", *cost, "auc_without_depth")


@app.command()
def classify(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Images, folders or one features.csv.")
    ],
    model: Annotated[Path, typer.Option(metavar="FILE", help="From `lesion train`.")],
    out: Out,
    masks: Masks = None,
    depth: Depth = None,
    pixel_size: Scale = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Give each lesion's probabilities and a decision. For research, not diagnosis."""
    from gpuskin.jobs.lesion_classify import ClassifySettings, classify_job
    from gpuskin.jobs.study import Spread

    settings = ClassifySettings(masks, depth, pixel_size, device.value, not no_report, model)
    show_study(classify_job(paths, out, settings, Spread(workers, scheduler)), out, "method")
