"""``lesion features``: photographs to one table of features."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.base import StudyCommand, length_option, switch
from gpuskin.commands.lesion import segment
from gpuskin.errors import InputError, UsageError, blaming, listed
from gpuskin.report.page import render
from gpuskin.study import Item, Job, Outcome, Result, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io import naming
    from gpuskin.io.photos import Photo
    from gpuskin.io.pretrained import Source
    from gpuskin.io.tables import FeatureTable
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
            read=_read,
            compute=partial(self._measure, network),
            tables=[table],
            model={"embedding": network.digest} if network else None,
            # A correction redoes its own image alone, and a network counts by its digest.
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
        from gpuskin.commands.lesion.network import cached
        from gpuskin.lesion import columns, embedding_features, lesion_features, segment_lesion
        from gpuskin.lesion.features.view import NothingToMeasure

        (photo, mask, depth), figures = loaded, {}
        with run.stage("features"), blaming(item.path):
            pixel_size, own = self._decoded_pixel_size(item, photo), mask is None
            if mask is None:
                segmented = segment_lesion(photo.pixels, device=self.device)
                mask, figures["mask_quality"] = segmented.mask, segmented.quality
            try:
                found = [lesion_features(photo.pixels, mask, depth, pixel_size, self.device)]
            except NothingToMeasure:
                if not own:
                    raise
                return self.without_lesion(photo)
        if network:
            with run.stage("embeddings"):
                found.append(embedding_features(photo.pixels, mask, cached(network), self.device))
        features = {name: value for one in found for name, value in one.items()}
        # A mask that was given is the expert's, and so agrees with it.
        features |= {
            columns.OWN_MASK: int(own),
            columns.MASK_QUALITY: figures.get("mask_quality", 1),
        }
        figures |= {name: features[name] for name in HEADLINES if name in features}
        return Outcome(figures, {"features": features, **self.pictures(photo, mask)})

    def without_lesion(self, photo: Photo) -> Outcome:
        """Return the outcome of a photograph in which gpuskin finds nothing to measure."""
        raise InputError("no lesion was found; draw its mask, and give --corrections")

    def pictures(self, photo: Photo, mask: np.ndarray) -> dict[str, str]:
        """Return what an outcome keeps for the report."""
        return {}


@dataclass(frozen=True, kw_only=True)
class Features(Measuring):
    """Measure each lesion's shape, colour, texture and surface."""

    name = "lesion features"
    shown = ("features", "to_check", "device")

    embeddings: Annotated[
        bool, switch("--embeddings", "Add a pretrained network's features: DINOv2-small's.")
    ] = False

    def run(self) -> Summary:
        from gpuskin.commands.lesion import network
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
            return study.finish(figures, partial(page, study, table))


def _read(item: Item) -> Loaded:
    from gpuskin.io.photos import read_depth_map, read_mask

    photo, mask, depth = segment.read(item), *map(item.companions.get, ("mask", "depth"))
    return (
        photo,
        None if mask is None else read_mask(mask, photo),
        None if depth is None else read_depth_map(depth, photo),
    )


def _companions(study: Study, settings: Measuring) -> CompanionFinder:
    """Return what finds an item's mask and depth map."""
    from gpuskin.io import naming

    inputs = {item.name: item.path for item in study.items if item.problem is None}
    masks = settings.masks or settings.corrections
    roles = {"mask": (masks, naming.MASKS), "depth": (settings.depth, naming.DEPTH_MAPS)}
    finders: dict[str, Callable[[str], Path | None]] = {}
    for kind, (folder, role) in roles.items():
        if folder:
            tree = naming.Companions(folder, inputs, role)
            optional = kind == "mask" and settings.corrections is not None
            finders[kind] = tree.get if optional else tree.of
            if optional:
                _warn_of_stray_corrections(study.run, tree, inputs.values())
            inputs = {
                name: path for name, path in inputs.items() if path.resolve() not in tree.used
            }
    return lambda item: {kind: find(item.name) for kind, find in finders.items()}


def _warn_of_stray_corrections(run: Run, tree: naming.Companions, inputs: Iterable[Path]) -> None:
    """A misnamed correction would otherwise silently leave gpuskin's own mask in use."""
    known = tree.used | {path.resolve() for path in inputs}
    if stray := [path.name for path in tree.files if path.resolve() not in known]:
        run.warn(f"{tree.folder}: no photograph goes with {listed(stray)}")


def page(study: Study, table: FeatureTable, summary: Summary) -> str:
    """Return the page: the main features' distributions, and the first outlines."""
    import numpy as np

    from gpuskin.backend import thread_map
    from gpuskin.lesion import segment_lesion
    from gpuskin.report import lesion_figures as draw

    def tile(result: Result) -> draw.Tile:
        photo, mask, _ = _read(result.item)
        mask = segment_lesion(photo.pixels, device="cpu").mask if mask is None else mask
        picture = draw.outline_picture(photo.pixels, mask)
        caption = "irregularity {irregularity:.2f}, {colour_count:.0f} colours"
        return draw.Tile(result.item.name, picture, caption.format(**result.figures))

    shown = {
        name: table.values[:, table.names.index(name)] for name in HEADLINES if name in table.names
    }
    columns = {name: one[np.isfinite(one)] for name, one in shown.items() if np.isfinite(one).any()}
    return render(
        "lesion/features.html",
        title=table.images[0] if len(table.images) == 1 else f"{len(table.images):,} lesions",
        summary=summary,
        tiles=thread_map(tile, study.readable[:GALLERY_SIZE]),
        errors=study.errors,
        ranges={name: np.percentile(values, [0, 50, 100]) for name, values in columns.items()},
        histograms=draw.histograms(columns) if len(table.images) >= MIN_FOR_HISTOGRAMS else None,
    )
