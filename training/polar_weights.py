"""The search behind the constants of `gpuskin.lesion.polar`, which its source leaves open."""

import itertools
from collections import defaultdict

import numpy as np

from gpuskin.lesion.polar import boundary_terms, region_inside, splits, super_regions
from gpuskin.lesion.scores import score_mask

RADIUS_WEIGHTS = (15, 40)
# Of colour, texture, balance and centring.
EXPONENTS = list(itertools.product([1], (0, 0.5, 1, 2), (0.5, 0.75, 1, 1.5), (0, 0.5, 1, 2)))


def search(examples):
    """Return the mean Jaccard for each radius weight and set of exponents, best first."""
    scores = defaultdict(list)
    for (prepared, truth), radius in itertools.product(examples, RADIUS_WEIGHTS):
        regions = super_regions(prepared, radius)
        choices = splits(regions)
        terms = np.array([boundary_terms(regions, split) for split in choices])
        chosen = {powers: np.power(terms, powers).prod(axis=1).argmax() for powers in EXPONENTS}
        jaccards = {
            index: score_mask(region_inside(regions, choices[index], prepared.field), truth).jaccard
            for index in set(chosen.values())
        }
        for powers, index in chosen.items():
            scores[radius, powers].append(jaccards[index])
    means = {weights: float(np.mean(found)) for weights, found in scores.items()}
    return dict(sorted(means.items(), key=lambda item: -item[1]))
