import dataclasses
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from gpuskin.errors import InputError
from gpuskin.mosaic import Scan, StitchParameters, stitch
from gpuskin.mosaic.layout import CORNERS, ORDERS
from gpuskin.mosaic.positions import solve_positions
from gpuskin.simulate.mosaic import Stage, simulate_mosaic
from tests.support.mosaics import as_bytes, cut_tiles, scan_cells, scene, worst_error


@given(
    grid=st.sampled_from([(2, 2), (2, 3), (4, 2), (3, 3), (1, 4), (5, 1), (1, 2)]),
    order=st.sampled_from(ORDERS),
    start=st.sampled_from(CORNERS),
    overlap=st.floats(0.08, 0.3),
)
def test_grid_order_and_overlap_are_found_from_the_images(grid, order, start, overlap):
    tiles, corners = cut_tiles(scan_cells(grid, order, start), overlap=overlap)
    found = stitch(tiles)
    assert found.layout.grid == grid
    assert found.used.all()
    np.testing.assert_allclose(found.positions, corners, atol=0.4)


@pytest.mark.parametrize("grid", [(1, 6), (6, 1)])
@pytest.mark.parametrize(("start", "drift"), [("top-left", 0.1), ("bottom-right", -0.1)])
def test_a_strip_may_run_either_way_and_drift_sideways(grid, start, drift):
    tiles, corners = cut_tiles(scan_cells(grid, start=start), drift=drift)
    np.testing.assert_allclose(stitch(tiles).positions, corners, atol=0.4)


@pytest.mark.parametrize("overlap", [0.02, 0.5])
def test_a_very_narrow_or_wide_overlap_is_measured(overlap):
    tiles, corners = cut_tiles(scan_cells((2, 2)), (400, 500), overlap, jitter=1)
    np.testing.assert_allclose(stitch(tiles).positions, corners, atol=0.4)


def test_blurred_crops_give_their_shift():
    tiles, corners = cut_tiles(scan_cells((1, 2)), (400, 400), image=scene(blur=5), noise=0)
    np.testing.assert_allclose(stitch(tiles).positions, corners, atol=0.3)


def test_grainy_simulated_skin_is_placed_between_pixels():
    stage = Stage((3, 4), (300, 300), pixel_size=0.7, overlap=0.15, blank=(6,))
    scan = simulate_mosaic("dark", stage)
    found = stitch(scan.tiles)
    assert worst_error(found.positions, scan.positions, stage.blank) < 0.4
    assert np.flatnonzero(found.blank).tolist() == [6]


@pytest.mark.parametrize("kind", ["black", "white", "noise", "unrelated"])
def test_a_spoilt_tile_is_placed_from_its_neighbours_and_moves_nothing_else(kind):
    tiles, corners = cut_tiles(scan_cells((3, 3), "snake-rows"))
    tiles[4] = {
        "black": 0,
        "white": 255,
        "noise": np.random.default_rng(0).integers(0, 256, tiles[4].shape),
        "unrelated": as_bytes(scene()[-140:, -180:]),
    }[kind]
    found = stitch(tiles)
    assert worst_error(found.positions, corners, [4]) < 0.2
    assert np.abs(found.positions[4] - corners[4]).max() < 5
    assert found.scores[4] == 0
    assert np.delete(found.scores, 4).min() > 0.8
    # Where a neighbour overlaps the spoilt tile, only the neighbour shows.
    top, left = corners[1]
    shared = np.s_[top + 120 : top + 140, left + 50 : left + 130]
    assert np.abs(found.image[shared] - scene()[shared]).mean() < 3


def test_a_blank_tile_in_a_strip_is_bridged_by_the_usual_step():
    tiles, corners = cut_tiles(scan_cells((1, 5)), jitter=0, drift=0.05)
    tiles[2] = 0
    np.testing.assert_allclose(stitch(tiles).positions, corners, atol=0.3)


@pytest.mark.parametrize("error", [(6, -5), (40, 25)])
def test_any_one_wrong_seam_moves_nothing(error):
    tiles, corners = cut_tiles(scan_cells((3, 4)), jitter=1)
    found = stitch(tiles)
    for wrong in range(len(found.used)):
        offsets = found.seams.offsets.copy()
        offsets[wrong] += error
        seams = dataclasses.replace(found.seams, offsets=offsets)
        positions, used = solve_positions(seams, found.layout)
        assert np.flatnonzero(~used).tolist() == [wrong]
        assert worst_error(positions, corners) < 0.2


@pytest.mark.parametrize(("order", "start"), [("rows", "top-left"), ("snake-columns", "top-right")])
def test_abutted_tiles_are_laid_out_as_they_are(order, start):
    cells = scan_cells((3, 4), order, start)
    tiles, corners = cut_tiles(cells, (200, 240), overlap=0, jitter=0, noise=0)
    found, whole = stitch(tiles), as_bytes(scene()[:600, :960])
    assert found.abutted
    np.testing.assert_array_equal(found.positions, corners)
    assert np.abs(found.image - whole.astype(float)).mean() < 1.5
    np.testing.assert_array_equal(stitch(tiles, level=False).image, whole)


