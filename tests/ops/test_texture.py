import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gpuskin import ops
from gpuskin.errors import InputError, UsageError
from gpuskin.ops.texture import gabor, tiles
from tests.support import oracles
from tests.support.scans import small_scan


@pytest.fixture(scope="module")
def skin():
    return small_scan("dark").stack[20, :215, :170]


def stripes(degrees, wavelength=10, size=150):
    y, x = np.indices((size, size))
    along = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    return np.rint(128 + 60 * np.cos(2 * np.pi * along / wavelength)).astype(np.uint8)


@given(st.integers(2, 20), st.integers(2, 64), st.integers(0, 255), st.integers(0, 255))
def test_glcm_equals_scikit_image(tile, levels, a, b):
    image = np.random.default_rng(a).integers(min(a, b), max(a, b) + 1, (41, 23), np.uint8)
    expected = oracles.each_tile(image, tile, lambda values: oracles.glcm(values, levels))
    np.testing.assert_allclose(ops.glcm_features(image, tile, levels), expected, 1e-5, 1e-6)


def test_glcm_diagonals_follow_the_documented_convention():
    y, x = np.indices((50, 50))
    constant_down_right = ((x - y) % 4 * 64).astype(np.uint8)
    contrast = ops.glcm_features(constant_down_right)[0, 0, 0]
    assert contrast[1] == 0 < contrast[3]


@pytest.mark.parametrize("tile", [50, 27])
@pytest.mark.parametrize(
    ("family", "oracle"),
    [("moment", oracles.moments), ("wavelet", oracles.wavelet), ("spectrum_ring_*", oracles.rings)],
)
def test_family_equals_its_oracle(skin, family, oracle, tile):
    found = ops.texture_features(skin, tile, family).values
    np.testing.assert_allclose(found, oracles.each_tile(skin, tile, oracle), 1e-3, 1e-3)


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize("tile", [9, 16, 17, 128, 129])
def test_wavelets_equal_pywavelets_on_each_side_of_the_vector_kernels_range(skin, tile):
    images = np.stack([skin, skin[::-1]])[:, : 3 * tile]
    expected = [oracles.each_tile(image, tile, oracles.wavelet) for image in images]
    found = ops.texture_features(images, tile, "wavelet").values
    np.testing.assert_allclose(found, expected, 1e-3, 1e-3)


@pytest.mark.parametrize("wavelength", gabor.WAVELENGTHS)
def test_log_gabor_equals_the_full_size_transform(skin, wavelength):
    found = ops.texture_features(skin, features=f"gabor_{wavelength}_*")
    for degrees in range(0, 180, 30):
        amplitude = np.abs(oracles.log_gabor(skin[:200, :150], wavelength, degrees))
        for name, pixels in (("energy", amplitude**2), ("amplitude", amplitude)):
            expected = oracles.each_tile(pixels, 50, np.mean)
            actual = found[f"gabor_{wavelength}_{name}_{degrees}"]
            np.testing.assert_allclose(actual, expected, rtol=0.08)
            assert np.abs(actual / expected - 1).mean() < 0.025


@pytest.mark.parametrize("degrees", [0, 30, 120])
def test_stripes_show_their_direction_and_wavelength(degrees):
    found = ops.texture_features(stripes(degrees))
    centre = dict(zip(found.names, found.values[1, 1], strict=True))

    def strongest(prefix):
        return max((name for name in centre if name.startswith(prefix)), key=centre.get)

    assert strongest("gabor_10_energy_") == f"gabor_10_energy_{degrees}"
    assert strongest("spectrum_sector") == f"spectrum_sector_{degrees}"
    assert centre[f"gabor_10_amplitude_{degrees}"] == pytest.approx(30, rel=0.05)
    assert centre["gabor_10_coherence"] > 0.9
    assert centre["spectrum_centroid"] == pytest.approx(0.1, abs=0.01)


