"""The true measures of simulated skin.

They are the oracle for `gpuskin.rcm`, so they share no code with it: the skin's bend is known and
not fitted, areas are summed over triangles, and peaks are found by morphological reconstruction.
"""

import numpy as np
from scipy import ndimage

LEAST_PROMINENCE_UM = 5.0
SAMPLE_UM = 2.0


def true_measures(
    dej: np.ndarray,
    surface: np.ndarray,
    corneum: np.ndarray,
    bend: np.ndarray,
    visible: np.ndarray,
    pixel_size: float,
) -> dict[str, float | None]:
    """Return each measure of ``rcm dej``, over the `visible` part of the field.

    The maps are ``(y, x)`` in µm, and finite. `bend` is what a tilt and a dome add to every layer.
    """
    if not visible.any():
        return {"coverage": 0.0}
    depths = dej[visible].astype(np.float64)
    positions = np.argwhere(visible) * pixel_size
    gradient = np.linalg.lstsq(positions - positions.mean(axis=0), surface[visible])[0]
    tilt = np.arctan(np.linalg.norm(gradient))
    thickness = (depths - surface[visible]) * np.cos(tilt)
    height = (bend - dej).astype(np.float64)
    step = max(int(SAMPLE_UM / pixel_size), 1)
    coarse = height[::step, ::step], visible[::step, ::step], step * pixel_size
    heights, diameters = _papillae(*coarse)
    measures = {
        "coverage": visible.mean(),
        "dej_mean_um": depths.mean(),
        "dej_sd_um": depths.std(),
        "mosaic_depth_um": np.median(depths),
        "corneum_um": (corneum - surface)[visible].mean() * np.cos(tilt),
        "epidermal_thickness_um": thickness.mean(),
        "viable_epidermis_um": (dej - corneum)[visible].mean() * np.cos(tilt),
        "thickness_min_um": np.percentile(thickness, 5),
        "thickness_max_um": np.percentile(thickness, 95),
        "relief_um": np.ptp(np.percentile(height[visible], (5, 95))),
        "undulation": _area_ratio(*coarse),
        "tilt_deg": np.degrees(tilt),
        "papillae_per_mm2": len(heights) / (visible.sum() * (pixel_size / 1000) ** 2),
        "papilla_height_um": np.median(heights) if heights else None,
        "papilla_diameter_um": np.median(diameters) if diameters else None,
    }
    return {name: None if value is None else float(value) for name, value in measures.items()}


def _area_ratio(height: np.ndarray, visible: np.ndarray, spacing: float) -> float:
    """Return the area of a mesh of triangles over the flat area that it covers."""
    down, across = np.diff(height, axis=0) / spacing, np.diff(height, axis=1) / spacing
    upper = np.sqrt(1 + down[:, :-1] ** 2 + across[:-1] ** 2)
    lower = np.sqrt(1 + down[:, 1:] ** 2 + across[1:] ** 2)
    return float(np.mean((upper + lower)[visible[:-1, :-1] & visible[1:, 1:]]) / 2)


def _papillae(
    height: np.ndarray, visible: np.ndarray, spacing: float
) -> tuple[list[float], list[float]]:
    """Return the height and the diameter of each papilla whose summit is in view."""
    from skimage.morphology import h_maxima
    from skimage.segmentation import find_boundaries, watershed

    peaks, count = ndimage.label(h_maxima(height, LEAST_PROMINENCE_UM), np.ones((3, 3)))
    territories = watershed(-height, peaks)
    ridges = find_boundaries(territories) & visible
    heights, diameters = [], []
    inner = np.pad(np.ones(np.subtract(height.shape, 2), bool), 1)
    for peak in range(1, count + 1):
        summit, own = tuple(np.argwhere(peaks == peak)[0]), territories == peak
        # A slope that rises to the field's edge has its summit outside.
        if visible[summit] and inner[summit]:
            foot = np.median(height[own & ridges]) if (own & ridges).any() else height[own].min()
            heights.append(height[summit] - foot)
            cap = own & (height >= height[summit] - heights[-1] / 2)
            outline = np.argwhere(find_boundaries(cap, mode="thick"))
            cut = cap.sum() > cap[1:-1, 1:-1].sum() and len(outline)
            radius = np.linalg.norm(outline - summit, axis=1).mean() if cut else 0
            diameters.append(2 * spacing * max(radius, np.sqrt(cap.sum() / np.pi)))
    return heights, diameters
