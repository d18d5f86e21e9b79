import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gpuskin.errors import InputError
from gpuskin.io.output import plain
from gpuskin.learn import bayes, stepwise
from gpuskin.learn.examples import Examples, assign_folds
from gpuskin.learn.model import METHODS, Model, Recipe, fit
from gpuskin.learn.parameters import FitParameters
from gpuskin.learn.scaling import LEVELS, Scaling
from gpuskin.learn.validation import cross_validate, make_examples

every_method = pytest.mark.parametrize("method", METHODS)


def table(count=300, features=12, classes=2, gap=2.0, seed=0):
    """Normal noise, in which class k lies `gap` out along feature k - 1."""
    labels = np.arange(count) % classes
    values = np.random.default_rng(seed).normal(size=(count, features))
    values[:, : classes - 1] += gap * np.eye(classes)[labels, 1:]
    return Examples(values, labels, np.arange(count), classes)


def names_for(examples):
    features = [f"f{index}" for index in range(examples.values.shape[1])]
    return features, list("abcde"[: examples.class_count])


def validated(examples, method="kernel", **options):
    return cross_validate(examples, *names_for(examples), Recipe(method, **options))


def fitted(examples, method="kernel", **options):
    return fit(examples, *names_for(examples), Recipe(method, **options))


@every_method
def test_comes_near_the_best_possible_auc_and_is_calibrated(method):
    found = validated(table(600), method)
    assert found.auc() == pytest.approx(stats.norm.cdf(2 / np.sqrt(2)), abs=0.035)
    confidence = found.probabilities.max(axis=1).mean()
    assert confidence == pytest.approx((found.decisions == found.labels).mean(), abs=0.04)


@every_method
def test_many_classes(method):
    found = validated(table(classes=4, gap=4), method)
    assert found.balanced_accuracy() > 0.85
    np.testing.assert_allclose(found.probabilities.sum(axis=1), 1)


@every_method
def test_much_noise_and_few_rows_give_chance(method):
    """Selecting on all the rows first, as Dolonius did, finds an AUC above 0.8 in these."""
    aucs = [validated(table(60, 400, gap=0, seed=seed), method).auc() for seed in range(5)]
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.08)


@every_method
def test_one_strong_feature_is_found_among_hundreds(method):
    assert validated(table(100, 400, gap=4), method).auc() > 0.95


@every_method
def test_a_fold_cannot_affect_its_own_model(method):
    examples = table(80)
    before = validated(examples, method)
    values = examples.values.copy()
    values[before.folds == 0] *= -50
    after = validated(replace(examples, values=values), method)
    assert plain(after.models[0].to_dict()) == plain(before.models[0].to_dict())
    assert plain(after.models[1].to_dict()) != plain(before.models[1].to_dict())


def test_groups_stop_a_patient_from_being_recognised():
    patients, random = table(80, 30, gap=0), np.random.default_rng(1)
    images = patients[np.repeat(np.arange(80), 4)]
    images = replace(images, values=images.values + random.normal(0, 0.05, images.values.shape))
    assert validated(images).auc() < 0.65
    assert validated(replace(images, groups=np.arange(320))).auc() > 0.95


def test_the_quantiles_are_numpys_and_zero_for_an_empty_column():
    values = np.random.default_rng(0).normal(size=(41, 4))
    values[::3, 1] = values[1:, 2] = values[:, 3] = np.nan
    quantiles = Scaling.fit(values).quantiles
    assert quantiles[:3] == pytest.approx(np.nanquantile(values[:, :3], LEVELS, axis=0).T)
    assert not quantiles[3].any()


@given(st.integers(0, 1000), st.integers(2, 6))
def test_folds_keep_groups_whole_and_classes_spread(seed, folds):
    groups = np.random.default_rng(seed).integers(60, size=150)
    labels = (groups % 6 == 0).astype(int)
    fold = assign_folds(Examples(np.zeros((150, 1)), labels, groups, 2), folds, seed)
    assert all(len(set(fold[groups == group])) == 1 for group in set(groups))
    for label in (0, 1):
        assert np.ptp(np.bincount(fold[labels == label], minlength=folds)) <= max(
            np.bincount(groups)
        )


@every_method
def test_a_rare_class_is_not_given_up(method):
    examples = table(900)
    examples = examples[(examples.labels == 0) | (np.arange(900) < 120)]
    found = validated(examples, method)
    assert (np.diag(found.confusion()) / examples.counts).min() > 0.68
    assert found.probabilities[:, 1].mean() == pytest.approx(examples.labels.mean(), abs=0.03)


@every_method
def test_the_loss_moves_the_decision(method):
    examples, loss = table(gap=1.2), np.array([[0, 1], [10, 0]])
    plain_one, wary = validated(examples, method), validated(examples, method, loss=loss)
    assert (wary.confusion() * loss).sum() < 0.6 * (plain_one.confusion() * loss).sum()
    np.testing.assert_array_equal(wary.decisions, wary.probabilities[:, 1] > 1 / 11)


def test_bayes_selects_what_the_criterion_needs():
    examples = table(600, 4, classes=3, gap=0)
    examples.values[:, 0] += 6 * (examples.labels == 1)
    examples.values[:, 1] += 2 * (examples.labels == 2)
    loss = np.array([[0, 0, 5], [0, 0, 5], [5, 5, 0]])
    assert fitted(examples, "bayes", loss=loss, select_by="accuracy")[1][0].feature == 0
    assert fitted(examples, "bayes", loss=loss)[1][0].feature == 1


