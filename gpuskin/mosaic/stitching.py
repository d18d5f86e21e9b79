"""Stitching tiles into one image."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gpuskin.backend import Array, backend_for, falls_back, to_host
from gpuskin.errors import InputError
from gpuskin.mosaic.blend import blend
from gpuskin.mosaic.layout import Basis, Layout, Scan, find_layout
from gpuskin.mosaic.levels import Levels, estimate_levels
from gpuskin.mosaic.markings import footer_rows, overlay_mask, spread_between
from gpuskin.mosaic.matching import Matcher
from gpuskin.mosaic.parameters import StitchParameters
from gpuskin.mosaic.positions import solve_positions
from gpuskin.mosaic.seams import Seams, measure_seams
from gpuskin.ops.grey import as_images, grey_range

MIN_TILE_SIDE = 48
# The search reaches this share of a tile past a stated overlap.
OVERLAP_MARGIN = 0.1
# This share of the tiles, or one tile, may match nothing without the grid being refused.
SPOILT_SHARE = 0.05
# Signs of two scans: over this share of the tiles is repeated, or at most this share of the seams
# between two rows or columns matches.
MAX_REPEATED_SHARE, MAX_TORN_SHARE = 0.5, 0.4


@dataclass(frozen=True)
class Mosaic:
    """Stitched tiles, on the host.

    Attributes
    ----------
    image : ndarray, (y, x) or (y, x, 3)
        In the tiles' type, and 0 where no tile lies.
    positions : ndarray, (n, 2)
        Each tile's top left corner in `image`, (y, x) in px. It is painted at the nearest pixel.
    scores : ndarray, (n,)
        The mean score of the seams that placed each tile; 0 if the grid alone did.
    tile_shape : (int, int)
        Without the footer.
    footer_rows : int
    layout : Layout
    layout_basis : {"given", "overlaps", "edges", "assumed"}
    seams : Seams
    used : ndarray of bool, (m,)
        The seams that placed the tiles.
    blank : ndarray of bool, (n,)
    levels : Levels
    """

    image: np.ndarray
    positions: np.ndarray
    scores: np.ndarray
    tile_shape: tuple[int, int]
    footer_rows: int
    layout: Layout
    layout_basis: Basis
    seams: Seams
    used: np.ndarray
    blank: np.ndarray
    levels: Levels

    @property
    def overlap(self) -> np.ndarray:
        """The usual overlap down and across, as shares of a tile; NaN along a strip's width."""
        shares = 1 - np.diag(self.seams.steps) / self.tile_shape
        return np.where(np.greater(self.layout.grid, 1), shares, np.nan)

    @property
    def abutted(self) -> bool:
        """Whether the tiles were laid side by side, with no overlap."""
        return not np.nan_to_num(self.overlap).any()

    @property
    def islands(self) -> int:
        """How many groups of tiles hold together by their seams. A whole mosaic is one."""
        first, second = self.seams.pairs[self.used].T
        links = coo_array((np.ones(len(first)), (first, second)), shape=(len(self.positions),) * 2)
        return int((np.bincount(connected_components(links)[1]) > 1).sum())

    @property
    def misfits(self) -> np.ndarray:
        """How far each seam's measured offset is from the final one, px; NaN if unmatched."""
        first, second = self.positions[self.seams.pairs.T]
        return np.hypot(*(second - first - self.seams.offsets).T)


