from dataclasses import replace

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from gpuskin import rcm
from gpuskin.backend import backend_for
from gpuskin.errors import InputError, UsageError
from gpuskin.io.stacks import read_stack
from gpuskin.rcm.tissue import cues
from gpuskin.rcm.tissue.profiles import profile_stack
from gpuskin.simulate import Skin
from tests.support.scans import answered, far_off, locate, mean_error, small_scan


@pytest.mark.parametrize("skin", ["dark", "fair"])
@pytest.mark.parametrize(
    "microscope",
    [{}, {"z_step": 5.0, "slices": 15}, {"pixel_size": 0.73, "size": 333, "laser_control": 0.3}],
)
def test_the_junction_and_skin_type_are_found(skin, microscope):
    scan = small_scan(skin, **microscope)
    result = locate(scan)
    flat_plane = np.abs(scan.dej - np.median(scan.dej)).mean()
    assert mean_error(result, scan.dej) < min(3, flat_plane / 2)
    assert answered(result, scan.dej) > 0.95
    assert (result.skin, result.reason, result.dej.dtype) == (skin, None, np.float32)
    assert result.dej.shape == scan.stack.shape[1:]


def test_the_zone_surrounds_the_junction_and_labels_follow_it(fair):
    result = locate(fair)
    known = np.isfinite(result.dej)
    assert (result.epidermis[known] <= result.dej[known]).all()
    assert (result.dej[known] <= result.dermis[known]).all()
    labels = result.labels
    truly_dermis = np.arange(len(labels))[:, None, None] * fair.z_step > fair.dej
    wrong = np.where(truly_dermis, labels == rcm.Layer.EPIDERMIS, labels == rcm.Layer.DERMIS)
    assert wrong.mean() < 0.02
    assert (labels[0][known] == rcm.Layer.EPIDERMIS).all()
    assert (labels[-1][known] == rcm.Layer.DERMIS).all()
    assert 0 < (labels == rcm.Layer.TRANSITION).mean() < 0.12


@pytest.mark.parametrize(("surface", "deeper"), [(np.nan, 0), (8, 0), (9, 500), (9, np.nan)])
def test_labels_without_their_repeats_give_all_the_labels(fair, surface, deeper):
    result = locate(fair)
    zone = {name: getattr(result, name) + deeper for name in ("epidermis", "dermis")}
    result = replace(result, surface=np.full_like(result.dej, surface), **zone)
    distinct, repeats = result.label_runs()
    np.testing.assert_array_equal(distinct.repeat(repeats, axis=0), result.labels)
    assert len(distinct) < len(result.shifts)


def test_wrinkles_and_the_space_above_the_skin_are_masked():
    scan = small_scan(Skin(wrinkles=1), start=-10.0, slices=54)
    result = locate(scan)
    assert result.skin == "fair"
    assert mean_error(result, scan.dej) < 3
    assert answered(result, scan.dej) > 0.85
    assert np.isnan(result.dej)[scan.surface > 35].mean() > 0.95
    assert (result.labels[0] == rcm.Layer.UNKNOWN).mean() > 0.99
    assert np.nanmean(np.abs(result.surface - scan.surface)) < 1.5
    thickness = np.nanmean(scan.dej - scan.surface)
    assert result.measures["epidermal_thickness_um"] == pytest.approx(thickness, abs=2.5)


def test_beside_a_hair_nothing_above_the_skin_is_labelled(fair):
    result = locate(fair)
    surface, shadow = np.full_like(result.dej, 9), np.zeros_like(result.shadow)
    shadow[:, 20:40], surface[:, :60] = True, np.nan
    surface[:, -40:] = np.nan  # There the skin lies above the first slice.
    labels = replace(result, surface=surface, shadow=shadow).labels
    first, known = (labels > 0).argmax(axis=0), np.isfinite(result.dej)
    assert set(first[:, 40:60][known[:, 40:60]] * fair.z_step) == {10}
    assert set(first[:, -40:][known[:, -40:]]) == {0}


@pytest.mark.parametrize("index", [0, 22, 35])
@pytest.mark.parametrize("spoil", [np.zeros_like, lambda image: ndimage.gaussian_filter(image, 6)])
def test_a_spoilt_slice_changes_little(fair, spoil, index):
    stack = fair.stack.copy()
    stack[index] = spoil(stack[index])
    result = locate(fair, stack)
    assert mean_error(result, fair.dej) < 3
    assert answered(result, fair.dej) > 0.95
    assert result.measures["epidermal_thickness_um"] is None


def test_bit_depth_does_not_matter_even_after_a_black_first_slice():
    scan = small_scan("dark", start=-10.0, slices=54)
    expected = locate(scan).dej
    for gain in (16, 257):
        np.testing.assert_array_equal(locate(scan, scan.stack * np.uint16(gain)).dej, expected)


@pytest.mark.parametrize("skin", ["dark", "fair"])
@pytest.mark.parametrize(
    ("start", "cause"), [(8.0, "ends above the junction"), (95.0, "starts below the junction")]
)
def test_a_stack_on_one_side_of_the_junction_gets_no_surface(skin, start, cause):
    result = locate(small_scan(skin, start=start, slices=18))
    assert cause in result.reason
    assert result.coverage == result.confidence.max() == result.labels.max() == 0
    assert result.measures["dej_mean_um"] is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("slices", [1, 2, 20])
