"""How well lesions are classified, and whether the validation can be fooled."""

import csv
import io
import multiprocessing
import os
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image

from benchmarks.harness import Table, data_folder, devices, warm_seconds
from gpuskin.backend import thread_count
from gpuskin.commands.lesion.segment import DECODED_SIDE
from gpuskin.errors import InputError
from gpuskin.io.photos import read_mask, read_photo
from gpuskin.learn import metrics
from gpuskin.learn.examples import Examples
from gpuskin.learn.model import METHODS, Recipe
from gpuskin.learn.rules import try_rule
from gpuskin.learn.validation import cross_validate, make_examples
from gpuskin.lesion import segment_lesion
from gpuskin.lesion.clusters import SWEEP, Reading, blue_clusters
from gpuskin.lesion.features import feature_names, lesion_features

ORDER = 65
MELANOMA, KERATOSIS = "melanoma", "seborrheic_keratosis"
CONTROL_IMAGES, SHUFFLES, CLUSTERED_A_CLASS, SEEDS = 500, 3, 100, 6
RESOLUTIONS = {"768 px": (768, None), "128 px": (128, None), "200 px, as JPEG": (200, 90)}
READINGS = [
    Reading(1, 64),
    Reading(0.5, 64),
    Reading(0.25, 48),
    Reading(0.5, 32),
    Reading(0.67, 128),
    Reading(0.5, 64, "columns"),
    Reading(0.5, 16, "pixels"),
]


@dataclass
class Collection:
    images: list
    labels: np.ndarray
    groups: np.ndarray

    @classmethod
    def read(cls, table, folder, target, group):
        with table.open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row.get("split", "train") == "train"]
        images = [folder / "images" / f"{row['image_id']}.jpg" for row in rows]
        return cls(images, *(np.array([row[name] for row in rows]) for name in (target, group)))

    @property
    def unseen(self):
        """The half that the features and the methods were not designed on."""
        return np.array([zlib.crc32(group.encode()) % 2 == 1 for group in self.groups])


def _one_thread():
    os.environ |= {"GPUSKIN_THREADS": "1", "GPUSKIN_DEVICE": "cpu"}


def _with_mask(path):
    mask = read_mask(path.parent.parent / "masks" / f"{path.stem}_segmentation.png")
    return read_photo(path, DECODED_SIDE).pixels, mask


def _measure(path):
    """Return the features with the given mask and with our own, which are NaN if it is empty."""
    image, mask = _with_mask(path)
    given = lesion_features(image, mask).values
    try:
        return given, lesion_features(image, segment_lesion(image).mask).values
    except InputError:
        return given, given * np.nan


