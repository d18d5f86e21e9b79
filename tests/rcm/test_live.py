import numpy as np
import pytest

from gpuskin import rcm
from gpuskin.errors import InputError
from tests.support.scans import mean_error, small_scan, speckled_scan


def push_all(scan, frames=None, **options):
    live = rcm.LiveDEJ(scan.pixel_size, scan.z_step, **options)
    return [live.push(frame) for frame in (scan.stack if frames is None else frames)]


@pytest.mark.parametrize("skin", ["dark", "fair"])
def test_live_follows_the_truth_and_ends_as_offline_does(skin):
    scan = small_scan(skin, slices=42)
    estimates = push_all(scan)
    enough = [estimate.depth_um for estimate in estimates if estimate.deep_enough]
    assert 0 < enough[0] - np.percentile(scan.dej, 95) < 20
    assert enough == [estimate.depth_um for estimate in estimates[-len(enough) :]]
    misses = [abs(e.dermis_fraction - (scan.dej < e.depth_um).mean()) for e in estimates]
    assert np.mean(misses) < 0.05
    assert estimates[5].dej_mean_um is None
    assert estimates[-1].dej_mean_um == pytest.approx(scan.dej.mean(), abs=2)
    for count in (28, 42):
        offline = rcm.locate_dej(scan.stack[:count], scan.pixel_size, scan.z_step)
        np.testing.assert_allclose(estimates[count - 1].dej, offline.dej, atol=0.01)


def test_a_black_first_frame_does_not_hide_the_bit_depth():
    scan = small_scan("dark", start=-10.0, slices=54)
    expected = rcm.locate_dej(scan.stack, scan.pixel_size, scan.z_step).dej
    found = push_all(scan, scan.stack * np.uint16(257))[-1].dej
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_reused_buffer_and_a_refused_frame_do_no_harm(dark):
    live, buffer = rcm.LiveDEJ(dark.pixel_size, dark.z_step), np.empty_like(dark.stack[0])
    for frame in dark.stack:
        buffer[:] = frame
        estimate = live.push(buffer)
        with pytest.raises(InputError, match="follows ones of"):
            live.push(frame[1:])
    np.testing.assert_array_equal(live.frames, dark.stack)
    assert mean_error(estimate, dark.dej) < 2


def test_live_runs_on_the_gpu(cupy, dark):
    last = push_all(dark, cupy.asarray(dark.stack), device="gpu")[-1]
    assert last.result.device == "gpu"
    assert last.dej_mean_um == pytest.approx(dark.dej.mean(), abs=2)
    assert mean_error(last, rcm.locate_dej(dark.stack, 1, 2).dej) < 0.25


@pytest.mark.parametrize("traits", [{}, {"hairs": 1, "follicles": 1, "seed": 3}], ids=str)
def test_live_says_stop_in_speckled_skin_and_never_above_the_junction(traits):
    scan = speckled_scan(**traits)
    stop = next(estimate for estimate in push_all(scan) if estimate.deep_enough)
    assert 5 < stop.depth_um - np.nanpercentile(scan.dej, 95) < 40
    assert stop.quality != "none"
    assert stop.dej_mean_um == pytest.approx(np.nanmean(scan.dej), abs=3)


@pytest.mark.parametrize(
    ("make", "inside"),
    [
        (lambda: small_scan("fair"), True),
        (lambda: speckled_scan().part(first=8), True),
        (speckled_scan, False),
        (lambda: speckled_scan().part(first=2), False),
        (lambda: speckled_scan(dome=18.0, tilt=7.0, glare=2.0, start=-22.0, slices=58), False),
    ],
    ids=["clean", "speckled", "from above", "on the surface", "glare"],
)
def test_the_first_slice_warns_of_a_start_inside_the_skin(make, inside):
    scan = make()
    for estimate in push_all(scan, scan.stack[:2]):
        assert any("begins inside the skin" in one for one in estimate.warnings) == inside


def test_the_share_of_dermis_rises_before_the_junction_is_confirmed():
    scan = speckled_scan(dome=18.0, tilt=7.0, glare=2.0, start=-22.0, slices=58)
    estimates = push_all(scan)
    found = np.array([estimate.dermis_fraction for estimate in estimates])
    true = np.array([np.mean(scan.dej < estimate.depth_um) for estimate in estimates])
    assert not found[true == 0].any()
    assert found[true > 0.3].all()
    assert np.abs(found - true)[(true > 0.05) & (true < 0.98)].mean() < 0.1
