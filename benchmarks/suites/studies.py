"""Whole studies through the command line: failures, resuming, overhead, memory and workers."""

import csv
import hashlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks.harness import (
    ROOT,
    Table,
    data_folder,
    one_thread,
    usual_scan,
    warm_seconds,
    write_export,
)
from benchmarks.processes import CURRENT
from gpuskin.backend import thread_count
from gpuskin.commands.rcm.dej import DEJ
from gpuskin.simulate import Microscope, simulate_stack

ORDER = 80
SMALL = Microscope(size=300, slices=30, pixel_size=1, z_step=3)
FULL = Microscope(size=1000, slices=60)
STACKS, PHOTOGRAPHS = 50, 150
# Assumed, for the estimate.
GPUS, CORES, GPU_IN_CORES, DISK_MB_S = 8, 64, 10, 1000


def command(*arguments):
    return [sys.executable, "-m", "gpuskin", *map(str, arguments)]


def dej_arguments(tree, out, microscope, *more):
    spacing = ("--pixel-size", microscope.pixel_size, "--z-step", microscope.z_step)
    return [str(word) for word in ("rcm", "dej", tree, "-o", out, *spacing, *more)]


def summary_of(out):
    return json.loads((out / "summary.json").read_text())


def break_five(folders):
    """Spoil one slice in each of five stacks, each in another way."""
    files = [folder / "v0000007.bmp" for folder in folders[12::8]]
    content, image = files[0].read_bytes(), Image.open(files[0]).copy()
    for file in files:
        file.unlink()
    files[1].write_bytes(content[: len(content) // 2])
    files[2].write_bytes(b"")
    image.resize((100, 100)).save(files[3])
    Image.merge("RGB", (image, image.rotate(90), image)).save(files[4])


def contents(out):
    """Each file's digest. Summaries and records hold timings, and OME-TIFF a random identifier."""
    return {
        path.relative_to(out): None
        if path.name.endswith((".json", ".ome.tif"))
        else hashlib.sha256(path.read_bytes()).digest()
        for path in out.rglob("*")
        if path.is_file()
    }


def killed_and_resumed(tree, out, whole):
    arguments = command(*dej_arguments(tree, out, SMALL, "--no-report"))
    with subprocess.Popen(arguments, cwd=ROOT, stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not (out / "3/arm/VivaStack #1").exists():
            time.sleep(0.005)
        first.kill()
    finished = {path: path.stat().st_mtime_ns for path in out.rglob("summary.json")}
    second = subprocess.run(arguments, cwd=ROOT, capture_output=True)
    return {
        "finished at the kill": len(finished),
        "of those, redone": sum(path.stat().st_mtime_ns != was for path, was in finished.items()),
        "second exit status": second.returncode,
        "same files": "yes" if contents(out) == contents(whole) else "no",
    }


def locate(stack, out, microscope, **options):
    spacing = {"pixel_size": microscope.pixel_size, "z_step": microscope.z_step}
    return DEJ(paths=[stack], out=out, overwrite=True, **spacing, **options).run()


def pace(stack, out, study):
    """Compare the time for a stack in a study with that for `stack` alone, in a warm process."""
    alone = warm_seconds(lambda: locate(stack, out, SMALL, report=False), 9)
    ends = sorted(path.stat().st_mtime for path in study.glob("*/*/*/summary.json"))
    steady = (ends[-1] - ends[0]) / (len(ends) - 1)
    return {"alone, s": alone, "in a study, s": steady, "over alone": f"{steady / alone - 1:+.0%}"}


def stack_tables(folder):
    small, whole = folder / "small", folder / "whole"
    stacks = write_export(small, simulate_stack("fair", SMALL).stack, STACKS)
    break_five(stacks)
    locate(stacks[0], folder / "one", SMALL)  # Compiles.
    ten = CURRENT.command(*dej_arguments(small / "0", folder / "ten", SMALL, "--no-report"))
    every = CURRENT.command(*dej_arguments(small, whole, SMALL, "--no-report"), check=False)
    with (whole / "results.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    counts = {
        "results": len(list(whole.rglob("dej.tif"))),
        "reasons": sum(bool(row["error"]) for row in rows),
        "exit status": every.status,
    }
    yield Table(
        f"{STACKS} stacks, five of them broken",
        f"""`rcm dej --no-report` on a simulated VivaScope export of stacks of
        {SMALL.slices}×{SMALL.size}×{SMALL.size}. Five have a slice that is missing, cut short,
        empty, of another size or in colour. The study is then run into a new folder, killed half
        way with SIGKILL and run again. Its files are compared with the first run's by name, and
        the maps and tables byte for byte. Peak memory is {ten.peak_megabytes:.0f} MB for 10
        stacks and {every.peak_megabytes:.0f} MB for {STACKS}.""",
        [counts | killed_and_resumed(small, folder / "killed", whole)],
    )
    yield Table(
        "Time for a stack in a study",
        """The same small stacks. Alone is the median in a warm process, and in a study is the mean
        interval between finished stacks.""",
        [pace(stacks[0], folder / "one", whole)],
    )
    (full,) = write_export(folder / "full", usual_scan().stack, 1)
    yield from cost_tables(full, folder / "costs")


def cost_tables(stack, out):
    """The cost of each stage on one core, and the estimate for eight GPUs that follows."""
    with one_thread():
        runs = [locate(stack, out, FULL, device="cpu")["stage_seconds"] for _ in range(3)]
    report = (out / "report.html").stat().st_size
    sizes = {
        "read": sum(path.stat().st_size for path in stack.iterdir()),
        "write": sum(path.stat().st_size for path in out.glob("[!.]*")) - report,
        "report": report,
    }
    megabytes = {stage: size / 1e6 for stage, size in sizes.items()}
    cost = {stage: statistics.median(run[stage] for run in runs) for stage in runs[0]}
    yield Table(
        "What one stack costs",
        f"""Each stage of `rcm dej` on one thread, for {FULL.slices} BMP slices of
        {FULL.size}×{FULL.size} in the page cache, and the bytes that it reads or writes. Only `dej`
        moves to a GPU.""",
        [{"stage": name, "core seconds": cost[name], "MB": megabytes.get(name)} for name in cost],
    )
    limits = {
        "decoding": (CORES / cost["read"],) * 2,
        "disk": (
            DISK_MB_S / sum(megabytes.values()),
            DISK_MB_S / (megabytes["read"] + megabytes["write"]),
        ),
        "writing and reports": (CORES / (cost["write"] + cost["report"]), CORES / cost["write"]),
        "compute, on the cores alone": (CORES / cost["dej"],) * 2,
        f"compute, were a GPU {GPU_IN_CORES} cores": (GPU_IN_CORES * GPUS / cost["dej"],) * 2,
    }
    yield Table(
        "Eight GPUs: an estimate",
        f"""Not measured: no GPU ran. Stacks a second that each part alone would allow, from the
        costs above, for {GPUS} GPUs, {CORES} cores for the work on the host, and a disk
        of {DISK_MB_S / 1000:g} GB/s. The smallest figure in a column is the limit. See
        [workers.md](workers.md).""",
        [{"part": part, "with reports": a, "`--no-report`": b} for part, (a, b) in limits.items()],
    )


def worker_table(folder):
    images = sorted((data_folder() / "isic2017/train/images").iterdir())[:PHOTOGRAPHS]
    rows = []
    for workers in (1, 2):
        out = folder / f"{workers} workers"
        arguments = "lesion", "segment", *images, "-o", out, "--device=cpu", "--workers", workers
        seconds = CURRENT.command(*arguments, GPUSKIN_THREADS=workers).seconds
        count = summary_of(out)["succeeded"]
        ends = sorted(path.stat().st_mtime for path in out.rglob("*_segmentation.png"))
        rows.append(
            {
                "workers": workers,
                "images": count,
                "seconds": seconds,
                "images/s once started": (count - 1) / (ends[-1] - ends[0]),
            }
        )
    for row in rows:
        row["times one worker"] = row["images/s once started"] / rows[0]["images/s once started"]
    return Table(
        "Workers",
        """`lesion segment --workers N` on ISIC 2017 training images at 256×192, with one thread
        a worker. Seconds are the whole command's, with the start of Python and of the cluster, and
        the gallery.""",
        rows,
    )


def run():
    with tempfile.TemporaryDirectory() as folder:
        yield from stack_tables(Path(folder))
        if data_folder() and thread_count() > 1:
            yield worker_table(Path(folder))
