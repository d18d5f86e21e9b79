"""Each tile's power spectrum, summed over rings and sectors."""

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant
from gpuskin.ops.texture.tiles import Family

RINGS = 24
SECTORS = 12
NYQUIST = 0.5  # Cycles per pixel.
# Radians times the tile's side: the least half-width at which a sector holds a frequency.
MIN_SECTOR_REACH = 3
# Far below the power of 8-bit rounding; it keeps a flat tile's logarithms finite.
POWER_FLOOR = 1e-3


@device_constant
def _tables(tile: int) -> tuple[np.ndarray, ...]:
    """Return the window, each frequency's weight in each bin, and the rings' frequencies.

    The last table gives the least-squares slope of log power against log frequency.
    """
    taper = np.hanning(tile + 2)[1:-1]
    window = np.outer(taper, taper) / np.sum(taper**2)
    fy, fx = np.meshgrid(np.fft.fftfreq(tile), np.fft.rfftfreq(tile), indexing="ij")
    radius, angle = np.hypot(fy, fx)[..., None], np.arctan2(fy, fx)[..., None]
    centres = np.arange(1, RINGS + 1) * NYQUIST / RINGS
    # A bin is never narrower than the tile can resolve, and so is never empty.
    rings = 1 - np.abs(radius - centres) / max(NYQUIST / RINGS, 1 / tile)
    turn = (angle - np.arange(SECTORS) * np.pi / SECTORS + np.pi / 2) % np.pi - np.pi / 2
    sectors = (1 - np.abs(turn) / max(np.pi / SECTORS, MIN_SECTOR_REACH / tile)) * (
        radius < NYQUIST
    )
    # A real transform leaves out the mirror image of all but these two columns.
    mirrored = np.where((fx == 0) | (fx == NYQUIST), 1, 2)[..., None]
    weights = np.maximum(np.concatenate([rings, sectors], axis=-1), 0) * mirrored * (radius > 0)
    weights = weights.reshape(-1, RINGS + SECTORS)
    weights /= weights.sum(axis=0)
    log_frequency = np.log10(centres) - np.log10(centres).mean()
    regression = log_frequency / np.sum(log_frequency**2)
    return tuple(table.astype(np.float32) for table in (window, weights, centres, regression))


def _compute(images: Array, tile: int, parts: list[int]) -> list[Array]:
    backend = backend_of(images)
    xp = backend.xp
    window, weights, centres, regression = _tables(backend, tile)
    count, rows, columns = len(images), images.shape[1] // tile, images.shape[2] // tile
    tiles = images.reshape(count, rows, tile, columns, tile).transpose(0, 1, 3, 2, 4)
    tiles = xp.ascontiguousarray(tiles, dtype=xp.float32).reshape(-1, tile, tile)
    tiles -= tiles.mean(axis=(1, 2), keepdims=True)
    tiles *= window
    amplitude = xp.abs(backend.fft.rfft2(tiles)).reshape(len(tiles), -1)
    power = xp.square(amplitude, out=amplitude) @ weights + POWER_FLOOR
    share = power[:, :RINGS] / power[:, :RINGS].sum(axis=1, keepdims=True)
    levels = xp.log10(power)
    centroid, slope = share @ centres, levels[:, :RINGS] @ regression
    entropy = -(share * xp.log2(share)).sum(axis=1)
    values = xp.concatenate([levels, xp.stack([centroid, slope, entropy], axis=1)], axis=1)
    return [values.reshape(count, rows, columns, -1)]


_NAMES = (
    *(f"spectrum_ring_{ring}" for ring in range(1, RINGS + 1)),
    *(f"spectrum_sector_{sector * 180 // SECTORS}" for sector in range(SECTORS)),
    "spectrum_centroid",
    "spectrum_slope",
    "spectrum_entropy",
)
SPECTRUM = Family({0: _NAMES}, _compute, bytes_per_pixel=20)
