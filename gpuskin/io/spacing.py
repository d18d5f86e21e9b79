"""The spacing that a TIFF file states."""

import math
from dataclasses import dataclass
from xml.etree import ElementTree

import tifffile

MICRONS_PER_UNIT = {
    **dict.fromkeys(("um", "μm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"), 1.0),
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
}
MICRONS_PER_RESOLUTION_UNIT = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}
# A plain resolution tag coarser than this was meant for a screen, printer or scanner.
COARSEST_TAGGED_PIXEL_UM = 2.5


@dataclass(frozen=True)
class Spacing:
    """Sizes of a voxel in µm, each None if the file does not say."""

    x: float | None = None
    y: float | None = None
    z: float | None = None


def _microns(value: float | str | None, unit: str | None) -> float | None:
    length = float(value or 0) * MICRONS_PER_UNIT.get((unit or "").casefold(), 0)
    return length if 0 < length < math.inf else None


def tiff_spacing(tiff: tifffile.TiffFile) -> Spacing:
    """Read the spacing from OME or ImageJ metadata, or from a plain resolution tag."""
    if tiff.ome_metadata:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        sizes = {} if pixels is None else pixels.attrib
        return Spacing(
            *(
                _microns(sizes.get(key), sizes.get(f"{key}Unit", "um"))
                for key in ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ")
            )
        )
    page = tiff.pages.first
    steps = [1 / value if value and "XResolution" in page.tags else 0 for value in page.resolution]
    imagej = tiff.imagej_metadata or {}
    if "unit" in imagej:
        unit = imagej["unit"]
        return Spacing(
            _microns(steps[0], unit),
            _microns(steps[1], imagej.get("yunit", unit)),
            _microns(abs(imagej.get("spacing", 0)), imagej.get("zunit", unit)),
        )
    x, y = (step * MICRONS_PER_RESOLUTION_UNIT.get(page.resolutionunit, 0) for step in steps)
    return Spacing(x, y) if 0 < x <= COARSEST_TAGGED_PIXEL_UM else Spacing()
