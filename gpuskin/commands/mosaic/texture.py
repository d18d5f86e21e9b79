"""``mosaic texture``: large images to maps of their texture, and one set of clusters for all.

A study takes two passes. The first measures each mosaic, and is the costly one. The clusters are
then fitted, and the second pass labels each mosaic, so new clusters measure nothing again.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from gpuskin.choices import TextureMethod
from gpuskin.commands.base import PixelSize, StudyCommand, length_option
from gpuskin.commands.mosaic import texture_pages as pages
from gpuskin.commands.mosaic.options import check_pixel_size, pixel_size_for
from gpuskin.errors import UsageError, blaming
from gpuskin.io.output import write_map
from gpuskin.study import Item, Job, Outcome, Run, Summary
from gpuskin.study.content import digest

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.mosaic import Cells, TextureMap, TextureModel
    from gpuskin.study.runner import Study

FEATURES, CLUSTERS, MODEL = "features.ome.tif", "clusters.tif", "model.json"
COLUMNS = ("cluster_count", "area_mm2", "empty_fraction")
UM2_PER_MM2 = 1e6
# The clusters do not describe a mosaic that has more than this share of its cells far from them.
MAX_UNLIKE_SHARE = 0.25


class _Image(NamedTuple):
    pixels: np.ndarray
    pixel_size: float


@dataclass(frozen=True, kw_only=True)
class Texture(StudyCommand):
    """Map the texture of large images, and find one set of clusters in all of them."""

    name = "mosaic texture"
    shown = (*COLUMNS, "device")

    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Mosaics, or folders that hold them.")
    ]
    method: Annotated[TextureMethod, typer.Option(help="How to cluster.")] = "kmeans"
    clusters: Annotated[
        int | None, typer.Option(metavar="K", help="Number of k-means clusters; 12 by default.")
    ] = None
    cell_size: Annotated[float | None, length_option("Side of a cell in µm; 25 by default.")] = None
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Apply the clusters of this model.json.")
    ] = None
    pixel_size: PixelSize = None

    def run(self) -> Summary:
        from gpuskin.mosaic.features import CELL_UM
        from gpuskin.mosaic.model import check_clustering
        from gpuskin.study.finding import MOSAIC_IMAGES

        check_clustering(self.method, self.clusters)
        check_pixel_size(self.pixel_size)
        model = self._read_model()
        cell_size = model.cell * model.pixel_size if model else self.cell_size or CELL_UM
        tables = [] if self._model_is_in_out else [MODEL]
        job = Job(
            inputs=MOSAIC_IMAGES,
            read=self._read,
            compute=partial(self._map_one, cell_size, model),
            outputs=(FEATURES, CLUSTERS, *tables),
            tables=tables,
        )
        with self.study(job) as study:
            if not study.alone:
                return self._map_many(study, job, cell_size, model)
            study.process()
            return study.finish()

    @property
    def _model_is_in_out(self) -> bool:
        return self.model is not None and self.model.resolve() == (self.out / MODEL).resolve()

    def _read_model(self) -> TextureModel | None:
        from gpuskin.io.models import read_model
        from gpuskin.mosaic import TextureModel

        if self.model is None:
            return None
        if self.method != "kmeans" or self.clusters or self.cell_size:
            raise UsageError("--model settles --method, --clusters and --cell-size; leave them out")
        stored = read_model(self.model, "texture")
        with blaming(self.model):
            return TextureModel.from_dict(stored)

    def _write_model(self, run: Run, model: TextureModel) -> None:
        from gpuskin.io.models import write_model

        if self._model_is_in_out:
            run.keep(MODEL)
        else:
            write_model(run.path(MODEL), "texture", model.to_dict())

    def _read(self, item: Item) -> _Image:
        from gpuskin.io.mosaic_images import read_mosaic
        from gpuskin.io.spacing import pixel_size_of
        from gpuskin.mosaic.features import eight_bits

        image, spacing = read_mosaic(item.path)
        pixel_size = pixel_size_of(item.path, spacing, pixel_size_for(item, self.pixel_size))
        with blaming(item.path):
            return _Image(eight_bits(image), pixel_size)

    def _cells(self, cell_size: float, run: Run, item: Item, image: _Image) -> Cells:
        from gpuskin import mosaic, ops
        from gpuskin.io.mosaic_images import write_channels

        with run.stage("texture"), blaming(item.path):
            cells = mosaic.measure_cells(*image, cell_size, self.device)
        with run.stage("write", "tifffile"):
            side = cells.cell * cells.pixel_size
            write_channels(run.path(FEATURES), cells.features, ops.FEATURE_NAMES, side)
        return cells

    def _fit(self, run: Run, mosaics: Iterable[Cells]) -> TextureModel:
        from gpuskin import mosaic

        with run.stage("clustering"):
            model = mosaic.fit_texture(mosaics, self.method, self.clusters, self.device)
        if not len(model.profiles):
            run.warn("HDBSCAN finds no separate textures; k-means will divide them anyway")
        return model

    def _map_one(
        self, cell_size: float, model: TextureModel | None, run: Run, item: Item, image: _Image
    ) -> Outcome:
        cells = self._cells(cell_size, run, item, image)
        with blaming(item.path):
            model = model or self._fit(run, [cells])
        self._write_model(run, model)
        return _label(model, run, item, (image.pixels, cells))

    def _measure(self, cell_size: float, run: Run, item: Item, image: _Image) -> Outcome:
        cells = self._cells(cell_size, run, item, image)
        return Outcome(
            extras={"shape": cells.shape, "cell": cells.cell, "pixel_size": cells.pixel_size}
        )

    def _map_many(
        self, study: Study, job: Job, cell_size: float, model: TextureModel | None
    ) -> Summary:
        measuring = replace(
            job,
            step="features",
            compute=partial(self._measure, cell_size),
            outputs=[FEATURES],
            model={"cell_size": cell_size},
            ignores=["method", "clusters", "cell_size", "model"],
        )
        study.go_on_with(measuring)
        with study.run.stage("texture"):
            study.process()
        if not study.succeeded:
            study.run.keep(MODEL)
            return study.finish()
        measured_on = study.usual_device  # Labelling is always the CPU's.
        grids = {result.item.name: result.outcome.extras for result in study.succeeded}

        def features_of(item: Item) -> Path:
            return self.out / item.place / FEATURES

        if model is None:
            alike = _most_alike(grids)
            items = (result.item for result in study.succeeded if result.item.name in alike)
            with blaming(self.paths[0]):
                model = self._fit(
                    study.run, (_stored_cells(features_of(one), grids[one.name]) for one in items)
                )
        labelling = replace(
            job,
            read=partial(_read_measured, grids),
            compute=partial(_label, model),
            outputs=[CLUSTERS],
            model=model.to_dict(),
            ignores=list(study.run.request.settings),
        )
        study.go_on_with(labelling)
        study.process(lambda item: {"features": features_of(item)})
        _drop_other_shares(study, model)
        self._write_model(study.run, model)
        clusters = pages.study_clusters(model, study.succeeded)
        figures = {"method": model.method, "cluster_count": len(clusters), "clusters": clusters}
        return study.finish(figures | measured_on, partial(pages.study_page, study))


def _most_alike(grids: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """Return the mosaics of the usual pixel size. Any other fails when it is labelled."""
    from gpuskin.mosaic.model import is_comparable

    usual = median_low(grid["pixel_size"] for grid in grids.values())
    return {name for name, grid in grids.items() if is_comparable(grid["pixel_size"], usual)}


def _stored_cells(path: Path, grid: Mapping[str, Any]) -> Cells:
    from gpuskin import mosaic, ops
    from gpuskin.io.mosaic_images import read_channels

    features = read_channels(path, len(ops.FEATURE_NAMES))
    return mosaic.Cells(features, tuple(grid["shape"]), grid["cell"], grid["pixel_size"])


def _read_measured(grids: Mapping[str, Mapping[str, Any]], item: Item) -> tuple[np.ndarray, Cells]:
    from gpuskin.io.mosaic_images import read_mosaic
    from gpuskin.mosaic.features import eight_bits

    image = eight_bits(read_mosaic(item.path)[0])
    return image, _stored_cells(item.companions["features"], grids[item.name])


def _label(model: TextureModel, run: Run, item: Item, loaded: tuple[np.ndarray, Cells]) -> Outcome:
    from gpuskin import mosaic

    image, cells = loaded
    with run.stage("label", "numpy, scipy"), blaming(item.path):
        result = mosaic.label_cells(cells, model)
    with run.stage("write", "tifffile"):
        write_map(run.path(CLUSTERS), result.clusters, result.cell * result.pixel_size)
    if result.unlike_share > MAX_UNLIKE_SHARE:
        run.warn(f"{result.unlike_share:.0%} of it is unlike any cluster, so its shares say little")
    page = pages.TexturePage(item.label, image, result)
    summary = run.finish(_figures(image, result), page.render)
    shares = {f"share_{one['label']}": one["fraction"] for one in summary["clusters"]}
    figures = shares | {name: summary[name] for name in COLUMNS[1:]}
    return Outcome(figures, page.extras | {"model": digest(model.to_dict())})


def _drop_other_shares(study: Study, model: TextureModel) -> None:
    """Empty the row of a result that was kept for its edits, if its clusters are other ones."""
    current = digest(model.to_dict())
    for index, result in enumerate(study.results):
        if result.outcome.extras.get("model", current) != current:
            warnings = [*result.outcome.warnings, "its clusters are not this study's"]
            study.results[index] = replace(
                result, outcome=Outcome(warnings=warnings, device=result.outcome.device)
            )


def _figures(image: np.ndarray, result: TextureMap) -> Summary:
    area, pixel_size = result.areas.sum(), result.pixel_size
    return {
        "method": result.model.method,
        "shape": image.shape,
        "pixel_size_um": pixel_size,
        "cell_px": result.cell,
        "cell_um": result.cell * pixel_size,
        "area_mm2": area / UM2_PER_MM2,
        "empty_fraction": max(1 - area / (image.size * pixel_size**2), 0),
        "unclustered_fraction": result.areas[result.clusters == 0].sum() / area,
        "cluster_count": len(result.described),
        "clusters": [
            {
                "label": cluster.label,
                "description": cluster.description,
                "area_mm2": cluster.area / UM2_PER_MM2,
                "fraction": cluster.area / area,
                "distinguishing": cluster.distinguishing,
            }
            for cluster in result.described
        ],
    }
