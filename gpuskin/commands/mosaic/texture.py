"""``mosaic texture``: a large image to maps of its texture, and clusters of that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.choices import TextureMethod
from gpuskin.commands.base import Command, PixelSize, length_option
from gpuskin.commands.mosaic.options import check_pixel_size
from gpuskin.errors import blaming
from gpuskin.io.output import write_map
from gpuskin.report.page import image_uri, render
from gpuskin.study import Item, Job, Outcome, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.mosaic import TextureMap

FEATURES, CLUSTERS = "features.ome.tif", "clusters.tif"
COLUMNS = ("cluster_count", "area_mm2", "empty_fraction")
UM2_PER_MM2 = 1e6
CELLS_IN_PATCH = 3


@dataclass(frozen=True, kw_only=True)
class Texture(Command):
    """Map the texture of a large image, and cluster it."""

    name = "mosaic texture"
    shown = (*COLUMNS, "device")

    image: Annotated[Path, typer.Argument(help="A mosaic, as TIFF, PNG, BMP, JPEG or DICOM.")]
    method: Annotated[TextureMethod, typer.Option(help="How to cluster.")] = "kmeans"
    clusters: Annotated[
        int | None, typer.Option(metavar="K", help="How many k-means makes; 12 by default.")
    ] = None
    cell_size: Annotated[float, length_option("Side of a cell in µm.")] = 25.0
    pixel_size: PixelSize = None

    @property
    def inputs(self) -> Sequence[Path]:
        return [self.image]

    def run(self) -> Summary:
        from gpuskin.mosaic.texture import check_clustering
        from gpuskin.study.finding import MOSAIC_IMAGES

        check_clustering(self.method, self.clusters)
        check_pixel_size(self.pixel_size)
        job = Job(
            inputs=MOSAIC_IMAGES, read=self._read, compute=self._map, outputs=(FEATURES, CLUSTERS)
        )
        with self.study(job) as study:
            study.process()
            return study.finish()

    def _read(self, item: Item) -> tuple[np.ndarray, float]:
        from gpuskin.io.mosaic_images import read_mosaic
        from gpuskin.io.spacing import pixel_size_of
        from gpuskin.mosaic.texture import eight_bits

        image, spacing = read_mosaic(item.path)
        pixel_size = pixel_size_of(item.path, spacing, self.pixel_size)
        with blaming(item.path):
            return eight_bits(image), pixel_size

    def _map(self, run: Run, item: Item, loaded: tuple[np.ndarray, float]) -> Outcome:
        from gpuskin import mosaic, ops
        from gpuskin.backend import libraries_used
        from gpuskin.io.mosaic_images import write_channels

        image, pixel_size = loaded
        with run.stage("texture"), blaming(item.path), libraries_used() as clustered_by:
            result = mosaic.map_texture(
                image, pixel_size, self.method, self.clusters, self.cell_size, self.device
            )
        run.summary["libraries"]["clustering"] = ", ".join(clustered_by) or run.backend.libraries
        cell_size = result.cell * pixel_size
        with run.stage("write", "tifffile"):
            write_channels(run.path(FEATURES), result.features, ops.FEATURE_NAMES, cell_size)
            write_map(run.path(CLUSTERS), result.clusters, cell_size)
        if not result.described:
            run.warn("HDBSCAN finds no separate textures; k-means will divide them anyway")
        figures = {"method": self.method, **_figures(image, result)}
        summary = run.finish(figures, partial(page, str(item.path), image, result))
        return Outcome({name: summary[name] for name in COLUMNS})


def _figures(image: np.ndarray, result: TextureMap) -> Summary:
    area, pixel_size = result.areas.sum(), result.pixel_size
    return {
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
                "area_mm2": cluster.area / UM2_PER_MM2,
                "fraction": cluster.area / area,
                "distinguishing": cluster.distinguishing,
            }
            for cluster in result.described
        ],
    }


def page(title: str, image: np.ndarray, result: TextureMap, summary: Summary) -> str:
    """Return the page for the texture of a ``uint8`` image."""
    import numpy as np

    from gpuskin.report import mosaic_figures as draw

    preview, side = draw.reduced(image), CELLS_IN_PATCH * result.cell
    white = draw.white(preview)

    def patch(cell: np.ndarray) -> str:
        corner = np.minimum(
            (cell - CELLS_IN_PATCH // 2) * result.cell, np.subtract(image.shape, side)
        )
        top, left = np.maximum(corner, 0)
        return image_uri(draw.stretched(image[top : top + side, left : left + side], white))

    clusters = [
        {
            **figures,
            "colour": draw.cluster_colour(cluster.label),
            "patches": [patch(cell) for cell in cluster.typical],
        }
        for cluster, figures in zip(result.described, summary["clusters"], strict=True)
    ]
    return render(
        "mosaic/texture.html",
        title=title,
        summary={key: value for key, value in summary.items() if key != "clusters"},
        preview=image_uri(draw.stretched(preview, white)),
        clusters=clusters,
        labels=result.clusters.tolist(),
        patch_um=side * result.pixel_size,
    )
