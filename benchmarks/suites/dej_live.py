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

from benchmarks.harness import Table, beside, devices, kept
from benchmarks.processes import CURRENT, RELEASE, in_turns
from gpuskin.backend import thread_count
from gpuskin.simulate import Microscope, Skin, simulate_stack

ORDER = 21
FRAME_SECONDS = 0.1
PUSHES = """
import sys, timeit, numpy, gpuskin.rcm
stack = numpy.load(sys.argv[1])["stack"]
gpuskin.rcm.LiveDEJ(0.5, 1.5, sys.argv[2]).push(stack[0])
live = gpuskin.rcm.LiveDEJ(0.5, 1.5, sys.argv[2])
print([timeit.timeit(lambda: live.push(frame), number=1) for frame in stack])
"""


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
    def pushes(checkout):
        return checkout.figures(PUSHES, scan.path, device)

    own, earlier = in_turns(pushes, 2) if device == "cpu" else (pushes(CURRENT), None)
    figures = {"seconds": np.percentile(own, 95)}
    if earlier:
        figures = beside(figures["seconds"], RELEASE, np.percentile(earlier, 95))
    return {
        "work": "`LiveDEJ.push`, 95th percentile",
        "device": device,
        **figures,
        "median": np.median(own),
        "slowest line": max(line_delays(scan.stack, device)),
    }


def run():
    # Dark, thick skin keeps every step of the method busy down to the last slices.
    skin, microscope = Skin(melanin=0.9, thickness=100), Microscope(1000, 100, start=5)
    scan = kept("live", lambda: simulate_stack(skin, microscope), "stack")
    yield Table(
        "Live latency",
        f"""Seconds for each of 100 simulated frames of 1000×1000, twice over, with both versions in
        turns on {thread_count()} threads. The slowest line is from a BMP file being complete to its
        line being read from `rcm live`, with a file every {FRAME_SECONDS} s.""",
        [latency_row(scan, device) for device in devices()],
    )
