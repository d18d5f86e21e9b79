"""The reports of the commands on a mosaic."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from gpuskin.mosaic import Mosaic, TextureMap
from gpuskin.ops.resample import resample
from gpuskin.report.page import image_uri, render
from gpuskin.simulate.mosaic import DERMIS, SimulatedMosaic

PREVIEW_PIXELS = 1800
SCORE_COLOURS = np.array([(255, 140, 0), (255, 230, 60), (60, 200, 255)])
UNUSED_COLOUR, ABUTTED_COLOUR = "#ff2d55", "#b8c0cc"
CLUSTER_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00"),
    *("#56b4e9", "#7b3fbf", "#8fd14f", "#e8174b", "#8c5a2b", "#1fd6c8"),
)
WORST_SEAMS = 8
CELLS_IN_PATCH = 3


def _stretched(pixels: np.ndarray, white: float) -> np.ndarray:
    return np.clip(pixels * np.float32(255 / white), 0, 255).astype(np.uint8)


def _white(pixels: np.ndarray) -> float:
    return float(np.percentile(pixels[::4, ::4], 99.8)) or 1.0


def _hex(colour: Sequence[float] | np.ndarray) -> str:
    return "#" + bytes(round(channel) for channel in colour).hex()


def _score_colour(score: float) -> str:
    return _hex([np.interp(score, (0, 0.5, 1), channel) for channel in SCORE_COLOURS.T])


def stitch_report(
    title: str,
    levels: Sequence[np.ndarray],
    names: np.ndarray,
    result: Mosaic,
    summary: dict[str, Any],
) -> str:
    """Return the page for a stitched mosaic; `levels` is its pyramid."""
    preview = next(level for level in levels if max(level.shape) <= 1.3 * PREVIEW_PIXELS)
    size, seams = np.array(result.tile_shape), []
    for pair, axis, score, used, misfit in zip(
        result.seams.pairs,
        result.seams.axes,
        result.seams.scores,
        result.used,
        result.misfits,
        strict=True,
    ):
        middle = result.positions[pair].mean(axis=0) + size / 2
        reach = 0.36 * size * (axis, 1 - axis)
        registered = result.overlap[axis] > 0 and not result.abutted
        unused = UNUSED_COLOUR if registered else ABUTTED_COLOUR
        seams.append(
            {
                "line": np.rint([middle - reach, middle + reach]).astype(int).tolist(),
                "colour": _score_colour(score) if used else unused,
                "tiles": " and ".join(names[pair]),
                "score": score,
                "misfit": None if np.isnan(misfit) else misfit,
                "used": used,
            }
        )
    shading = result.levels.shading / result.levels.shading.max()
    shading = Image.fromarray(_stretched(shading**2, 1)).resize(
        tuple(200 * size[::-1] // size.max()), 2
    )
    return render(
        "mosaic-stitch.html",
        title=title,
        summary=summary,
        preview=image_uri(_stretched(preview, _white(preview))),
        seams=seams,
        worst=sorted(seams, key=lambda seam: (seam["used"], seam["score"]))[:WORST_SEAMS],
        keys={f"score {score}": _score_colour(score) for score in (0.1, 0.5, 0.9)}
        | {"not used": UNUSED_COLOUR, "abutted": ABUTTED_COLOUR},
        shading=image_uri(np.asarray(shading)),
    )


def _cluster_colour(label: int) -> str:
    if label <= len(CLUSTER_COLOURS):
        return CLUSTER_COLOURS[label - 1]
    return _hex(np.multiply(colorsys.hsv_to_rgb(label * 0.618 % 1, 0.75, 0.9), 255))


def _reduced(image: np.ndarray) -> np.ndarray:
    scale = max(max(image.shape) / PREVIEW_PIXELS, 1)
    shape = (max(round(image.shape[0] / scale), 1), max(round(image.shape[1] / scale), 1))
    return resample(image[None], scale, shape)[0]


def texture_report(
    title: str, image: np.ndarray, result: TextureMap, summary: dict[str, Any]
) -> str:
    """Return the page for the texture of a ``uint8`` image."""
    preview, side = _reduced(image), CELLS_IN_PATCH * result.cell
    white = _white(preview)

    def patch(cell: np.ndarray) -> str:
        corner = np.minimum(
            (cell - CELLS_IN_PATCH // 2) * result.cell, np.subtract(image.shape, side)
        )
        top, left = np.maximum(corner, 0)
        return image_uri(_stretched(image[top : top + side, left : left + side], white))

    clusters = [
        {
            **figures,
            "colour": _cluster_colour(cluster.label),
            "patches": [patch(cell) for cell in cluster.typical],
        }
        for cluster, figures in zip(result.described, summary["clusters"], strict=True)
    ]
    return render(
        "mosaic-texture.html",
        title=title,
        summary={key: value for key, value in summary.items() if key != "clusters"},
        preview=image_uri(_stretched(preview, white)),
        clusters=clusters,
        labels=result.clusters.tolist(),
        patch_um=side * result.pixel_size,
    )


def simulation_report(scan: SimulatedMosaic, summary: dict[str, Any]) -> str:
    """Return the page for simulated tiles and their truth."""
    layers = _reduced(np.where(scan.layers == DERMIS, np.uint8(70), np.uint8(200)))
    figures = {
        "The first tiles": image_uri(np.hstack(list(scan.tiles[:3]))),
        "True layers: the epidermis is light, the dermis dark": image_uri(layers.astype(np.uint8)),
    }
    title = f"Simulated mosaic of {summary['skin']} skin"
    return render("figures.html", title=title, kind="Simulation", summary=summary, figures=figures)
