"""``lesion evaluate``: masks against true masks."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.base import Command
from gpuskin.errors import InputError, UsageError, blaming
from gpuskin.report.page import render
from gpuskin.study import Item, Job, Outcome, Run, Summary, log

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.study.runner import Study

SCORES = ("jaccard", "dice", "border_error")
WORST_SHOWN = 24


@dataclass(frozen=True, kw_only=True)
class Evaluate(Command):
    """Score masks against true masks: Jaccard, Dice and border error."""

    name = "lesion evaluate"
    shown = ("unscored_truths", "mean_jaccard", "mean_dice", "mean_border_error")

    masks: Annotated[Path, typer.Argument(help="A mask, or a folder of them.")]
    truth: Annotated[Path, typer.Option(metavar="FOLDER", help="The true masks.")]
    images: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Photographs to show the worst cases on.")
    ] = None

    @property
    def inputs(self) -> Sequence[Path]:
        return [self.masks]

    def run(self) -> Summary:
        from gpuskin.io.naming import TRUE_MASKS, Companions
        from gpuskin.study.finding import MASKS, only_masks

        if self.out.resolve() in self.request().protected:
            raise UsageError(f"{self.out}: is an input, which is never changed; choose another -o")
        with self.study(Job(inputs=MASKS, read=_read, compute=_score, ignores=["images"])) as study:
            truths = Companions(self.truth, {one.name: one.path for one in study.items}, TRUE_MASKS)
            study.process(lambda item: {"truth": truths.of(item.name)})
            figures: Summary = {"device": "cpu"}
            for name in SCORES:
                scores = (result.figures[name] for result in study.succeeded)
                values = [score for score in scores if score is not None]
                figures[f"mean_{name}"] = statistics.fmean(values) if values else None
                figures[f"median_{name}"] = statistics.median(values) if values else None
            # An image that a method failed on has no mask, and leaving it out flatters the mean.
            figures["unscored_truths"] = sum(
                path.resolve() not in truths.used for path in only_masks(truths.files)
            )
            return study.finish(figures, partial(page, study, self.images))


def _read(item: Item) -> tuple[np.ndarray, np.ndarray]:
    from gpuskin.io.photos import read_mask

    return read_mask(item.path), read_mask(item.companions["truth"])


def _score(run: Run, item: Item, masks: tuple[np.ndarray, np.ndarray]) -> Outcome:
    from gpuskin.lesion import score_mask

    with run.stage("score", "numpy"), blaming(item.path):
        scores = score_mask(*masks)
    return Outcome({name: getattr(scores, name) for name in SCORES})


def page(study: Study, images: Path | None, summary: Summary) -> str:
    """Return the scores' histogram, and the worst masks on their photographs in `images`."""
    from gpuskin.io.naming import PHOTOGRAPHS, Companions
    from gpuskin.io.photos import read_photo
    from gpuskin.lesion.quality import FAILED_BELOW
    from gpuskin.report import lesion_figures as draw

    masks, tiles = {item.name: item.path for item in study.items}, []
    photographs = images and Companions(images, masks, PHOTOGRAPHS)
    for result in sorted(study.readable, key=lambda one: one.figures["jaccard"])[:WORST_SHOWN]:
        item, scores, photo = result.item, result.figures, None
        try:
            if photographs:
                photo = read_photo(photographs.of(item.name), draw.THUMBNAIL_SIDE).pixels
        except InputError as error:  # The scores do not depend on it.
            log.warning("%s", error)
        caption = f"Jaccard {scores['jaccard']:.2f}"
        if scores["border_error"] is not None:
            caption += f", border error {scores['border_error']:.2f}"
        picture = draw.outline_picture(photo, *_read(item))
        tiles.append(draw.Tile(item.name, picture, caption, scores["jaccard"] < FAILED_BELOW))
    jaccards = [result.figures["jaccard"] for result in study.succeeded]
    return render(
        "lesion/evaluate.html",
        title=f"{len(jaccards):,} mask{'s' * (len(jaccards) != 1)} against the truth",
        summary=summary,
        tiles=tiles,
        errors=study.errors,
        histogram=draw.jaccard_histogram(jaccards) if len(jaccards) > 1 else None,
    )
