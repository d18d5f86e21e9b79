"""``lesion features``: photographs to one table of features."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin.backend import backend_for, libraries_used
from gpuskin.errors import InputError
from gpuskin.io.depth_maps import DepthFolder, read_depth_map
from gpuskin.io.output import write_csv
from gpuskin.io.photos import MaskFolder, Photo, read_mask, read_photo
from gpuskin.io.sheets import key
from gpuskin.io.tables import TOTALS, FeatureTable
from gpuskin.jobs.finding import find_items
from gpuskin.jobs.lesion_segment import DECODED_SIDE
from gpuskin.jobs.run import Summary, blaming
from gpuskin.jobs.study import (
    PHOTOS,
    Companions,
    Item,
    Job,
    Outcome,
    Result,
    Spread,
    Study,
    run_study,
)
from gpuskin.lesion import segment_lesion
from gpuskin.lesion.features import feature_names, lesion_features
from gpuskin.report.lesion_features import HEADLINES, features_report
from gpuskin.report.lesion_segment import Tile, outline_picture

GALLERY_SIZE = 24
Loaded = tuple[Photo, np.ndarray | None, np.ndarray | None]


@dataclass(frozen=True)
class FeatureSettings:
    """The options of ``lesion features``. `masks` and `depth` are folders; the size is in µm."""

    masks: Path | None = None
    depth: Path | None = None
    pixel_size: float | None = None
    device: str = "auto"
    report: bool = True

    @property
    def names(self) -> tuple[str, ...]:
        """The features that these options give."""
        return feature_names(self.depth is not None, self.pixel_size is not None)


def _read(item: Item, settings: FeatureSettings) -> Loaded:
    mask, depth = item.companions.get("mask"), item.companions.get("depth")
    return (
        read_photo(item.path, DECODED_SIDE),
        None if mask is None else read_mask(mask),
        None if depth is None else read_depth_map(depth),
    )


def _own_mask(photo: Photo, device: str) -> tuple[np.ndarray, float]:
    found = segment_lesion(photo.pixels, device=device)
    if not found.mask.any():
        raise InputError("no lesion was found; draw its mask, and give --masks")
    return found.mask, found.quality


def _compute(item: Item, loaded: Loaded, settings: FeatureSettings) -> Outcome:
    (photo, mask, depth), figures = loaded, {}
    reduced_by = max(photo.shape) / max(photo.pixels.shape[:2])
    pixel_size = settings.pixel_size and settings.pixel_size * reduced_by
    with blaming(item.path), libraries_used() as used:
        if mask is None:
            mask, figures["mask_quality"] = _own_mask(photo, settings.device)
        found = lesion_features(photo.pixels, mask, depth, pixel_size, settings.device)
    figures |= {name: found[name] for name in HEADLINES if name in found.names}
    libraries = ", ".join([backend_for(settings.device).libraries, *used])
    return Outcome(figures, {"features": found.values}, {"features": libraries})


def image_names(study: Study) -> list[str]:
    """Name each input that succeeded by its stem or, where two share one, by its path."""
    claims = Counter(result.item.path.stem.casefold() for result in study.results)

    def name_of(item: Item) -> str:
        stem = item.path.stem
        name = (
            stem if claims[stem.casefold()] == 1 else item.out.relative_to(study.run.out).as_posix()
        )
        # A row named `mean` would be read back as a spreadsheet's summary, and left out.
        return item.path.name if key(name) in TOTALS else name

    return [name_of(result.item) for result in study.succeeded]


def _is_jpeg(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg")


def _companions(items: Sequence[Item], settings: FeatureSettings) -> Companions:
    """Return what finds an item's mask and depth map, and refuses one that fits another too."""
    masks = None if settings.masks is None else MaskFolder(settings.masks)
    depths = None if settings.depth is None else DepthFolder(settings.depth)

    @functools.cache
    def files_of(image: Path) -> dict[str, Path]:
        files = {}
        if masks:
            if (mask := masks.find(image)) is None:
                name = f"{image.stem}_segmentation.png"
                raise InputError(f"{image}: has no mask in {masks.folder}; name it {name}")
            # Side by side, x.jpg and x.png could each be the other's mask. It is not the JPEG.
            back = masks.find(mask) if _is_jpeg(mask) and not _is_jpeg(image) else None
            if back and back.resolve() == image.resolve():
                raise InputError(f"{image}: is the mask of {mask}; give that photograph")
            files["mask"] = mask
        if depths:
            files["depth"] = depths.find(image)
        return files

    owners = defaultdict(list)
    for item in items:
        with suppress(InputError):  # The item fails with it later, alone.
            for file in () if item.problem else files_of(item.path).values():
                owners[file].append(item.path)

    def companions(item: Item) -> dict[str, Path]:
        for file in files_of(item.path).values():
            for rival in owners[file]:
                if rival != item.path:
                    raise InputError(
                        f"{item.path}: {file} could as well belong to {rival}; give each its own,"
                        " with names or subfolders that tell them apart"
                    )
        return files_of(item.path)

    return companions


def measure(
    command: str, paths: Sequence[Path], out: Path, settings: FeatureSettings, spread: Spread | None
) -> tuple[Study, FeatureTable]:
    """Measure each photograph in `paths`. The table has a row for each that succeeded."""
    job, items = Job(command, PHOTOS, _read, _compute), find_items(PHOTOS, paths, out)
    study = run_study(job, paths, out, settings, spread, _companions(items, settings), items)
    names = settings.names
    values = np.array([result.extras["features"] for result in study.succeeded], float)
    return study, FeatureTable(image_names(study), list(names), values.reshape(-1, len(names)))


def _tile(result: Result, settings: FeatureSettings) -> Tile:
    photo, mask, _ = _read(result.item, settings)
    if mask is None:
        mask, _ = _own_mask(photo, "cpu")
    caption = "irregularity {irregularity:.2f}, {colour_count:.0f} colours".format(**result.figures)
    return Tile(result.item.name, outline_picture(photo.pixels, mask), caption)


def features_study(
    paths: Sequence[Path], out: Path, settings: FeatureSettings, spread: Spread | None = None
) -> Summary:
    """Write ``features.csv`` into `out`, with a row for each photograph in `paths`."""
    study, table = measure("lesion features", paths, out, settings, spread)
    rows = ([image, *row] for image, row in zip(table.images, table.values.tolist(), strict=True))
    write_csv(study.run.path("features.csv"), ["image", *table.names], rows)

    def report(summary: Summary) -> str:
        shown = study.succeeded[:GALLERY_SIZE]
        tiles = list(map(functools.partial(_tile, settings=settings), shown))
        errors = [result.error for result in study.results if result.error]
        return features_report(table, tiles, errors, summary)

    return study.finish({"features": len(table.names)}, report)
