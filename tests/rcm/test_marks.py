import numpy as np
import pytest

from gpuskin import rcm
from gpuskin.errors import InputError
from tests.support.scans import (
    answered,
    hard_scan,
    locate,
    marks_on,
    mean_error,
    small_scan,
    speckled_scan,
    unlike_skin,
)


def prepared(scan):
    return rcm.prepare_stack(scan.stack, scan.pixel_size, scan.z_step)


@pytest.mark.parametrize("deeper", [-5, 0, 6, 18])
def test_the_surface_follows_where_a_lab_sets_its_marks(deeper):
    scan = speckled_scan()
    result = locate(scan, marks=marks_on(scan, deeper=deeper))
    assert np.nanmean(result.dej - scan.dej) == pytest.approx(deeper, abs=1.5)
    assert mean_error(result, scan.dej + deeper) < 3.5


def test_marks_are_in_the_raw_slices_pixels():
    scan = small_scan("dark", motion=4.0)
    slope = np.hypot(*np.gradient(scan.dej))[60:-60, 60:-60]
    place = np.add(np.unravel_index(slope.argmax(), slope.shape), 60)
    index = round(scan.dej[tuple(place)] / scan.z_step)
    assert np.hypot(*scan.shifts[index]) > 10
    result = locate(scan, marks=[(index, *(place + scan.shifts[index]))])
    assert mean_error(result, scan.dej) < 2


def test_a_stray_mark_mends_its_neighbourhood_and_leaves_the_level(dark):
    stack, marks = prepared(dark), marks_on(dark, 4)
    before = stack.locate(marks).dej
    index = round(before[125, 125] / dark.z_step) - 7
    after = stack.locate([*marks, (index, *(125 + dark.shifts[index]))]).dej
    assert after[125, 125] == pytest.approx(index * dark.z_step, abs=2)
    far = np.hypot(*(np.indices(after.shape) - 125)) > 70
    assert np.nanmean(np.abs(after - before)[far]) < 0.7


@pytest.mark.parametrize("clicks", [1, 5])
def test_correcting_one_patch_leaves_the_rest_where_it_was(clicks):
    scan = speckled_scan()
    stack = prepared(scan)
    before = stack.locate().dej
    index = round((before[140, 140] + 15) / scan.z_step)
    result = stack.locate([(index, *(140 + scan.shifts[index] + step)) for step in range(clicks)])
    assert result.dej[140, 140] == pytest.approx(index * scan.z_step, abs=2)
    far = np.hypot(*(np.indices(before.shape) - 140)) > 70
    assert np.nanmean(np.abs(result.dej - before)[far]) < 1
    assert result.quality == "good"


def test_marks_lead_the_cues_from_a_stronger_edge_to_the_junction():
    scan = speckled_scan(collagen=0.0, motion=0.0)
    stack = scan.stack.copy()
    stack[35:] = (
        np.random.default_rng(0).normal(stack[34].mean(), 25, stack[35:].shape).clip(0, 255)
    )
    assert mean_error(locate(scan, stack, marks=marks_on(scan)), scan.dej) < 3


def test_marks_teach_layers_that_the_cues_do_not_know():
    scan = unlike_skin()
    assert locate(scan).quality == "none"
    result = locate(scan, marks=marks_on(scan))
    assert mean_error(result, scan.dej) < 3
    assert answered(result, scan.dej) > 0.9
    assert result.quality == "check"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("high", [1, 256])
@pytest.mark.parametrize("slices", [1, 12])
def test_marks_always_give_a_surface(high, slices):
    stack = np.random.default_rng(0).integers(0, high, (slices, 100, 120), np.uint8)
    result = rcm.locate_dej(stack, 1, 2, marks=[(slices // 2, 50, 60)])
    assert result.dej[50, 60] == pytest.approx(slices // 2 * 2, abs=1.5)
    assert (result.quality, result.reason) == ("check", None)


def test_a_prepared_stack_forgets_earlier_marks(dark):
    stack = prepared(dark)
    stack.locate(marks_on(dark, deeper=-20))
    for marks in (marks_on(dark, 3), None, []):
        np.testing.assert_array_equal(stack.locate(marks).dej, locate(dark, marks=marks).dej)


@pytest.mark.parametrize(
    "marks", [[(36, 5, 5)], [(5, -3, 5)], [(5, 5, np.nan)], [(5, 5)], [(1, 2, 3), (1, 2)], "here"]
)
def test_a_mark_that_is_no_point_of_the_stack_is_refused(dark, marks):
    with pytest.raises(InputError, match="slice, y, x"):
        locate(dark, marks=marks)


def test_marks_work_on_the_gpu(cupy):
    scan = unlike_skin()
    cpu, gpu = (locate(scan, device=device, marks=marks_on(scan)) for device in ("cpu", "gpu"))
    assert mean_error(gpu, cpu.dej) < 0.25


@pytest.mark.parametrize("deeper", [-20, 0, 6, 25])
def test_one_mark_leaves_the_distant_shape_as_it_was(deeper):
    scan = hard_scan("flat, patchy")
    stack = prepared(scan)
    before = stack.locate().dej
    place = next(at for at in np.argwhere(np.isfinite(before)) if at.min() > 60)
    index = round((before[tuple(place)] + deeper) / scan.z_step)
    after = stack.locate([(index, *(place + scan.shifts[index]))]).dej
    assert after[tuple(place)] == pytest.approx(index * scan.z_step, abs=2)
    far = np.hypot(*(np.indices(before.shape) - place[:, None, None])) * scan.pixel_size > 150
    change = (after - before)[far]
    assert np.nanmax(np.abs(change - np.nanmedian(change))) < 0.5
    assert np.isfinite(change).mean() > 0.6
