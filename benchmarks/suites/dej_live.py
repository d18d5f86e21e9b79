"""How quickly the live estimate follows a microscope, and when it says to stop."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import dej_sweep, peers
from benchmarks.harness import Table, data_folder, devices, warm_seconds
from benchmarks.suites.dej_accuracy import INDEPENDENT, independent_stack
from gpuskin import rcm
from gpuskin.simulate import Microscope, Skin, simulate_stack

ORDER = 21
FRAME_SECONDS = 0.15


def line_delays(stack, device):
    """Return the seconds from each file being complete to its line being read from `rcm live`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "stack")
        folder.mkdir()
        command = [sys.executable, "-m", "gpuskin", "rcm", "live", folder, "-o", f"{scratch}/out"]
        command += ["--pixel-size=0.5", "--z-step=1.5", "--idle=1", f"--device={device}"]
        pipe, written = subprocess.PIPE, []

        def acquire():
            for index, frame in enumerate(stack):
                Image.fromarray(frame).save(folder / f"v{index:07d}.bmp")
                written.append(time.perf_counter())
                time.sleep(FRAME_SECONDS)

        with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
            next(line for line in process.stderr if line.startswith("Ready"))
            threading.Thread(target=acquire).start()
            read = {json.loads(line)["slice"]: time.perf_counter() for line in process.stdout}
    return [read[index] - moment for index, moment in enumerate(written)]


def latency_row(scan, device):
    budget = 1000 * warm_seconds(lambda: peers.phase_correlate(scan.stack[50:54]), 9)
    live = rcm.LiveDEJ(scan.pixel_size, scan.z_step, device)
    latencies = [live.push(frame).latency_ms for frame in scan.stack]
    return {
        "work": "`LiveDEJ.push`, 95th percentile",
        "device": device,
        "ms": np.percentile(latencies, 95),
        "median ms": np.median(latencies),
        "peer": "3 OpenCV `phaseCorrelate`",
        "peer ms": budget,
        "ratio": budget / np.percentile(latencies, 95),
        "slowest line ms": 1000 * max(line_delays(scan.stack, device)),
    }


def stopping_row(name, scans):
    margins = []
    for scan in scans:
        estimates = map(rcm.LiveDEJ(scan.pixel_size, scan.z_step).push, scan.stack)
        depth = next((one.depth_um for one in estimates if one.deep_enough), np.inf)
        margins.append(depth - np.nanpercentile(scan.dej, 95))
    return {"stacks": name, "least µm": min(margins), "most µm": max(margins)}


def run():
    # Dark, thick skin keeps every step of the method busy down to the last slices.
    scan = simulate_stack(Skin(melanin=0.9, thickness=100), Microscope(1000, 100, start=5))
    yield Table(
        "Live latency",
        f"""100 simulated frames of 1000×1000. The slowest line is from a BMP file being complete to
        its line being read from `rcm live`, with a file every {FRAME_SECONDS} s.""",
        [latency_row(scan, device) for device in devices()],
    )
    groups = {
        "9 of the sweep, 300 µm wide": map(dej_sweep.draw, range(1000, 1009)),
        "6 of the sweep, 500 µm wide": (dej_sweep.draw(seed, 500) for seed in range(1009, 1015)),
    }
    if data_folder():
        groups["the 4 independent"] = map(independent_stack, INDEPENDENT)
    yield Table(
        "When to stop",
        "How far below the simulated junction's 95th percentile `deep_enough` comes.",
        [stopping_row(name, scans) for name, scans in groups.items()],
    )
