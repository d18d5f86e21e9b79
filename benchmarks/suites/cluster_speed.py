"""k-means and HDBSCAN beside scikit-learn and fast_hdbscan."""

from functools import partial

import numpy as np
from sklearn.cluster import HDBSCAN, KMeans, MiniBatchKMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import (
    Table,
    beside,
    devices,
    one_thread,
    timed,
    warm_seconds,
    working_megabytes,
)
from gpuskin import ops
from gpuskin.backend import backend_for, libraries_used, thread_count, to_host

ORDER = 11
CENTRES, MIN_SIZE = 30, 10


def rows_of(label, work, peers):
    """Yield a row for each device and peer.

    `peers` gives each name a fit, and a check that passes and describes both results.
    """
    with one_thread():
        fitted = {name: timed(fit) for name, (fit, _) in peers.items()}
    for device in devices():
        on_device = partial(work, backend_for(device).put)
        with libraries_used() as used:
            result = on_device()
        with one_thread():
            seconds = warm_seconds(on_device, 3)
        figures = {
            f"seconds, {thread_count()} threads": warm_seconds(on_device, 3),
            "MB": working_megabytes(on_device, device),
        }
        for name, (expected, peer_seconds) in fitted.items():
            yield {
                "work": label,
                "device": device,
                "library": ", ".join(used),
                **beside(seconds, name, peer_seconds),
                **figures,
                "result": peers[name][1](result, expected),
            }


def kmeans_rows(name, points):
    def inertia(labels, centres):
        return np.square(points - centres[labels]).sum(dtype=float)

    def check(result, model):
        share = inertia(*result) / inertia(model.labels_, model.cluster_centers_)
        assert share < 1.03
        return f"inertia {share - 1:+.1%}"

    peers = {}
    for kind in (KMeans, MiniBatchKMeans):
        model = kind(CENTRES, random_state=0).fit(points[:5000])
        peers[f"`{kind.__name__}`"] = partial(model.fit, points), check
    label = f"`kmeans`, 786,432×4, {name}"
    return rows_of(label, lambda put: [*map(to_host, ops.kmeans(put(points), CENTRES))], peers)


def hdbscan_rows(name, points, peer, model):
    def check(labels, expected):
        agreement = adjusted_rand_score(labels, expected)
        assert agreement >= 0.95
        return f"{labels.max() + 1} clusters, adjusted Rand {agreement:.3f}"

    model.fit(points[::10].copy())  # fast_hdbscan compiles anew in each process, for a minute.
    return rows_of(
        "`hdbscan`, {:,}×{}, {}".format(*points.shape, name),
        lambda put: to_host(ops.hdbscan(put(points), MIN_SIZE)),
        {peer: (partial(model.fit_predict, points), check)},
    )


def run():
    import fast_hdbscan

    # It does not count a point among its own neighbours.
    fast = fast_hdbscan.HDBSCAN(min_cluster_size=MIN_SIZE, min_samples=MIN_SIZE - 1)
    random = np.random.default_rng(0)
    clumps = make_blobs(786_432, 4, centers=CENTRES, random_state=0)[0]
    spreads = np.linspace(0.5, 2, 12)
    uneven = make_blobs(23_040, 8, centers=12, cluster_std=spreads, random_state=0)[0]
    uneven = np.vstack([uneven, random.uniform(-12, 12, (2560, 8))])
    wide = make_blobs(768, 768, centers=6, cluster_std=8, random_state=0)[0]
    yield Table(
        "Clustering",
        f"""Simulated points, from host memory to host memory, warm. For the ratio, gpuskin and its
        peer each have one CPU thread. k-means has k = {CENTRES}, and its inertia on all the points
        is relative to the peer's. gpuskin fits on a sample, as scikit-learn's `MiniBatchKMeans`
        does; `KMeans` fits on every point. HDBSCAN has a minimum cluster size of {MIN_SIZE}, and
        its adjusted Rand index is against the peer. MB is the peak held in arrays.""",
        [
            *kmeans_rows("30 clumps", clumps.astype(np.float32)),
            *kmeans_rows("one cloud", random.standard_normal((786_432, 4), np.float32)),
            *hdbscan_rows("12 clumps and noise", uneven, "fast_hdbscan", fast),
            *hdbscan_rows("6 clumps", wide, "scikit-learn", HDBSCAN(MIN_SIZE, copy=True)),
        ],
    )
