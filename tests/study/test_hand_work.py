"""A stack's marks, region and sheet stay, belong to its content, and go only when dropped."""

import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import gpuskin as package
from gpuskin.errors import InputError
from gpuskin.study.records import save_record
from gpuskin.viewer.folders import results_in
from gpuskin.viewer.stack import OpenStack
from tests.support.cli import gpuskin, summary_of
from tests.support.exports import save_slices
from tests.support.studies import column

STACKS = Path(__file__).parents[1] / "stored/2/studies/stacks"
MARKS = "slice,y,x\n13,12,12\n13,40,44\n"
OUT = Path("out")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STACKS, "export/arm")
    Path("points.csv").write_text(MARKS)


def dej(line, out="out"):
    return gpuskin("rcm", "dej", *line.split(), "-o", out, "--no-report")


@pytest.fixture
def marked():
    """A study of export/arm, in which p1 was corrected with a file that has since gone."""
    dej("export/arm")
    assert dej("export/arm/p1.tif --marks points.csv", "out/p1").status == 0
    Path("points.csv").unlink()
    assert column("marks") == ["2", "0"]


def test_marks_outlast_overwrite_and_go_when_they_are_forgotten(marked):
    shutil.rmtree("out/.gpuskin")
    dej("export/arm --overwrite")
    assert (column("marks"), summary_of(OUT)["skipped"]) == (["2", "0"], 0)
    for options in ("--forget marks", ""):
        dej(f"export/arm {options}")
        assert column("marks") == ["0", "0"]
    assert [file.read_text() for file in OUT.rglob("marks*.csv")] == [MARKS]


def test_overwriting_one_stack_keeps_the_studys_edited_table(marked):
    Path("out/results.csv").write_text("my notes")
    assert "results.csv: was changed" in dej("export/arm/p1.tif", "out/p1").err
    dej("export/arm/p1.tif --overwrite", "out/p1")
    assert [file.read_text() for file in OUT.glob("earlier/*")] == ["my notes"]
    assert column("marks") == ["2", "0"]


def test_marks_move_with_a_single_stack_that_becomes_part_of_a_study():
    dej("export/arm/p1.tif --marks points.csv")
    dej("export/arm --overwrite")
    assert column("marks") == ["2", "0"]


def test_marks_move_with_a_stack_whose_study_shrinks_to_it(marked):
    Path("export/arm/p1.tif").rename("only.tif")
    dej("only.tif --overwrite")
    assert summary_of(OUT)["marks"] == 2


def test_marks_follow_a_stack_that_is_renamed_in_a_study_that_widens_and_moves(marked):
    Path("export/arm/p1.tif").rename("export/arm/q.tif")
    assert dej("export").status == 0
    assert column("marks") == ["0", "2"]
    assert results_in(OUT) == [OUT.absolute() / place for place in ("arm/p2", "arm/q")]
    Path("out/arm/q/marks.csv").write_text(MARKS + "12,30,30\n")
    dej("export")
    Path("export/arm/q.tif").rename("export/r.tif")
    for folder in ("export", "out"):
        shutil.copytree(folder, f"copy/{folder}", copy_function=shutil.copy)
    dej("copy/export", "copy/out")
    assert column("marks", Path("copy/out")) == ["0", "3"]


def test_another_scan_at_a_marked_path_gets_no_marks_and_costs_no_result(marked):
    before = package.load_result("out/p1")
    shutil.copy(STACKS / "p2.tif", "export/arm/p1.tif")
    dej("export/arm")
    assert column("marks") == ["0", "0"]
    (earlier,) = Path("out/p1/earlier").iterdir()
    assert (package.load_result(earlier), (earlier / "marks.csv").read_text()) == (before, MARKS)
    shutil.copy(STACKS / "p1.tif", "export/arm/p1.tif")
    dej("export/arm")
    assert column("marks") == ["2", "0"]