@pytest.mark.parametrize("low, high", [(0, 1), (255, 256), (90, 91), (0, 256)])
def test_what_is_not_skin_gets_no_surface(low, high, slices):
    stack = np.random.default_rng(0).integers(low, high, (slices, 120, 170), np.uint8)
    result = rcm.locate_dej(stack, 1.0, 2.0)
    assert (result.coverage, result.skin) == (0, "unknown")
    assert result.reason


def test_a_basal_layer_is_enough_where_no_fibres_show():
    scan = small_scan(Skin(melanin=0.8, collagen=0.0))
    result = locate(scan)
    assert answered(result, scan.dej) > 0.9
    assert mean_error(result, scan.dej) < 3


def test_dark_skin_is_dark_through_haze():
    assert locate(small_scan(Skin(melanin=0.8, thickness=100), haze=2.0, start=55.0)).skin == "dark"


def test_only_the_papillae_that_are_reached_get_a_depth(dark):
    slices = int(np.median(dark.dej) / dark.z_step)
    bottom = (slices - 1) * dark.z_step
    result = locate(dark, dark.stack[:slices])
    known = np.isfinite(result.dej)
    assert known[dark.dej < bottom - 6].mean() > 0.85
    assert known[dark.dej > bottom + 3].mean() < 0.05
    assert mean_error(result, dark.dej) < 3


def test_errors_are_larger_where_confidence_is_lower(fair):
    result = locate(fair)
    error = np.abs(result.dej - fair.dej)
    unsure = result.confidence < np.percentile(result.confidence, 20)
    assert np.nanmean(error[unsure]) > 1.3 * np.nanmean(error[~unsure])


def test_the_isotropic_level_is_that_of_white_noise():
    noise = np.random.default_rng(0).normal(100, 15, (8, 400, 400)).astype(np.uint8)
    profiles, _ = profile_stack(noise, 1.25, 2.0, backend_for("cpu"), cues.FEATURES)
    found, _ = cues.measure_cues(profiles)
    assert found.fine_fibres.mean() == pytest.approx(cues.ISOTROPIC, abs=0.01)
    assert found.orientation.mean() < cues.CHANCE_ORIENTATION


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"pixel_size": 0}, UsageError, "pixel size must be"),
        ({"z_step": float("nan")}, UsageError, "z step must be"),
        ({"pixel_size": 500}, InputError, "check the pixel size"),
        ({"z_step": 1500}, InputError, "z step is 1500"),
        ({"z_step": None}, UsageError, "give pixel_size and z_step"),
        ({"skin": "olive"}, UsageError, "olive"),
        ({"device": "tpu"}, UsageError, "tpu"),
    ],
)
def test_bad_settings_are_named(dark, options, error, cause):
    with pytest.raises(error, match=cause):
        rcm.locate_dej(dark.stack, **{"pixel_size": 1, "z_step": 2} | options)


@pytest.mark.parametrize("skin", ["dark", "fair"])
def test_the_gpu_finds_the_cpus_junction(cupy, skin):
    scan = small_scan(skin)
    expected = locate(scan)
    for stack in (scan.stack, cupy.asarray(scan.stack)):
        found = locate(scan, stack, device="gpu")
        assert (found.device, found.skin) == ("gpu", skin)
        assert mean_error(found, expected.dej) < 0.25
        assert found.coverage == pytest.approx(expected.coverage, abs=0.01)


@pytest.mark.parametrize(
    ("name", "skin", "quality", "error", "share"),
    [
        ("dark", "dark", "good", 1.5, 0.85),
        ("fair", "fair", "good", 2.6, 0.85),
        ("fair-2", "fair", "good", 1.6, 0.85),
        ("tanned-from-above", "dark", "good", 1.5, 0.85),
        ("speckled", "fair", "good", 2.1, 0.75),
        ("speckled-domed", "fair", "good", 2.4, 0.75),
        ("speckled-papillae", "fair", "good", 2.7, 0.75),
        ("speckled-dark-tilted", "dark", "good", 2.5, 0.75),
        ("speckled-patchy", "fair", "good", 2.6, 0.65),
        ("speckled-fair-coarse", "fair", "check", 4.0, 0.75),
    ],
)
def test_stacks_from_an_independent_simulator(data, name, skin, quality, error, share):
    folder = data / "rcm" / name
    truth = tifffile.imread(folder / "true-dej.tif")
    stack = read_stack(folder / "stack.tif")
    result = rcm.locate_dej(stack)
    assert (result.skin, result.quality) == (skin, quality)
    assert mean_error(result, truth) < error
    assert answered(result, truth) > share
    assert far_off(result, truth) < 0.06
    above, below = (int(end(truth) / stack.z_step) for end in (np.nanmin, np.nanmax))
    for part in (slice(above - 1), slice(below + 3, None), slice(None, None, -1)):
        assert rcm.locate_dej(stack.pixels[part], stack.pixel_size, stack.z_step).coverage == 0
    if name.startswith("speckled"):
        measures = result.measures
        for measure, top in (
            ("epidermal_thickness_um", "surface"),
            ("viable_epidermis_um", "corneum"),
        ):
            true = np.nanmean(truth - tifffile.imread(folder / f"true-{top}.tif"))
            assert measures[measure] == pytest.approx(true, abs=3.5)
