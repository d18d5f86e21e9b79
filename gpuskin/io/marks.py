"""Tables of points on the junction, and of one label for each slice."""

import re
from pathlib import Path

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.notes import warn
from gpuskin.io.output import write_csv
from gpuskin.io.sheets import Table
from gpuskin.io.stacks import Layout

MARK_COLUMNS = ("slice", "y", "x")
NAPARI_COLUMNS = ("axis-0", "axis-1", "axis-2")
LAYER_COLUMNS = ("layer", "stratum", "label")
# What labs also call the strata.
STRATA = {"stratum corneum": "corneum", "sc": "corneum", "dej": "junction"}
# Fiji rounds a point's place to three decimals.
FIJI_ROUNDING = 0.002


def read_marks(table: Table, layout: Layout) -> np.ndarray:
    """Return the points of a table as ``(n, 3)``: slice, y and x in pixels, from 0.

    The table has the columns ``slice, y, x``, or is as napari saves points or Fiji measures them.
    It counts the slices as they were saved, and the result counts those that `layout` uses.
    """
    if table.find("axis-3") is not None:
        raise InputError(f"{table.path}: its points have four axes; mark a plain (z, y, x) stack")
    napari = table.find(NAPARI_COLUMNS[0]) is not None
    found = [table.find(name) for name in (NAPARI_COLUMNS if napari else MARK_COLUMNS)]
    columns = [column for column in found if column is not None]
    if len(columns) < 3:
        raise InputError(
            f"{table.path}: needs the columns slice, y and x, or the points of a stack as napari "
            "or Fiji saves them"
        )
    points = table.numbers(columns)
    for row, point in zip(table.rows, points, strict=True):
        if np.isnan(point).any():
            raise InputError(f"{table.path}: line {row.line} lacks its slice, y or x")
    in_order = [table.header[column] for column in sorted(columns)]
    if in_order == ["X", "Y", "Slice"] and len(points) and points[:, 0].min() >= 1:
        in_um = _fiji_used_um(points[:, 1:], layout)
        unit = "µm" if in_um else "pixels"
        warn(f"{table.path}: read as Fiji's, with slices from 1, and X and Y in {unit}")
        points[:, 0] -= 1
        points[:, 1:] /= layout.pixel_size if in_um else 1
    points[:, 0] = (points[:, 0] - layout.used[0]) * layout.used.step
    for row, index in zip(table.rows, points[:, 0], strict=True):
        if not -0.5 <= index <= len(layout.used) - 0.5:
            raise InputError(
                f"{table.path}: line {row.line} marks a slice outside {min(layout.used)} to "
                f"{max(layout.used)}, which are those in use; count slices from 0"
            )
    return points


def write_marks(path: Path, marks: np.ndarray, layout: Layout) -> None:
    """Write ``(n, 3)`` marks on the slices that `layout` uses, as `read_marks` reads them."""
    saved = layout.used[0] + marks[:, 0] * layout.used.step
    write_csv(path, MARK_COLUMNS, np.column_stack([saved, marks[:, 1:]]) + 0.0)


def _fiji_used_um(places: np.ndarray, layout: Layout) -> bool:
    """Tell the unit of ``(n, 2)`` places, which Fiji does not save. It clicks on half pixels."""

    def on_half_pixels(size: float) -> bool:
        return bool((np.abs(places - np.rint(2 * places / size) * size / 2) < FIJI_ROUNDING).all())

    def in_field(size: float) -> bool:
        return bool((places <= np.multiply(layout.shape[1:], size)).all())

    for fits in (in_field, on_half_pixels):
        if fits(layout.pixel_size) != fits(1):
            return fits(layout.pixel_size)
    return layout.spacing_stated


def has_slice_labels(table: Table) -> bool:
    """Tell whether `table` labels whole slices, rather than holding points."""
    return table.find(*LAYER_COLUMNS) is not None and table.find("y", *NAPARI_COLUMNS) is None


def read_slice_labels(table: Table) -> dict[int, str]:
    """Return the layer of each slice that a table ``slice, layer`` labels; slices count from 0."""
    column = table.find(*LAYER_COLUMNS)
    assert column is not None
    labels: dict[int, str] = {}
    for row, (index,) in zip(table.rows, table.numbers([table.column("slice")]), strict=True):
        if (text := table.text(row, column)) is None:
            continue
        layer = re.sub(r"[\s_-]+", " ", text.casefold())
        layer = STRATA.get(layer, layer)
        if not index.is_integer() or labels.setdefault(int(index), layer) != layer:
            raise InputError(f"{table.path}: line {row.line} must label one whole slice, once")
    return labels
