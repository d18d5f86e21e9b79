"""What a skin study reports of a stack, from the maps of its layers. On the host."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuskin.rcm.maps import pool_known, quadratic_fit
from gpuskin.rcm.measures.papillae import LEAST_PROMINENCE_UM, PAPILLA, find_papillae
from gpuskin.rcm.tissue.profiles import TILE_UM

Measures = dict[str, float | None]

DEPTHS = ("dej_mean_um", "dej_sd_um")
THICKNESSES = ("epidermal_thickness_um", "thickness_min_um", "thickness_max_um")
SHAPES = ("relief_um", "undulation")
PAPILLAE = ("papillae_per_mm2", "papilla_height_um", "papilla_diameter_um")
MEASURES = (
    "coverage",
    "thickness_coverage",
    "shape_coverage",
    *DEPTHS,
    "mosaic_depth_um",
    "corneum_um",
    *THICKNESSES,
    "viable_epidermis_um",
    *SHAPES,
    "tilt_deg",
    *PAPILLAE,
)
# The maps have no detail below a tile, so samples this far apart give the same figures.
SAMPLE_UM = TILE_UM / 4
# The junction's depths are alike over about a papilla's width (doi:10.1117/1.JBO.17.10.101511).
PAPILLA_WIDTH_UM = 70.0
# The skin's surface must be known over this share of the junction.
LEAST_SURFACE = 0.5
# Under this coverage, what is left of the junction is scraps that stand for nothing.
LEAST_COVERAGE = 0.3
# The shares of a junction that may lie outside the stack: at the papillae's tips, at the ridges,
# which are flatter, and in all. In simulated stacks that were cut short, each moved the measures
# that it guards by about 2 µm.
MOST_TIPS_LOST, MOST_RIDGES_LOST, MOST_LOST = 0.05, 0.1, 0.15


class Outside(NamedTuple):
    """The shares of a junction that lie above the first slice and below the last."""

    above: float = 0.0
    below: float = 0.0


@dataclass(frozen=True)
class Measurement:
    """The `MEASURES` by name, a `PAPILLA` for each papilla, and why any measure is None."""

    values: Measures
    papillae: np.ndarray
    gaps: tuple[str, ...]


def surface_measures(
    dej: np.ndarray,
    pixel_size: float,
    surface: np.ndarray | float | None = None,
    corneum: np.ndarray | None = None,
) -> Measures:
    """Measure a junction and the layers above it, over the pixels that have a depth.

    Parameters
    ----------
    dej, surface, corneum : ndarray, (y, x)
        The junction, the skin's surface and the lower edge of the stratum corneum, in µm below one
        level; NaN where unknown. `surface` may be one number: its mean depth.
    pixel_size : float
        µm.

    Returns
    -------
    dict
        The measures that docs/rcm.md defines. One that cannot be taken is None.

    Examples
    --------
    >>> y, x = np.mgrid[:300, :300]
    >>> dej = 70 + 10 * np.cos(y * np.pi / 50) + 10 * np.cos(x * np.pi / 50)
    >>> measures = surface_measures(dej, pixel_size=1, surface=0)
    >>> round(measures["epidermal_thickness_um"]), round(measures["papillae_per_mm2"])
    (70, 100)
    """
    return measure_skin(dej, pixel_size, surface, corneum).values


def measure_skin(
    dej: np.ndarray,
    pixel_size: float,
    surface: np.ndarray | float | None = None,
    corneum: np.ndarray | None = None,
    outside: Outside | None = None,
) -> Measurement:
    """Return the `surface_measures`, without those that the part `outside` the stack would bias."""
    outside = outside or Outside()
    stride = max(min(round(SAMPLE_UM / pixel_size), min(dej.shape) // 8), 1)
    spacing, first = stride * pixel_size, stride // 2

    def sampled(layer: np.ndarray | float | None) -> np.ndarray:
        whole = np.broadcast_to(np.nan if layer is None else layer, dej.shape)
        return whole[first::stride, first::stride].astype(np.float64)

    junction, top, edge = sampled(dej), sampled(surface), sampled(corneum)
    known, seen = np.isfinite(junction), np.isfinite(top)
    stated = surface is not None and np.ndim(surface) == 0
    values: Measures = dict.fromkeys(MEASURES)
    values["coverage"] = coverage = float(np.isfinite(dej).mean())
    if not known.any():  # It may not be skin at all, so its upper layers are not measured either.
        return Measurement(values, np.empty(0, PAPILLA), ())

    share_seen = seen[known].mean()
    has_surface = share_seen >= LEAST_SURFACE
    tilted = top if has_surface and not stated else junction
    plane, tilt = _plane(tilted, spacing)
    values["tilt_deg"] = math.degrees(tilt)
    if np.isfinite(edge - top).any():
        values["corneum_um"] = float(np.nanmean(edge - top)) * math.cos(tilt)
    values |= _depths(dej[np.isfinite(dej)], junction[known], outside)
    if has_surface:
        # One depth says nothing of the surface's slope, which is taken to be the junction's.
        thickness = junction - (top + plane - plane.mean() if stated else top)
        values |= _thicknesses(thickness[known & seen] * math.cos(tilt))
        values["thickness_coverage"] = float((known & seen).mean())
    if np.isfinite(junction - edge).any():
        values["viable_epidermis_um"] = float(np.nanmean(junction - edge)) * math.cos(tilt)
    values["shape_coverage"] = coverage
    height = _bend(junction, spacing) - junction
    values |= _shape(height, spacing)
    papillae = find_papillae(_bridged(height, spacing), known, spacing)
    papillae["depth_um"] = junction[papillae["y"], papillae["x"]]
    for axis in "yx":
        papillae[axis] = first + stride * papillae[axis]
    values |= _papilla_measures(papillae, area_mm2=coverage * dej.size * (pixel_size / 1000) ** 2)

    gaps = _unseen(values, share_seen)
    biased, cause = _biased(coverage, outside)
    if tilted is junction and "undulation" in biased:
        biased.add("tilt_deg")
    if dropped := [name for name in MEASURES if name in biased and values[name] is not None]:
        values |= dict.fromkeys(dropped)
        gaps.append(f"{cause}, so these would be biased and are null: {', '.join(dropped)}")
    if values["papillae_per_mm2"] == 0:
        gaps.append(
            f"papillae have no size, as no peak stands {LEAST_PROMINENCE_UM:g} µm above its saddle"
        )
    return Measurement(values, papillae, tuple(gaps))


def _unseen(values: Measures, share_seen: float) -> list[str]:
    """Return the one sentence, if any is needed, on an upper layer that the stack lacks."""
    if values["epidermal_thickness_um"] is None:
        shown = f"only {share_seen:.0%} of" if share_seen >= 0.01 else "none of"
        return [
            f"thickness is not measured, as the stack shows {shown} the skin's surface; start "
            "above the skin, or give --surface-at"
        ]
    if values["corneum_um"] is None:
        return ["corneum_um is null, as the stratum corneum's lower edge does not show"]
    return []


def _biased(coverage: float, outside: Outside) -> tuple[set[str], str]:
    """Return the measures that the junction's missing part would bias, and what is missing."""
    biased: set[str] = set()
    if outside.above > MOST_TIPS_LOST:
        biased |= {"thickness_min_um", *SHAPES, *PAPILLAE}
    if sum(outside) > MOST_RIDGES_LOST:
        biased |= {"thickness_max_um", *DEPTHS}
    if sum(outside) > MOST_LOST or coverage < LEAST_COVERAGE:
        biased |= {*DEPTHS, *THICKNESSES, *SHAPES, *PAPILLAE}
    if max(outside) >= 0.5:
        biased.add("mosaic_depth_um")
    if sum(outside) > MOST_TIPS_LOST:
        side = "above the first slice" if outside.above > outside.below else "below the last slice"
        side = "outside the stack" if min(outside) >= 0.01 else side
        return biased, f"{sum(outside):.0%} of the junction lies {side}"
    return biased, f"only {coverage:.0%} of the field has a depth"


