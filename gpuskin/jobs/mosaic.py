"""Jobs on one mosaic."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin import mosaic, ops
from gpuskin.backend import libraries_used
from gpuskin.errors import OutputError
from gpuskin.io.mosaic_images import pyramid, read_mosaic, write_channels, write_pyramid
from gpuskin.io.mosaic_tiles import number_tiles, read_tiles
from gpuskin.io.output import write_csv, write_map
from gpuskin.io.stacks import pixel_size_of
from gpuskin.jobs.run import FILE_LIBRARIES, Run, Summary, blaming, log
from gpuskin.mosaic.texture import CELL_UM, check_clustering, eight_bits
from gpuskin.report.mosaic import simulation_report, stitch_report, texture_report
from gpuskin.simulate.mosaic import DERMIS, Stage, simulate_mosaic

UM2_PER_MM2 = 1e6


@dataclass(frozen=True)
class StitchSettings:
    """The options of ``mosaic stitch``; `overlap` is a share of a tile."""

    grid: tuple[int, int] | None = None
    order: str | None = None
    start: str | None = None
    overlap: float | None = None
    level: bool = True
    pixel_size: float | None = None
    device: str = "auto"
    report: bool = True


@dataclass(frozen=True)
class TextureSettings:
    """The options of ``mosaic texture``; lengths in µm."""

    method: str = "kmeans"
    clusters: int | None = None
    cell_size: float = CELL_UM
    pixel_size: float | None = None
    device: str = "auto"
    report: bool = True


@dataclass(frozen=True)
class SimulateSettings:
    """The options of ``mosaic simulate``."""

    skin: str = "fair"
    seed: int = 0
    stage: Stage = Stage()  # noqa: RUF009 - it is frozen
    device: str = "cpu"
    report: bool = True


def stitch_job(folder: Path, out: Path, settings: StitchSettings) -> Summary:
    """Stitch the tiles in `folder`, and write the mosaic into `out`."""
    run = Run("mosaic stitch", out, settings, [folder])
    named = number_tiles(folder, settings.grid and math.prod(settings.grid))
    stated = settings.grid, settings.order, settings.start, settings.overlap
    scan = mosaic.Scan(
        *stated, named.numbers, named.line, "columns" if named.by_columns else "rows"
    )
    with run.stage("read", FILE_LIBRARIES):
        tiles, spacing = read_tiles(named.files)
    pixel_size = settings.pixel_size
    if spacing.x is not None:
        pixel_size = pixel_size_of(named.files[0], spacing, pixel_size)
    with run.stage("stitch"), blaming(folder):
        result = mosaic.stitch(tiles, scan, settings.device, settings.level)
    del tiles
    names = np.array([file.name for file in named.files])
    with run.stage("write", "tifffile"):
        levels = pyramid(result.image)
        write_pyramid(run.path("mosaic.ome.tif"), levels, pixel_size)
        _write_tables(run, names, result)
    figures = {"pixel_size_um": pixel_size, **_stitch_figures(names, result)}
    for warning in figures["warnings"]:
        log.warning("%s: %s", folder, warning)
    return run.finish(
        figures, lambda summary: stitch_report(str(folder), levels, names, result, summary)
    )


def _write_tables(run: Run, names: np.ndarray, result: mosaic.Mosaic) -> None:
    placed = np.column_stack([result.positions, result.scores]).round(3) + 0.0
    rows = ((name, *values) for name, values in zip(names, placed, strict=True))
    write_csv(run.path("positions.csv"), ("file", "y", "x", "score"), rows)
    seams = result.seams
    measured = np.column_stack([seams.offsets, seams.scores, result.misfits]).round(3) + 0.0
    header = ("file", "neighbour", "dy", "dx", "score", "misfit", "used")
    seam_rows = zip(*names[seams.pairs.T], *measured.T, result.used.astype(int), strict=True)
    write_csv(run.path("seams.csv"), header, seam_rows)


def _stitch_figures(names: np.ndarray, result: mosaic.Mosaic) -> Summary:
    layout, used = result.layout, result.used
    missing = math.prod(layout.grid) - len(names)
    unmatched = names[(result.scores == 0) & ~result.blank & used.any()]
    warnings = []
    if result.layout_basis == "assumed":
        warnings.append(
            f"the images do not show the tiles' order, so it is taken as {layout.order} from the "
            f"{layout.start}; state it with --order and --start"
        )
    if missing:
        warnings.append(f"the numbering skips {missing} of the grid's tiles, which are left black")
    if not result.abutted and used.sum() < len(used) / 2:
        warnings.append(f"only {used.sum()} of {len(used)} seams match; check them in the report")
    if len(unmatched):
        listed = ", ".join(unmatched[:5]) + ", …" * (len(unmatched) > 5)
        warnings.append(f"placed by the grid alone, as no neighbour matches: {listed}")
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
        "warnings": warnings,
    }


def texture_job(path: Path, out: Path, settings: TextureSettings) -> Summary:
    """Map the texture of the image at `path`, and write the maps into `out`."""
    check_clustering(settings.method, settings.clusters)
    run = Run("mosaic texture", out, settings, [path])
    with run.stage("read", FILE_LIBRARIES):
        image, spacing = read_mosaic(path)
    pixel_size = pixel_size_of(path, spacing, settings.pixel_size)
    with run.stage("texture"), blaming(path), libraries_used() as clustered_by:
        image = eight_bits(image)
        result = mosaic.map_texture(
            image,
            pixel_size,
            settings.method,
            settings.clusters,
            settings.cell_size,
            settings.device,
        )
    run.summary["libraries"]["clustering"] = ", ".join(clustered_by) or run.backend.libraries
    cell_size = result.cell * pixel_size
    with run.stage("write", "tifffile"):
        write_channels(run.path("features.ome.tif"), result.features, ops.FEATURE_NAMES, cell_size)
        write_map(run.path("clusters.tif"), result.clusters, cell_size)
    if not result.described:
        log.warning("%s: HDBSCAN finds no separate textures; k-means will divide them anyway", path)
    area = result.areas.sum()
    figures = {
        "shape": image.shape,
        "pixel_size_um": pixel_size,
        "cell_px": result.cell,
        "cell_um": cell_size,
        "method": settings.method,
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
    return run.finish(figures, lambda summary: texture_report(str(path), image, result, summary))


def simulate_job(out: Path, settings: SimulateSettings) -> Summary:
    """Write simulated tiles into ``out/tiles``, and their truth beside them."""
    run, stage = Run("mosaic simulate", out, settings), settings.stage
    with run.stage("simulate", "numpy, scipy"):
        scan = simulate_mosaic(settings.skin, stage, settings.seed)
    names = [f"tile-{index:04}.tif" for index in range(len(scan.tiles))]
    folder = run.path("tiles")
    if others := sorted({file.name for file in folder.glob("tile-*.tif")} - set(names)):
        raise OutputError(f"{folder / others[0]}: is from another mosaic; choose another -o")
    for name, tile in zip(names, scan.tiles, strict=True):
        write_map(folder / name, tile, scan.pixel_size)
    rows = ((name, *corner) for name, corner in zip(names, scan.positions.round(3), strict=True))
    write_csv(run.path("true-positions.csv"), ("file", "y", "x"), rows)
    write_map(run.path("true-layers.tif"), scan.layers, 1.0)
    figures = {
        "simulated": True,
        "skin": settings.skin,
        "tiles": len(names),
        "pixel_size_um": scan.pixel_size,
        "dermis_fraction": (scan.layers == DERMIS).mean(),
    }
    return run.finish(figures, lambda summary: simulation_report(scan, summary))
