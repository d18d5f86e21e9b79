"""The honeycomb of keratinocytes, from the spectrum of its pattern.

Cell walls cannot be followed in real images, but evenly spaced cells put a ring into the power
spectrum. Other things make peaks too, and three signs tell them apart: speckle and mottle make
broad ones, fibres lie in one direction, and only nuclei are dark spots on a brighter ground.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant, to_host
from gpuskin.rcm.layers.flattening import local_mean, texture
from gpuskin.rcm.maps import pool

# The wavelengths at which a peak is sought.
SMALLEST_UM, LARGEST_UM = 8.5, 38.0
# The distance between neighbours over the peak's wavelength. It is 1.15 in a perfect hexagonal
# grid and 1 in a square one. Disorder lowers it, and loose packings have 0.95 to 1.1.
SPACING_PER_WAVELENGTH = 1.03
# A field is judged in overlapping windows of this side, since a honeycomb seldom fills it.
WINDOW_UM, TAPER_UM = 250.0, 24.0
# A window needs this much measured area.
LEAST_AREA_UM2 = 110.0**2
# The spectrum is averaged over rings, whose SD and step are in the logarithm of wavelength.
RING_SD, RING_STEP = 0.075, 0.025
# A peak's flanks lie at its wavelength times these factors, and divided by them.
FLANK = (1.3, 1.65)
NEAR, FAR = (round(math.log(factor) / RING_STEP) for factor in FLANK)
# The evidence for a honeycomb is log(peak / flanks) minus the pattern's skewness. A honeycomb
# must pass what mottle reaches by this many standard errors.
MOTTLE_EVIDENCE, STANDARD_ERRORS = 0.4, 2.0
# With many planes the standard error is near 0, but mottle differs between skins. So this much
# evidence is always needed.
LEAST_EVIDENCE = 0.55
# Dark spots add no more evidence than this, since they may lie in no order at all.
MOST_FROM_SKEWNESS = 0.3
# They add no more than this if only the log of the grey shows them.
MOST_FROM_LOG_SKEWNESS = 0.1
# The SD of the band in which skewness is taken, in the logarithm of wavelength.
SKEW_BAND_SD = 0.4
# Of a peak's power, no more than this share may lie in one direction. Real collagen had 0.3.
MOST_ONE_WAY = 0.25
# Planes this far apart show different cells, and so count as independent.
CELL_HEIGHT_UM = 9.0
# A place with over this many times the usual variance is toned down. Pixels are then clipped at
# this many SDs.
STRONG_ENERGY, CLIP_SDS = 1.5, 3.0
# For the coverage, the evidence is taken again about each pixel: the neighbourhood's SD in
# wavelengths, the bands' SD in log wavelength, and the evidence that is needed.
LOCAL_WAVELENGTHS, LOCAL_BAND_SD, LOCAL_EVIDENCE = 1.5, 0.12, 0.55

WAVELENGTHS = np.exp(
    np.arange(math.log(SMALLEST_UM / FLANK[1]), math.log(LARGEST_UM * FLANK[1]), RING_STEP)
)


@dataclass(frozen=True, eq=False)
class Honeycomb:
    """The pattern of cells in a frame or a layer.

    Attributes
    ----------
    cell_um : float or None
        The mean distance between neighbouring cells' centres; None if there is no honeycomb.
    regularity : float
        The share of the spectrum's peak that stands above its flanks: 0 with no honeycomb, and
        near 1 for a perfect one. Speckle and faint nuclei lower it, as disorder does.
    coverage : float
        The share of the measured field in which the honeycomb was seen.
    seen : ndarray of bool, (y, x)
        That part, at a reduced size.
    spectrum : ndarray, (n, 2)
        Wavelengths in µm, and the power times frequency at each, of which the highest is 1.
    """

    cell_um: float | None
    regularity: float
    coverage: float
    seen: np.ndarray
    spectrum: np.ndarray

    def __repr__(self) -> str:
        if self.cell_um is None:
            return "<Honeycomb: none>"
        figures = f"regularity {self.regularity:.2f}, coverage {self.coverage:.2f}"
        return f"<Honeycomb: cells {self.cell_um:.1f} µm apart, {figures}>"


class _Peak(NamedTuple):
    """A spectrum's peak, at a `place` in `WAVELENGTHS`.

    `prominence` is the logarithm of its height over its flanks', and `error` is the SD of that.
    """

    place: int
    wavelength: float
    prominence: float
    error: float


def find_honeycomb(planes: Array, pixel: float, step: float = CELL_HEIGHT_UM) -> Honeycomb:
    """Measure the honeycomb that ``(n, y, x)`` grey `planes` share. Black is not measured.

    `pixel` is their pixel size, and `step` the distance between them, in µm.
    """
    backend = backend_of(planes)
    pattern, measured = texture(planes, pixel)
    weights = measured.astype(np.float32)
    pattern = _subdued(pattern, weights, pixel)
    counts = to_host(weights.sum(axis=0))
    windows = [
        box for box in _windows(counts.shape, pixel) if _area(counts[box], pixel) >= LEAST_AREA_UM2
    ]
    # The more windows are tried, the likelier it is that one passes by chance.
    errors = math.sqrt(STANDARD_ERRORS**2 + 2 * math.log(max(len(windows), 1)))

    def judge(box: tuple[slice, slice]) -> tuple[np.ndarray, bool, float]:
        # Close planes cut the same cells, so each after the first adds only part of its area.
        first, new = _area(counts[box], pixel), min(step / CELL_HEIGHT_UM, 1)
        area = first + new * (counts[box].sum() * pixel**2 - first)
        part = (slice(None), *box)
        return *_judge_window(pattern[part], weights[part], pixel, area, errors), area

    judged = backend.each(judge, windows)
    passed = [index for index, (_, clear, _) in enumerate(judged) if clear]
    curve = sum((judged[index][0] for index in passed or range(len(judged))), 0 * WAVELENGTHS)
    spectrum = np.column_stack([WAVELENGTHS, curve / max(curve.max(), 1e-30)])
    seen = np.zeros(counts.shape, bool)
    peak = _clearest_peak(curve, max(judged[i][2] for i in passed)) if passed else None
    if peak is None:
        return Honeycomb(None, 0.0, 0.0, seen, spectrum)
    for index in passed:
        seen[windows[index]] = True
    seen &= (counts > 0) & (_local_evidence(pattern, pixel, peak.wavelength) > LOCAL_EVIDENCE)
    cell_um, regularity = SPACING_PER_WAVELENGTH * peak.wavelength, -math.expm1(-peak.prominence)
    return Honeycomb(cell_um, regularity, float(seen.sum() / (counts > 0).sum()), seen, spectrum)


def _subdued(pattern: Array, weights: Array, pixel: float) -> Array:
    """Tone down furrows, flakes and bright cells, whose contrast would drown the honeycomb's."""
    xp, tiny = backend_of(pattern).xp, np.float32(1e-9)
    energy = local_mean(pattern * pattern, weights, pixel) + tiny
    usual = xp.exp((xp.log(energy) * weights).sum() / (weights.sum() + tiny))
    limit = CLIP_SDS * xp.sqrt(usual)
    return xp.clip(pattern * xp.minimum(STRONG_ENERGY * usual / energy, 1), -limit, limit)