def test_unrelated_tiles_match_nothing():
    tiles = np.random.default_rng(0).integers(0, 256, (9, 150, 150), np.uint8)
    found = stitch(tiles)
    assert (found.layout_basis, found.abutted, found.scores.max()) == ("assumed", True, 0)
    stated = stitch(tiles[:6], Scan((2, 3), "columns", "bottom-left", overlap=0.2))
    np.testing.assert_allclose(stated.positions, 120 * scan_cells((2, 3), "columns", "bottom-left"))
    with pytest.raises(InputError, match="--grid"):
        stitch(tiles[:6])


def test_black_tiles_give_a_black_mosaic():
    assert not stitch(np.zeros((4, 64, 64), np.uint8)).image.any()


@pytest.mark.parametrize("order", ["rows", "snake-columns"])
@pytest.mark.parametrize("kept", [slice(1, None), slice(-1)])
def test_a_grid_that_lacks_an_end_tile_is_not_taken_for_another(order, kept):
    with pytest.raises(InputError, match="only in part"):
        stitch(cut_tiles(scan_cells((3, 3), order))[0][kept])


@pytest.mark.parametrize("overlap", [0, 0.2])
def test_a_long_strip_is_not_folded_into_a_grid(overlap):
    cells, image = scan_cells((1, 24)), scene(200, 7000)
    tiles, _ = cut_tiles(cells, overlap=overlap, jitter=0, image=image)
    for tile in (3, 8) if overlap else ():  # Two seams of a 2×12 grid match by accident.
        tiles[tile + 12, :24, 40:-40] = tiles[tile, -24:, 40:-40]
    assert stitch(tiles).layout.grid == (1, 24)


def test_parameters_reach_the_search():
    tiles, _ = cut_tiles(scan_cells((1, 2)), (300, 300))
    never = StitchParameters(noise_evidence=97, possible_evidence=98, certain_evidence=99)
    assert not stitch(tiles, Scan((1, 2)), parameters=never).used.any()


@pytest.mark.parametrize("grid", [(1, 4), (3, 3)])
@pytest.mark.parametrize(
    ("overlap", "drift", "stated"),
    [(0.58, 0, None), (0.62, 0, None), (0.8, 0, None), (0.2, 0.3, None), (0.35, 0, 0.1)],
)
def test_a_match_beyond_the_first_search_is_found(grid, overlap, drift, stated):
    tiles, corners = cut_tiles(scan_cells(grid, start="bottom-right"), overlap=overlap, drift=drift)
    np.testing.assert_allclose(stitch(tiles, Scan(overlap=stated)).positions, corners, atol=0.4)


def test_each_seam_of_a_long_strip_may_have_its_own_overlap():
    lefts = np.cumsum([0, *[144] * 20, 60, *[144] * 10, 100, *[144] * 8])
    tiles = as_bytes(np.stack([scene(200, 7000)[:140, left : left + 180] for left in lefts]))
    np.testing.assert_allclose(stitch(tiles).positions[:, 1], lefts, atol=0.4)


def test_stating_the_right_overlap_loses_no_seam():
    scan = simulate_mosaic("fair", Stage((2, 2), (300, 300), depth=100), seed=1)
    found = stitch(scan.tiles, Scan(overlap=0.1))
    assert found.used.all()
    assert worst_error(found.positions, scan.positions) < 1


@pytest.mark.parametrize("grid", [(1, 3), (2, 2), (3, 3)])
@pytest.mark.parametrize(("rows", "columns"), [(0, 30), (30, 0), (20, 20)])
def test_a_detectors_fixed_rows_and_columns_move_no_tile(grid, rows, columns):
    tiles, corners = cut_tiles(scan_cells(grid), (200, 240), noise=10)
    random = np.random.default_rng(0)
    stripes = random.normal(0, rows, (200, 1)) + random.normal(0, columns, 240)
    found = stitch(np.uint16(np.rint(tiles + stripes + 100).clip(0)))
    np.testing.assert_allclose(found.positions, corners, atol=0.5)


@pytest.mark.parametrize(
    ("grid", "line"), [((3, 3), 9), ((2, 2), None), ((2, 4), None), ((5, 5), None)]
)
def test_two_scans_are_not_stitched_as_one(grid, line):
    first, _ = cut_tiles(scan_cells(grid))
    for moved, cause in (scene()[2:, 1:], "the same skin"), (scene()[::-1], "--grid"):
        second, _ = cut_tiles(scan_cells(grid), image=moved / 2)
        with pytest.raises(InputError, match=cause):
            stitch(np.concatenate([first, second]), Scan(line=line))


