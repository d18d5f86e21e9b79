import numpy as np
import pytest

from gpuskin import ops
from gpuskin.errors import GpuskinError
from gpuskin.ops.grey import photo_range

# Like a confocal stack: mostly dark, with a floor above black and a tail that saturates.
CLEAN = (24 + np.random.default_rng(0).gamma(2, 30, (6, 64, 64))).clip(0, 255).astype(np.uint8)
DEEP = CLEAN.astype(np.uint16) * 16
FORMS = {
    "8 bits in 16": CLEAN.astype(np.uint16),
    "12 bits": DEEP,
    "16 bits": CLEAN * np.uint16(257),
    "32 bits": CLEAN.astype(np.uint32) << 24,
    "imagej's signed": DEEP + 32768,
    "counts as floats": CLEAN.astype(np.float32),
    "fractions": CLEAN / 255,
    "small floats": CLEAN / 2**16,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_few_odd_pixels_and_an_empty_slice_cost_no_grey_levels(form):
    stack, expected = FORMS[form].copy(), CLEAN.copy()
    whole = stack.dtype.kind == "u"
    stack[:, 7, 9], expected[:, 7, 9] = np.iinfo(stack.dtype).max if whole else 1e6, 255
    stack[1, 0, :5], expected[1, 0, :5] = 0 if whole else -0.4, 0
    stack[3] = expected[3] = 0
    np.testing.assert_array_equal(ops.to_uint8(stack), expected)
    assert ops.grey_range(list(stack)) == ops.grey_range(stack)


@pytest.mark.parametrize("value", [65535, -9999])
def test_a_scale_bar_or_padding_costs_no_grey_levels(value):
    stack = DEEP.astype(np.int32)
    stack[:, -8:] = value
    assert ops.grey_range(stack) == (0, 4095)


@pytest.mark.parametrize("offset", [-32768, -2048, 500, 1000, 10_000])
def test_any_offset_is_taken_off(offset):
    found = ops.to_uint8(DEEP.astype(np.int32) + offset)
    assert np.abs(found - CLEAN.astype(int)).max() <= 12


def test_floats_that_overshoot_one_keep_their_contrast():
    assert ops.to_uint8(np.float32([[0, 0.2, 1, 1.05]])).tolist() == [[0, 51, 255, 255]]


@pytest.mark.parametrize(
    ("brightest", "bits", "white"),
    [(16_000, None, 65535), (4000, None, 4095), (900, 12, 4095), (16_000, 14, 16383)],
)
def test_a_photograph_keeps_its_brightness(brightest, bits, white):
    image = np.linspace(0, brightest, 30_000).astype(np.uint16).reshape(100, 100, 3)
    image[0, 0] = 65535
    assert photo_range(image, bits) == (0, white)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_every_op_refuses_what_is_not_finite(value):
    stack = CLEAN.astype(np.float32)
    stack[2, 5, 5] = value
    for call in (
        lambda: ops.to_uint8(stack),
        lambda: ops.stack_shifts(stack),
        lambda: ops.register_pairs(CLEAN, stack),
        lambda: ops.apply_shifts(stack, np.zeros((6, 2))),
        lambda: ops.apply_shifts(CLEAN, np.full((6, 2), value)),
        lambda: ops.glcm_features(stack, 32),
        lambda: ops.texture_features(stack, 32),
    ):
        with pytest.raises(GpuskinError, match="finite"):
            call()
