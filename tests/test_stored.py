"""Files that were written in format version 1 must open for ever. All come from simulated data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from gpuskin import lesion, load_model, mosaic, rcm
from gpuskin.lesion.model import SegmenterModel
from tests.support.cli import gpuskin, summary_of
from tests.support.scans import mean_error

STORED = Path(__file__).parent / "stored/1"


def test_a_dej_result_is_still_scored(tmp_path):
    options = "--truth", STORED / "true-dej.tif", "-o", tmp_path, "--no-report"
    assert gpuskin("rcm", "evaluate", STORED / "result", *options).status == 0
    assert summary_of(tmp_path)["mean_error_um"] == pytest.approx(1.3776, abs=1e-4)


def test_a_dej_model_still_finds_the_junction(dark):
    model = load_model(STORED / "dej-model.json")
    assert mean_error(rcm.locate_dej(dark.stack, 1, 2, model=model), dark.dej) < 2


def test_a_dej_model_with_only_a_level_still_sets_it(dark):
    model = load_model(STORED.parent / "3/dej-model.json")
    assert mean_error(rcm.locate_dej(dark.stack, 1, 2, model=model), dark.dej + 5) < 2


@pytest.mark.parametrize("method", ["kernel", "stepwise", "bayes"])
def test_a_lesion_model_still_gives_its_predictions(tmp_path, method):
    options = "--model", STORED / f"{method}-model.json", "-o", tmp_path, "--no-report"
    assert gpuskin("lesion", "classify", STORED / "features.csv", *options).status == 0
    expected = pd.read_csv(STORED / f"{method}-predictions.csv")
    found = pd.read_csv(tmp_path / "predictions.csv").iloc[:, : expected.shape[1]]
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)


def test_a_photograph_and_its_mask_still_give_the_features_that_models_were_fitted_on():
    photo, mask = (np.asarray(Image.open(STORED / f"lesion{part}.png")) for part in ("", "_mask"))
    expected = json.loads((STORED / "lesion-features.json").read_text())
    found = lesion.lesion_features(photo, mask, pixel_size=50)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_the_segmenters_weights_still_outline_a_lesion():
    model = SegmenterModel.from_json(json.loads((STORED / "segmenter.json").read_text()))
    photo, mask = (np.asarray(Image.open(STORED / f"lesion{part}.png")) for part in ("", "_mask"))
    found = lesion.segment_lesion(photo, model=model)
    assert min(lesion.score_mask(found.mask, mask).jaccard, found.quality) > 0.85


def test_a_texture_model_still_tells_epidermis_from_dermis():
    model = load_model(STORED / "texture-model.json")
    found = mosaic.map_texture(tifffile.imread(STORED / "texture.tif"), 0.5, model=model)
    assert found.clusters.tolist() == [[1, 1, 1, 2, 2, 2], [1, 1, 1, 2, 2, 2]]
    assert found.unlike_share < 0.1


LESION = STORED.parent / "2/lesion"


@pytest.mark.parametrize("method", ["kernel", "stepwise", "bayes"])
def test_a_lesion_model_of_format_2_keeps_its_covariates_threshold_and_screening(tmp_path, method):
    options = "--model", LESION / f"{method}-model.json", "--sheet", LESION / "sheet.csv"
    outcome = gpuskin(
        "lesion", "classify", LESION / "features.csv", *options, "-o", tmp_path, "--no-report"
    )
    assert outcome.status == 0
    expected = pd.read_csv(LESION / f"{method}-predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "predictions.csv"), expected, atol=1e-5)
    table = pd.read_csv(LESION / "features.csv", index_col="image")
    subjects = pd.read_csv(LESION / "sheet.csv").to_dict("records")
    answers = load_model(options[1]).classify_features(table.values, list(table), subjects)
    found = [answer.probabilities["1"] for answer in answers]
    np.testing.assert_allclose(found, expected.p_1, atol=1e-5)


def test_the_segmenters_weights_of_format_2_give_the_mask_and_quality_that_they_gave():
    model = SegmenterModel.from_json(json.loads((LESION / "segmenter.json").read_text()))
    found = lesion.segment_lesion(np.asarray(Image.open(STORED / "lesion.png")), model=model)
    assert (found.mask.sum(), found.quality) == pytest.approx((3278, 0.9444), rel=0.005)


def test_a_lesion_model_of_format_3_names_its_target():
    model = load_model(STORED.parent / "3/lesion-model.json")
    table = pd.read_csv(LESION / "features.csv", index_col="image")
    answer = model.classify_features(table.values, list(table))[5]
    assert (model.target, answer.prediction) == ("melanoma", "1")
