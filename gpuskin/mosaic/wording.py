"""Saying what sets a cluster apart from the other cells: by features, and in plain words."""

import re

import numpy as np

from gpuskin.mosaic.descriptors import NAMES
from gpuskin.ops.texture.gabor import WAVELENGTHS

DISTINGUISHING_FEATURES, TRAITS_SAID = 4, 3
# A trait is named if it lies this many SDs from the mean of all cells.
NOTABLE = 0.35
# Descriptors, by a pattern; and the words for more and for less of them, where there are any.
TRAITS = (
    ("moment_mean", "bright", "dark"),
    ("moment_variance / mean²", "high contrast", "even"),
    ("moment_skewness", "bright detail on a dark ground", "dark holes in a bright mesh"),
    ("spectrum_slope", "fine-grained", "coarse"),
    (r"gabor_\d+_anisotropy", "fibres or streaks", "no main direction"),
    (r"gabor_\d+_bright_blobs", "round bright spots of about {size} µm", None),
    (r"gabor_\d+_dark_blobs", "round dark spots of about {size} µm", None),
)


def distinguishing_features(profile: np.ndarray) -> dict[str, float]:
    """Return the strongest of a cluster's mean standard scores, ``(names,)``, by name."""
    # Neighbouring rings and scales say the same thing, so each kind of feature is named once.
    kinds: dict[str, int] = {}
    for index in np.argsort(-np.abs(profile), kind="stable").tolist():
        kinds.setdefault(re.sub("_[0-9]+| /.*", "", NAMES[index]), index)
    strongest = list(kinds.values())[:DISTINGUISHING_FEATURES]
    return {NAMES[index]: float(profile[index]) for index in strongest}


def in_words(profile: np.ndarray, pixel_size: float) -> str:
    """Describe a cluster's mean standard scores, ``(names,)``, by their strongest traits."""
    strengths = {}
    for pattern, more, less in TRAITS:
        scores = profile[[bool(re.fullmatch(pattern, name)) for name in NAMES]]
        if less is None:  # A filter answers most to a spot that is half its wavelength wide.
            size = f"{WAVELENGTHS[scores.argmax()] / 2 * pixel_size:.2g}"
            strengths[more.format(size=size)] = scores.max()
        else:
            strengths[more if scores.mean() > 0 else less] = abs(scores.mean())
    notable = [words for words in strengths if strengths[words] >= NOTABLE]
    notable.sort(key=lambda words: -strengths[words])
    return "; ".join(notable[:TRAITS_SAID]) or "close to the average"
