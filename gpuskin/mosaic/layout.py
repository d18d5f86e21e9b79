"""Which cell of the grid each tile belongs in."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from gpuskin.choices import Corner, Order
from gpuskin.errors import InputError, UsageError
from gpuskin.mosaic.matches import Matches
from gpuskin.mosaic.matching import WIDEST_OVERLAP, Matcher

Basis = Literal["given", "overlaps", "edges", "assumed"]
ORDERS: tuple[Order, ...] = get_args(Order)
CORNERS: tuple[Corner, ...] = get_args(Corner)
MAX_OVERLAP = 0.7
# Each layout is judged by the seams of a few tiles, and of more only if those leave doubt.
PROBED_TILES = (6, 24)
# The few tiles suffice if a layout leads by this many seams, and this share match along each axis.
CLEAR_LEAD, CLEAR_SHARE = 1.5, 0.7
# Unrelated tiles match at up to this share of their seams.
ACCIDENTAL_SHARE = 0.15
# In matched seams: the penalty for a predicted seam that fails, and the least lead that counts.
UNMATCHED_COST, MIN_LEAD = 0.02, 0.5
# Abutted edges are continuous if their continuity, over all of a layout's seams, has this many SDs.
CONTINUOUS = 4.0
# Each predicted seam is penalised by this share of the mean continuity. A likelihood ratio would
# give a half, but tissue may be more continuous along one axis than along the other.
CLAIM_COST = 1 / 3


@dataclass(frozen=True)
class Scan:
    """What is known of how the tiles were taken. The images decide whatever is None.

    Attributes
    ----------
    grid : (int, int), optional
        Rows and columns.
    order : {"rows", "snake-rows", "columns", "snake-columns"}, optional
    start : {"top-left", "top-right", "bottom-left", "bottom-right"}, optional
        The first tile's corner.
    overlap : float, optional
        As a share of a tile. With 0, the tiles are laid side by side and not registered.
    numbers : tuple of int, optional
        Each tile's place in the scan, from 0, where some tiles are missing.
    line : int, optional
        Tiles in one line of the scan, be it a row or a column.
    likely_order : str
        The order to assume if the images do not show one.
    one_scan : bool
        The tiles are known to be of one scan, as when their names give each a row and a column.
        Groups that no seam joins are then placed by the grid, and not refused.
    """

    grid: tuple[int, int] | None = None
    order: Order | None = None
    start: Corner | None = None
    overlap: float | None = None
    numbers: tuple[int, ...] | None = None
    line: int | None = None
    likely_order: Order = "rows"
    one_scan: bool = False

    def __post_init__(self) -> None:
        for name, value, allowed in (("order", self.order, ORDERS), ("start", self.start, CORNERS)):
            if value not in (None, *allowed):
                raise UsageError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
        if self.grid is not None and min(self.grid) < 1:
            raise UsageError(f"a grid needs at least one row and one column, not {self.grid}")
        if self.overlap is not None and not 0 <= self.overlap <= MAX_OVERLAP:
            raise UsageError(
                f"overlap must be 0 to {MAX_OVERLAP:.0%} of a tile, not {self.overlap:.0%}"
            )


@dataclass(frozen=True)
class Layout:
    """One way to lay the tiles out; ``cells[i]`` is tile ``i``'s row and column."""

    grid: tuple[int, int]
    order: Order
    start: Corner
    cells: np.ndarray

    @classmethod
    def of(
        cls, grid: tuple[int, int], order: Order, start: Corner, numbers: np.ndarray
    ) -> "Layout":
        """Place the tiles that have these `numbers` in the scan."""
        by_rows = order.endswith("rows")
        line, along = np.divmod(numbers, grid[by_rows])
        if order.startswith("snake"):
            along = np.where(line % 2, grid[by_rows] - 1 - along, along)
        cells = np.column_stack([line, along] if by_rows else [along, line])
        mirrored = [start.startswith("bottom"), start.endswith("right")]
        return cls(grid, order, start, np.where(mirrored, np.subtract(grid, 1) - cells, cells))

    def pairs(self, axis: int) -> np.ndarray:
        """Return ``(m, 2)`` tiles and their neighbours below (axis 0) or to the right (1)."""
        index = np.full(self.grid, -1)
        index[tuple(self.cells.T)] = np.arange(len(self.cells))
        index = index.T if axis else index
        pairs = np.column_stack([index[:-1].ravel(), index[1:].ravel()])
        return pairs[(pairs >= 0).all(axis=1)]