def _measure_resized(path, width, quality):
    image, mask = map(Image.fromarray, _with_mask(path))
    size = (width, width * 3 // 4)
    image, saved = image.resize(size, Image.Resampling.BICUBIC), io.BytesIO()
    if quality:
        image.save(saved, "JPEG", quality=quality)
        image = Image.open(saved)
    return lesion_features(np.asarray(image), np.asarray(mask.resize(size))).values


def _score(values, labels, groups, method, unseen=None, seed=0):
    """Return the figures of a cross-validation, and those of the rows `unseen` in it."""
    kept = np.isfinite(values).all(axis=1)
    examples, classes = make_examples(values[kept], labels[kept], groups[kept].tolist())
    found = cross_validate(examples, feature_names(), classes, Recipe(method, seed=seed))
    return [
        {
            "auc": found.auc(weights),
            "accuracy": found.balanced_accuracy(weights),
            **{name: one.auc(weights) for name, one in zip(classes, found.rankings, strict=True)},
        }
        for weights in (None, None if unseen is None else unseen[kept])
    ]


def _accuracy(pool, isic, ham, features):
    def submit(name, collection, side, method, labels=None, seed=0):
        labels = collection.labels if labels is None else labels
        arguments = features[name][:, side], labels, collection.groups, method, collection.unseen
        return pool.submit(_score, *arguments, seed)

    runs = {
        (masks, method): [submit("isic", isic, side, method), submit("ham", ham, side, method)]
        for side, masks in enumerate(("given", "gpuskin's"))
        for method in METHODS
    }
    alone = submit("isic", isic, 0, "kernel", isic.labels == MELANOMA)
    repeats = [submit("ham", ham, 0, "kernel", seed=seed) for seed in range(SEEDS)]

    def rows(part):
        for (masks, method), tasks in runs.items():
            three, five = (task.result()[part] for task in tasks)
            yield {
                "method": method,
                "masks": masks,
                "ISIC melanoma AUC": three[MELANOMA],
                "ISIC keratosis AUC": three[KERATOSIS],
                "HAM10000 balanced accuracy": five["accuracy"],
                "HAM10000 AUC": five["auc"],
            }
        name, auc = "kernel, melanoma against the rest", alone.result()[part]["auc"]
        yield {"method": name, "masks": "given", "ISIC melanoma AUC": auc}
        name = f"kernel, mean of {SEEDS} draws of the folds"
        mean = np.mean([task.result()[part]["accuracy"] for task in repeats])
        yield {"method": name, "masks": "given", "HAM10000 balanced accuracy": mean}

    lost = [np.isnan(values[:, 1, 0]).sum() for values in features.values()]
    yield Table(
        "Classification",
        f"""Five-fold cross-validation: {len(isic.images):,} ISIC 2017 training images in three
        classes, and {len(ham.images)} of HAM10000 in five, grouped by lesion. gpuskin's segmenter
        was fitted on those ISIC images' masks. It found no lesion in {lost[0]} and {lost[1]}
        images, which its rows leave out.""",
        list(rows(0)),
    )
    yield Table(
        "The half that nothing was designed on",
        "The same predictions, scored only on the images that did not guide the design.",
        list(rows(1)),
    )


def _controls(pool, isic, given):
    random = np.random.default_rng(0)
    rows = random.permutation(np.flatnonzero(isic.unseen))[:CONTROL_IMAGES]
    groups, half = isic.groups[rows], len(rows) // 2
    cases = {
        "labels shuffled": [
            (given[rows], random.permutation(isic.labels[rows] == MELANOMA))
            for _ in range(SHUFFLES)
        ]
    }
    cases["256 px against 256 px"] = [(given[rows], np.arange(len(rows)) < half)]
    for name, (width, quality) in RESOLUTIONS.items():
        paths = [isic.images[row] for row in rows[half:]]
        other = pool.map(_measure_resized, paths, [width] * half, [quality] * half, chunksize=16)
        values = np.vstack([given[rows[:half]], *other])
        cases[f"256 px against {name}"] = [(values, np.arange(len(rows)) < half)]
    runs = {
        method: {
            name: [pool.submit(_score, *trial, groups, method) for trial in trials]
            for name, trials in cases.items()
        }
        for method in METHODS
    }
    return Table(
        "Controls",
        f"""AUC where there is nothing to learn, on {len(rows)} ISIC images: the mean of {SHUFFLES}
        shuffles, and a random half at each width. Chance is 0.5, give or take 0.07.""",
        [
            {"method": method}
            | {
                name: np.mean([one.result()[0]["auc"] for one in tasks])
                for name, tasks in by.items()
            }
            for method, by in runs.items()
        ],
    )


def _try_reading(paths, labels, reading):
    found = [blue_clusters(read_photo(path).pixels, 10, reading, SWEEP) for path in paths]
    calls = np.array([one.sweep for one in found]) > 0
    trial = try_rule(Examples(calls, labels, np.arange(len(labels)), 2))
    blue_sd = np.array([one.channel_sds[2] for one in found])
    return {
        "points": reading.points,
        "crop": reading.crop,
        "matrix": reading.matrix,
        "melanomas with clusters at 10, %": 100 * calls[labels == 1, SWEEP.index(10)].mean(),
        "naevi with clusters at 10, %": 100 * calls[labels == 0, SWEEP.index(10)].mean(),
        "size chosen": SWEEP[trial.chosen],
        "balanced accuracy": trial.scoring[trial.chosen],
        "95% interval": "{:.2f} to {:.2f}".format(*trial.interval),
        "blue SD's AUC": metrics.Ranking(blue_sd, labels == 1).auc(),
    }


def _clusters(pool, isic):
    order = np.random.default_rng(0).permutation(len(isic.images))
    rows = [order[isic.labels[order] == name][:CLUSTERED_A_CLASS] for name in ("nevus", MELANOMA)]
    paths = [isic.images[row] for row in np.concatenate(rows)]
    labels = np.repeat([0, 1], CLUSTERED_A_CLASS)
    tasks = [pool.submit(_try_reading, paths, labels, reading) for reading in READINGS]
    return Table(
        "The blue-channel rule",
        f"""Whether clusters tell {CLUSTERED_A_CLASS} ISIC melanomas from as many naevi, under each
        reading of the paper, which reports 0.85. The minimum cluster size is chosen on one half,
        and scored on the other.""",
        [task.result() for task in tasks],
    )


def _speed(isic):
    full_size = sorted((data_folder() / "isic-full-size" / "images").glob("*.jpg"))
    rows = []
    for name, paths in (("256×192", isic.images[::125]), ("full size", full_size[::8])):
        pairs = [_with_mask(path) for path in paths]
        for device in devices():

            def measure(pairs=pairs, device=device):
                return [lesion_features(image, mask, device=device) for image, mask in pairs]

            def segment(pairs=pairs, device=device):
                return [segment_lesion(one, device=device, shape=mask.shape) for one, mask in pairs]

            ours, peer = (1000 * warm_seconds(work, 3) / len(pairs) for work in (measure, segment))
            rows.append(
                {
                    "task": f"lesion features, {name}",
                    "device": device,
                    "ms": ours,
                    "peer": "its segmentation",
                    "peer ms": peer,
                    "ratio": peer / ours,
                }
            )
    return Table("Features beside segmentation", "Mean time for one decoded ISIC image.", rows)


def run():
    if (data := data_folder()) is None:
        return
    isic = Collection.read(
        data / "isic2017" / "labels.csv", data / "isic2017" / "train", "diagnosis", "image_id"
    )
    ham = Collection.read(data / "ham10000" / "labels.csv", data / "ham10000", "dx", "lesion_id")
    yield _speed(isic)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(thread_count(), context, _one_thread) as pool:
        features = {
            name: np.array(list(pool.map(_measure, collection.images, chunksize=16)))
            for name, collection in (("isic", isic), ("ham", ham))
        }
        yield from _accuracy(pool, isic, ham, features)
        yield _controls(pool, isic, features["isic"][:, 0])
        yield _clusters(pool, isic)
