import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps

from gpuskin.errors import InputError
from gpuskin.io.photos import MaskFolder, find_mask, read_mask, read_photo, write_mask
from gpuskin.simulate.lesion import simulate_lesion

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


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    "name",
    ["X_segmentation.png", "x_Segmentation.PNG", "x_lesion/x_lesion.bmp", "x_mask.tif", "x.png"],
)
def test_mask_is_found_by_name(tmp_path, name):
    touch(tmp_path, name, "x.jpg", "._x_mask.png", "x1_mask.png")
    assert find_mask(tmp_path / "x.jpg", tmp_path) == tmp_path / name


def test_namesakes_are_told_apart_by_their_folders(tmp_path):
    touch(tmp_path, "in/a/x.jpg", "in/b/x.jpg", "in/c/x.jpg", "m/a/x_mask.png", "m/b/x_mask.png")
    masks = MaskFolder(tmp_path / "m")
    assert masks.find(tmp_path / "in/b/x.jpg") == tmp_path / "m/b/x_mask.png"
    assert masks.find(tmp_path / "in/c/x.jpg") is None


def test_missing_or_ambiguous_mask_is_refused(tmp_path):
    touch(tmp_path, "x_mask.png", "x_lesion.png")
    with pytest.raises(InputError, match="could be its mask"):
        find_mask(Path("x.jpg"), tmp_path)
    with pytest.raises(InputError, match=r"y\.jpg: has no mask"):
        find_mask(Path("y.jpg"), tmp_path)
