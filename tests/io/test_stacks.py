import itertools

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from gpuskin.errors import InputError
from gpuskin.io.mosaic_images import read_mosaic
from gpuskin.io.notes import noting
from gpuskin.io.output import write_map
from gpuskin.io.spacing import Spacing, spacing_of
from gpuskin.io.stacks import read_stack
from gpuskin.ops import to_uint8
from tests.support.dicom import save_dicom

STACK = np.random.default_rng(0).integers(0, 256, (12, 64, 64), np.uint8)
INVERTING = np.arange(255, -1, -1).repeat(3)
STACK[0] //= 20  # It starts above the skin.


def save_folder(folder, name="v{:07d}.bmp", convert=Image.fromarray, stack=STACK):
    folder.mkdir(exist_ok=True)
    for index, pixels in enumerate(stack):
        convert(pixels).save(folder / name.format(index))
    return folder


def shuffled_palette(pixels):
    order = np.random.default_rng(1).permutation(256).astype(np.uint8)
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[pixels])
    image.putpalette(order.repeat(3).tobytes())
    return image


def with_palette(pixels, colours):
    image = Image.fromarray(pixels)
    image.putpalette(colours.astype(np.uint8).tobytes())
    return image


def with_footer(pixels):
    image = Image.fromarray(np.pad(pixels, ((0, 44), (0, 0)))).convert("RGB")
    ImageDraw.Draw(image).text((2, 75), "Z 1.5 um", fill="yellow")
    return image


