"""The steps of segmentation, each against an oracle or a known truth."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage
from scipy.spatial import distance

from gpuskin.errors import InputError
from gpuskin.io.photos import write_mask
from gpuskin.lesion import (
    PolarParameters,
    field_mask,
    prepare,
    remove_hair,
    score_mask,
    segment_lesion,
)
from gpuskin.lesion.model import SegmenterModel, shipped_model
from gpuskin.lesion.network import INPUT_CHANNELS, neighbours, product
from gpuskin.lesion.polar import super_regions
from gpuskin.lesion.preprocess import median_3x3
from gpuskin.lesion.regions import main_region
from gpuskin.lesion.textons import texture_gradient
from gpuskin.lesion.views import stretch
from gpuskin.simulate.lesion import simulate_lesion
from training import __main__ as refit
from training.descent import first_weights, gradients


@given(arrays(np.uint8, (6, 7, 3)))
def test_median_is_scipys(image):
    np.testing.assert_array_equal(median_3x3(image), ndimage.median_filter(image, (3, 3, 1)))


@pytest.mark.parametrize("shape", [(192, 256), (576, 768)])
def test_only_hair_is_replaced(shape):
    bald, hairy = simulate_lesion(shape), simulate_lesion(shape, hairs=6)
    cleaned, replaced = remove_hair(hairy.image)
    np.testing.assert_array_equal(cleaned[~replaced], hairy.image[~replaced])
    assert replaced[hairy.hair].mean() > 0.97 and replaced[~hairy.hair].mean() < 0.02
    assert np.abs(cleaned - bald.image.astype(int))[hairy.hair].mean() < 8


def test_grain_is_not_hair():
    grain = np.random.default_rng(0).normal(40, 6, (192, 256, 3)).astype(np.uint8)
    assert remove_hair(grain)[1].mean() < 0.01


def test_field_is_the_inside_of_the_vignette():
    drawn = simulate_lesion(vignette=True)
    drawn.image[3:5, 3:14] = 255  # Burnt-in text.
    field = field_mask(drawn.image)
    assert not field[~drawn.field].any() and field[drawn.field].mean() > 0.97


@pytest.mark.parametrize("centre", [(0.0, 0.0), (0.0, 0.5)])
def test_black_lesion_at_the_edge_is_not_a_vignette(centre):
    assert field_mask(simulate_lesion(centre=centre, colour=(20, 15, 15)).image).all()


def test_overexposed_skin_is_not_a_frame():
    drawn = simulate_lesion()
    drawn.image[~drawn.mask] = 255
    assert field_mask(drawn.image).all()


@given(arrays(bool, (7, 8)))
def test_main_region_is_a_largest_part_with_its_holes_filled(mask):
    parts, count = ndimage.label(mask)
    largest = max(range(1, count + 1), key=lambda part: (parts == part).sum(), default=-1)
    expected = ndimage.binary_fill_holes(parts == largest)
    np.testing.assert_array_equal(main_region(mask, np.ones(mask.shape)), expected)


def test_stretch_averages_a_box():
    image = np.random.default_rng(0).random((20, 30), np.float32)
    expected = image[2:18, 6:18].reshape(4, 4, 6, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(stretch(image, (2, 6, 18, 18), (4, 6)), expected, 1e-5)


def test_texture_gradient_finds_a_border_that_brightness_does_not_show():
    y, x = np.indices((48, 64))
    lightness = (50 + 8 * np.sin(1.3 * np.where(x < 32, y, x))).astype(np.float32)
    profile = texture_gradient(lightness)[8:-8].mean(axis=0)
    assert abs(profile.argmax() - 32) <= 2 and profile.max() > 3 * profile[8:22].mean()


def test_six_super_regions_share_the_field():
    prepared = prepare(simulate_lesion(vignette=True).image)
    regions = super_regions(prepared, PolarParameters())
    np.testing.assert_array_equal(regions.labels < 6, prepared.field)
    shares = np.bincount(regions.labels[prepared.field]) / prepared.field.sum()
    np.testing.assert_allclose(regions.areas, shares)


@given(arrays(bool, (5, 6)), arrays(bool, (5, 6)))
def test_scores_are_scipys(mask, truth):
    mask[0, 0] = truth[-1, -1] = True
    scores = score_mask(mask, truth)
    assert scores.jaccard == pytest.approx(1 - distance.jaccard(mask.ravel(), truth.ravel()))
    assert scores.dice == pytest.approx(1 - distance.dice(mask.ravel(), truth.ravel()))
    assert scores.border_error == pytest.approx((mask ^ truth).sum() / truth.sum())


def test_scores_with_no_true_lesion():
    nothing = np.zeros((3, 3), bool)
    assert score_mask(nothing, nothing).jaccard == 1 and score_mask(~nothing, nothing).dice == 0
    assert math.isnan(score_mask(~nothing, nothing).border_error)


def test_convolution_is_scipys():
    random = np.random.default_rng(0)
    values, weight = random.normal(size=(5, 2, 6, 3)), random.normal(size=(3, 3, 3))
    expected = sum(
        ndimage.correlate(values[..., c], weight[:, None, :, c], mode="constant") for c in range(3)
    )
    found = product(neighbours(values), weight.reshape(-1, 1)).reshape(expected.shape)
    np.testing.assert_allclose(found, expected)


def test_gradients_are_the_finite_differences():
    random = np.random.default_rng(0)
    weights = {name: 0.01 + one.astype(float) for name, one in first_weights(random).items()}
    inputs, truth = random.normal(size=(16, 2, 32, INPUT_CHANNELS)), random.random((16, 2, 32))
    found = gradients(weights, inputs, truth)[1]
    for name, weight in weights.items():
        step = 1e-7 * random.normal(size=weight.shape)
        up, down = (
            gradients(weights | {name: weight + s}, inputs, truth)[0] for s in (step, -step)
        )
        assert (up - down) / 2 == pytest.approx((found[name] * step).sum(), rel=1e-3), name


def test_model_survives_its_stored_form_and_refuses_another_format():
    stored = json.loads(json.dumps(shipped_model().to_json()))
    networks = SegmenterModel.from_json(stored).networks, shipped_model().networks
    for again, weights in zip(*networks, strict=True):
        for name, weight in weights.items():
            np.testing.assert_allclose(again[name], weight, atol=1e-4)
    with pytest.raises(InputError, match="format"):
        SegmenterModel.from_json(stored | {"format_version": 99})


def test_refit_script_learns_from_drawn_lesions(tmp_path):
    (tmp_path / "images").mkdir()
    for seed in range(20):
        drawn = simulate_lesion((96, 128), seed, radius=0.15 + seed / 100)
        Image.fromarray(drawn.image).save(tmp_path / f"images/{seed}.png")
        write_mask(tmp_path / f"masks/{seed}_mask.png", drawn.mask)
    refit.main([str(tmp_path), "-o", str(tmp_path / "model.json"), "--steps", "70"])
    model = SegmenterModel.from_json(json.loads((tmp_path / "model.json").read_text()))
    drawn = simulate_lesion(seed=99)
    assert score_mask(segment_lesion(drawn.image, model=model).mask, drawn.mask).jaccard > 0.8
