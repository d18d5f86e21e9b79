"""Which cell of the grid each tile belongs in."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from gpuskin.errors import InputError, UsageError
from gpuskin.mosaic.matching import CERTAIN, CHANCE, Matcher

ORDERS = ("rows", "snake-rows", "columns", "snake-columns")
CORNERS = ("top-left", "top-right", "bottom-left", "bottom-right")
# Each layout is judged by the seams of a few tiles, and of more only if those leave doubt.
PROBED_TILES = (6, 24)
# In SDs of chance, over all of a layout's seams.
CONTINUOUS = 4.0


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
    """

    grid: tuple[int, int] | None = None
    order: str | None = None
    start: str | None = None
    overlap: float | None = None
    numbers: tuple[int, ...] | None = None
    line: int | None = None
    likely_order: str = "rows"

    def __post_init__(self) -> None:
        for name, value, allowed in (("order", self.order, ORDERS), ("start", self.start, CORNERS)):
            if value not in (None, *allowed):
                raise UsageError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
        if self.grid is not None and min(self.grid) < 1:
            raise UsageError(f"a grid needs at least one row and one column, not {self.grid}")
        if self.overlap is not None and not 0 <= self.overlap <= 0.7:
            raise UsageError(f"overlap must be 0 to 70% of a tile, not {self.overlap:.0%}")


@dataclass(frozen=True)
class Layout:
    """One way to lay the tiles out; ``cells[i]`` is tile ``i``'s row and column."""

    grid: tuple[int, int]
    order: str
    start: str
    cells: np.ndarray

    @classmethod
    def of(cls, grid: tuple[int, int], order: str, start: str, numbers: np.ndarray) -> "Layout":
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


def find_layout(matcher: Matcher, scan: Scan, reach: float) -> tuple[Layout, str]:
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
    layouts, basis = expected + others, "assumed"
    if scan.overlap != 0:
        layouts, basis = _by_overlaps(_Probe(matcher, reach), expected, others)
    if len(layouts) > 1:
        joins = [matcher.continuity(axis) for axis in (0, 1)]
        seams = [
            np.concatenate([joins[axis][tuple(layout.pairs(axis).T)] for axis in (0, 1)])
            for layout in layouts
        ]
        best = int(np.argmax([values.sum() for values in seams]))
        if seams[best].sum() > CONTINUOUS * math.sqrt(len(seams[best])):
            layouts, basis = [layouts[best]], "edges" if basis == "assumed" else basis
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
    """Matches the seams that layouts claim, each only once."""

    def __init__(self, matcher: Matcher, reach: float) -> None:
        self._matcher, self._reach = matcher, reach
        self._evidence: tuple[dict[tuple[int, int], float], ...] = ({}, {})
        shown = np.flatnonzero(~matcher.blank)
        self._tiles = np.random.default_rng(0).permutation(shown)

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
                found = self._matcher.match(np.array(new), axis, self._reach)
                belief = np.clip((found[:, 3] - CHANCE) / (CERTAIN - CHANCE - 1), 0, 1)
                known.update(zip(new, belief, strict=True))
            matched[:, axis] = [sum(known[pair] for pair in own) for own in claimed]
            tried[:, axis] = [len(own) for own in claimed]
        return matched, tried


def _by_overlaps(
    probe: _Probe, expected: list[Layout], others: list[Layout]
) -> tuple[list[Layout], str]:
    """Return the layouts that the overlaps leave in the running, likeliest first."""
    few, many = PROBED_TILES
    if expected:
        matched, tried = probe.support(expected, few)
        total = matched.sum(axis=1)
        best = int(total.argmax())
        clear = (total > total[best] - 1.5).sum() == 1
        if clear and tried[best].min() >= 2 and (matched[best] > 0.7 * tried[best]).all():
            return [expected[best]], "overlaps"
    layouts = expected + others
    matched, tried = (counts.sum(axis=1) for counts in probe.support(layouts, many))
    if matched.max() < max(0.5, 0.15 * tried[matched.argmax()]):
        return layouts, "assumed"
    # A layout that claims seams which do not match loses to one that claims no more than it has.
    merit = matched - 0.02 * (tried - matched) * (np.arange(len(layouts)) >= len(expected))
    running = [
        index for index in np.argsort(-merit, kind="stable") if merit[index] > merit.max() - 0.5
    ]
    return [layouts[index] for index in running], "overlaps"
