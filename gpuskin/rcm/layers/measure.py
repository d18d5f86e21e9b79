"""The entry points: all the measures of a stack's layers, and the honeycomb of one frame."""

from dataclasses import dataclass, field, replace

import numpy as np

from gpuskin.backend import Array, backend_for, falls_back, to_host
from gpuskin.choices import Device
from gpuskin.errors import InputError, require_positive
from gpuskin.ops.grey import as_images, to_uint8
from gpuskin.rcm.layers import pigment
from gpuskin.rcm.layers.cells import CellLayer, cell_layers
from gpuskin.rcm.layers.collagen import measure_collagen, plane_textures
from gpuskin.rcm.layers.evidence import PROFILE, profile_table, typical_patch
from gpuskin.rcm.layers.flattening import Volume, flatten
from gpuskin.rcm.layers.honeycomb import Honeycomb, find_honeycomb
from gpuskin.rcm.maps import quadratic_fit
from gpuskin.rcm.result import DEJResult
from gpuskin.rcm.tissue.surface import USUAL_CORNEUM_UM

CELL_MEASURES = (
    "granular_cell_um",
    "spinous_cell_um",
    "granular_regularity",
    "honeycomb_regularity",
    "honeycomb_coverage",
)
COLLAGEN_MEASURES = ("collagen_alignment", "collagen_direction_deg", "collagen_depth_um")
LAYER_MEASURES = ("basal_contrast", *CELL_MEASURES, *COLLAGEN_MEASURES)
LEAST_AREA_UM2 = 80.0**2
# Coarser pixels resolve neither spinous cells nor fibres.
COARSEST_PIXEL_UM = 3.0
# A boundary that is seen over this share of the measured area is extrapolated over the rest.
CONTINUED_SHARE = 0.25
# A narrower frame holds too few cells for a spectrum.
NARROWEST_FRAME_UM, WIDEST_FRAME_UM = 120.0, 2000.0
NO_GRANULAR = "the stack shows neither the skin's surface nor larger cells above the spinous ones"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Layers:
    """What lies inside a stack's layers, as NumPy arrays in the first slice's frame.

    Attributes
    ----------
    measures : dict
        By the names of ``results.csv``. `warnings` says why any is None.
    warnings : tuple of str
    flattened : ndarray of uint8, (z, y, x), or None
        The registered stack, with each column moved so that the junction is one plane. It is 0
        outside the stack and where the junction is unknown, and None if there is no junction.
    junction_plane : int or None
        That plane's index.
    profiles : structured ndarray
        A row for each distance below the junction, with the columns of ``profiles.csv``.
    honeycombs : dict of str to Honeycomb
        Of the ``granular`` and ``spinous`` layers, if they were measured.
    patches : dict of str to ndarray of uint8, (y, x)
        A typical part of each layer that was measured: those two, ``basal`` and ``collagen``.
    pixel_size, z_step : float
        µm, as in the stack.
    device : {"cpu", "gpu"}
    """

    measures: dict[str, float | None] = field(default_factory=lambda: dict.fromkeys(LAYER_MEASURES))
    warnings: tuple[str, ...]
    flattened: np.ndarray | None = None
    junction_plane: int | None = None
    profiles: np.ndarray = field(default_factory=lambda: np.zeros(0, PROFILE))
    honeycombs: dict[str, Honeycomb] = field(default_factory=dict)
    patches: dict[str, np.ndarray] = field(default_factory=dict)
    pixel_size: float
    z_step: float
    device: str

    def __repr__(self) -> str:
        given = [
            f"{name} {value:.3g}" for name, value in self.measures.items() if value is not None
        ]
        return f"<Layers: {', '.join(given) or 'no measures; see its warnings'}>"


