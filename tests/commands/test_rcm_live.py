import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile

from gpuskin import rcm
from gpuskin.commands.rcm import live_stack, live_watch
from gpuskin.commands.rcm.live_page import page as live_page
from gpuskin.study import swap
from gpuskin.viewer.stack import OpenStack
from tests.support.cli import gpuskin, summary_of
from tests.support.dicom import save_dicom
from tests.support.exports import save_slices
from tests.support.studies import rows_of

SPACING = ("--pixel-size", "1", "--z-step", "2")
KEYS = [
    "slice",
    "depth_um",
    "dermis_fraction",
    "dej_mean_um",
    "latency_ms",
    "deep_enough",
    "quality",
]


def assert_as_offline(result, folder, scratch):
    gpuskin("rcm", "dej", folder, *SPACING, "-o", scratch, "--no-report", "--overwrite")
    assert summary_of(result)["shape"] == summary_of(scratch)["shape"]
    for name in ("dej.tif", "epidermis.tif", "dermis.tif", "confidence.tif"):
        found, expected = (tifffile.imread(out / name) for out in (result, scratch))
        np.testing.assert_allclose(found, expected, atol=0.01)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def saved_slices(out):
    try:
        return summary_of(out)["shape"][0]
    except FileNotFoundError:
        return 0


def live_while(microscope, folder, out, monkeypatch):
    """Run `rcm live` with its default ending, and press Ctrl-C once `microscope` has returned."""
    monkeypatch.setattr(live_watch, "SAVE_SECONDS", 0.3)

    def acquire():
        try:
            wait_until((out / "live.html").exists)
            microscope()
        finally:
            signal.raise_signal(signal.SIGINT)

    (operator := threading.Thread(target=acquire)).start()
    run = gpuskin("rcm", "live", folder, *SPACING, "-o", out, "--no-report")
    operator.join()
    assert run.status == 0, run.err
    return run, [json.loads(line) for line in run.out.splitlines()]


def test_live_prints_a_line_a_slice_and_ends_as_dej_does(tmp_path, dark):
    folder = save_slices(tmp_path / "stack", dark.stack)
    run = gpuskin("rcm", "live", folder, *SPACING, "--idle", 0, "-o", tmp_path / "live")
    assert run.status == 0, run.err
    lines = [json.loads(line) for line in run.out.splitlines()]
    assert [list(line) for line in lines] == [KEYS] * len(dark.stack)
    assert [line["depth_um"] for line in lines] == list(range(0, 72, 2))
    assert_as_offline(tmp_path / "live", folder, tmp_path / "offline")
    assert summary_of(tmp_path / "live")["deep_enough"]
    assert (tmp_path / "live/report.html").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_neither_closed_pipes_nor_ctrl_c_lose_the_work(tmp_path, dark):
    folder, out = tmp_path / "stack", tmp_path / "out"
    command = [sys.executable, "-m", "gpuskin", "rcm", "live", folder, *SPACING, "-o", out]
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, "--idle=100"], stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stderr.readline().startswith("Ready")
        save_slices(folder, dark.stack[:15])
        assert [json.loads(process.stdout.readline())["slice"] for _ in range(15)] == [*range(15)]
        process.stdout.close()
        process.stderr.close()
        save_slices(folder, dark.stack[15:30], 15)
        (folder / "v0000030.bmp").write_bytes(b"BM")
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=100) == 0
    assert summary_of(out)["shape"][0] == 30


def test_a_visit_gives_each_stack_its_result_across_a_pause(tmp_path, dark, fair, monkeypatch):
    visit, out = tmp_path / "visit", tmp_path / "out"
    stacks = {"arm/VivaStack #1": dark.stack, "arm/VivaStack #2": fair.stack}
    stacks["leg/VivaStack #1"] = dark.stack[:6]
    first, paused, shallow = stacks

    def microscope():
        save_slices(visit / first, stacks[first])
        save_slices(visit / "arm/VivaBlock #1", dark.stack[:4])
        save_slices(visit / paused, stacks[paused][:8])
        wait_until(lambda: saved_slices(out / paused) == 8)
        save_slices(visit / shallow, stacks[shallow])
        wait_until(lambda: saved_slices(out / shallow))
        save_slices(visit / paused, stacks[paused][8:], 8)

    run, lines = live_while(microscope, visit, out, monkeypatch)
    for name, stack in stacks.items():
        assert [line["slice"] for line in lines if line["stack"] == name] == [*range(len(stack))]
        assert_as_offline(out / name, visit / name, tmp_path / "offline")
    rows = list(csv.DictReader((out / "results.csv").read_text("utf-8-sig").splitlines()))
    assert ["before it is deep enough" in row["warnings"] for row in rows] == [False, False, True]
    assert f"{shallow}: the stack ends at 10 µm, before it is deep enough" in run.err
    assert "6 slices are saved, but it is not deep enough" in (out / "live.html").read_text("utf-8")

    again = gpuskin("rcm", "live", visit, *SPACING, "-o", out, "--no-report", "--idle", 0)
    assert (again.status, again.out, summary_of(out)["skipped"]) == (0, "", 3)


