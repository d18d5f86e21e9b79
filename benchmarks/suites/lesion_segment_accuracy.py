"""How close each segmentation method comes to experts' masks, and Zhou's clustering experiment."""

import functools
import itertools

import numpy as np
from PIL import Image
from scipy import ndimage, stats
from skimage.filters import threshold_otsu

from benchmarks.harness import Table, data_folder
from gpuskin import ops
from gpuskin.backend import thread_map
from gpuskin.commands.lesion.segment import CHECK_BELOW, DECODED_SIDE
from gpuskin.io.files import image_files
from gpuskin.io.naming import MASKS, Companions
from gpuskin.io.photos import read_mask, read_photo
from gpuskin.lesion import METHODS, Segmentation, prepare, score_mask, segment_lesion
from gpuskin.lesion.polar import CLUSTERS, RADIUS_WEIGHT, positions

ORDER = 60
LARGE_SHARE, EASY_JACCARD = 0.25, 0.8
# The polar method is slow, so it is run on one image in this many.
HAM_STEP, FULL_SIZE_STEP, RESIDUE_STEP = 12, 2, 5


def otsu(image):
    """The peer: Otsu's threshold on blurred blue, and the part with most weight near the centre."""
    blue = ndimage.gaussian_filter(image[..., 2].astype(float), image.shape[1] / 128)
    parts, count = ndimage.label(blue < threshold_otsu(blue))
    y, x = np.indices(blue.shape) / np.reshape(blue.shape, (2, 1, 1)) - 0.5
    weights = ndimage.sum_labels(np.exp(-25 * (y**2 + x**2)), parts, range(1, count + 1))
    return Segmentation(ndimage.binary_fill_holes(parts == 1 + weights.argmax()), np.nan)


def examples_in(folder):
    paths = image_files(folder / "images")
    masks = Companions(folder / "masks", {path.name: path for path in paths}, MASKS)
    return [(read_photo(path).pixels, read_mask(masks.of(path.name))) for path in paths]


def measured(method, examples):
    """Return ``(images, 4)``: Jaccard, Dice, border error and quality."""
    segment = otsu if method == "otsu" else functools.partial(segment_lesion, method=method)

    def measure(example):
        found = segment(example[0])
        scores = score_mask(found.mask, example[1])
        return scores.jaccard, scores.dice, scores.border_error, found.quality

    return np.array(thread_map(measure, examples))


def accuracy_row(images, method, table):
    jaccard, dice, border_error, _ = table.T
    return {
        "images": f"{images} ({len(table)})",
        "method": method,
        "mean Jaccard": jaccard.mean(),
        "mean Dice": dice.mean(),
        "median border error": np.median(border_error),
        f"under {CHECK_BELOW} %": 100 * (jaccard < CHECK_BELOW).mean(),
    }


def quality_row(images, method, table):
    jaccard, quality = table[:, 0], table[:, 3]
    least_sure = np.argsort(quality)[: len(table) // 5]
    return {
        "images": images,
        "method": method,
        "mean quality": quality.mean(),
        "mean Jaccard": jaccard.mean(),
        "mean difference": np.abs(quality - jaccard).mean(),
        "Spearman": stats.spearmanr(quality, jaccard).statistic,
        "Jaccard of the least sure fifth": jaccard[least_sure].mean(),
    }


def vignetted(example):
    """Darken the corners as a dermoscope's tube does."""
    image, truth = example
    y, x = np.indices(truth.shape) - np.reshape(truth.shape, (2, 1, 1)) / 2
    light = np.clip((0.53 - np.hypot(y, x) / truth.shape[1]) / 0.05, 0.03, 1)
    return (image * light[..., None]).astype(np.uint8), truth & (light > 0.5)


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
    yield Table(
        "Lesion segmentation against experts' masks",
        "Nothing was fitted on these images. They had a part in one choice: two stricter"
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
        "The score was fitted on ISIC training images only.",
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
    labels, centres = ops.kmeans(np.hstack([lab, place]), CLUSTERS)
    return np.linalg.norm(lab - centres[labels, :3], axis=1).mean()


def residue_table(validation):
    weights, found = (RADIUS_WEIGHT, 100), []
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
        f"k-means++ with k={CLUSTERS} on L*a*b* and either the radius or both coordinates, on"
        f" {len(found)} ISIC validation images. The residue is the mean ΔE of a pixel from its"
        " cluster. The weight is the distance from centre to corner; the first is the method's.",
        rows,
    )


def run():
    if data_folder() is None:
        return
    validation = examples_in(data_folder() / "isic2017/validation")
    yield from accuracy_tables(validation)
    yield size_table()
    yield residue_table(validation)
