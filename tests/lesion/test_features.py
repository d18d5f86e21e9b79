from collections import Counter

import numpy as np
import pytest
import pywt
from PIL import Image
from scipy import stats
from skimage import color

from gpuskin.backend import backend_for
from gpuskin.errors import InputError
from gpuskin.lesion.features import dolonius, feature_names, lesion_features
from gpuskin.lesion.features.patterns import pattern_features
from gpuskin.lesion.features.view import view_of, working_planes
from gpuskin.simulate.lesion import simulate_lesion

Y, X = np.indices((300, 400)) - np.array([149.5, 199.5])[:, None, None]
RADIUS, ANGLE = np.hypot(Y, X), np.arctan2(Y, X)
DISC = RADIUS < 90
SKIN, BROWN = (220, 180, 160), (120, 70, 50)


def painted(mask):
    return np.where(mask[..., None], BROWN, SKIN).astype(np.uint8)


def of_shape(mask, **options):
    return lesion_features(painted(mask), mask, **options)


@pytest.fixture(scope="module")
def lesion():
    return simulate_lesion((384, 512), irregularity=0.15)


def test_a_disc():
    found = of_shape(DISC, pixel_size=50)
    for name in ("irregularity", "solidity", "convexity", "aspect_ratio"):
        assert found[name] == pytest.approx(1, abs=0.01)
    assert found["diameter_mm"] == pytest.approx(9, rel=0.01)
    assert found["area_mm2"] == pytest.approx(np.pi * 4.5**2, rel=0.01)
    assert found["diameter_relative"] == pytest.approx(180 / 400, rel=0.01)
    assert found["quadrant_fill_1"] == pytest.approx(np.pi / 4, abs=0.01)
    assert max(found["asymmetry_major_shape"], found["asymmetry_minor_shape"]) < 0.01
    assert "diameter_mm" not in of_shape(DISC).names


@pytest.mark.parametrize("turn", [0, 0.6, 2])
def test_a_half_ellipse_at_any_angle(turn):
    along, across = RADIUS * np.cos(ANGLE - turn), RADIUS * np.sin(ANGLE - turn)
    found = of_shape((np.hypot(along / 140, across / 100) < 1) & (across > 0))
    # Folded over its centroid, a half disc fails to cover this share of itself.
    heights = np.linspace(0, 1, 1001)
    width = np.sqrt(1 - heights**2)
    mirrored = np.interp(8 / (3 * np.pi) - heights, heights, width, left=0)
    apart = 1 - np.minimum(width, mirrored).sum() / width.sum()
    assert found["asymmetry_major_shape"] == pytest.approx(apart, abs=0.02)
    assert found["asymmetry_minor_shape"] < 0.01
    assert found["aspect_ratio"] == pytest.approx(100 * 0.2643 / 70, abs=0.015)
    assert found["quadrant_fill_2"] > 0.9 > 0.68 > found["quadrant_fill_3"]


def test_a_flower_has_the_border_of_its_formula():
    angle = np.linspace(0, 2 * np.pi, 2000)
    radius = 110 + 25 * np.cos(5 * angle)
    perimeter = np.trapezoid(np.hypot(radius, 125 * np.sin(5 * angle)), angle)
    area = np.trapezoid(radius**2 / 2, angle)
    found = of_shape(110 + 25 * np.cos(5 * ANGLE) > RADIUS)
    assert found["irregularity"] == pytest.approx(perimeter**2 / (4 * np.pi * area), rel=0.03)
    assert max(found["solidity"], found["convexity"]) < 0.93


def test_two_colours():
    image = painted(DISC)
    image[DISC & (X > 0)] = (110, 110, 125)
    found, plain = lesion_features(image, DISC), of_shape(DISC)
    assert (plain["colour_count"], found["colour_count"]) == (1, 2)
    assert found["colour_share_blue_grey"] == pytest.approx(0.5, abs=0.06)
    assert found["blue_sd"] == pytest.approx(75 / 2, rel=0.08)
    lab = color.rgb2lab(np.uint8([BROWN, SKIN]))
    assert [plain[f"colour_{name}_p50"] for name in "lab"] == pytest.approx(lab[0], abs=0.1)
    assert [plain[f"skin_{name}_mean"] for name in "lab"] == pytest.approx(lab[1], abs=0.1)


def test_wavelet_statistics_equal_pywavelets_and_scipy():
    image = np.random.default_rng(0).exponential(20, (48, 48)).astype(np.float32)
    found = dolonius.wavelet_features(image)
    levels = pywt.wavedec2(image, "db4", "periodization", level=2)[:0:-1]
    for level, details in enumerate(levels, 1):
        for lines, axis in (("rows", 2), ("columns", 1)):
            skewness, kurtosis = stats.skew(details, axis), stats.kurtosis(details, axis)
            expected = {
                "skewness_mean": np.abs(skewness).mean(),
                "skewness_variance": skewness.var(),
                "skewness_count": (np.abs(skewness) > 2 * np.sqrt(6 * 2**level / 48)).sum(),
                "kurtosis_mean": kurtosis.mean(),
                "kurtosis_variance": kurtosis.var(),
                "kurtosis_count": (kurtosis > 2 * np.sqrt(24 * 2**level / 48)).sum(),
            }
            for name, value in expected.items():
                assert found[f"db4_{level}_{lines}_{name}"] == pytest.approx(value, abs=1e-3)