FORMS = {
    "grey bmp": ("v{:07d}.bmp", Image.fromarray),
    "natural sort": ("Coupe é {}.PNG", Image.fromarray),
    "dated": ("2024-05-01 s{} 785nm.tif", Image.fromarray),
    "rgb": ("v{:07d}.bmp", lambda pixels: Image.fromarray(pixels).convert("RGB")),
    "rgb tiff": ("v{:07d}.tif", lambda pixels: Image.fromarray(pixels).convert("RGB")),
    "alpha": ("{}.png", lambda pixels: Image.fromarray(pixels).convert("LA")),
    "palette bmp": ("{}.bmp", shuffled_palette),
    "32-bit bmp": ("{}.bmp", lambda pixels: Image.fromarray(pixels).convert("RGBA")),
    "palette png": ("{}.png", shuffled_palette),
    "palette tiff": ("{}.tif", shuffled_palette),
    "invert lut": ("{}.png", lambda pixels: with_palette(pixels, INVERTING)),
    "sorted palette": ("{}.bmp", lambda pixels: with_palette(255 - pixels, INVERTING)),
    "green lut": (
        "{}.png",
        lambda pixels: with_palette(pixels, np.arange(256)[:, None] * [0, 1, 0]),
    ),
    "clock": ("scan_10-14-{:02}.png", Image.fromarray),
    "16 bit": ("{}.png", lambda pixels: Image.fromarray(pixels * np.uint16(257))),
    "12 bit": ("{}.tif", lambda pixels: Image.fromarray(pixels * np.uint16(16))),
    "footer": ("v{:07d}.bmp", with_footer),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_folder_gives_the_clean_pixels(tmp_path, form):
    folder = save_folder(tmp_path / "VivaStack #1", *FORMS[form])
    for stray in ("Thumbs.db", ".DS_Store", "._v0000001.bmp", "notes 2.txt", "preview.jpg"):
        (folder / stray).write_bytes(b"\0\5\26\7")
    with noting() as notes:
        stack = read_stack(folder)
    np.testing.assert_array_equal(to_uint8(stack.pixels), STACK)
    assert any("preview.jpg" in warning for warning in notes.warnings)
    assert notes.facts["footer_rows"] == (44 if form == "footer" else 0)
    assert stack.spacing == Spacing()


def test_an_overview_is_no_slice_even_with_the_next_number(tmp_path):
    save(save_folder(tmp_path) / "overview 12.bmp", STACK[1])
    (tmp_path / "v0000011.bmp").rename(tmp_path / "v0000011 dermis.bmp")
    with noting() as notes:
        np.testing.assert_array_equal(read_stack(tmp_path).pixels, STACK)
    assert "overview 12.bmp" in notes.warnings[0]


def test_a_slice_that_is_merely_tall_keeps_its_rows(tmp_path):
    tall = STACK[:, :, :40]
    np.testing.assert_array_equal(read_stack(save_folder(tmp_path, stack=tall)).pixels, tall)


@pytest.mark.parametrize("top", [0, 1])
def test_a_black_first_slice_is_not_a_footer_but_may_have_one(tmp_path, top):
    stack = STACK.copy()
    stack[0] = STACK[0] // 250 * top
    tall = save_folder(tmp_path / "tall", stack=stack[:, :, :40])
    np.testing.assert_array_equal(read_stack(tall).pixels, stack[:, :, :40])
    stack[0, 30] = 255 * top  # A hair above the skin.
    footed = save_folder(tmp_path / "footed", *FORMS["footer"], stack=stack)
    np.testing.assert_array_equal(read_stack(footed).pixels, stack)


def test_a_footer_under_a_wide_slice_is_cropped_and_a_black_margin_is_not(tmp_path):
    wide = np.tile(STACK, 3)
    footed = save_folder(tmp_path / "footed", *FORMS["footer"], stack=wide)
    np.testing.assert_array_equal(read_stack(footed).pixels, wide)
    wide[:, -10:] = 0
    np.testing.assert_array_equal(read_stack(save_folder(tmp_path, stack=wide)).pixels, wide)


def test_jpeg_hides_no_footer_under_a_wide_slice(tmp_path):
    wide = np.tile(STACK[1:, 3:] // 4 + 60, 3)
    assert read_stack(save_folder(tmp_path, "{}.jpg", with_footer, wide)).pixels.shape == wide.shape


def test_letter_case_makes_no_slice_a_stray(tmp_path):
    (save_folder(tmp_path, "z{}.png") / "z0.png").rename(tmp_path / "Z0.png")
    np.testing.assert_array_equal(read_stack(tmp_path).pixels, STACK)


def test_slices_of_two_pixel_sizes_are_refused(tmp_path):
    for index, pixels in enumerate(STACK):
        write_map(tmp_path / f"{index}.tif", pixels, pixel_size=1 + index // 6)
    with pytest.raises(InputError, match="another pixel size"):
        read_stack(tmp_path)


def test_a_hot_pixel_hides_no_footer(tmp_path):
    frames = np.stack([np.asarray(with_footer(pixels).convert("L")) for pixels in STACK])
    frames = frames * np.uint16(16)
    frames[:, [20, 70], 9] = 65535
    tifffile.imwrite(tmp_path / "a.tif", frames)
    assert read_stack(tmp_path / "a.tif").pixels.shape == STACK.shape


def imagej(unit, scale):
    metadata = {"axes": "ZYX", "unit": unit, "spacing": 1.5 * scale}
    return {"imagej": True, "resolution": (2 / scale,) * 2, "metadata": metadata}


def ome(unit, scale):
    metadata = {"axes": "ZYX"}
    for axis, size in zip("XYZ", (0.5, 0.5, 1.5), strict=True):
        metadata |= {f"PhysicalSize{axis}": size * scale, f"PhysicalSize{axis}Unit": unit}
    return {"ome": True, "metadata": metadata}


@pytest.mark.parametrize(
    "options",
    [
        *(imagej(*unit) for unit in (("um", 1), ("micron", 1), ("\\u00B5m", 1), ("mm", 1e-3))),
        *(ome(*unit) for unit in (("µm", 1), ("nm", 1e3), ("mm", 1e-3))),
    ],
)
def test_spacing_is_read_in_any_unit(tmp_path, options):
    tifffile.imwrite(tmp_path / "stack.tif", STACK, **options)
    for path in (tmp_path / "stack.tif", tmp_path):
        stack = read_stack(path)
        np.testing.assert_array_equal(stack.pixels, STACK)
        assert spacing_of(path, stack.spacing, None, None) == pytest.approx((0.5, 1.5))
        assert spacing_of(path, stack.spacing, 0.75, 3) == (0.75, 3)


@pytest.mark.parametrize(
    "options", [{}, {"resolution": (72, 72), "resolutionunit": "inch"}, imagej("pixel", 1)]
)
def test_a_spacing_is_never_guessed(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", STACK, **options)
    spacing = read_stack(tmp_path / "a.tif").spacing
    for pixel_size, z_step, flag in ((None, 1, "--pixel-size"), (1, None, "--z-step")):
        with pytest.raises(InputError, match=flag):
            spacing_of(tmp_path, spacing, pixel_size, z_step)


def test_pages_appended_one_by_one_or_inverted_or_coloured_are_a_stack(tmp_path):
    for pixels in STACK:
        tifffile.imwrite(tmp_path / "pages.tif", pixels, append=True)
    tifffile.imwrite(tmp_path / "inverted.tif", 255 - STACK, photometric="miniswhite")
    tifffile.imwrite(tmp_path / "rgb.tif", np.stack([with_footer(pixels) for pixels in STACK]))
    for name in ("pages.tif", "inverted.tif", "rgb.tif"):
        np.testing.assert_array_equal(read_stack(tmp_path / name).pixels, STACK)


def test_a_gap_is_refused_or_kept_in_its_place(tmp_path):
    (save_folder(tmp_path) / "v0000005.bmp").unlink()
    with pytest.raises(InputError, match=r"missing between v0000004.bmp and v0000006.bmp"):
        read_stack(tmp_path)
    stack = read_stack(tmp_path, fill_gaps=True)
    assert stack.missing == (5,)
    np.testing.assert_array_equal(stack.pixels[6:], STACK[6:])


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


def save(path, pixels):
    Image.fromarray(pixels).save(path)


BREAKAGES = {
    "cannot be read": truncate,
    "is 60×64 px": lambda path: save(path, STACK[3, :, :60]),
    "colour image": lambda path: save(path, STACK[1:4].transpose(1, 2, 0).copy()),
    "same slice number": lambda path: save(path.with_suffix(".png"), STACK[3]),
    "past the limit": lambda path: Image.new("1", (5000, 5000)).save(path),
}


@pytest.mark.parametrize("cause", BREAKAGES)
def test_a_bad_slice_is_named_with_its_cause(tmp_path, cause):
    BREAKAGES[cause](save_folder(tmp_path) / "v0000003.bmp")
    with pytest.raises(InputError, match=f"v0000003.bmp.*{cause}"):
        read_stack(tmp_path)


@pytest.mark.parametrize(
    "options", [{}, {"metadata": None, "compression": "zlib"}, imagej("um", 1), ome("µm", 1)]
)
def test_a_tiff_that_is_cut_short_is_never_read_in_part(tmp_path, options):
    path = tmp_path / "cut.tif"
    tifffile.imwrite(path, STACK, **options)
    truncate(path)
    with pytest.raises(InputError, match=r"cut.tif: cannot be read"):
        read_stack(path)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((64, 64), "single image"), ((5, 2, 64, 64), "one channel"), ((1001, 8, 8), "1,000 slices")],
)
def test_what_is_not_one_stack_is_refused(tmp_path, shape, cause):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, np.uint8), photometric="minisblack")
    with pytest.raises(InputError, match=cause):
        read_stack(tmp_path / "a.tif")


