"""How quickly the live estimate follows a microscope."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import peers
from benchmarks.harness import Table, devices, warm_seconds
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


def run():
    # Dark, thick skin keeps every step of the method busy down to the last slices.
    scan = simulate_stack(Skin(melanin=0.9, thickness=100), Microscope(1000, 100, start=5))
    yield Table(
        "Live latency",
        f"""100 simulated frames of 1000×1000. The slowest line is from a BMP file being complete to
        its line being read from `rcm live`, with a file every {FRAME_SECONDS} s.""",
        [latency_row(scan, device) for device in devices()],
    )
