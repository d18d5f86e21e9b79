import os
import shutil
import threading
import time
import weakref
from dataclasses import replace
from pathlib import Path

import pytest

import gpuskin
from gpuskin.errors import InputError, OutputError, UsageError
from gpuskin.study import Outcome, content, dispatch, records
from gpuskin.study.finding import PHOTOS
from gpuskin.study.progress import describe
from tests.support.cli import summary_of
from tests.support.studies import copy_study, make_tree, read, redone, rows_of


@pytest.fixture
def tree(tmp_path):
    return make_tree(tmp_path / "in", {"a/x.jpg": "one", "b/x.jpg": "two"})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_bad_input_fails_alone_and_is_tried_again(tree, out):
    make_tree(tree, {"a/w.jpg": "broken", "a/y.jpg": "bug"})
    copy_study([tree], out)
    rows = rows_of(out)
    assert list(rows[0]) == ["input", "status", "error", "length", "text", "warnings"]
    assert [row["status"] for row in rows] == ["failed", "ok", "failed", "ok"]
    assert rows[0]["error"] == f"{tree / 'a/w.jpg'}: is broken"
    assert "y.jpg: KeyError: 'oops'" in rows[2]["error"]
    assert (out / "b/x_copy.txt").read_text() == "two!"
    assert redone(copy_study([tree], out)) == ["a/w.jpg", "a/y.jpg"]
    assert rows_of(out) == rows
    assert [summary_of(out)[key] for key in ("succeeded", "failed", "skipped")] == [2, 2, 2]


def replace_keeping_size_and_date(tree, out):
    before = (tree / "a/x.jpg").stat()
    while (tree / "a/x.jpg").stat().st_ctime_ns == before.st_ctime_ns:
        (tree / "a/x.jpg").write_text("ONE")
        os.utime(tree / "a/x.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        replace_keeping_size_and_date,
        lambda tree, out: (out / "a/x_copy.txt").unlink(),
    ],
)
def test_a_changed_input_or_a_missing_output_is_redone(tree, out, change):
    copy_study([tree], out)
    change(tree, out)
    assert redone(copy_study([tree], out)) == ["a/x.jpg"]
    assert (out / "a/x_copy.txt").read_text() == (tree / "a/x.jpg").read_text() + "!"


def test_only_what_affects_a_result_redoes_it(tree, out, monkeypatch):
    def count(**options):
        return len(redone(copy_study([tree], out, **options)))

    assert (count(report=False), count(), count(report=False)) == (2, 2, 0)
    assert (count(title="new"), count(device="cpu"), count(overwrite=True)) == (0, 0, 0)
    assert (count(ending="?"), count()) == (2, 2)
    assert [count(job={"model": {"weight": weight}}) for weight in (1, 1, 2)] == [2, 0, 2]
    monkeypatch.setattr(gpuskin, "__version__", "99")
    assert (count(), count()) == (2, 0)


def copy_without_times(source, target):
    shutil.copytree(source, target, copy_function=shutil.copy)


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree, copy_without_times])
@pytest.mark.parametrize("moved", ["", "in", "out"])
def test_resuming_survives_moving_and_copying(tmp_path, relocate, moved):
    old, new = tmp_path / "old", tmp_path / "elsewhere/new"
    copy_study([make_tree(old / "in", ["a/x.jpg", "y.jpg"])], old / "out")
    relocate(old / moved, new / moved)
    tree, out = ((new if moved in ("", name) else old) / name for name in ("in", "out"))
    assert redone(copy_study([tree], out)) == []
    make_tree(tree, {"y.jpg": "changed"})
    assert redone(copy_study([tree], out)) == ["y.jpg"]


def test_running_some_inputs_again_keeps_their_places_and_the_others_rows(tree, out):
    make_tree(tree, {"a/x.png": "three", "c/x.jpg": "broken"})
    copy_study([tree], out)
    rows = rows_of(out)
    assert redone(copy_study([tree / "a/x.jpg"], out, ending="?")) == ["a/x.jpg", "c/x.jpg"]
    assert (out / "a/x.jpg_copy.txt").read_text() == "one?"
    assert rows_of(out) == rows
    assert summary_of(out)["failed_earlier"] == 1
    (tree / "a/x.png").unlink()
    copy_study([tree / "a"], out)
    assert [row["text"] for row in rows_of(out)] == ["one", "two", ""]


def test_a_renamed_input_that_is_run_by_itself_has_one_row_and_a_copy_its_own(tree, out):
    copy_study([tree], out)
    (tree / "a/x.jpg").rename(tree / "a/y.jpg")
    shutil.copy(tree / "b/x.jpg", tree / "a/z.jpg")
    copy_study([tree / "a/y.jpg", tree / "a/z.jpg"], out)
    assert [Path(row["input"]).stem for row in rows_of(out)] == ["y", "z", "x"]


