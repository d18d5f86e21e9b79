import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps
from scipy import ndimage

from gpuskin.errors import InputError
from gpuskin.io.notes import noting
from gpuskin.io.photos import read_depth_map, read_mask, read_photo, write_mask
from gpuskin.simulate.lesion import simulate_lesion
from tests.support.dicom import save_dicom

pytestmark = pytest.mark.filterwarnings("ignore::gpuskin.io.notes.InputWarning")

LESION = simulate_lesion((48, 64), centre=(0.4, 0.35))
RGB, MASK = LESION.image, LESION.mask
GREY, DEEP = RGB[..., 1], RGB.astype(np.uint16)
LEVELS = MASK * np.uint8(255)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PALETTED = Image.fromarray(RGB).quantize(64)


def pillow(pixels, mode=None, **options):
    return lambda path: Image.fromarray(pixels).convert(mode).save(path, **options)


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def png(pixels):
    return lambda path: path.write_bytes(imagecodecs.png_encode(pixels))


def paletted(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(colours)
    return image.save


def after_a_thumbnail(path):
    tifffile.imwrite(path, RGB[::4, ::4], metadata=None)
    tifffile.imwrite(path, RGB, metadata=None, append=True)


def coloured(skin, lesion, **options):
    return pillow(np.uint8([skin, lesion])[MASK.astype(int)], **options)


def with_alpha(pixels, alpha):
    return np.dstack([pixels, np.broadcast_to(alpha, pixels.shape[:2])]).astype(pixels.dtype)


PHOTOS = {
    "clean.png": (pillow(RGB), RGB),
    "upper.BMP": (pillow(RGB), RGB),
    "lzw.tif": (pillow(RGB, compression="tiff_lzw"), RGB),
    "planar.tiff": (tiff(RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), RGB),
    "opaque.png": (png(with_alpha(RGB, 255)), RGB),
    "translucent.png": (png(with_alpha(RGB, 128)), RGB),
    "unused-alpha.png": (png(with_alpha(RGB, 0)), RGB),
    "cut-out.png": (png(with_alpha(RGB, LEVELS)), RGB * MASK[..., None]),
    "alpha.tif": (pillow(RGB, "RGBA"), RGB),
    "16-bit.png": (png(DEEP * 257), RGB),
    "16-bit.tif": (tiff(DEEP * 256, photometric="rgb"), RGB),
    "12-bit-alpha.png": (png(with_alpha(DEEP * 16, 65535)), RGB),
    "imagej.tif": (tiff(DEEP.transpose(2, 0, 1) * 257, imagej=True), RGB),
    "float.tif": (tiff(RGB / np.float32(255), photometric="rgb"), RGB),
    "cmyk.tif": (pillow(RGB, "CMYK"), RGB),
    "stale-profile.tif": (pillow(RGB, "CMYK", icc_profile=SRGB_PROFILE), RGB),
    "grey.png": (pillow(GREY), GREY),
    "grey-alpha.png": (pillow(GREY, "LA"), GREY),
    "grey-16.png": (png(DEEP[..., 1] * 257), GREY),
    "inverted.tif": (tiff(255 - GREY, photometric="miniswhite"), GREY),
    "palette.png": (PALETTED.save, np.asarray(PALETTED.convert("RGB"))),
    "palette.tif": (PALETTED.save, np.asarray(PALETTED.convert("RGB"))),
    "dark-16-bit.tif": (tiff(DEEP // 4 * 257, photometric="rgb"), RGB // 4),
    "srgb.png": (pillow(RGB, icc_profile=SRGB_PROFILE), RGB),
    "damaged-profile.png": (pillow(RGB, icc_profile=SRGB_PROFILE[:100]), RGB),
    "thumbnail-first.tif": (after_a_thumbnail, RGB),
    "lossless.webp": (pillow(RGB, lossless=True), RGB),
    "palette.gif": (PALETTED.save, np.asarray(PALETTED.convert("RGB"))),
    "photograph.dcm": (lambda path: save_dicom(path, RGB[None]), RGB),
    "really-tiff.jpg": (pillow(RGB, format="TIFF"), RGB),
    "really-png.jpg": (pillow(RGB, format="PNG"), RGB),
}
MASKS = {
    "ones.png": pillow(MASK.astype(np.uint8)),
    "white.png": pillow(LEVELS),
    "one-bit.png": pillow(MASK),
    "one-bit.bmp": pillow(MASK),
    "one-bit.tif": tiff(MASK, photometric="minisblack"),
    "fax.tif": tiff(~MASK, photometric="miniswhite"),
    "rgb.png": pillow(LEVELS, "RGB"),
    "red.png": pillow(MASK[..., None] * np.array([128, 0, 0], np.uint8)),
    "in-alpha.png": png(with_alpha(np.full_like(RGB, 255), LEVELS)),
    "16-bit.png": png(MASK.astype(np.uint16)),
    "float.tif": tiff(MASK.astype(np.float32)),
    "lossy.jpg": pillow(LEVELS, quality=90),
    "white-first.bmp": paletted(~MASK, [255, 255, 255, 0, 0, 0]),
    "white-first.png": paletted(~MASK, [255, 255, 255, 0, 0, 0]),
    "white-first.tif": paletted(~MASK, [255, 255, 255, 0, 0, 0]),
    "imagej.png": paletted(LEVELS, np.arange(255, -1, -1).repeat(3).tolist()),
    "imagej.tif": tiff(
        LEVELS, photometric="miniswhite", description="ImageJ=1.54f\n", metadata=None
    ),
    "red-on-white.png": coloured([255, 255, 255], [255, 0, 0]),
    "yellow-on-white.jpg": coloured([255, 255, 255], [255, 255, 0], quality=95, subsampling=0),
    "magenta-on-cyan.png": coloured([0, 215, 255], [255, 0, 204]),
    "grey-on-blue.png": coloured([0, 0, 255], [128, 128, 128]),
    "viridis.png": coloured([68, 1, 84], [253, 231, 36]),
    "black-first.png": paletted(MASK, [0, 0, 0, 128, 0, 0]),
}


@pytest.mark.parametrize("name", PHOTOS)
def test_lossless_form_gives_the_displayed_pixels(tmp_path, name):
    save, expected = PHOTOS[name]
    save(tmp_path / name)
    photo = read_photo(tmp_path / name)
    assert photo.pixels.dtype == np.uint8 and photo.shape == (48, 64)
    np.testing.assert_array_equal(photo.pixels, np.broadcast_to(np.atleast_3d(expected), RGB.shape))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("cmyk.jpg", pillow(RGB, "CMYK", quality=98)),
        ("progressive.jpeg", pillow(RGB, quality=98, subsampling=0, progressive=True)),
        ("jpeg.tif", tiff(RGB, compression="jpeg")),
    ],
)
def test_lossy_form_gives_nearly_those_pixels(tmp_path, name, save):
    save(tmp_path / name)
    assert np.abs(read_photo(tmp_path / name).pixels - RGB.astype(int)).mean() < 3


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_as_pillow_does(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"turned{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(RGB).save(path, exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    photo = read_photo(path)
    assert photo.shape == ((64, 48) if orientation > 4 else (48, 64))
    np.testing.assert_array_equal(photo.pixels, expected)


def test_reduced_jpeg_keeps_the_whole_shape(tmp_path):
    Image.fromarray(RGB).resize((1001, 750)).save(tmp_path / "large.jpg")
    photo = read_photo(tmp_path / "large.jpg", longest_side=200)
    assert (photo.shape, photo.pixels.shape) == ((750, 1001), (188, 251, 3))


def test_huge_photo_is_refused_from_its_header(tmp_path):
    content = bytearray(imagecodecs.png_encode(RGB))
    content[16:24] = struct.pack(">II", 50_000, 50_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(InputError, match=r"huge\.png: 50000×50000 is past the limit"):
        read_photo(tmp_path / "huge.png")


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.bmp", "cut.tif"])
def test_truncated_photo_is_refused(tmp_path, name):
    Image.fromarray(RGB).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        read_photo(path)


def test_stack_is_not_a_photo(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([GREY] * 5))
    with pytest.raises(InputError, match="holds several images"):
        read_photo(tmp_path / "stack.tif")


@pytest.mark.parametrize("name", MASKS)
def test_mask_form_gives_the_mask(tmp_path, name):
    MASKS[name](tmp_path / name)
    np.testing.assert_array_equal(read_mask(tmp_path / name), MASK)


@pytest.mark.parametrize("mask", [MASK, MASK.T, np.zeros_like(MASK), np.ones_like(MASK)])
def test_written_mask_is_0_and_255_and_reads_back(tmp_path, mask):
    write_mask(tmp_path / "mask.png", mask)
    with Image.open(tmp_path / "mask.png") as image:
        np.testing.assert_array_equal(image, mask * 255)
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), mask)


@pytest.mark.parametrize("pixels", [RGB, GREY, np.tile(np.arange(200, dtype=np.uint8), (9, 1))])
def test_photo_is_not_taken_for_a_mask(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    with pytest.raises(InputError, match="is not a mask"):
        read_mask(tmp_path / "photo.png")


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (255 - LEVELS, "frame with a hole"),
        (np.where(MASK, 1, 255 * ndimage.binary_dilation(MASK, iterations=2)), "more than two"),
        (np.where(MASK, 255, 128 * (np.arange(64) > 58)), "more than two"),
        (np.where(MASK, 255, 128 * ndimage.binary_dilation(MASK)), "more than two"),
        (255 * (ndimage.binary_dilation(MASK) & ~MASK), "frame with a hole"),
        (with_alpha(0 * RGB, LEVELS), "black and transparent"),
    ],
)
def test_a_doubtful_mask_is_refused(tmp_path, pixels, cause):
    Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=cause):
        read_mask(tmp_path / "mask.png")


