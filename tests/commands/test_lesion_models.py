import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuskin.errors import InputError
from gpuskin.io.photos import read_depth_map, read_mask
from gpuskin.io.tables import read_features
from gpuskin.lesion.columns import CHECKS, family_of
from gpuskin.lesion.features import feature_names
from gpuskin.simulate.lesion import simulate_lesion
from tests.support.cli import gpuskin, summary_of

COUNT, SHAPE = 24, (96, 128)
ODD_NAME, ODD_CLASS = "=1+1 <b>", "<i>raised"


def rows_of(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def done(*arguments):
    outcome = gpuskin("lesion", *arguments)
    assert outcome.status == 0, outcome.err
    return outcome


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Lesions that are blue or brown and, independently of that, raised or flat."""
    folder = tmp_path_factory.mktemp("study")
    lines = ["Image;Colour;Relief;Patient"]
    for kind in ("images", "masks", "depth"):
        (folder / kind).mkdir()
    for index in range(COUNT + 1):
        blue, raised, name = index % 2, index // 2 % 2, f"x{index}" if index else ODD_NAME
        lesion = simulate_lesion(SHAPE, index, colour=(90, 80, 110) if blue else (120, 70, 50))
        Image.fromarray(lesion.image).save(folder / "images" / f"{name}.png")
        Image.fromarray(lesion.mask).save(folder / "masks" / f"{name}_lesion.png")
        noise = np.random.default_rng(index).normal(0, 0.05, SHAPE)
        depth = 300 + 0.1 * np.arange(SHAPE[1]) + 2 * raised * lesion.mask + noise
        tifffile.imwrite(folder / "depth" / f"{name}_depth.tif", depth.astype(np.float32))
        labels = "blue" if blue else "brown", ODD_CLASS if raised else "flat"
        lines.append(f"{name}.png;{labels[0]};{labels[1]};{index // 2}")
    (folder / "labels.csv").write_text("\n".join(lines[:-1]))
    done("features", folder / "images", *measuring(folder), "-o", folder / "features")
    return folder


def measuring(study):
    return "--masks", study / "masks", "--depth", study / "depth", "--pixel-size", 80


def train(study, out, *options):
    labels = "--labels", study / "labels.csv", "--group", "patient"
    done("train", study / "features" / "features.csv", *labels, "-o", out, *options)
    return summary_of(out)


@pytest.fixture(scope="module")
def model(study):
    train(study, study / "model", "--target", "colour", "--no-report")
    return study / "model" / "model.json"


def test_the_table_has_a_row_an_image_and_a_column_a_feature(study):
    rows = rows_of(study / "features" / "features.csv")
    assert list(rows[0]) == [
        "image",
        *feature_names(True, True),
        "check_own_mask",
        "check_mask_quality",
    ]
    heights = {row["image"]: float(row["depth_spot_height"]) for row in rows}
    assert [heights[f"x{index}"] for index in (1, 2)] == pytest.approx([0, 2], abs=0.1)
    assert f"'{ODD_NAME}" in heights


def test_every_column_is_documented():
    text = (Path(__file__).parents[2] / "docs" / "lesion-columns.md").read_text(encoding="utf-8")
    cells = " ".join(re.findall(r"^\| (`[^|]*) \|", text, re.MULTILINE))
    patterns = [
        re.sub(r"\{(.*?)\}", lambda choice: f"({choice[1].replace(',', '|')})", name)
        for name in re.findall("`(.*?)`", cells)
    ]
    channels = "(l|a|b|chroma|hue|haemoglobin|melanin)"
    known = "|".join(patterns).replace("CHANNEL", channels).replace("NN", r"\d\d")
    names = {name.removeprefix("norm_") for name in (*feature_names(True, True), *CHECKS)}
    assert [name for name in names if not re.fullmatch(known, name)] == []
    assert {name for name in names if family_of(name) is None} == set(CHECKS)
    assert not any(map(family_of, ["skin_type=ii", "red_hair", "colour_of_eyes"]))


@pytest.mark.parametrize("method", ["kernel", "stepwise", "bayes"])
def test_depth_helps_where_only_it_can(study, tmp_path, method):
    summary = train(study, tmp_path, "--target", "relief", "--method", method, "--no-report")
    assert summary["auc"] > 0.9 > 0.8 > summary["auc_without_depth"]
    assert (summary["unlabelled"], summary["groups"]) == ([f"x{COUNT}"], COUNT // 2)
    folds = [row["fold"] for row in rows_of(tmp_path / "cross-validation.csv")]
    assert folds[::2] == folds[1::2]


def test_the_training_report(study, tmp_path, open_page):
    (tmp_path / "loss.csv").write_text(f";flat;{ODD_CLASS}\nflat;0;1\n{ODD_CLASS};7,5;0\n")
    options = "--target", "relief", "--method", "bayes", "--loss", tmp_path / "loss.csv"
    assert train(study, tmp_path / "out", *options)["loss"] == [[0, 7.5], [1, 0]]
    page = open_page(tmp_path / "out" / "report.html")
    assert ODD_CLASS in page.inner_text("#confusion")
    assert page.inner_text("#unlabelled") == f"x{COUNT}"
    assert "depth_spot" in page.inner_text("#selection")
    assert "without depth" in page.inner_text("#depth")
    assert "For research" in page.inner_text(".alert")


def test_images_and_their_table_are_classified_alike(study, model, tmp_path):
    done("classify", study / "features" / "features.csv", "--model", model, "-o", tmp_path / "a")
    done("classify", study / "images", "--model", model, *measuring(study), "-o", tmp_path / "b")
    table, images = (rows_of(tmp_path / name / "predictions.csv") for name in "ab")
    assert list(table[0])[:4] == ["image", "prediction", "p_blue", "p_brown"]
    assert [row["prediction"] for row in images] == (["brown", "blue"] * COUNT)[: COUNT + 1]
    for ours, theirs in zip(table, images, strict=True):
        assert float(ours["p_blue"]) == pytest.approx(float(theirs["p_blue"]), abs=1e-3)
    assert "&lt;b&gt;" in (tmp_path / "b" / "report.html").read_text(encoding="utf-8")
    assert "x1" not in json.dumps(json.loads(model.read_text()))


def test_features_that_do_not_fit_are_refused_by_name(study, model, tmp_path):
    outcome = gpuskin("lesion", "classify", study / "images", "--model", model, "-o", tmp_path)
    assert outcome.status == 1
    assert re.search("area_mm2.*give --depth and --pixel-size", outcome.err)
    header, first, *_ = (study / "features" / "features.csv").read_text("utf-8").splitlines()
    cells = dict(zip(header.split(","), first.split(","), strict=True))
    cells["depth_peak_pit_per_mm2"] = ""
    tables = {
        "norm_solidity": f"{header.replace('solidity', 'other')}\n{first}",
        "depth_peak_pit_per_mm2": f"{header}\n{','.join(cells.values())}",
    }
    for name, text in tables.items():
        (tmp_path / "f.csv").write_text(text, encoding="utf-8")
        outcome = gpuskin(
            "lesion", "classify", tmp_path / "f.csv", "--model", model, "-o", tmp_path
        )
        assert (outcome.status, name in outcome.err, outcome.err.count("\n")) == (1, True, 1)
    assert not (tmp_path / "predictions.csv").exists()


def test_our_own_masks_and_images_that_fail_alone(study, tmp_path):
    for name in ("a/x.png", "b/x.png"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        shutil.copy(study / "images" / "x2.png", tmp_path / "in" / name)
    Image.new("RGB", (128, 96), (220, 180, 160)).save(tmp_path / "in" / "skin.png")
    outcome = gpuskin("lesion", "features", tmp_path / "in", "-o", tmp_path / "out")
    assert (outcome.status, "skin.png: no lesion" in outcome.err) == (1, True)
    rows = rows_of(tmp_path / "out" / "features.csv")
    assert [row["image"] for row in rows] == ["a/x", "b/x"]
    given = rows_of(study / "features" / "features.csv")[2]["diameter_relative"]
    assert float(rows[0]["diameter_relative"]) == pytest.approx(float(given), rel=0.15)


def copy_lesions(study, folder, *names):
    for index, name in enumerate(names, 1):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(study / "images" / f"x{index}.png").save(folder / name)


def test_any_name_gets_from_segment_through_features_to_the_table(study, tmp_path):
    photos, masks, out = tmp_path / "photos", tmp_path / "masks", tmp_path / "out"
    copy_lesions(study, photos, "mean.png", "x.bmp", "x.png", "y.ome.tif")
    done("segment", photos, "-o", masks, "--no-report")
    done("features", photos, "--masks", masks, "-o", out, "--no-report")
    table = read_features(out / "features.csv")
    assert table.images == ["mean.png", "x.bmp", "x.png", "y.ome"]
    assert len(set(table.values[:, table.names.index("irregularity")])) == 4


@pytest.mark.parametrize(
    ("option", "source"), [("--masks", "masks/x{}_lesion.png"), ("--depth", "depth/x{}_depth.tif")]
)
def test_two_patients_never_share_a_mask_or_depth_map(study, tmp_path, option, source):
    photos, given, out = tmp_path / "photos", tmp_path / "given", tmp_path / "out"
    copy_lesions(study, photos, "ann/x1.png", "bob/x1.png", "bob/x3.png")
    given.mkdir()
    for index in (1, 3):
        shutil.copy(study / source.format(index), given)
    outcome = gpuskin("lesion", "features", photos, option, given, "-o", out, "--no-report")
    assert outcome.status == 1
    assert outcome.err.count("could as well belong to") == 2
    assert [row["image"] for row in rows_of(out / "features.csv")] == ["bob/x3"]


def test_a_mask_may_lie_beside_its_jpeg_under_the_same_stem(study, tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "out"
    copy_lesions(study, photos, "x1.jpg")
    shutil.copy(study / "masks" / "x1_lesion.png", photos / "x1.png")
    done("features", photos, "--masks", photos, "--depth", study / "depth", "-o", out)
    assert [row["image"] for row in rows_of(out / "features.csv")] == ["x1"]


def test_a_mask_drawn_in_black_on_transparent_is_not_taken_for_empty(tmp_path):
    layer = np.zeros((20, 20, 4), np.uint8)
    layer[5:15, 5:15, 3] = 255
    Image.fromarray(layer).save(tmp_path / "drawn.png")
    with pytest.raises(InputError, match="black and transparent"):
        read_mask(tmp_path / "drawn.png")
    layer[..., 3] = 255
    Image.fromarray(layer).save(tmp_path / "empty.png")
    assert not read_mask(tmp_path / "empty.png").any()


def test_a_folder_is_no_table(tmp_path):
    with pytest.raises(InputError, match="is a folder; give the CSV"):
        read_features(tmp_path)


@pytest.mark.parametrize("command", ["features", "clusters", "classify"])
def test_a_study_in_which_every_image_fails(study, model, tmp_path, command):
    (tmp_path / "x2.png").write_bytes(b"not a picture")
    options = ("--model", model, *measuring(study)) if command == "classify" else ()
    outcome = gpuskin("lesion", command, tmp_path / "x2.png", *options, "-o", tmp_path / "out")
    assert (outcome.status, summary_of(tmp_path / "out")["failed"]) == (1, 1)
    assert "x2.png: cannot be read" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_a_reduced_decoding_keeps_the_millimetres(tmp_path):
    mask = np.hypot(*(np.indices((1500, 2000)) - 750)) < 500
    Image.fromarray(np.uint8(200 - 120 * mask)).save(tmp_path / "x.jpg")
    Image.fromarray(mask).save(tmp_path / "x_mask.png")
    options = "--masks", tmp_path, "--pixel-size", 10, "--no-report"
    done("features", tmp_path / "x.jpg", *options, "-o", tmp_path / "out")
    assert float(rows_of(tmp_path / "out" / "features.csv")[0]["diameter_mm"]) == pytest.approx(
        10, 0.01
    )


def test_clusters_give_no_verdict_and_labels_give_a_test(study, tmp_path):
    labels = "--labels", study / "labels.csv", "--target", "colour", "--plots", 1
    outcome = gpuskin("lesion", "clusters", study / "images", *labels, "-o", tmp_path)
    assert (outcome.status, "--positive" in outcome.err) == (1, True)
    outcome = done("clusters", study / "images", *labels, "--positive", "Brown", "-o", tmp_path)
    summary = summary_of(tmp_path)
    assert summary["sweep"]["min_cluster_size"] == list(range(8, 21))
    assert np.sum(summary["confusion"]) == COUNT // 2
    # Brown differs from the skin by more blue than blue does.
    assert summary["channels"]["blue"]["auc"] > 0.8
    assert len(rows_of(tmp_path / "clusters.csv")) == COUNT + 1
    said = outcome.out + (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not re.search("malignan|benign", said)


@pytest.mark.parametrize(("name", "hole"), [("d.tif", np.nan), ("d.tif", -9999), ("d.png", 0)])
def test_holes_in_a_depth_map(tmp_path, name, hole):
    depth = np.linspace(20000, 30000, 48).round().reshape(6, 8)
    depth[2, 3] = hole
    Image.fromarray(depth.astype("float32" if "tif" in name else "uint16")).save(tmp_path / name)
    depth[2, 3] = np.nan
    np.testing.assert_array_equal(read_depth_map(tmp_path / name), depth)


def test_skin_at_a_height_of_zero_is_no_hole(tmp_path):
    for heights in (np.pad(np.ones((3, 3)), 3), np.arange(-6.0, 6).reshape(3, 4)):
        tifffile.imwrite(tmp_path / "d.tif", heights, photometric="minisblack")
        np.testing.assert_array_equal(read_depth_map(tmp_path / "d.tif"), heights)