@falls_back
def measure_layers(stack: Array, result: DEJResult, device: Device = "auto") -> Layers:
    """Flatten a stack along its junction, and measure its pigment, cells and collagen.

    Only the result's trusted area is measured. The measures were checked only on simulations; see
    docs/layers.md.

    Parameters
    ----------
    stack : array, (z, y, x), or a stack from `gpuskin.read_stack`
        As it was given to `locate_dej`.
    result : DEJResult
    device : {"auto", "cpu", "gpu"}

    Returns
    -------
    Layers

    Examples
    --------
    >>> from gpuskin.rcm import locate_dej
    >>> from gpuskin.simulate import Microscope, simulate_stack
    >>> scan = simulate_stack("dark", Microscope(size=200, slices=30, pixel_size=1, z_step=3))
    >>> layers = measure_layers(scan.stack, locate_dej(scan.stack, pixel_size=1, z_step=3))
    >>> layers.measures["basal_contrast"] > 1.3, 12 < layers.measures["spinous_cell_um"] < 16
    (True, True)
    """
    pixels = as_images(getattr(stack, "pixels", stack), 3)
    if pixels.shape != (shape := (len(result.shifts), *result.dej.shape)):
        raise InputError(
            f"the stack's shape is {pixels.shape}, but the result is of a stack of {shape}"
        )
    backend = backend_for(device, pixels, like="stack")
    spacing = result.pixel_size, result.z_step
    layers = Layers(warnings=(), pixel_size=spacing[0], z_step=spacing[1], device=backend.device)
    if not result.coverage:
        return _unmeasured(layers, "there is no junction")
    with backend.active():
        pixels = to_uint8(backend.put(pixels))
        volume = Volume.of(pixels, result.shifts, *spacing)
        measured = volume.reduced(result.trusted & np.isfinite(result.dej))
        if volume.pixel > COARSEST_PIXEL_UM:
            layers = _unmeasured(layers, f"the pixels are over {COARSEST_PIXEL_UM:g} µm wide")
        elif measured.sum() * volume.pixel**2 < LEAST_AREA_UM2:
            layers = _unmeasured(layers, "too little of the junction is trusted")
        else:
            layers = _measure(layers, pixels, volume, result, measured)
        flattened, plane = flatten(pixels, result.shifts, result.dej / result.z_step)
        return replace(layers, flattened=to_host(flattened), junction_plane=plane)


def _unmeasured(layers: Layers, why: str) -> Layers:
    return replace(layers, warnings=(f"the layers' measures are null, as {why}",))


def _measure(
    layers: Layers, pixels: Array, volume: Volume, result: DEJResult, measured: np.ndarray
) -> Layers:
    """Fill in all of `layers` but the flattened stack."""
    junction, corneum = volume.reduced(result.dej), _corneum(volume, result, measured)
    brightness = pigment.fit_brightness(volume, junction, corneum, measured)
    volume.even_out(brightness.light)
    granular, spinous = cell_layers(volume, junction, corneum, measured)
    textures = plane_textures(volume, junction, measured)
    collagen = measure_collagen(textures, volume.plane_step)

    cells = {"granular": granular, "spinous": spinous} if granular else {"spinous": spinous}
    measures = {"basal_contrast": brightness.basal_contrast} | _cell_measures(cells, measured)
    fibres = collagen.alignment, collagen.direction, collagen.depth
    measures |= dict(zip(COLLAGEN_MEASURES, fibres, strict=True))
    all_ways = collagen.alignment is not None and collagen.direction is None
    gaps = {
        "basal_contrast is": brightness.gap,
        "the granular layer's measures are": granular.gap if granular else NO_GRANULAR,
        "the spinous layer's measures are": spinous.gap,
        "the collagen's measures are": collagen.gap,
        "collagen_direction_deg is": "the fibres run all ways" if all_ways else None,
    }

    trusted = np.where(measured, junction, np.nan)
    depths = {name: layer.depth for name, layer in cells.items()}
    depths["basal"] = trusted + np.mean(pigment.BASAL_UM)
    if collagen.middle is not None:
        depths["collagen"] = trusted + collagen.middle
    patches = {name: typical_patch(pixels, result, volume, at) for name, at in depths.items()}
    return replace(
        layers,
        measures=measures,
        warnings=tuple(f"{what} null, as {why}" for what, why in gaps.items() if why),
        profiles=profile_table(textures, brightness.profile, pixels, result),
        honeycombs={name: layer.honeycomb for name, layer in cells.items()},
        patches={name: patch for name, patch in patches.items() if patch is not None},
    )


