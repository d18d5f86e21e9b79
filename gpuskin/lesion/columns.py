"""The columns of a table of features: their families, and which of them serve for what."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from gpuskin.learn.groups import identical_rows, similar_rows
from gpuskin.lesion.features.checks import COLOUR, SKIN_REDNESS
from gpuskin.lesion.features.colour import CHANNELS
from gpuskin.lesion.features.measure import NORMALISED

OWN_MASK, MASK_QUALITY = "check_own_mask", "check_mask_quality"
CHECKS = (COLOUR, SKIN_REDNESS, OWN_MASK, MASK_QUALITY)
EMBEDDING = re.compile(r"embedding_(?P<digest>[0-9a-f]{8})_[a-z]+_\d+")
NETWORK = "pretrained network's view"
EXPOSED = (
    "the model's answers change with exposure and white balance; measure the training photographs"
    " again, and train on those features"
)
_CHANNEL = f"({'|'.join(CHANNELS)})_"
# Each family's name, and how its features' names begin. The patterns for colour and skin are
# narrow, so that a user's ``skin_type`` or ``red_hair`` matches none.
FAMILIES = {
    "asymmetry": "asymmetry_|quadrant_fill_|aspect_ratio$",
    "border": "irregularity$|solidity$|convexity$|border_",
    "size": "diameter_|area_",
    "surrounding skin": f"skin_({_CHANNEL}|band_)",
    "contrast with the skin": f"contrast_{_CHANNEL}",
    "colour": (
        f"colour_({_CHANNEL}|share_|correlation_|variegation$|count$)"
        "|(red|green|blue)_(mean|sd)$|blotch_|cluster_count$"
    ),
    "texture": "band_|structure_|glcm_|db4_|pca_|lbp_",
    "surface relief": "depth_",
}
# For some families, one feature that a clinician would recognise, and words for low and high.
HEADLINES = {
    "asymmetry": ("asymmetry_major_shape", "more symmetric", "less symmetric"),
    "border": ("irregularity", "smoother", "more irregular"),
    "size": ("diameter_relative", "smaller in the frame", "larger in the frame"),
    "contrast with the skin": ("contrast_l_p50", "darker", "paler"),
    "colour": ("colour_variegation", "more even", "more varied"),
    "texture": ("band_2_l_size", "smoother", "more mottled"),
    "surface relief": ("depth_roughness_ratio", "smoother", "rougher"),
}
# The features that hardly change when a photograph is mirrored, turned, resized or compressed.
STABLE = re.compile(
    f"colour_({_CHANNEL}|correlation_|variegation$)|contrast_{_CHANNEL}|skin_{_CHANNEL}sd$"
    "|(skin_)?band_3_|structure_coarse_|blotch_"
)
# With fewer of them, unrelated lesions come as close as copies do.
MIN_STABLE = 100


def family_of(name: str) -> str | None:
    """Return the family of one of gpuskin's features, or None for a user's own column."""
    if EMBEDDING.fullmatch(name):
        return NETWORK
    plain = name.removeprefix(NORMALISED)
    return next((family for family, start in FAMILIES.items() if re.match(start, plain)), None)


def by_family(names: Iterable[str]) -> dict[str, list[str]]:
    """Group `names`. A user's own column is a family, with its levels such as ``sex=f``."""
    families = defaultdict(list)
    for name in names:
        families[family_of(name) or name.partition("=")[0]].append(name)
    return dict(families)


def predictors(values: np.ndarray, names: Sequence[str]) -> list[int]:
    """Return the columns of ``(n, len(names))`` that a new model is fitted on.

    The checks are left out, and so is a raw feature if every row has its normalised version.
    """
    whole = {
        name for name, gaps in zip(names, np.isnan(values).any(axis=0), strict=True) if not gaps
    }
    return [
        index
        for index, name in enumerate(names)
        if name not in CHECKS and not (NORMALISED + name in whole and family_of(name))
    ]


def depends_on_exposure(names: Iterable[str]) -> bool:
    """Tell whether any of `names` is a feature of colour or texture as shot."""
    lit = {"surrounding skin", "contrast with the skin", "colour", "texture"}
    return any(family_of(name) in lit and not name.startswith(NORMALISED) for name in names)


def embedding_digests(names: Iterable[str]) -> set[str]:
    """Return the digests of the networks whose features are among `names`."""
    return {found["digest"] for name in names if (found := EMBEDDING.fullmatch(name))}


def stable_columns(names: Sequence[str]) -> list[int]:
    """Return the columns by which copies are recognised, or none if there are too few."""
    for prefix in (NORMALISED, ""):  # Release 0.1.0 had no normalised features.
        stable = [
            index
            for index, name in enumerate(names)
            if name.startswith(prefix) and STABLE.match(name, len(prefix))
        ]
        if len(stable) >= MIN_STABLE:
            return stable
    return []


def copies(values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return the pairs of rows of ``(n, len(names))`` that show one photograph, ``(2, pairs)``."""
    same, stable = identical_rows(values), stable_columns(names)
    return np.hstack([same, similar_rows(values[:, stable])]) if stable else same
