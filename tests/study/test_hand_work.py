"""What a user gave by hand stays, belongs to its content, and goes only when it is dropped."""

import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import gpuskin as package
from gpuskin.errors import InputError, UsageError
from gpuskin.study import Outcome
from gpuskin.study.records import save_record
from gpuskin.viewer.folders import results_in
from gpuskin.viewer.stack import OpenStack
from tests.support.cli import gpuskin, summary_of
from tests.support.exports import save_slices
from tests.support.studies import copy_study, make_tree, redone, rows_of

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


def column(name, out=OUT):
    return [row[name] for row in rows_of(out)]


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


@pytest.fixture
def photos():
    make_tree(Path("in"), {"p1/x.jpg": "one", "p2/y.jpg": "two"})
    return lambda *paths, **options: copy_study(list(map(Path, paths or ["in"])), OUT, **options)


@pytest.fixture
def sheet(photos):
    (sheet := Path("sheet.csv")).write_text("input,z_step,exclude,age\nx,2,,30\ny,,yes,40\n")
    photos(sheet=sheet)
    return sheet


def test_a_sheet_stays_with_its_edits_then_as_a_copy_and_goes_when_forgotten(photos, sheet):
    assert (redone(photos(overwrite=True)), column("status")) == ([], ["ok", "excluded"])
    sheet.write_text(sheet.read_text().replace("x,2", "x,3"))
    assert redone(photos()) == ["p1/x.jpg"]
    sheet.unlink()
    for _ in range(2):
        assert (redone(photos()), column("age")) == ([], ["30", "40"])
    for options in ({"forget": ["sheet"]}, {}):
        photos(**options)
        assert (column("status"), "age" in rows_of(OUT)[0]) == (["ok", "ok"], False)
    assert not any("30" in file.read_text() for file in OUT.rglob("*.csv"))


def test_results_that_are_moved_do_not_take_up_another_studys_sheet(photos, sheet):
    make_tree(Path("other"), {"sheet.csv": "input,age\nx,99\n"})
    OUT.rename("other/out")
    copy_study([Path("in")], Path("other/out"))
    assert column("age", Path("other/out")) == ["30", "40"]


def test_a_changed_spacing_makes_a_row_stale_that_is_not_run(photos, sheet):
    sheet.write_text("input,z_step\nx,3\n")
    photos("in/p2")
    assert column("status") == ["stale", "ok"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: Path("in/p1/x.jpg").write_text("another"), "has changed since the sheet"),
        (lambda: Path("in/p1/x.jpg").rename("in/p1/z.jpg"), "was p1/x.jpg when the sheet"),
    ],
)
def test_a_remembered_sheet_is_not_trusted_once_a_name_means_other_content(
    photos, sheet, change, cause
):
    change()
    for _ in range(2):
        photos()
        assert (column("status")[0], cause in column("warnings")[0]) == ("stale", True)
    photos(sheet=sheet)
    assert column("status")[0] == "ok"


@pytest.mark.parametrize("successor", [{}, {"p1/x.jpg": "another"}])
def test_a_renamed_input_misses_its_own_row_though_its_folder_has_one(photos, successor):
    (sheet := Path("sheet.csv")).write_text("input,z_step\np1,3\np1/x,2\n")
    photos(sheet=sheet)
    Path("in/p1/x.jpg").rename("in/p1/a.jpg")
    make_tree(Path("in"), successor)
    photos()
    assert (column("status")[0], "it was p1/x.jpg" in column("warnings")[0]) == ("stale", True)
    sheet.write_text("input,z_step\np1,3\np1/a,2\n")
    photos()
    assert column("status")[0] == "ok"


def test_an_excluded_input_does_not_come_back_under_another_name(photos, sheet):
    Path("in/p2/y.jpg").rename("in/p2/z.jpg")
    for _ in range(2):
        photos()
        assert column("status") == ["ok", "stale"]


def test_a_new_input_under_an_excluded_name_is_asked_about(photos, sheet):
    Path("in/p2/y.jpg").write_text("taken again")
    for options, status in ({}, "stale"), ({}, "stale"), ({"sheet": sheet}, "excluded"):
        photos(**options)
        assert column("status") == ["ok", status]


def test_a_renamed_input_that_is_run_by_itself_misses_its_row(photos, sheet):
    Path("in/p1/x.jpg").rename("in/p1/z.jpg")
    photos("in/p1/z.jpg")
    assert column("status")[1] == "stale"


