"""What the XML of an OME-TIFF says about the planes in one of its files."""

import math
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tifffile import TiffFile

from gpuskin.errors import InputError
from gpuskin.io.files import reading
from gpuskin.io.formats import Place
from gpuskin.io.spacing import Spacing, microns

# Positions with no unit are taken as µm if that puts the planes this far apart.
LIKELY_STEP_UM = (0.05, 50)


@dataclass(frozen=True)
class Planes:
    """The planes that a file declares, their stack's axes, and all the `files` of that stack."""

    count: int
    sizes: list[tuple[str, int]]
    spacing: Spacing
    bits: int | None
    places: tuple[Place, ...] = ()
    files: frozenset[str] = frozenset()


def _offsets(pixels: Element, planes: int) -> dict[int, float]:
    """Return each plane's distance from the first, µm. A stage's z may run either way."""
    stated = [plane for plane in pixels.findall("{*}Plane") if plane.get("PositionZ")]
    by_index = {int(plane.get("TheZ", 0)): float(plane.attrib["PositionZ"]) for plane in stated}
    if planes < 2 or set(by_index) != set(range(planes)):
        return {}
    scale, span = microns(1, stated[0].get("PositionZUnit")), by_index[planes - 1] - by_index[0]
    if not scale and not LIKELY_STEP_UM[0] < abs(span) / (planes - 1) < LIKELY_STEP_UM[1]:
        return {}
    scale = math.copysign(scale or 1, span)
    return {index: round((z - by_index[0]) * scale, 6) for index, z in by_index.items()}


def _metadata_in(master: Path) -> Element:
    """Return the XML that a ``BinaryOnly`` file points to: a companion file's, or an OME-TIFF's."""
    with reading(master):
        if master.suffix.lower() in (".ome", ".xml"):
            return ElementTree.parse(master).getroot()
        with TiffFile(master, is_ome=False) as tiff:
            return ElementTree.fromstring(tiff.pages.first.description)


def read_planes(path: Path, xml: str, size: tuple[int, int], samples: int, pages: int) -> Planes:
    """Read what `xml` says of the planes of `size` in `path`, which has `pages` of them."""
    root = ElementTree.fromstring(xml)
    own = root.get("UUID")
    if (link := root.find("{*}BinaryOnly")) is not None:
        master = path.with_name(link.attrib["MetadataFile"])
        if not master.is_file():
            return Planes(pages, [], Spacing(), None)
        root = _metadata_in(master)
    images = [
        pixels
        for pixels in root.iterfind("{*}Image/{*}Pixels")
        if (int(pixels.attrib["SizeY"]), int(pixels.attrib["SizeX"])) == size
    ]
    if not images:  # The pages were cropped or resized after the XML was written.
        return Planes(pages, [], Spacing(), None)

    def is_here(block: Element) -> bool:
        file = block.find("{*}UUID")
        return file is None or file.text == own or file.get("FileName") == path.name

    images = [one for one in images if any(map(is_here, one.findall("{*}TiffData")))] or images
    pixels = images[0]
    sizes = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in "TZC"}
    sizes["C"] = max(sizes["C"] // samples, 1)
    count, bits = math.prod(sizes.values()), int(pixels.get("SignificantBits", 0)) or None
    keys = [f"PhysicalSize{axis}" for axis in "XYZ"]
    spacing = Spacing(*(microns(pixels.get(key), pixels.get(f"{key}Unit", "um")) for key in keys))
    if len(images) > 1:
        if count > 1:
            raise InputError(f"{path}: has {len(images)} stacks; save one channel of one stack")
        return Planes(len(images), [], spacing, bits)
    indices: dict[int, int] = {}
    files = frozenset(str(file.text) for file in pixels.iterfind("{*}TiffData/{*}UUID"))
    for block in filter(is_here, pixels.findall("{*}TiffData")):
        first = sum(int(block.get(f"First{axis}", 0)) for axis in "TZC")
        run = int(block.get("PlaneCount", 1 if block.get("IFD") else pages))
        indices |= {int(block.get("IFD", 0)) + i: first + i for i in range(min(run, pages))}
    count, files = (len(indices), files) if len(files) > 1 else (count, frozenset())
    offsets = _offsets(pixels, sizes["Z"])
    order = [indices[page] for page in sorted(indices)] if len(indices) == pages else range(pages)
    places = tuple(Place(offset=offsets.get(index), position=index) for index in order)
    return Planes(count, [*sizes.items()], spacing, bits, places, files)
