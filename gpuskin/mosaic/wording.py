"""Saying what sets a cluster apart from the other cells: by features, and in plain words."""

import re

import numpy as np

from gpuskin.mosaic.descriptors import NAMES
from gpuskin.mosaic.model import TextureModel
from gpuskin.ops.texture.gabor import WAVELENGTHS

DISTINGUISHING_FEATURES, TRAITS_SAID = 4, 3
# A trait is named if it lies this many SDs from the mean of all cells.
NOTABLE = 0.35
# Detail is called bright or dark only past this polarity. Noise has 0, and would otherwise be
# called dark wherever the other cells hold bright fibres.
MIN_POLARITY = 0.1
# Descriptors, by a pattern, and the words for more and for less of them.
TRAITS = (
    ("moment_mean", "bright", "dark"),
    ("moment_variance / mean²", "high contrast", "even"),
    ("spectrum_slope", "fine-grained", "coarse"),
    (r"gabor_\d+_anisotropy", "fibres or streaks", "no main direction"),
)
POLAR_TRAITS = (
    (1, "bright", "bright detail on a dark ground"),
    (-1, "dark", "dark holes in a bright mesh"),
)


def distinguishing_features(profile: np.ndarray) -> dict[str, float]:
    """Return the strongest of a cluster's mean standard scores, ``(names,)``, by name."""
    # Neighbouring rings and scales say the same thing, so each kind of feature is named once.
    kinds: dict[str, int] = {}
    for index in np.argsort(-np.abs(profile), kind="stable").tolist():
        kinds.setdefault(re.sub("_[0-9]+| /.*", "", NAMES[index]), index)
    strongest = list(kinds.values())[:DISTINGUISHING_FEATURES]
    return {NAMES[index]: float(profile[index]) for index in strongest}


def _matching(values: np.ndarray, pattern: str) -> np.ndarray:
    return values[[bool(re.fullmatch(pattern, name)) for name in NAMES]]


def in_words(profile: np.ndarray, model: TextureModel) -> str:
    """Describe one of a model's `profiles` by its strongest traits."""
    strengths = {}
    for pattern, more, less in TRAITS:
        score = _matching(profile, pattern).mean()
        strengths[more if score > 0 else less] = abs(score)
    polarity = _matching(model.scaling.means + profile * model.scaling.sds, ".*polarity")
    for sign, shade, words in POLAR_TRAITS:
        if (shown := sign * polarity > MIN_POLARITY).any():
            strengths[words] = sign * profile[NAMES.index("moment_skewness")]
            spots = _matching(profile, f".*{shade}_blobs") * shown
            # A filter answers most to a spot that is half its wavelength wide.
            size = WAVELENGTHS[spots.argmax()] / 2 * model.pixel_size
            strengths[f"round {shade} spots of about {size:.0f} µm"] = spots.max()
    notable = [words for words in strengths if strengths[words] >= NOTABLE]
    notable.sort(key=lambda words: -strengths[words])
    return "; ".join(notable[:TRAITS_SAID]) or "close to the average"
