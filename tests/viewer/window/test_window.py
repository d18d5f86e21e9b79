import csv
import os
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import gpuskin as package
from gpuskin.io.output import write_volume
from gpuskin.io.photos import read_mask
from gpuskin.rcm.junction.marks import in_first_frame
from gpuskin.simulate import simulate_stack
from gpuskin.simulate.lesion import simulate_lesion
from gpuskin.simulate.settings import microscope_for
from gpuskin.viewer.widgets.views import OVERLAYS
from tests.support.cli import gpuskin, summary_of
from tests.support.exports import save_slices

MARKS = 8


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def worst_place(result, scan):
    """Return the true junction where the surface is furthest from it, as (z, y, x) in µm."""
    error = ndimage.uniform_filter(np.nan_to_num(np.abs(result.dej - scan.dej)), 15)
    error[np.isnan(scan.dej)] = 0
    y, x = np.add(
        np.unravel_index(error[30:-30, 30:-30].argmax(), np.subtract(error.shape, 60)), 30
    )
    return np.array([scan.dej[y, x], y * scan.pixel_size, x * scan.pixel_size])


def test_marks_mend_a_surface_and_the_command_line_agrees(window, tmp_path):
    scan = simulate_stack("realistic", replace(microscope_for("realistic"), size=300))
    export, out = save_slices(tmp_path / "VivaStack #1", scan.stack), tmp_path / "out"
    voxel = scan.z_step, scan.pixel_size, scan.pixel_size
    user = window("Junction")
    widget, layers = user.widget, user.viewer.layers
    user.drop(export)
    user.press("Locate the junction")
    assert "states no spacing" in widget.status.value

    widget.pixel_size.value, widget.z_step.value = scan.pixel_size, scan.z_step
    user.press("Locate the junction", wait=False)
    assert widget.busy
    user.wait()
    assert all(tuple(one.scale) == pytest.approx(voxel[-one.ndim :]) for one in layers)
    unmarked = widget.opened.result
    user.press("Add marks")
    for number in range(MARKS):
        user.press(("Slice", "xz cut", "yz cut")[number % 3])
        user.click(place := worst_place(widget.opened.result, scan))
        marked = widget.opened.result
        assert in_first_frame(marked.marks, marked.shifts)[number] * voxel == pytest.approx(
            place, abs=1.5
        )
    before, after = (np.nanmean(np.abs(one.dej - scan.dej)) for one in (unmarked, marked))
    print(f"mean error: {before:.2f} µm, and {after:.2f} µm with {MARKS} marks")
    assert after < before
    _, y, x = np.rint(in_first_frame(marked.marks, marked.shifts)).astype(int).T
    before, after = (np.nanmean(np.abs(one.dej - scan.dej)[y, x]) for one in (unmarked, marked))
    print(f"at the marks: {before:.2f} µm, and {after:.2f} µm")
    assert after < 0.6 * before
    np.testing.assert_array_equal(layers["labels"].data, marked.labels)

    widget.folder.value = out
    user.press("Save")
    assert widget.status.value.startswith("Saved")
    if path := os.environ.get("GPUSKIN_SCREENSHOT"):
        user.press("xz cut")
        widget.views.stretch.value = 2
        user.viewer.dims.set_point(1, layers["marks"].data[-1, 1] * scan.pixel_size)
        user.wait()
        user.viewer.screenshot(path, canvas_only=False, flash=False)
    spacing = "--pixel-size", scan.pixel_size, "--z-step", scan.z_step
    options = "--marks", out / "marks.csv", "-o", tmp_path / "again", "--no-report"
    assert gpuskin("rcm", "dej", export, *spacing, *options).status == 0
    assert {
        name: summary_of(tmp_path / "again")[name] for name in marked.measures
    } == marked.measures
    assert package.load_result(out) == marked

    layers["marks"].data = np.empty((0, 3))
    user.wait()
    assert widget.opened.result == unmarked


