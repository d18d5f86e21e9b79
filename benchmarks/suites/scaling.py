"""Ten times the input, and the time to start."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tifffile

from benchmarks.harness import ROOT, Table, devices, timed, usual_scan, working_megabytes
from benchmarks.suites.stack_speed import host_to_host

ORDER = 12


def best_seconds(work, repeats):
    return min(timed(work)[1] for _ in range(repeats))


def ten_times(stack):
    larger = stack.repeat(10, axis=0)
    rows = []
    for device in devices():
        usual, large = host_to_host(stack, device), host_to_host(larger, device, z_step=0.15)
        for name in usual:
            # These calls also warm up those that are timed.
            held = [working_megabytes(work[name], device) for work in (usual, large)]
            seconds = best_seconds(usual[name], 2), best_seconds(large[name], 1)
            rows.append(
                {
                    "work": f"`{name}`",
                    "device": device,
                    "seconds": seconds[0],
                    "seconds, ten times": seconds[1],
                    "times as long": seconds[1] / seconds[0],
                    "Mpx/s, ten times": larger.size / 1e6 / seconds[1],
                    "MB": held[0],
                    "MB, ten times": held[1],
                }
            )
    return Table(
        "Ten times the stack",
        """The simulated stack of 60×1000×1000, and the same with each slice ten times over, at a
        tenth of the step. MB is the peak held in arrays on the device, with the result; on the
        CPU it leaves out the input, which is 57 and 572 MB.""",
        rows,
    )


def start_up(stack):
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "stack.tif")
        tifffile.imwrite(saved, stack)
        # Bytecode is kept, as in an ordinary install, even where this one has none.
        environment = os.environ | {
            "NUMBA_CACHE_DIR": str(Path(folder, "kernels")),
            "PYTHONPYCACHEPREFIX": str(Path(folder, "bytecode")),
            "PYTHONDONTWRITEBYTECODE": "",
        }

        def row(what, *arguments, device=None, runs=2):
            command = [sys.executable, *arguments]
            options = {"env": environment, "cwd": ROOT, "check": True, "capture_output": True}
            seconds = best_seconds(lambda: subprocess.run(command, **options), runs)
            return {"command": what, "device": device, "seconds": seconds}

        rows = [
            row("`gpuskin --help`", "-m", "gpuskin", "--help"),
            row("`import gpuskin.ops`", "-c", "import gpuskin.ops"),
        ]
        for device in devices():
            job = ["-m", "gpuskin", "rcm", "dej", saved, "--pixel-size=0.5", "--z-step=1.5"]
            for what, options in (
                ("`rcm dej`, the first ever run, which compiles", []),
                ("`rcm dej`", []),
                ("`rcm dej --no-report`", ["--no-report"]),
            ):
                options += [f"--device={device}", "-o", Path(folder, f"out-{len(rows)}")]
                rows.append(row(what, *job, *options, device=device, runs=1))
    return Table(
        "Start-up, and the whole job",
        """Each is a new process. The job reads the stack of 60×1000×1000 from a TIFF and
        writes all its outputs.""",
        rows,
    )


def run():
    stack = usual_scan().stack
    yield ten_times(stack)
    yield start_up(stack)
