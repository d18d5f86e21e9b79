from pathlib import Path

import numpy as np
import pytest
import tifffile

from gpuskin import ops
from gpuskin.io.output import write_volume
from tests.support.cli import gpuskin, summary_of
from tests.support.scans import small_scan
from tests.support.studies import rows_of


def save(folder, scan, name):
    write_volume(folder / f"{name}.tif", scan.stack, scan.pixel_size, scan.z_step)
    tifffile.imwrite(folder / f"{name}-dej.tif", scan.dej)
    return folder / f"{name}.tif", folder / f"{name}-dej.tif"


@pytest.fixture
def result(tmp_path, dark):
    stack, _ = save(tmp_path, dark, "dark")
    assert gpuskin("rcm", "dej", stack, "-o", tmp_path / "result", "--no-report").status == 0
    return tmp_path / "result"


def evaluate(result, *options):
    run = gpuskin(
        "rcm", "evaluate", result, *options, "-o", result.parent / "scores", "--overwrite"
    )
    assert run.status == 0, run.err
    return summary_of(result.parent / "scores")


def test_two_experts_are_scored_and_compared(result, tmp_path, dark, open_page):
    tifffile.imwrite(tmp_path / "second.tif", dark.dej + 3)
    summary = evaluate(result, "--truth", tmp_path / "dark-dej.tif", tmp_path / "second.tif")
    error = np.nanmean(np.abs(tifffile.imread(result / "dej.tif") - dark.dej))
    assert summary["mean_error_um"] == pytest.approx(error, 1e-4)
    assert summary["second_expert"]["bias_um"] == pytest.approx(summary["bias_um"] - 3, 1e-3)
    page = open_page(tmp_path / "scores/report.html")
    assert "3.00 ± 0.00 µm" in page.inner_text("#agreement")
    assert page.evaluate("secondTruth.at(90, 90) - truth.at(90, 90)") == pytest.approx(3, abs=0.01)


def test_a_row_that_is_not_run_is_stale_once_its_model_file_has_changed(tmp_path):
    stored, model = Path(__file__).parents[1] / "stored", tmp_path / "model.json"
    model.write_bytes(next(stored.rglob("dej*model*.json")).read_bytes())
    stacks, out = stored / "2/studies/stacks", tmp_path / "out"
    assert gpuskin("rcm", "dej", stacks, "--model", model, "-o", out, "--no-report").status == 0
    for added, status in ("", "ok"), ("\n", "stale"):
        model.write_text(model.read_text() + added)
        gpuskin("rcm", "dej", stacks / "p1.tif", "-o", out, "--no-report")
        assert [row["status"] for row in rows_of(out)] == ["ok", status]


def test_labels_on_every_third_raw_slice(result, tmp_path, dark):
    labels = 1 + (np.arange(36)[:, None, None] * dark.z_step > dark.dej).astype(np.uint16)
    raw = ops.apply_shifts(labels, -np.rint(dark.shifts))
    tifffile.imwrite(tmp_path / "raw.tif", raw[::3])
    options = "--truth", tmp_path / "raw.tif", "--every", 3, "--no-report"
    registered = evaluate(result, *options, "--unregistered")["mean_error_um"]
    assert registered < min(2, evaluate(result, *options)["mean_error_um"])


def test_truths_saved_in_other_ways_score_the_same(result, tmp_path, dark):
    labels = 1 + (np.arange(36)[:, None, None] * dark.z_step > dark.dej).astype(np.uint8)
    for plane in labels:
        tifffile.imwrite(tmp_path / "pages.tif", plane, append=True)
    for name, values in {"volume": labels, "padded": labels[None], "map": dark.dej[None]}.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", values)
    pages, volume, padded, padded_map, plain_map = (
        evaluate(result, "--truth", tmp_path / f"{name}.tif", "--no-report")["mean_error_um"]
        for name in ("pages", "volume", "padded", "map", "dark-dej")
    )
    assert pages == volume == padded
    assert padded_map == plain_map


def test_the_result_may_follow_the_truth_but_must_be_of_dej(result, tmp_path):
    words = "--truth", tmp_path / "dark-dej.tif", result, "-o", tmp_path / "scores", "--no-report"
    assert gpuskin("rcm", "evaluate", *words).status == 0
    gpuskin("rcm", "register", tmp_path / "dark.tif", "-o", result, "--no-report", "--overwrite")
    assert "is not a whole result" in gpuskin("rcm", "evaluate", *words).err


def test_a_result_is_scored_after_its_stack_has_gone(result, tmp_path):
    (tmp_path / "dark.tif").unlink()
    assert evaluate(result / "dej.tif", "--truth", tmp_path / "dark-dej.tif")["mean_error_um"] < 2


def test_a_trained_model_is_used_by_dej(tmp_path, fair):
    stacks, truths = zip(*(save(tmp_path, small_scan("fair", n), n) for n in (1, 2)), strict=True)
    for truth in truths:
        tifffile.imwrite(truth, tifffile.imread(truth) + 5)
    assert gpuskin("rcm", "train", *stacks, "--truth", truths[0], "-o", tmp_path).status == 2
    assert gpuskin("rcm", "train", *stacks, "--truth", *truths, "-o", tmp_path).status == 0
    summary = summary_of(tmp_path)
    assert summary["trained_error_um"] < 3 < summary["untrained_error_um"]

    options = save(tmp_path, fair, "unseen")[0], "-o", tmp_path / "out", "--no-report", "--model"
    assert gpuskin("rcm", "dej", *options, tmp_path / "model.json").status == 0
    assert summary_of(tmp_path / "out")["dej_mean_um"] == pytest.approx(
        fair.dej.mean() + 5, abs=1.5
    )
    wrong = gpuskin("rcm", "dej", *options, tmp_path / "summary.json")
    assert wrong.status == 1
    assert "summary.json: is not a gpuskin model" in wrong.err
