"""Predictions that are safe to read: withheld, warned of, validated and explained."""

import base64
import io
import json
import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from skimage import data
from sklearn.metrics import roc_auc_score

from gpuskin import load_model
from gpuskin.commands.lesion.mistakes import _drawer
from gpuskin.errors import InputError
from gpuskin.report.lesion_figures import outline_picture
from gpuskin.simulate.lesion import simulate_lesion
from tests.support.cli import gpuskin, summary_of
from tests.support.networks import save_network

COUNT, FRESH = 24, 12


def done(*arguments, report=False):
    outcome = gpuskin("lesion", *arguments, *([] if report else ["--no-report"]))
    assert outcome.status == 0, outcome.err
    return outcome


def refused(*arguments):
    outcome = gpuskin("lesion", *arguments)
    assert outcome.status in (1, 2) and outcome.err.count("\n") == 1, outcome.err
    return outcome.err


def predictions(out):
    return pd.read_csv(out / "predictions.csv", index_col="image", converters={"warnings": str})


def outlined(picture):
    content = base64.b64decode(picture.get_attribute("src").partition(",")[2])
    red, _, blue = np.asarray(Image.open(io.BytesIO(content)), int).transpose(2, 0, 1)
    return (blue - red > 100).sum() > 100


def drawn(index):
    """A lesion that is bluer if its number is odd, on skin of its own."""
    random = np.random.default_rng(index)
    colour = np.add((100, 80, 90) if index % 2 else (125, 75, 55), random.normal(0, 6, 3))
    return simulate_lesion((96, 128), index, radius=random.uniform(0.2, 0.33), colour=colour)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("study"), []
    for name in ("photos", "fresh", "masks"):
        (folder / name).mkdir()
    for index in range(COUNT + FRESH):
        lesion, where = drawn(index), "photos" if index < COUNT else "fresh"
        Image.fromarray(lesion.image).save(folder / where / f"x{index}.png")
        Image.fromarray(lesion.mask).save(folder / "masks" / f"x{index}_mask.png")
        rows.append(
            {
                "image": f"x{index}",
                "dx": "Melanoma" if index % 2 else "nevus",
                "old": index // 2 % 2,
                "age": 30 + 12 * (index // 2 % 2) + 7 * index % 24,
                "sex": ("F", "m", "f")[index % 3],
                "excised": "yes" if index % 2 else "",
            }
        )
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    for name in ("photos", "fresh"):
        done("features", folder / name, "-o", folder / f"{name}-features")
    done("train", *training(folder), "-o", folder / "model")
    return folder


def training(study, target="dx", features="photos-features"):
    return study / features / "features.csv", "--labels", study / "labels.csv", "--target", target


def classify(study, source, out, *options, model="model", report=False):
    done(
        "classify",
        source,
        "--model",
        study / model / "model.json",
        "-o",
        out,
        *options,
        report=report,
    )
    return predictions(out)


def test_what_the_model_has_not_seen_gets_a_reason_and_no_prediction(study, tmp_path, open_page):
    image, photos = drawn(101).image, tmp_path / "in"
    grey = image.mean(axis=2, keepdims=True)
    forms = {
        "plain": image,
        "dim": image * (0.6, 0.47, 0.37),
        "turned": np.rot90(image),
        "grey": grey[..., 0],
        "sepia": grey * (1, 0.85, 0.7),
        "red": image * (1, 0.4, 0.4),
        "coffee": data.coffee(),
        "skin": simulate_lesion(radius=0).image,
    }
    photos.mkdir()
    for name, pixels in forms.items():
        Image.fromarray(np.uint8(np.round(pixels))).save(photos / f"{name}.png")
    found = classify(study, photos, out := tmp_path / "out", report=True)
    assert found.prediction.dropna().to_dict() == dict.fromkeys(
        ["dim", "plain", "turned"], "Melanoma"
    )
    assert found.p_nevus.isna().equals(found.prediction.isna())
    assert found.p_nevus.turned == found.p_nevus.plain == pytest.approx(found.p_nevus.dim, abs=0.05)
    causes = {
        "grey": "grey",
        "sepia": "grey",
        "red": "colour of skin",
        "coffee": "unlike",
        "skin": "no lesion",
    }
    for name, cause in causes.items():
        assert cause in found.reason[name] and cause in found.warnings[name]
    assert summary_of(out)["withheld"] == 5 and "no prediction" in (out / "results.csv").read_text()
    lesions = open_page(out / "report.html").locator(".lesion")
    assert lesions.locator("img").count() == len(forms)
    said = lesions.filter(has_text="plain").inner_text()
    assert "colour raised them" in said and "Nearest training images: 7 Melanoma" in said


def test_a_doubtful_mask_gets_its_prediction_and_a_warning(study, tmp_path):
    table = pd.read_csv(study / "fresh-features/features.csv")
    table.loc[0, "check_mask_quality"] = 0.6
    table.to_csv(tmp_path / "features.csv", index=False)
    found = classify(study, tmp_path / "features.csv", tmp_path / "out")
    assert found.prediction.notna().all() and found.mask_quality.iloc[0] == 0.6
    assert found.warnings.str.contains("doubtful").tolist() == [True] + [False] * (FRESH - 1)


def test_masks_of_another_source_are_warned_of_but_a_correction_is_not(study, tmp_path):
    classify(study, study / "fresh", tmp_path / "given", "--masks", study / "masks")
    assert "trained on were gpuskin's own" in " ".join(summary_of(tmp_path / "given")["warnings"])
    before = classify(study, study / "fresh", out := tmp_path / "out")
    (corrections := tmp_path / "corrections").mkdir()
    shutil.copy(study / "masks/x25_mask.png", corrections)
    shutil.copy(study / "masks/x26_mask.png", corrections / "y26_mask.png")
    after = classify(study, study / "fresh", out, "--corrections", corrections)
    assert after.index[after.p_nevus != before.p_nevus].tolist() == ["x25"]
    assert after.index[after.mask_quality.isna()].tolist() == ["x25"]
    (warning,) = summary_of(out)["warnings"]
    assert "y26_mask.png" in warning and summary_of(out)["skipped"] == FRESH - 1
    pd.testing.assert_frame_equal(classify(study, study / "fresh", out), after)


def test_validation_on_another_set(study, tmp_path, open_page):
    labels = pd.read_csv(study / "labels.csv", index_col="image")
    labels.loc[["x25", "x27"], "dx"] = "NEVUS"
    labels.drop("x24").to_csv(tmp_path / "labels.csv")
    options = "--labels", tmp_path / "labels.csv", "--target", "dx", "--by", "sex", "--by", "age"
    found = classify(study, study / "fresh", out := tmp_path / "out", *options, report=True)
    summary, truth = summary_of(out), labels.dx[found.index[1:]] == "Melanoma"
    assert summary["auc"] == pytest.approx(roc_auc_score(truth, found.p_Melanoma[1:]))
    assert (summary["sensitivity"], summary["specificity"]) == pytest.approx((1, 5 / 7))
    assert (summary["positive"], summary["unlabelled"]) == ("Melanoma", ["x24.png"])
    sexes, ages = (summary["subgroups"][column] for column in ("sex", "age"))
    assert {name.lower(): one["images"] for name, one in sexes.items()} == {"f": 7, "m": 4}
    assert sexes["m"]["specificity"] == pytest.approx(2 / 3) and len(ages) == 4
    page = open_page(out / "report.html")
    assert "probability of 0.5" in page.inner_text("#threshold")
    assert page.locator(".subgroups").count() == 2
    table = study / "fresh-features/features.csv"
    classify(study, table, tmp_path / "table", *options)
    assert summary_of(tmp_path / "table")["auc"] == summary["auc"]


def test_validation_says_what_would_make_its_scores_wrong(study, tmp_path):
    table, *options = training(study)
    classify(study, table, tmp_path / "own", *options)
    assert "was trained on x0, x1" in " ".join(summary_of(tmp_path / "own")["warnings"])
    options = "--model", study / "model/model.json", *options[:-1], "sex", "-o", tmp_path / "out"
    assert "knows only Melanoma, nevus" in refused("classify", study / "fresh", *options)


@pytest.mark.parametrize(("grey", "sensitivity"), [(False, 1), (True, None)])
def test_a_set_of_one_class_or_with_no_answer_has_no_auc(study, tmp_path, grey, sensitivity):
    Image.open(study / "fresh/x25.png").convert("L" if grey else "RGB").save(tmp_path / "x25.png")
    options = *training(study)[1:], "--by", "sex"
    classify(study, tmp_path / "x25.png", tmp_path / "out", *options, report=True)
    summary = summary_of(tmp_path / "out")
    assert (summary["auc"], summary["sensitivity"]) == (None, sensitivity)
    assert summary["withheld_by_class"] == {"Melanoma": int(grey), "nevus": 0}


def test_a_worst_error_shows_the_correction_that_its_study_remembers(study, tmp_path):
    for name in "photos", "masks":
        (tmp_path / name).mkdir()
    shutil.copy(study / "photos/x0.png", tmp_path / "photos")
    shutil.copy(study / "masks/x0_mask.png", tmp_path / "masks")
    command = "features", tmp_path / "photos", "-o", tmp_path / "out"
    done(*command, "--corrections", tmp_path / "masks")
    shutil.rmtree(tmp_path / "masks")
    done(*command)
    draw = _drawer(tmp_path / "out/features.csv", None, ["x0"])
    assert draw("x0", False) == outline_picture(drawn(0).image, drawn(0).mask)


def test_the_operating_point_and_the_worst_errors(study, tmp_path, open_page):
    options = *training(study, "old"), "-o", tmp_path / "model", "--sensitivity"
    assert "a share" in refused("train", *options, 90)
    done("train", *options, 0.9, report=True)
    summary, held_out = (
        summary_of(tmp_path / "model"),
        pd.read_csv(tmp_path / "model/cross-validation.csv"),
    )
    assert summary["sensitivity"] == pytest.approx(11 / 12) and summary["positive"] == "1"
    assert held_out.prediction.tolist() == (held_out.p_1 >= summary["threshold"] - 1e-6).tolist()
    found = classify(tmp_path, study / "fresh-features/features.csv", tmp_path / "out")
    assert found.prediction.tolist() == (found.p_1 >= summary["threshold"]).tolist()
    page = open_page(tmp_path / "model/report.html")
    assert f"{summary['threshold']:.3g}" in page.inner_text("#threshold")
    worst = held_out.image[held_out[held_out.label == 0].p_0.idxmin()]
    picture = page.locator("#errors img").first
    assert picture.get_attribute("alt") == worst and outlined(picture)
    assert picture.get_attribute("data-input") == worst  # It is saved under this name.
    quality = pd.read_csv(training(study)[0], index_col="image").check_mask_quality[worst]
    caption = page.locator("#errors figcaption").first.inner_text()
    assert "is not old (" in caption and f"called old; mask quality {quality:.2f}" in caption
    assert page.locator("#confusion th").all_inner_texts()[1:3] == ["not old", "old"]

    options = (
        study / "fresh-features/features.csv",
        tmp_path / "scored",
        *training(study, "old")[1:],
    )
    found = classify(tmp_path, *options, report=True)
    truth = pd.read_csv(study / "labels.csv", index_col="image").old[found.index]
    wrong = (found.p_1 - truth).abs()[found.prediction != truth].sort_values(ascending=False)
    page = open_page(tmp_path / "scored/report.html")
    assert len(wrong) > 1
    assert page.locator(".lesion h3").all_inner_texts()[: len(wrong)] == wrong.index.tolist()
    said = page.inner_text("#predictions")
    assert re.search(r"images: \d (not )?old", said) and not re.search(r"(Called|of) [01]\b", said)


def test_covariates_come_from_the_labels_and_then_from_a_sheet(study, tmp_path):
    options = *training(study, "old"), "--covariate", "Age", "--covariate", "sex"
    done("train", *options, "-o", tmp_path / "model")
    assert summary_of(tmp_path / "model")["covariates"] == ["Age", "sex"]
    sheet, photo = tmp_path / "sheet.csv", study / "fresh/x24.png"
    options = photo, "--model", tmp_path / "model/model.json", "-o", tmp_path / "out"
    assert "Age, sex; give them in a --sheet" in refused("classify", *options)

    def with_cells(cells, source=photo):
        sheet.write_text(f"input,age,SEX\nx24,{cells}\n")
        return classify(tmp_path, source, tmp_path / source.stem, "--sheet", sheet).loc["x24"]

    young, unknown, old = (with_cells(cells) for cells in ("30,f", "Unknown,f", "65,F"))
    assert young.p_1 < unknown.p_1 < old.p_1 and "has no Age" in unknown.warnings
    table = study / "fresh-features/features.csv"
    assert with_cells("65,f", table).p_1 == pytest.approx(old.p_1, abs=1e-3)
    model, pixels = load_model(tmp_path / "model/model.json"), np.asarray(Image.open(photo))
    answer = model.classify(pixels, covariates={"age": 65, "sex": "F"})
    assert answer.probabilities["1"] == pytest.approx(old.p_1, abs=1e-5)
    assert "grey" in model.classify(pixels[..., 1], covariates={"age": 65}).reason
    assert "no lesion" in model.classify(0 * pixels, covariates={}).reason
    with pytest.raises(InputError, match="needs each image's Age, sex"):
        model.classify(pixels)
    for text, cause in (("age,sex\nx24,65,female", "one of f, m"), ("age\nx24,65", "has no sex")):
        sheet.write_text(f"input,{text}\n")
        assert cause in refused("classify", *options, "--sheet", sheet)


@pytest.mark.parametrize("column", ["excised", "DX"])
def test_a_covariate_that_gives_the_label_away_is_refused(study, tmp_path, column):
    assert "away" in refused("train", *training(study), "--covariate", column, "-o", tmp_path)


def test_a_label_that_was_merged_into_the_features_is_warned_of(study, tmp_path):
    table = pd.read_csv(study / "photos-features/features.csv").iloc[:, :9]
    table.assign(malignant=table.image.str[1:].astype(int) % 2).to_csv(tmp_path / "features.csv")
    done("train", *training(study, features=tmp_path), "-o", tmp_path / "model")
    assert "malignant by itself tells" in " ".join(summary_of(tmp_path / "model")["warnings"])


def test_a_sheet_excludes_rows_of_a_table_from_the_scores(study, tmp_path):
    (sheet := tmp_path / "sheet.csv").write_text("input,exclude\nx25,yes\n")
    options = "--sheet", sheet, "--labels", study / "labels.csv", "--target", "dx"
    found = classify(study, study / "fresh-features/features.csv", tmp_path / "out", *options)
    summary = summary_of(tmp_path / "out")
    assert "x25" not in found.index and summary["excluded"] == 1
    assert summary["images"] + summary["withheld"] == FRESH - 1 and summary["auc"] == 1


def test_a_model_finds_its_network_again_and_takes_no_other(study, tmp_path):
    network, other = (save_network(tmp_path / f"network{seed}", seed) for seed in (0, 1))
    measuring = "--masks", study / "masks", "--embedding-model", network
    done("features", study / "photos", "--embeddings", *measuring, "-o", tmp_path / "features")
    done("train", *training(study, features=tmp_path / "features"), "-o", tmp_path / "model")
    stored = json.loads((tmp_path / "model/model.json").read_text())
    assert stored["embedding"]["name"] == str(network) and len(stored["members"]) == 2
    photo = study / "photos/x1.png"
    expected = classify(tmp_path, tmp_path / "features/features.csv", tmp_path / "table").p_nevus.x1
    found = classify(tmp_path, photo, tmp_path / "out", *measuring[:2])
    assert found.p_nevus.x1 == pytest.approx(expected, abs=1e-4)
    pixels, mask = (np.asarray(Image.open(one)) for one in (photo, study / "masks/x1_mask.png"))
    answer = load_model(tmp_path / "model/model.json").classify(pixels, mask)
    assert answer.probabilities["nevus"] == pytest.approx(expected, abs=1e-4)
    options = "--model", tmp_path / "model/model.json", "-o", tmp_path / "other"
    assert "not the network" in refused("classify", photo, *options, "--embedding-model", other)


def test_without_the_network_or_the_extra_one_line_says_what_to_get(study, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    options = "features", study / "fresh", "--embeddings", "-o", tmp_path / "out"
    said = refused(*options)
    assert "facebook/dinov2-small" in said and "config.json and model.safetensors" in said
    monkeypatch.setitem(sys.modules, "safetensors.numpy", None)
    assert "gpuskin[embeddings]" in refused(*options)


def test_copies_stay_together_however_they_were_turned_or_resized(study, tmp_path):
    forms = [
        ImageOps.mirror,
        ImageOps.flip,
        lambda image: image.rotate(90, expand=True),
        lambda image: image.transpose(Image.Transpose.TRANSVERSE).resize((144, 192)),
        lambda image: image.resize((200, 150)),
    ]
    (photos := tmp_path / "photos").mkdir()
    for index, form in enumerate(forms):
        name = f"y{index}.{'jpg' if index > 1 else 'png'}"
        form(Image.open(study / f"photos/x{index}.png")).save(photos / name, quality=97)
    done("features", photos, "-o", tmp_path / "copies")
    tables = training(study)[0], tmp_path / "copies/features.csv"
    pd.concat(map(pd.read_csv, tables)).to_csv(both := tmp_path / "both.csv", index=False)
    labels = pd.read_csv(study / "labels.csv")
    labels = pd.concat([labels, labels.assign(image=labels.image.str.replace("x", "y"))])
    labels.to_csv(tmp_path / "labels.csv", index=False)
    options = "--labels", tmp_path / "labels.csv", "--target", "dx"
    outcome = done("train", both, *options, "-o", tmp_path / "model")
    assert f"groups: {COUNT}\ngrouped_by: copies of one photograph\n" in outcome.out
    assert "holds the training images' features and diagnoses" in outcome.err
    fold = pd.read_csv(tmp_path / "model/cross-validation.csv", index_col="image").fold
    assert all(fold[f"x{index}"] == fold[f"y{index}"] for index in range(len(forms)))
    for group, count in ((), COUNT), (("--group", "none"), COUNT + len(forms)):
        classify(study, both, tmp_path / "out", *options, *group)
        assert summary_of(tmp_path / "out")["groups"] == count
    classify(study, tables[1], tmp_path / "seen", *options)
    assert "was trained on y0, y1" in " ".join(summary_of(tmp_path / "seen")["warnings"])
