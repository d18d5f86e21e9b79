"""k-means and HDBSCAN beside scikit-learn and fast_hdbscan."""

import numpy as np
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import Table, devices, timed, warm_seconds, working_megabytes
from gpuskin import ops
from gpuskin.backend import backend_for, libraries_used, to_host

ORDER = 11
CENTRES, MIN_SIZE = 30, 10


def measure(label, work, device, peer, peer_seconds, check):
    """Return a row for `work`, after `check` has passed its result and described it."""
    with libraries_used() as used:
        verdict = check(work())
    seconds = warm_seconds(work, 3)
    return {
        "work": label,
        "device": device,
        "library": ", ".join(used),
        "seconds": seconds,
        "MB": working_megabytes(work, device),
        "peer": peer,
        "peer seconds": peer_seconds,
        "ratio": peer_seconds / seconds,
        "result": verdict,
    }


def kmeans_rows(name, points):
    KMeans(CENTRES).fit(points[:5000])
    model, seconds = timed(lambda: KMeans(CENTRES, random_state=0).fit(points))

    def inertia(labels, centres):
        return np.square(points - centres[labels]).sum(dtype=float)

    def check(result):
        share = inertia(*result) / inertia(model.labels_, model.cluster_centers_)
        assert share < 1.03
        return f"inertia {share - 1:+.1%}"

    for device in devices():

        def work(device=device):
            return [*map(to_host, ops.kmeans(backend_for(device).put(points), CENTRES))]

        yield measure(f"`kmeans`, 786,432×4, {name}", work, device, "scikit-learn", seconds, check)


def hdbscan_rows(name, points, with_fast_peer):
    HDBSCAN(MIN_SIZE, copy=True).fit(points[:50])
    expected, seconds = timed(lambda: HDBSCAN(MIN_SIZE, copy=True).fit_predict(points))
    peer = "scikit-learn"
    if with_fast_peer:
        import fast_hdbscan

        # It does not count a point among its own neighbours.
        model = fast_hdbscan.HDBSCAN(min_cluster_size=MIN_SIZE, min_samples=MIN_SIZE - 1)
        model.fit(points[::10].copy())  # It compiles anew in each process, for about a minute.
        peer, seconds = "fast_hdbscan", min(timed(lambda: model.fit(points))[1] for _ in range(2))

    def check(labels):
        agreement = adjusted_rand_score(labels, expected)
        assert agreement >= 0.95
        return f"{labels.max() + 1} clusters, adjusted Rand {agreement:.3f}"

    for device in devices():

        def work(device=device):
            return to_host(ops.hdbscan(backend_for(device).put(points), MIN_SIZE))

        label = "`hdbscan`, {:,}×{}, {}".format(*points.shape, name)
        yield measure(label, work, device, peer, seconds, check)


def run():
    random = np.random.default_rng(0)
    clumps = make_blobs(786_432, 4, centers=CENTRES, random_state=0)[0]
    spreads = np.linspace(0.5, 2, 12)
    uneven = make_blobs(23_040, 8, centers=12, cluster_std=spreads, random_state=0)[0]
    uneven = np.vstack([uneven, random.uniform(-12, 12, (2560, 8))])
    wide = make_blobs(768, 768, centers=6, cluster_std=8, random_state=0)[0]
    yield Table(
        "Clustering",
        f"""Simulated points, from host memory to host memory. k-means has k = {CENTRES}, and its
        inertia is relative to scikit-learn's on all the points. HDBSCAN has a minimum cluster size
        of {MIN_SIZE}, and its adjusted Rand index is against scikit-learn. MB is the peak held in
        arrays.""",
        [
            *kmeans_rows("30 clumps", clumps.astype(np.float32)),
            *kmeans_rows("one cloud", random.standard_normal((786_432, 4), np.float32)),
            *hdbscan_rows("12 clumps and noise", uneven, with_fast_peer=True),
            *hdbscan_rows("6 clumps", wide, with_fast_peer=False),
        ],
    )
