import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread
from pydicom.encaps import encapsulate
from pydicom.uid import DeflatedExplicitVRLittleEndian, JPEGLosslessSV1, JPEGLSLossless, RLELossless

from gpuskin.errors import InputError
from gpuskin.io.mosaic_images import read_mosaic
from gpuskin.io.mosaic_tiles import number_tiles, read_tiles
from gpuskin.io.notes import noting
from gpuskin.io.numbering import number_depths
from gpuskin.io.spacing import Spacing, spacing_of
from gpuskin.io.stacks import read_stack
from gpuskin.ops import to_uint8
from tests.support.dicom import TILED, item, save_dicom

STACK = np.random.default_rng(0).integers(0, 256, (8, 32, 32), np.uint8)
DEPTHS_MM = 0.01 + 0.0015 * np.arange(8)
SHUFFLED = np.random.default_rng(1).permutation(8)
SPACING = Spacing(0.5, 0.5, 1.5)


def per_frame(macro, keyword, values):
    groups = [item(**{macro: [item(**{keyword: value})]}) for value in np.asarray(values).tolist()]
    return {"PerFrameFunctionalGroupsSequence": groups}


def at_depths(millimetres):
    offsets = np.multiply(millimetres, 1000).round(3)
    return per_frame("PlanePositionSlideSequence", "ZOffsetInSlideCoordinateSystem", offsets)


FILES = {
    "plain": (STACK, {}),
    "12 bit": (STACK * np.uint16(16), {"BitsStored": 12, "HighBit": 11}),
    "rgb": (STACK[..., None].repeat(3, -1), {}),
    "inverted": (255 - STACK, {"PhotometricInterpretation": "MONOCHROME1"}),
    "compressed": (STACK, {"syntax": RLELossless}),
    "footer": (np.pad(STACK, ((0, 0), (0, 10), (0, 0))), {}),
    "signed": (STACK * np.int16(16), {}),
    "deflated": (STACK, {"syntax": DeflatedExplicitVRLittleEndian}),
    "frames by position": (
        STACK[SHUFFLED],
        per_frame("FrameContentSequence", "InStackPositionNumber", SHUFFLED + 1),
    ),
    "below the slide": (STACK, at_depths(-DEPTHS_MM)),
    "one matrix": (STACK, {"TotalPixelMatrixRows": 32, "TotalPixelMatrixColumns": 32}),
    "frames by depth": (STACK[SHUFFLED], {"step_mm": None, **at_depths(DEPTHS_MM[SHUFFLED])}),
}


@pytest.mark.parametrize("form", FILES)
def test_each_form_of_file_gives_the_clean_stack(tmp_path, form):
    frames, options = FILES[form]
    file = save_dicom(tmp_path / "a.DCM", frames, **{"step_mm": 0.0015} | options)
    for path in (file, tmp_path):
        stack = read_stack(path)
        np.testing.assert_array_equal(to_uint8(stack.pixels), STACK)
        assert stack.spacing == SPACING


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [(JPEGLSLossless, imagecodecs.jpegls_encode), (JPEGLosslessSV1, imagecodecs.ljpeg_encode)],
)
def test_lossless_jpegs_need_no_plug_in(tmp_path, syntax, encode):
    dataset = dcmread(path := save_dicom(tmp_path / "a.dcm", STACK))
    dataset.PixelData = encapsulate([bytes(encode(frame)) for frame in STACK])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path)
    np.testing.assert_array_equal(read_stack(path).pixels, STACK)


def test_the_parts_of_a_concatenation_are_one_stack(tmp_path):
    shared = {
        "ConcatenationUID": "1.2.9",
        "InConcatenationTotalNumber": 2,
        "ImageAcquisitionDepth": 0.0,
    }
    for name, first in (("b.dcm", 0), ("a.dcm", 4)):
        frames = STACK[first : first + 4]
        save_dicom(tmp_path / name, frames, ConcatenationFrameOffsetNumber=first, **shared)
    stack = read_stack(tmp_path)
    np.testing.assert_array_equal(stack.pixels, STACK)
    assert stack.start == 0


