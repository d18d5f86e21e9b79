"""``lesion evaluate``: masks against true masks."""

import statistics
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from gpuskin.errors import InputError, UsageError
from gpuskin.io.files import image_files
from gpuskin.io.photos import (
    MaskFolder,
    image_stem,
    images_below,
    is_mask_name,
    read_mask,
    read_photo,
)
from gpuskin.jobs.items import Inputs
from gpuskin.jobs.lesion_segment import CHECK_BELOW
from gpuskin.jobs.run import Summary, blaming, log
from gpuskin.jobs.study import Item, Job, Outcome, Result, run_study
from gpuskin.lesion.scores import score_mask
from gpuskin.report.lesion_segment import THUMBNAIL_SIDE, Tile, evaluation_report, outline_picture

WORST_SHOWN = 24


@dataclass(frozen=True)
class EvaluateSettings:
    """The options of ``lesion evaluate``. `images` holds photographs to draw the outlines on."""

    truth: Path
    images: Path | None = None
    device: str = "auto"
    report: bool = True


def _only_masks(files: list[Path]) -> list[Path]:
    """Where some files are named as masks, the rest are their photographs."""
    return [path for path in files if is_mask_name(path)] or files


def _read(item: Item, settings: EvaluateSettings) -> tuple[np.ndarray, np.ndarray]:
    return read_mask(item.path), read_mask(item.companions["truth"])


def _compute(
    item: Item, masks: tuple[np.ndarray, np.ndarray], settings: EvaluateSettings
) -> Outcome:
    with blaming(item.path):
        return Outcome(asdict(score_mask(*masks)), libraries={"score": "numpy"})


MASKS = Inputs("masks", "PNG, BMP or TIFF masks", image_files, _only_masks, read_ahead=3, batch=64)
EVALUATE = Job("lesion evaluate", MASKS, _read, _compute)


def _photographs(folder: Path | None) -> dict[str, list[Path]]:
    by_stem = defaultdict(list)
    for path in images_below(folder) if folder else []:
        by_stem[path.stem.casefold()].append(path)
    return by_stem


def _tile(result: Result, photographs: dict[str, list[Path]]) -> Tile:
    item, scores = result.item, result.figures
    named, photo = photographs.get(image_stem(item.path).casefold(), []), None
    try:
        if len(named) == 1:
            photo = read_photo(named[0], THUMBNAIL_SIDE).pixels
    except InputError as error:  # The scores do not depend on it.
        log.warning("%s", error)
    picture = outline_picture(photo, read_mask(item.path), read_mask(item.companions["truth"]))
    caption = f"Jaccard {scores['jaccard']:.2f}"
    if scores["border_error"] is not None:
        caption += f", border error {scores['border_error']:.2f}"
    return Tile(item.name, picture, caption, scores["jaccard"] < CHECK_BELOW)


def evaluate_study(masks: Path, out: Path, settings: EvaluateSettings) -> Summary:
    """Score each mask in `masks` against its namesake in ``settings.truth``."""
    if out.resolve() in [
        folder.resolve() for folder in (settings.truth, settings.images) if folder
    ]:
        raise UsageError(f"{out}: is an input, and inputs are never changed; choose another -o")
    truths, photographs = MaskFolder(settings.truth), _photographs(settings.images)
    claimed: dict[Path, Path] = {}

    def truth_of(item: Item) -> dict[str, Path]:
        if (truth := truths.find_counterpart(item.path)) is None:
            name = f"{image_stem(item.path)}_segmentation.png"
            raise InputError(f"{item.path}: has no true mask in {settings.truth}; name it {name}")
        if (rival := claimed.setdefault(truth, item.path)) != item.path:
            raise InputError(f"{item.path}: {truth} is the truth of {rival} already; keep one")
        return {"truth": truth}

    study = run_study(EVALUATE, [masks], out, settings, companions=truth_of)
    study.run.summary["device"] = "cpu"
    done = sorted(study.succeeded, key=lambda result: result.figures["jaccard"])
    figures: Summary = {}
    for name in ("jaccard", "dice", "border_error"):
        values = [result.figures[name] for result in done if result.figures[name] is not None]
        figures[f"mean_{name}"] = statistics.fmean(values) if values else None
        figures[f"median_{name}"] = statistics.median(values) if values else None
    # An image that a method failed on has no mask, and leaving it out flatters the mean.
    figures["unscored_truths"] = len(set(_only_masks(images_below(settings.truth))) - set(claimed))

    def worst_cases(summary: Summary) -> str:
        tiles = [_tile(result, photographs) for result in done[:WORST_SHOWN]]
        errors = [result.error for result in study.results if result.error]
        return evaluation_report(tiles, errors, [one.figures["jaccard"] for one in done], summary)

    return study.finish(figures, worst_cases)
