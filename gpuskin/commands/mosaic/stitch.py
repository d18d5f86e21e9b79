"""``mosaic stitch``: folders of tiles to mosaics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.choices import Corner, Order
from gpuskin.commands.base import PixelSize, StudyCommand, off_switch
from gpuskin.commands.mosaic.options import GRID, check_pixel_size, grid_of, share_of
from gpuskin.errors import blaming
from gpuskin.io.output import write_csv
from gpuskin.report.page import image_uri, render
from gpuskin.study import Item, Job, Outcome, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.mosaic_tiles import Numbering
    from gpuskin.mosaic import Mosaic, Scan

MOSAIC, POSITIONS, SEAMS = "mosaic.ome.tif", "positions.csv", "seams.csv"
COLUMNS = ("grid", "order", "start", "overlap", "seams", "seams_used", "median_score")
FOUND = "By default it is found from the images."
UNUSED_COLOUR, ABUTTED_COLOUR = "#ff2d55", "#b8c0cc"
WORST_SEAMS = 8


@dataclass(frozen=True, kw_only=True)
class Stitch(StudyCommand):
    """Stitch each folder of tiles into one pyramidal OME-TIFF."""

    name = "mosaic stitch"

    grid: Annotated[str | None, GRID] = None
    order: Annotated[Order | None, typer.Option(help=f"How the scan ran. {FOUND}")] = None
    start: Annotated[Corner | None, typer.Option(help=f"The first tile's corner. {FOUND}")] = None
    overlap: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help=f"Of a tile; 0 lays tiles side by side. {FOUND}"),
    ] = None
    level: Annotated[bool, off_switch("--keep-levels", "Do not correct shading or gains.")] = True
    pixel_size: PixelSize = None

    def printed(self, summary: Summary) -> Summary:
        return (_columns(summary) if "grid" in summary else {}) | {"device": summary["device"]}

    def run(self) -> Summary:
        from gpuskin.mosaic import Scan
        from gpuskin.study.finding import TILE_FOLDERS

        check_pixel_size(self.pixel_size)
        grid = None if self.grid is None else grid_of(self.grid)
        overlap = None if self.overlap is None else share_of(self.overlap)
        stated = Scan(grid, self.order, self.start, overlap)
        job = Job(
            inputs=TILE_FOLDERS,
            read=partial(_number, stated),
            compute=partial(self._stitch, stated),
            outputs=(MOSAIC, POSITIONS, SEAMS),
        )
        with self.study(job) as study:
            study.process()
            return study.finish()

    def _stitch(self, stated: Scan, run: Run, item: Item, named: Numbering) -> Outcome:
        import numpy as np

        from gpuskin import mosaic
        from gpuskin.io.mosaic_images import pyramid, write_pyramid
        from gpuskin.io.mosaic_tiles import read_tiles
        from gpuskin.io.spacing import pixel_size_of

        likely: Order = "columns" if named.by_columns else "rows"
        scan = replace(stated, numbers=named.numbers, line=named.line, likely_order=likely)
        with run.reading():  # Not ahead, so that the tiles can be freed before the writing.
            tiles, spacing = read_tiles(named.files)
        pixel_size = item.spacing.get("pixel_size", self.pixel_size)
        check_pixel_size(pixel_size)
        if spacing.x is not None:
            pixel_size = pixel_size_of(named.files[0], spacing, pixel_size)
        with run.stage("stitch"), blaming(item.path):
            result = mosaic.stitch(tiles, scan, self.device, self.level)
        del tiles
        names = np.array([file.name for file in named.files])
        with run.stage("write", "tifffile"):
            levels = pyramid(result.image)
            write_pyramid(run.path(MOSAIC), levels, pixel_size)
            _write_tables(run, names, result)
        figures = {"pixel_size_um": pixel_size, **_figures(run, names, result)}
        summary = run.finish(figures, partial(page, str(item.path), levels, names, result))
        return Outcome(_columns(summary))


def _number(stated: Scan, item: Item) -> Numbering:
    from gpuskin.io.mosaic_tiles import number_tiles

    return number_tiles(item.path, stated.grid and math.prod(stated.grid))


def _columns(summary: Summary) -> Summary:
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
        listed = ", ".join(unmatched[:5]) + ", …" * (len(unmatched) > 5)
        run.warn(f"placed by the grid alone, as no neighbour matches: {listed}")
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


def page(
    title: str,
    levels: Sequence[np.ndarray],
    names: np.ndarray,
    result: Mosaic,
    summary: Summary,
) -> str:
    """Return the page for a stitched mosaic; `levels` is its pyramid."""
    import numpy as np
    from PIL import Image

    from gpuskin.report import mosaic_figures as draw

    preview = next(level for level in levels if max(level.shape) <= 1.3 * draw.PREVIEW_PIXELS)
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
                "score": score,
                "misfit": None if np.isnan(misfit) else misfit,
                "used": used,
            }
        )
    shading = result.levels.shading / result.levels.shading.max()
    shading = Image.fromarray(draw.stretched(shading**2, 1)).resize(
        tuple(200 * size[::-1] // size.max()), 2
    )
    return render(
        "mosaic/stitch.html",
        title=title,
        summary=summary,
        preview=image_uri(draw.stretched(preview, draw.white(preview))),
        seams=seams,
        worst=sorted(seams, key=lambda seam: (seam["used"], seam["score"]))[:WORST_SEAMS],
        keys={f"score {score}": draw.score_colour(score) for score in (0.1, 0.5, 0.9)}
        | {"not used": UNUSED_COLOUR, "abutted": ABUTTED_COLOUR},
        shading=image_uri(np.asarray(shading)),
    )
