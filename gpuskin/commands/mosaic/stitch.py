"""``mosaic stitch``: folders of tiles to mosaics, and VivaCubes to stacks of them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.choices import Corner, Order
from gpuskin.commands.base import PixelSize, StudyCommand, length_option, off_switch
from gpuskin.commands.mosaic import stitched
from gpuskin.commands.mosaic.cube import stitch_cube
from gpuskin.commands.mosaic.options import (
    GRID,
    check_pixel_size,
    grid_of,
    pixel_size_for,
    share_of,
)
from gpuskin.commands.mosaic.stitched import MOSAIC, POSITIONS, SEAMS, Stitched
from gpuskin.errors import blaming
from gpuskin.study import Item, Job, Outcome, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.mosaic_tiles import Numbering
    from gpuskin.io.spacing import Spacing
    from gpuskin.mosaic import Mosaic, Scan

FOUND = "By default it is found from the images."


@dataclass
class _Tiles:
    """A folder's tiles, with their pixels and spacing if those have been read already."""

    named: Numbering
    pixels: tuple[np.ndarray, Spacing] | None = None


@dataclass(frozen=True, kw_only=True)
class Stitch(StudyCommand):
    """Stitch each folder of tiles into a pyramidal OME-TIFF, and each VivaCube into one frame."""

    name = "mosaic stitch"

    grid: Annotated[str | None, GRID] = None
    order: Annotated[Order | None, typer.Option(help=f"How the scan ran. {FOUND}")] = None
    start: Annotated[Corner | None, typer.Option(help=f"The first tile's corner. {FOUND}")] = None
    overlap: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help=f"Tile overlap; 0 lays tiles side by side. {FOUND}"),
    ] = None
    level: Annotated[bool, off_switch("--keep-levels", "Do not correct shading or gains.")] = True
    pixel_size: PixelSize = None
    z_step: Annotated[float | None, length_option("Step between a cube's levels in µm.")] = None

    def printed(self, summary: Summary) -> Summary:
        figures = stitched.columns_of(summary) if "overlap" in summary else {}
        return figures | {key: summary.get(key) for key in ("levels", "device")}

    def run(self) -> Summary:
        from gpuskin.mosaic import Scan
        from gpuskin.study.finding import TILE_FOLDERS

        check_pixel_size(self.pixel_size)
        grid = None if self.grid is None else grid_of(self.grid)
        overlap = None if self.overlap is None else share_of(self.overlap)
        stated = Scan(grid, self.order, self.start, overlap)
        job = Job(
            inputs=TILE_FOLDERS,
            read=partial(_read, stated),
            compute=partial(self._compute, stated),
            outputs=(MOSAIC, POSITIONS, SEAMS),
        )
        with self.study(job) as study:
            study.process()
            return study.finish()

    def _compute(self, stated: Scan, run: Run, item: Item, read: dict[Path, _Tiles]) -> Outcome:
        folders = {one: partial(self._stitch, stated, item, read[one]) for one in read}
        if item.path in folders:
            return stitched.finish(run, item.label, folders[item.path](run, None))
        return stitch_cube(run, item.label, folders, item.spacing.get("z_step", self.z_step))

    def _stitch(
        self, stated: Scan, item: Item, source: _Tiles, run: Run, guide: Mosaic | None
    ) -> Stitched:
        """Stitch one folder of tiles, in the layout of any `guide`."""
        import numpy as np

        from gpuskin import mosaic
        from gpuskin.io.mosaic_tiles import read_tiles
        from gpuskin.io.spacing import pixel_size_of
        from gpuskin.mosaic.cube import like

        named = source.named
        likely: Order = "columns" if named.by_columns else "rows"
        scan = replace(
            stated,
            numbers=named.numbers,
            line=named.line,
            likely_order=likely,
            one_scan=named.has_axes,
        )
        pixel_size = pixel_size_for(item, self.pixel_size)
        with run.reading():
            tiles, spacing = source.pixels or read_tiles(named.files)
        source.pixels = None  # So that the tiles are freed before the mosaic is written.
        if spacing.x is not None:
            pixel_size = pixel_size_of(named.files[0], spacing, pixel_size)
        with run.stage("stitch"), blaming(named.files[0].parent):
            result = mosaic.stitch(
                tiles, like(guide, scan) if guide else scan, self.device, self.level
            )
        if guide:
            result = replace(result, layout_basis=guide.layout_basis)
        return Stitched(result, np.array([file.name for file in named.files]), pixel_size)


def _read(stated: Scan, item: Item) -> dict[Path, _Tiles]:
    """Read a folder of tiles. A cube's levels are only numbered here, and read one at a time."""
    from gpuskin.io.mosaic_tiles import number_tiles, read_tiles
    from gpuskin.io.search import cube_levels

    count = stated.grid and math.prod(stated.grid)
    if levels := cube_levels(item.path):
        return {level: _Tiles(number_tiles(level, count)) for level in levels}
    named = number_tiles(item.path, count)
    return {item.path: _Tiles(named, read_tiles(named.files))}
