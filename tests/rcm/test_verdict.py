import numpy as np
import pytest

from gpuskin import rcm
from gpuskin.simulate import Skin
from tests.support.scans import locate, mean_error, small_scan, speckled_scan

SCANS = {
    "fair": lambda: small_scan("fair"),
    "dark": lambda: small_scan("dark"),
    "speckled": speckled_scan,
}


def with_noise(stack):
    noise = np.random.default_rng(0).normal(0, 2, stack.shape)
    return (stack + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("skin", SCANS)
def test_a_clear_junction_raises_no_doubt(skin):
    result = locate(SCANS[skin]())
    assert (result.quality, result.doubts, result.reason) == ("good", (), None)


@pytest.mark.parametrize("skin", SCANS)
@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda stack: stack[::-1], "--bottom-up"),
        (lambda stack: np.random.default_rng(1).permutation(stack), "in order"),
        (lambda stack: with_noise(stack[[15] * 30]), "the stage moved"),
        (lambda stack: stack.repeat(2, axis=0), "the stage moved"),
    ],
    ids=["bottom-up", "shuffled", "stuck", "each twice"],
)
def test_slices_in_the_wrong_order_get_no_surface(skin, spoil, advice):
    scan = SCANS[skin]()
    result = locate(scan, spoil(scan.stack))
    assert (result.quality, result.coverage) == ("none", 0)
    assert advice in result.reason


@pytest.mark.parametrize("skin", SCANS)
def test_slices_sorted_as_text_are_never_good(skin):
    scan = SCANS[skin]()
    assert locate(scan, scan.stack[sorted(range(len(scan.stack)), key=str)]).quality != "good"


def test_a_few_jolts_in_depth_leave_the_surface_but_are_doubted():
    scan = speckled_scan(z_step=1.5, slices=84)
    order = np.arange(84)
    order[[22, 42, 62]] += 6
    noise = np.random.default_rng(0).normal(0, 10, scan.stack.shape)
    result = locate(scan, (scan.stack[order] + noise).clip(0, 255).astype(np.uint8))
    assert result.quality == "check"
    assert mean_error(result, scan.dej) < 3


def test_one_repeated_slice_is_named(dark):
    result = locate(dark, np.insert(dark.stack, 9, dark.stack[8], axis=0))
    assert result.quality == "check"
    assert "slice 9 repeats" in result.warnings[0]


@pytest.mark.parametrize("start", [0, 3, 8])
@pytest.mark.parametrize("traits", [{}, {"hairs": 1, "follicles": 1, "seed": 3}], ids=str)
def test_the_end_of_the_stratum_corneum_is_no_junction(start, traits):
    scan = speckled_scan(**traits)
    result = locate(scan, scan.stack[start : int(np.nanmin(scan.dej) / scan.z_step)])
    assert result.quality == "none"
    assert "--marks" in result.reason


def test_speckled_dermis_alone_has_no_junction():
    scan = speckled_scan()
    assert locate(scan, scan.stack[int(scan.dej.max() / scan.z_step) + 1 :]).quality == "none"


def test_a_thick_stratum_corneum_is_never_good():
    scan = small_scan(Skin(corneum=150, thickness=215), start=-6.0, z_step=4.0, slices=66)
    for slices in (30, 46):
        assert locate(scan, scan.stack[:slices]).quality == "none"
    assert locate(scan).quality != "good"


def test_without_fibres_the_surface_is_given_but_doubted():
    scan = speckled_scan(collagen=0.0)
    result = locate(scan)
    assert mean_error(result, scan.dej) < 3
    assert result.quality == "check"
    assert "no fibres" in result.warnings[0]


def test_a_junction_that_leaves_the_stack_is_doubted(dark):
    result = locate(dark, dark.stack[: int(np.median(dark.dej) / dark.z_step)])
    assert result.quality == "check"
    assert any("outside the stack" in warning for warning in result.warnings)


def test_settings_keep_the_surface_out_of_a_stated_depth():
    settings = rcm.DEJSettings(thinnest_epidermis_um=110)
    assert locate(speckled_scan(), settings=settings).quality == "none"


def test_the_signs_are_what_the_verdict_rests_on():
    with_fibres, without = (locate(speckled_scan(**traits)) for traits in ({}, {"collagen": 0.0}))
    for result, fibrous in ((with_fibres, True), (without, False)):
        signs = {sign.name: sign for sign in result.signs}
        fibres, step = signs["fibres_below"], signs["texture_step"]
        assert (fibres.holds, fibres.value > fibres.threshold) == (fibrous, fibrous)
        assert (step.holds, signs["nuclei_above"].holds) == (True, False)
        mean = result.confidence[np.isfinite(result.dej)].mean()
        assert signs["confidence"].value == pytest.approx(mean, abs=0.01)


@pytest.mark.parametrize("start", [0, 8])
def test_a_stack_that_stops_among_the_papillae_is_never_said_to_start_too_deep(start):
    scan = speckled_scan(hairs=1, follicles=1, seed=3)
    for share in (10, 25, 40):
        end = int(np.nanpercentile(scan.dej, share) / scan.z_step) + 1
        assert "starts below" not in (locate(scan, scan.stack[start:end]).reason or "")
