"""How close each segmentation method comes to experts' masks, and Zhou's clustering experiment."""

import functools
import itertools

import numpy as np
from PIL import Image
from scipy import ndimage, stats
from skimage.filters import threshold_otsu

from benchmarks.harness import Table, data_folder
from benchmarks.lesions import is_unseen
from gpuskin import ops
from gpuskin.backend import thread_map
from gpuskin.commands.lesion.segment import DECODED_SIDE
from gpuskin.io.files import image_files
from gpuskin.io.naming import MASKS, Companions
from gpuskin.io.photos import read_mask, read_photo
from gpuskin.lesion import (
    METHODS,
    PolarParameters,
    Segmentation,
    prepare,
    score_mask,
    segment_lesion,
)
from gpuskin.lesion.quality import CHECK_BELOW, FAILED_BELOW
from gpuskin.lesion.regions import bounding_box, positions

ORDER = 60
POLAR = PolarParameters()
# ISIC's first collection, whose large lesions are the most like those of the two papers and of PH2.
EARLY, EARLY_LARGE_SHARE = "ISIC_0001500", 0.12
# To fill the frame, a picture is cut this share of the lesion's width inside each of its sides.
FILLING_CUT = 1 / 9
LARGE_SHARE, EASY_JACCARD = 0.25, 0.8
# The polar method is slow, so it is run on one image in this many.
HAM_STEP, FULL_SIZE_STEP, RESIDUE_STEP = 12, 2, 5
FILLING_STEP = 4


def otsu(image):
    """The peer: Otsu's threshold on blurred blue, and the part with most weight near the centre."""
    blue = ndimage.gaussian_filter(image[..., 2].astype(float), image.shape[1] / 128)
    parts, count = ndimage.label(blue < threshold_otsu(blue))
    y, x = np.indices(blue.shape) / np.reshape(blue.shape, (2, 1, 1)) - 0.5
    weights = ndimage.sum_labels(np.exp(-25 * (y**2 + x**2)), parts, range(1, count + 1))
    return Segmentation(ndimage.binary_fill_holes(parts == 1 + weights.argmax()), np.nan)


def examples_in(folder, wanted=lambda name: True):
    paths = [path for path in image_files(folder / "images") if wanted(path.stem)]
    masks = Companions(folder / "masks", {path.name: path for path in paths}, MASKS)
    return [(read_photo(path).pixels, read_mask(masks.of(path.name))) for path in paths]


def measured(method, examples):
    """Return ``(images, 5)``: Jaccard, Dice, border error, quality and area over the true one."""
    segment = otsu if method == "otsu" else functools.partial(segment_lesion, method=method)

    def measure(example):
        found = segment(example[0])
        scores = score_mask(found.mask, example[1])
        return (
            scores.jaccard,
            scores.dice,
            scores.border_error,
            found.quality,
            found.mask.sum() / example[1].sum(),
        )

    return np.array(thread_map(measure, examples))


def accuracy_row(images, method, table):
    jaccard, dice, border_error, _, area = table.T
    return {
        "images": f"{images} ({len(table)})",
        "method": method,
        "mean Jaccard": jaccard.mean(),
        "mean Dice": dice.mean(),
        "median border error": np.median(border_error),
        "mean border error": border_error.mean(),
        "median area ratio": np.median(area),
        f"under {FAILED_BELOW} %": 100 * (jaccard < FAILED_BELOW).mean(),
    }


def quality_row(images, method, table):
    jaccard, _, _, quality, _ = table.T
    to_check = quality < CHECK_BELOW
    return {
        "images": images,
        "method": method,
        "mean quality": quality.mean(),
        "mean Jaccard": jaccard.mean(),
        "mean difference": np.abs(quality - jaccard).mean(),
        "Spearman": stats.spearmanr(quality, jaccard).statistic,
        "to check %": 100 * to_check.mean(),
        f"of those under {FAILED_BELOW}, to check %": 100 * to_check[jaccard < FAILED_BELOW].mean(),
    }


def vignetted(example):
    """Darken the corners as a dermoscope's tube does."""
    image, truth = example
    y, x = np.indices(truth.shape) - np.reshape(truth.shape, (2, 1, 1)) / 2
    light = np.clip((0.53 - np.hypot(y, x) / truth.shape[1]) / 0.05, 0.03, 1)
    return (image * light[..., None]).astype(np.uint8), truth & (light > 0.5)


def filling(example):
    """Cut into the lesion until it runs out of the frame on every side."""
    top, left, bottom, right = bounding_box(example[1])
    down, across = (int(FILLING_CUT * size) for size in (bottom - top, right - left))
    box = np.s_[top + down : bottom - down, left + across : right - across]
    return tuple(np.asarray(Image.fromarray(one[box]).resize((256, 192))) for one in example)


def early_table():
    early = examples_in(data_folder() / "isic2017/train", lambda n: n < EARLY and is_unseen(n))
    early = [example for example in early if example[1].mean() >= EARLY_LARGE_SHARE]
    results = {method: measured(method, early) for method in ("polar", "threshold", "otsu")}
    tight = results["otsu"][:, 0] >= EASY_JACCARD
    rows = [accuracy_row("early and large", *result) for result in results.items()]
    rows += [accuracy_row("of those, easy", name, one[tight]) for name, one in results.items()]
    return Table(
        "The two papers' methods on large, centred lesions",
        f"Lesions of ISIC 2017's first collection that cover {EARLY_LARGE_SHARE:.0%} of their image"
        " or more. The methods' settings were chosen on the other half of them. `learned` is left"
        " out, since it was fitted on them. The easy ones have tight outlines.",
        rows,
    )


