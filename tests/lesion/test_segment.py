"""The three methods, from an array to a mask."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from gpuskin.backend import libraries_used
from gpuskin.errors import InputError, UsageError
from gpuskin.io.photos import read_mask, read_photo
from gpuskin.lesion import METHODS, LearnedParameters, SegmentParameters, score_mask, segment_lesion
from gpuskin.simulate.lesion import SKIN, simulate_lesion
from tests.support.photographs import FAINT, WRONG_OBJECTS
from tests.support.strict_gpu import remove_rapids

SCENES = {
    "plain": {},
    "hairy": {"hairs": 12},
    "vignetted": {"vignette": True},
    "large": {"radius": 0.47, "vignette": True},
    "small": {"radius": 0.09},
    "off centre": {"radius": 0.17, "centre": (0.3, 0.2)},
    "cut by the edge": {"radius": 0.3, "centre": (0.5, 0.88)},
    "faint": {"colour": (200, 148, 122)},
    "upright": {"shape": (300, 200)},
}


def jaccard(mask, truth):
    return score_mask(mask, truth).jaccard


@pytest.mark.parametrize("scene", SCENES)
def test_default_finds_the_drawn_lesion(scene):
    drawn = simulate_lesion(seed=3, **SCENES[scene])
    assert jaccard(segment_lesion(drawn.image).mask, drawn.mask) > 0.8


@pytest.mark.parametrize("method", ["polar", "threshold"])
@pytest.mark.parametrize("scene", ["plain", "hairy", "vignetted", "large"])
def test_published_method_finds_a_centred_lesion(method, scene):
    drawn = simulate_lesion(seed=3, **SCENES[scene])
    assert jaccard(segment_lesion(drawn.image, method).mask, drawn.mask) > 0.92


def test_threshold_clears_a_shadow_at_the_border():
    drawn = simulate_lesion(radius=0.1, centre=(0.5, 0.75))
    drawn.image[:, :95] //= 2
    assert jaccard(segment_lesion(drawn.image, "threshold").mask, drawn.mask) > 0.8


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("method", METHODS)
def test_frame_changes_nothing(method, level):
    image = simulate_lesion().image
    framed = np.pad(image, ((12, 20), (40, 8), (0, 0)), constant_values=level)
    expected = np.pad(segment_lesion(image, method).mask, ((12, 20), (40, 8)))
    # polar gives the whole of the border's own super-region to one side, and either may get it.
    assert jaccard(segment_lesion(framed, method).mask, expected) > (
        0.88 if method == "polar" else 0.95
    )


def test_sticker_is_not_the_lesion():
    drawn = simulate_lesion(radius=0.13, centre=(0.5, 0.35))
    y, x = np.indices(drawn.mask.shape)
    drawn.image[np.hypot(y - 100, x - 250) < 70] = (10, 130, 200)
    assert jaccard(segment_lesion(drawn.image).mask, drawn.mask) > 0.75


def blank_images():
    random = np.random.default_rng(0)
    y, x = np.indices((192, 256))
    shading = 1 - 0.25 * (np.hypot(y - 96, x - 128) / 160) ** 2
    return {
        "black": np.zeros((100, 120, 3)),
        "white": np.full((100, 120, 3), 255),
        "flat": np.full((192, 256, 3), SKIN),
        "noisy": random.normal(SKIN, 8, (192, 256, 3)),
        "dark and noisy": random.normal(15, 6, (192, 256, 3)),
        "shaded": np.multiply.outer(shading, SKIN),
        "lit from one side": np.multiply.outer(1 - x / 1200, SKIN),
        "skin": simulate_lesion(radius=0).image,
        "hairy skin in a vignette": simulate_lesion(radius=0, hairs=6, vignette=True).image,
    }


BLANKS = blank_images()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("image", BLANKS.values(), ids=BLANKS)
def test_blank_image_has_no_lesion(image, method):
    image = image.clip(0, 255).astype(np.uint8)
    found = segment_lesion(image, method)
    assert found.mask.shape == image.shape[:2] and not found.mask.any() and found.quality == 0


def test_enlarged_image_gives_the_same_mask_without_steps():
    image = simulate_lesion(irregularity=0).image
    small = segment_lesion(image).mask
    large = segment_lesion(np.asarray(Image.fromarray(image).resize((2048, 1536)))).mask
    assert jaccard(large[4::8, 4::8], small) > 0.98

    def roughness(mask):
        return (mask != (ndimage.uniform_filter(mask * np.float32(1), 15) > 0.5)).sum()

    assert roughness(large) < roughness(small.repeat(8, 0).repeat(8, 1)) / 5


@pytest.mark.parametrize("shape", [(150, 200), (160, 160)])
def test_turning_the_photograph_only_turns_the_mask(shape):
    image = simulate_lesion(shape, hairs=3, centre=(0.4, 0.45)).image
    upright = segment_lesion(image)
    for turn in (np.rot90, np.fliplr, np.flipud, lambda one: one.swapaxes(0, 1)):
        found = segment_lesion(turn(image))
        np.testing.assert_array_equal(found.mask, turn(upright.mask))
        assert found.quality == upright.quality


def test_a_dark_warm_exposure_gives_the_same_mask():
    image = simulate_lesion(vignette=True).image
    dim = (image * (0.6, 0.47, 0.37)).round().astype(np.uint8)
    assert jaccard(segment_lesion(dim).mask, segment_lesion(image).mask) > 0.95


def test_a_large_clear_lesion_is_trimmed_to_its_edge():
    drawn = simulate_lesion(radius=0.35)
    untrimmed = SegmentParameters(learned=LearnedParameters(trim_depth=0))
    wide = segment_lesion(drawn.image, parameters=untrimmed).mask
    assert jaccard(segment_lesion(drawn.image).mask, drawn.mask) > jaccard(wide, drawn.mask)


@pytest.mark.parametrize("method", ["polar", "threshold"])
def test_published_method_leaves_out_a_soft_vignette(method):
    drawn = simulate_lesion(radius=0.38, colour=(170, 120, 85))
    y, x = np.indices(drawn.mask.shape)
    light = np.clip((0.66 - np.hypot(y - 96, x - 128) / 256) / 0.2, 0.35, 1)
    image = (drawn.image * light[..., None]).astype(np.uint8)
    assert jaccard(segment_lesion(image, method).mask, drawn.mask) > 0.85


def test_array_forms_give_one_mask():
    image = simulate_lesion().image
    expected = segment_lesion(image).mask
    opaque = np.dstack([image, np.full(image.shape[:2], 255, np.uint8)])
    for form in (image / 255, image * np.uint16(257), opaque, np.asfortranarray(image)):
        np.testing.assert_array_equal(segment_lesion(form).mask, expected)
    assert jaccard(segment_lesion(image[..., 1]).mask, expected) > 0.9


@pytest.mark.parametrize("shape", [(8, 8, 3), (20, 900, 3), (3, 64, 64), (64,), (0, 0, 3)])
def test_array_that_is_no_photograph_is_refused(shape):
    with pytest.raises(InputError):
        segment_lesion(np.zeros(shape, np.uint8))


def test_unknown_method_is_refused():
    with pytest.raises(UsageError, match="learned, polar, threshold"):
        segment_lesion(simulate_lesion().image, "otsu")


def test_quality_falls_with_the_mask():
    drawn = simulate_lesion(radius=0.3)
    core = simulate_lesion(radius=0.12, colour=(20, 12, 10))
    faint = simulate_lesion(radius=0.3, colour=(200, 158, 138)).image
    faint[core.mask] = core.image[core.mask]
    good, poor = (segment_lesion(image, "threshold") for image in (drawn.image, faint))
    assert jaccard(poor.mask, drawn.mask) < 0.4
    assert poor.quality < 0.65 < 0.8 < good.quality


@pytest.mark.parametrize("scene", WRONG_OBJECTS)
def test_a_mask_of_the_wrong_object_is_doubtful(scene):
    found = segment_lesion(WRONG_OBJECTS[scene]())
    assert jaccard(found.mask, FAINT.mask) < 0.5
    assert found.doubtful and found.doubts


@pytest.mark.parametrize("scene", ["plain", "hairy", "vignetted", "large", "small", "faint"])
def test_a_right_mask_raises_no_doubt(scene):
    assert segment_lesion(simulate_lesion(seed=3, **SCENES[scene]).image).doubts == ()


@pytest.mark.parametrize("method", METHODS)
def test_gpu_gives_the_cpus_mask(cupy, method):
    image = simulate_lesion((300, 400), hairs=4, vignette=True).image
    expected = segment_lesion(image, method, "cpu")
    found = segment_lesion(cupy.asarray(image), method, "gpu")
    # The devices' k-means may put a cluster at the edge in different super-regions.
    least = 0.93 if method == "polar" else 0.99
    assert isinstance(found.mask, np.ndarray) and jaccard(found.mask, expected.mask) > least
    assert found.quality == pytest.approx(expected.quality, abs=2 * (1 - least))


def test_colour_and_morphology_go_through_cucim_where_it_is_installed(stand_in):
    image = simulate_lesion().image
    with libraries_used() as used:
        expected = segment_lesion(image, "threshold", "gpu").mask
    assert used == ["cucim"]
    remove_rapids()
    with libraries_used() as used:
        np.testing.assert_array_equal(segment_lesion(image, "threshold", "gpu").mask, expected)
    assert used == ["scikit-image (on the CPU)"]


def test_default_reaches_its_mark_on_isic(data):
    masks = data / "isic2017/validation/masks"
    found, scores = [], []
    for path in sorted((data / "isic2017/validation/images").glob("*.jpg")):
        found.append(segment_lesion(read_photo(path).pixels))
        scores.append(jaccard(found[-1].mask, read_mask(masks / f"{path.stem}_segmentation.png")))
    assert np.mean(scores) >= 0.775
    assert np.mean([one.doubtful for one in found]) <= 1 / 3
    assert np.corrcoef([one.quality for one in found], scores)[0, 1] > 0.3
