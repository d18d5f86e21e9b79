"""The junction in simulated stacks with the traits of real skin and real microscopes."""

import numpy as np
import pytest

from gpuskin import ops
from gpuskin.simulate import Skin
from gpuskin.simulate.fields import smooth_noise
from tests.support.scans import answered, faded_scan, locate, mean_error, small_scan, speckled_scan


@pytest.mark.parametrize(
    "traits",
    [
        {},
        {"band": 30.0, "slices": 46, "alignment": 0.0},
        {"band": 0.0, "melanin": 0.7, "power_steps": 0.45},
        {"dome": 18.0, "tilt": 7.0, "glare": 2.0, "start": -22.0, "slices": 58},
        {"start": 3.0},
    ],
    ids=str,
)
def test_the_junction_is_where_the_mottle_ends_and_not_where_fibres_begin(traits):
    scan = speckled_scan(**traits)
    result = locate(scan)
    error = np.abs(result.dej - scan.dej)
    known = np.isfinite(error)
    assert error[known].mean() < 3
    assert known.mean() > 0.85
    assert result.confidence[known].mean() == pytest.approx(np.mean(error[known] < 4), abs=0.15)
    assert not result.wrinkle.any()


@pytest.mark.parametrize(
    "make",
    [
        lambda: speckled_scan(hairs=1, follicles=1, seed=3),
        lambda: speckled_scan(bubbles=1),
        lambda: small_scan(Skin(hairs=1)),
    ],
    ids=["hair and follicle", "bubble", "hair on fair skin"],
)
def test_what_hides_the_junction_is_masked_and_the_rest_is_found(make):
    scan = make()
    result = locate(scan)
    assert np.isfinite(result.dej)[np.isnan(scan.dej)].mean() < 0.15
    assert answered(result, scan.dej) > 0.7
    assert mean_error(result, scan.dej) < 3
    assert np.isnan(result.dej[result.shadow]).mean() > 0.99


@pytest.mark.parametrize("over", [25, 70])
def test_fibres_that_fade_into_noise_are_no_junction(over):
    scan = faded_scan(40, over)
    result = locate(scan)
    assert mean_error(result, scan.dej) < 4
    assert answered(result, scan.dej) > 0.8


def test_the_gpu_also_looks_above_fading_fibres(cupy):
    scan = faded_scan(40, 25)
    assert mean_error(locate(scan, device="gpu"), scan.dej) < 4


def test_spots_cast_through_all_depths_do_not_drag_the_surface_down():
    scan = speckled_scan(motion=0.0, slices=56)
    spots = np.maximum(smooth_noise(np.random.default_rng(0), scan.dej.shape, 4), 0)
    stack = scan.stack * np.exp(0.3 * spots**2 * (np.arange(len(spots)) < 70))
    result = locate(scan, stack.clip(0, 255).astype(np.uint8))
    assert np.nanmean(np.abs(result.dej - scan.dej)[:, :70]) < 6


def test_patchy_pigment_is_no_shadow():
    scan = speckled_scan(motion=0.0, slices=56)
    pigment = np.exp(0.25 * smooth_noise(np.random.default_rng(0), scan.dej.shape, 20))
    result = locate(scan, (scan.stack * pigment).clip(0, 255).astype(np.uint8))
    assert result.shadow.mean() < 0.25
    assert answered(result, scan.dej) > 0.65
    assert mean_error(result, scan.dej) < 3


def test_flakes_that_float_over_the_skin_make_no_wrinkles():
    scan = speckled_scan(dome=18.0, tilt=7.0, glare=2.0, start=-22.0, slices=58)
    stack = scan.stack.copy()
    flakes = np.arange(stack.shape[1]) % 80 < 12
    stack[3:5, flakes[:, None] & flakes & (scan.surface > 25)] = 220
    assert not locate(scan, stack).wrinkle.any()


@pytest.mark.parametrize("skin", ["dark", "fair"])
def test_tilt_is_not_taken_for_motion(skin):
    scan = small_scan(skin, tilt=10.0, start=-12.0, slices=66, motion=0.3)
    assert np.abs(ops.stack_shifts(scan.stack) - scan.shifts).max() < 6
    result = locate(scan)
    assert mean_error(result, scan.dej) < 3
    assert answered(result, scan.dej) > 0.9


@pytest.mark.parametrize("gain", [0.55, 1.45])
@pytest.mark.parametrize("first", [17, 26])
def test_a_change_of_laser_power_does_not_move_the_surface(fair, gain, first):
    stack = fair.stack.copy()
    stack[first:] = np.minimum(stack[first:] * gain, 255)
    assert np.nanmean(locate(fair, stack).dej - locate(fair).dej) == pytest.approx(0, abs=0.7)


def test_the_strip_that_left_the_view_has_no_depth(dark):
    stack = dark.stack.copy()
    stack[8:] = np.pad(stack[8:], ((0, 0), (0, 0), (40, 0)), "reflect")[..., :-40]
    result = locate(dark, stack)
    assert np.isnan(result.dej[:, -25:]).all()
    assert answered(result, dark.dej) > 0.75
    assert mean_error(result, dark.dej) < 3


def test_the_gpu_finds_the_cpus_junction_in_speckle(cupy):
    scan = speckled_scan(hairs=1, follicles=1, seed=3)
    expected, found = (locate(scan, device=device) for device in ("cpu", "gpu"))
    assert (found.device, found.quality) == ("gpu", expected.quality)
    assert mean_error(found, expected.dej) < 0.25
    assert found.coverage == pytest.approx(expected.coverage, abs=0.01)
