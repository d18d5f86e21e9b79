"""The host's share of the junction on a GPU, side by side with the last release."""

from benchmarks.harness import ROOT, Table, beside, usual_scan
from benchmarks.processes import CURRENT, RELEASE, in_turns

ORDER = 13
HOST_TIME = "import runpy, sys; runpy.run_path(sys.argv[1])['main'](sys.argv[2])"
MOCK_RUNS = "from tests import mockgpu; mockgpu.check_machine()"


def run():
    def measure(checkout):
        return checkout.figures(HOST_TIME, ROOT / "tests/mockgpu/host_time.py", usual_scan().path)

    if CURRENT.python(MOCK_RUNS, check=False).returncode:
        yield Table("The junction's host time", "Not run: the mock GPU cannot run here.", [])
        return
    (own,), (earlier,) = in_turns(measure, 1)
    row = {"work": "`locate_dej`, the host's time", "device": "mock"}
    row |= beside(own["seconds"], RELEASE, earlier["seconds"])
    yield Table(
        "The junction's host time",
        """No GPU ran. A simulated stack of 60×1000×1000 runs once on the mock GPU, and its
        downloads are replayed to calls in which no kernel runs. What is left is the CPU time of
        Python, the launches, the copy into pinned memory and the work in NumPy, without a real
        driver's own.""",
        [row | {"launches": own["launches"], "peer launches": earlier["launches"]}],
    )
