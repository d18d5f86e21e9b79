import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from gpuskin.errors import InputError
from gpuskin.io.files import decode_image
from gpuskin.io.numbering import number_slices
from gpuskin.io.spacing import Spacing
from gpuskin.io.stacks import read_stack, spacing_of
from gpuskin.ops import to_uint8
from tests.support.dicom import save_dicom

STACK = np.random.default_rng(0).integers(0, 256, (12, 64, 64), np.uint8)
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
    "palette png": ("{}.png", shuffled_palette),
    "palette tiff": ("{}.tif", shuffled_palette),
    "16 bit": ("{}.png", lambda pixels: Image.fromarray(pixels * np.uint16(257))),
    "12 bit": ("{}.tif", lambda pixels: Image.fromarray(pixels * np.uint16(16))),
    "footer": ("v{:07d}.bmp", with_footer),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_folder_gives_the_clean_pixels(tmp_path, form):
    folder = save_folder(tmp_path / "VivaStack #1", *FORMS[form])
    for stray in ("Thumbs.db", ".DS_Store", "._v0000001.bmp", "notes 2.txt", "preview.jpg"):
        (folder / stray).write_bytes(b"\0\5\26\7")
    stack = read_stack(folder)
    np.testing.assert_array_equal(to_uint8(stack.pixels), STACK)
    assert stack.spacing == Spacing()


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


def test_floats_that_overshoot_one_keep_their_contrast():
    assert to_uint8(np.float32([[0, 0.2, 1, 1.05]])).tolist() == [[0, 51, 255, 255]]


def test_rounded_depths_in_names_leave_no_false_gap(tmp_path):
    files = [tmp_path / f"z {1.524 * index:.1f} um.bmp" for index in range(60)]
    assert number_slices(files) == dict(enumerate(files))
    assert set(range(60)) - set(number_slices(files[:40] + files[41:])) == {40}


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


@given(st.integers(0, 500), st.sampled_from([1, 2, 10, 1.5, 1.524]), st.integers(2, 40), st.data())
def test_evenly_numbered_names_are_put_in_order(tmp_path_factory, first, step, count, data):
    folder = tmp_path_factory.getbasetemp()
    files = [folder / f"P7 z{first + step * index:g}um.bmp" for index in range(count)]
    assert number_slices(data.draw(st.permutations(files))) == dict(enumerate(files))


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
    tifffile.imwrite(path, STACK[0], metadata=None, compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in tags.items():
            tiff.pages.first.tags[name].overwrite(value)
    for read in (read_stack, decode_image):
        with pytest.raises(InputError, match=f"past the limit of [0-9,]+ {limit}"):
            read(path)