def test_a_study_may_grow_outwards_but_not_become_another(tree, out):
    copy_study([tree / "a"], out)
    with pytest.raises(OutputError, match=r"results\.csv: is the result of another input"):
        copy_study([tree / "b"], out)
    assert len(copy_study([tree], out).succeeded) == 2


def test_a_new_input_joins_the_study_of_its_folder_but_not_that_of_its_neighbour(
    tree, out, tmp_path
):
    copy_study([tree], out)
    make_tree(tree, ["a/y.jpg"])
    assert len(copy_study([tree / "a/y.jpg"], out).succeeded) == 3
    copy_study([tree / "a/x.jpg"], single := tmp_path / "single")
    with pytest.raises(OutputError, match="another input"):
        copy_study([tree / "a/y.jpg"], single)
    assert len(copy_study([tree / "a/y.jpg"], single, overwrite=True).succeeded) == 1


def test_warnings_reach_the_table_and_the_summary_also_when_resumed(tree, out):
    make_tree(tree, {"b/x.jpg": "odd"})
    for _ in range(2):
        copy_study([tree], out)
        assert [row["warnings"] for row in rows_of(out)] == ["", "is odd"]
        assert summary_of(out)["warnings"] == ["b/x.jpg: is odd"]


def test_companions_count_as_inputs_but_not_as_items(tree, out):
    make_tree(tree, {"masks/a.png": "mask"})

    def companions(item):
        if not (mask := tree / f"masks/{item.path.parent.name}.png").exists():
            raise InputError(f"{item.path}: has no mask")
        return {"mask": mask, "depth": None}

    assert [one.status for one in copy_study([tree], out, companions).results] == [
        "ok",
        "failed",
    ]
    assert list(summary_of(out)["passed_over"]) == [str(tree / "masks/a.png")]
    make_tree(tree, {"masks/b.png": "mask"})
    assert redone(copy_study([tree], out, companions)) == ["b/x.jpg"]
    make_tree(tree, {"masks/a.png": "redrawn"})
    assert redone(copy_study([tree], out, companions)) == ["a/x.jpg"]


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda masks: (masks / "b.png").write_text("redrawn"), "stale"),
        (lambda masks: (masks / "b.png").rename(masks / "b.bmp"), "stale"),
        (lambda masks: (masks / "b.png").touch(), "ok"),
        (shutil.rmtree, "ok"),
    ],
)
def test_a_row_that_is_not_run_is_stale_once_its_mask_has_changed(tree, out, change, status):
    masks = make_tree(tree.parent / "masks", ["a.png", "b.png"])
    copy_study([tree], out, lambda item: {"mask": masks / f"{item.path.parent.name}.png"})
    change(masks)
    copy_study([tree / "a"], out)
    assert [row["status"] for row in rows_of(out)] == ["ok", status]


def test_a_failure_costs_no_earlier_result_and_says_that_it_is_old(tree, out):
    copy_study([tree], out)
    copy_study([make_tree(tree, {"a/x.jpg": "broken"})], out)
    assert (out / "a/x_copy.txt").read_text() == "one!"
    assert "earlier run" in rows_of(out)[0]["warnings"]


def removing(folder):
    """Return a job that removes `folder` when it reads b/x.jpg, once a/x.jpg has its result."""

    def read_late(item):
        if item.name == "b/x.jpg":
            while not list(folder.rglob("x_copy.txt")) or list(folder.rglob("*.partial")):
                time.sleep(0.01)
            shutil.rmtree(folder)
        return read(item)

    return {"read": read_late}


def test_results_that_are_removed_midway_do_not_count(tree, out, tmp_path):
    with pytest.raises(OutputError, match="was removed"):
        copy_study([tree], out, job=removing(out))
    study = copy_study([tree], tmp_path / "other", job=removing(tmp_path / "other/a"))
    assert [result.status for result in study.results] == ["failed", "ok"]


def test_results_are_not_written_among_the_inputs(tree, monkeypatch):
    monkeypatch.chdir(tree)
    with pytest.raises(UsageError, match="would get the results"):
        copy_study([Path("a"), Path("b")], Path())


def test_an_output_folder_inside_the_tree_is_not_input(tree):
    copy_study([tree], tree / "out")
    shutil.copy(tree / "a/x.jpg", tree / "out/picture.png")
    assert len(copy_study([tree], tree / "out").results) == 2


def test_the_next_input_is_read_while_one_is_computed(tree, out):
    second_read = threading.Event()

    def read(item):
        if item.name == "b/x.jpg":
            computing.wait(20)
            second_read.set()

    def compute(run, item, loaded):
        computing.set()
        return Outcome({"overlapped": second_read.wait(20)})

    computing = threading.Event()
    study = copy_study([tree], out, job={"read": read, "compute": compute})
    assert study.results[0].figures == {"overlapped": True}


