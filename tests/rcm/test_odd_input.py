"""Input at the edge of what is allowed gives a true answer, or says why it gives none."""

import json

import numpy as np
import pytest

from gpuskin import rcm
from gpuskin.errors import UsageError
from gpuskin.rcm.junction.marks import TileMarks
from gpuskin.simulate import Skin, simulate_stack
from tests.support.scans import locate, marks_on, small_scan


def test_a_black_stack_is_called_black():
    result = rcm.locate_dej(np.full((12, 64, 64), 2, np.uint8), 1, 3)
    assert "every slice is black" in result.reason


def test_a_surface_stated_under_the_junction_gives_no_negative_thickness(dark):
    result = locate(dark, surface_at=float(dark.dej.mean()) + 10)
    assert (result.quality, result.surface_at) == ("check", None)
    assert "under the junction" in result.doubts[0]
    assert result.measures["epidermal_thickness_um"] is None


def test_signs_are_plain_numbers_whatever_the_settings_are(dark):
    result = locate(dark, settings=rcm.DEJSettings(thinnest_epidermis_um=np.float32(20)))
    stored = json.loads(json.dumps([sign._asdict() for sign in result.signs], allow_nan=False))
    assert {sign["name"]: sign["threshold"] for sign in stored}["depth_um"] == 20


def test_a_mark_where_the_surface_is_uncertain_corrects_it_and_does_not_set_the_level():
    depth, spread = np.full((30, 30), 60.0), np.full((30, 30), 1.0)
    spread[10:14, 10:14] = 5
    mark = TileMarks(np.array([46.0]), np.array([[12.0, 12.0]]), 1.1, depth.shape, 10.0)
    assert mark.are_corrections(depth + 6, spread, wrong_layer=0.01)
    assert not mark.are_corrections(depth - 11, spread, wrong_layer=0.01)


def test_saved_papillae_are_kept_when_the_maps_now_give_others(dark):
    result = locate(dark)
    rounded = result.papillae.copy()
    rounded["height_um"] = rounded["height_um"].round(4)
    assert len(rounded) > 1
    for saved, expected in ((rounded, result.papillae), (rounded[1:], rounded[1:])):
        np.testing.assert_array_equal(result.with_measures({}, saved, None).papillae, expected)


@pytest.mark.parametrize("part", [{"first": 36}, {"first": -1}, {"every": 0}, {"size": 0}])
def test_a_part_that_a_simulated_stack_lacks_is_refused(part):
    with pytest.raises(UsageError):
        small_scan("dark").part(**part)


def test_patches_must_be_a_share():
    with pytest.raises(UsageError, match="from 0 to 1"):
        simulate_stack(Skin(patches=30))


def test_a_small_region_takes_a_stated_surfaces_slope_from_the_whole_field(dark):
    stack = rcm.prepare_stack(dark.stack, 1, dark.z_step, surface_at=float(dark.surface.mean()))
    for corner in ((20, 20), (170, 30), (180, 180)):
        region = np.zeros(dark.dej.shape, bool)
        region[corner[0] :, corner[1] :][:50, :50] = True
        measures, true = stack.locate(region=region).measures, (dark.dej - dark.surface)[region]
        assert measures["epidermal_thickness_um"] == pytest.approx(true.mean(), abs=6)
        assert measures["relief_um"] is measures["papillae_per_mm2"] is None


@pytest.mark.parametrize(
    ("every", "step", "cause"), [(6, 6.5, "too coarse"), (1, 0.01, "smoothed too much")]
)
def test_a_map_that_cannot_show_papillae_gives_no_shape(dark, every, step, cause):
    result = locate(dark.part(every=every), settings=rcm.DEJSettings(neighbour_step_um=step))
    assert result.measures["undulation"] is result.measures["papillae_per_mm2"] is None
    assert any(cause in warning for warning in result.warnings)


def test_a_level_that_rests_on_a_few_marks_is_doubted(dark):
    few, many = (locate(dark, marks=marks_on(dark, count, deeper=7)) for count in (4, 10))
    assert "a few marks moved the whole surface" in few.doubts[0]
    assert many.quality == "good"
