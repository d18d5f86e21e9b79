"""A study's effect: each group against a reference, by SciPy's t tests on the subjects' means.

Scans of one subject are not independent, so they are averaged before anything is tested.
"""

import functools
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal

import numpy as np
from scipy import stats

from gpuskin.errors import DesignError, listed

Test = Literal["paired", "Welch"]
CONFIDENCE = 0.95
# Values that differ by less than this share of their size differ only by rounding.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Scans:
    """A study's rows. Each has the index of its subject, group and visit.

    Attributes
    ----------
    places : ndarray of int, (rows, 3)
    values : ndarray, (rows, measures)
        NaN where a measure is missing.
    measures, subjects, groups, visits : sequence of str
        The first group is the reference. The first visit is the baseline, if there are several.
    """

    places: np.ndarray
    values: np.ndarray
    measures: Sequence[str]
    subjects: Sequence[str]
    groups: Sequence[str]
    visits: Sequence[str]

    def _sums(self, values: np.ndarray) -> np.ndarray:
        shape = len(self.subjects), len(self.groups), len(self.visits), *values.shape[1:]
        sums = np.zeros(shape)
        np.add.at(sums, tuple(self.places.T), values)
        return sums

    def counts(self) -> np.ndarray:
        """Return the number of rows, ``(subjects, groups, visits)``."""
        return self._sums(np.ones(len(self.places))).astype(int)

    def means(self) -> np.ndarray:
        """Return the repeats' means, ``(subjects, groups, visits, measures)``; NaN if none."""
        counts = self._sums(np.isfinite(self.values))
        return self._sums(np.nan_to_num(self.values)) / np.where(counts, counts, np.nan)

    def outcomes(self) -> tuple[Sequence[str], np.ndarray]:
        """Return the visits that are tested, and their `means` less any baseline's."""
        means = self.means()
        if len(self.visits) == 1:
            return self.visits, means
        return self.visits[1:], means[:, :, 1:] - means[:, :, :1]


@dataclass(frozen=True)
class Effect:
    """One group minus the reference, in one measure at one visit.

    `subjects` counts the pairs, or both groups' subjects. The interval and `p` are NaN if there
    are too few, or if they all give the same.
    """

    measure: str
    group: str
    visit: str
    test: Test
    subjects: int
    group_mean: float = math.nan
    reference_mean: float = math.nan
    difference: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    p_holm: float = math.nan


def choose_tests(scans: Scans) -> dict[str, Test]:
    """Return the test for each group but the reference.

    Raises
    ------
    DesignError
        If a group shares some subjects with the reference, but fewer than half of both groups'.
    """
    reference, *others = scans.counts().sum(axis=2).T > 0
    tests: dict[str, Test] = {}
    for name, members in zip(scans.groups[1:], others, strict=True):
        both, either = (members & reference).sum(), (members | reference).sum()
        if 0 < 2 * both < either:
            shared = list(compress(scans.subjects, members & reference))
            raise DesignError(
                f"{both} of {either} subjects ({listed(shared)}) are in both {name} and "
                f"{scans.groups[0]}: too few for a paired test, and too many for an unpaired one"
            )
        tests[name] = "paired" if both else "Welch"
    return tests


def compare_groups(scans: Scans) -> list[Effect]:
    """Return an effect for each measure, group and visit, with Holm's correction over them all.

    Raises
    ------
    DesignError
        If the tests do not fit the design, or none has enough subjects.
    """
    tests, (visits, outcomes) = choose_tests(scans), scans.outcomes()
    effects = [
        _effect(Effect(measure, group, visit, test, 0), outcomes[:, g, v, m], outcomes[:, 0, v, m])
        for m, measure in enumerate(scans.measures)
        for g, (group, test) in enumerate(tests.items(), 1)
        for v, visit in enumerate(visits)
    ]
    if all(math.isnan(effect.p) for effect in effects):
        needs = "a test needs two subjects in each group, whose values are not all the same"
        if len(scans.visits) > 1:
            needs += f", and who are in that group both at {scans.visits[0]} and at a later visit"
        raise DesignError(needs)
    corrected = holm(np.array([effect.p for effect in effects])).tolist()
    return [replace(one, p_holm=p) for one, p in zip(effects, corrected, strict=True)]


def _tested_values(test: Test, group: np.ndarray, reference: np.ndarray) -> list[np.ndarray]:
    """Return the subjects' values of a `group` and the `reference` that a `test` can use."""
    both = np.isfinite(group + reference)
    return [side[both if test == "paired" else np.isfinite(side)] for side in (group, reference)]


def _effect(effect: Effect, group: np.ndarray, reference: np.ndarray) -> Effect:
    paired = effect.test == "paired"
    group, reference = _tested_values(effect.test, group, reference)
    effect = replace(effect, subjects=len(group) + (0 if paired else len(reference)))
    if min(len(group), len(reference)) < 2:
        return effect
    means = float(group.mean()), float(reference.mean())
    effect = replace(
        effect, group_mean=means[0], reference_mean=means[1], difference=means[0] - means[1]
    )
    spread = np.ptp(group - reference) if paired else max(np.ptp(group), np.ptp(reference))
    if spread <= ROUNDING * max(np.abs(group).max(), np.abs(reference).max()):
        return effect
    with warnings.catch_warnings():
        # SciPy warns if one group's values are all alike, though the other's give it a variance.
        warnings.simplefilter("ignore", RuntimeWarning)
        test = stats.ttest_rel if paired else functools.partial(stats.ttest_ind, equal_var=False)
        found = test(group, reference)
    low, high = found.confidence_interval(CONFIDENCE)
    return replace(effect, low=float(low), high=float(high), p=float(found.pvalue))


def holm(p: np.ndarray) -> np.ndarray:
    """Return Holm's correction of `p` for the number of tests. NaN is no test."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    corrected = np.full(len(p), np.nan)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)


@dataclass(frozen=True)
class Repeatability:
    """How well a measure repeats. A set is the scans of one subject, group and visit.

    `repeat_sd` is the pooled SD within a set. `icc` is the intraclass correlation of one scan,
    ICC(1,1), from a one-way analysis of variance over the sets. Both are NaN without repeats.
    """

    measure: str
    sets: int
    scans: int
    repeat_sd: float = math.nan
    icc: float = math.nan


def repeatability(scans: Scans) -> list[Repeatability]:
    """Return each measure's repeatability."""
    sets = np.unique(scans.places, axis=0, return_inverse=True)[1].ravel()
    order, found = np.argsort(sets, kind="stable"), []
    for measure, values in zip(scans.measures, scans.values[order].T, strict=True):
        known = np.isfinite(values)
        sizes = np.unique(sets[order][known], return_counts=True)[1]
        samples, total = np.split(values[known], np.cumsum(sizes)[:-1]), int(known.sum())
        one = Repeatability(measure, len(sizes), total)
        if total > len(sizes):
            squares = sum(len(sample) * sample.var() for sample in samples)
            one = replace(one, repeat_sd=math.sqrt(squares / (total - len(sizes))))
        if len(sizes) > 1 and one.repeat_sd > ROUNDING * np.abs(values[known]).max():
            ratio = stats.f_oneway(*samples).statistic
            size = (total - (sizes**2).sum() / total) / (len(sizes) - 1)
            one = replace(one, icc=float((ratio - 1) / (ratio + size - 1)))
        found.append(one)
    return found