def test_components_equal_a_singular_value_decomposition(lesion):
    view = view_of(*working_planes(lesion.image, lesion.mask, backend_for("cpu")))
    step = dolonius.NEIGHBOUR_STEP
    places = zip(*np.unravel_index(view.lesion, view.inset.shape), strict=True)
    around = [
        np.s_[:, y - step : y + step + 1 : step, x - step : x + step + 1 : step] for y, x in places
    ]
    patches = np.array([view.rgb[window].ravel() for window in around], float)
    projected = patches @ np.linalg.svd(patches - patches.mean(axis=0), full_matrices=False).Vh.T
    found = dolonius.neighbourhood_features(view)
    for number, column in enumerate((projected * np.sign(projected.mean(axis=0))).T, 1):
        expected = np.array(
            [column.mean(), column.var(), stats.skew(column), stats.kurtosis(column)]
        )
        names = [f"pca_{number:02}_{name}" for name in ("mean", "variance", "skewness", "kurtosis")]
        assert [found[name] for name in names] == pytest.approx(expected, rel=0.01, abs=0.01)


def test_a_sticker_and_a_vignette_change_nothing():
    lesion = simulate_lesion((300, 400), radius=0.2)
    marked = lesion.image.copy()
    marked[RADIUS > 170] = 0
    marked[np.hypot(Y, X - 160) < 28] = (250, 230, 20)
    clean = lesion_features(lesion.image, lesion.mask)
    found = lesion_features(marked, lesion.mask)
    assert differing(found, clean, 1e-3) == ["check_colour"]


@pytest.mark.parametrize("mark", [(250, 230, 20), (40, 120, 200), (0, 0, 0)])
def test_a_mark_right_beside_the_lesion_is_not_taken_for_skin(mark):
    image = painted(DISC)
    image[X > 105] = mark
    found, clean = lesion_features(image, DISC), of_shape(DISC)
    for name in ("skin_l_mean", "skin_b_mean", "contrast_l_p50", "colour_b_mean"):
        assert found[name] == pytest.approx(clean[name], abs=1)


def test_resolution_moves_a_feature_far_less_than_another_lesion_does():
    small, large = [], []
    for seed in range(8):
        lesion = simulate_lesion(
            (450, 600), seed, radius=0.2 + seed / 50, colour=(110, 70, 40 + 5 * seed)
        )
        image = Image.fromarray(lesion.image).resize((200, 150), Image.Resampling.LANCZOS)
        small.append(lesion_features(np.asarray(image), lesion.mask[1::3, 1::3]).values)
        large.append(lesion_features(lesion.image, lesion.mask).values)
    bias = np.abs(np.mean(small, axis=0) - np.mean(large, axis=0)) / (np.std(large, axis=0) + 1e-9)
    assert np.median(bias) < 0.1
    assert np.percentile(bias, 95) < 0.5


def differing(found, expected, tolerance, kind=""):
    """Return the names, beginning with `kind`, of the features that are not as expected."""
    close = np.isclose(found.values, expected.values, rtol=tolerance, atol=tolerance)
    return [name for name in np.array(found.names)[~close].tolist() if name.startswith(kind)]


@pytest.mark.parametrize("turn", [np.rot90, np.fliplr, np.flipud])
def test_turning_the_camera_changes_no_normalised_feature(lesion, turn):
    upright = lesion_features(lesion.image, lesion.mask)
    turned = lesion_features(turn(lesion.image), turn(lesion.mask))
    assert differing(turned, upright, 0, "norm_") == []


def test_exposure_and_white_balance_hardly_move_a_normalised_feature():
    lesions = [
        simulate_lesion(seed=seed, radius=0.2 + seed / 50, colour=(110, 70, 40 + 5 * seed))
        for seed in range(6)
    ]
    bright, dim = (
        np.array(
            [lesion_features(np.uint8(one.image * gains + 0.5), one.mask).values for one in lesions]
        )
        for gains in (1, (0.6, 0.47, 0.37))
    )
    shift = np.abs((dim - bright).mean(axis=0)) / (bright.std(axis=0) + 1e-9)
    normalised = np.char.startswith(feature_names(), "norm_")
    assert np.median(shift[normalised]) < 0.1 < 0.5 < np.median(shift[~normalised])


