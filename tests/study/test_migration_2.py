"""What release 0.2.0 stored, of simulated data, opens with its hand work in force."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpuskin as package
from gpuskin.study.content import content_of
from gpuskin.study.records import record_path
from gpuskin.viewer.stack import OpenStack
from tests.support.cli import gpuskin, summary_of
from tests.support.studies import rows_of

STORED = Path(__file__).parents[1] / "stored/2/studies"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))


def run(line):
    return gpuskin(*line.split(), "--no-report")


def cells(out, *names):
    return [tuple(row[name] for name in names) for row in rows_of(Path(out))]


def marks_of(folder):
    return summary_of(folder)["mark_points"]


@pytest.mark.parametrize("folder", ["dej/p1", "dej/p2", "fiji", "live/VivaStack #1"])
def test_a_result_opens_with_its_measures_and_its_marks(folder):
    assert package.load_result(folder).measures["dej_mean_um"] == summary_of(folder)["dej_mean_um"]
    opened = OpenStack.from_result(Path(folder))
    assert (opened.saved_marks.tolist(), opened.stack is None) == (marks_of(folder), False)


def test_a_study_is_redone_with_its_sheet_its_marks_and_marks_whose_file_has_gone():
    before = marks_of("dej/p1"), marks_of("dej/p2")
    for skipped in (0, 2):
        assert run("rcm dej stacks -o dej").status == 0
        assert cells("dej", "status", "age", "z_step_um") == [("ok", "24", "3"), ("ok", "70", "4")]
        assert (marks_of("dej/p1"), marks_of("dej/p2")) == before
        assert summary_of("dej")["skipped"] == skipped


def test_its_rows_are_not_pooled_with_new_ones():
    assert run("rcm dej stacks/p1.tif -o dej").status == 0
    assert cells("dej", "status", "marks") == [("ok", "3"), ("stale", "")]


def test_marks_follow_their_stacks_when_those_change_places():
    before = marks_of("dej/p1"), marks_of("dej/p2")
    for old, new in ("p1", "x"), ("p2", "p1"), ("x", "p2"):
        Path(f"stacks/{old}.tif").rename(f"stacks/{new}.tif")
    assert run("rcm dej stacks -o dej --sheet sheet.csv").status == 0
    assert (marks_of("dej/p2"), marks_of("dej/p1")) == before


def test_a_stack_that_was_renamed_before_the_upgrade_misses_its_row():
    Path("stacks/p1.tif").rename("stacks/q.tif")
    assert run("rcm dej stacks/q.tif -o dej").status == 0
    assert "it was p1.tif" in cells("dej", "warnings")[-1][0]


def test_a_sheet_that_cannot_be_found_is_asked_for():
    Path("sheet.csv").unlink()
    assert "--forget sheet" in run("rcm dej stacks -o dej").err
    assert run("rcm dej stacks -o dej --forget sheet").status == 0


def test_overwrite_does_not_drop_the_sheet_of_a_study_that_has_moved_and_widened():
    before = marks_of("dej/p1"), marks_of("dej/p2")
    Path("export").mkdir()
    Path("stacks").rename("export/arm")
    assert "--forget sheet" in run("rcm dej export -o dej --overwrite").err
    assert run("rcm dej export -o dej --overwrite --sheet sheet.csv").status == 0
    assert (marks_of("dej/arm/p1"), marks_of("dej/arm/p2")) == before


def test_marks_keep_the_unit_that_they_were_read_in():
    before = marks_of("fiji")
    assert run("rcm dej stacks/p1.tif -o fiji").status == 0
    np.testing.assert_allclose(marks_of("fiji"), before)


def test_marks_that_were_deleted_or_were_another_stacks_stay_unused():
    Path("dej/p1/marks.csv").unlink()
    record = json.loads((path := record_path(Path("fiji"), "rcm dej")).read_text())
    record["outcome"]["extras"]["foreign_marks"] = content_of(Path("fiji/marks.csv")).digest
    path.write_text(json.dumps(record))
    run("rcm dej stacks -o dej")
    run("rcm dej stacks/p1.tif -o fiji")
    assert marks_of("dej/p1") == marks_of("fiji") == []


def test_corrections_stay_in_force():
    assert run("lesion features photos -o features").status == 0
    assert [row["check_own_mask"] for row in rows_of(Path("features"), "features.csv")] == [
        "1",
        "0",
    ]


def test_records_and_hand_work_of_format_3_stay_in_force():
    shutil.copytree(STORED.parents[1] / "3/studies", ".", dirs_exist_ok=True)
    assert run("rcm dej stacks -o trial --skin dark").status == 0
    names = "subject", "status", "z_step_um", "marks", "region_share"
    assert cells("trial", *names) == [
        ("p1", "ok", "3", "2", "0.25"),
        ("p2", "excluded", "", "", ""),
    ]
    assert marks_of("trial/p1") == [[13, 12, 12], [13, 20, 30]]


def test_a_visit_is_redone_in_its_own_folders():
    assert run("rcm live visit --pixel-size 2 --z-step 4 --idle 0 -o live").status == 0
    assert cells("live", "input", "status") == [(str(Path("visit/VivaStack #1")), "ok")]
    assert summary_of("live/VivaStack #1")["version"] == package.__version__