def test_a_broken_stack_does_not_stop_its_visit(tmp_path, dark):
    for number in (1, 2):
        save_slices(tmp_path / f"visit/VivaStack #{number}", dark.stack[:5])
    (tmp_path / "visit/VivaStack #1/v0000003.bmp").write_bytes(b"BM")
    out = tmp_path / "visit/results"
    run = gpuskin("rcm", "live", out.parent, *SPACING, "--idle", 0, "-o", out, "--no-report")
    assert run.status == 1
    assert "v0000003.bmp: cannot be read" in run.err
    assert [saved_slices(out / f"VivaStack #{number}") for number in (1, 2)] == [0, 5]


def test_a_visits_table_redoes_nothing_under_overwrite(tmp_path, dark):
    visit, out = save_slices(tmp_path / "visit/VivaStack #1", dark.stack[:5]).parent, tmp_path / "o"
    gpuskin("rcm", "live", visit, *SPACING, "--idle", 0, "-o", out, "--no-report", "--overwrite")
    assert summary_of(out / "VivaStack #1")["deep_enough"] is False
    assert (summary_of(out)["succeeded"], summary_of(out)["no_junction"]) == (0, 1)


def test_a_restarted_stack_starts_afresh(tmp_path, dark, fair, monkeypatch):
    folder, out = tmp_path / "stack", tmp_path / "out"

    def microscope():
        save_slices(folder, dark.stack)
        wait_until(lambda: saved_slices(out) == len(dark.stack))
        save_slices(folder, fair.stack[:6])

    run, lines = live_while(microscope, folder, out, monkeypatch)
    assert [line["slice"] for line in lines] == [*range(len(dark.stack)), *range(6)]
    assert (lines[-7]["deep_enough"], lines[-1]["deep_enough"]) == (True, False)
    assert (saved_slices(out), saved_slices(out / "stack (2)")) == (len(dark.stack), 6)
    assert "30 slices of the earlier try are left out" in run.err


def test_dicoms_depths_give_the_surface_as_they_do_offline(tmp_path, dark):
    for index, frame in enumerate(dark.stack[:5]):
        path, depth_mm = tmp_path / f"stack/{index}.dcm", round(0.025 + 0.002 * index, 3)
        save_dicom(path, frame[None], (0.001, 0.001), ImageAcquisitionDepth=depth_mm)
    run = gpuskin("rcm", "live", path.parent, "--idle", 0, "-o", tmp_path / "out", "--no-report")
    assert summary_of(tmp_path / "out")["surface_at_um"] == pytest.approx(-25)
    assert "the depths that DICOM states" in run.err


def test_ready_is_not_said_before_the_spacing_is_known(tmp_path, dark):
    save_slices(tmp_path / "visit/VivaStack #1", dark.stack[:2])
    for folder, options in {
        "visit": ["--pixel-size", 1],
        "visit/VivaStack #1": [],
        "empty": ["--pixel-size", 1, "--z-step", 1500],
    }.items():
        run = gpuskin("rcm", "live", tmp_path / folder, *options, "-o", tmp_path / "out")
        assert (run.status, "Ready" in run.err) == (1, False)
        assert "step" in run.err


def test_pages_that_a_browser_holds_cost_no_result(tmp_path, dark, monkeypatch):
    def move_over(source, target, wait):
        if target.suffix == ".html":
            raise PermissionError(13, "in use")
        source.replace(target)

    monkeypatch.setattr(swap, "move_over", move_over)
    folder = save_slices(tmp_path / "stack", dark.stack[:5])
    run = gpuskin("rcm", "live", folder, *SPACING, "--idle", 0, "-o", tmp_path / "out")
    assert (run.status, saved_slices(tmp_path / "out")) == (0, 5)


def test_a_slice_that_stays_broken_is_an_error(tmp_path, dark):
    (save_slices(tmp_path / "stack", dark.stack[:5]) / "v0000003.bmp").write_bytes(b"BM")
    run = gpuskin("rcm", "live", tmp_path / "stack", *SPACING, "--idle", 0, "-o", tmp_path)
    assert (run.status, len(run.out.splitlines())) == (1, 3)
    assert "v0000003.bmp: cannot be read" in run.err
    assert not (tmp_path / "summary.json").exists()


