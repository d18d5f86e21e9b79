"""Finding how far two tiles overlap, from the strips along their facing edges.

`gpuskin.ops.register_pairs` tapers a frame's borders, which is where a narrow overlap lies. These
strips are not tapered, and each offset is judged against what noise gives for its own area.
"""

import numpy as np
import scipy.fft

from gpuskin.backend import Array, Backend, backend_of, to_host
from gpuskin.mosaic.markings import fixed_stripes
from gpuskin.mosaic.matches import Matches
from gpuskin.mosaic.parameters import StitchParameters
from gpuskin.ops.resample import resample

THUMBNAIL_SIDE = 256
# Tiles from this size up are at least halved, since their finest detail is mostly grain.
HALVE_FROM = 128
# Narrower overlaps are searched at full size, as a thumbnail holds too little of them.
NARROW_PIXELS, MIN_THUMBNAIL_ROWS = 32, 4
# The band-pass filter is the difference of two box means, of these widths in px.
FINE_BOX, COARSE_BOX = 3, 7
# The filter's radius. A strip needs this many more rows than the overlap that is sought in it.
FILTER_REACH = (FINE_BOX + COARSE_BOX) // 2 - 1
# In mean absolute values. It keeps specks from outvoting the rest.
CLIP = 2.0
# An edge's DCT coefficients below this index are mostly shading.
SLOWEST_WAVE = 4
# With fewer tiles, their mean is more scene than fixed pattern.
MIN_TILES_FOR_PATTERN, PATTERN_TILES = 5, 32
STRIPE_TILES = 8
# A tile is blank under this share of the contrast at this percentile of the tiles.
BLANK_CONTRAST, USUAL_PERCENTILE = 0.1, 75
BYTES_PER_PIXEL = 80
# A tile's brightness is kept in this many cells along its shorter side.
CELLS = 24
# Two tiles show one view if they correlate this well, when reduced to this many cells a side.
SAME_VIEW, VIEW_CELLS = 0.7, 16
MIN_TILES_FOR_REPEATS, MAX_REPEATS = 4, 5
# The widest search: the overlap and the sideways offset, as shares of a tile.
WIDEST_OVERLAP, WIDEST_SIDEWAYS = 0.9, 0.4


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
    cells : ndarray of float32, (n, rows, columns)
        Each tile's means over a coarse grid of squares, from its top left corner.
    cell_shares : ndarray, (2,)
        A square's side, as a share of the tile's height and of its width.
    blank : ndarray of bool, (n,)
        Tiles with next to no contrast.
    stripes : ndarray, (y, x), or None
        A detector's fixed rows and columns, for `refine`. The searches here remove all lines.
    """

    def __init__(self, backend: Backend, tiles: np.ndarray, parameters: StitchParameters) -> None:
        self.backend, self.tiles, self.parameters = backend, tiles, parameters
        side = min(tiles.shape[1:])
        self.binning = max(round(side / THUMBNAIL_SIDE), 2 if side >= HALVE_FROM else 1)
        shape = tuple(size // self.binning for size in tiles.shape[1:])
        cell = max(min(shape) / CELLS, 1)
        grid = int(shape[0] / cell), int(shape[1] / cell)
        xp, done, held = backend.xp, 0, 5 * tiles[0].size
        self._bands, cells, contrast = (
            xp.empty((len(tiles), *each), np.float32) for each in (shape, grid, ())
        )

        def fill(images: Array, bands: Array, cells: Array, contrast: Array) -> None:
            thumbnails = reduced(images, self.binning)
            _band_pass(thumbnails, bands)
            cells[:] = resample(thumbnails, cell, grid)
            backend.kernels.mean_magnitudes(bands, 2, 1.0, contrast)

        for batch in backend.stream(tiles, held):
            part = slice(done, done := done + len(batch))
            outputs = self._bands[part], cells[part], contrast[part]
            backend.run_batches(fill, batch, *outputs, item_bytes=held)
        self.cells, self.cell_shares = to_host(cells), np.divide(cell, shape)
        contrast = to_host(contrast)
        self.blank = contrast <= BLANK_CONTRAST * np.percentile(contrast, USUAL_PERCENTILE)
        shown = np.flatnonzero(~self.blank)
        self._sample = shown[:: -(-len(shown) // PATTERN_TILES) or 1]
        self._bands -= self._pattern(self._bands[self._sample])
        self.stripes = fixed_stripes(tiles[self._sample[:STRIPE_TILES]])
        self._edge_patterns: dict[int, list[Array]] = {}

    @staticmethod
    def _pattern(bands: Array) -> Array:
        """Return the pattern that all tiles share, such as dust, scan lines or a dark border."""
        return bands.mean(axis=0) if len(bands) >= MIN_TILES_FOR_PATTERN else 0

    def match(self, pairs: np.ndarray, axis: int, reach: float, narrow: bool = True) -> Matches:
        """Find where the second of each of ``(m, 2)`` pairs lies, below or right of the first.

        `reach` is the largest overlap to try, as a share of a tile. Without `narrow`, only the
        thumbnails are searched. A pair with a blank tile gets no overlap and no evidence. A peak at
        the edge of the search gets no evidence either, since the true one may lie beyond.
        """
        found = Matches.none(len(pairs))
        found.offsets[:] = 0
        shown, sideways = ~self.blank[pairs].any(axis=1), self.parameters.max_sideways
        if shown.any():
            found[shown] = self._match_thumbnails(pairs[shown], axis, reach, sideways)
        if narrow:
            self.try_narrow(found, pairs, axis)
        return found

    def try_narrow(self, found: Matches, pairs: np.ndarray, axis: int) -> None:
        """Search the edges at full size, where a match in `found` is narrow or uncertain."""
        certain = self.parameters.certain_evidence
        in_doubt = (found.evidence < certain) | (found.overlaps < NARROW_PIXELS)
        rows = np.flatnonzero(in_doubt & ~self.blank[pairs].any(axis=1))
        if self.binning > 1 and len(rows):
            narrow = self._match_edges(pairs[rows], axis)
            found.adopt(rows, narrow, np.minimum(found.evidence[rows], certain))

    def widen(self, found: Matches, pairs: np.ndarray, axis: int, reach: float) -> np.ndarray:
        """Search the `pairs` of `found` again if they are not certain, as far as `reach`.

        Better matches replace those in `found`. Returns ``bool (m,)``: the pairs that have become
        plausible by it.
        """
        parameters, before = self.parameters, found.evidence.copy()
        rows = np.flatnonzero(self.uncertain(found, pairs))
        if len(rows):
            sideways = max(parameters.max_sideways, WIDEST_SIDEWAYS * (reach >= WIDEST_OVERLAP))
            wide = self._match_thumbnails(pairs[rows], axis, reach, sideways)
            # A wider search finds higher chance peaks, so one at a new place needs more evidence.
            moved = np.abs(wide.offsets - found.offsets[rows]).max(axis=1) > 2 * self.binning
            least = np.where(moved & (before[rows] > 0), parameters.possible_evidence, 0)
            found.adopt(rows, wide, np.maximum(before[rows], least))
        return found.evidence > np.maximum(before, parameters.possible_evidence)

    def uncertain(self, found: Matches, pairs: np.ndarray) -> np.ndarray:
        """Return ``bool (m,)``: the pairs that have no blank tile and no certain match."""
        return (found.evidence < self.parameters.certain_evidence) & ~self.blank[pairs].any(axis=1)

    def _as_matches(self, table: Array, binning: int) -> Matches:
        """Name the columns of `_best_overlap`. A search is good to half a thumbnail's pixel."""
        overlaps, sideways, scores, evidence = to_host(table).T
        offsets = binning * np.column_stack([overlaps, sideways])
        return Matches(offsets, scores, evidence, np.full(len(scores), self.binning / 2))

    def _match_thumbnails(
        self, pairs: np.ndarray, axis: int, reach: float, sideways: float
    ) -> Matches:
        bands = facing(self._bands, axis)
        depth = min(int(reach * bands.shape[1]) + MIN_THUMBNAIL_ROWS, bands.shape[1])
        least = MIN_THUMBNAIL_ROWS if self.binning > 1 else 1
        noise = self.parameters.noise_evidence
        table = self.backend.map_batches(
            lambda part: _best_overlap(
                bands[part[:, 0], -depth:], bands[part[:, 1], :depth], least, sideways, noise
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
        sideways, noise = self.parameters.max_sideways, self.parameters.noise_evidence
        table = self.backend.map_batches(
            lambda first, second: _best_overlap(
                _band_pass(put(first)) - lower, _band_pass(put(second)) - upper, 1, sideways, noise
            ),
            edges[0][pairs[:, 0]],
            edges[1][pairs[:, 1]],
            item_bytes=BYTES_PER_PIXEL * edges[0][0].size,
        )
        return self._as_matches(table, 1)

    def repeated_share(self) -> float:
        """Return the share of the tiles, blank ones aside, whose view another tile repeats."""
        count, height, width = self.cells.shape
        cell = max(min(height, width) / VIEW_CELLS, 1)
        cells = resample(self.cells, cell, (int(height / cell), int(width / cell)))[~self.blank]
        if len(cells) < MIN_TILES_FOR_REPEATS:
            return 0
        # The offset keeps black regions from outweighing the skin.
        logs = np.log(np.abs(cells) + np.abs(cells).mean(axis=(1, 2), keepdims=True))
        views = (logs - box_mean(logs, FINE_BOX)).reshape(len(logs), -1)
        # The pattern that all tiles share is removed. The floor keeps a faint rest from matching.
        least = np.linalg.norm(views, axis=1, keepdims=True) / 2 + 1e-9
        views -= np.median(views, axis=0)
        views /= np.maximum(np.linalg.norm(views, axis=1, keepdims=True), least)
        repeats = (views @ views.T > SAME_VIEW).sum(axis=1) - 1
        # Many tiles that are all alike show the background.
        return float(np.mean((repeats > 0) & (repeats <= min(MAX_REPEATS, count // 2 - 1))))

    def continuity(self, axis: int) -> np.ndarray:
        """Score how well each tile's far edge continues into each tile's near edge, if they abut.

        Returns
        -------
        ndarray, (n, n)
            In SDs of noise; row ``i``, column ``j`` is for ``j`` below or right of ``i``.
        """
        spectra, tiles = [], facing(self.tiles, axis)
        for edge in tiles[:, -self.binning :], tiles[:, : self.binning]:
            lines = reduced(edge, self.binning)[:, 0].astype(float)
            lines /= np.maximum(lines.mean(axis=1, keepdims=True), 1e-9)
            lines -= self._pattern(lines[~self.blank])
            # The stage's error decorrelates the upper half of the frequencies.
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


def _band_pass(images: Array, out: Array = None) -> Array:
    """Keep the detail of ``(n, y, x)`` images that is 3 to 9 px wide."""
    smooth = box_mean(images, FINE_BOX)
    return backend_of(images).xp.subtract(smooth, box_mean(smooth, COARSE_BOX), out=out)


def _best_overlap(first: Array, second: Array, least: int, sideways: float, noise: float) -> Array:
    """Slide the top of each `second` strip over the bottom of `first`, from `least` rows on.

    It also moves `sideways` by up to that share of its length. `noise` is `noise_evidence`.
    Returns ``(m, 4)``: the overlap, the sideways offset, the correlation and the evidence.
    """
    backend = backend_of(first)
    xp, fft, kernels = backend.xp, backend.fft, backend.kernels
    count, depth, length = first.shape
    side = max(int(sideways * length), 2)
    size = [scipy.fft.next_fast_len(n, real=True) for n in (2 * depth, length + side)]

    def spectra(strips: Array) -> Array:
        """Remove lines along and across the edge, and transform the strips and their squares."""
        padded = xp.zeros((count, 2, depth, size[1]), xp.float32)
        kernels.standardise_strips(xp.ascontiguousarray(strips), CLIP, padded)
        return fft.fft(fft.rfft(padded), size[0], axis=2)

    cross = spectra(second)
    xp.conjugate(cross, out=cross)
    cross *= spectra(first)
    # Half of the rows are padding, so the transforms along the strips leave them out.
    rows = fft.ifft(cross, axis=2, overwrite_x=True)[:, :, :depth]
    sums = xp.ascontiguousarray(fft.irfft(rows, size[1]))
    room = xp.empty((count, depth, 2 * side + 1), xp.float32)
    table = xp.empty((count, 4), xp.float32)
    kernels.best_overlaps(sums, length, least, float(noise), room, table)
    return table
