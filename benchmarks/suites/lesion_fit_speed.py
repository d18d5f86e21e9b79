"""The steps of a cross-validation for which gpuskin keeps its own code, against scikit-learn's."""

from functools import partial

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from benchmarks.harness import Table, warm_seconds
from gpuskin.backend.threads import serial_blas
from gpuskin.learn import kernel, metrics
from gpuskin.learn.examples import Examples, assign_folds
from gpuskin.learn.parameters import FitParameters

ORDER = 68
ROWS, FEATURES = 2000, 500


def run():
    random, groups = np.random.default_rng(0), np.arange(ROWS) // 2
    rows = Examples(random.normal(size=(ROWS, FEATURES)), (groups % 5 == 0).astype(int), groups, 2)
    scores, weights = random.random((2, ROWS))
    scale, ridge = np.full(FEATURES, (2 * FEATURES) ** -0.5), FitParameters().ridge

    def their_ridge():
        scaled, balance = np.float32(rows.values * scale), ROWS / (2 * rows.counts[rows.labels])
        matrix, targets = kernel._similarity(scaled, scaled), np.float32(2 * rows.labels - 1)
        return KernelRidge(ridge, kernel="precomputed").fit(matrix, targets, balance)

    steps = {
        "one resample's AUC": (
            partial(metrics.Ranking(scores, rows.labels == 1).auc, weights),
            partial(roc_auc_score, rows.labels, scores, sample_weight=weights),
        ),
        "three stratified folds of groups": (
            partial(assign_folds, rows, 3, 0),
            lambda: list(StratifiedGroupKFold(3).split(scores, rows.labels, groups)),
        ),
        "a kernel ridge regression": (
            partial(kernel._coefficients, rows, scale, ridge),
            their_ridge,
        ),
    }
    with serial_blas():  # As in a cross-validation, whose folds have a thread each.
        times = {step: [1e3 * warm_seconds(one) for one in both] for step, both in steps.items()}
    yield Table(
        "Where gpuskin's classifiers keep their own code",
        f"""On {ROWS:,} simulated rows in groups of two, on one thread. A cross-validation repeats
        each step dozens to hundreds of times.""",
        [
            {"step": step, "gpuskin, ms": ours, "scikit-learn, ms": theirs}
            for step, (ours, theirs) in times.items()
        ],
    )
