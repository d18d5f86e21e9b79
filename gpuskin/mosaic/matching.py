"""Finding how far two tiles overlap, from the strips along their facing edges.

`gpuskin.ops.register_pairs` tapers a frame's borders, which is where a narrow overlap lies. These
strips are not tapered, and each offset is judged against what chance gives for its own area.
"""

from functools import partial

import numpy as np
import scipy.fft

from gpuskin.backend import Array, Backend, backend_of, to_host
from gpuskin.ops.resample import resample

THUMBNAIL_SIDE = 256
# Even smaller tiles are halved down to this size, as grain fills their finest detail.
HALVE_FROM = 128
MAX_SIDEWAYS = 0.2
# Narrower overlaps are searched at full size, as a thumbnail holds too little of them.
NARROW_PIXELS, MIN_THUMBNAIL_ROWS = 32, 4
# Evidence is in SDs of chance, whose best of all offsets is about 4.
CHANCE, POSSIBLE, CERTAIN = 4.2, 5.5, 8.0
PEAK_RADIUS = 5
CLIP = 2.0
# With fewer tiles, their mean is more scene than fixed pattern.
MIN_TILES_FOR_PATTERN, PATTERN_TILES = 5, 32
BLANK_CONTRAST = 0.1
BYTES_PER_PIXEL = 80


def facing(images: Array, axis: int) -> Array:
    """View ``(..., y, x)`` images so that a neighbour along `axis` lies below."""
    return images.swapaxes(-1, -2) if axis else images