def _area(counts: np.ndarray, pixel: float) -> float:
    return np.count_nonzero(counts) * pixel**2


def _windows(shape: tuple[int, ...], pixel: float) -> list[tuple[slice, slice]]:
    """Return boxes that cover a field, and overlap by about half."""
    spans = []
    for size in shape:
        side = round(WINDOW_UM / pixel)
        # Windows that nearly coincide would each show less than the whole field does.
        side = size if size < 1.3 * side else side
        starts = np.linspace(0, size - side, math.ceil(2 * (size - side) / side - 0.25) + 1)
        spans.append([slice(start, start + side) for start in starts.round().astype(int).tolist()])
    return [(rows, columns) for rows in spans[0] for columns in spans[1]]


def _judge_window(
    pattern: Array, weights: Array, pixel: float, area: float, errors: float
) -> tuple[np.ndarray, bool]:
    """Return a window's curve, and whether it shows a honeycomb.

    `area` is that of its independent planes together, in µm².
    """
    backend, shape = backend_of(pattern), pattern.shape[1:]
    taper, log_wavelength, rings = _window_tables(backend, shape, pixel)
    spectra = backend.fft.rfft2(pattern * taper)
    power = (spectra.real**2 + spectra.imag**2).sum(axis=0)
    curve, cosine, sine = to_host(rings @ power.ravel()).astype(float).reshape(3, -1)
    peak = _clearest_peak(curve, area)
    if peak is None:
        return curve, False
    # Dark spots must supply the evidence that the peak's prominence falls short by.
    needed = max(MOTTLE_EVIDENCE + errors * peak.error, LEAST_EVIDENCE) - peak.prominence
    if needed > MOST_FROM_SKEWNESS:
        return curve, False
    if _lies_one_way(curve, cosine + 1j * sine, peak):
        # It is taken for collagen, which is bright, unless it is made of clearly dark spots.
        needed = MOST_FROM_SKEWNESS
    gain, strength = _band(log_wavelength, peak.wavelength, SKEW_BAND_SD), weights * taper

    def skewness(transforms: Array) -> float:
        band = backend.fft.irfft2(transforms * gain, shape)
        second = (band * band).sum() / (strength * strength).sum()
        third = (band * band * band).sum() / (strength * strength * strength).sum()
        return float(third / second**1.5)

    # Mottle that multiplies the light has no skewness in the log, but mottle that adds to it has a
    # negative one there. So a weak peak needs dark spots that show in the plain grey too.
    if needed > MOST_FROM_LOG_SKEWNESS:
        spectra = backend.fft.rfft2(backend.xp.expm1(pattern) * taper)
    return curve, -skewness(spectra) > needed


