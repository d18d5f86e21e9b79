"""``lesion clusters``: HDBSCAN on the blue matrix and, with labels, a test of the paper's rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.choices import Points
from gpuskin.commands.base import StudyCommand
from gpuskin.commands.lesion import segment
from gpuskin.commands.lesion.options import LABELS, TARGET, Group
from gpuskin.errors import InputError, UsageError, blaming, listed
from gpuskin.report.page import render
from gpuskin.study import Item, Job, Outcome, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.cohort.labels import Labels
    from gpuskin.io.photos import Photo
    from gpuskin.lesion.clusters import Reading
    from gpuskin.study.runner import Study

TABLE = "clusters.csv"
SDS = ("red_sd", "green_sd", "blue_sd")
COLUMNS = ("clusters", "noise_fraction", *SDS)


@dataclass(frozen=True, kw_only=True)
class Clusters(StudyCommand):
    """Cluster the blue channel with HDBSCAN. With labels, test whether that tells anything."""

    name = "lesion clusters"
    shown = ("with_clusters", "chosen_min_cluster_size", "balanced_accuracy", "grouped_by")

    min_cluster_size: Annotated[
        int,
        typer.Option(
            min=2, metavar="N", help="The fewest points that HDBSCAN takes for a cluster."
        ),
    ] = 10
    crop: Annotated[
        float, typer.Option(metavar="SHARE", help="Central square's side / the shorter side.")
    ] = 0.5
    matrix: Annotated[int, typer.Option(metavar="N", help="Resample the square to N×N.")] = 64
    points: Annotated[Points, typer.Option(help="What is clustered.")] = "rows"
    labels: Annotated[Path | None, LABELS] = None
    target: Annotated[list[str] | None, TARGET] = None
    positive: Annotated[
        str | None, typer.Option(metavar="CLASS", help="The class that clusters should show.")
    ] = None
    group: Group = None
    plots: Annotated[int, typer.Option(min=0, metavar="N", help="Images to draw.")] = 6

    def run(self) -> Summary:
        from gpuskin.lesion.clusters import Reading
        from gpuskin.study.finding import PHOTOS

        reading = Reading(self.crop, self.matrix, self.points)
        if self.labels is None and (self.target or self.positive or self.group):
            raise UsageError("--target, --positive and --group describe a table; give --labels")
        job = Job(
            inputs=PHOTOS,
            read=segment.read,
            compute=partial(self._cluster, reading),
            tables=[TABLE],
            ignores=["target", "positive", "group", "plots"],
        )
        with self.study(job) as study:
            if self.labels:  # A fault in the table shows before the work, not after it.
                self._read_labels(study.run, self.labels, study.items)
            study.process()
            done = study.succeeded
            named = zip(study.image_names(), done, strict=True)
            rows = ([image, *map(result.figures.get, COLUMNS)] for image, result in named)
            study.write_table(TABLE, ["image", *COLUMNS], rows)
            figures: Summary = {"with_clusters": sum(one.figures["clusters"] > 0 for one in done)}
            compared = None
            if self.labels and study.readable:
                scores, compared = self._score_rule(study, self.labels)
                figures |= scores
            return study.finish(figures, partial(self._page, study, reading, compared))

    def _cluster(self, reading: Reading, run: Run, item: Item, photo: Photo) -> Outcome:
        from gpuskin.lesion.clusters import SWEEP, blue_clusters

        sweep = SWEEP if self.labels else ()
        with run.stage("clusters"), blaming(item.path):
            found = blue_clusters(photo.pixels, self.min_cluster_size, reading, sweep, self.device)
        values = found.count, (found.labels < 0).mean(), *found.channel_sds
        return Outcome(dict(zip(COLUMNS, values, strict=True)), {"sweep": found.sweep})

    def _read_labels(self, run: Run, table: Path, items: Sequence[Item]) -> tuple[Labels, str]:
        """Return the labels of `items`, and the class that counts as positive."""
        from gpuskin.cohort.grouping import find_groups
        from gpuskin.cohort.labels import read_labels
        from gpuskin.cohort.scoring import named_positive
        from gpuskin.commands.lesion.labelled import sheet_columns

        with run.reading("csv, openpyxl"):
            labels = read_labels(table, [item.name for item in items], self.target or ())
            find_groups(labels, self.group, more=sheet_columns(items, labels))
        classes = sorted(set(labels.classes))
        if (positive := named_positive(classes, self.positive)) is None or len(classes) < 2:
            raise InputError(
                f"{table}: has the classes {listed(classes)}; name with"
                " --positive the one of them that clusters should tell from the others"
            )
        return labels, positive

    def _score_rule(
        self, study: Study, table: Path
    ) -> tuple[Summary, tuple[np.ndarray, np.ndarray]]:
        """Return the rule's figures; and the labelled images' SDs, with which are positive."""
        import numpy as np

        from gpuskin.commands.lesion.labelled import grouped, sheet_columns
        from gpuskin.lesion.cluster_rule import score_rule

        swept = [result for result in study.succeeded if result.outcome.extras["sweep"]]
        items = [result.item for result in swept]
        labels, positive = self._read_labels(study.run, table, items)
        grouping = grouped(study.run, labels, self.group, sheet_columns(items, labels))
        sds = np.array([[swept[row].figures[name] for name in SDS] for row in labels.rows])
        counts = np.array([swept[row].outcome.extras["sweep"] for row in labels.rows])
        with blaming(grouping.subject(table)):
            scores = score_rule(sds, counts, labels.classes, grouping.groups, positive)
        figures = scores | grouping.figures | {"unlabelled": labels.unlabelled}
        return figures, (sds, np.array(labels.classes) == positive)

    def _page(
        self,
        study: Study,
        reading: Reading,
        compared: tuple[np.ndarray, np.ndarray] | None,
        summary: Summary,
    ) -> str:
        from gpuskin.cohort.scoring import class_names
        from gpuskin.lesion import blue_clusters
        from gpuskin.report.cluster_figures import image_figure, labelled_figure

        done, images, target = study.succeeded, [], next(iter(self.target or ()), None)
        for result in study.readable[: self.plots]:
            pixels = segment.read(result.item).pixels
            found = blue_clusters(pixels, self.min_cluster_size, reading, device="cpu")
            images.append((result.item.name, found, image_figure(found)))
        return render(
            "lesion/clusters.html",
            title=done[0].item.name if len(done) == 1 else f"{len(done):,} images",
            summary=summary,
            errors=study.errors,
            positive=compared
            and class_names([summary["positive"], "0"], target)[summary["positive"]],
            images=images,
            labelled=None if compared is None else labelled_figure(*compared, summary),
        )
