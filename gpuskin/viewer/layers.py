"""A stack and its result as napari's layers, in µm if the spacing is known.

Most have the axes ``(z, y, x)``. The maps, the papillae and the region have ``(y, x)``, so napari
shows them on every slice.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuskin import ops
from gpuskin.rcm import DEJResult, Layer
from gpuskin.rcm.junction.marks import in_first_frame
from gpuskin.report.stack_thumbnails import DEPTH_COLOURS
from gpuskin.viewer.stack import OpenStack

# A layer's metadata holds its `OpenStack` and its role under these keys.
STACK, ROLE = "gpuskin_stack", "gpuskin_role"
SLICES, LABELS, JUNCTION, SURFACE, MARKS = "slices", "labels", "junction", "surface", "marks"
DEPTH, CONFIDENCE, CHANGE, PAPILLAE, REGION = "depth", "confidence", "change", "papillae", "region"
MICRONS = "µm"
JUNCTION_COLOUR, MARK_COLOUR, FORMER_COLOUR = "#ffd633", "#ff3d7f", "#35d6e0"
# The values of the junction's layer: where it lies, and where it lay before the last mark.
PRESENT, FORMER = 1, 2
# The values that a user paints in the region's layer.
MEASURE, LEAVE_OUT = 1, 2
REGION_COLOURS = {None: "transparent", MEASURE: "#35e07a", LEAVE_OUT: "#ff3b30"}
# A mark counts as having moved the junction where it did so by more than this.
MOVED_UM = 2.0
LABEL_COLOURS = {
    Layer.EPIDERMIS: "#ff6b57",
    Layer.TRANSITION: JUNCTION_COLOUR,
    Layer.DERMIS: "#4da3ff",
}
MESH_SAMPLES = 100
MARKS_ACROSS = 60
WHITE_PERCENTILE = 99.7
# Marks are rounded as shifts.csv is, so that registering one and undoing that gives the same mark.
MARK_DECIMALS = 3


class LayerData(NamedTuple):
    """What a napari reader returns for one layer."""

    data: Any
    settings: dict[str, Any]
    kind: str

    @property
    def role(self) -> str:
        """Which of a stack's layers this is."""
        return self.settings["metadata"][ROLE]


def placing(*sizes: float | None) -> dict[str, Any]:
    """Return the settings that show a layer in µm, or else in pixels if any size is unknown."""
    if None in sizes:
        return {}
    return {"scale": sizes, "units": (MICRONS,) * len(sizes)}


def contrast_limits(pixels: np.ndarray) -> tuple[float, float]:
    """Return the levels to show as black and white. A few saturated pixels do not move them."""
    black, white = np.percentile(pixels, (0, WHITE_PERCENTILE)).tolist()
    return black, white if white > black else black + 1


def _layer(opened: OpenStack, role: str, kind: str, data: Any, **settings: Any) -> LayerData:
    pixel_size, z_step = opened.spacing
    axes = slice(1 if role in (DEPTH, CONFIDENCE, CHANGE, PAPILLAE, REGION) else 0, None)
    sizes: list[float | None] = [z_step, pixel_size, pixel_size]
    settings |= placing(*sizes[axes])
    settings |= {"axis_labels": ("z", "y", "x")[axes], "metadata": {STACK: opened, ROLE: role}}
    return LayerData(data, {"name": role} | settings, kind)


def shifts_of(opened: OpenStack) -> np.ndarray:
    """Return the ``(z, 2)`` shifts that the slices are shown with."""
    return opened.result.shifts if opened.result else np.zeros((opened.shape[0], 2))


def slices_layer(opened: OpenStack) -> LayerData:
    """Return the slices, registered if there is a result."""
    assert opened.stack is not None
    raw = opened.stack.pixels
    pixels = ops.apply_shifts(raw, opened.result.shifts) if opened.result else raw
    limits = contrast_limits(raw[:, ::8, ::8])
    return _layer(
        opened,
        SLICES,
        "image",
        pixels,
        name=opened.stack.path.name,
        contrast_limits=limits,
        projection_mode="mean",
    )


def result_layers(opened: OpenStack, former: np.ndarray | None = None) -> list[LayerData]:
    """Return all that is drawn of the result. `former` is its ``dej`` before the last mark."""
    if (result := opened.result) is None:
        return []
    former = result.dej if former is None else former
    strata = {None: "transparent"} | {int(key): value for key, value in LABEL_COLOURS.items()}
    lines = {None: "transparent", PRESENT: JUNCTION_COLOUR, FORMER: FORMER_COLOUR}
    return [
        _layer(opened, LABELS, "labels", result.labels, colormap=strata, opacity=0.15),
        *_map_layers(opened, result, former),
        _layer(opened, JUNCTION, "labels", _crossed(result, former), colormap=lines, opacity=0.6),
        _layer(opened, SURFACE, "surface", _mesh(result), colormap="viridis", visible=False),
        _papillae_layer(opened, result),
    ]


