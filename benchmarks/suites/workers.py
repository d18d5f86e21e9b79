"""What ``--workers auto`` expects of each command, beside what the command really takes."""

import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from benchmarks.harness import Table, usual_scan, write_export
from benchmarks.processes import CURRENT
from gpuskin.backend import thread_count
from gpuskin.backend.cards import Card
from gpuskin.simulate.lesion import simulate_lesion
from gpuskin.simulate.mosaic import Stage, simulate_mosaic
from gpuskin.study import Item, Job, Request, finding
from gpuskin.study.costs import MEGABYTE, demand_of
from gpuskin.study.workers import Machine, plan_workers

ORDER = 81
FEW, MANY, LONG_STUDY = 2, 6, 2000
GIGABYTE = 1024 * MEGABYTE
PIXEL_SIZE = "--pixel-size=0.5"
SPACING = PIXEL_SIZE, "--z-step=1.5"
H100S = tuple(Card(str(index), "H100", (9, 0), 80 * GIGABYTE) for index in range(8))
MACHINES = {
    "2 cores, 8 GB": Machine(2, 8 * GIGABYTE),
    "8 cores, 16 GB": Machine(8, 16 * GIGABYTE),
    "64 cores, 16 GB": Machine(64, 16 * GIGABYTE),
    "64 cores, 512 GB": Machine(64, 512 * GIGABYTE),
    "64 cores, 512 GB, 8 GPUs": Machine(64, 512 * GIGABYTE, H100S),
}


def cases(folder):
    """Yield each command with its options, its kind of input, and `MANY` inputs."""
    stacks = write_export(folder / "stacks", usual_scan().stack, MANY)
    yield "rcm dej", SPACING, finding.STACKS, stacks
    yield "rcm dej", (*SPACING, "--layers"), finding.STACKS, stacks
    yield "rcm register", SPACING, finding.STACKS, stacks
    tiles = simulate_mosaic("fair", Stage(grid=(4, 4), tile=(1000, 1000), pixel_size=0.25)).tiles
    folders = write_export(folder / "tiles", tiles, MANY)
    yield "mosaic stitch", (PIXEL_SIZE,), finding.TILE_FOLDERS, folders
    images = [folder / f"{index}.tif" for index in range(MANY)]
    for index, path in enumerate(images):
        tifffile.imwrite(
            path,
            np.block([list(row) for row in np.roll(tiles, index, 0).reshape(4, 4, 1000, 1000)]),
        )
    yield "mosaic texture", (PIXEL_SIZE,), finding.MOSAIC_IMAGES, images
    photo = Image.fromarray(simulate_lesion((750, 1000)).image).resize((4000, 3000))
    photos = [folder / f"{index}.jpg" for index in range(MANY)]
    for index, path in enumerate(photos):
        photo.save(path, quality=95 - index)
    yield "lesion segment", (), finding.PHOTOS, photos
    yield "lesion features", (), finding.PHOTOS, photos


def demand(command, options, kind, paths):
    settings = {"pixel_size": 0.5, "layers": "--layers" in options}
    request = Request(command=command, inputs=paths, out=Path(), settings=settings)
    items = [Item(path, path.name, path.name) for path in paths]
    return demand_of(request, Job(inputs=kind, read=None, compute=None), items)


def cost_row(command, options, kind, paths, out):
    def run(count, name):
        arguments = *command.split(), *paths[:count], *options, "-o", out / name
        return CURRENT.command(*arguments, "--workers=1", "--device=cpu", GPUSKIN_THREADS=1)

    run(1, "compiles")
    few, many, expected = run(FEW, "few"), run(MANY, "many"), demand(command, options, kind, paths)
    return {
        "command": f"`{command}{' --layers' * ('--layers' in options)}`",
        "Mpx": expected.size / 1e6,
        "core seconds": (many.cpu_seconds - few.cpu_seconds) / (MANY - FEW),
        "expected": expected.seconds,
        "peak MB": many.peak_megabytes,
        "planned MB": expected.bytes_for(1, 1) / MEGABYTE,
    }


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        every = list(cases(folder))
        yield Table(
            "Expected and real costs",
            f"""Simulated inputs of 8 bits, in one process with one thread. Core seconds are for
            each further input, from studies of {FEW} and {MANY}. The plan leaves room for deeper
            pixels.""",
            [cost_row(*case, folder / f"out-{index}") for index, case in enumerate(every)],
        )
        command, options, kind, stacks = every[0]
        demands = {
            count: demand(command, options, kind, stacks[:1] * count)
            for count in (12, 200, LONG_STUDY)
        }
    yield Table(
        "Workers that `auto` plans",
        f"""For `rcm dej` on stacks of 60×1000×1000. Nothing is run. That these numbers are the best
        is an estimate for any machine but this one, which has {thread_count()} cores.""",
        [
            {"machine": title}
            | {
                f"{count:,} stacks": plan_workers(one, machine).workers
                for count, one in demands.items()
            }
            for title, machine in MACHINES.items()
        ],
    )
