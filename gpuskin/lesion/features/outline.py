"""The outline's asymmetry, border and diameter, from a contour between the pixels."""

import numpy as np

from gpuskin.backend import backend_of, to_host
from gpuskin.lesion.features.scale import WORKING_SIDE
from gpuskin.lesion.features.statistics import Features, named
from gpuskin.lesion.features.view import View, bounded_cover, turned


def contours_of(view: View) -> list[np.ndarray]:
    """Return the closed borders, each ``(n, 2)``, along the major and minor axis."""
    from skimage.measure import find_contours

    borders = find_contours(np.pad(to_host(view.cover), 1), 0.5)
    return [(border - 1 - view.centre) @ view.axes.T for border in borders]


def outline_features(contours: list[np.ndarray], view: View, mm_a_pixel: float | None) -> Features:
    """Measure the outline. `mm_a_pixel` is the size of a working pixel, if it is known."""
    from scipy.spatial import ConvexHull
    from scipy.spatial.distance import pdist

    perimeter = sum(np.hypot(*np.diff(border, axis=0).T).sum() for border in contours)
    # A hole runs the other way round, and so counts against the area.
    area = abs(sum(u[:-1] @ v[1:] - u[1:] @ v[:-1] for u, v in map(np.transpose, contours))) / 2
    points = np.concatenate(contours)
    hull = ConvexHull(points)
    diameter = pdist(points[hull.vertices]).max()
    radius = np.hypot(*(points / view.sds).T)
    features = {
        "irregularity": perimeter**2 / (4 * np.pi * area),
        "solidity": area / hull.volume,
        "convexity": hull.area / perimeter,
        "border_variation": radius.std() / radius.mean(),
        "aspect_ratio": view.sds[1] / view.sds[0],
        "diameter_relative": diameter / WORKING_SIDE,
        "area_relative": area / WORKING_SIDE**2,
    }
    if mm_a_pixel is not None:
        features |= {"diameter_mm": diameter * mm_a_pixel, "area_mm2": area * mm_a_pixel**2}
    return features


def asymmetry_features(contours: list[np.ndarray], view: View) -> Features:
    """Fold the lesion over each axis, and compare its shape and colour with itself."""
    xp = backend_of(view.cover).xp
    reach = np.abs(np.concatenate(contours)).max(axis=0) + 1
    planes = turned(view, xp.concatenate([bounded_cover(view)[None], view.lab]), -reach, reach)
    cover, lab = planes[0], planes[1:]
    folds = []
    for axis in (-2, -1):
        mirrored = xp.flip(cover, axis)
        both = cover * mirrored + 1e-9
        change = (xp.abs(lab - xp.flip(lab, axis)) * both).sum(axis=(1, 2)) / both.sum()
        apart = xp.abs(cover - mirrored).sum() / (2 * cover.sum() + 1e-9)
        folds.append(xp.concatenate([apart[None], change]))
    return named(xp.stack(folds), ["asymmetry"], ["major", "minor"], ["shape", "l", "a", "b"])
