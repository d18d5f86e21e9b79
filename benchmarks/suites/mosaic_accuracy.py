"""How well tiles are placed, and how well texture clusters follow the skin's layers."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Table, data_folder
from gpuskin import mosaic
from gpuskin.commands.mosaic.stitch import Stitch
from gpuskin.simulate.mosaic import Stage, simulate_mosaic
from tests.support.mosaics import (
    dermis_shares,
    majority_accuracy,
    read_positions,
    six_tiles_error,
    worst_error,
)

ORDER = 41
STRIP = Stage(grid=(1, 8), tile=(1000, 1000), pixel_size=0.5, overlap=0.15)
STRIPS = {
    "1×8 to the right, drifting 10% down": dataclasses.replace(STRIP, drift=0.1),
    "1×8 to the left, drifting 10% down": dataclasses.replace(STRIP, drift=-0.1, start="top-right"),
    "8×1 upwards, drifting 10% right": dataclasses.replace(
        STRIP, grid=(8, 1), drift=0.1, start="bottom-left"
    ),
}
# None of these was seen while the method was set up.
SEEDS = (21, 22)


def placement():
    if data := data_folder():
        with tempfile.TemporaryDirectory() as out:
            Stitch(paths=[data / "tiles/six-tiles"], out=Path(out), report=False).run()
            error = six_tiles_error(read_positions(Path(out)))
        yield {"tiles": "six real tiles, 3×2", "worst error px": error}
    for name, stage in STRIPS.items():
        scan = simulate_mosaic("fair", stage, SEEDS[0])
        error = worst_error(mosaic.stitch(scan.tiles).positions, scan.positions)
        yield {"tiles": f"simulated, {name}", "worst error px": error}


def layers():
    for skin in ("fair", "dark"):
        for seed in SEEDS:
            scan = simulate_mosaic(skin, Stage(grid=(3, 3), tile=(1000, 1000)), seed)
            image = mosaic.stitch(scan.tiles).image
            for method in ("kmeans", "hdbscan"):
                found = mosaic.map_texture(image, scan.pixel_size, method)
                filled = found.areas > 0
                labels, shares = found.clusters[filled], dermis_shares(scan, found)[filled]
                unmixed = np.abs(shares - 0.5) >= 0.4
                yield {
                    "skin": skin,
                    "seed": seed,
                    "method": method,
                    "clusters": len(found.described),
                    "% right": 100 * majority_accuracy(labels, shares > 0.5),
                    "% unmixed": 100 * unmixed.mean(),
                    "% of those right": 100 * majority_accuracy(labels, shares > 0.5, unmixed),
                    "% right with one cluster": 100 * majority_accuracy(0 * labels, shares > 0.5),
                }


def shares():
    def section(skin, depth, seed):
        scan = simulate_mosaic(skin, Stage(grid=(2, 2), tile=(700, 700), depth=depth), seed)
        return mosaic.stitch(scan.tiles).image[10:1310, 10:1310]

    for skin, first in zip(("fair", "dark"), (31, 35), strict=True):
        depths = enumerate((35, 100, 30, 110), first)
        epidermis, dermis, left, right = (section(skin, depth, seed) for seed, depth in depths)
        half = np.hstack([left[:, :650], right[:, 650:]]) // 2
        measured = [mosaic.measure_cells(image, 0.5) for image in (epidermis, dermis, half)]
        model = mosaic.fit_texture(measured, clusters=2)
        maps = [mosaic.label_cells(cells, model) for cells in measured]
        label = max(maps[0].described, key=lambda cluster: cluster.area).label
        found = (one.areas[one.clusters == label].sum() / one.areas.sum() for one in maps)
        yield {"skin": skin} | dict(zip(("epidermis", "dermis", "half"), found, strict=True))


def run():
    yield Table(
        "Placing tiles",
        """No grid, order or overlap is given. For the real tiles (from adamancer/stitch2d, MIT) the
        error is the worst step's, against the steps that feature matching finds. For simulated
        tiles it is the worst tile's, after removing the offset that all share.""",
        list(placement()),
    )
    yield Table(
        "Texture clusters and layers",
        """Simulated mosaics of 3×3 tiles of 1000×1000 through the DEJ, stitched and then mapped
        with default settings. Each cluster takes the layer of most of its 25 µm cells, and the
        cells that HDBSCAN leaves out count as one more cluster. A cell's true layer is the one
        that covers most of it; it is unmixed if that covers 90%. No real mosaic with known
        layers is public.""",
        list(layers()),
    )
    yield Table(
        "One set of clusters over three mosaics",
        """Two clusters are fitted to three simulated mosaics of 650 µm: of epidermis, of dermis,
        and of half each at half the light. The figures are their shares of the cluster that most
        of the first lies in, and should be 1, 0 and 0.5.""",
        list(shares()),
    )