def _plane(layer: np.ndarray, spacing: float) -> tuple[np.ndarray, float]:
    """Return the plane that best fits a map's finite values, and its tilt in radians."""
    terms = np.stack([np.ones(layer.shape), *(spacing * np.indices(layer.shape))], axis=-1)
    known = np.isfinite(layer)
    coefficients = np.linalg.lstsq(terms[known], layer[known])[0]
    return terms @ coefficients, math.atan(math.hypot(*coefficients[1:]))


def _bend(junction: np.ndarray, spacing: float) -> np.ndarray:
    """Return the skin's own tilt and curve: the junction without its papillae.

    A few papillae make a curve by chance. So the fitted one is shrunk by the share of it that they
    would explain, as James and Stein's estimator does.
    """
    known = np.isfinite(junction)
    plane, dome = _plane(junction, spacing)[0], quadratic_fit(junction, known)
    independent = known.sum() * (spacing / PAPILLA_WIDTH_UM) ** 2
    curved_terms, all_terms = 3, 6
    if independent <= all_terms:
        return plane
    by_chance = np.var((junction - dome)[known]) * curved_terms / (independent - all_terms)
    fitted = np.var((dome - plane)[known])
    return plane + (dome - plane) * (1 - by_chance / fitted) if fitted > by_chance else plane


def _bridged(height: np.ndarray, spacing: float) -> np.ndarray:
    """Fill a map's gaps, so that a papilla that a hair crosses stays one."""
    known = np.isfinite(height)
    if known.all():
        return height
    return np.where(known, height, pool_known(height, known, TILE_UM / spacing))


def _depths(depths: np.ndarray, samples: np.ndarray, outside: Outside) -> Measures:
    # The median needs to know only on which side the rest of the junction lies.
    middle = np.clip((0.5 - outside.above) / max(1 - sum(outside), 1e-6), 0, 1)
    return {
        "dej_mean_um": float(depths.mean(dtype=np.float64)),
        "dej_sd_um": float(depths.std()),
        "mosaic_depth_um": float(np.quantile(samples, middle)),
    }


def _thicknesses(thickness: np.ndarray) -> Measures:
    thinnest, thickest = np.percentile(thickness, (5, 95)).tolist()
    return dict(zip(THICKNESSES, (float(thickness.mean()), thinnest, thickest), strict=True))


def _shape(height: np.ndarray, spacing: float) -> Measures:
    low, high = np.nanpercentile(height, (5, 95)).tolist()
    areas = np.hypot(1, np.hypot(*np.gradient(height, spacing)))
    areas = areas[np.isfinite(areas)]
    return {"relief_um": high - low, "undulation": float(areas.mean()) if areas.size else None}


def _papilla_measures(papillae: np.ndarray, area_mm2: float) -> Measures:
    values: Measures = {"papillae_per_mm2": len(papillae) / area_mm2}
    if len(papillae):
        values["papilla_height_um"] = float(np.median(papillae["height_um"]))
        values["papilla_diameter_um"] = float(np.median(papillae["diameter_um"]))
    return values