def test_a_grid_that_is_the_wrong_way_round_is_refused():
    with pytest.raises(InputError, match="give --grid 2x4"):
        stitch(cut_tiles(scan_cells((2, 4)))[0], Scan((4, 2)))


@pytest.mark.parametrize("overlap", [0, 0.15])
def test_shading_and_gains_are_undone(overlap):
    clean, _ = cut_tiles(scan_cells((5, 5)), (160, 200), overlap, jitter=2 * (overlap > 0))
    y, x = np.ogrid[:160, :200]
    shading = (1 - 0.3 * (x / 200) ** 2) * (1 - 0.1 * y / 160)
    gains = np.random.default_rng(0).permutation(np.linspace(0.8, 1.25, 25))
    tiles = as_bytes(clean * shading * gains[:, None, None])

    def unevenness(image):
        ratio = image[10:650, 10:850].reshape(16, 40, 21, 40).mean(axis=(1, 3))
        ratio /= scene()[10:650, 10:850].reshape(16, 40, 21, 40).mean(axis=(1, 3))
        return ratio.std() / ratio.mean()

    assert unevenness(stitch(tiles, level=False).image) > 0.12
    assert unevenness(stitch(tiles).image) < 0.03


def test_blending_keeps_the_grain_across_an_overlap():
    tiles, corners = cut_tiles(scan_cells((1, 2)), (400, 400), 0.3, jitter=0, noise=8)
    grain = stitch(tiles).image - scene()[:400, :680]
    assert grain[:, corners[1, 1] : 400].std() > 0.94 * 8


def burn_in(tile, index, footer, jpeg):
    picture = Image.fromarray(np.pad(tile, ((0, footer), (0, 0))))
    draw = ImageDraw.Draw(picture)
    draw.rectangle((60, 222, 160, 228), fill=255)
    draw.text((2, 248), f"{index * 4177} µm, laser {index}.5 mW " * 3, fill=255, font_size=16)
    if jpeg:
        picture.save(content := io.BytesIO(), "JPEG", quality=80)
        picture = Image.open(content)
    return np.asarray(picture)


@pytest.mark.parametrize("grid", [(3, 3), (2, 1)])
@pytest.mark.parametrize("jpeg", [False, True])
def test_a_footer_is_cropped_and_a_scale_bar_misleads_nothing(grid, jpeg):
    tiles, corners = cut_tiles(scan_cells(grid), (243, 300), 0.25)
    found = stitch(np.stack([burn_in(tile, n, 44, jpeg) for n, tile in enumerate(tiles)]))
    assert 44 <= found.footer_rows <= 44 + 3 * jpeg
    np.testing.assert_allclose(found.positions, corners, atol=0.4)
    assert found.image[:300].max() < 230  # The tile below shows in the bar's place.


def test_a_dark_background_is_not_a_footer():
    image = scene().copy()
    image[160:, np.arange(1100) % 100 > 25] = 0
    tiles, _ = cut_tiles(scan_cells((1, 4)), (200, 250), image=image, noise=0)
    assert stitch(tiles).footer_rows == 0


def test_colour_and_bit_depth_are_kept():
    tiles, corners = cut_tiles(scan_cells((2, 2)), noise=0)
    deep = stitch(tiles.astype(np.uint16) * 16)
    red = stitch(tiles[..., None] * np.uint8([1, 0, 0]))
    assert deep.image.dtype == np.uint16
    assert not red.image[..., 1:].any()
    for found, image in ((deep, deep.image / 16), (red, red.image[..., 0])):
        np.testing.assert_allclose(found.positions, corners, atol=0.1)
        assert np.abs(image - scene()[: len(image), : image.shape[1]])[9:-9, 9:-9].mean() < 1.5


@pytest.mark.parametrize("overlap", [0, 0.2])
def test_the_gpu_gives_the_cpus_mosaic(cupy, overlap):
    cells = scan_cells((2, 3), "snake-rows")
    tiles, _ = cut_tiles(cells, overlap=overlap, jitter=2 * (overlap > 0))
    expected, found = stitch(tiles, device="cpu"), stitch(cupy.asarray(tiles), device="gpu")
    np.testing.assert_allclose(found.positions, expected.positions, atol=0.01)
    assert np.abs(found.image.astype(int) - expected.image).max() <= 1


@pytest.mark.parametrize(("skin", "depth", "seed"), [("dark", 35, 9), ("fair", 140, 2)])
def test_faint_seams_are_not_taken_for_abutted_ones(skin, depth, seed):
    scan = simulate_mosaic(skin, Stage((2, 2), (300, 300), depth=depth), seed)
    assert worst_error(stitch(scan.tiles, level=False).positions, scan.positions) < 1.5