def find_layout(matcher: Matcher, scan: Scan, reach: float) -> tuple[Layout, Basis]:
    """Choose the layout whose neighbours match best.

    Returns
    -------
    layout : Layout
    basis : {"given", "overlaps", "edges", "assumed"}
        What decided it.
    """
    count = len(matcher.tiles)
    numbers = np.arange(count) if scan.numbers is None else np.array(scan.numbers)
    expected, others = _candidates(scan, numbers)
    if len(expected) == 1 and not others:
        return expected[0], "given"
    layouts = expected + others
    basis: Basis = "assumed"
    if scan.overlap != 0:
        probe = _Probe(matcher, reach)
        layouts, basis = _by_overlaps(probe, expected, others)
    if len(layouts) > 1 and (continuous := _by_edges(matcher, layouts)):
        layouts, basis = [continuous], "edges" if basis == "assumed" else basis
    if len(layouts) > 1 and scan.overlap != 0:
        probe.widen()
        layouts, basis = _by_overlaps(probe, expected, others)
    chosen = layouts[0]
    if basis == "assumed" and not expected:
        raise InputError(
            f"the grid of its {count} tiles shows in neither their names nor their images; "
            "give --grid ROWSxCOLS"
        )
    if scan.grid and chosen.grid != scan.grid:
        fitting, given = ("x".join(map(str, grid)) for grid in (chosen.grid, scan.grid))
        raise InputError(f"its tiles fit a grid of {fitting}, not {given}; give --grid {fitting}")
    return chosen, basis