@given(
    st.tuples(st.integers(2, 6), st.integers(5, 12), st.integers(12, 20)),
    st.sampled_from([np.uint8, np.uint16]),
    st.sampled_from(["{}.png", "v{:07d}.TIF", "file.tif"]),
)
def test_any_small_stack_is_read_as_it_was_saved(tmp_path_factory, shape, dtype, name):
    stack = np.random.default_rng(shape).integers(0, np.iinfo(dtype).max, shape, dtype)
    folder = tmp_path_factory.mktemp("stack")
    if name == "file.tif":
        tifffile.imwrite(folder / name, stack, photometric="minisblack")
    else:
        save_folder(folder, name, stack=stack)
    np.testing.assert_array_equal(read_stack(folder).pixels, stack, strict=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["1.bmp", "1.png", "1.tif", "stack.tif", "stack.dcm"])
@given(st.randoms())
def test_a_damaged_header_gives_a_stack_or_one_line(tmp_path_factory, name, random):
    path = tmp_path_factory.mktemp("damaged") / name
    if name == "stack.dcm":
        save_dicom(path, STACK[:3])
    elif name == "stack.tif":
        tifffile.imwrite(path, STACK, **imagej("um", 1))
    else:
        save_folder(path.parent, "{}" + path.suffix, stack=STACK[:3])
    content = bytearray(path.read_bytes())
    for _ in range(4):
        content[random.randrange(700 if name == "stack.dcm" else 200)] = random.randrange(256)
    path.write_bytes(content)
    try:
        assert read_stack(path.parent).pixels.ndim == 3
    except InputError as refusal:
        assert str(path.parent) in str(refusal)
        assert "\n" not in str(refusal)


@pytest.mark.parametrize(
    ("tags", "limit"),
    [
        ({"ImageWidth": 60_000, "ImageLength": 60_000}, "pixels"),
        ({"SamplesPerPixel": 999}, "channels"),
    ],
)
def test_a_header_past_a_limit_is_refused_before_any_pixel_is_read(tmp_path, tags, limit):
    path = tmp_path / "a.tif"
    for read, pages in ((read_stack, STACK[:2]), (read_mosaic, STACK[0])):
        tifffile.imwrite(path, pages, metadata=None, compression="zlib")
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for page, (name, value) in itertools.product(tiff.pages, tags.items()):
                page.tags[name].overwrite(value)
        with pytest.raises(InputError, match=f"past the limit of [0-9,]+ {limit}"):
            read(path)


def test_a_stack_with_no_spacing_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    tifffile.imwrite(path := tmp_path / "a.tif", STACK)
    stack = read_stack(path, pixel_size=0.5, z_step=2, needs_spacing=True)
    assert (stack.pixel_size, stack.z_step) == (0.5, 2)
    monkeypatch.delattr(tifffile.TiffPageSeries, "asarray")
    with pytest.raises(InputError, match="states no spacing"):
        read_stack(path, needs_spacing=True)


