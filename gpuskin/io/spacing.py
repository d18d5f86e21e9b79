"""The size of a voxel: the user's, or else the file's, and never a guess."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from gpuskin.errors import InputError, require_positive

MICRONS_PER_UNIT = {
    **dict.fromkeys(("um", "μm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"), 1.0),
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
}


@dataclass(frozen=True)
class Spacing:
    """Sizes of a voxel in µm, each None if the file does not say."""

    x: float | None = None
    y: float | None = None
    z: float | None = None

    def given(self, pixel_size: float | None, z_step: float | None = None) -> "Spacing":
        """Return this spacing with the sizes that the user gave in place of the file's."""
        if z_step is not None:
            require_positive(z_step=z_step)
            return replace(self.given(pixel_size), z=z_step)
        if pixel_size is not None:
            require_positive(pixel_size=pixel_size)
            return replace(self, x=pixel_size, y=pixel_size)
        return self


def microns(value: float | str | None, unit: str | None) -> float | None:
    """Return the size of a stated length in µm, or None if it or its unit is no length."""
    length = round(abs(float(value or 0)) * MICRONS_PER_UNIT.get((unit or "").casefold(), 0), 9)
    return length if 0 < length < math.inf else None


def pixel_size_of(path: Path, spacing: Spacing, given: float | None = None) -> float:
    """Return the side of a square pixel of `path`, µm."""
    spacing = spacing.given(given)
    if spacing.x is None:
        raise InputError(f"{path}: states no pixel size; give it in µm with --pixel-size")
    if not math.isclose(spacing.x, spacing.y or spacing.x, rel_tol=0.01):
        size = f"{spacing.x:g}×{spacing.y:g} µm"
        raise InputError(f"{path}: its pixels are not square ({size}); give --pixel-size")
    return spacing.x


def spacing_of(
    path: Path, spacing: Spacing, pixel_size: float | None = None, z_step: float | None = None
) -> tuple[float, float]:
    """Return the pixel size and z step of `path`, µm."""
    spacing = spacing.given(pixel_size, z_step)
    if spacing.z is None:
        if spacing.x is None:
            raise InputError(f"{path}: states no spacing; give --pixel-size and --z-step in µm")
        raise InputError(f"{path}: states no step between slices; give it in µm with --z-step")
    return pixel_size_of(path, spacing), spacing.z
