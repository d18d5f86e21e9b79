from dataclasses import replace

import numpy as np
import pytest

from gpuskin import rcm
from gpuskin.io.output import write_volume
from gpuskin.rcm import selftest
from tests.support.cli import gpuskin, summary_of
from tests.support.scans import locate, small_scan
from tests.support.studies import rows_of


@pytest.fixture(scope="module")
def scan():
    return small_scan("dark", size=200, slices=44)


def test_the_bend_moves_the_junction_by_the_drawn_relief_and_not_the_surface():
    drawn = selftest.draw_papillae((150, 200), 2, selftest.RELIEFS[0], 0)
    assert 14 < np.ptp(drawn) <= 24 and drawn.max() == pytest.approx(18, abs=0.1)
    depths = np.broadcast_to(np.arange(120, dtype=np.uint8)[:, None, None], (120, 150, 200))
    bent = selftest.bend(depths.copy(), 1, np.full(drawn.shape, 70.0), drawn)
    assert np.abs((bent >= 70).argmax(axis=0) - 70 - drawn).max() <= 0.5
    np.testing.assert_array_equal(bent[:25], depths[:25])
    assert (np.diff(bent.astype(int), axis=0) >= 0).all()


def test_a_method_that_sees_half_of_the_relief_is_told_so(scan, monkeypatch):
    straight = replace(locate(scan), dej=np.full(scan.dej.shape, 50, np.float32))
    reliefs = enumerate(selftest.RELIEFS)
    drawn = [selftest.draw_papillae(scan.dej.shape, 1, one, seed) for seed, one in reliefs]
    # The odd slices begin one step of 2 µm lower, so they put the junction 5 µm deeper here.
    changes = iter([0, *(one / 2 for one in drawn), 0, 3])
    monkeypatch.setattr(
        selftest, "locate_dej", lambda *_, **__: replace(straight, dej=straight.dej + next(changes))
    )
    test = rcm.self_test(np.repeat(scan.stack[20:21], 44, axis=0), 1, 2)
    figures = test.figures
    for prefix, one in zip(("", "low_", "narrow_"), drawn, strict=True):
        assert figures[f"{prefix}relief_recovered"] == pytest.approx(0.5)
        assert figures[f"{prefix}relief_error_um"] == pytest.approx(np.abs(one).mean() / 2, 1e-4)
    assert (figures["jumps"], figures["kept"], figures["repeat_error_um"]) == (0, 1, 5)
    assert test.quality == "check"
    assert "50.0% of the drawn relief" in test.doubts[-2] and "5.0 µm" in test.doubts[-1]


def test_a_device_array_gives_the_same_figures(cupy):
    stack = small_scan("dark", size=100, slices=22, pixel_size=2.0, z_step=4.0).stack
    on_device = rcm.self_test(cupy.asarray(stack), 2, 4, device="gpu").figures
    assert on_device["relief_recovered"] is not None
    assert on_device == pytest.approx(rcm.self_test(stack, 2, 4).figures, abs=0.1)


def test_a_study_gives_figures_for_skin_and_none_for_noise(scan, tmp_path, open_page):
    noise = np.random.default_rng(0).integers(0, 256, (30, 128, 128), np.uint8)
    for name, stack in {"skin": scan.stack, "noise": noise}.items():
        write_volume(tmp_path / f"in/{name}.tif", stack, 1, 2)
    out = tmp_path / "out"
    assert "no_junction: 1" in gpuskin("rcm", "selftest", tmp_path / "in", "-o", out).out
    names = "relief_recovered", "relief_error_um", "jumps", "repeat_error_um"
    without, skin = rows_of(out)
    assert [without[name] for name in (*names, "quality")] == ["", "", "", "", "none"]
    recovered, error, jumps, repeat = (float(skin[name]) for name in names)
    assert 0.85 < recovered < 1.1 and error < 2.5 and jumps < 0.02 and 0 < repeat < 2
    assert summary_of(out)["median_relief_recovered"] == pytest.approx(recovered)

    page = open_page(out / "report.html")
    assert page.get_by_text("What this cannot show").is_visible()
    page.click("#results a >> text=skin.tif")
    assert page.inner_text(".card.lead b") == f"{recovered:.0%}"
    assert page.get_by_text("What this cannot show").is_visible()
    assert "Nothing was tested" in open_page(out / "noise/report.html").inner_text(".verdict")
