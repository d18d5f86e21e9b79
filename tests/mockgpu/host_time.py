"""The host's time in `locate_dej`: python -m tests.mockgpu.host_time [STACK.npz] [--profile]

One call runs on the mock, which records its downloads. They are then replayed to further calls in
which no kernel runs, so all that remains is Python, launches, copies and the work done in NumPy.
An infinitely fast GPU would take this long. It prints JSON.
"""

import cProfile
import json
import pstats
import statistics
import sys
import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from tests import mockgpu

REPLAYS = 15


def main(path=None, profile=False):
    driver = mockgpu.install()
    from gpuskin import rcm
    from gpuskin.backend import probe_gpu
    from gpuskin.simulate import Microscope, simulate_stack

    full = Microscope(size=1000, slices=60)
    stack = np.load(path)["stack"] if path else simulate_stack("fair", full).stack
    call = partial(rcm.locate_dej, stack, full.pixel_size, full.z_step, "gpu")
    threadpool_limits(1)  # The idle threads of BLAS spin, which would count as work.
    assert probe_gpu().state == "ready"
    with driver.mode(driver.RECORD):
        expected = call().dej
    seconds = []
    for _ in range(REPLAYS):
        before, started = driver.counts(), time.process_time()
        with driver.mode(driver.REPLAY):
            found = call()
        seconds.append(time.process_time() - started)
    np.testing.assert_array_equal(found.dej, expected)
    counts = {kind: count - before[kind] for kind, count in driver.counts().items()}
    if profile:
        with driver.mode(driver.REPLAY), cProfile.Profile() as profiler:
            call()
        table = pstats.Stats(profiler, stream=sys.stderr)
        table.sort_stats("cumtime").print_stats("gpuskin", 70)
        table.sort_stats("tottime").print_stats(30)
    launches = sum(
        counts[kind] for kind in ("kernels", "library_calls", "memsets", "device_copies")
    )
    print(json.dumps({"seconds": statistics.median(seconds), "launches": launches}))


if __name__ == "__main__":
    paths = [word for word in sys.argv[1:] if word != "--profile"]
    main(*paths, profile="--profile" in sys.argv)
