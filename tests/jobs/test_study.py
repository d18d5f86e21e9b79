import os
import shutil
import threading
from dataclasses import replace

import pytest

import gpuskin
from gpuskin.errors import InputError
from gpuskin.jobs import processing
from gpuskin.jobs.progress import describe
from gpuskin.jobs.study import Outcome, run_study
from tests.support.cli import summary_of
from tests.support.studies import COPY, Settings, copy_study, make_tree, redone, rows_of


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
    assert list(rows[0]) == ["input", "status", "error", "length", "text"]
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
        lambda tree, out: (out / "a/x_copy.txt").write_text("o"),
    ],
)
def test_a_changed_input_or_output_is_redone(tree, out, change):
    copy_study([tree], out)
    change(tree, out)
    assert redone(copy_study([tree], out)) == ["a/x.jpg"]
    assert (out / "a/x_copy.txt").read_text() == (tree / "a/x.jpg").read_text() + "!"


def test_new_settings_models_versions_or_damaged_records_redo_everything(
    tree, out, tmp_path, monkeypatch
):
    def count(**settings):
        return len(redone(copy_study([tree], out, **settings)))

    assert (count(), count(), count(ending="?"), count()) == (2, 0, 2, 2)
    monkeypatch.setattr(gpuskin, "__version__", "99")
    assert (count(), count()) == (2, 0)
    for record in (out / ".gpuskin").glob("*.json"):
        record.write_text('{"format_')
    assert count() == 2
    model = make_tree(tmp_path, {"model": "1"}) / "model"
    assert (count(model=model), count(model=model.rename(tmp_path / "moved"))) == (2, 0)
    assert count(model=make_tree(tmp_path, {"moved": "2"}) / "moved") == 2


def test_companions_count_as_inputs_but_not_as_items(tree, out):
    make_tree(tree, {"masks/a.png": "mask"})

    def companions(item):
        if not (mask := tree / f"masks/{item.path.parent.name}.png").exists():
            raise InputError(f"{item.path}: has no mask")
        return {"mask": mask, "depth": None}

    assert [one.status for one in copy_study([tree], out, None, companions).results] == [
        "ok",
        "failed",
    ]
    make_tree(tree, {"masks/b.png": "mask"})
    assert redone(copy_study([tree], out, None, companions)) == ["b/x.jpg"]
    make_tree(tree, {"masks/a.png": "redrawn"})
    assert redone(copy_study([tree], out, None, companions)) == ["a/x.jpg"]


def test_the_result_of_an_input_that_has_since_broken_is_withdrawn(tree, out):
    copy_study([tree], out)
    copy_study([make_tree(tree, {"a/x.jpg": "broken"})], out)
    assert [path.parent.name for path in out.glob("*/x_copy.txt")] == ["b"]


def test_a_file_beside_an_input_is_replaced_only_if_it_is_ours(tree):
    photo, copy = tree / "a/x.jpg", tree / "a/x_copy.txt"
    copy_study([photo], photo.parent)
    copy_study([photo], photo.parent, ending="?")
    assert copy.read_text() == "one?"
    copy.write_text("corrected by hand")
    assert "would be lost" in copy_study([photo], photo.parent).results[0].error
    assert copy.read_text() == "corrected by hand"


def test_an_output_folder_inside_the_tree_is_not_input(tree):
    copy_study([tree], tree / "out")
    shutil.copy(tree / "a/x.jpg", tree / "out/picture.png")
    assert len(copy_study([tree], tree / "out").results) == 2


def test_the_next_input_is_read_while_one_is_computed(tree, out):
    second_read = threading.Event()

    def read(item, settings):
        if item.name == "b/x.jpg":
            computing.wait(20)
            second_read.set()

    def compute(item, loaded, settings):
        computing.set()
        return Outcome({"overlapped": second_read.wait(20)})

    computing = threading.Event()
    study = run_study(replace(COPY, read=read, compute=compute), [tree], out, Settings())
    assert study.results[0].figures == {"overlapped": True}


def test_the_device_is_chosen_before_any_reader_starts(tree, out, monkeypatch):
    events, choose = [], processing.backend_for
    monkeypatch.setattr(processing, "backend_for", lambda one: events.append(one) or choose(one))
    job = replace(COPY, read=lambda item, settings: events.append("read") or "text")
    run_study(job, [tree], out, Settings())
    assert events == ["cpu", "read", "read"]


def test_a_command_with_its_own_report_still_gets_an_index(tree, out):
    run_study(COPY, [tree], out, Settings()).finish({"mine": 1}, lambda summary: "a gallery")
    assert (out / "report.html").read_text() == "a gallery"
    assert 'href="b/x_copy.txt"' in (out / "inputs.html").read_text(encoding="utf-8")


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
    assert "is broken" in page.inner_text("#failed")
    for _ in range(2):
        page.click("#results th:has-text('length')")
    assert page.locator("#results td a").all_inner_texts() == list(names)[1::-1]
    page.locator("#results td a").last.click()
    assert page.inner_text("body") == "=1+1!"
