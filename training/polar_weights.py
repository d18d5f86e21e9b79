"""The search behind the powers of `PolarParameters`, which the method's source leaves open."""

import itertools
from collections import defaultdict

import numpy as np

from gpuskin.lesion.parameters import BoundaryTerms, PolarParameters
from gpuskin.lesion.polar import boundary_terms, region_inside, splits, super_regions
from gpuskin.lesion.scores import score_mask

# The method was made for large lesions: those that cover this share of the picture.
LARGE_SHARE = 0.12
TRIED = BoundaryTerms(
    colour=(0.5, 1),
    texture=(0.5, 1),
    balance=(1, 1.5, 2),
    centring=(0, 0.5, 1, 2),
    pigment=(0, 0.5, 1, 2),
    length=(0, -0.5, -1),
)


def search(examples):
    """Return the mean Jaccard index of the large lesions for each set of powers, best first."""
    grid, scores = [BoundaryTerms(*one) for one in itertools.product(*TRIED)], defaultdict(list)
    for prepared, truth in examples:
        if truth.mean() < LARGE_SHARE:
            continue
        regions = super_regions(prepared, PolarParameters())
        choices = splits(regions)
        terms = np.array([boundary_terms(regions, split) for split in choices])
        chosen = {powers: np.power(terms, powers).prod(axis=1).argmax() for powers in grid}
        jaccards = {
            index: score_mask(region_inside(regions, choices[index], prepared.field), truth).jaccard
            for index in set(chosen.values())
        }
        for powers, index in chosen.items():
            scores[powers].append(jaccards[index])
    means = {powers: float(np.mean(found)) for powers, found in scores.items()}
    return dict(sorted(means.items(), key=lambda item: -item[1]))
