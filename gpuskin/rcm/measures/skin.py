"""What a skin study reports of a stack, from the maps of its layers. On the host."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuskin.rcm.junction.relief import Fidelity
from gpuskin.rcm.measures.papillae import PAPILLA
from gpuskin.rcm.measures.shape import fit_plane, holds_a_papilla, measure_shape
from gpuskin.rcm.tissue.profiles import TILE_UM

Measures = dict[str, float | None]

COVERAGES = ("coverage", "thickness_coverage", "shape_coverage")
DEPTHS = ("dej_mean_um", "dej_sd_um")
THICKNESSES = ("epidermal_thickness_um", "thickness_min_um", "thickness_max_um")
VIABLE = "viable_epidermis_um"
SHAPES = ("relief_um", "undulation")
PAPILLAE = ("papillae_per_mm2", "papilla_height_um", "papilla_diameter_um")
MEASURES = (
    *COVERAGES,
    *DEPTHS,
    "mosaic_depth_um",
    "corneum_um",
    *THICKNESSES,
    VIABLE,
    *SHAPES,
    "tilt_deg",
    *PAPILLAE,
)
# The maps have no detail below a tile, so samples this far apart give the same figures.
SAMPLE_UM = TILE_UM / 4
# A layer above the junction must be known over this share of it.
LEAST_SURFACE = 0.5
# A junction that covers less than this share of the region is too little to measure.
LEAST_COVERAGE = 0.3
# Under this share of the answered area, the trusted part is no fair sample of the shape.
LEAST_TRUSTED = 0.4
# A surface with a greater median SD than this has its shape measured only if its relief is so many
# times its noise. Simulated ones with less had lost about half of their papillae, or more.
VAGUE_SD_UM, CLEAR_RELIEF = 4.1, 1.75
# At a coarser z step, a simulated stack lost up to all of its papillae and a third of its relief.
COARSEST_STEP_UM = 10.0
# A map that keeps less of the junction's gradient than this cannot be scaled back to it.
LEAST_SLOPE_KEPT = 0.2
# The shares of a junction that may lie outside the stack: at the papillae's tips, at the ridges,
# which are flatter, and in all. In simulated stacks that were cut short, each moved the measures
# that it guards by about 2 µm.
MOST_TIPS_LOST, MOST_RIDGES_LOST, MOST_LOST = 0.05, 0.1, 0.15


class Outside(NamedTuple):
    """The shares of a junction that lie above the first slice and below the last."""

    above: float = 0.0
    below: float = 0.0


class Support(NamedTuple):
    """How far a map of the junction can be believed. By default it is exact.

    Attributes
    ----------
    region, trusted : ndarray of bool, (y, x), or True
        Where to measure, and where the shape may be measured.
    errors : ndarray, (y, x), or float
        The SD of the depth, µm.
    fidelity : Fidelity
    outside : Outside
    z_step : float
        µm.
    """

    region: np.ndarray | bool = True
    trusted: np.ndarray | bool = True
    errors: np.ndarray | float = 0.0
    fidelity: Fidelity = Fidelity()
    outside: Outside = Outside()
    z_step: float = 0.0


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

    The maps are taken to be exact, as labels are. `DEJResult.measures` also allows for noise.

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
    >>> y, x = np.mgrid[:600, :600]
    >>> dej = 70 + 10 * np.cos(y * np.pi / 50) + 10 * np.cos(x * np.pi / 50)
    >>> measures = surface_measures(dej, pixel_size=1, surface=0)
    >>> round(measures["epidermal_thickness_um"]), round(measures["papillae_per_mm2"], -1)
    (70, 100.0)
    """
    return measure_skin(dej, pixel_size, surface, corneum).values


