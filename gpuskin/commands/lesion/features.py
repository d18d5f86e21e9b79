"""``lesion features``: photographs to one table of features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.choices import DrawnOn
from gpuskin.commands.base import StudyCommand, length_option, switch
from gpuskin.commands.lesion import segment
from gpuskin.errors import InputError, UsageError, blaming
from gpuskin.study import Item, Job, Outcome, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.photos import Photo
    from gpuskin.io.pretrained import Source
    from gpuskin.io.tables import FeatureTable
    from gpuskin.lesion.measuring import Measured
    from gpuskin.study.runner import CompanionFinder, Study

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
# The widths that a photograph may show, from a dermoscope's closest view to a whole back. A pixel
# size in mm or nm, where µm is meant, gives a width outside them.
FIELD_RANGE_MM = (1.0, 900.0)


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
    drawn_on: Annotated[
        DrawnOn | None,
        typer.Option(
            help="Whether masks and depth maps show a photograph as EXIF displays it, or as stored."
        ),
    ] = None
    corrections: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Masks that replace gpuskin's, where there is one."),
    ] = None
    embedding_model: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER", help="A DINOv2 model's folder, or its name on Hugging Face."
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.masks and self.corrections:
            raise UsageError("--corrections replace gpuskin's own masks; leave out --masks")

    def job(self, table: str, network: Source | None, ignores: Sequence[str] = ()) -> Job:
        """Return the work on one photograph, for a study that will write `table`."""
        from gpuskin.study.finding import PHOTOS

        return Job(
            inputs=PHOTOS,
            read=partial(_read, self.drawn_on),
            corrected=self.masks is None,
            compute=partial(self._measure, network),
            tables=[table],
            model={"embedding": network.digest} if network else None,
            # A new correction redoes only its own image, and a network is compared by its digest.
            ignores=["corrections", "embeddings", "embedding_model", *ignores],
        )

    def measure(self, study: Study, names: Sequence[str] | None = None) -> FeatureTable:
        """Return a row for each photograph that succeeded: the columns `names`, or else all."""
        import numpy as np

        from gpuskin.io.tables import FeatureTable
        from gpuskin.lesion import feature_names

        study.process(_companions(study, self))
        rows = [result.outcome.extras["features"] for result in study.succeeded]
        if names is None:
            # Rows from an earlier run may have been measured with other options.
            usual = feature_names(self.depth is not None, self.pixel_size is not None)
            names = list({name: None for row in (usual, *rows) for name in row})
        values = np.array([[row.get(name) for name in names] for row in rows], float)
        return FeatureTable(study.image_names(), list(names), values.reshape(-1, len(names)))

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

    def _measure(self, network: Source | None, run: Run, item: Item, loaded: Loaded) -> Outcome:
        from gpuskin.cohort.network import cached
        from gpuskin.lesion import embedding_features
        from gpuskin.lesion.measuring import measure_photo

        photo, mask, depth = loaded
        with run.stage("features"), blaming(item.path):
            pixel_size = self._decoded_pixel_size(item, photo)
            found = measure_photo(photo.pixels, mask, depth, pixel_size, self.device)
        if found.outline:
            segment.warn_of(run, found.outline)
        row = dict(found.features)
        if network and found.features:
            with run.stage("embeddings"):
                embedded = embedding_features(
                    photo.pixels, found.mask, cached(network), self.device
                )
            row |= embedded.items()
        with blaming(item.path):
            return self.outcome(photo, found, row | found.checks)

    def outcome(self, photo: Photo, found: Measured, row: dict[str, float]) -> Outcome:
        """Return a photograph's outcome, with its `row` as the extra ``features``."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Features(Measuring):
    """Measure each lesion's shape, colour, texture and surface."""

    name = "lesion features"
    shown = ("features", "to_check", "device")

    embeddings: Annotated[
        bool, switch("--embeddings", "Add a pretrained network's features: DINOv2-small's.")
    ] = False

    def run(self) -> Summary:
        from gpuskin.cohort import network
        from gpuskin.io.pretrained import source_of
        from gpuskin.lesion.columns import MASK_QUALITY, OWN_MASK
        from gpuskin.lesion.quality import CHECK_BELOW
        from gpuskin.lesion.screening import column, mask_source

        source = None
        if self.embeddings or self.embedding_model:
            _, source = network.load(source_of(self.embedding_model))
        with self.study(self.job(TABLE, source)) as study:
            table = self.measure(study)
            rows = ([image, *row] for image, row in zip(table.images, table.values, strict=True))
            study.write_table(TABLE, ["image", *table.names], rows)
            own, quality = (column(table.values, table.names, c) for c in (OWN_MASK, MASK_QUALITY))
            figures = {
                "features": len(table.names),
                "masks": mask_source(own),
                "to_check": int((quality < CHECK_BELOW).sum()),
                "embedding": source and source.to_dict(),
            }
            return study.finish(figures, partial(study.review, template="lesion/features.html"))

    def outcome(self, photo: Photo, found: Measured, row: dict[str, float]) -> Outcome:
        from gpuskin.report.lesion_figures import outline_thumbnail

        if not found.features:
            raise InputError("no lesion was found; draw its mask, and give --corrections")
        figures = {"mask_quality": found.outline.quality} if found.outline else {}
        figures |= {name: row[name] for name in HEADLINES if name in row}
        figures["to_check"] = int(bool(found.outline and found.outline.doubtful))
        pictures = [outline_thumbnail(photo.pixels, found.mask, photo.shape)] if self.report else []
        return Outcome(figures, {"features": row, "thumbnails": pictures})


def _read(drawn_on: DrawnOn | None, item: Item) -> Loaded:
    from gpuskin.io.photos import read_depth_map, read_mask

    photo, files, mask = segment.read(item), item.companions, None
    if "mask" in files:
        mask = read_mask(files["mask"], photo, drawn_on)
    elif "correction" in files:  # The viewer saves a correction as it displays the photograph.
        mask = read_mask(files["correction"], photo, drawn_on or "displayed")
    return (
        photo,
        mask,
        read_depth_map(files["depth"], photo, drawn_on) if "depth" in files else None,
    )


def _companions(study: Study, settings: Measuring) -> CompanionFinder:
    """Return what finds an item's mask and depth map."""
    from gpuskin.io import naming

    inputs = {item.name: item.path for item in study.items if item.problem is None}
    roles = {"mask": (settings.masks, naming.MASKS), "depth": (settings.depth, naming.DEPTH_MAPS)}
    trees = {}
    for kind, (folder, role) in roles.items():
        if folder:
            trees[kind] = tree = naming.Companions(folder, inputs, role)
            inputs = {
                name: path for name, path in inputs.items() if path.resolve() not in tree.used
            }
    return lambda item: {kind: tree.of(item.name) for kind, tree in trees.items()}
