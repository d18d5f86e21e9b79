"""The dermoscopy sets, measured as the commands measure them, for the suites that classify."""

import csv
import functools
import io
import multiprocessing
import os
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image

import gpuskin
from benchmarks.harness import data_folder
from gpuskin.backend import thread_count
from gpuskin.commands.lesion.segment import DECODED_SIDE
from gpuskin.io.photos import read_mask, read_photo
from gpuskin.learn.model import Recipe
from gpuskin.learn.validation import make_examples
from gpuskin.lesion import columns, embedding_features, lesion_features, segment_lesion
from gpuskin.lesion.features.view import NothingToMeasure

MELANOMA, KERATOSIS = "melanoma", "seborrheic_keratosis"
network = functools.cache(gpuskin.load_network)


def is_unseen(name):
    """Tell whether an image or lesion is of the half that guided no choice."""
    return zlib.crc32(name.encode()) % 2 == 1


@dataclass
class Collection:
    images: tuple
    labels: np.ndarray
    groups: np.ndarray

    @classmethod
    def read(cls, table, folder, target, group, split=None):
        with table.open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row.get("split") == split]
        images = tuple(folder / "images" / f"{row['image_id']}.jpg" for row in rows)
        return cls(images, *(np.array([row[name] for row in rows]) for name in (target, group)))

    @property
    def unseen(self):
        return np.array([is_unseen(group) for group in self.groups])


def isic(split="train"):
    folder = data_folder() / "isic2017"
    return Collection.read(folder / "labels.csv", folder / split, "diagnosis", "image_id", split)


def ham10000():
    folder = data_folder() / "ham10000"
    return Collection.read(folder / "labels.csv", folder, "dx", "lesion_id")


@dataclass(frozen=True)
class Change:
    """What is done to a photograph before it is measured."""

    gains: tuple = (1, 1, 1)
    grey: bool = False
    degrees: int = 0
    width: int | None = None
    jpeg: int | None = None

    def of(self, pixels):
        image = Image.fromarray(np.uint8((pixels * self.gains).round().clip(0, 255)))
        image = image.convert("L" if self.grey else "RGB")
        image = image.rotate(self.degrees, Image.Resampling.BICUBIC, expand=self.degrees % 90 == 0)
        if self.width:
            image = image.resize((self.width, self.width * 3 // 4), Image.Resampling.BICUBIC)
        if self.jpeg:
            image.save(saved := io.BytesIO(), "JPEG", quality=self.jpeg)
            image = Image.open(saved)
        return np.asarray(image)


@dataclass
class Features:
    values: np.ndarray
    names: list

    def __getitem__(self, rows):
        return Features(self.values[rows], self.names)

    def only(self, names):
        place = {name: index for index, name in enumerate(self.names)}
        return self.values[:, [place[name] for name in names]]

    @property
    def has_lesion(self):
        return self.only([columns.MASK_QUALITY])[:, 0] > 0

    def for_training(self, labels, groups, method="kernel", embeddings=False, seed=0):
        """Return the first arguments of `fit` and of `cross_validate`."""
        names = [self.names[column] for column in columns.predictors(self.values, self.names)]
        embedded = frozenset(filter(columns.EMBEDDING.fullmatch, names))
        names = [name for name in names if embeddings or name not in embedded]
        examples, classes = make_examples(self.only(names), labels, list(groups))
        return examples, names, classes, Recipe(method, seed=seed, embedded=embedded)


def given_mask(path):
    return read_mask(path.parent.parent / "masks" / f"{path.stem}_segmentation.png")


def _measure(path, own, embeddings, change):
    image, quality = change.of(read_photo(path, DECODED_SIDE).pixels), 1
    if own:
        segmented = segment_lesion(image)
        mask, quality = segmented.mask, segmented.quality
    else:
        mask = np.asarray(Image.fromarray(given_mask(path)).resize(image.shape[1::-1]))
    try:
        features = dict(lesion_features(image, mask).items())
    except NothingToMeasure:
        return {columns.OWN_MASK: own, columns.MASK_QUALITY: 0}
    if embeddings:
        features |= embedding_features(image, mask, network()).items()
    return features | {columns.OWN_MASK: own, columns.MASK_QUALITY: quality}


def _one_thread():
    os.environ |= {"GPUSKIN_THREADS": "1", "GPUSKIN_DEVICE": "cpu"}


@functools.cache
def measure(paths, own=True, embeddings=False, change=Change()):
    """Return the `Features` of the photographs at `paths`, with gpuskin's masks or the given."""
    work = functools.partial(_measure, own=own, embeddings=embeddings, change=change)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(thread_count(), context, _one_thread) as pool:
        rows = list(pool.map(work, paths, chunksize=16))
    names = list(max(rows, key=len))
    return Features(np.array([[row.get(name) for name in names] for row in rows], float), names)