def _lies_one_way(curve: np.ndarray, vector: np.ndarray, peak: _Peak) -> bool:
    """Tell whether a peak has one direction. `vector` has the curve's cosine and sine parts."""
    near = slice(peak.place - NEAR, peak.place + NEAR + 1)
    one_way = vector[near].sum() / curve[near].sum()
    # A honeycomb's peak remains in the half of all directions that has the least power.
    across = curve - 4 / np.pi * (vector * np.exp(-1j * np.angle(one_way))).real
    level = np.log(np.maximum(across, curve / 100))
    return bool(abs(one_way) > MOST_ONE_WAY or _prominence(level, peak.place) < peak.prominence / 2)


def _prominence(level: np.ndarray, at: int) -> float:
    flanks = level[at - FAR : at - NEAR + 1], level[at + NEAR : at + FAR + 1]
    return float(level[at] - np.mean(flanks))


def _clearest_peak(curve: np.ndarray, area: float) -> _Peak | None:
    """Return the peak of a `curve` over `WAVELENGTHS` that is the least likely to be chance."""
    if not curve.min() > 0:
        return None
    level, peaks = np.log(curve), []
    for at in range(FAR, len(level) - FAR):
        before, top, after = level[at - 1 : at + 2]
        if not before < top >= after or (prominence := _prominence(level, at)) <= 0:
            continue
        offset = (before - after) / (before - 2 * top + after) / 2
        wavelength = float(WAVELENGTHS[at] * math.exp(offset * RING_STEP))
        # A ring holds this many independent waves. The flanks add about a half to its variance.
        waves = area * math.pi / wavelength**2 * 2 * math.sqrt(math.pi) * RING_SD
        peaks.append(_Peak(at, wavelength, prominence, math.sqrt(1.5 / waves)))
    return max(peaks, key=lambda peak: peak.prominence - peak.error, default=None)


def _local_evidence(pattern: Array, pixel: float, wavelength: float) -> np.ndarray:
    """Return the evidence about each pixel for a honeycomb of a known `wavelength`, ``(y, x)``."""
    backend, shape = backend_of(pattern), pattern.shape[1:]
    xp, spectra = backend.xp, backend.fft.rfft2(pattern)
    log_wavelength = _log_wavelengths_on(backend, shape, pixel)

    def band(centre: float, sd: float) -> Array:
        return backend.fft.irfft2(spectra * _band(log_wavelength, centre, sd), shape)

    def local(values: Array) -> Array:
        return pool(values.mean(axis=0), LOCAL_WAVELENGTHS * wavelength / pixel)

    flank, tiny = math.sqrt(math.prod(FLANK)), np.float32(1e-12)
    shorter, peak, longer = (
        xp.log(local(band(wavelength * factor, LOCAL_BAND_SD) ** 2) + tiny)
        for factor in (1 / flank, 1, flank)
    )
    wide = band(wavelength, SKEW_BAND_SD)
    skewness = local(wide * wide * wide) / (local(wide * wide) + tiny) ** 1.5
    return to_host(peak - (shorter + longer) / 2 - skewness)


def _band(log_wavelength: Array, wavelength: float, sd: float) -> Array:
    """Return the gain of a band-pass filter, whose power has the SD `sd`."""
    distance = (log_wavelength - math.log(wavelength)) / sd
    return backend_of(distance).xp.exp(-distance * distance / 4)


def _log_wavelengths(shape: tuple[int, ...], pixel: float) -> np.ndarray:
    down, across = np.fft.fftfreq(shape[0], pixel)[:, None], np.fft.rfftfreq(shape[1], pixel)
    return -np.log(np.maximum(np.hypot(down, across), 1e-6)).astype(np.float32)


_log_wavelengths_on = device_constant(_log_wavelengths)


@device_constant
def _window_tables(shape: tuple[int, ...], pixel: float) -> tuple[np.ndarray, ...]:
    """Return a window's taper, its waves' log wavelengths, and the matrix that averages rings.

    The matrix turns power into three curves of power times frequency: plain, and weighted by the
    cosine and the sine of twice the wave's direction.
    """
    edges = (np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.5 for size in shape)
    down, across = (np.sin(np.pi / 2 * np.minimum(at * pixel / TAPER_UM, 1)) ** 2 for at in edges)
    log_wavelength = _log_wavelengths(shape, pixel)
    angle = 2 * np.arctan2(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])).ravel()
    distance = (log_wavelength.ravel() - np.log(WAVELENGTHS).astype(np.float32)[:, None]) / RING_SD
    rings = np.exp(-np.minimum(distance * distance, 60) / 2).reshape(-1, *log_wavelength.shape)
    # The first column holds each of its waves twice, and the others only once.
    rings[..., 0] /= 2
    rings = rings.reshape(len(rings), -1)
    rings *= np.exp(-log_wavelength.ravel()) / rings.sum(axis=1, keepdims=True)
    weighted = [rings * factor(angle).astype(np.float32) for factor in (np.cos, np.sin)]
    return np.outer(down, across).astype(np.float32), log_wavelength, np.vstack([rings, *weighted])
