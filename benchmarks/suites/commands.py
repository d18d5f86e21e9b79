"""``rcm dej`` as users wait for it, side by side with the last release."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.harness import Table, beside, devices, usual_scan, write_export
from benchmarks.processes import CURRENT, RELEASE, in_turns, median_seconds, on_cores, release
from gpuskin.backend import thread_count

ORDER = 5
SHORT_STUDY, STUDY_STACKS, ROUNDS = 4, 12, 5
SPACING = "--pixel-size=0.5", "--z-step=1.5"
WARM_CALLS = """
import statistics, sys, time, timeit, numpy, gpuskin.rcm
stack = numpy.load(sys.argv[1])["stack"]
call = lambda: gpuskin.rcm.locate_dej(stack, 0.5, 1.5, "cpu")
seconds = timeit.repeat(call, timer=getattr(time, sys.argv[2]), number=1, repeat=8)
print(statistics.median(seconds[1:]))
"""


def warm_call(checkout, clock="perf_counter"):
    return checkout.figures(WARM_CALLS, usual_scan().path, clock)


def one_core_table(dej, stacks):
    """Split the cost of one more stack in a study into `locate_dej` and all the rest."""

    def measure(checkout):
        short, long = dej(checkout, *stacks[:SHORT_STUDY]), dej(checkout, *stacks)
        seconds = short.cpu_seconds, long.cpu_seconds, warm_call(checkout, "process_time")
        return *seconds, short.peak_megabytes, long.peak_megabytes

    def split(runs):
        # Differences magnify the noise, which only ever adds time.
        short, long, method, *peaks = np.min(runs, axis=0)
        each = (long - short) / (len(stacks) - SHORT_STUDY)
        return each - method, method, each, *peaks

    with on_cores(1):
        own, earlier = map(split, in_turns(measure, ROUNDS))
    works = "besides `locate_dej`", "`locate_dej`", "in all"
    return Table(
        "A stack in a study, on one core",
        f"""CPU time for each further stack, from studies of {SHORT_STUDY} and {len(stacks)} with
        reports, and that of a warm `locate_dej`; each is the least of {ROUNDS} runs. The two
        studies peak at {own[3]:.0f} and {own[4]:.0f} MB, and the release's at {earlier[3]:.0f}
        and {earlier[4]:.0f}.""",
        [
            {"work": f"One core, {work}", **beside(mine, RELEASE, theirs), "share": mine / theirs}
            for work, mine, theirs in zip(works, own, earlier, strict=False)
        ],
    )


def run():
    scan = usual_scan()
    with tempfile.TemporaryDirectory() as name:
        folder, numbers, latest = Path(name), itertools.count(), {}
        stacks = write_export(folder / "study", scan.stack, STUDY_STACKS)
        one = stacks[0]

        def dej(checkout, *words, device="cpu"):
            latest[checkout] = out = folder / f"out-{next(numbers)}"
            arguments = "rcm", "dej", *words, *SPACING, f"--device={device}", "-o", out
            # This checkout's kernels may be compiled already; the release's never are.
            cache = {"NUMBA_CACHE_DIR": folder / "kernels"} if checkout == CURRENT else {}
            return checkout.command(*arguments, **cache)

        def compared(work, path, rounds):
            own, earlier = in_turns(lambda checkout: dej(checkout, path), rounds)
            times = beside(median_seconds(own), RELEASE, median_seconds(earlier))
            peaks = {"peak MB": own[-1].peak_megabytes, "peer peak MB": earlier[-1].peak_megabytes}
            return {"work": work, "device": "cpu", **times, **peaks}

        def alone(work, finished, device="cpu"):
            figures = {"seconds": finished.seconds, "peak MB": finished.peak_megabytes}
            return {"work": work, "device": device, **figures}

        first = compared("`rcm dej`, the first run, which compiles", one, 1)
        rows = [compared("`rcm dej`, one stack", one, ROUNDS)]
        outs = latest[CURRENT], latest[release()]
        errors = [np.nanmean(np.abs(tifffile.imread(out / "dej.tif") - scan.dej)) for out in outs]
        sizes = [(out / "report.html").stat().st_size / 1e6 for out in outs]
        rows.append(compared(f"`rcm dej`, a study of {STUDY_STACKS}", folder / "study", 3))
        warm = beside(warm_call(CURRENT), RELEASE, warm_call(release()))
        rows += [{"work": "`locate_dej`, warm", "device": "cpu", **warm}, first]
        rows.append(alone("`rcm dej --no-report`", dej(CURRENT, one, "--no-report")))
        rows.append(alone("`gpuskin --help`", CURRENT.command("--help"), None))
        if "gpu" in devices():
            for work, path in (("first run", one), ("one stack", one), ("study", folder / "study")):
                rows.append(alone(f"`rcm dej`, {work}", dej(CURRENT, path, device="gpu"), "gpu"))
        on_one_core = one_core_table(dej, stacks)
    yield Table(
        f"Whole commands, beside {RELEASE}",
        f"""A simulated fair stack as 60 BMP files of 1000×1000 in the page cache. A command is
        timed from starting Python to its exit, with all outputs and the report; one stack's time is
        the median of {ROUNDS}, and a study's of 3. The warm call is on an array in memory. Both
        versions run in turns on the same libraries and {thread_count()} threads. Their methods
        differ: the mean error is {errors[0]:.2f} µm, and {errors[1]:.2f} for the release. The
        report has {sizes[0]:.1f} MB, and the release's {sizes[1]:.1f}.""",
        rows,
    )
    yield on_one_core
