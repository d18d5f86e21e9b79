import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn.metrics import roc_auc_score

from gpuskin.learn import metrics, scoring
from gpuskin.learn.examples import Examples
from gpuskin.learn.rules import try_rule
from gpuskin.learn.validation import Predictions

# McDonagh's results for AK, BCC, ML, SCC and SK, and the "overall accuracy" that he gives for each.
MCDONAGH = {
    83.7: "11 0 0 0 0; 0 57 1 4 3; 0 4 48 2 7; 0 4 1 19 1; 0 4 8 5 55",
    81.3: "11 0 0 0 0; 0 47 3 14 1; 0 4 48 4 5; 0 0 1 23 1; 0 6 15 5 46",
    77.3: "11 0 0 0 0; 0 55 3 2 5; 0 7 49 0 5; 0 9 2 11 3; 0 7 8 1 56",
}


@pytest.mark.parametrize("published", MCDONAGH)
def test_mcdonaghs_accuracy_is_the_mean_of_the_recalls(published):
    counts = np.array([row.split() for row in MCDONAGH[published].split(";")], int)
    truth, decided = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices((5, 5)))
    confusion = metrics.confusion_matrix(truth, decided, 5)
    assert 100 * metrics.balanced_accuracy(confusion) == pytest.approx(published, abs=0.1)
    assert abs(100 * np.mean(truth == decided) - published) > 0.4


@given(st.integers(0, 1000), st.integers(1, 20))
def test_weighed_auc_with_ties_equals_scikit_learns(seed, levels):
    random = np.random.default_rng(seed)
    scores, weights = random.integers(levels, size=40), random.integers(1, 4, 40)
    positive = np.arange(40) % 3 == 0
    expected = roc_auc_score(positive, scores, sample_weight=weights)
    assert metrics.Ranking(scores, positive).auc(weights) == pytest.approx(expected)


def test_copies_within_a_group_do_not_narrow_the_interval():
    labels = np.arange(100) % 2
    scores = labels + np.random.default_rng(0).normal(size=100)

    def width(copies, groups):
        many = np.repeat(labels, copies)
        ranking = metrics.Ranking(np.repeat(scores, copies), many == 1)
        return np.ptp(metrics.interval(ranking.auc, many, groups))

    alone = width(1, np.arange(100))
    # Hanley and McNeil's standard error for 50 against 50 at an AUC of 0.76 is 0.048.
    assert alone == pytest.approx(2 * 1.96 * 0.048, rel=0.2)
    assert width(9, np.arange(900) // 9) == pytest.approx(alone)
    assert width(9, np.arange(900)) < alone / 2


def test_a_rule_is_not_scored_where_it_was_chosen():
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    guesses = random.integers(2, size=(60, 500))
    trial = try_rule(Examples(guesses, labels, np.arange(60), 2))
    assert trial.choosing[trial.chosen] > 0.72
    assert trial.interval[0] < 0.5 < trial.interval[1]
    guesses[:, 7] = labels
    trial = try_rule(Examples(guesses, labels, np.arange(60), 2))
    assert (trial.chosen, trial.confusion.tolist()) == (7, [[15, 0], [0, 15]])


@pytest.mark.parametrize("hits", [0, 3, 10])
def test_wilsons_interval_is_scipys(hits):
    expected = binomtest(hits, 10).proportion_ci(method="wilson")
    assert metrics.wilson_interval(hits / 10, 10) == pytest.approx(expected)


def test_a_share_counts_images_only_as_far_as_they_are_independent():
    groups, random = np.arange(800) // 8, np.random.default_rng(0)
    alike, independent = (random.random(100) < 0.8)[groups], random.random(800) < 0.8
    for hits, trials in (alike, 100), (independent, 800):
        expected = np.ptp(metrics.wilson_interval(hits.mean(), trials))
        assert np.ptp(metrics.share_interval(hits, groups)) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("gap", [1, 2.5])
def test_intervals_cover_the_truth_with_ten_patients_of_eight_images(monkeypatch, gap):
    monkeypatch.setattr(metrics, "RESAMPLES", 20)
    random, groups = np.random.default_rng(0), np.arange(80) // 8
    labels, recall = groups % 2, norm.cdf(gap / 2)
    truth = {"auc": norm.cdf(gap / 2**0.5), "sensitivity": recall, "balanced_accuracy": recall}
    covered = []
    for _ in range(60):
        noise = 0.96 * random.normal(size=10)[groups] + 0.28 * random.normal(size=80)
        probability = norm.cdf(gap * (labels - 0.5) + noise)
        both = np.column_stack([1 - probability, probability])
        figures = scoring._estimates(
            Predictions(labels, groups, both.argmax(axis=1), both), "ab", 1
        )
        bounds = np.array([figures[f"{name}_interval"] for name in truth]).T
        covered.append((bounds[0] <= [*truth.values()]) & ([*truth.values()] <= bounds[1]))
    assert np.mean(covered, axis=0).min() >= 0.9