@pytest.mark.parametrize("cuts", [[7], [6], [2, 4, 6, 8, 10], [1, 6], [5, 11]])
def test_blocks_that_were_appended_are_one_stack(tmp_path, cuts):
    tifffile.imwrite(path := tmp_path / "a.tif", STACK[0, ::4, ::4], subfiletype=1)
    for block in np.split(STACK, cuts):
        tifffile.imwrite(path, block, append=True)
    with noting():
        np.testing.assert_array_equal(read_stack(path).pixels, STACK)


def test_two_stacks_in_one_file_are_refused(tmp_path):
    for _ in range(2):
        tifffile.imwrite(path := tmp_path / "a.tif", np.tile(STACK, (2, 1, 1)), append=True)
    with noting(), pytest.raises(InputError, match="has 2 stacks"):
        read_stack(path)


def test_imagejs_inverting_table_changes_no_value(tmp_path):
    tables = ({"colormap": INVERTING.reshape(256, 3).T.astype(np.uint16) << 8}, {})
    for options in tables:
        tifffile.imwrite(path := tmp_path / "a.tif", STACK, **imagej("um", 1), **options)
        if not options:
            with tifffile.TiffFile(path, mode="r+") as tiff:
                for page in tiff.pages:
                    page.tags["PhotometricInterpretation"].overwrite(0)
        with noting():
            np.testing.assert_array_equal(read_stack(path).pixels, STACK)


def save_ome(path, pages, planes, inner="<TiffData/>"):
    xml = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
        f'<Image><Pixels DimensionOrder="XYZCT" SizeX="64" SizeY="64" SizeZ="{planes}"'
        f' PhysicalSizeX="1" PhysicalSizeZ="1">{inner}</Pixels></Image></OME>'
    )
    tifffile.imwrite(path, pages, description=xml, metadata=None, photometric="minisblack")
    return path


@pytest.mark.parametrize("each", [1, 4])
def test_the_files_of_one_ome_stack_are_ordered_by_its_xml(tmp_path, each):
    names = {first: f"{5 * first % 12}.ome.tif" for first in range(0, 12, each)}
    block = (
        '<TiffData FirstZ="{0}" IFD="0" PlaneCount="{2}"><UUID FileName="{1}">{0}</UUID></TiffData>'
    )
    blocks = "".join(block.format(*pair, each) for pair in names.items())
    files = [save_ome(tmp_path / names[z], STACK[z : z + each], 12, blocks) for z in names]
    np.testing.assert_array_equal(read_stack(tmp_path).pixels, STACK)
    files[-1].unlink()
    for path in (tmp_path, files[0]):
        with pytest.raises(InputError, match=f"of the {len(files)} files"):
            read_stack(path)


@pytest.mark.parametrize("master", ["0.ome.tif", "all.companion.ome"])
def test_binary_only_files_take_their_metadata_from_the_file_that_they_name(tmp_path, master):
    names = {first: f"{5 * first % 12}.ome.tif" for first in range(0, 12, 4)}
    block = '<TiffData FirstZ="{0}" PlaneCount="4"><UUID FileName="{1}">{0}</UUID></TiffData>'
    blocks = "".join(block.format(*pair) for pair in names.items())
    whole = tifffile.tiffcomment(save_ome(tmp_path / names[0], STACK[:4], 12, blocks))
    (tmp_path / "all.companion.ome").write_text(whole)
    link = f'{whole.partition("<Image>")[0]}<BinaryOnly MetadataFile="{master}"/></OME>'
    for z, name in names.items():
        options = {"description": whole if name == master else link, "photometric": "minisblack"}
        tifffile.imwrite(tmp_path / name, STACK[z : z + 4], metadata=None, **options)
    stack = read_stack(tmp_path)
    np.testing.assert_array_equal(stack.pixels, STACK)
    assert stack.z_step == 1


@pytest.mark.parametrize("declared", [8, 16])
def test_ome_that_miscounts_its_pages_is_refused(tmp_path, declared):
    with pytest.raises(InputError, match=f"has 12 pages, but its header declares {declared}"):
        read_stack(save_ome(tmp_path / "a.ome.tif", STACK, declared))


@pytest.mark.parametrize(
    ("step", "unit"), [(3, "um"), (-3, "um"), (0.003, "mm"), (3, "reference frame")]
)
def test_the_positions_of_ome_planes_give_the_step(tmp_path, step, unit):
    plane = '<Plane TheZ="{}" PositionZ="{}" PositionZUnit="{}"/>'
    planes = "".join(plane.format(z, 20 + step * z, unit) for z in range(12))
    with noting() as notes:
        stack = read_stack(save_ome(tmp_path / "a.ome.tif", STACK, 12, "<TiffData/>" + planes))
    np.testing.assert_array_equal(stack.pixels, STACK)
    assert stack.z_step == pytest.approx(3)
    assert "states a step of 1 µm" in notes.warnings[0]
