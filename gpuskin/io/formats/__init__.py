"""One module for each family of image files. Each fills in a `Raster` from a file's header."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuskin.io.files import check_size, reading
from gpuskin.io.notes import warn
from gpuskin.io.spacing import Spacing

# CMYK and alpha.
MAX_CHANNELS = 5


class Place(NamedTuple):
    """Where a file says that a frame lies in its stack. The most reliable field is first.

    Attributes
    ----------
    depth : float or None
        Below the skin's surface, µm.
    offset : float or None
        Below some other origin, µm.
    position : int or None
        Its number in the stack.
    number : int or None
        Its number in the order of saving.
    """

    depth: float | None = None
    offset: float | None = None
    position: int | None = None
    number: int | None = None


@dataclass(frozen=True)
class Raster:
    """An image file whose header has been read. It holds no patient data.

    Attributes
    ----------
    path : Path
    format : str
        Such as ``JPEG``, ``TIFF``, ``ImageJ`` or ``DICOM``, whatever its extension says.
    frames : int
    size : (int, int)
        A frame's height and width, as stored.
    channels : int
    decode : callable
        Decodes the pixels for `read`.
    axes : str
        As stored, in tifffile's letters; ``S`` is colour.
    spacing : Spacing
    orientation : int
        As EXIF numbers it; 1 is upright.
    profile : bytes or None
        The ICC colour profile.
    bits : int or None
        How many of a sample's bits are used, if the file says.
    palette : ndarray of uint8, (entries, 3 or 4), or None
    cmyk : bool
    places : tuple of Place
        One for each frame, or none.
    surface_depth : float or None
        Of the whole file below the skin's surface, µm.
    series : hashable
        Equal for the files of one acquisition.
    parts : int
        The number of files over which its stack is stated to be spread.
    tiled : bool
        Whether it is a DICOM mosaic.
    software : str or None
        The program that wrote it, if it is a PNG that says so.
    doubts : tuple of str
        What was guessed about the file. `read` warns of them.
    """

    path: Path
    format: str
    frames: int
    size: tuple[int, int]
    channels: int
    decode: Callable[[int | None], np.ndarray]
    axes: str = "YXS"
    spacing: Spacing = Spacing()  # noqa: RUF009 - it is frozen
    orientation: int = 1
    profile: bytes | None = None
    bits: int | None = None
    palette: np.ndarray | None = None
    cmyk: bool = False
    places: tuple[Place, ...] = ()
    surface_depth: float | None = None
    series: Hashable = None
    parts: int = 1
    tiled: bool = False
    software: str | None = None
    doubts: tuple[str, ...] = ()

    def read(self, max_pixels: int, longest_side: int | None = None) -> np.ndarray:
        """Decode ``(frames, y, x, channels)`` at the file's own bit depth, with black lowest.

        The result may be a read-only view of the file's bytes.

        Parameters
        ----------
        max_pixels : int
            A larger frame is refused.
        longest_side : int, optional
            Lets a JPEG come at a half, a quarter or an eighth of its size, down to this.
        """
        check_size(self.path, self.size, max_pixels)
        check_size(self.path, (self.channels,), MAX_CHANNELS, "channels")
        for doubt in self.doubts:
            warn(doubt)
        with reading(self.path):
            samples = self.decode(longest_side)
            if len(samples) != self.frames or not samples.size or samples.dtype.kind not in "buif":
                raise ValueError("its pixels are not as its header says")
        return samples.astype(np.uint8) * np.uint8(255) if samples.dtype == bool else samples
