"""Colour and its variegation, in the lesion and against the skin beside it."""

import numpy as np

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.lesion.features.statistics import FLAT, MOMENTS, Features, moments, named, percentiles
from gpuskin.lesion.features.view import View, offsets_of, pixels_at

CHANNELS = ("l", "a", "b", "chroma", "hue", "haemoglobin", "melanin")
PERCENTS = (2, 10, 50, 90, 98)
# The six colours of the ABCD rule, in CIELAB, as they look on skin of `REFERENCE_SKIN`.
REFERENCE_SKIN = (75, 10, 12)
ABCD_COLOURS = {
    "white": (82, 4, 4),
    "red": (55, 35, 15),
    "light_brown": (60, 16, 26),
    "dark_brown": (36, 16, 18),
    "blue_grey": (48, 3, -3),
    "black": (16, 4, 3),
}
# The skin's tint comes partly from the light, so those colours are shifted by a share of it.
FOLLOWS_SKIN = (0.25, 0.5, 0.5)
PRESENT_SHARE = 0.05
# Hue is the angle about a point on the green side, so that a grey pixel has a steady one.
HUE_ORIGIN_A = -10
# With depth from 0 at the border to 1, the rim's weight falls at this rate, and the core's rises
# by this power.
RIM_DECAY, CORE_POWER = 8, 3
# Percent of the way from the lesion's lightest to its darkest.
DARKNESSES = (25, 50, 75)


def _channels(view: View, indices: Array) -> Array:
    xp = backend_of(view.lab).xp
    lightness, a, b = pixels_at(view.lab, indices)
    hue = xp.arctan2(b, a - HUE_ORIGIN_A) * (180 / np.pi)
    return xp.stack([lightness, a, b, xp.hypot(a, b), hue, *pixels_at(view.pigments, indices)])


def _abcd_colours(lab: Array, skin: np.ndarray) -> Features:
    backend = backend_of(lab)
    shift = (skin - REFERENCE_SKIN) * FOLLOWS_SKIN
    colours = backend.put((np.array([*ABCD_COLOURS.values()]) + shift).astype(np.float32))
    nearest = ((colours**2).sum(axis=1) - 2 * lab.T @ colours.T).argmin(axis=1)
    shares = to_host(backend.xp.bincount(nearest, minlength=len(colours))) / lab.shape[1]
    count = {"colour_count": float((shares >= PRESENT_SHARE).sum())}
    return named(shares, ["colour_share"], ABCD_COLOURS) | count


def _blotches(view: View, places: Array, darkest: float, lightest: float) -> Features:
    """Describe the parts of the lesion that are darker than each of `DARKNESSES`."""
    backend = backend_of(places)
    xp, count = backend.xp, places.shape[1]
    levels = lightest - (lightest - darkest) * np.array(DARKNESSES, np.float32)[:, None, None] / 100
    # The threshold is soft, so that one pixel near it cannot change a small lesion's figures.
    dark = xp.clip(backend.put(levels) - view.lab[0] + 0.5, 0, 1) * (view.inset > 0)
    edge = sum(to_host(xp.abs(xp.diff(dark, axis=axis)).sum(axis=(1, 2))) for axis in (1, 2))
    terms = xp.stack([xp.ones(count, xp.float32), *places, (places * places).sum(axis=0)], axis=1)
    area, y, x, squares = to_host(pixels_at(dark, view.lesion) @ terms).T + 1e-6
    offset = np.hypot(y, x) / area
    shape = [
        area / count,
        edge / area**0.5,
        offset / count**0.5,
        (squares / area - offset**2) / area,
    ]
    return named(
        np.transpose(shape), ["blotch"], DARKNESSES, ["share", "edge", "offset", "scatter"]
    )


def colour_features(view: View) -> Features:
    """Describe the distribution of colour, and how it lies from the centre to the skin."""
    backend = backend_of(view.lab)
    xp, lesion = backend.xp, _channels(view, view.lesion)
    around = to_host(moments(_channels(view, view.skin)))[:, :3]
    skin = around[:, 0]
    summary, ranks = to_host(moments(lesion)), percentiles(lesion, PERCENTS)
    standard = (lesion - backend.put(summary[:, :1])) / backend.put(summary[:, 1:2] + FLAT)
    inset = pixels_at(view.inset, view.lesion)
    inset = inset / inset.max()
    zones = xp.stack([xp.exp(-RIM_DECAY * inset), inset**CORE_POWER], axis=1)
    rim, core = to_host(lesion @ zones / zones.sum(axis=0)).T
    places = offsets_of(view, view.lesion)
    drift = view.axes @ to_host(places @ standard.T) / (view.sds[:, None] * len(inset))
    correlations = to_host(standard[:3] @ standard[:3].T)[np.triu_indices(3, 1)] / len(inset)
    ranked = [f"p{percent}" for percent in PERCENTS]
    rgb = moments(pixels_at(view.rgb, view.lesion))[:, :2]
    return {
        **named(rgb, ["red", "green", "blue"], MOMENTS[:2]),
        "colour_variegation": float(np.linalg.norm(summary[:3, 1])),
        **_abcd_colours(lesion[:3], skin[:3]),
        **named(np.hstack([summary, ranks]), ["colour"], CHANNELS, [*MOMENTS, *ranked]),
        **named(correlations, ["colour_correlation"], ["la", "lb", "ab"]),
        **_blotches(view, places, ranks[0, 0], ranks[0, -1]),
        **named(core - rim, ["colour"], CHANNELS, ["core"]),
        **named(np.hypot(*drift), ["colour"], CHANNELS, ["drift"]),
        **named(ranks[:, ::2] - skin[:, None], ["contrast"], CHANNELS, ranked[::2]),
        **named(rim - skin, ["contrast"], CHANNELS, ["rim"]),
        **named(around, ["skin"], CHANNELS, MOMENTS[:3]),
    }