def test_spots_show_their_polarity():
    y, x = np.indices((150, 150)) % 25 - 12
    x = (x + 12 * (np.arange(150) // 25 % 2)[:, None] + 12) % 25 - 12  # Packed as cells are.
    dots = np.rint(100 * np.exp(-(y**2 + x**2) / 12)).astype(np.uint8)
    bright, dark = (ops.texture_features(image) for image in (50 + dots, 200 - dots))
    assert (bright["gabor_16_polarity"] > 0.3).all()
    assert (bright["gabor_16_bright_blobs"] > bright["gabor_16_dark_blobs"]).all()
    np.testing.assert_allclose(dark["gabor_16_dark_blobs"], bright["gabor_16_bright_blobs"], 1e-3)


@pytest.mark.parametrize("tile", [8, 9, 13, 50, 64])
@pytest.mark.parametrize("grey", [0, 91, 255])
def test_flat_tiles_give_finite_features(tile, grey):
    found = ops.texture_features(np.full((2, 3, 64, 130), grey, np.uint8), tile)
    assert found.values.shape == (2, 3, 64 // tile, 130 // tile, len(set(found.names)))
    assert len(found.names) >= 170
    assert np.isfinite(found.values).all()
    assert np.abs(found["gabor_10_polarity"]).max() < 1e-3


def test_a_subset_has_the_same_values_and_skips_the_rest(skin, monkeypatch):
    everything = ops.texture_features(skin)
    monkeypatch.setattr(gabor, "resample", None)
    names = ("wavelet_2_diagonal_variance", "glcm_energy_45", "moment_mean")
    subset = ops.texture_features(skin, features=names)
    assert subset.names == names
    for name in names:
        np.testing.assert_array_equal(subset[name], everything[name])


def test_sixteen_bits_and_strided_views_give_the_same_features(skin):
    expected = ops.texture_features(skin.copy()).values
    for form in (skin * np.uint16(257), skin * np.uint16(16), np.asfortranarray(skin), skin / 255):
        np.testing.assert_array_equal(ops.texture_features(form).values, expected)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((np.zeros((40, 60), "u1"),), InputError, "no whole tile"),
        ((np.zeros(60, "u1"),), InputError, "shape"),
        ((np.full((60, 60), np.nan),), InputError, "must be finite"),
        ((np.zeros((60, 60), "u1"), 4), UsageError, "tile must be"),
        ((np.zeros((60, 60), "u1"), 50, ["glcm_typo"]), UsageError, "glcm_typo"),
    ],
)
def test_bad_arguments_are_named(arguments, error, cause):
    with pytest.raises(error, match=cause):
        ops.texture_features(*arguments)


def test_glcm_refuses_more_levels_than_fit_in_shared_memory():
    with pytest.raises(UsageError, match="2 to 64"):
        ops.glcm_features(np.zeros((50, 50), "u1"), levels=65)


def test_gpu_features_equal_the_cpus(cupy, dark):
    expected = ops.texture_features(dark.stack[::6]).values
    found = ops.texture_features(cupy.asarray(dark.stack[::6])).values
    assert isinstance(found, cupy.ndarray)
    assert found.dtype == np.float32
    assert (np.abs(found.get() - expected) / expected.std(axis=(0, 1, 2))).max() < 0.02


def test_a_real_slice_gives_finite_features(data):
    found = ops.texture_features(np.asarray(Image.open(data / "rcm/real-slice.png")))
    assert np.isfinite(found.values).all()
    assert found["moment_mean"].mean() == pytest.approx(82, abs=2)


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(tiles, "MAX_WHOLE_SIDE", 300)
    monkeypatch.setattr(tiles, "WINDOW_SIDE", 300)


@pytest.mark.parametrize("tile", [25, 50, 160])
def test_a_large_image_is_worked_in_windows_with_no_seams(skin, request, cupy, tile):
    images = np.pad(np.stack([skin, skin[::-1]]), ((0, 0), (0, 200), (0, 451)), "symmetric")
    whole = ops.texture_features(images, tile).values
    request.getfixturevalue("small_windows")
    windowed = ops.texture_features(cupy.asarray(images), tile).values.get()
    errors = np.abs(windowed - whole) / whole.std(axis=(0, 1, 2))
    assert errors.mean() < 0.003
    assert errors.max() < 0.5
    local = [not name.startswith("gabor") for name in ops.FEATURE_NAMES]
    np.testing.assert_allclose(windowed[..., local], whole[..., local], 1e-3, 1e-3)


@pytest.mark.parametrize("shape", [(10, 300, 300), (1, 600, 600)])
def test_working_memory_does_not_grow_with_the_input(shape, small_windows, monkeypatch):
    monkeypatch.setenv("GPUSKIN_THREADS", "1")

    def peak(count):
        images = np.full((shape[0], count * shape[1], shape[2]), 0.5, np.float32)
        images = images.reshape(-1, *shape[1:]) if shape[0] > 1 else images
        tracemalloc.start()
        ops.texture_features(images, features="gabor_26_energy")
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return held

    peak(1)
    assert peak(6) < 1.5 * peak(1)