def test_a_kill_at_any_rename_neither_loses_marks_nor_gives_them_to_another_scan(
    marked, monkeypatch
):
    Path("export/arm/p1.tif").rename("export/arm/p3.tif")
    shutil.copy(STACKS / "p2.tif", "export/arm/p1.tif")
    shutil.copytree(OUT, "before")
    replace = os.replace
    for fatal in count():
        shutil.rmtree(OUT)
        shutil.copytree("before", OUT)
        renames = count()

        def dying(source, target, fatal=fatal, renames=renames):
            name = Path(target).name
            watched = (
                name in ("marks.csv", "summary.json") or Path(target).parent.name == ".gpuskin"
            )
            if watched and not name.startswith(".") and next(renames) >= fatal:
                raise KeyboardInterrupt
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", dying)
            killed = dej("export/arm").status
        assert dej("export/arm").status == 0
        assert column("marks") == ["0", "0", "2"]
        if not killed:
            break
    assert fatal > 5


def test_marks_that_a_killed_run_has_moved_into_earlier_stay_there(marked, monkeypatch):
    def killed(path, record):
        if path.is_relative_to("out/p1"):
            raise KeyboardInterrupt
        save_record(path, record)

    shutil.copy(STACKS / "p2.tif", "export/arm/p1.tif")
    with monkeypatch.context() as patch:
        patch.setattr("gpuskin.study.folder.save_record", killed)
        assert dej("export/arm").status
    dej("export/arm")
    assert [file.read_text() for file in OUT.glob("p1/earlier/*/marks.csv")] == [MARKS]


def test_a_stack_that_gets_its_old_name_back_brings_its_newest_marks(marked):
    for old, new in ("p1", "q1"), ("p2", "q2"):
        Path(f"export/arm/{old}.tif").rename(f"export/arm/{new}.tif")
    dej("export/arm")
    for name in ("q1", "q2"):
        Path(f"out/{name}/marks.csv").write_text(MARKS + "12,30,30\n")
        Path(f"export/arm/{name}.tif").rename(f"export/arm/p{name[1]}.tif")
    dej("export/arm")
    assert column("marks") == ["3", "3"]
    for file in ("p1/marks.csv", "p1/dej.tif"):
        (OUT / file).unlink()
    dej("export/arm")
    assert column("marks") == ["0", "3"]


def test_another_stack_does_not_take_a_members_row(marked):
    assert "has a row in" in dej("export/arm/p2.tif --overwrite", "out/p1").err
    assert column("marks") == ["2", "0"]


def test_the_viewer_does_not_save_marks_for_a_scan_that_took_the_path_meanwhile(marked):
    opened = OpenStack.from_result(OUT / "p1")
    shutil.copy(STACKS / "p2.tif", "export/arm/p1.tif")
    with pytest.raises(InputError, match="no longer holds the stack"):
        opened.save(OUT / "p1", opened.saved_marks, overwrite=True)


def test_a_row_is_stale_once_a_notebook_has_replaced_its_result():
    dej("export/arm")
    stack = package.read_stack("export/arm/p1.tif", z_step=2)
    package.save_result(package.rcm.locate_dej(stack), "out/p1", stack, overwrite=True)
    for given in ("export/arm/p2.tif", "export/arm"):
        dej(given)
        assert column("status") == ["stale", "ok"]
    dej("export/arm --overwrite")
    assert column("status") == ["ok", "ok"]


def test_marks_stay_with_a_scan_that_gets_deeper_or_is_half_archived():
    slices, spacing = tifffile.imread(STACKS / "p1.tif"), "--pixel-size 2 --z-step 4"
    save_slices(Path("scan"), slices[:17])
    dej(f"scan {spacing} --marks points.csv")
    save_slices(Path("scan"), slices[17:], 17)
    dej(f"scan {spacing}")
    assert (summary_of(OUT)["marks"], summary_of(OUT)["shape"][0]) == (2, 20)
    for file in sorted(Path("scan").iterdir())[15:]:
        file.unlink()
    dej(f"scan {spacing}")
    (earlier,) = Path("out/earlier").iterdir()
    found = [(one["marks"], one["shape"][0]) for one in map(summary_of, (OUT, earlier))]
    assert (found, Path("out/marks.csv").exists()) == ([(2, 15), (2, 20)], True)


def test_a_repeated_command_does_not_give_its_marks_to_the_next_scan():
    Path("points.csv").write_text(" ,X,Y,Slice\n1,100.5,110.333,14\n")
    dej(line := "export/arm/p1.tif --marks points.csv")
    shutil.copy(STACKS / "p2.tif", "export/arm/p1.tif")
    assert "--forget marks" in dej(line).err
    assert (dej(f"{line} --forget marks").status, summary_of(OUT)["marks"]) == (0, 1)


