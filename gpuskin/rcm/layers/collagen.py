"""The dermis's fibres: where they begin, and which way they run.

Both come from the structure tensor of planes that follow the junction. Its trace is a texture's
energy, and its other two terms are a vector at twice the texture's direction.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpuskin.backend import Array, backend_of, device_constant, to_host
from gpuskin.rcm.layers.flattening import Volume, texture
from gpuskin.rcm.maps import pool

# The planes lie between these distances below the junction.
REACH_UM = (-36.0, 66.0)
# Fibres are sought in a band about this wavelength, whose SD is in the logarithm of wavelength.
WAVELENGTH_UM, BAND_SD = 12.0, 0.45
# The tensor is summed over tiles. Coherence is local: within a Gaussian of this SD.
TILE_UM, NEIGHBOURHOOD_UM = 8.0, 12.0
# Shadows are sought in this span of the epidermis, and in the dermis from this distance on.
EPIDERMIS_UM, DERMIS_UM = (-30.0, -10.0), 0.0
# A plane counts if it has this share of the fullest plane's area, and at least this area.
LEAST_SHARE, LEAST_AREA_UM2 = 0.25, 90.0**2
# The baseline, which is the coherence without fibres, is its lower quartile at these distances.
NO_FIBRES_UM = (-24.0, 15.0)
# Fibres raise the coherence by at least this much, on average over this depth.
LEAST_RISE, LASTING_UM = 0.03, 9.0
# Coherence is noisier in a smaller area than this, so the rise must then be greater.
USUAL_AREA_UM2 = 250.0**2
# Fibres begin where the rise reaches this share of its greatest.
ONSET_SHARE = 0.25
# Alignment is taken over the first of these depths of fibres, and needs at least the second.
FIBRES_UM, LEAST_FIBRES_UM = 36.0, 6.0
# The featureless band under the junction is usually thinner than this.
WIDEST_BAND_UM = 24.0
# Blocks this wide hold different fibres, so their scatter gives the alignment's error.
BLOCK_UM = 48.0
# A direction is given from this alignment on, if it stands this many errors above chance.
LEAST_ALIGNMENT, DIRECTION_ERRORS = 0.2, 2.0

TOO_SHALLOW = "the stack shows too little of the dermis"
NO_FIBRES = "no fibres were seen in the dermis"


@dataclass(frozen=True)
class Textures:
    """The texture of each plane, by its `distances` below the junction in µm.

    Attributes
    ----------
    tensor : ndarray, (3, planes, rows, cols)
        Each tile's energy, and the cosine and sine parts of its vector; 0 where not measured.
    area : ndarray, (planes,)
        What was measured, in µm².
    contrast, coherence, alignment : ndarray, (planes,)
        The RMS of log grey in the fibres' band; and the share of that energy which lies in one
        direction, within each neighbourhood and over the whole plane. NaN if too little was seen.
    tile : float
        µm.
    """

    distances: np.ndarray
    tensor: np.ndarray
    area: np.ndarray
    contrast: np.ndarray
    coherence: np.ndarray
    alignment: np.ndarray
    tile: float


@dataclass(frozen=True)
class Collagen:
    """The fibres' measures, or the `gap` that says why there are none.

    `direction` is None if they run all ways. `middle` is the distance below the junction about
    which they were measured.
    """

    alignment: float | None = None
    direction: float | None = None
    depth: float | None = None
    middle: float | None = None
    gap: str | None = None


def plane_textures(volume: Volume, junction: np.ndarray, measured: np.ndarray) -> Textures:
    """Describe the planes along a ``(y, x)`` `junction`, in µm, within the `measured` columns."""
    backend, pixel = backend_of(volume.grey), volume.pixel
    xp, shape, side = backend.xp, junction.shape, max(round(TILE_UM / pixel), 1)
    last = (len(volume.grey) - 1) * volume.z_step - junction[measured].min()
    distances = volume.distances(
        max(REACH_UM[0], -junction[measured].max()), min(REACH_UM[1], last)
    )
    planes = volume.planes(junction, distances)
    patterns, seen = xp.empty_like(planes), xp.empty(planes.shape, bool)

    def to_texture(grey: Array, pattern: Array, visible: Array) -> None:
        pattern[...], visible[...] = texture(grey, pixel)

    backend.run_batches(to_texture, planes, patterns, seen, item_bytes=24 * junction.size)
    cast = _cast_pattern(patterns, seen, distances)
    down, across = _gradients(backend, shape, pixel)
    tile_rows, tile_columns = (_tile_means(backend, size, side) for size in shape)

    def tensors(pattern: Array, visible: Array) -> Array:
        spectra = backend.fft.rfft2((pattern - cast) * visible)
        y, x = (backend.fft.irfft2(spectra * gain, shape) for gain in (down, across))
        parts = y * y, x * x, x * y, visible.astype(np.float32)
        return xp.stack([tile_rows @ (part @ tile_columns.T) for part in parts], axis=1)

    tiles = backend.map_batches(tensors, patterns, seen, item_bytes=40 * junction.size)
    yy, xx, xy, share = to_host(tiles).transpose(1, 0, 2, 3)
    # The edge of what is seen looks like a fibre to the tiles beside it.
    whole = ndimage.minimum_filter(share > 0.999, (1, 3, 3), mode="constant")
    whole &= to_host(tile_rows @ backend.put(measured.astype(np.float32)) @ tile_columns.T) > 0.9
    # A fibre lies across its gradient, and y runs down the slice as it is shown.
    tensor = np.stack([xx + yy, yy - xx, 2 * xy]) * whole
    tile = side * pixel
    area = whole.sum(axis=(1, 2)) * tile**2
    energy, *vector = tensor.sum(axis=(2, 3))
    enough = (area >= max(LEAST_SHARE * area.max(), LEAST_AREA_UM2)) & (energy > 0)
    local = pool(tensor, NEIGHBOURHOOD_UM / tile) * whole
    energy, local_energy = np.where(enough, [energy, local[0].sum(axis=(1, 2))], np.nan)
    coherence = np.hypot(*local[1:]).sum(axis=(1, 2)) / local_energy
    contrast = np.sqrt(energy * tile**2 / area)
    return Textures(distances, tensor, area, contrast, coherence, np.hypot(*vector) / energy, tile)


def _cast_pattern(patterns: Array, seen: Array, distances: np.ndarray) -> Array:
    """Return what the epidermis and the dermis show alike: shadows of hairs, flakes and furrows."""
    xp = backend_of(patterns).xp
    first, last, dermis = np.searchsorted(distances, (*EPIDERMIS_UM, DERMIS_UM)).tolist()
    above, below = (
        patterns[part].sum(axis=0) / xp.maximum(seen[part].sum(axis=0, dtype=np.float32), 1)
        for part in (slice(first, last), slice(dermis, None))
    )
    # Of the two means, take the one that is nearer to 0; or 0, if their signs differ.
    return xp.maximum(xp.minimum(above, below), xp.minimum(xp.maximum(above, below), 0))


@device_constant
def _gradients(shape: tuple[int, ...], pixel: float) -> tuple[np.ndarray, ...]:
    """Return the gains that give a gradient's two parts within the fibres' band."""
    down, across = np.fft.fftfreq(shape[0], pixel)[:, None], np.fft.rfftfreq(shape[1], pixel)
    frequency = np.maximum(np.hypot(down, across), 1e-9)
    gain = np.exp(-((np.log(frequency * WAVELENGTH_UM) / BAND_SD) ** 2) / 4) / frequency
    gain *= frequency < 0.5 / pixel
    return tuple((1j * gain * part).astype(np.complex64) for part in (down, across))


@device_constant
def _tile_means(size: int, side: int) -> np.ndarray:
    """Return the ``(tiles, size)`` matrix that averages whole tiles, centred in the field."""
    tile = (np.arange(size) - size % side // 2) // side
    return (tile == np.arange(size // side)[:, None]).astype(np.float32) / side


def measure_collagen(textures: Textures, step: float) -> Collagen:
    """Find the fibres in planes that lie `step` µm apart."""
    known = np.isfinite(textures.coherence)
    distances, coherence = textures.distances[known], textures.coherence[known]
    plain = (distances >= NO_FIBRES_UM[0]) & (distances <= NO_FIBRES_UM[1])
    if not plain.any() or distances[-1] < LEAST_FIBRES_UM:
        return Collagen(gap=TOO_SHALLOW)
    without_fibres = np.percentile(coherence[plain], 25)
    rise = coherence - without_fibres
    lasting = ndimage.uniform_filter1d(rise, 2 * round(LASTING_UM / step / 2) + 1, mode="nearest")
    chance = LEAST_RISE * np.sqrt(np.maximum(USUAL_AREA_UM2 / textures.area[known], 1))
    fibrous = (lasting > chance) & (distances > 0)
    if not fibrous.any():
        return Collagen(gap=NO_FIBRES if distances[-1] > WIDEST_BAND_UM else TOO_SHALLOW)
    # Go up from the first clear fibres, to the last plane that has none.
    greatest = lasting[fibrous].max()
    level = max(ONSET_SHARE * greatest, LEAST_RISE / 2)
    clear = int(np.argmax(fibrous & (lasting >= level)))
    clear += int(np.argmax(rise[clear:] >= level))
    depth = 0.0
    if (without := np.flatnonzero(rise[:clear] < level)).size:
        pair = slice(without[-1], without[-1] + 2)
        depth = max(float(np.interp(level, rise[pair], distances[pair])), 0)
    if distances[-1] < depth + LEAST_FIBRES_UM:
        return Collagen(gap=TOO_SHALLOW)
    planes = known & (textures.distances >= depth) & (textures.distances <= depth + FIBRES_UM)
    one_way, direction = _one_way(textures.tensor[:, planes].sum(axis=1), textures.tile)
    # Speckle dilutes the one-way share and the local coherence alike, so their ratio is free of it.
    energy = textures.tensor[0, planes].sum(axis=(1, 2))
    local = np.average(textures.coherence[planes], weights=energy) ** 2 - without_fibres**2
    alignment = float(min(one_way**2 / max(local, one_way**2, 1e-9), 1))
    direction = direction if alignment >= LEAST_ALIGNMENT else None
    return Collagen(alignment, direction, depth, float(textures.distances[planes].mean()))


def _one_way(tensor: np.ndarray, tile: float) -> tuple[float, float | None]:
    """Return the share of a ``(3, rows, cols)`` tensor's energy that has one direction.

    The share is corrected for chance. With it comes that direction in degrees, or None if unclear.
    """
    side = round(BLOCK_UM / tile)
    for axis in (1, 2):
        tensor = np.add.reduceat(tensor, np.arange(0, tensor.shape[axis], side), axis=axis)
    energy, vector = tensor[0].astype(float), tensor[1] + 1j * tensor[2]
    mean = vector.sum() / energy.sum()
    error = np.linalg.norm(vector - mean * energy) / energy.sum()
    direction = float(np.degrees(np.angle(mean)) / 2 % 180)
    share = math.sqrt(max(abs(mean) ** 2 - error**2, 0))
    return share, direction if abs(mean) > DIRECTION_ERRORS * error else None