def reduced(images: Array, binning: int) -> Array:
    """Return the ``float32`` means of whole squares of ``(n, y, x)`` images."""
    height, width = (size // binning for size in images.shape[1:])
    source = images if images.dtype == "uint8" else images.astype("float32")
    return resample(source, binning, (height, width))


class Matcher:
    """Compares the edges of grey ``(n, y, x)`` host tiles on a device.

    Attributes
    ----------
    binning : int
        Pixels a side in a thumbnail's pixel.
    thumbnails : array of float32, (n, y, x)
        On the device.
    blank : ndarray of bool, (n,)
        Tiles with next to no contrast.
    """

    def __init__(self, backend: Backend, tiles: np.ndarray) -> None:
        self.backend, self.tiles = backend, tiles
        side = min(tiles.shape[1:])
        self.binning = max(round(side / THUMBNAIL_SIDE), 2 if side >= HALVE_FROM else 1)
        xp, held = backend.xp, 5 * tiles[0].size
        self.thumbnails = xp.concatenate(
            [
                backend.map_batches(partial(reduced, binning=self.binning), batch, item_bytes=held)
                for batch in backend.stream(tiles, held)
            ]
        )
        self._bands = backend.map_batches(
            _band_pass, self.thumbnails, item_bytes=16 * self.thumbnails[0].size
        )
        contrast = to_host(xp.abs(self._bands[:, ::2, ::2]).mean(axis=(1, 2)))
        self.blank = contrast <= BLANK_CONTRAST * np.percentile(contrast, 75)
        shown = np.flatnonzero(~self.blank)
        self._sample = shown[:: -(-len(shown) // PATTERN_TILES) or 1]
        self._bands -= self._pattern(self._bands[self._sample])
        self._edge_patterns: dict[int, list[Array]] = {}

    @staticmethod
    def _pattern(bands: Array) -> Array:
        """Return what stays with the optics: dust, scan lines, a dark border."""
        return bands.mean(axis=0) if len(bands) >= MIN_TILES_FOR_PATTERN else 0

    def match(self, pairs: np.ndarray, axis: int, reach: float) -> np.ndarray:
        """Find where the second of each of ``(m, 2)`` pairs lies, below or right of the first.

        `reach` is the largest overlap to try, as a share of a tile.

        Returns
        -------
        ndarray, (m, 4)
            The overlap and the second tile's sideways offset, px; the correlation there; and
            the evidence for it, in SDs of chance.
        """
        found = np.zeros((len(pairs), 4))
        shown = ~self.blank[pairs].any(axis=1)
        if shown.any():
            found[shown] = self._match_thumbnails(pairs[shown], axis, reach)
        doubtful = np.flatnonzero(shown & ((found[:, 3] < CERTAIN) | (found[:, 0] < NARROW_PIXELS)))
        if self.binning > 1 and len(doubtful):
            narrow = self._match_edges(pairs[doubtful], axis)
            better = narrow[:, 3] > np.minimum(found[doubtful, 3], CERTAIN)
            found[doubtful[better]] = narrow[better]
        return found

    def _match_thumbnails(self, pairs: np.ndarray, axis: int, reach: float) -> np.ndarray:
        bands = facing(self._bands, axis)
        depth = min(int(reach * bands.shape[1]) + MIN_THUMBNAIL_ROWS, bands.shape[1])
        least = MIN_THUMBNAIL_ROWS if self.binning > 1 else 1
        found = to_host(
            self.backend.map_batches(
                lambda part: _best_overlap(
                    bands[part[:, 0], -depth:], bands[part[:, 1], :depth], least
                ),
                self.backend.put(pairs),
                item_bytes=BYTES_PER_PIXEL * depth * bands.shape[2],
            )
        )
        found[:, :2] *= self.binning
        found[:, 0] += self.tiles.shape[1 + axis] % self.binning
        return found

    def _match_edges(self, pairs: np.ndarray, axis: int) -> np.ndarray:
        tiles, put = facing(self.tiles, axis), self.backend.put
        depth = max(NARROW_PIXELS, MIN_THUMBNAIL_ROWS * self.binning) + 4
        edges = tiles[:, -depth:], tiles[:, :depth]
        if axis not in self._edge_patterns:
            bands = (_band_pass(put(edge[self._sample])) for edge in edges)
            self._edge_patterns[axis] = [self._pattern(band) for band in bands]
        lower, upper = self._edge_patterns[axis]
        return to_host(
            self.backend.map_batches(
                lambda first, second: _best_overlap(
                    _band_pass(put(first)) - lower, _band_pass(put(second)) - upper, 1
                ),
                edges[0][pairs[:, 0]],
                edges[1][pairs[:, 1]],
                item_bytes=BYTES_PER_PIXEL * edges[0][0].size,
            )
        )

    def continuity(self, axis: int) -> np.ndarray:
        """Say how well each tile's far edge runs on into each tile's near edge, with no overlap.

        Returns
        -------
        ndarray, (n, n)
            In SDs of chance; row ``i``, column ``j`` is for ``j`` below or right of ``i``.
        """
        spectra = []
        for row in (-1, 0):
            lines = to_host(facing(self.thumbnails, axis)[:, row]).astype(float)
            lines /= np.maximum(lines.mean(axis=1, keepdims=True), 1e-9)
            lines -= self._pattern(lines[~self.blank])
            # The slowest waves are mostly shading, and the fastest are lost to the stage's error.
            waves = scipy.fft.dct(lines, axis=1)[:, 4 : lines.shape[1] // 2]
            waves *= ~self.blank[:, None] * np.sqrt(np.arange(waves.shape[1]) + 4)
            spectra.append(waves / np.maximum(np.linalg.norm(waves, axis=1, keepdims=True), 1e-9))
        far, near = spectra
        return far @ near.T / np.sqrt(np.maximum(far**2 @ near.T**2, 1e-12))


def _band_pass(images: Array) -> Array:
    """Keep the detail of ``(n, y, x)`` images that is 3 to 9 px wide."""
    ndimage = backend_of(images).ndimage
    smooth = ndimage.uniform_filter(images.astype("float32"), (1, 3, 3))
    return smooth - ndimage.uniform_filter(smooth, (1, 7, 7))


def _standardised(strips: Array) -> Array:
    """Remove lines along and across the edge, and keep specks from outvoting the rest."""
    xp = backend_of(strips).xp
    strips = strips - strips.mean(axis=2, keepdims=True)
    strips -= strips.mean(axis=1, keepdims=True)
    strips /= xp.maximum(xp.abs(strips).mean(axis=(1, 2), keepdims=True), 1e-6)
    strips = xp.clip(strips, -CLIP, CLIP)
    return strips / xp.sqrt(xp.maximum(xp.square(strips).mean(axis=(1, 2), keepdims=True), 1e-6))


def _best_overlap(first: Array, second: Array, least: int) -> Array:
    """Slide the top of each `second` strip over the bottom of `first`; see `Matcher.match`."""
    backend = backend_of(first)
    xp, fft = backend.xp, backend.fft
    count, depth, length = first.shape
    side = max(int(MAX_SIDEWAYS * length), 2)
    size = [scipy.fft.next_fast_len(n, real=True) for n in (2 * depth, length + side)]

    def correlate(a: Array, b: Array) -> Array:
        """Return sums of products, by overlap from 1 and by sideways offset from ``-side``."""
        sums = fft.irfft2(fft.rfft2(a, s=size) * fft.rfft2(b, s=size).conj(), s=size)[:, :depth]
        return xp.concatenate([sums[:, ::-1, -side:], sums[:, ::-1, : side + 1]], axis=2)

    first, second = _standardised(first), _standardised(second)
    products = correlate(first, second)
    area = xp.arange(1, depth + 1)[:, None] * (length - xp.abs(xp.arange(-side, side + 1)))
    area = area.astype(xp.float32)
    # Where both strips are empty, chance gives little; where both hold one speck, much.
    evidence = products / xp.sqrt(xp.abs(correlate(first**2, second**2)) + 0.01 * area)
    evidence /= xp.sqrt(xp.maximum(xp.square(evidence).mean(axis=(1, 2), keepdims=True), 1e-6))
    best = evidence[:, least - 1 :].reshape(count, -1).argmax(axis=1)
    pair, row, column = xp.arange(count), best // (2 * side + 1) + least - 1, best % (2 * side + 1)
    far_rows = xp.abs(xp.arange(depth) - row[:, None]) > PEAK_RADIUS
    far_columns = xp.abs(xp.arange(2 * side + 1) - column[:, None]) > PEAK_RADIUS
    rival = (evidence * (far_rows[:, :, None] | far_columns[:, None])).max(axis=(1, 2))
    # A repeating pattern, such as JPEG's blocks, matches as well at many other offsets.
    strength = evidence[pair, row, column] * CHANCE / xp.maximum(rival, CHANCE)
    correlation = products / area

    def at(down: int, right: int) -> Array:
        rows, columns = xp.clip(row + down, 0, depth - 1), xp.clip(column + right, 0, 2 * side)
        return correlation[pair, rows, columns]

    def vertex(before: Array, after: Array) -> Array:
        bend = xp.maximum(2 * at(0, 0) - before - after, 1e-6)
        return xp.clip((after - before) / (2 * bend), -1, 1)

    overlap = row + 1 + vertex(at(-1, 0), at(1, 0))
    sideways = column - side + vertex(at(0, -1), at(0, 1))
    columns = overlap, sideways, xp.clip(at(0, 0), 0, 1), strength
    return xp.stack([values.astype(xp.float32) for values in columns], axis=1)