def measure_skin(
    dej: np.ndarray,
    pixel_size: float,
    surface: np.ndarray | float | None = None,
    corneum: np.ndarray | None = None,
    support: Support | None = None,
) -> Measurement:
    """Return the `surface_measures`, with None for those that `support` rules out."""
    support = support or Support()
    stride = max(min(round(SAMPLE_UM / pixel_size), min(dej.shape) // 8), 1)
    spacing, first = stride * pixel_size, stride // 2

    def sampled(values: np.ndarray | float) -> np.ndarray:
        return np.broadcast_to(values, dej.shape)[first::stride, first::stride]

    region = sampled(support.region)
    junction, top, edge = (
        np.where(region, sampled(np.nan if layer is None else layer), np.float64(np.nan))
        for layer in (dej, surface, corneum)
    )
    known = np.isfinite(junction)
    trusted = known & sampled(support.trusted)
    values: Measures = dict.fromkeys(MEASURES) | dict.fromkeys(COVERAGES, 0.0)
    values["coverage"] = int(np.count_nonzero(np.isfinite(dej) & support.region)) / dej.size
    papillae = np.empty(0, PAPILLA)
    if not known.any():  # It may not be skin at all, so its upper layers are not measured either.
        empty = ("no part of the region has a depth",) * bool(np.isfinite(dej).any())
        return Measurement(values, papillae, empty)

    stated = surface is not None and np.ndim(surface) == 0
    share_seen = np.isfinite(top)[known].mean()
    by_surface = share_seen >= LEAST_SURFACE and not stated
    # In a small region the junction's slope is a papilla's, so the whole field's is taken.
    plane, tilt = fit_plane(top if by_surface else sampled(dej).astype(np.float64), spacing)
    # One depth says nothing of the surface's slope, which is taken to be the junction's.
    sloping = top + plane - plane.mean() if stated else top
    values |= _depths(junction[known], support.outside)
    values |= _thicknesses(junction, sloping, edge, tilt)
    gaps = _unseen(values, share_seen)

    def drop(names: set[str], cause: str) -> None:
        if dropped := [name for name in MEASURES if name in names and values[name] is not None]:
            values.update(dict.fromkeys(dropped))
            gaps.append(f"{cause}, so these are null: {', '.join(dropped)}")

    if unresolved := _unresolved(known, trusted, spacing, support):
        gaps.append(f"{unresolved}, so these are null: {', '.join((*SHAPES, *PAPILLAE))}")
    else:
        errors = sampled(support.errors)
        shape = measure_shape(junction, trusted, errors, support.fidelity, spacing)
        values |= shape.values
        papillae, least = shape.papillae, f"{shape.least_prominence:.0f} µm"
        if np.median(errors[trusted]) > VAGUE_SD_UM and shape.relief_ratio < CLEAR_RELIEF:
            drop({*SHAPES, *PAPILLAE}, "the surface is so uncertain that noise may hide papillae")
        elif "papillae_per_mm2" not in shape.values:
            gaps.append("papillae are not counted, as the measured area is too narrow")
    biased, cause = _biased(known.sum() / region.sum(), support.outside)
    if not by_surface and "undulation" in biased:
        biased.add("tilt_deg")
    drop(biased, cause)

    if values["papillae_per_mm2"] == 0:
        gaps.append(f"no papilla of {least} or more was found, so their sizes are null")
    if values["epidermal_thickness_um"] is not None:
        values["thickness_coverage"] = float((known & np.isfinite(top)).mean())
    if values["relief_um"] is not None:
        values["shape_coverage"] = float(trusted.mean())
    for axis in "yx":
        papillae[axis] = first + stride * papillae[axis]
    counted = values["papillae_per_mm2"] is not None
    return Measurement(values, papillae if counted else papillae[:0], tuple(gaps))


def _unresolved(
    known: np.ndarray, trusted: np.ndarray, spacing: float, support: Support
) -> str | None:
    """Return why the junction's shape cannot be measured, or None if it can."""
    if trusted.sum() < LEAST_TRUSTED * known.sum():
        return f"only {trusted.sum() / known.sum():.0%} of the surface rests on its own evidence"
    if not holds_a_papilla(known, spacing):
        return "the measured area is narrower than a papilla"
    if support.z_step > COARSEST_STEP_UM:
        return f"a z step of {support.z_step:g} µm is too coarse to show papillae"
    if support.fidelity.slope_kept < LEAST_SLOPE_KEPT:
        return "the surface is smoothed too much to show papillae"
    return None


def _depths(depths: np.ndarray, outside: Outside) -> Measures:
    # The median needs to know only on which side the rest of the junction lies.
    middle = np.clip((0.5 - outside.above) / max(1 - sum(outside), 1e-6), 0, 1)
    return {
        "dej_mean_um": float(depths.mean()),
        "dej_sd_um": float(depths.std()),
        "mosaic_depth_um": float(np.quantile(depths, middle)),
    }


def _thicknesses(junction: np.ndarray, top: np.ndarray, edge: np.ndarray, tilt: float) -> Measures:
    """Return the `tilt`, and the layers' thicknesses at right angles to it."""
    corneum, whole, viable = (
        between[np.isfinite(between)] * math.cos(tilt)
        for between in (edge - top, junction - top, junction - edge)
    )
    least = LEAST_SURFACE * np.isfinite(junction).sum()
    values: Measures = {"tilt_deg": math.degrees(tilt)}
    if corneum.size:
        values["corneum_um"] = float(corneum.mean())
    if whole.size >= least:
        figures = float(whole.mean()), *np.percentile(whole, (5, 95)).tolist()
        values |= dict(zip(THICKNESSES, figures, strict=True))
    if viable.size >= least:
        values[VIABLE] = float(viable.mean())
    return values


def _unseen(values: Measures, share_seen: float) -> list[str]:
    """Return a sentence on the upper layer that the stack lacks, if it lacks one."""
    if values["epidermal_thickness_um"] is None:
        shown = f"only {share_seen:.0%} of" if share_seen >= 0.01 else "none of"
        return [
            f"thickness is not measured, as the stack shows {shown} the skin's surface; start "
            "on or above the skin, or give --surface-at"
        ]
    if unseen := [name for name in ("corneum_um", VIABLE) if values[name] is None]:
        names = ", ".join(unseen)
        return [f"the stratum corneum's lower edge does not show, so these are null: {names}"]
    return []


def _biased(coverage: float, outside: Outside) -> tuple[set[str], str]:
    """Return the measures that the junction's missing part would bias, and what is missing."""
    biased: set[str] = set()
    if outside.above > MOST_TIPS_LOST:
        biased |= {"thickness_min_um", *SHAPES, *PAPILLAE}
    if sum(outside) > MOST_RIDGES_LOST:
        biased |= {"thickness_max_um", *DEPTHS}
    if sum(outside) > MOST_LOST or coverage < LEAST_COVERAGE:
        biased |= {*DEPTHS, *THICKNESSES, VIABLE, *SHAPES, *PAPILLAE}
    if max(outside) >= 0.5:
        biased.add("mosaic_depth_um")
    if sum(outside) > MOST_TIPS_LOST:
        side = "above the first slice" if outside.above > outside.below else "below the last slice"
        side = "outside the stack" if min(outside) >= 0.01 else side
        return biased, f"{sum(outside):.0%} of the junction lies {side}"
    return biased, f"only {coverage:.0%} of the field has a depth"
