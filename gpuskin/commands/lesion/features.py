"""``lesion features``: photographs to one table of features."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.base import StudyCommand, length_option
from gpuskin.commands.lesion import segment
from gpuskin.errors import InputError, blaming
from gpuskin.report.page import render
from gpuskin.study import Item, Job, Outcome, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.photos import Photo
    from gpuskin.io.tables import FeatureTable
    from gpuskin.study.runner import Companions, Study

    Loaded = tuple[Photo, np.ndarray | None, np.ndarray | None]

TABLE = "features.csv"
HEADLINES = (
    "asymmetry_major_shape",
    "irregularity",
    "colour_variegation",
    "colour_count",
    "diameter_relative",
    "diameter_mm",
    "depth_spot_height",
    "depth_roughness_ratio",
)
# From a dermoscope's closest view to a whole back. A field that is 1,000 times off lies outside.
FIELD_RANGE_MM = (1.0, 900.0)
GALLERY_SIZE = 24
MIN_FOR_HISTOGRAMS = 5


@dataclass(frozen=True, kw_only=True)
class Measuring(StudyCommand):
    """A command that measures photographs."""

    masks: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Your masks. Without them, gpuskin segments."),
    ] = None
    depth: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A depth map for each image.")
    ] = None
    pixel_size: Annotated[
        float | None, length_option("Pixel size in µm. It adds the features in mm.")
    ] = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The features that these options give."""
        from gpuskin.lesion import feature_names

        return feature_names(self.depth is not None, self.pixel_size is not None)

    @contextmanager
    def measured(self, table: str) -> Iterator[tuple[Study, FeatureTable]]:
        """Yield the study that will write `table`, and a row for each photograph that succeeded."""
        import numpy as np

        from gpuskin.io.tables import FeatureTable
        from gpuskin.study.finding import PHOTOS

        job = Job(inputs=PHOTOS, read=_read, compute=self._measure, tables=[table])
        with self.study(job) as study:
            study.process(_companions(study.items, self))
            rows = [result.outcome.extras["features"] for result in study.succeeded]
            # Rows from an earlier run may have been measured with other options.
            names = list({name: None for row in (self.feature_names, *rows) for name in row})
            values = np.array([[row.get(name) for name in names] for row in rows], float)
            yield study, FeatureTable(study.image_names(), names, values.reshape(-1, len(names)))

    def _decoded_pixel_size(self, item: Item, photo: Photo) -> float | None:
        if (pixel_size := item.spacing.get("pixel_size", self.pixel_size)) is None:
            return None
        field_um = pixel_size * max(photo.shape)
        least, most = FIELD_RANGE_MM
        if not least <= field_um / 1000 <= most:
            raise InputError(
                f"at {pixel_size:g} µm a pixel it is {field_um / 1000:.3g} mm wide, but"
                f" must be {least:g} to {most:g} mm; check the unit of --pixel-size"
            )
        return field_um / max(photo.pixels.shape[:2])

    def _measure(self, run: Run, item: Item, loaded: Loaded) -> Outcome:
        from gpuskin.lesion import lesion_features

        (photo, mask, depth), figures = loaded, {}
        with run.stage("features"), blaming(item.path):
            pixel_size = self._decoded_pixel_size(item, photo)
            if mask is None:
                mask, figures["mask_quality"] = _own_mask(photo, self.device)
            found = lesion_features(photo.pixels, mask, depth, pixel_size, self.device)
        figures |= {name: found[name] for name in HEADLINES if name in found.names}
        return Outcome(figures, {"features": dict(zip(found.names, found.values, strict=True))})


@dataclass(frozen=True, kw_only=True)
class Features(Measuring):
    """Measure each lesion's shape, colour, texture and surface."""

    name = "lesion features"
    shown = ("features", "device")

    def run(self) -> Summary:
        with self.measured(TABLE) as (study, table):
            rows = ([image, *row] for image, row in zip(table.images, table.values, strict=True))
            study.write_table(TABLE, ["image", *table.names], rows)
            return study.finish({"features": len(table.names)}, partial(page, study, table))


def _read(item: Item) -> Loaded:
    from gpuskin.io.photos import read_depth_map, read_mask

    photo, mask, depth = segment.read(item), *map(item.companions.get, ("mask", "depth"))
    return (
        photo,
        None if mask is None else read_mask(mask, photo),
        None if depth is None else read_depth_map(depth, photo),
    )


def _own_mask(photo: Photo, device: str) -> tuple[np.ndarray, float]:
    from gpuskin.lesion import segment_lesion

    found = segment_lesion(photo.pixels, device=device)
    if not found.mask.any():
        raise InputError("no lesion was found; draw its mask, and give --masks")
    return found.mask, found.quality


def _companions(items: Sequence[Item], settings: Measuring) -> Companions:
    """Return what finds an item's mask and depth map."""
    from gpuskin.io import naming

    inputs = {item.name: item.path for item in items if item.problem is None}
    roles = {"mask": (settings.masks, naming.MASKS), "depth": (settings.depth, naming.DEPTH_MAPS)}
    trees = {}
    for kind, (folder, role) in roles.items():
        if folder:
            tree = trees[kind] = naming.Companions(folder, inputs, role)
            inputs = {
                name: path for name, path in inputs.items() if path.resolve() not in tree.used
            }
    return lambda item: {kind: tree.of(item.name) for kind, tree in trees.items()}


def page(study: Study, table: FeatureTable, summary: Summary) -> str:
    """Return the page: the main features' distributions, and the first outlines."""
    import numpy as np

    from gpuskin.report import lesion_figures as draw

    tiles = []
    for result in study.readable[:GALLERY_SIZE]:
        photo, mask, _ = _read(result.item)
        picture = draw.outline_picture(
            photo.pixels, _own_mask(photo, "cpu")[0] if mask is None else mask
        )
        caption = "irregularity {irregularity:.2f}, {colour_count:.0f} colours"
        tiles.append(draw.Tile(result.item.name, picture, caption.format(**result.figures)))
    shown = {
        name: table.values[:, table.names.index(name)] for name in HEADLINES if name in table.names
    }
    columns = {name: one[np.isfinite(one)] for name, one in shown.items() if np.isfinite(one).any()}
    return render(
        "lesion/features.html",
        title=table.images[0] if len(table.images) == 1 else f"{len(table.images):,} lesions",
        summary=summary,
        tiles=tiles,
        errors=study.errors,
        spreads={name: np.percentile(values, [0, 50, 100]) for name, values in columns.items()},
        histograms=draw.histograms(columns) if len(table.images) >= MIN_FOR_HISTOGRAMS else None,
    )