def test_cupy_is_imported_or_ruled_out_before_any_reader_starts(tree, out, monkeypatch):
    events = []
    monkeypatch.setattr(dispatch, "prepare_device", lambda device, expected: events.append(device))
    copy_study([tree], out, job={"read": lambda item: events.append("read") or "text"})
    assert events == ["auto", "read", "read"]


def test_progress_gives_the_rate_and_the_time_left():
    assert describe(50, 1000, 10) == "50 of 1000 done, 5.0/s, 0:03:10 left"
    assert describe(2, 100, 8) == "2 of 100 done, 15.0/min, 0:06:32 left"


@pytest.mark.skipif(os.name == "nt", reason="Windows forbids these names")
def test_names_stay_text_and_links_lead_to_results(tmp_path, out, open_page, monkeypatch):
    markup = "<img src=x onerror=alert(1)>"
    names = {f"{markup} #1?%20é.jpg": "=1+1", "javascript:a.jpg": "longest", "b.jpg": "broken"}
    monkeypatch.chdir(tmp_path)
    copy_study([make_tree(tmp_path / "=in", names).relative_to(tmp_path)], out)
    assert (rows_of(out)[0]["input"][:4], rows_of(out)[0]["text"]) == ("'=in", "'=1+1")
    page = open_page(out / "report.html")
    assert page.locator("img").count() == 0
    assert "is broken" in page.inner_text("#results tr:has(.failed)")
    for _ in range(2):
        page.click("#results th:has-text('length')")
    assert (
        page.locator("#results td a").all_inner_texts() == [f"=in/{name}" for name in names][1::-1]
    )
    page.locator("#results td a").last.click()
    assert page.inner_text("body") == "=1+1!"


def test_a_file_of_an_unknown_format_is_named(tree, out):
    copy_study([make_tree(tree, ["a/y.czi", "a/.hidden"])], out)
    assert list(summary_of(out)["passed_over"]) == [str(tree / "a/y.czi")]


def test_a_result_is_written_while_the_next_is_computed_and_few_inputs_are_held(tmp_path, out):
    class Pixels:
        pass

    held, most, computing = weakref.WeakSet(), [], [threading.Event() for _ in range(13)]
    computing[12].set()

    def read(item):
        held.add(pixels := Pixels())
        return pixels

    def compute(run, item, pixels):
        computing[index := int(item.path.stem)].set()
        most.append(len(held))
        return lambda: Outcome({"overlapped": bool(pixels) and computing[index + 1].wait(20)})

    tree = make_tree(tmp_path / "many", [f"{index}.jpg" for index in range(12)])
    job = {"inputs": replace(PHOTOS, read_ahead=1), "read": read, "compute": compute}
    assert all(one.figures["overlapped"] for one in copy_study([tree], out, job=job).results)
    assert max(most) <= 3


@pytest.fixture
def digested(monkeypatch):
    names, sha256_of = [], content.sha256_of
    monkeypatch.setattr(content, "sha256_of", lambda path: names.append(path) or sha256_of(path))
    return names


def test_an_input_is_digested_once_when_it_is_new_or_changed_and_else_not(tree, out, digested):
    for text, count in ("one", 2), (None, 0), ("changed", 1):
        make_tree(tree, {"a/x.jpg": text} if text else {})
        digested.clear()
        copy_study([tree], out)
        assert len(digested) == count


def test_where_times_can_hide_a_change_inputs_are_digested_every_time(tree, out, monkeypatch):
    monkeypatch.setattr(records, "STAMPS_SHOW_CHANGES", False)
    monkeypatch.setattr(content, "_stamp", lambda path, files: str(path))
    copy_study([tree], out)
    assert redone(copy_study([make_tree(tree, {"a/x.jpg": "ONE"})], out)) == ["a/x.jpg"]


def test_an_input_that_changes_while_it_is_read_fails(tree, out):
    def read_and_change(item):
        text = read(item)
        item.path.write_text(text + " and more")
        return text

    assert "changed while" in copy_study([tree], out, job={"read": read_and_change}).errors[0]


def test_no_page_shows_the_folders_above_inputs_that_are_given_by_absolute_paths(tmp_path):
    tree = make_tree(tmp_path / "ID_4815/in", {"a/x.jpg": "odd", "b.jpg": "broken", "c.czi": ""})
    (sheet := tree.parent / "sheet.csv").write_text("input,age\nx,1\nz,2\n")
    for paths in ([tree], [tree / "a"]):
        copy_study(paths, out := tree.parent / "out", sheet=sheet)
        assert "ID_4815" not in (out / "report.html").read_text(encoding="utf-8")
        assert [Path(row["input"]) for row in rows_of(out)] == [tree / "a/x.jpg", tree / "b.jpg"]