def test_stepping_through_a_study_and_saving_by_the_guards_rules(window, tmp_path, dark):
    # A slice that repeats the one before is a reason to check.
    doubtful = np.insert(dark.stack, 10, dark.stack[9], axis=0)
    for name, stack in {
        "p1": dark.stack,
        "p2": doubtful,
        "p3": dark.stack,
        "p10": doubtful,
    }.items():
        save_slices(tmp_path / "export" / name, stack)
    out = tmp_path / "out"
    gpuskin(
        "rcm", "dej", tmp_path / "export", "--pixel-size=1", "--z-step=2", "-o", out, "--no-report"
    )
    user = window("Junction")
    widget = user.widget
    user.drop(out)
    assert widget.opened.folder == out / "p2"
    user.press("Add marks")
    user.click((24, 100, 100))
    user.press("Next")
    assert (user.questions, widget.opened.folder) == (["Discard the unsaved marks?"], out / "p2")

    (out / "p2/shifts.csv").write_text("mine")
    user.press("Save")
    assert "shifts.csv: was changed" in user.questions[-1]
    assert not (out / "p2/marks.csv").exists()
    user.answer = True
    user.press("Save")
    assert summary_of(out / "p2")["marks"] == 1
    user.press("Next")
    assert (len(user.questions), widget.opened.folder) == (3, out / "p10")
    assert len(user.viewer.layers) == 10
    user.press("Next")
    assert widget.status.value.startswith("No later")


def opened_result(window, tmp_path, scan):
    write_volume(tmp_path / "stack.tif", scan.stack, scan.pixel_size, scan.z_step)
    gpuskin("rcm", "dej", tmp_path / "stack.tif", "-o", tmp_path / "out", "--no-report")
    user = window("Junction")
    user.drop(tmp_path / "out")
    return user


def test_a_painted_region_is_measured_saved_and_opened_again(window, tmp_path, dark):
    user = opened_result(window, tmp_path, dark)
    widget, layers, out = user.widget, user.viewer.layers, tmp_path / "out"
    whole = widget.opened.result
    user.press("xz cut")
    user.press("Paint to leave out")
    layers["region"].brush_size = 60
    user.click((40, 70, 180))
    y, x = np.indices(whole.dej.shape)
    flake, region = np.hypot(y - 70, x - 180), widget.opened.result.region
    assert region[flake > 33].all() and not region[flake < 27].any()
    layers["region"].undo()
    user.wait()
    assert widget.opened.result == whole

    user.press("Paint to measure")
    layers["region"].brush_size = 160
    user.click((40, 140, 100))
    user.press("Paint to leave out")
    layers["region"].brush_size = 30
    user.click((40, 140, 100))
    ring, result = np.hypot(y - 140, x - 100), widget.opened.result
    assert result.region[(ring > 18) & (ring < 77)].all()
    assert not result.region[(ring < 12) | (ring > 83)].any()
    mean = np.nanmean(whole.dej[result.region])
    assert f"Mean depth: {mean:.1f} µm" in widget.figures.value
    user.press("Save")
    np.testing.assert_array_equal(np.asarray(Image.open(out / "region.png")) > 0, result.region)
    assert summary_of(out)["dej_mean_um"] == pytest.approx(mean, abs=0.05)

    layers.clear()
    user.drop(out)
    np.testing.assert_array_equal(layers["region"].data > 0, result.region)
    user.press("Measure the whole field")
    assert widget.opened.result == whole
    user.press("Save")
    assert not (out / "region.png").exists()
    assert package.load_result(out) == whole