def test_the_page_refreshes_itself(open_page, tmp_path, dark):
    path, live = tmp_path / "live.html", rcm.LiveDEJ(1, 2)
    path.write_text(live_page("stack"), encoding="utf-8")
    page = open_page(path)
    page.get_by_text("Waiting for the first slice").wait_for()
    estimate = [live.push(frame) for frame in dark.stack][-1]
    path.write_text(live_page("stack", (dark.stack[-1], estimate, 1)), encoding="utf-8")
    page.get_by_text(f"{estimate.mosaic_depth_um:.1f} µm").wait_for()
    page.get_by_alt_text("Map of the junction's depth").wait_for()


@pytest.fixture
def small(dark, fair):
    """Two scans that are quick to take, and whose first slices are the same."""
    return dark.stack[:10, :100, :100], fair.stack[:10, :100, :100]


def once(folder, out, *options):
    return gpuskin("rcm", "live", folder, *SPACING, "--idle", 0, "-o", out, *options)


def test_archiving_a_stack_and_reusing_its_name_costs_no_result(tmp_path, small, monkeypatch):
    folder, out, name = tmp_path / "visit/VivaStack #1", tmp_path / "out", "VivaStack #1"

    def microscope():
        save_slices(folder, small[0])
        wait_until(lambda: saved_slices(out / name) == 10)
        for file in sorted(folder.iterdir())[:2]:
            os.utime(file)
        for file in sorted(folder.iterdir()):
            time.sleep(0.08)
            file.unlink()
        save_slices(folder, small[1][:8])
        wait_until(lambda: saved_slices(out / f"{name} (2)") == 8)
        save_slices(folder, small[1][8:], 8)

    _, lines = live_while(microscope, folder.parent, out, monkeypatch)
    assert [line["slice"] for line in lines] == [*range(10)] * 2
    assert [saved_slices(out / one) for one in (name, f"{name} (2)")] == [10, 10]
    for file in sorted(folder.iterdir())[:4]:  # The command starts again midway through a move.
        file.unlink()
    assert once(folder.parent, out, "--no-report", "--overwrite").out == ""
    assert [(Path(row["input"]).name, row["status"]) for row in rows_of(out)] == [
        (name, "ok"),
        (f"{name} (2)", "ok"),
    ]


def test_a_visits_marks_count_and_the_viewer_brings_its_table_up_to_date(tmp_path, small):
    visit, out = tmp_path / "visit", tmp_path / "out"
    for number, scan in enumerate(small, 1):
        save_slices(visit / f"VivaStack #{number}", scan)
    once(visit, out, "--no-report")
    OpenStack.from_result(first := out / "VivaStack #1").save(first, np.array([[5.0, 50, 50]]))
    assert [row["marks"] for row in rows_of(out)] == ["1", "0"]
    assert [row["deep_enough"] for row in rows_of(out)] == ["False", "False"]
    shutil.copy(first / "marks.csv", out / "VivaStack #2")
    once(visit, out, "--no-report")
    assert [row["marks"] for row in rows_of(out)] == ["1", "1"]
    shutil.rmtree(visit / "VivaStack #1")
    (first / "marks.csv").unlink()
    once(visit, out, "--no-report")
    assert [row["status"] for row in rows_of(out)] == ["stale", "ok"]


def test_a_stack_that_is_archived_before_its_pause_is_over_is_saved(tmp_path, small, monkeypatch):
    folder, out, lines = tmp_path / "stack", tmp_path / "out", []
    monkeypatch.setattr(live_stack, "_print_line", lines.append)

    def microscope():
        monkeypatch.setattr(live_watch, "SAVE_SECONDS", 1000)
        save_slices(folder, small[0])
        wait_until(lambda: len(lines) == 10)
        folder.rename(tmp_path / "archived")
        wait_until(lambda: saved_slices(out) == 10)
        save_slices(folder, small[1][:8])

    live_while(microscope, folder, out, monkeypatch)
    assert (saved_slices(out), saved_slices(out / "stack (2)")) == (10, 8)


def test_a_scan_has_one_row_whatever_is_moved(tmp_path, small):
    visit, out, name = tmp_path / "visit", tmp_path / "out", "VivaStack #1"

    def inputs():
        assert once(visit, out, "--no-report").status == 0
        return [Path(row["input"]).name for row in rows_of(out)]

    for scan in small:
        save_slices(visit / name, scan)
        inputs()
    visit = visit.rename(tmp_path / "moved")
    assert inputs() == [name, f"{name} (2)"]
    shutil.rmtree(out / name)
    assert inputs() == [f"{name} (2)"]
    (visit / name).rename(visit / "VivaStack #3")
    assert inputs() == ["VivaStack #3"]


