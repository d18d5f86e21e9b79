"""Recognising a column of patients by the photographs, where its header does not tell.

A model flatters itself on a patient's images because they look alike and share a diagnosis. So a
column is taken for an identifier if each of its values has one diagnosis, and an image's nearest
neighbour has the same value more often than by chance. With mixed diagnoses, that must be far more
often, since ages and sites go with the features too.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import pdtrc

from gpuskin.cohort.identifiers import (
    CATEGORY_SHARE,
    MIN_CODES,
    Cells,
    is_category,
    is_patient_sized,
)
from gpuskin.learn.groups import first_with_same, joined
from gpuskin.learn.scaling import Scaling

# With mixed diagnoses, neighbours must agree this many times as often as by chance. With very few
# patients, halfway from chance to always is enough.
TIMES_CHANCE = 5
# They must also agree for this share of the images, since a finely graded size agrees for a few.
MIN_SHARE = 0.1
# The significance levels for the neighbours' agreement, with one diagnosis for each value and with
# mixed ones, and for the test that each value has one diagnosis.
ALIKE, VERY_ALIKE, ONE_DIAGNOSIS = 0.05, 1e-6, 2e-3
# Images with the same value have one diagnosis if their diagnoses agree with this Cohen's kappa.
MIN_AGREEMENT = 0.7
# The neighbours of at most this many images are looked up.
SAMPLED_ROWS = 1000


def _could_identify(codes: Cells) -> bool:
    """Tell whether a column has many values, some of which recur."""
    named = list(filter(None, codes))
    return MIN_CODES <= len(set(named)) < len(named) and not is_category(codes)


def _share_diagnoses(codes: Cells, labels: np.ndarray, groups: np.ndarray) -> bool:
    """Tell whether the groups that have one code nearly always have one label."""
    from scipy.stats import binom

    once = {(code, groups[row]): row for row, code in enumerate(codes) if code}
    # A column of finer diagnoses would pass too, but one of its values covers much of the set.
    if max(Counter(code for code, _ in once).values()) > CATEGORY_SHARE * len(once):
        return False
    labels = labels[list(once.values())]
    later, first = first_with_same([code for code, _ in once])
    same, counts = (labels[later] == labels[first])[later != first], np.bincount(labels)
    chance = counts @ (counts - 1) / (len(labels) * (len(labels) - 1))
    return bool(
        binom.sf(same.sum() - 1, len(same), chance) < ONE_DIAGNOSIS
        and same.mean() >= chance + MIN_AGREEMENT * (1 - chance)
    )


def likeliest_identifier(
    columns: Iterable[tuple[str, Cells]],
    values: np.ndarray,
    classes: Sequence[str],
    groups: np.ndarray,
) -> tuple[str, Cells] | None:
    """Return the column whose values best mark look-alike images, if any clearly does.

    Parameters
    ----------
    columns : iterable of (str, sequence of str)
        Each column's name, and each image's code in it.
    values : ndarray, (n, features)
    classes : sequence of str
    groups : ndarray of int, (n,)
        The groups that are known already. Likeness within one of them is no evidence.
    """
    from sklearn.metrics.pairwise import euclidean_distances

    columns = [(name, codes) for name, codes in columns if _could_identify(codes)]
    # Features in whole numbers may be among the `columns` too, and would agree with themselves.
    values = values[:, (values % 1 > 0).any(axis=0)]
    measured = np.isfinite(values).sum(axis=1) > values.shape[1] / 2
    if not columns or len(set(groups[measured])) < MIN_CODES:
        return None
    rows = np.random.default_rng(0).permutation(np.flatnonzero(measured))[:SAMPLED_ROWS]
    scaled = Scaling.fit(values).apply(values).astype(np.float32)
    others = measured & (groups != groups[rows, None])
    nearest = np.where(others, euclidean_distances(scaled[rows], scaled), np.inf).argmin(axis=1)
    # Images of one class look alike anyway, so chance is a draw from the neighbour's class.
    labels = np.unique(classes, return_inverse=True)[1]
    others &= labels == labels[nearest, None]
    best, most = None, 0.0
    for name, codes in columns:
        code = joined(len(codes), [first_with_same(codes)])
        if not (found := (code[rows] == code[nearest]).sum()):
            continue
        chance = np.mean(code == code[rows, None], axis=1, where=others).sum()
        needed = max(min(TIMES_CHANCE * chance, (chance + len(rows)) / 2), MIN_SHARE * len(rows))
        p_value = pdtrc(found - 1, chance)
        if found - chance > most and (
            (p_value < VERY_ALIKE and found > needed and is_patient_sized(codes))
            or (p_value < ALIKE and _share_diagnoses(codes, labels, groups))
        ):
            best, most = (name, codes), found - chance
    return best
