"""A stack and its result as napari's layers. All have the axes ``(z, y, x)``, in µm if known."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuskin import ops
from gpuskin.rcm import DEJResult, Layer
from gpuskin.rcm.junction.marks import in_first_frame
from gpuskin.viewer.stack import OpenStack

# A layer's metadata holds its `OpenStack` and its role under these keys.
STACK, ROLE = "gpuskin_stack", "gpuskin_role"
SLICES, LABELS, JUNCTION, SURFACE, MARKS = "slices", "labels", "junction", "surface", "marks"
MICRONS = "µm"
JUNCTION_COLOUR, MARK_COLOUR = "#ffd633", "#ff3d7f"
LABEL_COLOURS = {
    Layer.EPIDERMIS: "#ff6b57",
    Layer.TRANSITION: JUNCTION_COLOUR,
    Layer.DERMIS: "#4da3ff",
}
MESH_SAMPLES = 100
MARKS_ACROSS = 60
WHITE_PERCENTILE = 99.7
# As in shifts.csv, so that a mark is the same after it was moved to the first slice and back.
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
    """Return a black and a white that a few glaring pixels do not set."""
    black, white = np.percentile(pixels, (0, WHITE_PERCENTILE)).tolist()
    return black, white if white > black else black + 1


def _layer(opened: OpenStack, role: str, kind: str, data: Any, **settings: Any) -> LayerData:
    pixel_size, z_step = opened.spacing
    settings |= placing(z_step, pixel_size, pixel_size)
    settings |= {"axis_labels": ("z", "y", "x"), "metadata": {STACK: opened, ROLE: role}}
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


def result_layers(opened: OpenStack) -> list[LayerData]:
    """Return the strata, the voxels that the junction passes through, and its mesh for 3D."""
    if (result := opened.result) is None:
        return []
    nearest = np.nan_to_num(np.rint(result.dej / result.z_step), nan=-1).astype(np.int16)
    crossed = nearest == np.arange(len(result.shifts), dtype=np.int16)[:, None, None]
    strata = {None: "transparent"} | {int(key): value for key, value in LABEL_COLOURS.items()}
    line = {None: "transparent", 1: JUNCTION_COLOUR}
    return [
        _layer(opened, LABELS, "labels", result.labels, colormap=strata, opacity=0.15),
        _layer(opened, JUNCTION, "labels", crossed.view(np.uint8), colormap=line, opacity=0.6),
        _layer(opened, SURFACE, "surface", _mesh(result), colormap="viridis", visible=False),
    ]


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


def stack_layers(opened: OpenStack) -> list[LayerData]:
    """Return all the layers of a stack, from the bottom up."""
    slices = [slices_layer(opened)] if opened.stack else []
    return [*slices, *result_layers(opened), marks_layer(opened)]