def test_a_concatenation_of_no_stated_total_must_have_its_first_part(tmp_path):
    for part in (2, 3):
        place = {"InConcatenationNumber": part, "ConcatenationFrameOffsetNumber": 8 * part - 8}
        save_dicom(tmp_path / f"{part}.dcm", STACK, ConcatenationUID="1.2.9", **place)
    with pytest.raises(InputError, match="2 of the 3 files"):
        read_stack(tmp_path)


def save_slices(folder, describe, name="{}.dcm"):
    """Save a file a slice, named in an order that is not the stack's."""
    return [
        save_dicom(folder / name.format(SHUFFLED[index]), STACK[[index]], **describe(index))
        for index in range(8)
    ]


def by_depth(index):
    return {"ImageAcquisitionDepth": DEPTHS_MM[index], "InstanceNumber": 8 - index}


def by_number(index):
    return {"InstanceNumber": index + 1, "step_mm": 0.0015}


@pytest.mark.parametrize("name", ["{}.dcm", "IM{:04d}", "1.2.840.{}"])
@pytest.mark.parametrize(("describe", "start"), [(by_depth, 10), (by_number, None)])
def test_files_are_ordered_by_depth_or_else_by_number(tmp_path, name, describe, start):
    files = save_slices(tmp_path, describe, name)
    (tmp_path / "README").write_text("notes")
    stack = read_stack(tmp_path)
    np.testing.assert_array_equal(stack.pixels, STACK)
    assert (stack.spacing, stack.start) == (SPACING, start)
    files[3].unlink()
    with pytest.raises(InputError, match=f"missing between {files[2].name} and {files[4].name}"):
        read_stack(tmp_path)
    assert read_stack(tmp_path, fill_gaps=True).missing == (3,)


def test_a_depth_of_zero_is_a_depth_and_an_empty_one_is_refused(tmp_path):
    save_slices(tmp_path, lambda index: by_depth(index) | {"ImageAcquisitionDepth": index / 500})
    np.testing.assert_array_equal(read_stack(tmp_path).pixels, STACK)
    save_dicom(tmp_path / f"{SHUFFLED[0]}.dcm", STACK[:1], InstanceNumber=8)
    with pytest.raises(InputError, match="only some of its slices state their depth"):
        read_stack(tmp_path)


def test_tiles_are_ordered_by_their_instance_numbers(tmp_path):
    save_slices(tmp_path, by_number, "1.2.840.{}")
    tiles, spacing = read_tiles(number_tiles(tmp_path).files)
    np.testing.assert_array_equal(tiles, STACK)
    assert spacing.x == 0.5


