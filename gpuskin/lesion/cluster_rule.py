"""Whether a photograph's clusters tell one class from the others, as a summary gives it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuskin.learn import metrics
from gpuskin.learn.examples import Examples
from gpuskin.learn.rules import try_rule
from gpuskin.learn.validation import make_examples
from gpuskin.lesion.clusters import SWEEP

CHANNELS = ("red", "green", "blue")


def _compare_channels(sds: np.ndarray, calls: Examples) -> dict[str, Any]:
    comparison, positive = {}, calls.labels == 1
    for name, column in zip(CHANNELS, sds.T, strict=True):
        ranking = metrics.Ranking(column, positive)
        comparison[name] = {
            "mean_sd_positive": column[positive].mean(),
            "mean_sd_others": column[~positive].mean(),
            "auc": ranking.auc(),
            "auc_interval": metrics.auc_interval(ranking, positive, calls.groups),
        }
    return comparison


def score_rule(
    sds: np.ndarray,
    counts: np.ndarray,
    labels: Sequence[str],
    groups: np.ndarray,
    positive: str,
) -> dict[str, Any]:
    """Compare the channels, and score "clusters mean positive" on images that did not tune it.

    `sds` is ``(images, 3)``, and `counts` is ``(images, sizes of SWEEP)``.
    """
    sides = [positive if name == positive else f"not {positive}" for name in labels]
    examples, classes = make_examples(counts, sides, groups)
    is_positive = (examples.labels == classes.index(positive)).astype(int)
    calls = Examples(counts > 0, is_positive, examples.groups, 2)
    trial = try_rule(calls)
    return {
        "positive": positive,
        "channels": _compare_channels(sds, calls),
        "sweep": {
            "min_cluster_size": SWEEP,
            "choosing_half": trial.choosing,
            "scoring_half": trial.scoring,
            "mean_clusters_positive": counts[is_positive == 1].mean(axis=0),
            "mean_clusters_others": counts[is_positive == 0].mean(axis=0),
        },
        "chosen_min_cluster_size": SWEEP[trial.chosen],
        "balanced_accuracy": trial.scoring[trial.chosen],
        "balanced_accuracy_interval": trial.interval,
        "confusion": trial.confusion,
    }