def _map_layers(opened: OpenStack, result: DEJResult, former: np.ndarray) -> list[LayerData]:
    """Return the depth, the confidence, and how far the last mark moved the junction down."""
    known, change = np.isfinite(result.dej), result.dej - former
    top, bottom = (np.nanmin(result.dej), np.nanmax(result.dej)) if known.any() else (0, 0)
    most = max(math.ceil(np.abs(np.nan_to_num(change)).max()), MOVED_UM)
    deep_is_dark = {"name": "depth", "colors": list(DEPTH_COLOURS)}
    # Where nothing has moved this is transparent, so that the slice shows through.
    down_is_red = {"name": "moved", "colors": ["#2f7bffff", "#ffffff00", "#ff3b30ff"]}
    maps = {
        DEPTH: (result.dej, deep_is_dark, top, max(bottom, top + 1)),
        CONFIDENCE: (np.where(known, result.confidence, np.nan), "magma", 0, 1),
        CHANGE: (change, down_is_red, -most, most),
    }
    layers = []
    for role, (values, colours, low, high) in maps.items():
        look = {"colormap": colours, "contrast_limits": (float(low), float(high))}
        layers.append(_layer(opened, role, "image", values, **look, opacity=0.65, visible=False))
    return layers


def _crossed(result: DEJResult, former: np.ndarray) -> np.ndarray:
    """Return ``uint8 (z, y, x)`` labels of the voxels that the junction passes, or did before."""
    crossed = np.zeros((len(result.shifts), *result.dej.shape), np.uint8)
    stayed = np.abs(result.dej - former) <= MOVED_UM
    for label, depths in ((FORMER, np.where(stayed, np.nan, former)), (PRESENT, result.dej)):
        y, x = np.nonzero(np.isfinite(depths))
        nearest = np.rint(depths[y, x] / result.z_step).astype(int)
        crossed[nearest.clip(0, len(crossed) - 1), y, x] = label
    return crossed


def _papillae_layer(opened: OpenStack, result: DEJResult) -> LayerData:
    """Return each papilla's summit. napari's status bar shows its measures under the pointer."""
    papillae = result.papillae
    return _layer(
        opened,
        PAPILLAE,
        "points",
        np.column_stack([papillae["y"], papillae["x"]]).astype(float),
        ndim=2,
        features={name: papillae[name] for name in papillae.dtype.names or () if name not in "yx"},
        size=max(result.dej.shape) / MARKS_ACROSS * 2,
        symbol="triangle_up",
        face_color="white",
        border_color="black",
        visible=False,
    )


def describe_change(former: np.ndarray, dej: np.ndarray) -> str:
    """Return a sentence on how far a mark moved the junction, from `former` to `dej`."""
    moved, swapped = np.abs(np.nan_to_num(dej - former)), np.isnan(dej) != np.isnan(former)
    sentence = (
        f"The last mark moved {np.mean(moved > MOVED_UM):.1%} of the field by over "
        f"{MOVED_UM:g} µm, and none by more than {moved.max():.1f} µm."
    )
    if swapped.any():
        sentence += f" Another {swapped.mean():.1%} gained or lost its junction."
    return sentence


def _mesh(result: DEJResult) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the junction's vertices in voxels, its triangles, and each vertex's height in µm."""
    stride = math.ceil(max(result.dej.shape) / MESH_SAMPLES)
    depths = result.dej[::stride, ::stride]
    known = np.isfinite(depths).ravel()
    rows, columns = np.indices(depths.shape).reshape(2, -1) * stride
    filled = np.where(known, depths.ravel(), np.nanmin(depths) if known.any() else 0)
    width = depths.shape[1]
    corners = np.arange(depths.size).reshape(depths.shape)[:-1, :-1].reshape(-1, 1)
    triangles = np.vstack([np.add(corners, (0, 1, width)), np.add(corners, (1, width + 1, width))])
    vertices = np.column_stack([filled / result.z_step, rows, columns])
    return vertices, triangles[known[triangles].all(axis=1)], -filled


def marks_layer(opened: OpenStack) -> LayerData:
    """Return the points that a user adds to. They lie on the slices as those are shown."""
    points = in_first_frame(opened.saved_marks, shifts_of(opened))
    size = max(opened.shape[1:]) / MARKS_ACROSS
    return _layer(opened, MARKS, "points", points, ndim=3, size=size, face_color=MARK_COLOUR)


def raw_marks(points: np.ndarray, shifts: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return shown ``(n, 3)`` points in their raw slices' pixels, without any beside the stack."""
    marks = in_first_frame(points.round(MARK_DECIMALS), -shifts).round(MARK_DECIMALS)
    return marks[((marks >= -0.5) & (marks <= np.subtract(shape, (0.5, 0, 0)))).all(axis=1)]


def region_layer(opened: OpenStack) -> LayerData:
    """Return the layer that a user paints, with the smaller side of any saved region painted."""
    painted = np.zeros(opened.shape[1:], np.uint8)
    if (region := opened.saved_region) is not None:
        if region.mean() <= 1 / 2:
            painted[region] = MEASURE
        else:
            painted[~region] = LEAVE_OUT
    return _layer(opened, REGION, "labels", painted, colormap=REGION_COLOURS, opacity=0.3)


def painted_region(painted: np.ndarray) -> np.ndarray | None:
    """Return the ``bool (y, x)`` region that the paint means, or None for the whole field."""
    region = painted == MEASURE if (painted == MEASURE).any() else painted != LEAVE_OUT
    return None if region.all() else region


def stack_layers(opened: OpenStack) -> list[LayerData]:
    """Return all the layers of a stack, from the bottom up."""
    slices = [slices_layer(opened)] if opened.stack else []
    # A region is aligned with the first slice, so it is painted only on registered slices.
    region = [region_layer(opened)] if opened.result else []
    return [*slices, *result_layers(opened), *region, marks_layer(opened)]
