"""Scoring a junction against an expert's, and two experts against each other."""

import numpy as np

from gpuskin.rcm.labels.sparse_truth import MarkedTruth, SliceLabels
from gpuskin.rcm.labels.truth import Truth
from gpuskin.rcm.measures.skin import Measures
from gpuskin.rcm.result import DEJResult, Layer

AnyTruth = Truth | MarkedTruth | SliceLabels
# A slice counts as junction when between these percentages of it are dermis.
JUNCTION_PERCENTILES = (5, 95)


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _distance(name: str, found: np.ndarray, true: np.ndarray) -> Measures:
    distance = np.abs(found - true)
    distance = distance[np.isfinite(distance)].astype(np.float64)
    return {
        f"{name}mean_error_um": float(distance.mean()) if distance.size else None,
        f"{name}sd_error_um": float(distance.std()) if distance.size else None,
    }


def _confusion(true: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Count voxels by their `Layer` in `true` (rows) and `found` (columns)."""
    size = len(Layer)
    planes = zip(true, found, strict=True)
    counts = sum(np.bincount((a * size + b).ravel(), minlength=size**2) for a, b in planes)
    return np.reshape(counts, (size, size))


def evaluate_dej(found: DEJResult | Truth, truth: Truth, slices: int, z_step: float) -> Measures:
    """Score boundaries against the truth, where both give one. That leaves out wrinkles.

    Parameters
    ----------
    found : DEJResult or Truth
    truth : Truth
    slices : int
        In the stack.
    z_step : float
        µm.

    Returns
    -------
    dict
        ``mean_error_um`` and ``sd_error_um``, of the vertical distance between the junctions, and
        the same with ``epidermis_`` and ``dermis_`` before them; ``bias_um``, positive if `found`
        is too deep; ``answered``, the share of the true junction within the stack that was found;
        ``epidermis_misclassified`` and ``dermis_misclassified``, the share of each that was given
        the other's label; and ``misclassified``, the share of both on the wrong side of the
        junction, with no transition zone to abstain in. What cannot be measured is None.
    """
    true_labels = truth.labels(slices, z_step)
    zoned, cut = (
        _confusion(true_labels, surfaces.labels(slices, z_step))[:, Layer.EPIDERMIS :]
        for surfaces in (
            Truth(found.dej, found.epidermis, found.dermis),
            Truth(found.dej, found.dej, found.dej),
        )
    )
    epidermis, dermis = zoned[Layer.EPIDERMIS], zoned[Layer.DERMIS]
    wrong = cut[Layer.EPIDERMIS, -1] + cut[Layer.DERMIS, 0]
    error = found.dej - truth.dej
    within = (truth.dej >= 0) & (truth.dej <= (slices - 1) * z_step)
    return {
        **_distance("", found.dej, truth.dej),
        **_distance("epidermis_", found.epidermis, truth.epidermis),
        **_distance("dermis_", found.dermis, truth.dermis),
        "bias_um": _share(np.nansum(error, dtype=np.float64), np.isfinite(error).sum()),
        "answered": _share(np.isfinite(error[within]).sum(), within.sum()),
        "epidermis_misclassified": _share(epidermis[-1], epidermis.sum()),
        "dermis_misclassified": _share(dermis[0], dermis.sum()),
        "misclassified": _share(wrong, epidermis.sum() + dermis.sum()),
    }


def evaluate_sparse(
    dej: np.ndarray, truth: MarkedTruth | SliceLabels, shifts: np.ndarray, z_step: float
) -> Measures:
    """Score a junction against marks, or against one label for each slice.

    Parameters
    ----------
    dej : ndarray, (y, x)
        µm below the first slice; NaN where unknown.
    truth : MarkedTruth or SliceLabels
    shifts : ndarray, (z, 2)
        As in `DEJResult`.
    z_step : float
        µm.

    Returns
    -------
    dict
        ``mean_error_um``, ``sd_error_um``, ``bias_um`` and ``answered``, as from `evaluate_dej`:
        at the marks, or between the surface's middle and that of the junction's slices. Slice
        labels also give ``epidermis_mean_error_um`` and ``dermis_mean_error_um``, at the top and
        bottom of those slices, and ``slices_misclassified``; the stratum corneum counts as
        epidermis. What cannot be measured is None.
    """
    errors = truth.errors(dej, shifts, z_step)
    answered = np.isfinite(errors)
    scores = _distance("", errors, np.zeros(1)) | {
        "bias_um": _share(errors[answered].sum(), answered.sum()),
        "answered": float(answered.mean()),
    }
    if isinstance(truth, MarkedTruth) or not answered.any():
        return scores
    found = np.nanpercentile(dej, JUNCTION_PERCENTILES)
    top, bottom = np.abs(found - truth.junction_range(z_step)).tolist()
    strata = "epidermis", "junction", "dermis"
    wrong = [
        strata[np.searchsorted(found, index * z_step)] != stratum.replace("corneum", "epidermis")
        for index, stratum in truth.strata.items()
    ]
    return scores | {
        "sd_error_um": None,
        "epidermis_mean_error_um": top,
        "dermis_mean_error_um": bottom,
        "slices_misclassified": float(np.mean(wrong)),
    }


def agreement(first: Truth, second: Truth, slices: int, z_step: float) -> Measures:
    """Compare two experts, where both give an answer.

    Returns
    -------
    dict
        ``mean_distance_um`` and ``sd_distance_um`` between their junctions; the ``correlation`` of
        their depths; and, over the voxels that both labelled, the share with ``same_label`` and
        Cohen's ``kappa``. What cannot be measured is None.
    """
    both = np.isfinite(first.dej + second.dej)
    depths = first.dej[both], second.dej[both]
    varied = both.sum() > 1 and all(np.ptp(values) > 0 for values in depths)
    counts = _confusion(first.labels(slices, z_step), second.labels(slices, z_step))[1:, 1:]
    chance = (counts.sum(axis=0) / max(counts.sum(), 1)) @ counts.sum(axis=1)
    mean, sd = _distance("", first.dej, second.dej).values()
    return {
        "mean_distance_um": mean,
        "sd_distance_um": sd,
        "correlation": float(np.corrcoef(*depths)[0, 1]) if varied else None,
        "same_label": _share(counts.trace(), counts.sum()),
        "kappa": _share(counts.trace() - chance, counts.sum() - chance),
    }
