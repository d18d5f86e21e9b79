"""Simulated skin in which noise, patches or pigment could pass for a finding."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.dej_sweep import hard_settings
from gpuskin.simulate import simulate_twins
from tests.support.scans import answered, far_off, hard_scan, locate, mean_error, speckled_scan


@pytest.mark.parametrize(
    ("kind", "most_off", "least_answered"), [("flat", 0.01, 0.75), ("flat, patchy", 0.1, 0.65)]
)
def test_a_flat_junction_has_neither_jumps_nor_papillae(kind, most_off, least_answered):
    scan = hard_scan(kind, cell_mottle=0.95, basal_mottle=1.0)
    result = locate(scan)
    assert far_off(result, scan.dej) < most_off
    assert answered(result, scan.dej) > least_answered
    measures = result.measures
    assert measures["papillae_per_mm2"] <= 15
    assert measures["undulation"] < 1.04
    assert 0.5 < measures["shape_coverage"] == pytest.approx(result.trusted.mean(), abs=0.01)


def test_patches_that_show_no_junction_at_all_get_no_depth_and_raise_a_doubt():
    scan = hard_scan("flat, patchy")
    result = locate(scan)
    assert np.nanmin(result.dej - scan.dej) > -25
    assert result.measures["papillae_per_mm2"] <= 15
    assert any("an upper layer's" in doubt for doubt in result.doubts)


def test_the_gpu_keeps_to_the_junction_under_patches(cupy):
    scan = hard_scan("flat, patchy")
    expected, found = (locate(scan, device=device) for device in ("cpu", "gpu"))
    assert mean_error(found, expected.dej) < 0.25
    assert found.coverage == pytest.approx(expected.coverage, abs=0.01)


def test_the_edge_of_a_patchy_upper_layer_is_no_junction():
    scan = hard_scan("flat, patchy")
    result = locate(scan, scan.stack[: int(np.nanmin(scan.dej) / scan.z_step)])
    assert result.quality == "none"
    assert "ends above the junction" in result.reason


def test_papillae_in_speckle_are_counted():
    scan = speckled_scan(relief=34.0, thickness=70.0, slices=46, size=400)
    found, true = locate(scan).measures, scan.measures
    assert found["papillae_per_mm2"] == pytest.approx(true["papillae_per_mm2"], rel=0.3)
    assert found["relief_um"] == pytest.approx(true["relief_um"], abs=5)


def test_the_tips_of_strongly_mottled_papillae_are_not_taken_for_jumps():
    scan = hard_scan(
        "papillae", 19, cell_mottle=1.15, basal_mottle=1.0, hairs=0, flakes=0, melanin=0.1
    )
    result = locate(scan)
    tips = scan.dej < np.nanpercentile(scan.dej, 15)
    assert np.isfinite(result.dej[tips]).mean() > 0.8


def test_ridges_that_cannot_be_seen_are_doubted():
    result = locate(hard_scan("deep ridges", cell_mottle=0.75))
    assert result.quality == "check"
    assert any("rete ridges" in doubt for doubt in result.doubts)


def test_twins_are_equally_thick():
    skin, microscope = hard_settings("papillae", 7, field=300)
    skin = replace(skin, relief=25, cell_mottle=0.8, basal_mottle=0.85, dome=0, hairs=0)
    microscope = replace(microscope, z_step=2.25, slices=54, auto_power=1)
    twins = simulate_twins(skin, microscope, 7)
    thickness = {}
    for name, scan in twins.items():
        found = locate(scan).measures
        thickness[name] = found["epidermal_thickness_um"]
        for measure, bound in ("epidermal_thickness_um", 3), ("viable_epidermis_um", 4):
            assert found[measure] == pytest.approx(scan.measures[measure], abs=bound), name
    assert np.ptp([thickness[name] for name in ("fair", "pigmented", "coarse")]) < 3
