import pytest

from gpuskin.errors import InputError, UsageError
from tests.support.cli import gpuskin, summary_of
from tests.support.studies import copy_study, make_tree, redone, rows_of


@pytest.fixture
def run(tmp_path):
    tree = make_tree(tmp_path / "in", ["p1/x.jpg", "p1/y.jpg", "p2/x.jpg"])

    def run(text, below="", out="out", **options):
        (sheet := tmp_path / "sheet.csv").write_text(text, encoding="utf-8")
        study = copy_study([tree / below], tmp_path / out, sheet=sheet, **options)
        return study, rows_of(tmp_path / out), summary_of(tmp_path / out)

    return run


def column(rows, name):
    return [row[name] for row in rows]


def test_subjects_reach_the_table_as_they_were_typed(run):
    _, rows, summary = run("Input;id;score;text;note\nP1;007;-1,5;a;+A1 + 1\np2\\x;1,234;2;b;\n")
    assert list(rows[0])[3:8] == ["id", "score", "sheet_text", "note", "length"]
    assert column(rows, "id") == ["007", "007", "1,234"]
    assert column(rows, "score") == ["-1.5", "-1.5", "2"]
    assert column(rows, "note") == ["'+A1 + 1", "'+A1 + 1", ""]
    assert summary["warnings"] == []


def test_a_changed_spacing_redoes_its_inputs_and_a_changed_subject_none(run):
    run("input,z_step,age\np1,1.5,20\np2,3,70\n")
    study, rows, _ = run("input,Z step (µm),age\np1,1.50,21\np2,,70\n", z_step=3.0)
    assert (redone(study), column(rows, "age")) == ([], ["21", "21", "70"])
    study, _, _ = run("input,z_step,pixel_size\np1,1.5,9\np1/y,2,\np2,3,\n")
    assert redone(study) == ["p1/y.jpg"]


def test_an_excluded_input_is_not_run_and_keeps_any_result(run, tmp_path):
    (tmp_path / "in/p1/y.jpg").write_text("broken")
    _, rows, summary = run("input,exclude\np1,YES\np1/x,no\n")
    assert column(rows, "status") == ["ok", "excluded", "ok"]
    assert [summary[count] for count in ("succeeded", "failed", "excluded")] == [2, 0, 1]
    _, rows, _ = run("input,exclude\np1,x\n", below="p2")
    assert column(rows, "status") == ["excluded", "excluded", "ok"]
    assert rows[0]["length"] == ""
    assert redone(run("input,exclude\np1/y,1\n")[0]) == []


def test_rows_without_an_input_and_inputs_without_a_row_are_named(run):
    first, second = run("input,age\np1,20\np3,30\np2/z,40\n")[2]["warnings"]
    assert first.endswith("no input matches 'p3' on line 3, 'p2/z' on line 4")
    assert second.endswith("says nothing of the subject of p2/x.jpg")


def test_one_subject_given_alone_gets_its_own_rows_and_no_others(run):
    assert column(run("input,age\np1,20\np2,70\n", "p2", "a")[1], "age") == ["70"]
    assert column(run("input,age\np1/x.jpg,20\n", "p2", "b")[1], "age") == [""]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("input,z_step\np2,1.5 mm\n", "'1.5 mm' as the z_step of p2/x.jpg"),
        ("input,pixel_size\np2,0\n", "write a positive number"),
        ("input,z_step,z_step_um\np2,1,2\n", "keep one"),
        ("input,exclude\np2,perhaps\n", "write yes or no"),
        ("input,age\np2,1\np2,2\n", "on line 2 but '2' on line 3"),
        ("subject,age\np2,1\n", "has no column input"),
    ],
)
def test_a_doubtful_sheet_is_refused_before_any_work(run, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        run(text)
    assert not (tmp_path / "out").exists()


def test_the_sheet_is_never_replaced(run, tmp_path):
    run("input,age\np1,20\n")
    with pytest.raises(UsageError, match="is an input"):
        copy_study([tmp_path / "in"], tmp_path / "out", sheet=tmp_path / "out/results.csv")


def test_a_stack_is_read_with_the_sheets_spacing(tmp_path):
    size = "--size", 64, "--slices", 8, "--no-report"
    assert gpuskin("rcm", "simulate", *size, "-o", tmp_path / "in/p1").status == 0
    (sheet := tmp_path / "sheet.csv").write_text("input,z_step\np1,4\n")
    flags = "--sheet", sheet, "--z-step", 2, "--no-report", "-o", tmp_path / "out"
    assert gpuskin("rcm", "register", tmp_path / "in/p1", *flags).status == 0
    assert summary_of(tmp_path / "out")["z_step_um"] == 4


def test_the_users_own_cells_are_copied_as_typed_and_an_error_is_no_setting(run):
    text = "input,z_step,ulcer\np1,2,+\np1/x,NA,-\np1/y,,NA\np2,-,\n"
    study, rows, _ = run(text)
    assert [item.spacing for item in study.items] == [{"z_step": 2}, {"z_step": 2}, {}]
    assert column(rows, "ulcer") == ["'-", "NA", ""]
    for error in ("#N/A", "#REF!", "###", "?"):
        with pytest.raises(InputError, match=r"line 3 has .* for z_step"):
            run(text.replace("x,NA", f"x,{error}"))


def test_a_sheet_of_other_patients_is_refused_but_a_moved_studys_is_not(run):
    with pytest.raises(InputError, match="another patient's"):
        run("input,age\nbob/x,50\ncarl/b,60\n", "p2")
    assert column(run("input,age\nold/p1/x,50\nold/p2/x,60\n")[1], "age") == ["50", "", "60"]


@pytest.fixture
def trial(tmp_path):
    names = [
        f"{who}/{when}/{where}.jpg"
        for who in ("07", "08")
        for when in ("D0", "D7")
        for where in ("arm", "leg")
    ]
    tree = make_tree(tmp_path / "trial", names)

    def run(text=None, levels="subject/visit/site"):
        (sheet := tmp_path / "sheet.csv").write_text(text or "")
        copy_study([tree], tmp_path / "out", levels=levels, sheet=sheet if text else None)
        return rows_of(tmp_path / "out")

    return run


def test_levels_become_columns(trial, tmp_path):
    assert list(trial()[5].items())[3:6] == [("subject", "08"), ("visit", "D0"), ("site", "leg")]
    assert list(trial(levels="-/visit")[2].items())[3:5] == [("visit", "D7"), ("length", "13")]
    with pytest.raises(UsageError, match="fewer folders"):
        trial(levels="a/b/c/d")
    make_tree(tmp_path, ["trial/09/arm.jpg"])
    with pytest.raises(UsageError, match=r"09/arm\.jpg: lies in fewer folders"):
        trial(levels="subject/visit")


def test_a_sheet_matches_rows_by_levels_and_the_more_specific_row_wins(trial):
    rows = trial(
        "Subject,site,input,arm,exclude\n7,,,vehicle,\n7,leg,,active,\n8,,,none,yes\n,,08/D7/leg.jpg,,no\n"
    )
    assert column(rows, "arm") == ["vehicle", "active"] * 2 + ["none"] * 4
    assert column(rows, "status")[3:] == ["ok", "excluded", "excluded", "excluded", "ok"]
    for text, cause in {
        "subject,visit,dose\n7,,1\n,D7,2\n": "on line 2 but '2' on line 3",
        "input,subject\n07,08\n": "contradicts the folders",
    }.items():
        with pytest.raises(InputError, match=cause):
            trial(text)
