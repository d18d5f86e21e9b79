import functools
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from gpuskin import rcm
from gpuskin.errors import InputError, UsageError
from gpuskin.rcm.layers.flattening import flatten
from gpuskin.simulate import Microscope, Skin, simulate_stack
from tests.support import patterns
from tests.support.scans import locate, small_scan, speckled_scan


@functools.cache
def located(maker, *arguments, **traits):
    scan = maker(*arguments, **traits)
    result = locate(scan)
    return scan, result, rcm.measure_layers(scan.stack, result)


def clean_scan(**traits):
    skin = Skin(thickness=60.0, relief=16.0, **traits)
    return simulate_stack(skin, Microscope(240, 36, 1.0, 3.0, start=-6.0), 1)


def measured(stack, result):
    return rcm.measure_layers(stack, result).measures


def turn_between(one, other):
    return abs((one - other + 90) % 180 - 90)


def test_flattening_equals_interpolating_each_column():
    rng = np.random.default_rng(0)
    stack = rng.integers(0, 256, (9, 21, 17), np.uint8)
    shifts = rng.integers(-3, 4, (9, 2)).astype(float)
    shifts[4] = 30, -40
    junction = rng.uniform(2, 6, (21, 17))
    junction[3:5] = np.nan
    flattened, plane = flatten(stack, shifts, junction)

    registered = [
        ndimage.shift(image.astype(float), -shift, order=0, cval=-1e9)
        for image, shift in zip(stack, shifts, strict=True)
    ]
    depths = np.nan_to_num(junction, nan=-99) + np.arange(len(flattened))[:, None, None] - plane
    places = np.broadcast_arrays(depths, *np.indices(junction.shape))
    expected = ndimage.map_coordinates(registered, places, order=1, cval=-1)
    assert np.array_equal(flattened == 0, expected < 0)
    assert np.abs(flattened - expected)[expected >= 0].max() < 2
    assert (flattened.shape, plane) == (stack.shape, 4)


def test_the_basal_layer_is_one_plane_of_the_flattened_stack():
    _, _, layers = located(small_scan, "dark")
    grey = [plane[plane > 0].mean() for plane in layers.flattened if plane.any()]
    assert -8 <= (np.argmax(grey) - layers.junction_plane) * layers.z_step <= -2
    brightest = layers.profiles[np.nanargmax(layers.profiles["brightness"])]
    assert -8 <= brightest["distance_um"] <= -2
    assert brightest["mean_grey"] == pytest.approx(max(grey), rel=0.06)


def test_basal_contrast_rises_with_melanin():
    fair, dark = (located(small_scan, skin)[2].measures for skin in ("fair", "dark"))
    assert 0.9 < fair["basal_contrast"] < 1.12 and dark["basal_contrast"] > 1.4
    fair, dark = located(speckled_scan)[2], located(speckled_scan, melanin=0.8)[2]
    assert dark.measures["basal_contrast"] > 1.25 * fair.measures["basal_contrast"]


@pytest.mark.parametrize(
    "light", ["a drop in power", "automatic power", "loss with depth", "saturation"]
)
def test_the_light_does_not_pass_for_pigment(light):
    scan, result, layers = located(speckled_scan, melanin=0.8)
    below = np.arange(len(scan.stack))[:, None, None] * scan.z_step - np.nanmean(scan.dej)
    gains = {
        "a drop in power": np.where(below > -10, 0.55, 1),
        "automatic power": 60 / np.maximum(scan.stack.mean(axis=(1, 2), keepdims=True), 60),
        "saturation": 1.5,
        "loss with depth": np.exp(-np.maximum(below + 40, 0) / 50),
    }
    changed = measured(np.rint(scan.stack * gains[light]).clip(0, 255).astype(np.uint8), result)
    tolerance = 0.07 if light == "saturation" else 0.02
    expected = pytest.approx(layers.measures["basal_contrast"], rel=tolerance)
    assert changed["basal_contrast"] == expected


def test_a_bright_granular_layer_does_not_pass_for_pigment():
    scan, result, _ = located(clean_scan, cell_size=18.0, alignment=0.8)
    result = replace(result, corneum=result.dej - 46)
    depths = np.arange(len(scan.stack))[:, None, None] * scan.z_step
    gains = np.where(depths < result.corneum + 16, 1, 0.6)
    stacks = scan.stack, np.rint(scan.stack * gains).astype(np.uint8)
    plain, bright = (measured(stack, result)["basal_contrast"] for stack in stacks)
    assert bright == pytest.approx(plain, rel=0.01)


def test_a_level_junction_gives_no_basal_contrast():
    scan, result, _ = located(small_scan, "dark")
    layers = rcm.measure_layers(scan.stack, replace(result, dej=0 * result.dej + 45))
    assert layers.measures["basal_contrast"] is None and "too flat" in layers.warnings[0]


