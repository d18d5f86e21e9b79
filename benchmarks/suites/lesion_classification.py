"""How well lesions are classified, and whether the validation can be fooled."""

from dataclasses import replace

import numpy as np

from benchmarks import lesions
from benchmarks.harness import Table, data_folder
from benchmarks.lesions import KERATOSIS, MELANOMA, Change, Features, measure
from gpuskin.io.photos import read_photo
from gpuskin.learn import metrics
from gpuskin.learn.examples import Examples
from gpuskin.learn.model import METHODS
from gpuskin.learn.rules import try_rule
from gpuskin.learn.validation import cross_validate
from gpuskin.lesion.clusters import SWEEP, Reading, blue_clusters

ORDER = 65
CONTROL_IMAGES, SHUFFLES, CLUSTERED_A_CLASS = 500, 3, 100
RESOLUTIONS = {
    "768 px": Change(width=768),
    "128 px": Change(width=128),
    "200 px, as JPEG": Change(width=200, jpeg=90),
}
# In SDs: how much older the simulated patients with a melanoma are.
AGE_GAP = 0.7
READINGS = [
    Reading(1, 64),
    Reading(0.5, 64),
    Reading(0.25, 48),
    Reading(0.5, 32),
    Reading(0.67, 128),
    Reading(0.5, 64, "columns"),
    Reading(0.5, 16, "pixels"),
]


def _scores(collection, features, method, embeddings=False):
    """Return the figures of a cross-validation: of all its rows, and of the unseen half."""
    kept = features.has_lesion
    arguments = features[kept].for_training(
        collection.labels[kept], collection.groups[kept], method, embeddings
    )
    found, classes = cross_validate(*arguments), arguments[2]
    return [
        {
            "auc": found.auc(weights),
            "accuracy": found.balanced_accuracy(weights),
            **{classes[label]: one.auc(weights) for label, one in found.rankings.items()},
        }
        for weights in (None, collection.unseen[kept])
    ]


def _accuracy(isic, ham):
    given = [measure(one.images, False, False) for one in (isic, ham)]
    own = [measure(isic.images, True, True), measure(ham.images, True, False)]
    runs = {
        (method, masks): (_scores(isic, three, method), _scores(ham, five, method))
        for masks, (three, five) in {"given": given, "gpuskin's": own}.items()
        for method in METHODS
    }
    embedded = _scores(isic, own[0], "kernel", embeddings=True)
    runs["kernel, with embeddings", "gpuskin's"] = embedded, ({}, {})

    def rows(part):
        return [
            {
                "method": method,
                "masks": masks,
                "ISIC melanoma AUC": three[part][MELANOMA],
                "ISIC keratosis AUC": three[part][KERATOSIS],
                "HAM10000 balanced accuracy": five[part].get("accuracy"),
                "HAM10000 AUC": five[part].get("auc"),
            }
            for (method, masks), (three, five) in runs.items()
        ]

    lost = [(~one.has_lesion).sum() for one in own]
    yield Table(
        "Classification",
        f"""Five-fold cross-validation: {len(isic.images):,} ISIC 2017 training images in three
        classes, and {len(ham.images)} of HAM10000 in five, grouped by lesion. gpuskin's segmenter
        was fitted on those ISIC images' masks. It found no lesion in {lost[0]} and {lost[1]}
        images, which its rows leave out. Embeddings are DINOv2-small's.""",
        rows(0),
    )
    yield Table(
        "The half that nothing was designed on",
        "The same predictions, scored only on the images that did not guide the design.",
        rows(1),
    )


def _auc(features, labels, method="kernel", embeddings=False, covariates=None):
    groups = range(len(labels))
    examples, names, classes, recipe = features.for_training(labels, groups, method, embeddings)
    if covariates:
        examples = replace(
            examples, values=np.column_stack([examples.values, *covariates.values()])
        )
        names, recipe = [*names, *covariates], replace(recipe, covariates=frozenset(covariates))
    return cross_validate(examples, names, classes, recipe).auc()


def _controls(isic):
    random = np.random.default_rng(0)
    rows = random.permutation(np.flatnonzero(isic.unseen))[:CONTROL_IMAGES]
    given, own = (measure(isic.images, ours, ours)[rows] for ours in (False, True))
    melanoma, first = isic.labels[rows] == MELANOMA, np.arange(len(rows)) < len(rows) // 2
    shuffles = [random.permutation(melanoma) for _ in range(SHUFFLES)]
    patients = {
        "age": AGE_GAP * melanoma + random.normal(size=len(rows)),
        "sex": random.integers(2, size=len(rows)),
    }
    halves = {"256 px": given}
    for name, change in RESOLUTIONS.items():
        other = measure(tuple(isic.images[row] for row in rows[~first]), False, False, change)
        halves[name] = Features(np.vstack([given.values[first], other.values]), given.names)
    yield Table(
        "Controls",
        f"""AUC where there is nothing to learn, on {len(rows)} ISIC images: the mean of {SHUFFLES}
        shuffles, and a random half at each width. Covariates are a simulated age and sex. Chance is
        0.5, give or take 0.07.""",
        [
            {
                "method": method,
                "labels shuffled": np.mean([_auc(given, one, method) for one in shuffles]),
                "shuffled, with embeddings and covariates": np.mean(
                    [_auc(own, one, method, True, patients) for one in shuffles]
                ),
            }
            | {f"256 px against {name}": _auc(one, first, method) for name, one in halves.items()}
            for method in METHODS
        ],
    )
    choices = {"none": (), "sex": ("sex",), "age": ("age",), "age and sex": ("age", "sex")}
    yield Table(
        "Simulated covariates",
        f"""Melanoma against the rest on the same images, by `kernel`. The simulated sex tells
        nothing. The simulated age is {AGE_GAP} SD higher with a melanoma, and by itself has an AUC
        of {metrics.Ranking(patients["age"], melanoma).auc():.2f}.""",
        [
            {
                "covariates": name,
                "AUC": _auc(own, melanoma, covariates={c: patients[c] for c in used}),
            }
            for name, used in choices.items()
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


def _clusters(isic):
    order = np.random.default_rng(0).permutation(len(isic.images))
    rows = [order[isic.labels[order] == name][:CLUSTERED_A_CLASS] for name in ("nevus", MELANOMA)]
    paths = [isic.images[row] for row in np.concatenate(rows)]
    labels = np.repeat([0, 1], CLUSTERED_A_CLASS)
    return Table(
        "The blue-channel rule",
        f"""Whether clusters tell {CLUSTERED_A_CLASS} ISIC melanomas from as many naevi, under each
        reading of the paper, which reports 0.85. The minimum cluster size is chosen on one half,
        and scored on the other.""",
        [_try_reading(paths, labels, reading) for reading in READINGS],
    )


def run():
    if data_folder() is None:
        return
    isic = lesions.isic()
    yield from _accuracy(isic, lesions.ham10000())
    yield from _controls(isic)
    yield _clusters(isic)
