"""TIFF, with what ImageJ and OME add to it."""

import functools
import struct
from collections import Counter
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from gpuskin.errors import InputError
from gpuskin.io.formats import Raster
from gpuskin.io.formats.ome import Planes, read_planes
from gpuskin.io.spacing import Spacing, microns

MICRONS_PER_RESOLUTION_UNIT = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}
# A plain resolution tag coarser than this was meant for a screen, printer or scanner.
COARSEST_TAGGED_PIXEL_UM = 2.5
# Blocks of equal length are separate stacks or channels if they have more pages than this.
LONGEST_BLOCK = 16
# By default the file's bytes would be held twice over beside the image.
READ_BUFFER_BYTES = 4 << 20


def _opened(path: Path) -> TiffFile:
    # tifffile would pad or cut the pages to fit the XML, and look for planes in other files.
    return TiffFile(path, is_ome=False)


def _require_whole(tiff: TiffFile) -> None:
    """Check that the last page ends the chain. tifffile returns the pages before a cut."""
    last, file, layout = tiff.pages[-1], tiff.filehandle, tiff.tiff
    file.seek(last.offset)
    (tags,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    file.seek(last.offset + layout.tagnosize + tags * layout.tagsize)
    ends = map(sum, zip(last.dataoffsets, last.databytecounts, strict=True))
    if any(file.read(layout.offsetsize)) or max(ends) > file.size:
        raise ValueError("it is cut short")


def _frames(series: TiffPageSeries) -> int:
    return series.size // series.keyframe.size


def _main_series(path: Path, tiff: TiffFile) -> tuple[list[TiffPageSeries], list[TiffPageSeries]]:
    """Return the blocks of pages that make up the image or stack, and any unmarked previews."""
    blocks = [one for one in tiff.series if not one.keyframe.is_reduced] or tiff.series
    weights: Counter[tuple] = Counter()
    for block in blocks:
        weights[block.keyframe.shape, block.dtype] += block.size
    form = max(weights, key=weights.__getitem__)
    main = [block for block in blocks if (block.keyframe.shape, block.dtype) == form]
    others = [block for block in blocks if (block.keyframe.shape, block.dtype) != form]
    area = main[0].keyframe.imagelength * main[0].keyframe.imagewidth
    for other in others:
        alike = 1 / 2 < other.keyframe.imagelength * other.keyframe.imagewidth / area < 2
        if alike or _frames(other) > 1:
            raise InputError(f"{path}: its pages differ in size or type; save each by itself")
    length, *other_lengths = set(map(_frames, main))
    alike = len(main) > 1 and not other_lengths and main[0].kind != "generic"
    if alike and length > LONGEST_BLOCK:
        raise InputError(f"{path}: has {len(main)} stacks; save one channel of one stack")
    return main, others


def _decode(path: Path, as_colour: bool, longest_side: int | None) -> np.ndarray:
    with _opened(path) as tiff:
        blocks, _ = _main_series(path, tiff)
        page = blocks[0].keyframe
        parts = [
            block.asarray(buffersize=READ_BUFFER_BYTES).reshape(-1, *page.shape) for block in blocks
        ]
        samples = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if len(blocks) > 1 and blocks[0].kind == "generic":  # Its pages were regrouped.
            samples = samples[np.argsort([one.index for block in blocks for one in block if one])]
        if as_colour:
            samples = np.moveaxis(samples, 0, -1)[None]
        elif "S" in page.axes:
            samples = np.moveaxis(samples, 1 + page.axes.index("S"), -1)
        else:
            samples = samples[..., None]
        # For ImageJ this tag means an inverting lookup table, which only changes the display.
        if page.photometric == PHOTOMETRIC.MINISWHITE and not tiff.is_imagej:
            if samples.dtype.kind == "u":
                return (2**page.bitspersample - 1) - samples
            return ~samples if samples.dtype == bool else samples
        return samples


def _tagged_spacing(page: TiffPage, imagej: dict) -> Spacing:
    steps = [1 / value if value and "XResolution" in page.tags else 0 for value in page.resolution]
    if unit := imagej.get("unit"):
        return Spacing(
            microns(steps[0], unit),
            microns(steps[1], imagej.get("yunit", unit)),
            microns(imagej.get("spacing"), imagej.get("zunit", unit)),
        )
    x, y = (step * MICRONS_PER_RESOLUTION_UNIT.get(page.resolutionunit, 0) for step in steps)
    return Spacing(x, y) if 0 < x <= COARSEST_TAGGED_PIXEL_UM else Spacing()


def _stated_bits(page: TiffPage) -> int | None:
    top = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    if top in (2**10 - 1, 2**12 - 1, 2**14 - 1):
        return top.bit_length()
    return page.bitspersample if page.bitspersample not in (8, 16, 32, 64) else None


def _palette(page: TiffPage) -> np.ndarray | None:
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None:
        return None
    # The standard asks for 16 bits, and some writers give 8.
    return (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)


def _stated_planes(path: Path, tiff: TiffFile, blocks: list[TiffPageSeries]) -> Planes:
    """Return what the file states about its planes, and check it against its pages."""
    page, count = blocks[0].keyframe, sum(map(_frames, blocks))
    if tiff.pages.first.is_ome:
        size = (page.imagelength, page.imagewidth)
        planes = read_planes(path, tiff.pages.first.description, size, page.samplesperpixel, count)
    else:
        imagej = tiff.imagej_metadata or {}
        fullest = max(blocks, key=lambda block: block.ndim)
        axes = zip(fullest.axes, fullest.shape, strict=True)
        outer = [(axis, size) for axis, size in axes if axis not in "YXS"]
        planes = Planes(imagej.get("images", count), outer, _tagged_spacing(page, imagej), None)
        if imagej and len(tiff.pages) > 1:  # ImageJ gives a very large stack one page.
            count = len(tiff.pages)
    if planes.count != count:
        raise InputError(
            f"{path}: has {count} pages, but its header declares {planes.count}; export it again"
        )
    return planes


def open_tiff(path: Path) -> Raster:
    """Read the header of a TIFF."""
    with _opened(path) as tiff:
        _require_whole(tiff)
        blocks, previews = _main_series(path, tiff)
        page, planes = blocks[0].keyframe, _stated_planes(path, tiff, blocks)
        outer = [(axis, size) for axis, size in planes.sizes if size > 1]
        if len(outer) > 1:
            sizes = ", ".join(f"{size} in {axis}" for axis, size in outer)
            raise InputError(f"{path}: has several axes ({sizes}); save one channel of one stack")
        kind = PHOTOMETRIC(page.photometric)
        converted = kind == kind.YCBCR and page.compression in (COMPRESSION.OJPEG, COMPRESSION.JPEG)
        if kind > kind.PALETTE and kind != kind.SEPARATED and not converted:
            raise InputError(f"{path}: its colours are {kind.name}; save it as RGB")
        frames = sum(map(_frames, blocks))
        # ImageJ and Bio-Formats save deep colour as three grey pages.
        as_colour = outer == [("C", 3)] and frames == 3 and page.samplesperpixel == 1
        doubts = []
        if previews:
            doubts.append(f"{path}: a page of another size was taken for a preview, and left out")
        if sum(_frames(block) > 1 for block in blocks) > 1:
            doubts.append(f"{path}: its {len(blocks)} blocks of pages were joined into one stack")
        if float((tiff.imagej_metadata or {}).get("spacing", 0)) < 0:
            doubts.append(f"{path}: states a negative step, so its deepest slice may come first")
        return Raster(
            path,
            "ImageJ" if tiff.is_imagej else "TIFF",
            1 if as_colour else frames,
            (page.imagelength, page.imagewidth),
            3 if as_colour else page.samplesperpixel,
            functools.partial(_decode, path, as_colour),
            axes="SYX" if as_colour else "".join(axis for axis, _ in outer) + page.axes,
            spacing=planes.spacing,
            orientation=int(page.tags.valueof("Orientation", 1)),
            profile=page.iccprofile,
            bits=_stated_bits(page) or planes.bits,
            palette=_palette(page),
            cmyk=kind == kind.SEPARATED,
            places=() if as_colour else planes.places,
            series=planes.files or None,
            parts=max(len(planes.files), 1),
            doubts=tuple(doubts),
        )