@pytest.mark.parametrize("skin", ["fair", "dark"])
def test_spinous_cells_have_their_size_without_a_surface(skin):
    assert located(small_scan, skin)[2].measures["spinous_cell_um"] == pytest.approx(14, rel=0.07)


def test_both_layers_follow_the_cells_size():
    measures = located(clean_scan, cell_size=18.0, alignment=0.8)[2].measures
    assert measures["spinous_cell_um"] == pytest.approx(18, rel=0.08)
    assert measures["granular_cell_um"] == pytest.approx(1.6 * 18, rel=0.1)
    assert measures["honeycomb_coverage"] > 0.8 and 0.3 < measures["honeycomb_regularity"] < 1


def test_larger_cells_above_are_granular_where_no_surface_shows():
    scan, result, layers = located(clean_scan, cell_size=18.0, alignment=0.8)
    unseen = np.full_like(result.surface, np.nan)
    measures = measured(scan.stack, replace(result, surface=unseen, corneum=unseen))
    for name in ("granular_cell_um", "spinous_cell_um"):
        assert measures[name] == pytest.approx(layers.measures[name], rel=0.08)


def test_featureless_skin_has_no_cells_and_no_fibres_even_under_hairs():
    layers = located(clean_scan, nuclei=0.0, collagen=0.0, melanin=0.6, hairs=1)[2]
    given = {name for name, value in layers.measures.items() if value}
    assert given == {"basal_contrast"}
    assert sum("no honeycomb" in one for one in layers.warnings) == 2
    assert "no fibres" in layers.warnings[-1]


def test_speckle_gives_no_size():
    measures = located(speckled_scan)[2].measures
    assert measures["spinous_cell_um"] is measures["granular_cell_um"] is None


def test_aligned_collagen_scores_high_with_or_without_speckle():
    all_ways = located(small_scan, "fair")[2].measures
    assert all_ways["collagen_alignment"] < 0.2 and all_ways["collagen_direction_deg"] is None
    assert all_ways["collagen_depth_um"] < 4
    assert (
        located(clean_scan, cell_size=18.0, alignment=0.8)[2].measures["collagen_alignment"] > 0.8
    )
    speckled = located(speckled_scan)[2].measures
    assert speckled["collagen_alignment"] > 0.6
    assert speckled["collagen_depth_um"] == pytest.approx(18, abs=6)


@pytest.mark.parametrize("degrees", [0, 30, 115])
def test_drawn_fibres_have_their_direction_and_depth(degrees):
    scan, result, _ = located(clean_scan, nuclei=0.0, collagen=0.0, melanin=0.6, hairs=1)
    rng = np.random.default_rng(degrees)
    below = np.arange(len(scan.stack))[:, None, None] * scan.z_step - np.nan_to_num(result.dej)
    drawn = np.exp([patterns.fibres(degrees, rng, 240) for _ in below] * (below > 10))
    measures = measured((scan.stack * drawn).clip(0, 255).astype(np.uint8), result)
    assert turn_between(measures["collagen_direction_deg"], degrees) < 4
    assert measures["collagen_depth_um"] == pytest.approx(10, abs=4)


def test_the_direction_turns_with_the_stack():
    scan, _, layers = located(speckled_scan)
    turned = np.rot90(scan.stack, axes=(1, 2))
    direction = measured(turned, locate(scan, turned))["collagen_direction_deg"]
    assert turn_between(direction, layers.measures["collagen_direction_deg"] + 90) < 5


def test_the_shadows_of_fine_hairs_are_no_fibres():
    scan, result, _ = located(small_scan, "fair")
    y, x = np.indices(scan.dej.shape)
    shade = [1 - 0.4 * np.exp(-((((y + x - sum(at)) % 70 - 35) / 5) ** 2)) for at in scan.shifts]
    measures = measured((scan.stack * shade).astype(np.uint8), result)
    assert measures["collagen_alignment"] < 0.2


def test_only_the_trusted_area_is_measured():
    (dark, result, layers), fair = located(small_scan, "dark"), small_scan("fair")
    left = np.indices(dark.dej.shape)[1] < 125
    result = replace(result, trusted=result.trusted & ndimage.binary_erosion(left, iterations=12))
    alone, beside = (
        measured(one, result) for one in (dark.stack, np.where(left, dark.stack, fair.stack))
    )
    assert beside["basal_contrast"] == pytest.approx(alone["basal_contrast"], rel=0.01)
    assert alone["basal_contrast"] != layers.measures["basal_contrast"]

    untrusted = rcm.measure_layers(dark.stack, replace(result, trusted=np.zeros_like(left)))
    assert not any(untrusted.measures.values()) and "trusted" in untrusted.warnings[0]
    assert np.array_equal(untrusted.flattened, layers.flattened)


def test_black_slices_and_more_bits_change_little():
    scan, result, layers = located(small_scan, "dark")
    stack = scan.stack.astype(np.uint16) << 4
    stack[[8, 19]] = 0
    for name, value in measured(stack, result).items():
        assert value == pytest.approx(layers.measures[name], abs=1 if "_um" in name else 0.05)


