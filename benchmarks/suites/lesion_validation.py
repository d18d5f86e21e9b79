"""Whether intervals cover the truth, copies are recognised, and wrong masks are flagged."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from benchmarks import lesions
from benchmarks.harness import Table, data_folder
from benchmarks.phone_scenes import SCENES, from_afar
from gpuskin.io.photos import read_photo
from gpuskin.learn import scoring
from gpuskin.learn.examples import Examples
from gpuskin.learn.groups import joined
from gpuskin.learn.model import Recipe, fit
from gpuskin.learn.validation import Predictions, cross_validate
from gpuskin.lesion import columns, score_mask, segment_lesion
from gpuskin.lesion.measuring import measure_photo
from gpuskin.lesion.model import shipped_model

ORDER = 67
RUNS, PATIENTS, IMAGES, FRESH_PATIENTS = 200, 10, 8, 2000
# The features, the classes' gap in each in SDs between patients, and the positive patients in ten.
COHORTS = ((30, 0, 5), (30, 0.5, 5), (5, 1.2, 5), (10, 0.6, 3))
SD_WITHIN_PATIENT = 0.5
COVERED = ("auc", "sensitivity", "specificity", "balanced_accuracy")
COPIED_LESIONS, WRONG_BELOW = 100, 0.5
COPIES = {
    "mirrored": ImageOps.mirror,
    "turned by 90°": lambda image: image.rotate(90, expand=True),
    "turned by 20°": lambda image: image.rotate(20, Image.Resampling.BICUBIC),
    "flipped, and 128 px wide": lambda image: ImageOps.flip(image).resize((128, 96)),
    "600 px wide": lambda image: image.resize((600, 450)),
    "squeezed to 224×224": lambda image: image.resize((224, 224)),
}


def _cohort(random, patients, images, features, gap, positives):
    labels, groups = np.arange(patients) % 10 < positives, np.arange(patients).repeat(images)
    own = random.normal(size=(patients, features)) + gap * labels[:, None]
    values = random.normal(own[groups], SD_WITHIN_PATIENT)
    return Examples(values, labels[groups].astype(int), groups, 2)


def _predicted(model, examples):
    probabilities = model.probabilities(examples.values, model.features)
    return Predictions(examples.labels, examples.groups, model.decide(probabilities), probabilities)


def _coverage(cohort):
    random, names = np.random.default_rng(1), [f"f{index}" for index in range(cohort[0])]
    covered, aucs = {"train": [], "classify": []}, []
    for _ in range(RUNS):
        training, other = (_cohort(random, PATIENTS, IMAGES, *cohort) for _ in range(2))
        model, _ = fit(training, names, "ab", Recipe())
        fresh = _predicted(model, _cohort(random, FRESH_PATIENTS, 1, *cohort))
        specificity, sensitivity = np.diag(fresh.confusion()) / np.bincount(fresh.labels)
        truth = np.array([fresh.auc(), sensitivity, specificity, fresh.balanced_accuracy()])
        aucs.append(truth[0])
        scored = cross_validate(training, names, "ab", Recipe()), _predicted(model, other)
        for runs, found in zip(covered.values(), scored, strict=True):
            figures = scoring.scores(found, model, 1)
            low, high = np.transpose([figures[f"{name}_interval"] for name in COVERED])
            runs.append((low <= truth) & (truth <= high))
    described = {"features": cohort[0], "positive patients": cohort[2], "true AUC": np.mean(aucs)}
    return [
        {"command": command, **described}
        | dict(zip((f"{name} %" for name in COVERED), 100 * np.mean(runs, axis=0), strict=True))
        for command, runs in covered.items()
    ]


def _features(image):
    image.save(saved := io.BytesIO(), "JPEG", quality=90)
    return measure_photo(np.asarray(Image.open(saved))).features


def _copies():
    ham = lesions.ham10000()
    firsts = np.unique(ham.groups, return_index=True)[1][:COPIED_LESIONS]
    images = [Image.fromarray(read_photo(ham.images[row]).pixels) for row in firsts]
    originals, rows = [_features(image) for image in images], []
    for name, change in COPIES.items():
        both, names = originals + [_features(change(image)) for image in images], [*originals[0]]
        values = np.array([[row.get(column) for column in names] for row in both], float)
        first, second = joined(len(both), [columns.copies(values, names)]).reshape(2, -1)
        rows.append(
            {
                "copy": name,
                "found %": 100 * np.mean(first == second),
                "lesions wrongly joined": len(first) - len(set(first)),
            }
        )
    return Table(
        "Copies of a photograph",
        f"""{len(images)} lesions of HAM10000, each with one copy, saved as JPEG of quality 90 and
        segmented anew. The limit was chosen on ISIC's training images.""",
        rows,
    )


def _wrong_objects():
    random, rows = np.random.default_rng(1), []
    pairs = [
        (read_photo(p).pixels, lesions.given_mask(p)) for p in lesions.isic("validation").images
    ]
    pairs = [(image, mask) for image, mask in pairs if 0.02 < mask.mean() < 0.3]
    without_signs = replace(shipped_model(), limits={})
    for name, scene in SCENES.items():
        counts = np.zeros(4, int)
        for pair in pairs:
            image, truth = from_afar(random, *pair)
            image = np.uint8(scene(random, image, truth).clip(0, 255))
            found = segment_lesion(image)
            wrong = score_mask(found.mask, truth).jaccard < WRONG_BELOW
            by_score = segment_lesion(image, model=without_signs) if wrong else found
            passed = not found.doubtful
            counts += wrong, wrong and not by_score.doubtful, wrong and passed, passed
        titles = "wrong", "wrong, passed by the score alone", "wrong and passed", "passed"
        rows.append({"with": name} | dict(zip(titles, counts.tolist(), strict=True)))
    return Table(
        "Masks of the wrong object",
        f"""{len(pairs)} of ISIC 2017's validation lesions, set small and faint in simulated skin. A
        wrong mask has a Jaccard index under {WRONG_BELOW}, and one that passed is not `to_check`.
        The signs were designed on scenes of the same kinds, made from training images.""",
        rows,
    )


def run():
    yield Table(
        "How often the 95% intervals cover the truth",
        f"""{RUNS} simulated studies of {PATIENTS} patients with {IMAGES} images each. The truth is
        the final model's score on {FRESH_PATIENTS:,} other patients. `train` is its
        cross-validation, and `classify` its test on {PATIENTS} other patients.""",
        [row for cohort in COHORTS for row in _coverage(cohort)],
    )
    if data_folder() is not None:
        yield _copies()
        yield _wrong_objects()