def test_the_maps_show_what_a_mark_in_a_stretched_cut_changed(window, tmp_path, dark):
    user = opened_result(window, tmp_path, dark)
    widget, layers, views = user.widget, user.viewer.layers, user.widget.views
    before = widget.opened.result.dej
    user.press("xz cut")
    views.stretch.value = 3
    user.press("Add marks")
    depth = before[100, 120] + 10
    user.click((3 * depth, 100, 120))
    result = widget.opened.result
    place = in_first_frame(result.marks, result.shifts)[0] * (dark.z_step, 1, 1)
    assert place == pytest.approx((depth, 100, 120), abs=1)
    change = result.dej - before
    assert change[100, 120] > 5
    np.testing.assert_array_equal(layers["change"].data, change)
    assert f"none by more than {np.nanmax(np.abs(change)):.1f} µm" in widget.figures.value
    column = layers["junction"].data[:, 100, 120]
    lines = dark.z_step * np.array([np.flatnonzero(column == label)[0] for label in (1, 2)])
    assert lines == pytest.approx((result.dej[100, 120], before[100, 120]), abs=1)
    assert not any(layer.visible for layer in layers if layer.ndim == 2)

    pictures = set()
    for name in reversed(OVERLAYS):
        views.overlay.value = name
        pictures.add(user.viewer.screenshot(flash=False).tobytes())
    views.papillae.value = True
    pictures.add(user.viewer.screenshot(flash=False).tobytes())
    assert len(pictures) == len(OVERLAYS) + 1
    assert user.viewer.dims.range[0].step == dark.z_step
    np.testing.assert_array_equal(layers["depth"].data, result.dej)
    summits = np.column_stack([result.papillae["y"], result.papillae["x"]])
    assert len(summits) and np.array_equal(layers["papillae"].data, summits)


def test_a_result_with_no_junction_takes_a_mark_and_an_empty_region_is_refused(
    window, tmp_path, dark
):
    user = opened_result(window, tmp_path, replace(dark, stack=dark.stack[::-1]))
    widget, layers = user.widget, user.viewer.layers
    assert "Quality: none" in widget.figures.value
    widget.views.overlay.value, widget.views.papillae.value = "Depth map", True
    user.press("Add marks")
    user.click((30, 100, 100))
    assert "gained or lost its junction" in widget.figures.value
    assert np.isfinite(layers["depth"].data).any()
    layers["region"].fill((0, 0), 2)
    user.wait()
    assert "the region is empty" in widget.status.value
    user.press("Measure the whole field")
    assert widget.status.value == ""


def test_the_sample_and_a_mosaic_are_drawn(window, tmp_path):
    user = window("Junction")
    user.viewer.open_sample("gpuskin", "stack")
    user.press("Locate the junction")
    assert "Quality: good" in user.widget.figures.value
    user.viewer.dims.ndisplay = 3
    assert user.viewer.layers["surface"].visible and not user.viewer.layers["junction"].visible
    assert user.viewer.screenshot(flash=False)[..., :3].std() > 10
    user.viewer.dims.ndisplay = 2
    user.viewer.layers.clear()
    assert user.widget.opened is None
    gpuskin(
        "mosaic", "simulate", "--grid=2x2", "--size=320", "-o", tmp_path / "tiles", "--no-report"
    )
    gpuskin("mosaic", "stitch", tmp_path / "tiles/tiles", "-o", tmp_path / "out", "--no-report")
    user.drop(tmp_path / "out")
    assert user.viewer.layers[0].multiscale
    assert user.viewer.screenshot(flash=False)[..., :3].std() > 10


def test_a_painted_mask_is_what_lesion_features_measures(window, tmp_path):
    photos, corrections, out = (tmp_path / name for name in ("photos", "corrections", "out"))
    for name in ("ann", "bob"):
        (photos / name).mkdir(parents=True)
        Image.fromarray(simulate_lesion((240, 320)).image).save(photos / name / "x.jpg")
    user = window("Lesion mask")
    widget = user.widget
    widget.photos.value, widget.folder.value = photos, corrections
    user.press("Open")
    user.press("Next")
    widget.mask.brush_size = 30
    user.click(np.argwhere(widget.lesion.mask)[0])
    painted = widget.mask.data > 0
    assert painted.sum() > widget.lesion.mask.sum() + 200
    user.press("Previous")
    assert user.questions == ["Discard the unsaved mask?"]
    user.press("Save the mask")
    np.testing.assert_array_equal(read_mask(corrections / "bob/x_segmentation.png"), painted)
    user.press("Previous")
    user.press("Next")
    np.testing.assert_array_equal(widget.mask.data, painted)

    gpuskin("lesion", "features", photos, "--corrections", corrections, "-o", out, "--no-report")
    ann, bob = rows_of(out / "features.csv")
    assert (ann["check_own_mask"], bob["check_own_mask"]) == ("1", "0")