def test_a_single_stacks_sheet_goes_to_its_own_study_only():
    Path("sheet.csv").write_text("input,z_step\np1,2\n")
    dej("export/arm/p1.tif --sheet sheet.csv")
    shutil.copytree(STACKS, "other")
    shutil.copy(STACKS / "p2.tif", "other/p1.tif")
    assert "--forget sheet" in dej("other --overwrite").err
    dej("export/arm --overwrite")
    assert column("z_step_um") == ["2", "4"]
    assert "--forget sheet" in dej("other/p1.tif --overwrite").err


def test_a_sheet_stays_in_force_when_its_study_widens(photos):
    (sheet := Path("sheet.csv")).write_text("input,age\nx,30\n")
    photos("in/p1", sheet=sheet)
    shutil.copy("in/p1/x.jpg", "in/p2/y.jpg")
    photos()
    assert (column("status"), column("age")) == (["ok", "ok"], ["30", ""])


@pytest.mark.parametrize(("swapped", "status"), [(False, "ok"), (True, "stale")])
def test_a_sheet_is_checked_against_contents_when_its_study_widens(photos, swapped, status):
    make_tree(Path("in"), {"p1/w.jpg": "three", "p2/x.jpg": "four"})
    (sheet := Path("sheet.csv")).write_text("input,age\np1/x,30\np2/x,40\n")
    photos("in/p1", sheet=sheet)
    if swapped:
        make_tree(Path("in"), {"p1/w.jpg": "one", "p1/x.jpg": "three"})
    for _ in range(2):
        photos()
        assert column("status") == [status, status, "ok", "ok"]


def test_a_sheet_for_some_inputs_does_not_replace_that_of_the_others(photos, sheet):
    (second := Path("second.csv")).write_text("input,age\nx,31\n")
    with pytest.raises(UsageError, match=r"no row for p2/y\.jpg"):
        photos("in/p1", sheet=second)
    photos("in/p1", sheet=second, forget=["sheet"])
    assert column("age")[0] == "31"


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


def test_overwrite_neither_drops_a_sheet_nor_applies_it_to_other_inputs(photos, sheet):
    make_tree(Path("other"), {"x.jpg": "another"})
    with pytest.raises(UsageError, match="--forget sheet"):
        photos("other", overwrite=True)


def test_levels_stay_unless_the_studys_folder_is_another(photos):
    photos(levels="subject")
    photos("in/p2")
    assert column("subject") == ["p1", "p2"]
    make_tree(Path("more"), ["z.jpg"])
    with pytest.raises(UsageError, match="--forget levels"):
        photos("in", "more")


@pytest.fixture
def masks(photos):
    def read(item):
        return item.companions["correction"].read_text() if item.companions else "own"

    def masks(*paths, **options):
        job = {"read": read, "compute": lambda run, item, mask: Outcome({"mask": mask})}
        photos(*paths, job=job | {"corrected": True, "ignores": ["corrections"]}, **options)
        return [row["mask"] or row["status"] for row in rows_of(OUT)]

    assert masks(corrections=make_tree(Path("drawn"), {"x_mask.png": "first"})) == ["first", "own"]
    return masks


def test_a_correction_stays_with_its_photograph(masks):
    Path("drawn/x_mask.png").write_text("second")
    assert masks("in/p2") == ["stale", "own"]
    assert masks() == ["second", "own"]
    shutil.rmtree("drawn")
    Path("in/p1/x.jpg").rename("in/p1/w.jpg")
    more = make_tree(Path("more"), {"y_mask.png": "third"})
    assert masks(corrections=more) == masks(overwrite=True) == ["second", "third"]
    assert masks("in/p1", forget=["corrections"]) == masks() == ["own", "third"]
    Path("more/y_mask.png").unlink()
    assert masks(corrections=more) == ["own", "own"]


def test_a_correction_is_not_given_to_another_photograph_of_that_name(masks):
    Path("in/p1/x.jpg").write_text("another")
    assert masks() == ["own", "own"]
    assert masks(corrections=Path("drawn")) == ["failed", "own"]
    Path("drawn/x_mask.png").write_text("redrawn")
    assert masks(corrections=Path("drawn")) == ["redrawn", "own"]


def test_two_copies_of_a_photograph_keep_their_own_corrections(masks):
    Path("in/p2/y.jpg").write_text("one")
    assert masks() == ["first", "own"]
    Path("drawn/y_mask.png").write_text("second")
    masks(corrections=Path("drawn"))
    shutil.rmtree("drawn")
    assert masks() == ["first", "second"]


def test_an_input_without_a_row_may_be_renamed(photos):
    Path("sheet.csv").write_text("input,z_step\nx,2\nnot yet scanned,3\n")
    photos(sheet=Path("sheet.csv"))
    Path("in/p2/y.jpg").rename("in/p2/z.jpg")
    photos()
    assert column("status") == ["ok", "ok"]