def test_a_stack_that_ends_at_the_junction_has_no_collagen():
    scan, result, _ = located(small_scan, "dark")
    short = replace(result, shifts=result.shifts[:18])
    layers = rcm.measure_layers(scan.stack[:18], short)
    assert layers.measures["collagen_alignment"] is None and "dermis" in layers.warnings[-1]
    with pytest.raises(InputError, match="shape"):
        rcm.measure_layers(scan.stack, short)


def test_a_stack_with_no_junction_has_no_layers():
    noise = np.random.default_rng(0).integers(40, 120, (20, 100, 100), np.uint8)
    layers = rcm.measure_layers(noise, rcm.locate_dej(noise, 1, 3))
    assert layers.flattened is None and not any(layers.measures.values()) and layers.warnings


def test_the_gpu_gives_the_same(cupy):
    scan, result, layers = located(clean_scan, cell_size=18.0, alignment=0.8)
    on_gpu = rcm.measure_layers(cupy.asarray(scan.stack), result, device="gpu")
    assert on_gpu.device == "gpu" and np.array_equal(on_gpu.flattened, layers.flattened)
    assert on_gpu.measures == pytest.approx(layers.measures, rel=1e-3, abs=1e-3)
    frame = rcm.measure_honeycomb(cupy.asarray(scan.stack[14]), 1, device="gpu")
    assert frame.cell_um == pytest.approx(
        rcm.measure_honeycomb(scan.stack[14], 1).cell_um, rel=1e-3
    )


def frame_of(pattern, *arguments, seed=0, **options):
    rng = np.random.default_rng(seed)
    return patterns.exposed(pattern(*arguments, rng, **options), rng)


@pytest.mark.parametrize(
    ("spacing", "pixel_size"), [(12, 1), (18, 1), (27, 1), (36, 0.5), (11, 2.5)]
)
def test_a_frames_cells_have_their_size(spacing, pixel_size):
    frame = frame_of(patterns.honeycomb, spacing, size=round(235 / pixel_size))
    found = rcm.measure_honeycomb(frame, pixel_size)
    assert found.cell_um == pytest.approx(spacing * pixel_size, rel=0.12) and found.coverage > 0.8


def test_most_faint_and_loose_honeycombs_have_a_size():
    frames = [frame_of(patterns.honeycomb, 19, seed=n, contrast=0.3, jitter=0.2) for n in range(20)]
    sizes = list(filter(None, (rcm.measure_honeycomb(frame, 1).cell_um for frame in frames)))
    assert len(sizes) >= 13 and sizes == pytest.approx([19] * len(sizes), rel=0.15)


def test_disorder_lowers_the_regularity():
    frames = [frame_of(patterns.honeycomb, 18, jitter=jitter) for jitter in (0.05, 0.14, 0.2)]
    regular, looser, loose = (rcm.measure_honeycomb(frame, 1).regularity for frame in frames)
    assert 1 > regular > looser > loose > 0


def test_a_honeycomb_in_part_of_a_frame_has_that_coverage():
    rng = np.random.default_rng(0)
    pattern = patterns.mottle(3, rng, 500) / 2
    pattern[:, :200] = patterns.honeycomb(20, rng, 500)[:, :200]
    found = rcm.measure_honeycomb(patterns.exposed(pattern, rng), 1)
    assert found.cell_um == pytest.approx(20, rel=0.12)
    assert found.coverage == pytest.approx(0.4, abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_other_peaks_give_no_size(seed):
    frames = [
        frame_of(patterns.mottle, 2 + seed / 2, seed=seed),
        frame_of(patterns.fibres, 40 * seed, seed=seed, spread=15 + 8 * seed),
        patterns.exposed(np.zeros((235, 235)), np.random.default_rng(seed), shading=seed / 10),
        np.full((235, 235), 85 * seed, np.uint8),
    ]
    for frame in frames:
        found = rcm.measure_honeycomb(frame, 1)
        assert (found.cell_um, found.regularity, found.coverage) == (None, 0, 0)


def test_a_real_slice_of_no_honeycomb_gives_no_size(data):
    frame = np.array(Image.open(data / "rcm/real-slice.png"))
    for part in (frame, frame[:470, :470], frame[-470:, -470:]):
        assert rcm.measure_honeycomb(part, 0.5).cell_um is None


def test_a_frame_of_a_wrong_size_is_refused():
    with pytest.raises(InputError, match="pixel size"):
        rcm.measure_honeycomb(np.ones((100, 100)), 0.5)
    with pytest.raises(InputError, match="3 µm at most"):
        rcm.measure_honeycomb(np.ones((100, 100)), 5)
    with pytest.raises(UsageError):
        rcm.measure_honeycomb(np.ones((300, 300)), 0)
