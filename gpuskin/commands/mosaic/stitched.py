"""The files, figures and page of one stitched mosaic."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuskin.errors import listed
from gpuskin.io.output import write_csv
from gpuskin.report.page import render, thumbnail
from gpuskin.study import Outcome, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.mosaic import Mosaic

MOSAIC, POSITIONS, SEAMS = "mosaic.ome.tif", "positions.csv", "seams.csv"
COLUMNS = ("grid", "order", "start", "overlap", "seams", "seams_used", "median_score")
UNUSED_COLOUR, ABUTTED_COLOUR = "#ff2d55", "#b8c0cc"
WORST_SEAMS = 8


class Stitched(NamedTuple):
    """A mosaic, its tiles' names, and its pixel size in µm if that is known."""

    mosaic: Mosaic
    names: np.ndarray
    pixel_size: float | None


def finish(run: Run, title: str, stitched: Stitched) -> Outcome:
    """Write all the outputs of one mosaic."""
    from gpuskin.backend.threads import meanwhile
    from gpuskin.io.mosaic_images import pyramid, write_pyramid
    from gpuskin.report.mosaic_figures import View

    result, names, pixel_size = stitched
    with run.stage("write", "tifffile"):
        levels = pyramid(result.image)

    def pictures() -> tuple[dict[str, Any], dict[str, Any]]:
        view = View(result.image, pixel_size, levels[1:])
        return view.zoomable(), view.overview("mosaic")

    # Writing keeps only one core busy, so the report's pictures are made beside it.
    with meanwhile(lambda: pictures() if run.request.report else ({}, {})) as drawn:
        with run.stage("write", "tifffile"):
            write_pyramid(run.path(MOSAIC), levels, pixel_size)
            _write_tables(run, names, result)
        zoomable, overview = drawn()
    figures = {"pixel_size_um": pixel_size, **_figures(run, names, result)}
    summary = run.finish(figures, partial(page, title, zoomable, stitched))
    return Outcome(columns_of(summary), {"thumbnails": [overview]} if overview else {})


def columns_of(summary: Summary) -> Summary:
    """Return a mosaic's main figures, each as one number or text."""
    ways = zip(summary["overlap"], ("down", "across"), strict=True)
    shares = ", ".join(f"{share:.1%} {way}" for share, way in ways if share is not None)
    return {name: summary[name] for name in COLUMNS} | {
        "grid": "{}x{}".format(*summary["grid"]),
        "overlap": "none; the tiles are abutted" if summary["abutted"] else shares,
    }


def _write_tables(run: Run, names: np.ndarray, result: Mosaic) -> None:
    import numpy as np

    placed = np.column_stack([result.positions, result.scores]).round(3) + 0.0
    rows = ((name, *values) for name, values in zip(names, placed, strict=True))
    write_csv(run.path(POSITIONS), ("file", "y", "x", "score"), rows)
    seams = result.seams
    measured = np.column_stack([seams.offsets, seams.scores, result.misfits]).round(3) + 0.0
    header = ("file", "neighbour", "dy", "dx", "score", "misfit", "used")
    seam_rows = zip(*names[seams.pairs.T], *measured.T, result.used.astype(int), strict=True)
    write_csv(run.path(SEAMS), header, seam_rows)


def _figures(run: Run, names: np.ndarray, result: Mosaic) -> Summary:
    """Return the figures of a mosaic, and warn of what is doubtful in it."""
    import numpy as np

    layout, used = result.layout, result.used
    missing = math.prod(layout.grid) - len(names)
    unmatched = names[(result.scores == 0) & ~result.blank & used.any()]
    if result.layout_basis == "assumed":
        run.warn(
            f"the images do not show the tiles' order, so it is taken as {layout.order} from the "
            f"{layout.start}; state it with --order and --start"
            + (", and give --overlap if the tiles overlap" if result.abutted else "")
        )
    if missing:
        run.warn(f"the numbering skips {missing} of the grid's tiles, which are left black")
    if not result.abutted and used.sum() < len(used) / 2:
        run.warn(f"only {used.sum()} of {len(used)} seams match; check them in the report")
    elif result.islands > 1:
        run.warn(
            f"no seam joins {result.islands} groups of tiles, so the grid alone places them; it may"
            " be sheared, or overlap one way only"
        )
    if len(unmatched):
        run.warn(f"placed by the grid alone, as no neighbour matches: {listed(unmatched.tolist())}")
    return {
        "shape": result.image.shape,
        "tiles": len(names),
        "tile_shape": result.tile_shape,
        "footer_rows": result.footer_rows,
        "grid": layout.grid,
        "order": layout.order,
        "start": layout.start,
        "order_from": result.layout_basis,
        "abutted": result.abutted,
        "overlap": result.overlap,
        "seams": len(used),
        "seams_used": used.sum(),
        "median_score": np.median(result.seams.scores[used]) if used.any() else None,
        "worst_misfit_px": result.misfits[used].max() if used.any() else None,
        "gain_range": [result.levels.gains.min(), result.levels.gains.max()],
        "darkest_shading": result.levels.shading.min() / result.levels.shading.max(),
        "blank_tiles": names[result.blank],
        "unmatched_tiles": unmatched,
        "missing_tiles": missing,
    }


def page(title: str, zoomable: dict[str, Any], stitched: Stitched, summary: Summary) -> str:
    """Return the page for a stitched mosaic."""
    import numpy as np

    from gpuskin.report import mosaic_figures as draw

    result, names, pixel_size = stitched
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
                "colour": draw.score_colour(score) if used else unused,
                "tiles": " and ".join(names[pair]),
                "score": round(float(score), 2),
                "misfit": None if np.isnan(misfit) else round(float(misfit), 1),
                "used": bool(used),
            }
        )
    shading = draw.stretched((result.levels.shading / result.levels.shading.max()) ** 2, 1)
    unit = "µm" if pixel_size else "px"
    return render(
        "mosaic/stitch.html",
        title=title,
        summary=summary,
        view=zoomable,
        tile=size.max(),
        seams=seams,
        worst=sorted(seams, key=lambda seam: (seam["used"], seam["score"]))[:WORST_SEAMS],
        keys={f"score {score}": draw.score_colour(score) for score in (0.1, 0.5, 0.9)}
        | {"not used": UNUSED_COLOUR, "abutted": ABUTTED_COLOUR},
        shading=thumbnail("shading", shading, size * (pixel_size or 1), unit=unit),
    )
