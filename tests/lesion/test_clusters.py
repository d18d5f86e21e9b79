import numpy as np
import pytest
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

from gpuskin.lesion.clusters import SWEEP, Reading, blue_clusters


def banded(levels, side=256):
    """Noise whose central half is blue in bands of `levels`."""
    image = np.random.default_rng(0).normal(120, 8, (side, side + 64, 3))
    bands = np.repeat(levels, side // 2 // len(levels))[:, None] - 120
    image[side // 4 : side // 4 + len(bands), :, 2] += bands
    return image.round().astype(np.uint8)


def test_bands_of_blue_are_clusters_of_rows():
    image = banded([40, 200, 90, 150])
    found = blue_clusters(image, sweep=SWEEP)
    assert (found.count, found.sweep[0], found.sweep[-1]) == (4, 4, 0)
    assert found.channel_sds == pytest.approx(image[64:192, 96:224].std(axis=(0, 1)))
    expected = HDBSCAN(10, copy=True).fit_predict(found.matrix)
    assert adjusted_rand_score(expected, found.labels) > 0.95
    assert blue_clusters(image, reading=Reading(points="columns")).count == 0


def test_pixels_as_points():
    found = blue_clusters(banded([40, 200]), 30, Reading(matrix=16, points="pixels"))
    assert found.points.shape == (256, 3)
    assert found.labels[0] != found.labels[-1]


def test_the_count_does_not_depend_on_resolution():
    assert blue_clusters(banded([40, 200, 90, 150], 1024)).count == 4


@pytest.mark.parametrize("points", ["rows", "pixels"])
def test_the_gpu_agrees(cupy, points):
    image, reading = banded([40, 200]), Reading(matrix=32, points=points)
    expected = blue_clusters(image, reading=reading, device="cpu")
    found = blue_clusters(cupy.asarray(image), reading=reading, device="gpu")
    assert adjusted_rand_score(expected.labels, found.labels) > 0.95
    assert found.channel_sds == pytest.approx(expected.channel_sds)
