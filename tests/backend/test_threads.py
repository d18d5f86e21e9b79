import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuskin import ops
from gpuskin.backend.threads import meanwhile


def test_ops_can_be_called_from_many_threads(dark):
    expected = ops.texture_features(dark.stack[:4]).values
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(ops.texture_features, [dark.stack[:4]] * 8):
            np.testing.assert_allclose(found.values, expected, 1e-4, 1e-4)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_ops_can_be_called_in_a_worker_forked_after_use(dark):
    expected = ops.glcm_features(dark.stack)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found = pool.apply_async(ops.glcm_features, [dark.stack]).get(timeout=120)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_clustering_does_not_hang_in_a_worker_forked_after_use():
    script = (
        "import multiprocessing, numpy; from gpuskin import ops\n"
        "arguments = numpy.random.default_rng(0).random((5000, 2)), 4\n"
        "labels, _ = ops.kmeans(*arguments)\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    assert (pool.apply_async(ops.kmeans, arguments).get(60)[0] == labels).all()"
    )
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True
    )


@pytest.mark.parametrize("threads", [1, 2])
def test_work_meanwhile_keeps_to_the_thread_count_and_raises_in_the_caller(monkeypatch, threads):
    monkeypatch.setenv("GPUSKIN_THREADS", str(threads))
    with meanwhile(threading.get_ident) as worker:
        assert (worker() == threading.get_ident()) == (threads == 1)
    with meanwhile(lambda: 1 / 0) as broken, pytest.raises(ZeroDivisionError):
        broken()
