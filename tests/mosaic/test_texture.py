import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

from gpuskin import ops
from gpuskin.backend import backend_for
from gpuskin.errors import InputError, UsageError
from gpuskin.mosaic import fit_texture, map_texture, measure_cells, model, stitch
from gpuskin.mosaic.features import stream_features
from gpuskin.simulate.mosaic import Stage, simulate_mosaic
from tests.support.mosaics import as_bytes, dermis_shares, majority_accuracy, scene


def two_textures(height=600, width=800):
    """Return blobs on the left and fibres on the right, equal in brightness and contrast."""
    noise = np.random.default_rng(0).standard_normal((height, width))
    blobs, fibres = (ndimage.gaussian_filter(noise, sd) for sd in (2, (0.7, 6)))
    right = np.arange(width) >= width // 2
    return as_bytes(100 + 25 * np.where(right, fibres / fibres.std(), blobs / blobs.std()))


@pytest.mark.parametrize("cell", [50, 20])
def test_blocks_leave_no_trace(cell):
    image = as_bytes(scene()[:800, :1000])
    whole = np.moveaxis(ops.texture_features(image, cell).values, -1, 0)
    blocks = stream_features(backend_for("cpu"), image, cell, block=400)
    # At the image's edge, the whole image's filters see less of their mirror.
    errors = np.abs(blocks - whole)[:, 2:-2, 2:-2] / whole.std(axis=(1, 2), keepdims=True)
    assert errors.max() < 0.15
    assert errors.mean() < 0.001


def test_cells_reach_the_edge_and_their_areas_add_up():
    found = map_texture(two_textures(510, 730), 0.5, clusters=3)
    assert found.clusters.shape == (11, 15)
    assert found.clusters.all()
    assert np.isfinite(found.features).all()
    assert sum(cluster.area for cluster in found.described) == pytest.approx(510 * 730 / 4)


@pytest.mark.parametrize("options", [{"clusters": 2}, {"method": "hdbscan"}])
def test_two_textures_make_two_clusters(options):
    found = map_texture(two_textures(), 1.0, **options)
    left, right = found.clusters[:, :15], found.clusters[:, 17:]
    assert len(found.described) == 2
    for half in (left, right):
        assert (half == np.median(half)).mean() > 0.97
    assert {np.median(left), np.median(right)} == {1, 2}
    fibres = found.described[int(np.median(right)) - 1]
    assert (fibres.typical[:, 1] >= 16).all()
    assert any("anisotropy" in name and sds > 0.5 for name, sds in fibres.distinguishing.items())
    assert "fibres" in fibres.description


@pytest.mark.parametrize("blur", [0, 1, 3])
def test_hdbscan_finds_no_texture_in_noise(blur):
    noise = ndimage.gaussian_filter(np.random.default_rng(blur).standard_normal((600, 600)), blur)
    found = map_texture(as_bytes(100 + 25 * noise / noise.std()), 1.0, "hdbscan")
    assert not found.described and not found.clusters.any()


@pytest.mark.parametrize("fill", [0, 3, 255])
def test_an_empty_region_is_left_out_and_its_edge_is_no_texture(fill):
    image = two_textures()
    image[112:338, 112:288] = fill + (fill == 3) * np.random.default_rng(0).integers(
        0, 4, (226, 176)
    )
    image[:6, :500] = 0
    found = map_texture(image, 1.0, clusters=3)
    assert not found.clusters[4:14, 4:12].any()
    assert not found.clusters[0, :20].any()
    assert (np.isnan(found.features).all(axis=0) == (found.clusters == 0)).all()
    assert found.clusters[15:].all()
    rim = ndimage.binary_dilation(found.clusters == 0, np.ones((3, 3)))
    assert all(rim[found.clusters == label].mean() < 0.4 for label in (1, 2, 3))


def test_clusters_follow_the_layers_of_simulated_skin():
    scan = simulate_mosaic("fair", Stage((2, 2), (700, 700)), seed=3)
    found = map_texture(stitch(scan.tiles).image, scan.pixel_size)
    filled = found.clusters > 0
    labels, shares = found.clusters[filled], dermis_shares(scan, found)[filled]
    assert 0.3 < (shares > 0.5).mean() < 0.7
    assert majority_accuracy(labels, shares > 0.5) > 0.85
    assert majority_accuracy(labels, shares > 0.5, np.abs(shares - 0.5) >= 0.4) > 0.93


def test_fitting_holds_a_bounded_sample_in_which_each_mosaic_counts(monkeypatch):
    monkeypatch.setattr(model, "MAX_FITTED_CELLS", 1000)
    blobs, fibres = (measure_cells(half, 1.0) for half in np.hsplit(two_textures(), 2))
    fit_texture([blobs, fibres], clusters=2)
    tracemalloc.start()
    fitted = fit_texture([blobs] * 90 + [fibres] * 30, clusters=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 120 * blobs.descriptors.values.nbytes / 2
    assert (fitted.assign(fibres.descriptors)[0] == 2).all()


def test_a_repeated_pattern_gets_an_answer():
    image = np.tile(as_bytes(scene()[:25, :25]), (20, 20))
    for method in ("kmeans", "hdbscan"):
        assert np.isfinite(map_texture(image, 1.0, method).features).all()


@pytest.mark.parametrize(
    ("image", "options", "error", "cause"),
    [
        (np.zeros((200, 200), np.uint8), {}, InputError, "not empty"),
        (two_textures(30, 200), {}, InputError, "narrower than a cell"),
        (two_textures(100, 100), {"clusters": 9}, InputError, "too few"),
        (two_textures(100, 100), {"clusters": 0}, UsageError, "1 to 100"),
        (two_textures(100, 100), {"clusters": 2, "method": "hdbscan"}, UsageError, "its own"),
    ],
)
def test_what_cannot_be_clustered_is_refused(image, options, error, cause):
    with pytest.raises(error, match=cause):
        map_texture(image, 0.5, **options)


@pytest.mark.parametrize("options", [{"clusters": 2}, {"method": "hdbscan"}])
def test_the_gpu_gives_the_cpus_map(cupy, options):
    image = two_textures(500, 600)
    image[:100, :100] = 0
    expected = map_texture(image, 1.0, device="cpu", **options)
    found = map_texture(cupy.asarray(image), 1.0, device="gpu", **options)
    np.testing.assert_allclose(found.features, expected.features, rtol=1e-3, atol=1e-3)
    assert (found.clusters == expected.clusters).mean() > 0.99
