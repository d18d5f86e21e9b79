"""The plug-in's readers and saving, which need neither napari nor a screen."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import gpuskin as package
from gpuskin import ops, rcm
from gpuskin.errors import InputError, OutputError
from gpuskin.io.mosaic_images import pyramid, write_cube, write_pyramid
from gpuskin.io.notes import InputWarning
from gpuskin.io.photos import write_mask
from gpuskin.study import Request
from gpuskin.study.lock import holding
from gpuskin.viewer import layers
from gpuskin.viewer.masks import Corrections
from gpuskin.viewer.readers import read
from gpuskin.viewer.stack import OpenStack
from tests.support.cli import gpuskin, summary_of
from tests.support.exports import save_slices

STORED = Path(__file__).parents[1] / "stored/1"
STUDY = "rcm", "dej", "export", "--pixel-size=1", "--z-step=2", "--slices=2:", "--no-report"
MARKS = np.array([[14.25, 60.5, 70.0], [9.0, 180.0, 30.125]])


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, dark, fair):
    root = tmp_path_factory.mktemp("project")
    for name, scan in {"ann": dark, "bob": fair}.items():
        save_slices(root / "export" / name / "VivaStack #1", scan.stack)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        assert gpuskin(*STUDY, "-o", "out").status == 0
    return root


@pytest.fixture
def project(first_run, tmp_path):
    """A study that was run with relative paths, and then moved."""
    return shutil.copytree(first_run, tmp_path / "moved")


def test_a_result_opens_as_registered_slices_under_its_labels_in_microns(project, fair):
    result = package.load_result(folder := project / "out/bob/VivaStack #1")
    shown = {one.role: one for one in read(folder)}
    roles = "slices", "labels", "junction", "surface", "marks"
    slices, labels, junction, surface, marks = map(shown.get, roles)
    for role, one in shown.items():
        assert one.settings["scale"] == ((2, 1, 1) if role in roles else (1, 1))
        assert one.settings["units"][0] == "µm"
    np.testing.assert_array_equal(slices.data, ops.apply_shifts(fair.stack[2:], result.shifts))
    np.testing.assert_array_equal(labels.data, tifffile.imread(folder / "labels.ome.tif"))
    assert np.nanmax(np.abs(2 * junction.data.argmax(axis=0) - result.dej)) <= 1
    vertices, triangles, _ = surface.data
    z, y, x = vertices[np.unique(triangles)].T
    np.testing.assert_allclose(2 * z, result.dej[y.astype(int), x.astype(int)], atol=1e-4)
    assert (labels.kind, marks.kind, len(marks.data)) == ("labels", "points", 0)


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_a_saved_region_opens_as_paint_that_means_the_same(project, share):
    opened = OpenStack.from_result(project / "out/bob/VivaStack #1")
    assert layers.painted_region(layers.region_layer(opened).data) is None
    opened.saved_region = np.random.default_rng(0).random(opened.shape[1:]) < share
    painted = layers.region_layer(opened).data
    assert np.mean(painted > 0) == pytest.approx(0.1, abs=0.01)
    np.testing.assert_array_equal(layers.painted_region(painted), opened.saved_region)


def test_a_saved_correction_is_in_the_studys_table_at_once(project, monkeypatch):
    opened = OpenStack.from_result(folder := project / "out/ann/VivaStack #1")
    shown = opened.locate(MARKS)
    opened.save(folder, MARKS)
    assert (folder / "marks.csv").read_text() == "slice,y,x\n16.25,60.5,70\n11,180,30.125\n"
    assert package.load_result(folder) == shown
    points = read(folder)[-1].data
    np.testing.assert_array_equal(layers.raw_marks(points, shown.shifts, opened.shape), MARKS)

    rows = csv.DictReader((project / "out/results.csv").read_text("utf-8-sig").splitlines())
    assert [row["marks"] for row in rows] == ["2", "0"]
    monkeypatch.chdir(project)
    assert "skipped: 2" in gpuskin(*STUDY, "-o", "out").out
    (folder / "dej.tif").unlink()
    assert "skipped: 1" in gpuskin(*STUDY, "-o", "out").out
    assert package.load_result(folder) == shown

    opened.save(folder, MARKS[:0])
    assert (summary_of(folder)["marks"], (folder / "marks.csv").exists()) == (0, False)


def test_saving_is_refused_where_it_would_lose_something(project):
    ann, bob = (project / "out" / name / "VivaStack #1" for name in ("ann", "bob"))
    opened = OpenStack.from_result(ann)
    with pytest.raises(OutputError, match="another input"):
        opened.save(bob, MARKS)
    study = Request(command="rcm dej", inputs=[], out=project / "out")
    with holding(study), pytest.raises(OutputError, match="another gpuskin command"):
        opened.save(ann, MARKS)
    assert list(project.rglob("marks.csv")) == []
    (ann / "marks.csv").write_text(colleagues := "slice,y,x\n9,9,9\n")
    with pytest.raises(OutputError, match="not shown here"):
        opened.save(ann, MARKS)
    assert (ann / "marks.csv").read_text() == colleagues
    assert OpenStack.from_result(ann).saved_marks.tolist() == [[7, 9, 9]]


def test_a_result_is_never_shown_on_another_stack_of_the_same_name(project):
    ann, bob = (project / "export" / name / "VivaStack #1" for name in ("ann", "bob"))
    ann.rename(kept := project / "elsewhere")
    bob.rename(project / "VivaStack #1")
    folder = project / "out/ann/VivaStack #1"
    with pytest.warns(InputWarning, match="was not found"):
        assert read(folder)[0].kind == "labels"
    with pytest.raises(InputError, match="is not the stack"):
        OpenStack.from_result(folder, project / "VivaStack #1")
    assert OpenStack.from_result(folder, kept).stack.path == kept


def test_a_notebooks_result_can_be_corrected_once_the_user_insists(project):
    stack = package.read_stack(project / "export/ann/VivaStack #1", pixel_size=1, z_step=2)
    stack, folder = stack.select(slice(1, 30)), project / "notebook"
    package.save_result(result := rcm.locate_dej(stack, surface_at=-20), folder, stack)
    opened = OpenStack.from_result(folder)
    assert opened.locate(MARKS[:0]) == result
    with pytest.raises(OutputError, match="--overwrite"):
        opened.save(folder, MARKS)
    opened.save(folder, MARKS, overwrite=True)
    np.testing.assert_array_equal(OpenStack.from_result(folder).saved_marks, MARKS)
    assert not any("on record" in warning for warning in summary_of(folder)["warnings"])


def test_a_study_of_the_first_release_opens():
    with pytest.warns(InputWarning, match="taken to be"):
        slices, labels, *_ = read(STORED / "studies/dej")
    assert slices.data.shape == labels.data.shape == (20, 64, 64)


def test_an_export_opens_in_pixels_until_its_spacing_is_given(project, dark):
    with pytest.warns(InputWarning, match="holds 2 stacks"):
        slices, _ = read(project / "export")
    np.testing.assert_array_equal(slices.data, dark.stack)
    assert "scale" not in slices.settings


def test_mosaics_and_cubes_open_as_pyramids(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (600, 1100), np.uint8)
    files = [tmp_path / f"{depth}.ome.tif" for depth in range(2)]
    for file, plane in zip(files, (image, 255 - image), strict=True):
        write_pyramid(file, pyramid(plane), 0.5)
    tifffile.imwrite(tmp_path / "flat.tif", image)
    for name in (files[0], tmp_path / "flat.tif"):
        for found, expected in zip(read(name)[0].data, pyramid(image), strict=True):
            np.testing.assert_array_equal(found, expected)
    write_cube(tmp_path / "cube.ome.tif", files, np.zeros((2, 2), int), image.shape, 0.5, 20)
    (cube,) = read(tmp_path)
    assert cube.settings["scale"] == (20, 0.5, 0.5)
    np.testing.assert_array_equal(cube.data[1][1], pyramid(255 - image)[1])


def test_a_folder_of_tiles_opens_stitched(tmp_path):
    gpuskin("mosaic", "simulate", "--grid=2x2", "--size=240", "-o", tmp_path, "--no-report")
    gpuskin("mosaic", "stitch", tmp_path / "tiles", "-o", tmp_path / "out", "--no-report")
    expected = tifffile.imread(tmp_path / "out/mosaic.ome.tif")
    for folder in ("tiles", "out"):
        np.testing.assert_array_equal(read(tmp_path / folder)[0].data, expected)


def test_a_mask_that_somebody_else_drew_is_not_replaced_unasked(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    Image.new("RGB", (80, 60), "pink").save(photos / "x.jpg")
    mask = np.pad(np.ones((10, 20), bool), 10)
    write_mask(theirs := tmp_path / "masks/x_mask.png", mask)
    corrections = Corrections(photos, theirs.parent)
    lesion = corrections.open(item := corrections.items[0])
    np.testing.assert_array_equal(lesion.mask, mask.repeat(2, 0).repeat(2, 1))
    with pytest.raises(OutputError, match="--overwrite"):
        corrections.save(item, lesion.mask)
    assert corrections.save(item, lesion.mask, overwrite=True) == theirs
    assert corrections.save(item, np.roll(lesion.mask, 1)) == theirs
