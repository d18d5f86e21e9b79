"""An expert's junction, from a depth map or from painted labels."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpuskin.errors import InputError
from gpuskin.rcm.result import Layer, label_volume

# Labels on every nth slice give terraces, which are smoothed over this distance.
TERRACE_SMOOTHING_UM = 5.0
# A middle label that is thicker than this is a layer of the skin, not a transition zone.
THICKEST_TRANSITION_UM = 30.0


@dataclass(frozen=True)
class Truth:
    """Boundaries ``(y, x)`` in µm below the first slice, NaN where not given, in its frame.

    Attributes
    ----------
    dej, epidermis, dermis : ndarray of float32, (y, x)
        All the same unless a transition zone was painted.
    painted : ndarray of uint8, (z, y, x), or None
        The `Layer` values that they were taken from.
    """

    dej: np.ndarray
    epidermis: np.ndarray
    dermis: np.ndarray
    painted: np.ndarray | None = None

    def errors(self, dej: np.ndarray, shifts: np.ndarray, z_step: float) -> np.ndarray:
        """Return how much too deep `dej` is at each labelled pixel, µm; NaN where it is unknown."""
        return (dej - self.dej)[np.isfinite(self.dej)]

    def depth_map(self, shape: tuple[int, ...], shifts: np.ndarray, z_step: float) -> np.ndarray:
        """Return `dej`."""
        return self.dej

    def labels(self, slices: int, z_step: float) -> np.ndarray:
        """Return the `Layer` of each voxel, ``(z, y, x)``."""
        if self.painted is not None:
            return self.painted
        return label_volume(self.epidermis, self.dermis, np.arange(slices) * z_step)


def as_truth(values: np.ndarray, shape: tuple[int, ...], pixel_size: float, z_step: float) -> Truth:
    """Read a depth map or a label volume as the truth for a stack.

    Parameters
    ----------
    values : ndarray, (y, x) or (z, y, x)
        µm below the first slice, NaN, 0 or -1 where unknown. Or labels: 0 where nothing is
        painted, and one value each for epidermis, dermis and, if wanted, the transition between.
        They are told apart by their depth, so any values do. Whole slices may be left unpainted.
    shape : (int, int, int)
        The stack's.
    pixel_size, z_step : float
        µm.
    """
    if values.shape not in (tuple(shape), tuple(shape[1:])):
        found, wanted = ("×".join(map(str, sizes)) for sizes in (values.shape, shape))
        hint = "; if it holds every nth slice, give --every N" * (values.shape[1:] == shape[1:])
        raise InputError(f"the truth is {found}, but the stack is {wanted}{hint}")
    if values.ndim == 3:
        truth = _from_labels(_as_layers(values, z_step), pixel_size, z_step)
    else:
        if values.dtype.kind != "f" and len(np.unique(values)) <= len(Layer):
            raise InputError("the truth is one slice of labels; give all slices, or a depth map")
        depth = np.where(np.isfinite(values), values, np.nan).astype(np.float32)
        # One or two values that are not below the first slice, such as 0 and -1, stand for NaN.
        if len(np.unique(depth[depth <= 0])) <= 2:
            depth[depth <= 0] = np.nan
        truth = Truth(depth, depth, depth)
    if not ((truth.dej > 0) & (truth.dej < (shape[0] - 1) * z_step)).any():
        raise InputError("the truth has no junction within the stack; depths must be in µm")
    return truth


def _as_layers(values: np.ndarray, z_step: float) -> np.ndarray:
    """Renumber two or three painted values as `Layer`, from the shallowest to the deepest."""
    painted: dict[float, np.ndarray] = {}
    for index, plane in enumerate(values):
        for value, count in zip(*np.unique(plane[plane > 0], return_counts=True), strict=True):
            painted.setdefault(value, np.zeros(len(values)))[index] = count
            if len(painted) > 3:
                raise InputError("the truth has more than three labels; see docs/validation.md")
    if len(painted) < 2:
        raise InputError("the truth needs two labels, epidermis and dermis; 0 means not painted")
    by_depth = sorted(painted, key=lambda v: np.average(np.arange(len(values)), weights=painted[v]))
    layers = np.zeros(values.shape, np.uint8)
    for value in by_depth:
        layers[values == value] = Layer.TRANSITION
    layers[values == by_depth[0]] = Layer.EPIDERMIS
    layers[values == by_depth[-1]] = Layer.DERMIS
    if len(by_depth) == 3 and not _is_transition(layers, z_step):
        top, middle, _ = by_depth
        raise InputError(
            f"the truth has three labels, but the middle one, {middle:g}, looks like epidermis and "
            f"not a transition zone; if {top:g} marks the surface or wrinkles, set it to 0"
        )
    return layers


def _is_transition(layers: np.ndarray, z_step: float) -> bool:
    """Tell whether the middle layer is thin, and mostly has the top one above it."""
    middle = layers == Layer.TRANSITION
    columns = middle.any(axis=0)
    slices = len(layers) - middle[::-1].argmax(axis=0) - middle.argmax(axis=0)
    covered = (layers == Layer.EPIDERMIS).any(axis=0)[columns].mean()
    return bool(covered >= 0.5 and np.median(slices[columns]) * z_step <= THICKEST_TRANSITION_UM)


def _from_labels(layers: np.ndarray, pixel_size: float, z_step: float) -> Truth:
    """Put each boundary between the two painted slices that bracket it."""
    painted = np.flatnonzero(layers.any(axis=(1, 2)))
    last_epidermis = np.full(layers.shape[1:], -1)
    first_dermis = np.full(layers.shape[1:], -1)
    for rank, index in enumerate(painted):
        open_columns = first_dermis < 0
        last_epidermis[open_columns & (layers[index] == Layer.EPIDERMIS)] = rank
        first_dermis[open_columns & (layers[index] == Layer.DERMIS)] = rank
    known = (last_epidermis >= 0) & (first_dermis >= 0)
    depths = (painted * z_step).astype(np.float32)
    sigma = TERRACE_SMOOTHING_UM / pixel_size
    weight = ndimage.gaussian_filter(known.astype(np.float32), sigma) + 1e-9

    def after(rank: np.ndarray) -> np.ndarray:
        top, bottom = depths.take(rank, mode="clip"), depths.take(rank + 1, mode="clip")
        smooth = ndimage.gaussian_filter((top + bottom) / 2 * known, sigma) / weight
        return np.where(known, np.clip(smooth, top, bottom), np.nan)

    epidermis, dermis = after(last_epidermis), after(first_dermis - 1)
    return Truth((epidermis + dermis) / 2, epidermis, dermis, layers)