def accuracy_tables(validation):
    ham = examples_in(data_folder() / "ham10000")
    large = np.array([truth.mean() >= LARGE_SHARE for _, truth in ham])
    results = {("ISIC validation", one): measured(one, validation) for one in (*METHODS, "otsu")}
    whole = {method: measured(method, ham) for method in ("learned", "otsu")}
    for method, table in whole.items():
        results["HAM10000", method] = table
    for method in (*METHODS, "otsu"):
        some = whole[method][::HAM_STEP] if method in whole else measured(method, ham[::HAM_STEP])
        results["HAM10000, a sample", method] = some
    for method, table in whole.items():
        results["HAM10000, large lesions", method] = table[large]
    easy = large & (whole["otsu"][:, 0] >= EASY_JACCARD)
    for method, table in whole.items():
        results["HAM10000, large and easy", method] = table[easy]
    shaded = [vignetted(example) for example in itertools.compress(ham, easy)]
    results["HAM10000, large and easy, vignette added", "learned"] = measured("learned", shaded)
    cut = [vignetted(filling(one)) for one in list(itertools.compress(ham, large))[::FILLING_STEP]]
    results["HAM10000, cut to fill the frame, vignette added", "learned"] = measured("learned", cut)
    yield Table(
        "Lesion segmentation against experts' masks",
        "Nothing was fitted on these images. They had a part in two choices. The limit of"
        " to_check was kept after it flagged about a quarter of ISIC's, and two stricter"
        " thresholds for a blank image were dropped after they called one ISIC validation image"
        " blank. ISIC 2017's are reduced to 256×192 and HAM10000's to 200×150. otsu is the peer:"
        " a threshold on blurred blue, and the most central part. A large lesion covers at least"
        f" {LARGE_SHARE:.0%} of its image. Easy ones are those where otsu reaches {EASY_JACCARD},"
        " a choice that favours it. The added vignette is simulated.",
        [accuracy_row(*key, table) for key, table in results.items()],
    )
    judged = [("ISIC validation", method) for method in METHODS] + [("HAM10000", "learned")]
    yield Table(
        "The quality score against the true Jaccard index",
        f"The score was fitted on ISIC training images. A mask is to check under {CHECK_BELOW}.",
        [quality_row(*key, results[key]) for key in judged],
    )


def size_table():
    def agreement(path):
        photo = read_photo(path, DECODED_SIDE)
        (copy,) = data_folder().glob(f"isic2017/*/images/{path.name}")
        reduced, scores = read_photo(copy).pixels, []
        for method in METHODS if path in paths[::FULL_SIZE_STEP] else METHODS[:1]:
            full = segment_lesion(photo.pixels, method, shape=photo.shape).mask
            full = Image.fromarray(full).resize(reduced.shape[1::-1], Image.Resampling.NEAREST)
            scores.append(score_mask(segment_lesion(reduced, method).mask, full).jaccard)
        return scores

    paths = image_files(data_folder() / "isic-full-size/images")
    found, rows = thread_map(agreement, paths), []
    for index, method in enumerate(METHODS):
        scores = np.array([one[index] for one in found if index < len(one)])
        rows.append(
            {
                "method": method,
                "images": len(scores),
                "mean Jaccard": scores.mean(),
                "lowest": scores.min(),
                "at least 0.9 %": 100 * (scores >= 0.9).mean(),
            }
        )
    return Table(
        "Masks from a full-size photograph and from its reduced copy",
        "ISIC images, 576 to 4,288 px wide, against their 256×192 copies. No true mask is used;"
        " most of these images are in the training set.",
        rows,
    )


def residue(lab, place):
    """Return the mean distance of a pixel's colour from that of its cluster."""
    labels, centres = ops.kmeans(np.hstack([lab, place]), POLAR.clusters)
    return np.linalg.norm(lab - centres[labels, :3], axis=1).mean()


def residue_table(validation):
    weights, found = (POLAR.radius_weight, 100), []
    for image, _ in validation[::RESIDUE_STEP]:
        prepared = prepare(image)
        lab, offsets = prepared.lab()[prepared.field], positions(prepared.field)[prepared.field]
        places = (np.linalg.norm(offsets, axis=1, keepdims=True), offsets)
        found.append([[residue(lab, weight * place) for place in places] for weight in weights])
    rows = [
        {
            "weight of position": weight,
            "polar residue": polar.mean(),
            "Cartesian residue": cartesian.mean(),
            "polar lower on %": 100 * (polar < cartesian).mean(),
        }
        for weight, (polar, cartesian) in zip(weights, np.moveaxis(found, 0, 2), strict=True)
    ]
    return Table(
        "Zhou's experiment: colour residue of polar and Cartesian clustering",
        f"k-means++ with k={POLAR.clusters} on L*a*b* and either the radius or both coordinates, on"
        f" {len(found)} ISIC validation images. The residue is the mean ΔE of a pixel from its"
        " cluster. The weight is the distance from centre to corner; the first is the method's.",
        rows,
    )


def run():
    if data_folder() is None:
        return
    validation = examples_in(data_folder() / "isic2017/validation")
    yield from accuracy_tables(validation)
    yield early_table()
    yield size_table()
    yield residue_table(validation)