def test_overwrite_replaces_the_result_of_another_folder_only(tmp_path, small):
    once(save_slices(tmp_path / "one", small[0]), out := tmp_path / "out", "--no-report")
    for scan in small[1][:8], small[0][1:]:
        once(save_slices(tmp_path / "two", scan), out, "--no-report", "--overwrite")
    assert (saved_slices(out), saved_slices(out / "two (2)")) == (8, 9)


def test_a_stack_that_is_corrected_offline_brings_its_visits_table_up_to_date(tmp_path, small):
    folder, out = save_slices(tmp_path / "visit/VivaStack #1", small[0]), tmp_path / "out"
    once(folder.parent, out, "--no-report")
    (marks := tmp_path / "points.csv").write_text("slice,y,x\n5,50,50\n")
    options = "--marks", marks, "-o", out / folder.name, "--no-report", "--overwrite"
    assert gpuskin("rcm", "dej", folder, *SPACING, *options).status == 0
    assert [(row["status"], row["marks"]) for row in rows_of(out)] == [("ok", "1")]


def test_the_page_of_a_shallow_stack_warns_and_follows_a_restart(open_page, tmp_path, dark):
    once(save_slices(tmp_path / "ID_4815/stack", dark.stack[:28]), out := tmp_path / "out")
    assert summary_of(out)["mosaic_depth_um"]  # So there is a depth that the page could show.
    page = open_page(path := out / "live.html")
    # One call, since the page may reload between two.
    text, report, bar = page.evaluate(
        """() => [document.body.innerText, document.querySelector("a").href,
                  document.querySelector(".bar").offsetWidth / document.images[0].width]"""
    )
    assert "Not deep enough" in text and "scan deeper" in text
    assert "Finished" not in text and "µm\ndepth for a mosaic" not in text and "ID_4815" not in text
    assert report == (out / "report.html").as_uri()
    assert "\n50 µm" in text and bar == pytest.approx(50 / dark.stack.shape[2], abs=0.01)
    path.write_text(live_page("stack"), encoding="utf-8")
    page.get_by_text("Waiting for the first slice").wait_for()


def test_the_page_of_a_killed_command_says_that_it_is_old(open_page, tmp_path, small, monkeypatch):
    latest = small[0][0], rcm.LiveDEJ(1, 2).push(small[0][0]), 1
    for age, said, unsaid in (0, "Keep going", "No update"), (300, "No update for 5 min", "Keep"):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda then=time.time() - age: then)  # noqa: B008
            (tmp_path / f"{age}.html").write_text(live_page("stack", latest), encoding="utf-8")
        text = open_page(tmp_path / f"{age}.html").inner_text("body")
        assert said in text and unsaid not in text and "Updated at" in text


def test_a_restart_replaces_the_page_at_once_and_keeps_it_fresh(tmp_path, small, monkeypatch):
    visit, out = save_slices(tmp_path / "visit/VivaStack #1", small[0]).parent, tmp_path / "out"
    once(visit, out, "--no-report")
    pages = []
    monkeypatch.setattr(live_watch, "HEARTBEAT_SECONDS", 0)
    monkeypatch.setattr(live_watch, "page", lambda *_, **state: pages.append(state) or "")
    gpuskin("rcm", "live", visit, *SPACING, "--idle", 0.5, "-o", out, "--no-report")
    assert pages[0]["starting"] and len(pages) > 3 and pages[-1]["ended"]


def test_a_visit_goes_on_after_archiving_and_saves_beside_an_edited_table(
    tmp_path, small, monkeypatch
):
    visit, out, name = tmp_path / "visit", tmp_path / "out", "VivaStack #1"
    once(save_slices(visit / name, small[0]).parent, out, "--no-report")
    other = save_slices(tmp_path / "other" / name, small[1]).parent
    assert "another input" in once(other, out, "--no-report").err
    shutil.rmtree(visit / name)
    (out / "live.html").unlink()
    table = (out / "results.csv").read_bytes()

    def microscope():
        (out / "results.csv").write_text("edited")
        save_slices(visit / name, small[1])
        wait_until(lambda: saved_slices(out / f"{name} (2)") == 10)
        (out / "results.csv").write_bytes(table)

    live_while(microscope, visit, out, monkeypatch)
    assert [Path(row["input"]).name for row in rows_of(out)] == [name, f"{name} (2)"]
