"""Tables of points on the junction, and of one label for each slice."""

import re
from pathlib import Path

import numpy as np

from gpuskin.choices import MarksUnit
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
# At any of Fiji's magnifications, a click falls on a multiple of this share of a pixel.
FINEST_CLICK = 1 / 48
# A stray click may lie this share of the field outside it, so that does not rule a unit out.
FIELD_MARGIN = 0.1
# Two readings that differ by no more pixels or slices than this are as good as each other.
SAME_PLACE = 0.5
# Points that all lie within this share of the field from its corner may be in mm or inches.
CORNER_SHARE = 0.02


def read_marks(table: Table, layout: Layout, unit: MarksUnit | None = None) -> np.ndarray:
    """Return the points of a table as ``(n, 3)``: slice, y and x in pixels, from 0.

    The table has the columns ``slice, y, x``, or is as napari saves points or Fiji measures them.
    It counts the slices as they were saved, and the result counts those that `layout` uses.
    napari and Fiji do not save their `unit`. Without one, the points themselves must decide it.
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
    fiji = not napari and bool((points[:, 0] >= 1).all()) and _is_fijis(table, columns)
    if len(points) and (fiji or napari):
        points[:, 0] -= fiji
        scale = _scale_of(table.path, points, layout, unit, napari)
        points /= scale
        if fiji or (unit is None and layout.pixel_size != 1):
            program = "Fiji's, with slices from 1" if fiji else "napari's"
            in_pixels = scale == (1, 1, 1) and unit != "um"
            warn(f"{table.path}: read as {program}, in {'pixels' if in_pixels else 'µm'}")
    points = layout.from_saved(points)
    for row, index in zip(table.rows, points[:, 0], strict=True):
        if not _is_in_use(index, layout):
            raise InputError(
                f"{table.path}: line {row.line} marks a slice outside {min(layout.used)} to "
                f"{max(layout.used)}, which are those in use; count slices from 0"
            )
    return points


def place_marks(path: Path, saved: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the ``(n, 3)`` points that `path` gave earlier, on the slices that `layout` uses.

    `saved` counts the slices as they were saved.
    """
    points = layout.from_saved(saved)
    for number, index in zip(saved[:, 0], points[:, 0], strict=True):
        if not _is_in_use(index, layout):
            raise InputError(
                f"{path}: marks slice {number:g}, but only {min(layout.used)} to {max(layout.used)}"
                " are in use; remove that mark, or give --forget marks"
            )
    return points


def _is_in_use(index: float, layout: Layout) -> bool:
    return -0.5 <= index <= len(layout.used) - 0.5


def write_marks(path: Path, marks: np.ndarray, layout: Layout) -> None:
    """Write ``(n, 3)`` marks on the slices that `layout` uses, as `read_marks` reads them."""
    write_csv(path, MARK_COLUMNS, layout.to_saved(marks) + 0.0)


def _is_fijis(table: Table, columns: list[int]) -> bool:
    """Tell whether a table's slice, y and x `columns` are Fiji's, which counts slices from 1."""
    names = [table.header[column] for column in columns]
    # Fiji numbers its rows in a column with no name, and measures area and mean by default.
    has_its_extras = table.find("area", "mean") is not None or any(
        not name and row[column] == "1"
        for column, name in enumerate(table.header)
        for row in table.rows
    )
    if names == ["Slice", "Y", "X"]:
        return has_its_extras or columns == sorted(columns, reverse=True)
    if has_its_extras and columns != sorted(columns):
        raise InputError(
            f"{table.path}: may count its slices from 0 or, as Fiji does, from 1; give it the"
            " columns slice, y, x in that order for 0, or call them X, Y and Slice for 1"
        )
    return False


def _are_multiples(values: np.ndarray, step: float) -> bool:
    return bool((np.abs(values - np.rint(values / step) * step) < FIJI_ROUNDING).all())


def _scale_of(
    path: Path, points: np.ndarray, layout: Layout, unit: MarksUnit | None, napari: bool
) -> tuple[float, ...]:
    """Return what to divide ``(n, 3)`` points by to get slices and pixels.

    The scales that the points rule out are dropped. If several remain and no `unit` is given, the
    table is refused.
    """
    places, stated = points[:, 1:], layout.stated
    # Fiji and napari use the spacing that the file states, unless the user corrected it there too.
    sizes, steps = (layout.pixel_size, stated.x), (layout.z_step, stated.z) * napari
    # A napari layer may have a scale along all axes, or only within a slice.
    in_um = [(step, size, size) for step in (*steps, 1) for size in sizes if step and size]
    scales = list(dict.fromkeys([(1.0, 1.0, 1.0)] * (unit != "um") + in_um * (unit != "px")))
    extent = np.array([layout.saved_slices, *layout.shape[1:]])

    def in_field(scale: tuple[float, ...], margin: float = FIELD_MARGIN) -> bool:
        return bool((points / scale <= extent * (1 + margin)).all())

    def on_slices(scale: tuple[float, ...]) -> bool:
        return _are_multiples(points[:, 0], scale[0])

    def could_be_clicks(scale: tuple[float, ...]) -> bool:
        """Tell whether clicks in this unit could give the points. Clicks fall on a fine grid."""
        if _are_multiples(places, 1) and in_field(scale, margin=0):
            return True  # Whole numbers may as well be rounded µm.
        # Being off that grid counts only if the points lie on half pixels in some other unit.
        on_a_grid = any(_are_multiples(places, other[1] / 2) for other in scales)
        return not on_a_grid or _are_multiples(places, scale[1] * FINEST_CLICK)

    for is_possible in (in_field, on_slices, could_be_clicks):
        scales = list(filter(is_possible, scales)) or scales
    left = {scale[1] for scale in scales}
    if unit == "um" and max(left) > min(left) + SAME_PLACE / extent[1:].max():
        raise InputError(
            f"{path}: its µm may be those of the file's {stated.x:g} µm pixels, or of the"
            f" {layout.pixel_size:g} µm that are given; save the points in pixels"
        )
    if unit is None and in_field(scales[0]):
        if (places / scales[0][1] < CORNER_SHARE * extent[1:]).all():
            raise InputError(
                f"{path}: its points all lie in the top left corner, as if they were in mm or"
                " inches; save them in pixels or µm, and give --marks-unit px or um"
            )
        if any((np.abs(points / one - points / scales[0]) > SAME_PLACE).any() for one in scales):
            raise InputError(
                f"{path}: its points may be in pixels or in µm, as they fit the stack either way;"
                " give --marks-unit px, or um if the image had a scale"
            )
    return scales[0]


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
