"""An expert's junction as labs most often give it: a few marks, or one label for each slice."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from gpuskin.errors import InputError
from gpuskin.rcm.junction.marks import in_first_frame

Stratum = Literal["corneum", "epidermis", "junction", "dermis"]
STRATA: tuple[Stratum, ...] = get_args(Stratum)
# A mark is drawn as a dot whose radius is this share of the field's width.
DOT_SHARE = 0.012


@dataclass(frozen=True)
class MarkedTruth:
    """Points on the junction, ``(n, 3)``: slice, y and x in the raw slices' pixels."""

    marks: np.ndarray

    def __post_init__(self) -> None:
        if not len(self.marks):
            raise InputError("the truth holds no marks")

    def errors(self, dej: np.ndarray, shifts: np.ndarray, z_step: float) -> np.ndarray:
        """Return how much too deep ``dej (y, x)`` is at each mark, µm; NaN where it is unknown."""
        slices, *places = in_first_frame(self.marks, shifts).T
        y, x = np.rint(places).astype(int)
        inside = (y >= 0) & (y < dej.shape[0]) & (x >= 0) & (x < dej.shape[1])
        return np.where(inside, dej[y * inside, x * inside] - slices * z_step, np.nan)

    def depth_map(self, shape: tuple[int, ...], shifts: np.ndarray, z_step: float) -> np.ndarray:
        """Return a map of `shape` for display: a dot of each mark's depth in µm, NaN between."""
        from skimage import draw

        depths, radius = np.full(shape, np.nan, np.float32), DOT_SHARE * max(shape)
        for index, y, x in in_first_frame(self.marks, shifts):
            depths[draw.disk((y, x), radius, shape=shape)] = index * z_step
        return depths


@dataclass(frozen=True)
class SliceLabels:
    """The stratum of each labelled slice, by its index from 0.

    The junction lies between the last slice above it and the first of dermis, whether or not any
    slice is labelled ``junction``.
    """

    strata: Mapping[int, Stratum]

    def __post_init__(self) -> None:
        if unknown := set(self.strata.values()) - set(STRATA):
            raise InputError(f"a slice's layer must be {', '.join(STRATA)}, not {unknown.pop()!r}")
        if not (self.slices_of("corneum", "epidermis") and self.slices_of("dermis")):
            raise InputError("the labels need a slice of epidermis and one of dermis")
        for upper, lower in ((STRATA[:2], STRATA[2:]), (STRATA[:3], STRATA[3:])):
            if (last := max(self.slices_of(*upper))) > (first := min(self.slices_of(*lower))):
                raise InputError(
                    f"slice {last} is labelled {self.strata[last]}, but lies under the "
                    f"{self.strata[first]} of slice {first}; count slices from the top"
                )

    def slices_of(self, *strata: Stratum) -> list[int]:
        """Return the slices that are labelled as one of `strata`."""
        return [index for index, stratum in self.strata.items() if stratum in strata]

    def junction_range(self, z_step: float) -> tuple[float, float]:
        """Return the depths in µm at which the junction's slices begin and end."""
        top, bottom = (
            (max(self.slices_of(*STRATA[:cut])) + min(self.slices_of(*STRATA[cut:]))) / 2 * z_step
            for cut in (2, 3)
        )
        return top, bottom

    def errors(self, dej: np.ndarray, shifts: np.ndarray, z_step: float) -> np.ndarray:
        """Return how far the middle of `dej` lies below the middle of the junction's slices, µm.

        Equal tails are cut from its depths until they span as much as those slices, and the middle
        of the rest is taken. The median is biased, as papillae reach further up than ridges down.
        """
        depths = np.sort(dej[np.isfinite(dej)])
        if not depths.size:
            return np.array([np.nan])
        top, bottom = self.junction_range(z_step)
        tail = np.abs(depths[::-1] - depths - (bottom - top)).argmin()
        return np.array([(depths[tail] + depths[-1 - tail] - top - bottom) / 2])

    def depth_map(self, shape: tuple[int, ...], shifts: np.ndarray, z_step: float) -> np.ndarray:
        """Return a level plane of `shape` through the middle of the junction's slices, µm."""
        return np.full(shape, np.mean(self.junction_range(z_step)), np.float32)