def test_the_thickness_of_a_section_is_not_taken_for_the_step(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", STACK, pixel_mm=(0.00075, 0.0005))
    spacing = read_stack(path).spacing
    assert spacing == Spacing(x=0.5, y=0.75)
    with pytest.raises(InputError, match="--z-step"):
        spacing_of(path, spacing, 0.5, None)


@given(st.floats(-20, 200), st.floats(1, 7), st.integers(8, 100), st.data())
def test_rounded_depths_with_a_gap_keep_their_places(first, step, count, data):
    indices = data.draw(st.permutations([i for i in range(count) if i != count // 2]))
    found, found_step = number_depths("a", [round(first + step * i, 1) for i in indices])
    assert found == indices
    assert found_step == pytest.approx(step, abs=0.015)


@pytest.mark.parametrize(
    ("frames", "options", "cause"),
    [
        (STACK[:1], {}, "single image"),
        (STACK[:1], {"SOPClassUID": TILED}, "is a mosaic"),
        (STACK, {"NumberOfOpticalPaths": 2}, "2 optical paths"),
        (
            STACK,
            per_frame("OpticalPathIdentificationSequence", "OpticalPathIdentifier", [*"12"] * 4),
            "2 optical paths",
        ),
        (
            STACK,
            {"ConcatenationUID": "1.2.9", "ConcatenationFrameOffsetNumber": 0},
            "1 of the 2 files",
        ),
        (STACK, {"NumberOfFrames": 9}, "cannot be read"),
        (STACK, {"NumberOfFrames": 5000}, "limit of 1,000 slices"),
        (STACK, {"Rows": 60_000, "Columns": 60_000}, "past the limit"),
        (STACK[:4], at_depths([0, 0.001, 0.002, 0.004]), "no frame at the depth of slice 3"),
        (STACK[:4], at_depths([0, 0.001, 0.001, 0.002]), "two slices at 1 µm"),
        (STACK[:6], at_depths([0, 0.002, 0.004, 0.007, 0.01, 0.013]), "2 to 3 µm apart"),
    ],
)
def test_what_is_not_one_even_stack_is_refused(tmp_path, frames, options, cause):
    with pytest.raises(InputError, match=f"a.dcm: .*{cause}"):
        read_stack(save_dicom(tmp_path / "a.dcm", frames, **options))


def test_two_series_in_a_folder_are_refused(tmp_path):
    save_slices(tmp_path, lambda index: by_depth(index) | {"SeriesInstanceUID": f"1.{index // 4}"})
    with pytest.raises(InputError, match="2 series"):
        read_stack(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("syntax", [None, RLELossless])
@pytest.mark.parametrize("kept", [0, 0.01, 0.04, 0.5, 0.99])
def test_a_file_that_is_cut_short_is_never_read_in_part(tmp_path, syntax, kept):
    path = save_dicom(tmp_path / "cut.dcm", STACK, syntax=syntax)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=r"cut.dcm: ") as refusal:
        read_stack(path)
    assert "secret" not in str(refusal.value).lower()


MOSAIC = np.random.default_rng(2).integers(1, 256, (50, 70), np.uint8)
TILES = np.pad(MOSAIC, ((0, 14), (0, 2))).reshape(2, 32, 3, 24).swapaxes(1, 2).reshape(6, 32, 24)
MATRIX = {"SOPClassUID": TILED, "TotalPixelMatrixRows": 50, "TotalPixelMatrixColumns": 70}


def test_a_tiled_mosaic_is_assembled_and_cropped(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", TILES, DimensionOrganizationType="TILED_FULL", **MATRIX)
    pixels, spacing = read_mosaic(path)
    np.testing.assert_array_equal(pixels, MOSAIC)
    assert spacing == Spacing(0.5, 0.5)


def test_sparse_tiles_go_where_they_say(tmp_path):
    kept = [5, 0, 3, 2, 4]
    places = [
        item(
            RowPositionInTotalImagePixelMatrix=1 + index // 3 * 32,
            ColumnPositionInTotalImagePixelMatrix=1 + index % 3 * 24,
        )
        for index in kept
    ]
    groups = [item(PlanePositionSlideSequence=[place]) for place in places]
    save_dicom(tmp_path / "a.dcm", TILES[kept], PerFrameFunctionalGroupsSequence=groups, **MATRIX)
    expected = MOSAIC.copy()
    expected[:32, 24:48] = 0
    np.testing.assert_array_equal(read_mosaic(tmp_path / "a.dcm")[0], expected)


@pytest.mark.parametrize(
    ("frames", "options", "cause"),
    [
        (TILES[:5], MATRIX, "5 of its 2×3 tiles"),
        (np.concatenate([TILES, TILES]), MATRIX, "several depths"),
        (TILES, {}, "several images"),
    ],
)
def test_what_is_not_one_mosaic_is_refused(tmp_path, frames, options, cause):
    with pytest.raises(InputError, match=cause):
        read_mosaic(save_dicom(tmp_path / "a.dcm", frames, **options))


@pytest.mark.parametrize("counter", ["stored", "position", "instance"])
def test_z_offsets_that_fall_leave_the_top_to_the_user(tmp_path, counter):
    millimetres = 0.5 - 0.003 * np.arange(len(STACK))
    if counter == "instance":
        for index, frame in enumerate(STACK):
            offset = at_depths(millimetres[[index]])
            save_dicom(tmp_path / f"{index}.dcm", frame[None], InstanceNumber=index + 1, **offset)
    else:
        offsets = at_depths(millimetres)
        for index, group in enumerate(offsets["PerFrameFunctionalGroupsSequence"]):
            group.FrameContentSequence = [Dataset()]
            if counter == "position":
                group.FrameContentSequence[0].InStackPositionNumber = index + 1
        save_dicom(tmp_path / "a.dcm", STACK, **offsets)
    with noting():
        with pytest.raises(InputError, match="either end may be the top"):
            read_stack(tmp_path)
        stack = read_stack(tmp_path, as_numbered=True)
    np.testing.assert_array_equal(stack.pixels, STACK)
    assert stack.z_step == pytest.approx(3)