def _corneum(volume: Volume, result: DEJResult, measured: np.ndarray) -> np.ndarray:
    """Return the depth of the stratum corneum's lower edge: everywhere, or NaN everywhere.

    A dome's summit often lies above the stack, so an edge that is seen in part is extrapolated.
    """
    for depth, below in ((result.corneum, 0), (result.surface, USUAL_CORNEUM_UM)):
        edge = volume.reduced(depth) + below
        seen = np.isfinite(edge)
        if seen[measured].mean() >= CONTINUED_SHARE:
            return np.where(seen, edge, quadratic_fit(edge, seen))
    return np.full(measured.shape, np.nan)


def _cell_measures(cells: dict[str, CellLayer], measured: np.ndarray) -> dict[str, float | None]:
    measures: dict[str, float | None] = dict.fromkeys(CELL_MEASURES)
    seen = np.zeros_like(measured)
    for name, layer in cells.items():
        if not layer.gap:
            regularity = "granular_regularity" if name == "granular" else "honeycomb_regularity"
            measures[f"{name}_cell_um"] = layer.honeycomb.cell_um
            measures[regularity] = layer.honeycomb.regularity
            seen |= layer.honeycomb.seen
    if any(layer.honeycomb.spectrum[:, 1].any() for layer in cells.values()):
        measures["honeycomb_coverage"] = float(seen[measured].mean())
    return measures


@falls_back
def measure_honeycomb(image: Array, pixel_size: float, device: Device = "auto") -> Honeycomb:
    """Measure the honeycomb of keratinocytes in one frame, or in a patch of one.

    It was checked only on simulated honeycombs; see docs/layers.md.

    Parameters
    ----------
    image : array, (y, x)
        From 120 µm a side, and better 200. Types other than ``uint8`` pass through
        `gpuskin.ops.to_uint8`. Black pixels are left out.
    pixel_size : float
        µm, up to 3.
    device : {"auto", "cpu", "gpu"}

    Returns
    -------
    Honeycomb
        Its ``cell_um`` is None if there is no honeycomb.

    Examples
    --------
    >>> from gpuskin.simulate import Microscope, Skin, simulate_stack
    >>> scan = simulate_stack(Skin(cell_size=16, relief=0), Microscope(240, 2, 1, start=45))
    >>> 15 < measure_honeycomb(scan.stack[0], pixel_size=1).cell_um < 18
    True
    """
    require_positive(pixel_size=pixel_size)
    pixels = as_images(image, 2)
    height, width = (size * pixel_size for size in pixels.shape)
    if not NARROWEST_FRAME_UM <= min(height, width) <= max(height, width) <= WIDEST_FRAME_UM:
        raise InputError(
            f"the frame is {height:g}×{width:g} µm, but must be {NARROWEST_FRAME_UM:g} to "
            f"{WIDEST_FRAME_UM:g} µm a side; check the pixel size"
        )
    if pixel_size > COARSEST_PIXEL_UM:
        raise InputError(
            f"cells need pixels of {COARSEST_PIXEL_UM:g} µm at most, not {pixel_size:g}"
        )
    backend = backend_for(device, pixels, like="stack")
    with backend.active():
        frame = to_uint8(backend.put(pixels))[None]
        volume = Volume.of(frame, np.zeros((1, 2)), pixel_size, z_step=1)
        return find_honeycomb(volume.grey, volume.pixel)