def test_patterns_equal_a_count_pixel_by_pixel():
    lesion = simulate_lesion(radius=0.15)
    view = view_of(*working_planes(lesion.image, lesion.mask, backend_for("cpu")))
    lightness, found = view.lab[0], Counter()
    for y, x in zip(*np.unravel_index(view.lesion, lightness.shape), strict=True):
        ring = lightness[y - 1 : y + 2, x - 1 : x + 2].ravel()[[0, 1, 2, 5, 8, 7, 6, 3]]
        bits = "".join(str(int(step > 0.5)) for step in ring - lightness[y, x])
        found[bits.count("1") if (bits + bits[0]).count("01") <= 1 else "mixed"] += 1
    features = pattern_features(view)
    for pattern, count in found.items():
        assert features[f"lbp_l_higher_{pattern}"] == pytest.approx(count / len(view.lesion))


@pytest.mark.parametrize(
    "mask",
    [RADIUS >= 0, RADIUS < 9, np.abs(Y) < 5, X > 170, DISC & (RADIUS > 60), np.abs(X) > 150],
    ids=["whole frame", "tiny", "line", "edge", "ring", "two parts"],
)
def test_odd_masks_and_flat_images_give_finite_features(mask):
    for image in (painted(mask), np.full((300, 400), 255, np.uint8)):
        found = lesion_features(image, mask)
        assert found.names == feature_names()
        assert np.isfinite(found.values).all()


@pytest.mark.parametrize(("mask", "complaint"), [(RADIUS < 0, "empty"), (DISC.T, "proportions")])
def test_a_wrong_mask_is_refused(mask, complaint):
    with pytest.raises(InputError, match=complaint):
        lesion_features(painted(DISC), mask)


def test_the_gpu_agrees(cupy, lesion):
    depth = 2 * lesion.mask + np.random.default_rng(0).normal(0, 0.1, lesion.mask.shape)
    expected = lesion_features(lesion.image, lesion.mask, depth, 20, device="cpu")
    for put in (np.asarray, cupy.asarray):
        found = lesion_features(*map(put, (lesion.image, lesion.mask, depth)), 20, device="gpu")
        assert differing(found, expected, 0.01) == []


TILTED_AND_CURVED = 500 + 0.3 * X - 0.2 * Y + 4e-4 * X**2 - 3e-4 * X * Y + 6e-4 * Y**2
CYLINDER = np.sqrt(1500**2 - (X + 100) ** 2)


@pytest.mark.parametrize("skin", [0 * X, TILTED_AND_CURVED, CYLINDER])
@pytest.mark.parametrize("height", [4, -4])
def test_a_dome_or_a_bowl_on_any_skin(skin, height):
    found = of_shape(DISC, depth=skin + height * np.maximum(1 - (RADIUS / 90) ** 2, 0))
    assert found["depth_spot_height"] == pytest.approx(height / 2, rel=0.02)
    assert found["depth_spot_sd"] == pytest.approx(4 / np.sqrt(12), rel=0.03)
    counts = (
        np.array([found["depth_peak_density"], found["depth_pit_density"]])
        * np.pi
        * (90 / 400) ** 2
    )
    assert counts == pytest.approx([int(height > 0), int(height < 0)], abs=0.15)


def test_bare_skin_has_no_relief():
    for depth in (TILTED_AND_CURVED.astype(np.float32), np.rint(10 * TILTED_AND_CURVED)):
        found = of_shape(DISC, depth=depth)
        assert found["depth_spot_height"] == pytest.approx(0, abs=0.02)
        assert found["depth_roughness_ratio"] == pytest.approx(1, abs=0.15)
        assert found["depth_peak_pit_density"] == 0


@pytest.mark.parametrize("holes", [0, 0.1])
def test_an_egg_crate_on_a_plateau(holes):
    ripple = np.sin(2 * np.pi * X / 24) * np.sin(2 * np.pi * Y / 24)
    depth = TILTED_AND_CURVED + np.where(DISC, 5 + 0.6 * ripple, 0.2 * ripple)
    depth[np.random.default_rng(0).random(depth.shape) < holes] = np.nan
    depth[(np.hypot(X - 120, Y) < 120 * holes) | (np.hypot(X, Y - 30) < 80 * holes)] = np.nan
    found = of_shape(DISC, depth=depth, pixel_size=100)
    assert found["depth_spot_height"] == pytest.approx(5, rel=0.02)
    assert found["depth_roughness_ratio"] == pytest.approx(3, rel=0.15)
    assert found["depth_peak_pit_per_mm2"] == pytest.approx(4 / 2.4**2, rel=0.1)


@pytest.mark.parametrize("known", [DISC, ~(RADIUS < 100), RADIUS < 0])
def test_a_depth_map_must_show_lesion_and_skin(known):
    with pytest.raises(InputError, match="depth map"):
        of_shape(DISC, depth=np.where(known, 1.0, np.nan))