def test_a_lesion_may_fill_the_frame_or_be_one_pixel(tmp_path):
    full, speck = np.ones((900, 900), bool), np.zeros((900, 900), bool)
    full[:40, :40], speck[4, 7] = False, True
    for mask in (full, speck):
        write_mask(tmp_path / "mask.png", mask)
        np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), mask)


@pytest.mark.parametrize("orientation", [2, 3, 6, 8])
@pytest.mark.parametrize("drawn", ["displayed", "stored"])
def test_a_mask_lies_on_the_lesion_of_a_turned_photograph(tmp_path, orientation, drawn):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for name, pixels in (("photo.png", RGB), ("tagged.png", LEVELS)):
        Image.fromarray(pixels).save(tmp_path / name, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "tagged.png"))) > 0
    Image.fromarray(expected if drawn == "displayed" else MASK).save(tmp_path / "mask.png")
    photo = read_photo(tmp_path / "photo.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "tagged.png", photo), expected)
    tifffile.imwrite(tmp_path / "depth.tif", np.float32(500 + 9 * read_mask(tmp_path / "mask.png")))
    for read, name, level in (read_mask, "mask.png", 0), (read_depth_map, "depth.tif", 500):
        np.testing.assert_array_equal(read(tmp_path / name, photo, drawn) > level, expected)
        if drawn == "stored" and orientation < 5:  # Its shape does not show that.
            with pytest.raises(InputError, match="--drawn-on"):
                read(tmp_path / name, photo)
        else:
            np.testing.assert_array_equal(read(tmp_path / name, photo) > level, expected)


@pytest.mark.parametrize("drawn", ["displayed", "stored"])
def test_a_darker_spot_opposite_the_lesion_does_not_attract_its_mask(tmp_path, drawn):
    lesion, exif = np.zeros((64, 64), bool), Image.Exif()
    lesion[8:24, 8:24], exif[ExifTags.Base.Orientation] = True, 3
    stored = np.uint8(200 - 50 * lesion - 80 * lesion[::-1, ::-1])
    Image.fromarray(stored).save(tmp_path / "photo.png", exif=exif)
    Image.fromarray(lesion if drawn == "stored" else lesion[::-1, ::-1]).save(tmp_path / "mask.png")
    photo = read_photo(tmp_path / "photo.png")
    with pytest.raises(InputError, match="--drawn-on"):
        read_mask(tmp_path / "mask.png", photo)
    write_mask(tmp_path / "ours.png", lesion[::-1, ::-1])
    np.testing.assert_array_equal(read_mask(tmp_path / "ours.png", photo), lesion[::-1, ::-1])
    # Earlier releases wrote the same file without its text chunk.
    ours = (tmp_path / "ours.png").read_bytes()
    chunk = ours.index(b"tEXt") - 4
    (tmp_path / "old.png").write_bytes(ours[:chunk] + ours[ours.index(b"IDAT") - 4 :])
    np.testing.assert_array_equal(read_mask(tmp_path / "old.png", photo), lesion[::-1, ::-1])


def with_rim(skin, lesion, rim, width, sides=4):
    pixels = np.uint8([skin, lesion])[MASK.astype(int)]
    for turns in range(sides):
        np.rot90(pixels, turns)[:width] = rim
    return Image.fromarray(pixels)


@pytest.mark.parametrize(("width", "sides"), [(1, 4), (3, 4), (1, 2)])
def test_a_rim_is_no_lesion_and_does_not_say_which_colour_is(tmp_path, width, sides):
    red, cyan, white, black = (255, 0, 0), (0, 215, 255), (255,) * 3, (0,) * 3
    for skin, lesion in (black, white), (white, red), (cyan, red):
        with_rim(skin, lesion, lesion, width, sides).save(path := tmp_path / "mask.png")
        with noting():
            np.testing.assert_array_equal(read_mask(path), MASK)
    for skin, lesion in (red, white), (white, black):
        with_rim(skin, lesion, lesion, width, sides).save(path)
        with pytest.raises(InputError, match="frame with a hole"):
            read_mask(path)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("top_down", [False, True])
def test_a_bmp_with_padded_rows_is_read_as_pillow_reads_it(tmp_path, mode, top_down):
    Image.fromarray(RGB[:, :61]).convert(mode).save(path := tmp_path / "a.bmp")
    if top_down:
        content = bytearray(path.read_bytes())
        content[22:26] = struct.pack("<i", -len(RGB))
        path.write_bytes(content)
    with Image.open(path) as image:
        expected = np.asarray(image.convert("RGB"))
    pixels = read_photo(path).pixels
    np.testing.assert_array_equal(pixels, expected)
    assert pixels.flags.writeable


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp", "exif.jpg"])
def test_a_colour_profile_is_applied(tmp_path, name):
    profile = imagecodecs.cms_profile("adobergb")
    wide = ImageCms.profileToProfile(
        Image.fromarray(RGB), io.BytesIO(SRGB_PROFILE), io.BytesIO(profile)
    )
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.IFD.Interop] = {ExifTags.Interop.InteropIndex: "R03"}
    options = {"exif": exif} if name == "exif.jpg" else {"icc_profile": profile}
    lossless = {} if name == "a.tif" else {"quality": 100, "subsampling": 0, "lossless": True}
    wide.save(tmp_path / name, **options, **lossless)
    assert np.abs(np.asarray(wide) - RGB.astype(int)).mean() > 3
    assert np.abs(read_photo(tmp_path / name).pixels - RGB.astype(int)).mean() < 1


