"""``lesion clusters``: HDBSCAN on the blue matrix and, with labels, a test of the paper's rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin.backend import backend_for, libraries_used
from gpuskin.errors import InputError, UsageError
from gpuskin.io.output import write_csv
from gpuskin.io.photos import Photo, read_photo
from gpuskin.io.sheets import key
from gpuskin.io.tables import Labels, read_labels
from gpuskin.jobs.finding import find_items
from gpuskin.jobs.lesion_features import image_names
from gpuskin.jobs.lesion_segment import DECODED_SIDE
from gpuskin.jobs.run import RESULTS, Summary, blaming, log
from gpuskin.jobs.study import PHOTOS, Item, Job, Outcome, Spread, run_study
from gpuskin.learn import metrics
from gpuskin.learn.examples import Examples
from gpuskin.learn.model import listed
from gpuskin.learn.rules import try_rule
from gpuskin.learn.validation import make_examples
from gpuskin.lesion.clusters import SWEEP, BlueClusters, Reading, blue_clusters
from gpuskin.report.lesion_clusters import clusters_report

CHANNELS = ("red", "green", "blue")
TABLE = "clusters.csv"
# The class that clusters are meant to show, where `--positive` is not given.
USUAL_POSITIVES = ("malignant", "melanoma", "mel", "1", "true", "yes")


@dataclass(frozen=True)
class ClusterSettings:
    """The options of ``lesion clusters``. `plots` is how many images the report draws."""

    min_cluster_size: int = 10
    crop: float = Reading.crop
    matrix: int = Reading.matrix
    points: str = Reading.points
    labels: Path | None = None
    target: str | None = None
    positive: str | None = None
    group: str | None = None
    plots: int = 6
    device: str = "auto"
    report: bool = True

    @property
    def reading(self) -> Reading:
        """The crop and the matrix."""
        return Reading(self.crop, self.matrix, self.points)


def _read(item: Item, settings: ClusterSettings) -> Photo:
    return read_photo(item.path, DECODED_SIDE)


def _compute(item: Item, photo: Photo, settings: ClusterSettings) -> Outcome:
    sweep = SWEEP if settings.labels else ()
    with blaming(item.path), libraries_used() as used:
        found = blue_clusters(
            photo.pixels, settings.min_cluster_size, settings.reading, sweep, settings.device
        )
    figures = {
        "clusters": found.count,
        "noise_fraction": float((found.labels < 0).mean()),
        **{f"{name}_sd": sd for name, sd in zip(CHANNELS, found.channel_sds.tolist(), strict=True)},
    }
    libraries = ", ".join([backend_for(settings.device).libraries, *used])
    return Outcome(figures, {"sweep": found.sweep}, {"clusters": libraries})


CLUSTERS = Job("lesion clusters", PHOTOS, _read, _compute)


def _positive(labels: Labels, settings: ClusterSettings) -> str:
    classes = {key(name): name for name in sorted(set(labels.classes))}
    wanted = USUAL_POSITIVES if settings.positive is None else [key(settings.positive)]
    found = [classes[name] for name in wanted if name in classes]
    if len(found) != 1 or len(classes) < 2:
        raise InputError(
            f"{settings.labels}: has the classes {listed(list(classes.values()))}; name with"
            " --positive the one of them that clusters should tell from the others"
        )
    return found[0]


def _compare_channels(sds: np.ndarray, calls: Examples) -> Summary:
    comparison, positive = {}, calls.labels == 1
    for name, column in zip(CHANNELS, sds.T, strict=True):
        ranking = metrics.Ranking(column, positive)
        comparison[name] = {
            "mean_sd_positive": column[positive].mean(),
            "mean_sd_others": column[~positive].mean(),
            "auc": ranking.auc(),
            "auc_interval": metrics.interval(ranking.auc, calls.labels, calls.groups),
        }
    return comparison


def _test_rule(labels: Labels, sds: np.ndarray, counts: np.ndarray, positive: str) -> Summary:
    """Compare the channels, and score "clusters mean positive" on images that did not tune it."""
    sides = [positive if name == positive else f"not {positive}" for name in labels.classes]
    examples, classes = make_examples(counts, sides, labels.groups)
    is_positive = (examples.labels == classes.index(positive)).astype(int)
    calls = Examples(counts > 0, is_positive, examples.groups, 2)
    trial = try_rule(calls)
    return {
        "positive": positive,
        "channels": _compare_channels(sds, calls),
        "sweep": {
            "min_cluster_size": SWEEP,
            "choosing_half": trial.choosing,
            "scoring_half": trial.scoring,
            "mean_clusters_positive": counts[is_positive == 1].mean(axis=0),
            "mean_clusters_others": counts[is_positive == 0].mean(axis=0),
        },
        "chosen_min_cluster_size": SWEEP[trial.chosen],
        "balanced_accuracy": trial.scoring[trial.chosen],
        "balanced_accuracy_interval": trial.interval,
        "confusion": trial.confusion,
        "unlabelled": labels.unlabelled,
    }


def clusters_study(
    paths: Sequence[Path], out: Path, settings: ClusterSettings, spread: Spread | None = None
) -> Summary:
    """Write ``clusters.csv`` into `out`, with a row for each photograph in `paths`."""
    reading, table = settings.reading, settings.labels
    if table is None and (settings.target or settings.positive or settings.group):
        raise UsageError("--target, --positive and --group describe a table; give --labels")
    if table and table.resolve() in ((out / TABLE).resolve(), (out / RESULTS).resolve()):
        raise UsageError(f"{table}: is an input, and would be overwritten; choose another -o")
    items = find_items(PHOTOS, paths, out)
    if table:  # A fault in the table shows before the work, not after it.
        given = [item.name for item in items]
        _positive(read_labels(table, given, settings.target, settings.group), settings)
    study = run_study(CLUSTERS, paths, out, settings, spread, items=items)
    done, images = study.succeeded, image_names(study)
    header = ["image", "clusters", "noise_fraction", *(f"{name}_sd" for name in CHANNELS)]
    rows = [
        [image, *map(one.figures.get, header[1:])] for image, one in zip(images, done, strict=True)
    ]
    write_csv(study.run.path(TABLE), header, rows)
    figures: Summary = {"with_clusters": sum(one.figures["clusters"] > 0 for one in done)}
    compared = None
    if table and done:
        labels = read_labels(
            table, [one.item.name for one in done], settings.target, settings.group
        )
        if labels.unlabelled:
            log.warning("%s: has no label for %s", table, listed(labels.unlabelled))
        positive = _positive(labels, settings)
        sds = np.array([rows[row][3:] for row in labels.rows])
        counts = np.array([done[row].extras["sweep"] for row in labels.rows])
        with blaming(table):
            figures |= _test_rule(labels, sds, counts, positive)
        compared = sds, np.array(labels.classes) == positive

    def drawn(item: Item) -> BlueClusters:
        pixels = _read(item, settings).pixels
        return blue_clusters(pixels, settings.min_cluster_size, reading, device="cpu")

    def report(summary: Summary) -> str:
        shown = {one.item.name: drawn(one.item) for one in done[: settings.plots]}
        errors = [result.error for result in study.results if result.error]
        return clusters_report(shown, compared, errors, summary)

    return study.finish(figures, report)
