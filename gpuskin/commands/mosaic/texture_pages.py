"""The pages of ``mosaic texture``: one mosaic's, and a study's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gpuskin.report.page import render, thumbnail
from gpuskin.study import Result, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.mosaic import TextureMap, TextureModel
    from gpuskin.study.runner import Study

CELLS_IN_PATCH = 3
PATCH_PIXELS = 200
PATCHES_IN_STUDY = 6


class TexturePage:
    """The page for the texture of a ``uint8`` image.

    Attributes
    ----------
    extras : dict
        What a study's page shows of it, once it has been rendered.
    """

    def __init__(self, title: str, image: np.ndarray, result: TextureMap) -> None:
        self._title, self._image, self._result = title, image, result
        self.extras: dict[str, Any] = {}

    def _patch(self, label: int, cell: np.ndarray, white: float) -> dict[str, Any]:
        """Return a thumbnail of the pixels around a cell, with the cell's middle as `place`."""
        import numpy as np
        from PIL import Image

        from gpuskin.report.mosaic_figures import stretched

        result, side = self._result, CELLS_IN_PATCH * self._result.cell
        corner = (cell - CELLS_IN_PATCH // 2) * result.cell
        top, left = np.maximum(np.minimum(corner, np.subtract(self._image.shape, side)), 0)
        pixels = self._image[top : top + side, left : left + side]
        picture = Image.fromarray(stretched(pixels, white))
        picture.thumbnail((PATCH_PIXELS, PATCH_PIXELS))
        size = np.multiply(pixels.shape, result.pixel_size)
        place = ((cell + 0.5) * result.cell).tolist()
        return thumbnail(f"cluster {label}", np.asarray(picture), size) | {"place": place}

    def render(self, summary: Summary) -> str:
        """Return the page."""
        from gpuskin.report import mosaic_figures as draw

        result = self._result
        view = draw.View(self._image, result.pixel_size)
        patches = [
            [self._patch(cluster.label, cell, view.white) for cell in cluster.typical]
            for cluster in result.described
        ]
        clusters = draw.cluster_overview(result.clusters, summary["cell_um"])
        self.extras["thumbnails"] = [view.overview("mosaic"), clusters]
        self.extras["patches"] = [own[:1] for own in patches]
        return render(
            "mosaic/texture.html",
            title=self._title,
            summary={key: value for key, value in summary.items() if key != "clusters"},
            view=view.zoomable(),
            clusters=_shown(summary["clusters"], patches),
            labels=result.clusters.tolist(),
        )


def _shown(clusters: Sequence[Summary], patches: Sequence[list]) -> list[Summary]:
    from gpuskin.report.mosaic_figures import cluster_colour

    return [
        cluster | {"colour": cluster_colour(cluster["label"]), "patches": own}
        for cluster, own in zip(clusters, patches, strict=True)
    ]


def _share(result: Result, label: int) -> float:
    return result.figures.get(f"share_{label}", 0)


def study_clusters(model: TextureModel, results: Sequence[Result]) -> list[Summary]:
    """Return each cluster's figures, over all of a study's mosaics."""
    from gpuskin.mosaic.wording import distinguishing_features, in_words

    whole, clusters = sum(result.figures.get("area_mm2", 0) for result in results), []
    for label, profile in enumerate(model.profiles, 1):
        area = sum(_share(result, label) * result.figures.get("area_mm2", 0) for result in results)
        clusters.append(
            {
                "label": label,
                "description": in_words(profile, model),
                "area_mm2": area,
                "fraction": area and area / whole,
                "distinguishing": distinguishing_features(profile),
            }
        )
    return clusters


def study_page(study: Study, summary: Summary) -> str:
    """Return the study's page, with a patch of each cluster from the mosaics richest in it."""
    results, patches = [one for one in study.succeeded if "patches" in one.outcome.extras], []
    for index, cluster in enumerate(summary["clusters"]):
        richest = sorted(results, key=lambda one: -_share(one, cluster["label"]))
        patches.append(
            [
                patch | {"label": f"{patch['label']} in {result.item.name}"}
                for result in richest[:PATCHES_IN_STUDY]
                for patch in result.outcome.extras["patches"][index]
            ]
        )
    return study.review(
        {key: value for key, value in summary.items() if key != "clusters"},
        "mosaic/texture_study.html",
        clusters=_shown(summary["clusters"], patches),
    )
