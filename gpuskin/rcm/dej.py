"""Locating the dermal-epidermal junction in a whole stack."""

from gpuskin.backend import Array, backend_for
from gpuskin.ops.grey import as_images
from gpuskin.rcm.junction import check_skin, fit_junction
from gpuskin.rcm.model import DEJModel, features_for
from gpuskin.rcm.profiles import profile_stack
from gpuskin.rcm.result import DEJResult


def locate_dej(
    stack: Array,
    pixel_size: float,
    z_step: float,
    device: str = "auto",
    skin: str = "auto",
    model: DEJModel | None = None,
) -> DEJResult:
    """Find the dermal-epidermal junction in a reflectance confocal stack.

    The method needs no training: it calibrates itself on `stack`. See docs/methods/dej.md.

    Parameters
    ----------
    stack : array, (z, y, x)
        Slices from the top down, unregistered. Types other than ``uint8`` pass through
        `gpuskin.ops.to_uint8`.
    pixel_size, z_step : float
        Spacing, µm.
    device : {"auto", "cpu", "gpu"}
    skin : {"auto", "dark", "fair"}
        Dark skin has a bright basal layer, which is used as a further cue.
    model : DEJModel, optional
        From `train_model`.

    Returns
    -------
    DEJResult
        If the stack holds no junction, every depth is NaN and ``reason`` says why.

    Examples
    --------
    >>> from gpuskin.simulate import Microscope, simulate_stack
    >>> scan = simulate_stack("dark", Microscope(size=200, slices=30, pixel_size=1, z_step=3))
    >>> result = locate_dej(scan.stack, pixel_size=1, z_step=3)
    >>> result.skin, bool(abs(result.dej - scan.dej)[50:150, 50:150].mean() < 3)
    ('dark', True)
    """
    check_skin(skin)
    stack = as_images(stack, 3)
    backend = backend_for(device, stack)
    with backend.active():
        features = features_for(model)
        profiles, registration = profile_stack(stack, pixel_size, z_step, backend, features)
        tiles = fit_junction(profiles, skin, model)
        return DEJResult.from_tiles(
            tiles, registration, stack.shape[1:], pixel_size, z_step, backend.device
        )
