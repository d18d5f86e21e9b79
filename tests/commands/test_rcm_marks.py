"""Marks, labels of whole slices, and the choice of slices, from the command line."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from gpuskin.io.output import write_csv, write_volume
from tests.support.cli import gpuskin, summary_of
from tests.support.scans import locate, marks_on, small_scan

SPACING = "--pixel-size", 1, "--z-step", 2


@pytest.fixture(autouse=True)
def in_a_folder_with_a_stack(tmp_path, monkeypatch, dark):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("a.tif", dark.stack)


def dej(*arguments, out="out"):
    return gpuskin("rcm", "dej", *arguments, "-o", out, "--no-report")


def depths(out="out"):
    return tifffile.imread(f"{out}/dej.tif")


def save_marks(path, marks):
    write_csv(path, ("slice", "y", "x"), marks.tolist())


@pytest.fixture
def marks(dark):
    return marks_on(dark, 5, deeper=6).round()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Slice;Y;X", "{z};{y},0;{x},0"),
        ("index,axis-0,axis-1,axis-2", "{n},{z}.0,{y}.0,{x}.0"),
        (" ,Area,Mean,X,Y,Slice", "{n},0,88,{x},{y},{from_1}"),
        (" \tX\tY\tSlice", "{n}\t{x_um:.3f}\t{y_um:.3f}\t{from_1}"),
    ],
    ids=["typed", "napari", "Fiji in pixels", "Fiji in µm"],
)
def test_marks_are_read_as_people_save_them(tmp_path, dark, marks, header, row):
    write_volume(tmp_path / "b.ome.tif", dark.stack, 0.92, 2)
    rows = [
        row.format(n=n, z=z, y=y, x=x, from_1=z + 1, y_um=0.92 * y, x_um=0.92 * x)
        for n, (z, y, x) in enumerate(marks.astype(int))
    ]
    (tmp_path / "points.csv").write_text("\n".join([header, *rows]))
    unit = [] if "_um" in row else ["--marks-unit", "px"]
    assert dej("b.ome.tif", "--marks", "points.csv", *unit).status == 0
    expected = locate(replace(dark, pixel_size=0.92), marks=marks).dej
    np.testing.assert_allclose(depths(), expected, atol=0.05)
    assert summary_of("out")["marks"] == 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y,x\n1,2", "needs the columns"),
        ("slice,y,x\n36,2,2", "line 2 marks a slice outside 0 to 35"),
        ("slice,y,x\n3,2,\n", "line 2 lacks"),
        ("slice,y,x\n3,900,2", "outside the stack"),
    ],
)
def test_bad_marks_are_refused_by_name(tmp_path, text, cause):
    (tmp_path / "points.csv").write_text(text)
    outcome = dej("a.tif", *SPACING, "--marks", "points.csv")
    assert outcome.status != 0
    assert "points.csv" in outcome.err and cause in outcome.err


def test_marks_beside_a_result_serve_its_own_input_alone(tmp_path, dark, fair, marks):
    tifffile.imwrite("b.tif", fair.stack)
    dej("a.tif", *SPACING)
    save_marks(tmp_path / "out/marks.csv", marks)
    saved = (tmp_path / "out/marks.csv").read_bytes()
    assert dej("a.tif", *SPACING).status == 0
    np.testing.assert_allclose(depths(), locate(dark, marks=marks).dej)
    assert "is kept in" in dej("b.tif", *SPACING, "--overwrite").err
    np.testing.assert_allclose(depths(), locate(fair).dej)
    assert [file.read_bytes() for file in tmp_path.rglob("marks.csv")] == [saved]
    dej("a.tif", *SPACING, "--overwrite")
    assert summary_of("out")["marks"] == 5


def test_a_study_redoes_only_the_stack_that_was_marked(tmp_path, fair, marks):
    tifffile.imwrite("b.tif", fair.stack)
    dej("a.tif", "b.tif", *SPACING)
    save_marks(tmp_path / "out/a/marks.csv", marks)
    dej("a.tif", "b.tif", *SPACING)
    with (tmp_path / "out/results.csv").open(encoding="utf-8-sig") as table:
        rows = [(row["quality"], row["marks"]) for row in csv.DictReader(table)]
    assert (rows, summary_of("out")["skipped"]) == ([("good", "5"), ("good", "0")], 1)
    assert "for one stack" in dej("a.tif", "b.tif", *SPACING, "--marks", "out/a/marks.csv").err


def test_slices_are_counted_as_saved_and_depths_from_the_top_one_used(tmp_path, dark, marks):
    tifffile.imwrite("turned.tif", dark.stack[::-1])
    save_marks(tmp_path / "points.csv", marks * (-1, 1, 1) + (35, 0, 0))
    options = "--bottom-up", "--slices", "1:-4", "--marks", "points.csv"
    assert dej("turned.tif", *SPACING, *options).status == 0
    expected = locate(dark, dark.stack[4:-1], marks=marks - (4, 0, 0))
    np.testing.assert_allclose(depths(), expected.dej)
    assert gpuskin("rcm", "evaluate", "out", "--truth", "points.csv", "-o", "scores").status == 0
    assert summary_of("scores")["mean_error_um"] < 1
    assert "takes none" in dej("a.tif", *SPACING, "--slices", "40:", out="other").err
    assert "A:B" in dej("a.tif", *SPACING, "--slices", "5-9", out="other").err


def test_a_remembered_mark_on_an_unused_slice_is_named_as_it_was_saved(tmp_path):
    save_marks(tmp_path / "points.csv", np.array([[20, 40, 40]]))
    dej("a.tif", *SPACING, "--marks", "points.csv")
    assert "marks slice 20, but only 22 to 35" in dej("a.tif", *SPACING, "--slices", "22:").err


def test_scoring_a_surface_on_its_own_marks_is_warned_of(tmp_path, dark, marks):
    save_marks(tmp_path / "own.csv", marks)
    save_marks(tmp_path / "other.csv", marks_on(dark, seed=1))
    dej("a.tif", *SPACING, "--marks", "own.csv")
    gpuskin(
        "rcm", "evaluate", "out", "--truth", "own.csv", "other.csv", "--out", "e", "--no-report"
    )
    (warning,) = summary_of(tmp_path / "e")["warnings"]
    assert warning.startswith(f"own.csv: the surface was fitted to {len(marks)} of these marks")


def test_labels_of_whole_slices_are_scored_and_learnt_from(tmp_path):
    scan = small_scan("dark")
    top, bottom = np.percentile(scan.dej, (5, 95)) / scan.z_step + 2
    layers = np.array(["Epidermis", "DEJ", "dermis"])[np.digitize(range(36), (top, bottom))]
    write_csv(tmp_path / "layers.csv", ("Slice", "Layer"), enumerate(layers))
    dej("a.tif", *SPACING)
    assert gpuskin("rcm", "evaluate", "out", "--truth", "layers.csv", "-o", "scores").status == 0
    bias = (
        np.percentile(scan.dej, (5, 95)).mean()
        - (np.ceil(top) + np.ceil(bottom) - 1) / 2 * scan.z_step
    )
    assert summary_of("scores")["bias_um"] == pytest.approx(bias, abs=2)
    assert 0.05 < summary_of("scores")["slices_misclassified"] < 0.25
    training = "a.tif", *SPACING, "--truth", "layers.csv", "-o", "model", "--no-report"
    assert gpuskin("rcm", "train", *training).status == 0
    assert summary_of("model")["level_um"] == pytest.approx(-bias, abs=2)