def _candidates(scan: Scan, numbers: np.ndarray) -> tuple[list[Layout], list[Layout]]:
    """Return the layouts of the expected grid, likeliest first, and those of other grids."""
    total = int(numbers.max()) + 1
    if scan.line:
        total = -(-total // scan.line) * scan.line
    if scan.grid and math.prod(scan.grid) != total:
        rows, columns = scan.grid
        raise InputError(
            f"holds {len(numbers)} tiles, but a grid of {rows}x{columns} has {rows * columns}; "
            "correct --grid, or restore the missing tiles"
        )
    grids = [(rows, total // rows) for rows in range(1, total + 1) if total % rows == 0]
    if scan.grid:
        grids = [scan.grid] if scan.order else [scan.grid, scan.grid[::-1]]
    orders = [scan.order] if scan.order else sorted(ORDERS, key=lambda o: o != scan.likely_order)
    expected: dict[bytes, Layout] = {}
    others: dict[bytes, Layout] = {}
    for order, start, grid in itertools.product(
        orders, [scan.start] if scan.start else CORNERS, grids
    ):
        if scan.line in (None, grid[order.endswith("rows")]):
            layout = Layout.of(grid, order, start, numbers)
            known = grid == scan.grid if scan.grid else scan.line or grid[0] == grid[1]
            (expected if known else others).setdefault(layout.cells.tobytes(), layout)
    if not expected and not others:
        raise InputError(f"its names show lines of {scan.line} tiles; correct --grid or --order")
    return list(expected.values()), list(others.values())


class _Probe:
    """Matches the seams that candidate layouts predict, each only once."""

    def __init__(self, matcher: Matcher, reach: float) -> None:
        self._matcher, self._reach = matcher, reach
        self._evidence: tuple[dict[tuple[int, int], float], ...] = ({}, {})
        parameters = matcher.parameters
        # Over this span of evidence, a seam goes from counting nothing to counting as one match.
        self._span = parameters.noise_evidence, parameters.certain_evidence - 1
        shown = np.flatnonzero(~matcher.blank)
        self._tiles = np.random.default_rng(0).permutation(shown)
        self._narrow = False
        self._tried: list[tuple[int, np.ndarray, Matches]] = []

    def _count(self, axis: int, pairs: np.ndarray, found: Matches) -> None:
        counts = np.interp(found.evidence, self._span, (0, 1))
        self._evidence[axis].update(zip(map(tuple, pairs.tolist()), counts, strict=True))

    def include_narrow(self) -> None:
        """Also search for narrow overlaps, in the seams that were tried and in later ones."""
        for axis, pairs, found in () if self._narrow else self._tried:
            self._matcher.try_narrow(found, pairs, axis)
            self._count(axis, pairs, found)
        self._narrow = True

    def widen(self) -> None:
        """Search again, as widely as possible, the seams that were tried and are not certain."""
        for axis, pairs, found in self._tried:
            self._matcher.widen(found, pairs, axis, WIDEST_OVERLAP)
            self._count(axis, pairs, found)

    def support(self, layouts: list[Layout], tiles: int) -> tuple[np.ndarray, np.ndarray]:
        """Count each layout's seams that match, and that were tried, by axis: ``(layouts, 2)``."""
        matched, tried = np.zeros((2, len(layouts), 2))
        for axis, known in enumerate(self._evidence):
            claimed = []
            for layout in layouts:
                pairs = layout.pairs(axis)
                probed = np.isin(pairs[:, 0], self._tiles[:tiles])
                probed &= ~self._matcher.blank[pairs[:, 1]]
                claimed.append([(first, second) for first, second in pairs[probed].tolist()])
            if new := sorted(set(itertools.chain(*claimed)) - set(known)):
                found = self._matcher.match(np.array(new), axis, self._reach, self._narrow)
                self._tried.append((axis, np.array(new), found))
                self._count(*self._tried[-1])
            matched[:, axis] = [sum(known[pair] for pair in own) for own in claimed]
            tried[:, axis] = [len(own) for own in claimed]
        return matched, tried


def _clear_leader(matched: np.ndarray, tried: np.ndarray) -> int | None:
    """Return the layout whose `_Probe.support` leaves no doubt, if there is one."""
    total = matched.sum(axis=1)
    best = int(total.argmax())
    alone = (total > total[best] - CLEAR_LEAD).sum() == 1
    held = tried[best].min() >= 2 and (matched[best] > CLEAR_SHARE * tried[best]).all()
    return best if alone and held else None


def _by_overlaps(
    probe: _Probe, expected: list[Layout], others: list[Layout]
) -> tuple[list[Layout], Basis]:
    """Return the layouts that the overlaps do not rule out, likeliest first."""
    few, many = PROBED_TILES
    # The thumbnails usually settle it, and the search for narrow overlaps costs as much again.
    for _ in range(2):
        if expected and (leader := _clear_leader(*probe.support(expected, few))) is not None:
            return [expected[leader]], "overlaps"
        probe.include_narrow()
    layouts = expected + others
    matched, tried = probe.support(layouts, many)
    unexpected = np.arange(len(layouts)) >= len(expected)
    # Few matches along an axis count as none, or chance matches would make a strip into a grid.
    matched[unexpected[:, None] & (matched < 2 * ACCIDENTAL_SHARE * tried)] = 0
    matched, tried = matched.sum(axis=1), tried.sum(axis=1)
    if matched.max() < max(MIN_LEAD, ACCIDENTAL_SHARE * tried[matched.argmax()]):
        return layouts, "assumed"
    merit = matched - UNMATCHED_COST * (tried - matched) * unexpected
    ranked = np.argsort(-merit, kind="stable")
    return [layouts[index] for index in ranked if merit[index] > merit.max() - MIN_LEAD], "overlaps"


def _by_edges(matcher: Matcher, layouts: list[Layout]) -> Layout | None:
    """Return the layout whose abutted edges are most continuous, if they clearly are."""
    joins = [matcher.continuity(axis) for axis in (0, 1)]

    def continuities(layout: Layout) -> np.ndarray:
        pairs = (layout.pairs(axis) for axis in (0, 1))
        shown = (one[~matcher.blank[one].any(axis=1)] for one in pairs)
        return np.concatenate([join[tuple(one.T)] for join, one in zip(joins, shown, strict=True)])

    seams = [continuities(layout) for layout in layouts]
    fullest = max(seams, key=np.sum)
    if fullest.sum() <= CONTINUOUS * math.sqrt(len(fullest)):
        return None
    # A grid claims more seams than a strip of the same tiles, and must not win by their noise.
    cost = CLAIM_COST * fullest.mean()
    return layouts[int(np.argmax([(values - cost).sum() for values in seams]))]
