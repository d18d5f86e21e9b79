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
