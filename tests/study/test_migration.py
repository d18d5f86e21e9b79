"""Studies that release 0.1.0 wrote, of simulated data, are taken over with nothing lost."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.cli import gpuskin, summary_of
from tests.support.studies import rows_of

STORED = Path(__file__).parents[1] / "stored/1/studies"
COMMANDS = {
    "dej": ("rcm", "dej", "stacks"),
    "masks": ("lesion", "segment", "photos"),
    "features": ("lesion", "features", "photos"),
}


@pytest.fixture(autouse=True)
def studies(tmp_path, monkeypatch):
    """Copy the studies, and give their files back the times that git does not keep."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))
    for out in map(Path, COMMANDS):
        for table in out.glob("*.*"):
            os.utime(table, ns=(0, 0))
        for record in out.glob(".gpuskin/*.json"):
            for name, (_, modified) in json.loads(record.read_text())["outputs"].items():
                os.utime(out / name, ns=(modified, modified))


def run(out, *words):
    return gpuskin(*(words or COMMANDS[out]), "-o", out, "--no-report")


@pytest.mark.parametrize("out", COMMANDS)
def test_a_study_is_redone_once_without_overwrite_even_after_a_move(out):
    *command, inputs = COMMANDS[out]
    Path(inputs).rename("moved")
    for skipped in (0, 2):
        assert run(out, *command, "moved").status == 0
        assert (summary_of(out)["succeeded"], summary_of(out)["skipped"]) == (2, skipped)


def test_an_edited_result_is_kept_but_its_figures_are_not_pooled_with_new_ones():
    Path("dej/p1/labels.ome.tif").write_text("painted")
    assert run("dej").status == 0
    assert Path("dej/p1/labels.ome.tif").read_text() == "painted"
    old, new = rows_of(Path("dej"))
    assert (old["status"], old["dej_mean_um"], new["status"]) == ("stale", "", "ok")
    assert "made by gpuskin 0.1.0" in old["warnings"]


def test_running_one_input_again_leaves_the_others_stale():
    assert run("features", "lesion", "features", "photos/a/x.jpg").status == 0
    assert [row["image"] for row in rows_of(Path("features"), "features.csv")] == ["a/x"]
    assert [row["status"] for row in rows_of(Path("features"))] == ["ok", "stale"]


def test_an_edited_table_another_command_and_other_inputs_are_refused():
    os.utime("features/features.csv")
    assert "features.csv" in run("features").err
    assert "results.csv" in run("dej", "rcm", "register", "stacks").err
    shutil.copytree("photos", "others")
    shutil.copy("photos/y.jpg", "others/a/x.jpg")
    assert "another input" in run("masks", "lesion", "segment", "others").err


@pytest.mark.parametrize("photos", ["photos", "renamed"])
def test_the_old_inputs_are_found_from_another_working_folder(photos, monkeypatch):
    Path("photos").rename(photos)
    monkeypatch.chdir("..")
    assert run("project/masks", "lesion", "segment", f"project/{photos}/a").status == 0
    found = [Path(row["input"]) for row in rows_of(Path("project/masks"))]
    assert found == [Path("project", photos, name) for name in ("a/x.jpg", "y.jpg")]


def test_another_patient_is_refused_from_another_working_folder(monkeypatch):
    Path("other").mkdir()
    shutil.copy("photos/a/x.jpg", "other/y.jpg")
    monkeypatch.chdir("other")
    assert "another input" in run("../masks", "lesion", "segment", "y.jpg").err


def test_marks_for_one_of_its_stacks_reach_the_table_and_stay():
    Path("points.csv").write_text("slice,y,x\n13,12,12\n")
    assert run("dej/p1", "rcm", "dej", "stacks/p1.tif", "--marks", "points.csv").status == 0
    assert [row["status"] for row in rows_of(Path("dej"))] == ["ok", "stale"]
    run("dej")
    assert [row["marks"] for row in rows_of(Path("dej"))] == ["1", "0"]
