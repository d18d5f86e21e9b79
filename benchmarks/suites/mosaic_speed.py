"""Stitching 256 Mpx and mapping its texture, from files to files."""

import contextlib
import importlib.util
import io
import json
import tempfile
import warnings
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.harness import Table, devices, peak_megabytes, timed, warm_seconds
from gpuskin import mosaic, ops
from gpuskin.backend import backend_for, to_host
from gpuskin.io.mosaic_images import read_mosaic
from gpuskin.mosaic.layout import Layout
from gpuskin.simulate.mosaic import Stage, simulate_mosaic
from tests.support.mosaics import read_positions, worst_error

ORDER = 40
STAGE = Stage(grid=(16, 16), tile=(1000, 1000), blank=(100,))
# With the usual grain, m2stitch finds no pair and gives up.
PEER_STAGE = Stage(grid=(3, 3), tile=(1000, 1000), grain=0.03)


def command(*arguments):
    """Run the command line in a fresh Python. Return its summary, seconds and peak MB."""
    words = ["mosaic", *map(str, arguments)]
    code = f"from gpuskin.cli import app\napp({words!r}, standalone_mode=False)"
    peak, seconds = timed(lambda: peak_megabytes(code))
    return json.loads(Path(words[words.index("-o") + 1], "summary.json").read_text()), seconds, peak


def opencv_seconds(tiles, layout):
    """Return the time inside `phaseCorrelate` alone, over all neighbours."""
    pairs = (tiles[pair].astype(np.float32) for axis in (0, 1) for pair in layout.pairs(axis))
    return sum(timed(lambda pair=pair: cv2.phaseCorrelate(*pair))[1] for pair in pairs)


def m2stitch_positions(tiles, cells):
    import m2stitch

    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        # Its default threshold of 0.5 is past what grainy tiles reach.
        table, _ = m2stitch.stitch_images(
            tiles, position_indices=cells, row_col_transpose=False, ncc_threshold=0.1
        )
    return table[["y_pos", "x_pos"]].to_numpy(float)


def layout_of(stage):
    return Layout.of(stage.grid, stage.order, stage.start, np.arange(np.prod(stage.grid)))


def beside_m2stitch():
    scan = simulate_mosaic("dark", PEER_STAGE)
    tiles, truth = scan.tiles, scan.positions
    own = warm_seconds(lambda: mosaic.stitch(tiles, device="cpu"), 3)
    row = {
        "work": "`stitch` on 3×3 tiles in memory",
        "device": "cpu",
        "seconds": own,
        "peak MB": None,
        "peer": "m2stitch is not installed",
        "peer seconds": None,
        "ratio": None,
        "result": f"worst tile {worst_error(mosaic.stitch(tiles).positions, truth):.2f} px",
    }
    if importlib.util.find_spec("m2stitch"):
        positions, seconds = timed(lambda: m2stitch_positions(tiles, layout_of(PEER_STAGE).cells))
        row |= {"peer": "m2stitch", "peer seconds": seconds, "ratio": seconds / own}
        row["result"] += f"; peer {worst_error(positions, truth):.2f} px"
    return row


def run():
    scan = simulate_mosaic("fair", STAGE)
    opencv = opencv_seconds(scan.tiles, layout_of(STAGE))
    stitched, mapped = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tiles").mkdir()
        for index, tile in enumerate(scan.tiles):
            Image.fromarray(tile).save(folder / f"tiles/v{index:07}.bmp")
        for device in devices():
            # This compiles the kernels, as a user's first run does.
            mosaic.map_texture(
                mosaic.stitch(scan.tiles[:2], device=device).image, 0.5, device=device
            )
            options = "--device", device, "--pixel-size", 0.5
            _, seconds, peak = command("stitch", folder / "tiles", "-o", folder / "out", *options)
            error = worst_error(read_positions(folder / "out"), scan.positions, STAGE.blank)
            stitched.append(
                {
                    "work": "`mosaic stitch`",
                    "device": device,
                    "seconds": seconds,
                    "peak MB": peak,
                    "peer": "OpenCV",
                    "peer seconds": opencv,
                    "ratio": opencv / seconds,
                    "result": f"worst tile {error:.2f} px",
                }
            )
            stack, put = scan.tiles[:60], backend_for(device).put
            stack_seconds = warm_seconds(
                lambda put=put, stack=stack: to_host(ops.texture_features(put(stack)).values), 3
            )
            image = folder / "out/mosaic.ome.tif"
            summary, seconds, peak = command("texture", image, "-o", folder / "map", *options)
            pixels, stack_speed = np.prod(summary["shape"]) / 1e6, stack.size / 1e6 / stack_seconds
            whole = read_mosaic(image)[0]
            warm = warm_seconds(partial(mosaic.map_texture, whole, 0.5, device=device), 1)
            mapped += [
                {
                    "work": work,
                    "device": device,
                    "seconds": taken,
                    "Mpx/s": pixels / taken,
                    "stack Mpx/s": stack_speed,
                    "% of the stack's": 100 * pixels / taken / stack_speed,
                    "peak MB": peak,
                }
                for work, taken in (
                    ("`map_texture`, warm", warm),
                    ("`mosaic texture`, the whole command", seconds),
                )
            ]
    yield Table(
        "Stitching 256 Mpx",
        """16×16 simulated BMP tiles of 1000×1000 in snake order, with 10% overlap, shading, gain
        changes, stage jitter and a blank tile, whose own error is left out. The command is told
        none of that. It runs in a fresh process, from starting Python to the written pyramid and
        report. OpenCV's time is that inside `phaseCorrelate` on the 480 whole-tile pairs. m2stitch
        gets 3×3 tiles with a fifth of the usual grain, and their grid; it only finds positions.""",
        [*stitched, beside_m2stitch()],
    )
    yield Table(
        "Texture of that mosaic",
        f"""All {len(ops.FEATURE_NAMES)} features of {pixels:.0f} Mpx, then k-means. The whole
        command also starts Python, loads the kernels, reads the mosaic, and writes the maps and
        report; the peak is its own. The stack's speed is a warm `texture_features` on
        60×1000×1000 in memory.""",
        mapped,
    )