def test_bayes_search_equals_refitting_each_subset():
    examples, loss = table(90, 5, classes=3), np.array([[0, 1, 2], [3, 0, 1], [1, 4, 0.0]])
    examples.values[:, 2] += examples.values[:, 0]
    train, test = examples[np.arange(60)], examples[np.arange(60, 90)]
    fold = bayes._Fold(train, test)
    fold.add(2)
    fold.add(1)
    for candidate in (0, 3, 4):
        columns, beliefs = [2, 1, candidate], []
        centred = (train.values - train.class_means[train.labels])[:, columns]
        for label, mean in enumerate(train.class_means[:, columns]):
            own = centred[train.labels == label]
            scatter = own.T @ own + bayes.POOLED_ROWS * centred.T @ centred / 60
            covariance = scatter / (len(own) + bayes.POOLED_ROWS) + bayes.MIN_VARIANCE * np.eye(3)
            beliefs.append(stats.multivariate_normal(mean, covariance).pdf(test.values[:, columns]))
        decisions = (np.transpose(beliefs) @ loss).argmin(axis=1)
        assert fold.costs(loss)[candidate] == loss[test.labels, decisions].sum()


def test_stepwise_search_equals_refitting_each_subset():
    examples = table(100, 8, classes=3, gap=0.5)
    tests = stepwise._test_rows(examples, 0)
    assert tests.mean(axis=1) == pytest.approx(0.3, abs=0.03)

    def error(columns):
        design, targets = np.c_[np.ones(100), examples.values[:, columns]], examples.indicators
        fits = [np.linalg.lstsq(design[~test], targets[~test])[0] for test in tests]
        misses = [(design @ one - targets)[test] for one, test in zip(fits, tests, strict=True)]
        return (np.concatenate(misses) ** 2).sum(axis=1).mean()

    splits = stepwise._Splits(examples, tests)
    for chosen in ([], [0, 1], [5, 1, 0, 3]):
        assert splits.error(chosen) == pytest.approx(error(chosen), rel=1e-4)
        best = min(set(range(8)) - set(chosen), key=lambda column: error([*chosen, column]))
        assert splits.best_to_add(chosen) == best


def test_stepwise_removes_a_feature_that_others_make_redundant():
    values = np.random.default_rng(0).normal(size=(800, 3))
    labels = (values[:, 1] + values[:, 2] > 0).astype(int)
    values[:, 0] = 0.8 * values[:, 0] + values[:, 1] + values[:, 2]
    model, path = fitted(Examples(values, labels, np.arange(800), 2), "stepwise")
    assert [(step.feature, step.added) for step in (path[0], path[-1])] == [(0, True), (0, False)]
    assert sorted(model.features) == ["f1", "f2"]


def test_the_default_learns_what_no_line_can():
    values = np.random.default_rng(0).normal(size=(400, 4))
    examples = Examples(values, (values[:, 0] * values[:, 1] > 0).astype(int), np.arange(400), 2)
    assert validated(examples).auc() > 0.9 > 0.65 > validated(examples, "stepwise").auc()


def test_leaving_rows_out_of_a_large_class_keeps_its_prior():
    examples = replace(table(500, gap=0), labels=(np.arange(500) < 50).astype(int))
    model, _ = fitted(examples, parameters=FitParameters(max_rows_a_class=50))
    assert len(model.members[0].rows.labels) == 100
    unseen = model.probabilities(table(seed=1, gap=0).values, model.features)
    assert unseen[:, 1].mean() == pytest.approx(0.1, abs=0.03)


@every_method
def test_gaps_constants_copies_and_the_fewest_rows(method):
    examples = table(20, 6, gap=20)
    examples.values[:, 1], examples.values[:, 2] = 7, np.nan
    examples.values[:, 3], examples.values[0, 4] = examples.values[:, 0], np.nan
    found = validated(examples, method)
    assert np.isfinite(found.probabilities).all()
    assert found.auc() > 0.9
    assert np.isfinite(validated(examples[np.arange(6)], method).probabilities).all()


def test_scaling_is_blind_to_units_and_outliers():
    values = table(200, 1).values
    changed = 1e6 * values + 5
    changed[changed.argmax()] = 1e30
    scaled = [Scaling.fit(one).apply(one) for one in (values, changed)]
    np.testing.assert_allclose(*scaled, atol=1e-9)
    assert scaled[0].std() == pytest.approx(1, abs=0.05)


@every_method
def test_a_model_survives_json_and_takes_features_by_name(method):
    examples = table(90, classes=3)
    model, _ = fitted(examples, method)
    content, (names, _) = json.loads(json.dumps(plain(model.to_dict()))), names_for(examples)
    again = Model.from_dict(content).probabilities(examples.values[:, ::-1], names[::-1])
    np.testing.assert_allclose(again, model.probabilities(examples.values, names))
    with pytest.raises(InputError, match="f0"):
        model.probabilities(examples.values[:, 1:], names[1:])
    parts = [
        {"members": [content["members"][0] | one]}
        for one in ({"classifier": {}}, {"features": ["f0"]})
    ]
    for damage in ({"classes": ["a"]}, {"loss": None}, {"novelty": {"limit": 1}}, *parts):
        with pytest.raises(InputError, match="train it again"):
            Model.from_dict(content | damage)


@pytest.mark.parametrize(
    ("labels", "complaint"), [("aaaaaa", "there are 1"), ("aaaabb", r"fewer: b \(2\)")]
)
def test_classes_that_cannot_be_validated_are_named(labels, complaint):
    with pytest.raises(InputError, match=complaint):
        make_examples(table(6).values, list(labels))
