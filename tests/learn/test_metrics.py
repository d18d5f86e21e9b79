import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from gpuskin.learn import metrics
from gpuskin.learn.examples import Examples
from gpuskin.learn.rules import try_rule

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
