"""``lesion segment``: photographs to masks."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.choices import SegmentMethod
from gpuskin.commands.base import StudyCommand
from gpuskin.errors import blaming
from gpuskin.study import Item, Job, Outcome, Run, Summary

if TYPE_CHECKING:
    from gpuskin.io.photos import Photo
    from gpuskin.lesion import Segmentation

MASK_ENDING = "_segmentation.png"
# Four times the working size, so that a JPEG decoded at this size gives the same mask as in full.
DECODED_SIDE = 1000


def read(item: Item) -> Photo:
    """Read an item's photograph, at no more than the size that the methods need."""
    from gpuskin.io.photos import read_photo

    return read_photo(item.path, DECODED_SIDE)


def warn_of(run: Run, found: Segmentation) -> None:
    """Say why a mask may be of the wrong object, if there is any sign of that."""
    if found.doubts:
        run.warn(f"the mask may not be of the lesion: {'; '.join(found.doubts)}")


@dataclass(frozen=True, kw_only=True)
class Segment(StudyCommand):
    """Outline the lesion in each photograph."""

    name = "lesion segment"
    shown = ("mean_quality", "to_check", "no_lesion", "device")

    method: Annotated[
        SegmentMethod,
        typer.Option(help="A fitted network, Zhou's clustering or Dolonius's threshold."),
    ] = "learned"

    def run(self) -> Summary:
        from gpuskin.lesion.quality import CHECK_BELOW
        from gpuskin.study.finding import PHOTOS

        job = Job(inputs=PHOTOS, read=read, compute=self._segment, outputs=[MASK_ENDING])
        with self.study(job) as study:
            study.process()
            qualities = [result.figures["quality"] for result in study.succeeded]
            figures = {
                "mean_quality": statistics.fmean(qualities) if qualities else None,
                "to_check": sum(quality < CHECK_BELOW for quality in qualities),
                "no_lesion": sum(result.figures["area_px"] == 0 for result in study.succeeded),
            }
            return study.finish(figures, partial(study.review, template="lesion/segment.html"))

    def _segment(self, run: Run, item: Item, photo: Photo) -> Outcome:
        import numpy as np

        from gpuskin.io.photos import write_mask
        from gpuskin.lesion import segment_lesion
        from gpuskin.report.lesion_figures import outline_thumbnail

        with run.stage("segment"), blaming(item.path):
            found = segment_lesion(photo.pixels, self.method, self.device, photo.shape)
        warn_of(run, found)
        write_mask(run.path(MASK_ENDING), found.mask)
        area = np.count_nonzero(found.mask)
        figures = {"quality": found.quality, "area_px": area}
        return Outcome(
            figures | {"area_fraction": area / found.mask.size, "to_check": int(found.doubtful)},
            {"thumbnails": [outline_thumbnail(photo.pixels, found.mask, photo.shape)]}
            if self.report
            else {},
        )
