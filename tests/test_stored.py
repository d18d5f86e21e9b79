"""Files that were written in format version 1 must open for ever. All come from simulated data."""

from pathlib import Path

import pandas as pd
import pytest

from gpuskin import load_model, rcm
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
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "predictions.csv"), expected, atol=1e-5)
