"""Finding how far two tiles overlap, from the strips along their facing edges.

`gpuskin.ops.register_pairs` tapers a frame's borders, which is where a narrow overlap lies. These
strips are not tapered, and each offset is judged against what noise gives for its own area.
"""

from functools import partial

import numpy as np
import scipy.fft

from gpuskin.backend import Array, Backend, backend_of, to_host
from gpuskin.mosaic.matches import Matches
from gpuskin.mosaic.parameters import StitchParameters
from gpuskin.ops.resample import resample

THUMBNAIL_SIDE = 256
# Even smaller tiles are halved down to this size, as grain fills their finest detail.
HALVE_FROM = 128
# Narrower overlaps are searched at full size, as a thumbnail holds too little of them.
NARROW_PIXELS, MIN_THUMBNAIL_ROWS = 32, 4
# The band-pass filter is the difference of two box means, of these widths in px.
FINE_BOX, COARSE_BOX = 3, 7
# Half its support: rows this near a strip's cut edge see past it.
FILTER_REACH = (FINE_BOX + COARSE_BOX) // 2 - 1
# In mean absolute values. It keeps specks from outvoting the rest.
CLIP = 2.0
# Of an edge's cosine waves, those below this number are mostly shading.
SLOWEST_WAVE = 4
# With fewer tiles, their mean is more scene than fixed pattern.
MIN_TILES_FOR_PATTERN, PATTERN_TILES = 5, 32
# A tile is blank under this share of the contrast at this percentile of the tiles.
BLANK_CONTRAST, USUAL_PERCENTILE = 0.1, 75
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

    def __init__(self, backend: Backend, tiles: np.ndarray, parameters: StitchParameters) -> None:
        self.backend, self.tiles, self.parameters = backend, tiles, parameters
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
        self.blank = contrast <= BLANK_CONTRAST * np.percentile(contrast, USUAL_PERCENTILE)
        shown = np.flatnonzero(~self.blank)
        self._sample = shown[:: -(-len(shown) // PATTERN_TILES) or 1]
        self._bands -= self._pattern(self._bands[self._sample])
        self._edge_patterns: dict[int, list[Array]] = {}

    @staticmethod
    def _pattern(bands: Array) -> Array:
        """Return what stays with the optics: dust, scan lines, a dark border."""
        return bands.mean(axis=0) if len(bands) >= MIN_TILES_FOR_PATTERN else 0

    def match(self, pairs: np.ndarray, axis: int, reach: float) -> Matches:
        """Find where the second of each of ``(m, 2)`` pairs lies, below or right of the first.

        `reach` is the largest overlap to try, as a share of a tile. A pair with a blank tile gets
        no overlap and no evidence.
        """
        found, certain = Matches.none(len(pairs)), self.parameters.certain_evidence
        found.offsets[:] = 0
        shown = ~self.blank[pairs].any(axis=1)
        if shown.any():
            found[shown] = self._match_thumbnails(pairs[shown], axis, reach)
        in_doubt = (found.evidence < certain) | (found.overlaps < NARROW_PIXELS)
        doubtful = np.flatnonzero(shown & in_doubt)
        if self.binning > 1 and len(doubtful):
            narrow = self._match_edges(pairs[doubtful], axis)
            found.adopt(doubtful, narrow, np.minimum(found.evidence[doubtful], certain))
        return found

    def _as_matches(self, table: Array, binning: int) -> Matches:
        """Name the columns of `_best_overlap`. A search is good to half a thumbnail's pixel."""
        overlaps, sideways, scores, evidence = to_host(table).T
        offsets = binning * np.column_stack([overlaps, sideways])
        return Matches(offsets, scores, evidence, np.full(len(scores), self.binning / 2))

    def _match_thumbnails(self, pairs: np.ndarray, axis: int, reach: float) -> Matches:
        bands = facing(self._bands, axis)
        depth = min(int(reach * bands.shape[1]) + MIN_THUMBNAIL_ROWS, bands.shape[1])
        least = MIN_THUMBNAIL_ROWS if self.binning > 1 else 1
        table = self.backend.map_batches(
            lambda part: _best_overlap(
                bands[part[:, 0], -depth:], bands[part[:, 1], :depth], least, self.parameters
            ),
            self.backend.put(pairs),
            item_bytes=BYTES_PER_PIXEL * depth * bands.shape[2],
        )
        found = self._as_matches(table, self.binning)
        found.overlaps[:] += self.tiles.shape[1 + axis] % self.binning
        return found

    def _match_edges(self, pairs: np.ndarray, axis: int) -> Matches:
        tiles, put = facing(self.tiles, axis), self.backend.put
        depth = max(NARROW_PIXELS, MIN_THUMBNAIL_ROWS * self.binning) + FILTER_REACH
        edges = tiles[:, -depth:], tiles[:, :depth]
        if axis not in self._edge_patterns:
            bands = (_band_pass(put(edge[self._sample])) for edge in edges)
            self._edge_patterns[axis] = [self._pattern(band) for band in bands]
        lower, upper = self._edge_patterns[axis]
        table = self.backend.map_batches(
            lambda first, second: _best_overlap(
                _band_pass(put(first)) - lower, _band_pass(put(second)) - upper, 1, self.parameters
            ),
            edges[0][pairs[:, 0]],
            edges[1][pairs[:, 1]],
            item_bytes=BYTES_PER_PIXEL * edges[0][0].size,
        )
        return self._as_matches(table, 1)

    def continuity(self, axis: int) -> np.ndarray:
        """Say how well each tile's far edge runs on into each tile's near edge, with no overlap.

        Returns
        -------
        ndarray, (n, n)
            In SDs of noise; row ``i``, column ``j`` is for ``j`` below or right of ``i``.
        """
        spectra = []
        for row in (-1, 0):
            lines = to_host(facing(self.thumbnails, axis)[:, row]).astype(float)
            lines /= np.maximum(lines.mean(axis=1, keepdims=True), 1e-9)
            lines -= self._pattern(lines[~self.blank])
            # The faster half of the waves is lost to the stage's error.
            waves = scipy.fft.dct(lines, axis=1)[:, SLOWEST_WAVE : lines.shape[1] // 2]
            waves *= ~self.blank[:, None] * np.sqrt(np.arange(waves.shape[1]) + SLOWEST_WAVE)
            spectra.append(waves / np.maximum(np.linalg.norm(waves, axis=1, keepdims=True), 1e-9))
        far, near = spectra
        return far @ near.T / np.sqrt(np.maximum(far**2 @ near.T**2, 1e-12))


def box_mean(images: Array, width: int) -> Array:
    """Return the means of odd squares of ``(n, y, x)`` images, mirrored past their edges."""
    backend = backend_of(images)
    images = backend.xp.ascontiguousarray(images, dtype=np.float32)
    for reach in (width // 2, 0), (0, width // 2):
        source, images = images, backend.xp.empty_like(images)
        backend.kernels.box_means(source, *reach, images)
    return images


def _band_pass(images: Array) -> Array:
    """Keep the detail of ``(n, y, x)`` images that is 3 to 9 px wide."""
    smooth = box_mean(images, FINE_BOX)
    return smooth - box_mean(smooth, COARSE_BOX)


def _best_overlap(first: Array, second: Array, least: int, parameters: StitchParameters) -> Array:
    """Slide the top of each `second` strip over the bottom of `first`, from `least` rows on.

    Returns ``(m, 4)``: the overlap, the sideways offset, the correlation and the evidence.
    """
    backend = backend_of(first)
    xp, fft, kernels = backend.xp, backend.fft, backend.kernels
    count, depth, length = first.shape
    side = max(int(parameters.max_sideways * length), 2)
    size = [scipy.fft.next_fast_len(n, real=True) for n in (2 * depth, length + side)]

    def spectra(strips: Array) -> Array:
        """Remove lines along and across the edge, and transform the strips and their squares."""
        padded = xp.zeros((count, 2, *size), xp.float32)
        kernels.standardise_strips(xp.ascontiguousarray(strips), CLIP, padded)
        return fft.rfft2(padded)

    cross = spectra(second).conj()
    cross *= spectra(first)
    sums = xp.ascontiguousarray(fft.irfft2(cross, s=size, overwrite_x=True))
    room = xp.empty((count, depth, 2 * side + 1), xp.float32)
    table = xp.empty((count, 4), xp.float32)
    kernels.best_overlaps(sums, length, least, float(parameters.noise_evidence), room, table)
    return table
