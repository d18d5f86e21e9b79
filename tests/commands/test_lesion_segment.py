"""``lesion segment`` and ``lesion evaluate``, as a user runs them."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from gpuskin.io.photos import read_mask, write_mask
from gpuskin.lesion import METHODS, score_mask, segment_lesion
from gpuskin.simulate.lesion import simulate_lesion
from tests.support.cli import gpuskin, summary_of
from tests.support.photographs import WRONG_OBJECTS

DRAWN = simulate_lesion((240, 320), centre=(0.45, 0.4))
HOSTILE = "<img src=x onerror=alert(1)> é"


def rows_of(out):
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    Image.fromarray(DRAWN.image).save(tmp_path / "in/a/x.png")
    Image.fromarray(simulate_lesion(radius=0).image).save(tmp_path / f"in/{HOSTILE}.png")
    (tmp_path / "in/broken.jpg").write_text("not a picture")
    return tmp_path / "in"


def test_folder_gives_masks_a_table_and_a_review_page(photos, tmp_path, open_page):
    outcome = gpuskin("lesion", "segment", photos, "-o", out := tmp_path / "out")
    assert outcome.status == 1 and "broken.jpg: cannot be read" in outcome.err
    expected = segment_lesion(DRAWN.image)
    np.testing.assert_array_equal(Image.open(out / "a/x_segmentation.png"), expected.mask * 255)
    (row,) = (row for row in rows_of(out) if row["input"].endswith("x.png"))
    assert float(row["quality"]) == pytest.approx(expected.quality, 1e-5)
    summary = summary_of(out)
    assert (summary["succeeded"], summary["no_lesion"], summary["to_check"]) == (2, 1, 1)
    rows = open_page(out / "report.html").locator("#results tbody tr")
    assert rows.count() == 3 and rows.locator("canvas").count() == 2
    assert rows.filter(has_text=HOSTILE).count() == 1


def test_every_method_is_offered(photos, tmp_path):
    for method in METHODS:
        gpuskin("lesion", "segment", photos / "a/x.png", "-o", tmp_path / "out", "--method", method)
        found = read_mask(tmp_path / "out/x_segmentation.png")
        np.testing.assert_array_equal(found, segment_lesion(DRAWN.image, method).mask)


def test_photo_forms_give_the_clean_files_mask_and_leak_no_exif(tmp_path):
    (folder := tmp_path / "in").mkdir()
    clean, exif = Image.fromarray(DRAWN.image), Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "Private Name"
    clean.rotate(90, expand=True).save(folder / "turned.jpg", exif=exif, quality=95)
    clean.resize((2560, 1920)).rotate(90, expand=True).save(folder / "large.jpg", exif=exif)
    clean.convert("CMYK").save(folder / "cmyk.jpg", quality=95)
    clean.convert("RGBA").save(folder / "alpha.png")
    tifffile.imwrite(folder / "deep.tif", DRAWN.image * np.uint16(257))
    out = tmp_path / "out"
    assert gpuskin("lesion", "segment", folder, "-o", out).status == 0
    expected = segment_lesion(DRAWN.image).mask
    for path in folder.iterdir():
        step = 8 if path.stem == "large" else 1
        found = read_mask(out / f"{path.stem}_segmentation.png")[
            step // 2 :: step, step // 2 :: step
        ]
        assert score_mask(found, expected).jaccard > 0.98, path.name
    assert not any(b"Private" in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_segment_runs_on_the_gpu(cupy, photos, tmp_path):
    outcome = gpuskin("lesion", "segment", photos / "a", "-o", tmp_path / "out", "--device", "gpu")
    summary = summary_of(tmp_path / "out")
    assert outcome.status == 0 and summary["device"] == "gpu"
    assert "cupy" in summary["libraries"]["segment"]


@pytest.fixture
def masks(tmp_path):
    """Two masks of a 10×10 truth: one exact, and one moved by half its width."""
    truth = np.zeros((20, 30), bool)
    truth[5:15, 5:15] = True
    for name in ("exact_lesion.bmp", "moved_Segmentation.png", "skipped_mask.png"):
        (tmp_path / "truth").mkdir(exist_ok=True)
        Image.fromarray(truth).save(tmp_path / "truth" / name)
    write_mask(tmp_path / "found/exact_segmentation.png", truth)
    write_mask(tmp_path / "found/moved_segmentation.png", np.roll(truth, 5, axis=1))
    return tmp_path / "found", tmp_path / "truth"


def test_evaluate_gives_known_scores_and_shows_the_worst_first(masks, tmp_path, open_page):
    found, truth = masks
    Image.fromarray(DRAWN.image).save(found / "moved.jpg")
    out = tmp_path / "out"
    outcome = gpuskin("lesion", "evaluate", found, "--truth", truth, "--images", found, "-o", out)
    assert outcome.status == 0 and "unscored_truths: 1" in outcome.out
    scores = [
        [float(row[key]) for key in ("jaccard", "dice", "border_error")] for row in rows_of(out)
    ]
    np.testing.assert_allclose(scores, [[1, 1, 0], [1 / 3, 1 / 2, 1]], 1e-6)
    assert summary_of(out)["mean_jaccard"] == pytest.approx(2 / 3)
    assert (
        open_page(out / "report.html").locator("figcaption").first.inner_text().startswith("moved")
    )


def test_truth_agrees_with_itself(masks, tmp_path):
    outcome = gpuskin("lesion", "evaluate", masks[1], "--truth", masks[1], "-o", tmp_path / "out")
    assert outcome.status == 0 and "mean_jaccard: 1\n" in outcome.out


def test_evaluate_names_what_it_cannot_score(masks, tmp_path):
    found, truth = masks
    write_mask(found / "skipped_segmentation.png", np.ones((10, 15), bool))
    write_mask(found / "stray_segmentation.png", np.ones((20, 30), bool))
    shutil.copy(found / "exact_segmentation.png", found / "exact_mask.png")
    outcome = gpuskin("lesion", "evaluate", found, "--truth", truth, "-o", tmp_path / "out")
    assert outcome.status == 1 and summary_of(tmp_path / "out")["succeeded"] == 1
    assert "skipped_segmentation.png: the mask is 15×10 px but the truth 30×20" in outcome.err
    assert "stray_segmentation.png: has no true mask" in outcome.err
    assert outcome.err.count("exact_lesion.bmp could as well belong to") == 2
    assert gpuskin("lesion", "evaluate", found, "--truth", truth, "-o", truth).status == 2


@pytest.mark.parametrize("command", ["segment", "features"])
def test_the_review_page_shows_doubtful_masks_first(tmp_path, open_page, command):
    (photos := tmp_path / "in").mkdir()
    images = DRAWN.image, WRONG_OBJECTS["ink"](), WRONG_OBJECTS["backdrop"]()
    for name, image in zip("abc", images, strict=True):
        Image.fromarray(image).save(photos / f"{name}.png")
    out = tmp_path / "out"
    assert gpuskin("lesion", command, photos, "-o", out).status == 0
    table = {Path(row["input"]).name: row for row in rows_of(out)}
    quality = {
        name: float(row.get("quality") or row["mask_quality"]) for name, row in table.items()
    }
    assert [row["to_check"] for row in table.values()] == ["0", "1", "1"]
    rows = open_page(out / "report.html").locator("#results tbody tr")
    assert rows.locator(".state").all_inner_texts() == ["check", "check", "ok"]
    for text, name in zip(rows.all_inner_texts(), sorted(quality, key=quality.get), strict=True):
        assert name in text and f"{quality[name]:.4g}" in text
    assert "may not be of the lesion" in rows.filter(has_text="c.png").inner_text()
    assert rows.locator("canvas").count() == 3 and not (out / "inputs.html").exists()