def test_marks_beside_a_result_of_an_unknown_stack_are_asked_about(marked):
    shutil.rmtree("out/p1/.gpuskin")
    assert "--marks" in dej("export/arm/p2.tif --overwrite", "out/p1").err
    assert summary_of("out/p1")["inputs"] == ["export/arm/p1.tif"]


def test_a_chosen_unit_stays_with_its_marks_alone():
    dej("export/arm")
    table = "index,axis-0,axis-1,axis-2\n0,13,24,24\n1,13,40,60\n"
    Path("out/p1/marks.csv").write_text(table)
    assert "--marks-unit" in dej("export/arm").err
    dej("export/arm --marks-unit um")
    in_um = summary_of("out/p1")["mark_points"]
    assert [point[1:] for point in in_um] == [[12, 12], [20, 30]]
    Path("out/p2/marks.csv").write_text(table)
    dej("export/arm --marks-unit px")
    assert dej("export/arm --pixel-size 2.5 --slices 1:").status == 0
    in_um = [[12, y, x] for _, y, x in in_um]
    assert summary_of("out/p1")["mark_points"] == in_um
    assert summary_of("out/p2")["mark_points"] == [[12, 24, 24], [12, 40, 60]]


def test_a_region_may_be_a_frame_and_stays_until_its_file_is_deleted():
    frame = np.pad(np.zeros((32, 32), bool), 16, constant_values=True)
    Image.fromarray(frame).save("around.bmp")
    for options in ("--region around.bmp", ""):
        assert dej(f"export/arm/p1.tif {options}").status == 0
        np.testing.assert_array_equal(package.load_result(OUT).region, frame)
    Path("out/region.png").unlink()
    dej("export/arm/p1.tif")
    assert summary_of(OUT)["region_share"] == 1
    for mask, cause in (frame[1:], "63×64 pixels"), (~frame & frame, "is empty"):
        Image.fromarray(mask).save("bad.png")
        assert cause in dej("export/arm/p1.tif --region bad.png").err


def test_a_row_that_is_not_run_is_stale_once_its_marks_or_its_input_have_changed(marked):
    Path("out/p1/marks.csv").unlink()
    assert "stale: 1" in dej("export/arm/p2.tif").out
    assert (column("status"), column("dej_mean_um")[0]) == (["stale", "ok"], "")
    shutil.copy(STACKS / "p1.tif", "export/arm/p2.tif")
    dej("export/arm/p1.tif")
    assert column("status") == ["ok", "stale"]


# The sheet and corrections, on a job that only copies text.


def test_a_single_stacks_sheet_goes_to_its_own_study_only():
    Path("sheet.csv").write_text("input,z_step\np1,2\n")
    dej("export/arm/p1.tif --sheet sheet.csv")
    shutil.copytree(STACKS, "other")
    shutil.copy(STACKS / "p2.tif", "other/p1.tif")
    assert "--forget sheet" in dej("other --overwrite").err
    dej("export/arm --overwrite")
    assert column("z_step_um") == ["2", "4"]
    assert "--forget sheet" in dej("other/p1.tif --overwrite").err


def test_a_single_stack_that_is_renamed_misses_its_row():
    Path("sheet.csv").write_text("input,z_step\np1,2\n")
    dej("export/arm/p1.tif --sheet sheet.csv")
    Path("export/arm/p1.tif").rename("export/arm/q.tif")
    assert "give --sheet again" in dej("export/arm/q.tif").err
    assert summary_of(OUT)["z_step_um"] == 2


def test_a_result_has_a_row_in_one_study_only_and_keeps_that_studys_sheet():
    Path("sheet.csv").write_text("input,z_step,exclude\np1,2,\np2,,yes\n")
    dej("export/arm --sheet sheet.csv", "out/arm")
    assert "a sheet of its own" in dej("export").err
    for options in ("--sheet sheet.csv", ""):
        assert dej(f"export {options}").status == 0
        assert (column("z_step_um"), summary_of(OUT)["skipped"]) == (["2", ""], 1)
    assert [file.parent.name for file in OUT.glob("arm/**/results*.csv")] == ["earlier"]
    assert "give -o out " in dej("export/arm", "out/arm").err
    (OUT / "results.csv").unlink()
    dej("export/arm/p1.tif --marks points.csv", "out/arm/p1")
    assert (column("z_step_um"), column("marks")) == (["2", ""], ["2", ""])
