"""Stitching 256 Mpx and mapping its texture, from files to files."""

import contextlib
import importlib.util
import io
import json
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Table, beside, devices, kept, one_thread, timed, warm_seconds
from benchmarks.processes import CURRENT, RELEASE, release
from gpuskin import mosaic, ops
from gpuskin.backend import thread_count
from gpuskin.mosaic.layout import Layout
from gpuskin.simulate.mosaic import Stage, simulate_mosaic
from tests.support.mosaics import read_positions, worst_error

ORDER = 40
STITCHES = 5
STAGE = Stage(grid=(16, 16), tile=(1000, 1000), blank=(100,))
# With the usual grain, m2stitch finds no pair and gives up.
PEER_STAGE = Stage(grid=(3, 3), tile=(1000, 1000), grain=0.03)


def tiles_of(name, skin, stage):
    return kept(name, lambda: simulate_mosaic(skin, stage), "tiles", "positions")


def write_tiles(folder, tiles):
    folder.mkdir()
    for index, tile in enumerate(tiles):
        Image.fromarray(tile).save(folder / f"v{index:07}.bmp")
    return folder


def m2stitch_positions(tiles, cells):
    import m2stitch

    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        # Its default threshold of 0.5 is past what grainy tiles reach.
        table, _ = m2stitch.stitch_images(
            tiles, position_indices=cells, row_col_transpose=False, ncc_threshold=0.1
        )
    return table[["y_pos", "x_pos"]].to_numpy(float)


def beside_m2stitch():
    scan, stage = tiles_of("nine tiles", "dark", PEER_STAGE), PEER_STAGE
    cells = Layout.of(stage.grid, stage.order, stage.start, np.arange(len(scan.tiles))).cells
    error = worst_error(mosaic.stitch(scan.tiles, device="cpu").positions, scan.positions)
    row = {"work": "`stitch`, 3×3 tiles in memory", "device": "cpu"}
    with one_thread():
        seconds = warm_seconds(lambda: mosaic.stitch(scan.tiles, device="cpu"), 3)
        if not importlib.util.find_spec("m2stitch"):
            return row | {"seconds": seconds, "result": "m2stitch is not installed"}
        importlib.import_module("m2stitch")  # Its import is not to be timed.
        positions, peer_seconds = timed(lambda: m2stitch_positions(scan.tiles, cells))
    result = f"worst tile {error:.2f} px; peer {worst_error(positions, scan.positions):.2f}"
    return row | beside(seconds, "m2stitch", peer_seconds) | {"result": result}


def stitch_and_map(checkout, device, tiles, out):
    """Run both commands. Each version maps the mosaic that it has stitched."""
    options = f"--device={device}", "--pixel-size=0.5"
    image = out / "stitch/mosaic.ome.tif"
    return {
        name: checkout.command("mosaic", name, path, "-o", out / name, *options)
        for name, path in (("stitch", tiles), ("texture", image))
    }


def stitch_once(checkout, device, tiles, out):
    options = f"--device={device}", "--pixel-size=0.5"
    run = checkout.command("mosaic", "stitch", tiles, "-o", out, *options)
    shutil.rmtree(out)
    return run


def command_rows(folder):
    scan = tiles_of("mosaic", "fair", STAGE)
    tiles = write_tiles(folder / "all", scan.tiles)
    few = write_tiles(folder / "few", tiles_of("nine tiles", "dark", PEER_STAGE).tiles)

    def measure(checkout, device, name):
        # The first run compiles the kernels.
        stitch_and_map(checkout, device, few, folder / f"{name}-first")
        runs = stitch_and_map(checkout, device, tiles, folder / name)
        # A stitch is short enough for the machine's state to show, so it takes a median.
        again = (folder / f"{name}-{number}" for number in range(STITCHES - 1))
        stitches = [runs["stitch"], *(stitch_once(checkout, device, tiles, out) for out in again)]
        runs["stitch"] = sorted(stitches, key=lambda run: run.seconds)[STITCHES // 2]
        error = worst_error(read_positions(folder / name / "stitch"), scan.positions, STAGE.blank)
        shape = json.loads((folder / name / "texture/summary.json").read_text())["shape"]
        return runs, {"stitch": f"worst tile {error:.2f} px", "texture": "{}×{} px".format(*shape)}

    earlier, earlier_results = measure(release(), "cpu", "release")
    for device in devices():
        runs, results = measure(CURRENT, device, device)
        for name, own in runs.items():
            yield {
                "work": f"`mosaic {name}`",
                "device": device,
                **beside(own.seconds, RELEASE, earlier[name].seconds),
                "peak MB": own.peak_megabytes,
                "peer peak MB": earlier[name].peak_megabytes,
                "result": f"{results[name]}; peer {earlier_results[name]}",
            }


def run():
    with tempfile.TemporaryDirectory() as name:
        yield Table(
            f"A mosaic of 256 Mpx, beside {RELEASE}",
            f"""16×16 simulated BMP tiles of 1000×1000 in snake order, with 10% overlap, shading,
            gain changes, stage jitter and a blank tile, whose own error is left out. Stitching is
            told none of that. `mosaic texture` computes all {len(ops.FEATURE_NAMES)} features of
            the result, and then k-means. Each is timed from starting Python to its exit, with all
            outputs and the report; the stitch is the median of {STITCHES} runs. The release has the
            CPU's {thread_count()} threads.""",
            list(command_rows(Path(name))),
        )
    yield Table(
        "Stitching, beside m2stitch",
        """Each has one thread. The simulated tiles are of 1000×1000, with a fifth of the usual
        grain. m2stitch is given their grid and only finds positions, while `stitch` also finds the
        grid and blends the tiles.""",
        [beside_m2stitch()],
    )
