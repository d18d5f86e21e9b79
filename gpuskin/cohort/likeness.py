"""Recognising a column of patients by the photographs, where its header does not tell.

A model flatters itself on a patient's images because they look alike. So a column is taken for an
identifier if an image's nearest neighbour has the same value in it far more often than by chance.
Ages and sites go with the features too, but much less closely.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import pdtrc

from gpuskin.cohort.identifiers import MIN_CODES, Cells, is_category, is_patient_sized
from gpuskin.learn.groups import first_with_same, joined
from gpuskin.learn.scaling import Scaling

# Neighbours must agree this many times as often as by chance or, with very few patients, halfway
# from chance to always.
TIMES_CHANCE = 5
# They must also agree for this share of the images, as a finely graded size does for a few.
MIN_SHARE = 0.1
SIGNIFICANCE = 1e-6
# The neighbours of at most this many images are looked up.
SAMPLED_ROWS = 1000


def _could_identify(codes: Cells) -> bool:
    """Tell whether a column has many values, each for a few images."""
    named = list(filter(None, codes))
    return (
        MIN_CODES <= len(set(named)) < len(named)
        and is_patient_sized(codes)
        and not is_category(codes)
    )


def likeliest_identifier(
    columns: Mapping[str, Cells], values: np.ndarray, classes: Sequence[str], groups: np.ndarray
) -> str | None:
    """Return the column whose values best mark look-alike images, if any clearly does.

    Parameters
    ----------
    columns : mapping of str to sequence of str
        Each image's code in each column.
    values : ndarray, (n, features)
    classes : sequence of str
    groups : ndarray of int, (n,)
        The groups that are known already. Likeness within one of them is no evidence.
    """
    from sklearn.metrics.pairwise import euclidean_distances

    columns = {name: codes for name, codes in columns.items() if _could_identify(codes)}
    measured = np.isfinite(values).mean(axis=1) > 1 / 2
    if not columns or len(set(groups[measured])) < MIN_CODES:
        return None
    rows = np.random.default_rng(0).permutation(np.flatnonzero(measured))[:SAMPLED_ROWS]
    scaled = Scaling.fit(values).apply(values).astype(np.float32)
    others = measured & (groups != groups[rows, None])
    nearest = np.where(others, euclidean_distances(scaled[rows], scaled), np.inf).argmin(axis=1)
    # Images of one class look alike anyway, so chance is a draw from the neighbour's class.
    labels = np.unique(classes, return_inverse=True)[1]
    others &= labels == labels[nearest, None]
    surplus = {}
    for name, codes in columns.items():
        code = joined(len(codes), [first_with_same(codes)])
        found = (code[rows] == code[nearest]).sum()
        chance = np.mean(code == code[rows, None], axis=1, where=others).sum()
        needed = min(TIMES_CHANCE * chance, (chance + len(rows)) / 2)
        if found > max(needed, MIN_SHARE * len(rows)) and pdtrc(found - 1, chance) < SIGNIFICANCE:
            surplus[name] = found - chance
    return max(surplus, key=surplus.__getitem__, default=None)
