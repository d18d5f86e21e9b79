"""Locating the dermal-epidermal junction in a whole stack."""

import numpy as np
from numpy.typing import ArrayLike

from gpuskin.backend import Array, backend_for, backend_of, falls_back, to_host
from gpuskin.choices import Device, Skin
from gpuskin.errors import InputError, UsageError
from gpuskin.ops import Registration
from gpuskin.ops.grey import as_images
from gpuskin.rcm.junction.fitter import JunctionFitter, check_skin
from gpuskin.rcm.junction.marks import TileMarks, as_marks, in_first_frame
from gpuskin.rcm.junction.model import DEJModel, features_for
from gpuskin.rcm.measures.upper import check_surface_at, find_upper_layers, layers_above
from gpuskin.rcm.result import DEJResult
from gpuskin.rcm.settings import DEJSettings
from gpuskin.rcm.tissue.profiles import Profiles, profile_stack
from gpuskin.rcm.verdict.rules import Verdict


class PreparedStack:
    """A stack's registration and features, from which the junction is quickly fitted again.

    `prepare_stack` makes one. It holds no pixels.
    """

    def __init__(
        self,
        profiles: Profiles,
        registration: Registration,
        shape: tuple[int, ...],
        pixel_size: float,
        skin: Skin = "auto",
        model: DEJModel | None = None,
        settings: DEJSettings | None = None,
        surface_at: float | None = None,
    ) -> None:
        self._backend, self._surface_at = backend_of(profiles.in_view), surface_at
        self._registration, self._shape, self._pixel_size = registration, shape, pixel_size
        with self._backend.active():
            self._fitter = JunctionFitter(profiles, skin, model, settings)
            self._upper = find_upper_layers(self._fitter.masks, profiles.z_step, profiles.tile)

    def locate(self, marks: ArrayLike | None = None, region: ArrayLike | None = None) -> DEJResult:
        """Return what `locate_dej` gives with these `marks` and this `region`."""
        grid, shifts = self._fitter.grid, self._registration.shifts
        points = as_marks(() if marks is None else marks, (len(shifts), *self._shape))
        measured = as_region(region, self._shape)
        on_tiles = None
        if len(points):
            on_tiles = TileMarks.of(in_first_frame(points, shifts), self._pixel_size, grid)
        with self._backend.active():
            tiles, verdict = self._fitter.fit(on_tiles)
            upper = layers_above(tiles, self._upper, self._surface_at)
            return DEJResult.from_tiles(
                tiles=tiles,
                verdict=verdict.with_checks(Verdict(doubts=upper.doubts)),
                masks=self._fitter.masks,
                upper=upper,
                registration=self._registration,
                region=measured,
                marks=points,
                pixel_size=self._pixel_size,
                z_step=grid.z_step,
                device=self._backend.device,
            )


def as_region(region: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    """Return `region` as a mask, checked against slices of `shape`. None is the whole field."""
    if region is None:
        return np.ones(shape, bool)
    mask = np.nan_to_num(to_host(region)) != 0
    if mask.shape != tuple(shape):
        sizes = ("×".join(map(str, size)) for size in (mask.shape, shape))
        raise InputError("the region is {} pixels, but the slices are {}".format(*sizes))
    if not mask.any():
        raise InputError("the region is empty; paint where the measures are to be taken")
    return mask


@falls_back
def prepare_stack(
    stack: Array,
    pixel_size: float | None = None,
    z_step: float | None = None,
    device: Device = "auto",
    skin: Skin = "auto",
    model: DEJModel | None = None,
    *,
    surface_at: float | None = None,
    settings: DEJSettings | None = None,
) -> PreparedStack:
    """Do all the work of `locate_dej` that does not depend on marks. It takes the same arguments.

    Examples
    --------
    >>> from gpuskin.simulate import Microscope, simulate_stack
    >>> scan = simulate_stack("dark", Microscope(size=200, slices=30, pixel_size=1, z_step=3))
    >>> prepared = prepare_stack(scan.stack, pixel_size=1, z_step=3)
    >>> len(prepared.locate().marks), len(prepared.locate([(17, 100, 100)]).marks)
    (0, 1)
    """
    check_skin(skin)
    check_surface_at(surface_at)
    if hasattr(stack, "pixels"):  # A stack from a file; methods import no readers.
        pixel_size = stack.pixel_size if pixel_size is None else pixel_size
        z_step = stack.z_step if z_step is None else z_step
        surface_at = stack.surface_at if surface_at is None else surface_at
        stack = stack.pixels
    if pixel_size is None or z_step is None:
        raise UsageError("an array states no spacing; give pixel_size and z_step in µm")
    pixels = as_images(stack, 3)
    backend = backend_for(device, pixels, like="stack")
    with backend.active():
        profiles, registration = profile_stack(
            pixels, pixel_size, z_step, backend, features_for(model)
        )
    return PreparedStack(
        profiles, registration, pixels.shape[1:], pixel_size, skin, model, settings, surface_at
    )


@falls_back
def locate_dej(
    stack: Array,
    pixel_size: float | None = None,
    z_step: float | None = None,
    device: Device = "auto",
    skin: Skin = "auto",
    model: DEJModel | None = None,
    *,
    marks: ArrayLike | None = None,
    region: ArrayLike | None = None,
    surface_at: float | None = None,
    settings: DEJSettings | None = None,
) -> DEJResult:
    """Find the dermal-epidermal junction in a reflectance confocal stack.

    The method needs no training: it calibrates itself on `stack`. See docs/methods/dej.md.

    Parameters
    ----------
    stack : array, (z, y, x), or a stack from `gpuskin.read_stack`
        Slices from the top down, unregistered. Types other than ``uint8`` pass through
        `gpuskin.ops.to_uint8`.
    pixel_size, z_step : float
        Spacing, µm. A stack that was read brings its own.
    device : {"auto", "cpu", "gpu"}
    skin : {"auto", "dark", "fair"}
        Dark skin has a bright basal layer, which shows the junction even where no fibres do.
    model : DEJModel, optional
        From `train_model`.
    marks : array_like, (n, 3), optional
        Points on the junction: slice, y and x in the raw slices' pixels, from 0. They set the
        surface's level and correct their neighbourhood. With marks there is always a surface.
    region : array_like, (y, x), optional
        A mask in the first slice's frame. Measures are taken only where it is not 0. The junction
        is still fitted to the whole field.
    surface_at : float, optional
        The depth of the skin's surface in a stack that does not show it, µm: 0 if the first slice
        lies on the skin, and -20 if it lies 20 µm inside. A DICOM stack may bring its own.
    settings : DEJSettings, optional

    Returns
    -------
    DEJResult
        Look at its ``quality`` and ``warnings``. If no junction was found, every depth is NaN and
        ``reason`` says why.

    References
    ----------
    Kurugol et al., "Automated delineation of dermal-epidermal junction in reflectance confocal
    microscopy image stacks of human skin", doi:10.1038/jid.2014.379.

    Examples
    --------
    >>> from gpuskin.simulate import Microscope, simulate_stack
    >>> scan = simulate_stack("dark", Microscope(size=200, slices=30, pixel_size=1, z_step=3))
    >>> result = locate_dej(scan.stack, pixel_size=1, z_step=3)
    >>> result.skin, result.quality, bool(abs(result.dej - scan.dej)[50:150, 50:150].mean() < 3)
    ('dark', 'good', True)
    """
    prepared = prepare_stack(
        stack, pixel_size, z_step, device, skin, model, surface_at=surface_at, settings=settings
    )
    return prepared.locate(marks, region)
