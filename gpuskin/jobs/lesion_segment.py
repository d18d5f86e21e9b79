"""``lesion segment``: photographs to masks."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin.backend import backend_for, libraries_used
from gpuskin.io.photos import Photo, read_photo, write_mask
from gpuskin.jobs.run import Summary, blaming
from gpuskin.jobs.study import PHOTOS, Item, Job, Outcome, Result, Spread, run_study
from gpuskin.lesion import segment_lesion
from gpuskin.report.lesion_segment import Tile, outline_picture, segmentation_report

# Four times the working size, so that a JPEG decoded at this size gives the whole one's mask.
DECODED_SIDE = 1000
# The ISIC challenges count a mask as a failure under this Jaccard index.
CHECK_BELOW = 0.65
GALLERY_SIZE = 400


@dataclass(frozen=True)
class SegmentSettings:
    """The options of ``lesion segment``."""

    method: str = "learned"
    device: str = "auto"
    report: bool = True


def _read(item: Item, settings: SegmentSettings) -> Photo:
    return read_photo(item.path, DECODED_SIDE)


def _compute(item: Item, photo: Photo, settings: SegmentSettings) -> Outcome:
    with blaming(item.path), libraries_used() as used:
        found = segment_lesion(photo.pixels, settings.method, settings.device, photo.shape)
    write_mask(item.output("_segmentation.png"), found.mask)
    area = np.count_nonzero(found.mask)
    return Outcome(
        figures={
            "quality": found.quality,
            "area_px": area,
            "area_fraction": area / found.mask.size,
        },
        extras={"picture": outline_picture(photo.pixels, found.mask)} if settings.report else {},
        libraries={"segment": ", ".join([backend_for(settings.device).libraries, *used])},
    )


SEGMENT = Job("lesion segment", PHOTOS, _read, _compute)


def _tile(result: Result) -> Tile:
    quality = result.figures["quality"]
    caption = f"quality {quality:.2f}" if result.figures["area_px"] else "no lesion found"
    return Tile(result.item.name, result.extras["picture"], caption, quality < CHECK_BELOW)


def segment_study(
    paths: Sequence[Path], out: Path, settings: SegmentSettings, spread: Spread | None = None
) -> Summary:
    """Write a mask into `out` for each photograph in `paths`, and a gallery of their outlines."""
    study = run_study(SEGMENT, paths, out, settings, spread)
    done = sorted(study.succeeded, key=lambda result: result.figures["quality"])
    qualities = [result.figures["quality"] for result in done]
    figures = {
        "mean_quality": statistics.fmean(qualities) if done else None,
        "to_check": sum(quality < CHECK_BELOW for quality in qualities),
        "no_lesion": sum(result.figures["area_px"] == 0 for result in done),
    }

    def gallery(summary: Summary) -> str:
        errors = [result.error for result in study.results if result.error]
        tiles = [_tile(result) for result in done[:GALLERY_SIZE]]
        return segmentation_report(tiles, errors, CHECK_BELOW, summary)

    return study.finish(figures, gallery)