def test_a_format_that_is_not_read_is_named(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(200))
    tifffile.imwrite(tmp_path / "b.NEF", RGB)
    for name, kind in (("a.jpg", "HEIC"), ("b.NEF", "NEF")):
        with pytest.raises(InputError, match=f"{kind} files are not read"):
            read_photo(tmp_path / name)


def test_pillows_limit_is_neither_changed_nor_met(tmp_path, monkeypatch):
    assert Image.MAX_IMAGE_PIXELS is not None
    Image.fromarray(RGB).resize((64, 2000)).save(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 20_000)
    assert read_photo(tmp_path / "a.jpg").shape == (2000, 64)


def test_a_depth_map_is_upright_and_its_holes_are_nan(tmp_path):
    heights = np.linspace(900, 1200, 4800, dtype=np.float32).reshape(60, 80)
    heights[5, 5] = 3  # One odd pixel does not make 0 a height.
    saved = heights.copy()
    saved[0, :9], saved[1, :9], saved[2, :9], heights[:3, :9] = 0, -9999, -3e38, np.nan
    tifffile.imwrite(tmp_path / "a.tif", saved[::-1, ::-1], extratags=[(274, "H", 1, 3, True)])
    np.testing.assert_array_equal(read_depth_map(tmp_path / "a.tif"), heights)


@pytest.mark.parametrize(("value", "is_hole"), [(-99999, True), (4095, True), (1400, False)])
def test_any_value_far_from_all_others_is_a_hole(tmp_path, value, is_hole):
    heights = np.linspace(900, 1200, 4800, dtype=np.float32).reshape(60, 80)
    heights[20:30] = value
    tifffile.imwrite(tmp_path / "a.tif", heights)
    assert np.isnan(read_depth_map(tmp_path / "a.tif")).sum() == 800 * is_hole
