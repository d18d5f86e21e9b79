"""A study's sheet, levels and corrections stay, and follow its inputs' contents."""

import shutil
from pathlib import Path

import pytest

from gpuskin.errors import UsageError
from gpuskin.study import Outcome
from tests.support.studies import column, copy_study, make_tree, redone, rows_of

OUT = Path("out")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
