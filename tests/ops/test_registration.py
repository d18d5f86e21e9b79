import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from gpuskin import ops
from gpuskin.ops.registration import StackRegistrar
from tests.support.scans import small_scan


def texture(blur, size=600, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(size, size)), blur)
    return np.clip(128 + 35 * noise / noise.std(), 0, 255)


def moved_pair(scene, shift, size=256):
    after = ndimage.shift(scene, shift, order=1)
    return np.rint([image[170:, 170:][:size, :size] for image in (scene, after)]).astype(np.uint8)


def step_errors(shifts, truth):
    return np.hypot(*np.diff(shifts - truth, axis=0).T)


SCENE = texture(2)


@given(st.floats(-60, 60), st.floats(-60, 60))
def test_a_known_shift_is_found_to_a_tenth_of_a_pixel(dy, dx):
    shifts = ops.stack_shifts(moved_pair(SCENE, (dy, dx)))
    np.testing.assert_allclose(shifts, [(0, 0), (dy, dx)], atol=0.1)


@pytest.mark.parametrize("shape", [(40, 301), (127, 129), (131, 257), (399, 140), (403, 401)])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_frames_of_any_shape_give_their_shift(shape, dtype):
    pair = moved_pair(SCENE, (-2.5, 7.25), 430)[:, : shape[0], : shape[1]].astype(dtype)
    np.testing.assert_allclose(ops.stack_shifts(pair)[1], (-2.5, 7.25), atol=0.15)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_steps_through_skin_are_sub_pixel_despite_fixed_grain_and_dust():
    scan = small_scan("fair", size=500, pixel_size=0.5, z_step=1.5)
    errors = step_errors(ops.stack_shifts(scan.stack), scan.shifts)
    assert np.median(errors) < 0.25
    assert errors.max() < 1


@pytest.fixture
def entering():
    return small_scan("fair", size=300, z_step=5, slices=10, tilt=7, start=-22)


def test_the_edge_of_tilted_skin_that_enters_the_view_is_no_jump(entering):
    assert step_errors(ops.stack_shifts(entering.stack), entering.shifts).max() < 10


def test_nor_is_that_edge_a_jump_on_the_gpu(cupy, entering):
    shifts = ops.stack_shifts(cupy.asarray(entering.stack)).get()
    assert step_errors(shifts, entering.shifts).max() < 10


def test_blurred_crops_give_their_shift():
    shifts = ops.stack_shifts(moved_pair(texture(9), (11, -17)))
    np.testing.assert_allclose(shifts[1], (11, -17), atol=0.6)


@pytest.mark.parametrize("shift", [(150, 5), (-10, -165), (140, -135)])
def test_a_shift_over_half_the_frame_is_not_its_wrapped_twin(shift):
    pair = moved_pair(SCENE, shift)
    np.testing.assert_allclose(ops.stack_shifts(pair)[1], shift, atol=0.5)
    np.testing.assert_allclose(ops.register_pairs(pair[:1], pair[1:]).shifts[0], shift, atol=0.5)


def test_an_image_scores_high_with_itself_and_low_with_another():
    image, other = (texture(2, 256, seed).astype(np.uint8) for seed in (1, 2))
    found = ops.register_stack(np.stack([image, image, other]))
    assert found.scores[1] > 0.95
    assert found.scores[2] < 0.15
    np.testing.assert_allclose(found.shifts, 0, atol=1e-3)


SPOILERS = {
    "black": np.zeros_like,
    "white": lambda image: np.full_like(image, 255),
    "blurred": lambda image: ndimage.gaussian_filter(image, 10),
    "noise": lambda image: np.random.default_rng(0).integers(0, 256, image.shape),
    "elsewhere": lambda image: image[::-1, ::-1],
}


@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize("bad", [[0], [9], [15, 16]])
def test_bad_slices_do_not_displace_those_after_them(dark, spoil, bad):
    stack = dark.stack.copy()
    for index in bad:
        stack[index] = SPOILERS[spoil](stack[index])
    found = ops.register_stack(stack)
    good = np.delete(np.arange(len(stack)), bad)
    assert step_errors(found.shifts[good], dark.shifts[good]).max() < 1.2
    assert found.scores[max(bad[0], 1)] < 0.6 * np.median(found.scores)


def test_batching_does_not_change_the_result(dark):
    stack = dark.stack.copy()
    stack[7] = 0
    registrar = StackRegistrar(stack.shape[1:])
    one_by_one = np.concatenate([registrar.push(frame[None]) for frame in stack])
    np.testing.assert_allclose(one_by_one, ops.stack_shifts(stack), atol=1e-3)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_apply_shifts_equals_scipy_and_blacks_out_the_rest(dark, dtype):
    stack, shifts = dark.stack[:2].astype(dtype), np.array([[0, 0], [3.25, -7.75]])
    moved = ops.apply_shifts(stack, shifts)
    expected = ndimage.shift(stack[1].astype(float), -shifts[1], order=1)
    assert moved.dtype == dtype
    np.testing.assert_array_equal(moved[0], stack[0])
    np.testing.assert_allclose(moved[1, :-4, 8:], expected[:-4, 8:], atol=0.501)
    assert not moved[1, -3:].any()
    assert not moved[1, :, :8].any()


def test_gpu_registration_equals_the_cpus(cupy, dark):
    stack = dark.stack.copy()
    stack[7] = 0
    on_device = cupy.asarray(stack)
    shifts = ops.stack_shifts(on_device)
    np.testing.assert_allclose(shifts.get(), ops.stack_shifts(stack), atol=0.02)
    moved = ops.apply_shifts(on_device, shifts).get().astype(int)
    assert np.abs(moved - ops.apply_shifts(stack, shifts.get())).max() <= 1


@pytest.mark.parametrize("size", [100, 256, 420])
@pytest.mark.parametrize(("rows", "columns"), [(0, 30), (30, 0), (30, 30), (300, 300)])
def test_a_detectors_fixed_rows_and_columns_do_not_pin_the_shift(size, rows, columns):
    random = np.random.default_rng(0)
    pair = moved_pair(SCENE, (5, -4), size) / 4 + random.normal(100, 5, (2, size, size))
    pair += random.normal(0, rows, (size, 1)) + random.normal(0, columns, size)
    np.testing.assert_allclose(ops.stack_shifts(pair)[1], (5, -4), atol=0.5)
    np.testing.assert_allclose(ops.register_pairs(pair[:1], pair[1:]).shifts[0], (5, -4), atol=0.5)


def test_columns_that_differ_between_a_sensors_halves_do_not_pin_the_shift():
    random = np.random.default_rng(0)
    pair = moved_pair(SCENE, (5, -4), 240) / 4 + random.normal(100, 5, (2, 240, 240))
    pair += random.normal(0, 14, (2, 240)).repeat(120, axis=0)
    np.testing.assert_allclose(ops.stack_shifts(pair)[1], (5, -4), atol=0.5)
