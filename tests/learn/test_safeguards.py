"""Novelty, the operating point, covariates, leaks and reasons, each on a known truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from sklearn import metrics as reference

from gpuskin.cohort.covariates import Covariate
from gpuskin.errors import InputError
from gpuskin.learn import leaks, metrics, reasons, scoring
from gpuskin.learn.decision import threshold_of
from gpuskin.learn.validation import Predictions, at_sensitivity
from tests.learn.test_classifiers import fitted, table, validated


@pytest.mark.parametrize("features", [1, 5, 200])
def test_fresh_rows_are_familiar_and_far_ones_are_not(features):
    model, _ = fitted(table(200, features))
    fresh = table(1000, features, seed=1).values
    assert (model.novelty.of(fresh, model.features) > 1).mean() < 0.01
    assert (model.novelty.of(fresh + 20, model.features) > 1).all()


def test_one_wild_feature_or_many_absent_ones_make_no_row_novel():
    model, _ = fitted(table(200, 200))
    fresh = table(100, 200, seed=1).values
    assert (model.novelty.of(fresh[:, :4], model.features[:4]) > 1).mean() < 0.03
    fresh[:, 7] = 1e9
    assert (model.novelty.of(fresh, model.features) < 1).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_the_operating_point_holds_on_fresh_rows(classes):
    examples, fresh = (table(900, classes=classes, gap=1.2, seed=seed) for seed in (0, 1))
    found, model = at_sensitivity(validated(examples), fitted(examples)[0], 0.95, 1)
    assert (found.decisions[found.labels == 1] == 1).mean() == pytest.approx(0.95, abs=0.004)
    decisions = model.decide(model.probabilities(fresh.values, model.features))
    assert (decisions[fresh.labels == 1] == 1).mean() == pytest.approx(0.95, abs=0.04)


def test_the_stated_threshold_is_where_the_decision_changes():
    model = replace(fitted(table(30))[0], loss=np.array([[0.5, 2], [9, 1]]))
    threshold = threshold_of(model.loss, None, 1)
    sides = threshold + np.array([-1e-6, 1e-6])
    assert model.decide(np.column_stack([1 - sides, sides])).tolist() == [0, 1]


def test_scores_are_scikit_learns():
    examples = table(200, gap=1)
    found, model = validated(examples), fitted(examples)[0]
    figures, probability = scoring.scores(found, model, 1), found.probabilities[:, 1]
    expected = {
        "auc": reference.roc_auc_score(found.labels, probability),
        "brier_score": reference.brier_score_loss(found.labels, probability),
        "sensitivity": reference.recall_score(found.labels, found.decisions),
        "specificity": reference.recall_score(found.labels, found.decisions, pos_label=0),
        "balanced_accuracy": reference.balanced_accuracy_score(found.labels, found.decisions),
        "observed_over_expected": 100 / probability.sum(),
    }
    for name, value in expected.items():
        assert figures[name] == pytest.approx(value)
        assert figures[f"{name}_interval"][0] < value < figures[f"{name}_interval"][1]
    confusion = reference.confusion_matrix(found.labels, found.decisions)
    np.testing.assert_array_equal(figures["confusion"], confusion)


def test_five_right_of_five_leave_doubt_and_one_class_has_no_auc():
    ones = np.ones(5, int)
    found = Predictions(ones, np.arange(5), ones, np.tile([0.1, 0.8, 0.1], (5, 1)))
    figures = scoring.scores(found, fitted(table(30, classes=3))[0], 1)
    assert figures["sensitivity_interval"] == pytest.approx([0.566, 1], abs=1e-3)
    assert np.isnan([figures["auc"], figures["specificity"]]).all()


def test_the_interval_of_an_auc_holds_with_two_positives():
    labels, random = np.arange(30) // 28, np.random.default_rng(0)
    aucs = (metrics.Ranking(random.normal(2 * labels), labels).auc() for _ in range(200))
    low, high = np.transpose([metrics.newcombe_interval(auc, 2, 28) for auc in aucs])
    truth = norm.cdf(2 / np.sqrt(2))
    assert 0.92 < np.mean((low < truth) & (truth < high)) < 0.995
    perfect = Predictions(labels, np.arange(30), labels, np.eye(2)[labels])
    figures = scoring.scores(perfect, fitted(table(30))[0], 1)
    for low, high in figures["auc_interval"], *figures["auc_interval_by_class"].values():
        assert low < 0.7 and high == 1


def test_a_covariate_is_not_lost_among_hundreds_of_features():
    examples = table(400, 400, gap=0)
    examples.values[:, 1:] += 0.06 * examples.labels[:, None]
    examples.values[:, 0] += 1.0 * examples.labels
    alone = reference.roc_auc_score(examples.labels, examples.values[:, 0])
    embedded = frozenset(f"f{i}" for i in range(200, 400))
    assert validated(examples, covariates=frozenset(["f0"]), embedded=embedded).auc() > alone - 0.03


def test_shuffled_labels_give_chance_with_embeddings_and_covariates():
    roles = {
        "covariates": frozenset(["f0"]),
        "embedded": frozenset(f"f{i}" for i in range(99, 300)),
    }
    aucs = [validated(table(80, 300, gap=0, seed=seed), **roles).auc() for seed in range(5)]
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.06)


LABELS, NOISE = np.arange(300) % 3, np.random.default_rng(0).normal(size=300)
COLUMNS = {
    "the diagnosis in another order": (np.array([1.0, 0, 2])[LABELS], True),
    "one class of three, with slips": ((LABELS == 2) ^ (np.arange(300) < 4), True),
    "a thickness that only one class has": (np.where(LABELS == 1, NOISE, np.nan), True),
    "numbers given out by class": (np.argsort(np.argsort(LABELS)), True),
    "age": (50 + 15 * (LABELS == 1) + 12 * NOISE, False),
    "sex": (NOISE > 0, False),
}


@pytest.mark.parametrize(("column", "leaking"), COLUMNS.values(), ids=COLUMNS)
def test_a_column_that_gives_the_label_away(column, leaking):
    _, auc = leaks.telling(column.astype(float), LABELS)
    assert auc >= leaks.GIVES_AWAY if leaking else auc < leaks.SUSPECT
    assert leaking or leaks.marked_class(column.astype(float), LABELS) is None


@pytest.mark.parametrize("otherwise", ["", "0", "unknown"])
def test_a_thickness_that_only_some_melanomas_have_is_refused(otherwise):
    cells = [f"{row / 6}" if row % 6 == 1 else otherwise for row in range(300)]
    thickness = Covariate.of("thickness", cells)
    with pytest.raises(InputError, match="only for melanoma, so it gives the label away"):
        thickness.check_leak(cells, LABELS, ["keratosis", "melanoma", "nevus"])
    (warning,) = thickness.check_leak(cells, (LABELS == 2).astype(int), ["other", "nevus"])
    assert "only for other; make sure" in warning


@pytest.mark.parametrize("method", ["kernel", "stepwise", "bayes"])
def test_reasons_name_the_feature_that_decides_and_neighbours_share_the_class(method):
    model, _ = fitted(table(gap=4), method)
    names, rows = [f"f{i}" for i in range(12)], np.zeros((2, 12))
    rows[:, 0] = -1, 5
    effects = reasons.effects(model, rows, names, {"signal": names[:1], "noise": names[1:]})
    assert effects["signal"][0, 1] < -1 < 1 < effects["signal"][1, 1]
    assert np.abs(effects["noise"]).max() < 0.5
    assert reasons.neighbours(model, rows, names, 3).tolist() == [[0] * 3, [1] * 3]