@falls_back
def stitch(
    tiles: Array,
    scan: Scan | None = None,
    device: str = "auto",
    level: bool = True,
    *,
    parameters: StitchParameters | None = None,
) -> Mosaic:
    """Find where each tile lies, even out their brightness, and blend them.

    Parameters
    ----------
    tiles : array, (n, y, x) or (n, y, x, 3)
        In the order in which they were taken.
    scan : Scan, optional
        What is known of the grid, the order and the overlap.
    device : {"auto", "cpu", "gpu"}
    level : bool
        Correct shading and gains.
    parameters : StitchParameters, optional

    Returns
    -------
    Mosaic

    References
    ----------
    Pairs are registered and then placed together, after Muhlich et al. (2022),
    doi:10.1093/bioinformatics/btac544.

    Examples
    --------
    >>> scene = np.random.default_rng(0).integers(0, 256, (100, 260), np.uint8)
    >>> found = stitch(np.stack([scene[:, 160:], scene[:, 80:180], scene[:, :100]]))
    >>> found.layout.start, found.positions.round().tolist()
    ('top-right', [[0.0, 160.0], [0.0, 80.0], [0.0, 0.0]])
    """
    scan, backend = scan or Scan(), backend_for(device, tiles, like="stitch")
    parameters = parameters or StitchParameters()
    tiles = _checked(to_host(tiles))
    black, white = grey_range(as_images(tiles).reshape(*tiles.shape[:2], -1))
    if black < 0:
        raise InputError("the tiles' values are signed; shift them so that black is 0")
    white = max(white, float(tiles.max()))
    grey = tiles
    if tiles.ndim == 4:  # A stain may show in one channel only.
        grey = tiles[..., tiles[:, ::32, ::32].std(axis=(1, 2)).mean(axis=0).argmax()]
    spread = spread_between(grey)
    footer = footer_rows(spread)
    height = len(spread) - footer
    tiles, grey = tiles[:, :height], grey[:, :height]
    overlay = overlay_mask(spread[:height], len(tiles))
    if overlay is not None:
        grey = grey.copy()
        grey[:, overlay] = np.median(grey[:, ::8, ::8], axis=(1, 2))[:, None]
    # A stated overlap never narrows the search, since a faint peak stands out less in a narrow one.
    reach = max(parameters.max_overlap, (scan.overlap or 0) + OVERLAP_MARGIN)
    with backend.active():
        matcher = Matcher(backend, grey, parameters)
        may_be_two_scans = not (scan.grid or scan.one_scan)
        if may_be_two_scans and matcher.repeated_share() > MAX_REPEATED_SHARE:
            raise InputError(
                "most of its tiles show the same skin as another, as in two scans or channels;"
                " give each a folder of its own, or, if they are one scan, give --grid ROWSxCOLS"
            )
        layout, basis = find_layout(matcher, scan, reach)
        seams = measure_seams(matcher, layout, scan.overlap, reach)
        positions, used = solve_positions(seams, layout)
        scores = _tile_scores(seams, used, len(tiles))
        if used.any() and not (scan.grid or scan.line or layout.grid[0] == layout.grid[1]):
            _check_found_grid(layout, seams, used, matcher.blank, scores == 0, parameters.min_held)
        if may_be_two_scans:
            _check_one_scan(layout, seams, used, scores == 0, parameters.min_held)
        corners, blank = np.rint(positions).astype(int), matcher.blank
        levels = Levels.unchanged(len(tiles))
        if level:
            levels = estimate_levels(matcher, seams, corners, used)
        del matcher, grey
        shape = (height, tiles.shape[2])
        overlaps, doubtful = shape - np.diag(seams.steps), blank | (used.any() & (scores == 0))
        image = blend(
            backend,
            tiles,
            corners,
            levels.corrections,
            overlaps,
            doubtful,
            overlay,
            white,
            parameters.blend_steepness,
        )
    return Mosaic(
        image, positions, scores, shape, footer, layout, basis, seams, used, blank, levels
    )


def _tile_scores(seams: Seams, used: np.ndarray, count: int) -> np.ndarray:
    ends = seams.pairs[used].ravel()
    totals = np.bincount(ends, np.repeat(seams.scores[used], 2), count)
    return totals / np.maximum(np.bincount(ends, minlength=count), 1)


def _check_one_scan(
    layout: Layout, seams: Seams, used: np.ndarray, alone: np.ndarray, min_held: float
) -> None:
    """Refuse a grid that matches well, except along whole lines between its rows or columns."""
    between_matched = ~alone[seams.pairs].any(axis=1)
    lines = 2 * layout.cells[seams.pairs[:, 0], seams.axes] + seams.axes
    lines, used = lines[between_matched], used[between_matched]
    counts = np.bincount(lines)
    # One failed seam says nothing, so a strip is never refused here.
    torn = ((counts > 1) & (np.bincount(lines, used) <= MAX_TORN_SHARE * counts))[lines]
    # Where many tiles are too faint to match, whole lines fail by chance.
    if torn.any() and used[~torn].sum() >= min_held * (~torn).sum() > 0 and alone.mean() < 1 / 2:
        raise InputError(
            "its tiles form groups that do not match each other, as two scans or channels would;"
            " give each a folder of its own, or, if they are one scan, give --grid {}x{}".format(
                *layout.grid
            )
        )


def _check_found_grid(
    layout: Layout,
    seams: Seams,
    used: np.ndarray,
    blank: np.ndarray,
    alone: np.ndarray,
    min_held: float,
) -> None:
    """Refuse an inferred grid that has failed seams. A scan may have lost its last tile."""
    rows, columns = layout.grid
    excused = alone if (alone & ~blank).sum() <= max(1, SPOILT_SHARE * len(alone)) else blank
    held = used[~excused[seams.pairs].any(axis=1)]
    if held.sum() < min_held * len(held):
        raise InputError(
            f"its tiles fit a grid of {rows}x{columns} best, but only in part; restore any that "
            "are missing, or give --grid ROWSxCOLS"
        )


def _checked(tiles: np.ndarray) -> np.ndarray:
    if tiles.ndim < 3 or tiles.shape[3:] not in ((), (3,)) or tiles.dtype.kind not in "uif":
        raise InputError(f"expected tiles (n, y, x) or (n, y, x, 3), not shape {tiles.shape}")
    if len(tiles) < 2:
        raise InputError(f"a mosaic needs at least two tiles, not {len(tiles)}")
    if min(tiles.shape[1:3]) < MIN_TILE_SIDE:
        raise InputError(f"tiles under {MIN_TILE_SIDE} px a side cannot be stitched")
    return tiles
