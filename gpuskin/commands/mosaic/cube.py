"""The part of ``mosaic stitch`` that puts a VivaCube's mosaics into one frame."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuskin.commands.mosaic import stitched
from gpuskin.commands.mosaic.stitched import MOSAIC, Stitched
from gpuskin.errors import InputError, listed
from gpuskin.io.output import write_csv
from gpuskin.report.page import render
from gpuskin.report.study import link_to
from gpuskin.study import Outcome, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.mosaic import Mosaic

CUBE, LEVELS = "cube.ome.tif", "levels.csv"
# A level at which this share of the seams hold settles the layout, and no further one is tried.
CERTAIN = 0.75
# Stitches one level, given its `Run` and perhaps a mosaic whose layout it is to copy.
StitchLevel = Callable[[Run, "Mosaic | None"], Stitched]


def stitch_cube(
    run: Run, title: str, levels: Mapping[Path, StitchLevel], z_step: float | None
) -> Outcome:
    """Write each level's result into a folder of its own, and then all in one frame.

    Only a few mosaics are in memory at a time, however many levels there are.
    """
    import numpy as np

    from gpuskin.io.mosaic_images import write_cube
    from gpuskin.mosaic.cube import level_offset

    def run_of(level: Path) -> Run:
        return Run(run.request, run.folder, level, prefix=f"{level.name}/")

    with run.stage("stitch"):
        guide = _clearest(partial(stitch, run_of(level), None) for level, stitch in levels.items())
    rows: list[dict[str, Any]] = []
    above, corner = None, np.zeros(2)
    for level, stitch in levels.items():
        with run.stage("stitch"):
            own = run_of(level)
            result = stitch(own, guide)
            outcome = stitched.finish(own, f"{title}/{level.name}", result)
        run.summary["warnings"] += [f"{level.name}: {text}" for text in own.summary["warnings"]]
        placed_by = ""
        if above:
            _check_alike(level, result, above)
            with run.stage("align"):
                offset, registered = level_offset(above.mosaic, result.mosaic, run.request.device)
            corner, placed_by = corner + offset, "images" if registered else "stage"
        row = {"name": level.name, "corner": corner, "shape": result.mosaic.image.shape}
        rows.append(row | {"placed_by": placed_by, **outcome.figures, **outcome.extras})
        above = result
    assert above is not None
    corners = np.rint([row["corner"] for row in rows]).astype(int)
    corners -= corners.min(axis=0)
    shape = (corners + [row["shape"][:2] for row in rows]).max(axis=0)
    with run.stage("write", "tifffile"):
        files = [run.path(f"{level.name}/{MOSAIC}") for level in levels]
        write_cube(run.path(CUBE), files, corners, shape, above.pixel_size, z_step)
        lines = (
            (row["name"], *at, row["placed_by"]) for row, at in zip(rows, corners, strict=True)
        )
        write_csv(run.path(LEVELS), ("level", "y", "x", "placed_by"), lines)
    if by_stage := [row["name"] for row in rows if row["placed_by"] == "stage"]:
        run.warn(
            f"placed by the stage alone, as nothing matches the level above: {listed(by_stage)}"
        )
    columns = {name: rows[0][name] for name in ("grid", "order", "start")} | {"levels": len(rows)}
    columns |= {name: sum(row[name] for row in rows) for name in ("seams", "seams_used")}
    figures = {"shape": (len(rows), *shape), "pixel_size_um": above.pixel_size, "z_step_um": z_step}
    run.finish(figures | columns, partial(page, title, rows, corners))
    thumbnails = [one for row in (rows[0], rows[-1]) for one in row.get("thumbnails", ())]
    return Outcome(columns, {"thumbnails": thumbnails})


def _clearest(attempts: Iterator[Callable[[], Stitched]]) -> Mosaic:
    """Return the mosaic that shows the scan's layout best. One in glare or deep dermis may not."""
    from gpuskin.mosaic.cube import layout_certainty

    best, errors = None, []
    for attempt in attempts:
        try:
            found = attempt().mosaic
        except InputError as error:  # A broken tile will raise this again in the second pass.
            errors.append(error)
            continue
        best = max(best or found, found, key=layout_certainty)
        if layout_certainty(best) >= CERTAIN:
            break
    if best is None:
        raise errors[0]
    return best


def _check_alike(level: Path, result: Stitched, above: Stitched) -> None:
    forms = [
        (one.mosaic.tile_shape[1], one.mosaic.image.ndim, one.mosaic.image.dtype, one.pixel_size)
        for one in (result, above)
    ]
    if forms[0] != forms[1]:
        raise InputError(
            f"{level}: its tiles differ from the level above in size, colour or bit depth;"
            " stitch each level by itself"
        )


def page(title: str, rows: list[dict[str, Any]], corners: np.ndarray, summary: Summary) -> str:
    """Return the page for a cube, which links to each level's."""
    levels = [
        row | {"corner": corner, "link": link_to(f"{row['name']}/report.html")}
        for row, corner in zip(rows, corners, strict=True)
    ]
    return render("mosaic/cube.html", title=title, summary=summary, levels=levels)
