"""Whether answers survive another camera and clinic, and are withheld where they should be."""

import itertools
from importlib import resources
from pathlib import Path

import matplotlib
import numpy as np
import skimage

from benchmarks import lesions
from benchmarks.harness import Table, data_folder
from benchmarks.lesions import KERATOSIS, MELANOMA, Change, measure
from gpuskin.learn import metrics
from gpuskin.learn.model import fit
from gpuskin.learn.validation import cross_validate
from gpuskin.lesion.screening import TrainingSet, answers

ORDER = 66
CHANGES = {
    "saved again": Change(jpeg=95),
    "grey": Change(grey=True, jpeg=95),
    "R, G, B × 0.60, 0.47, 0.37": Change(gains=(0.6, 0.47, 0.37), jpeg=95),
    "turned by 90°": Change(degrees=90, jpeg=95),
    "turned by 30°, corners black": Change(degrees=30, jpeg=95),
}
WITH_EMBEDDINGS = ("R, G, B × 0.60, 0.47, 0.37",)
# ISIC 2017's images under the first number are of its first collection, those over the second of
# its last.
EARLY, LATE = 1500, 11500
SMALL_STEP = 20
SAMPLES = (
    *("astronaut.png", "chelsea.png", "coffee.png", "color.png", "hubble_deep_field.jpg"),
    *("ihc.png", "logo.png", "motorcycle_left.png", "retina.jpg", "rocket.jpg"),
)
GREY_SAMPLES = ("brick", "camera", "cell", "coins", "grass", "gravel", "moon", "page", "text")


def _decisions(model, training, features):
    """Return the number of each row's class, or -1 where the answer is withheld."""
    found = answers(model, training, features.values, features.names)
    return np.array([-1 if one.reason else model.classes.index(one.prediction) for one in found])


def _changed_photographs(isic, features):
    training, rows = TrainingSet.of(features.values, features.names), []
    melanomas = np.flatnonzero((isic.labels == MELANOMA) & isic.unseen)
    paths = tuple(isic.images[row] for row in melanomas)
    for embeddings in (False, True):
        found = cross_validate(
            *features.for_training(isic.labels == MELANOMA, isic.groups, embeddings=embeddings)
        )
        before, folds = found.decisions[melanomas] == 1, found.folds[melanomas]
        for name in WITH_EMBEDDINGS if embeddings else CHANGES:
            changed = measure(paths, True, name in WITH_EMBEDDINGS, CHANGES[name])
            after = np.empty(len(paths), int)
            for fold, model in enumerate(found.models):
                own = changed[folds == fold]
                after[folds == fold] = _decisions(model, training, own)
            rows.append(
                {
                    "change": name,
                    "embeddings": "yes" if embeddings else "no",
                    "found before": int(before.sum()),
                    "found after": int((after == 1).sum()),
                    "turned benign %": 100 * (after[before] == 0).mean(),
                    "withheld %": 100 * (after[before] < 0).mean(),
                }
            )
    return Table(
        "The same melanomas, photographed otherwise",
        f"""The {len(paths)} melanomas in the half of ISIC 2017's training set that guided no
        choice, changed, saved as JPEG of quality 95 and segmented anew. Each is judged by the
        fold's model, melanoma against the rest, that never saw it. The shares are of those found
        before the change. A quarter turn or a mirror image without loss changes no probability at
        all.""",
        rows,
    )


def _fitted(collection, features, rows=slice(None), embeddings=False):
    labels, own = collection.labels[rows], features[rows]
    arguments = own.for_training(labels, collection.groups[rows], embeddings=embeddings)
    return fit(*arguments)[0], TrainingSet.of(own.values, own.names)


def _other_sets():
    isic, validation, ham = lesions.isic(), lesions.isic("validation"), lesions.ham10000()
    ours, held = (measure(one.images, True, True) for one in (isic, validation))
    theirs = measure(ham.images, True, False)
    numbers = np.array([int(name.rpartition("_")[2]) for name in isic.groups])
    samples = Path(skimage.__file__).parent / "data"
    others = [resources.files("sklearn.datasets.images") / f"{n}.jpg" for n in ("china", "flower")]
    others.append(Path(matplotlib.get_data_path()) / "sample_data/grace_hopper.jpg")
    sets = {
        "ISIC validation": held,
        "HAM10000": theirs,
        "early ISIC": ours[numbers < EARLY],
        "colour samples": measure(tuple(samples / name for name in SAMPLES), True, True),
        "grey samples": measure(tuple(samples / f"{n}.png" for n in GREY_SAMPLES), True, True),
        "other photographs": measure(tuple(others), True, True),
    }
    models = {
        "ISIC training": (_fitted(isic, ours), "early ISIC"),
        "100 of those": (_fitted(isic, ours, slice(None, None, SMALL_STEP)), "early ISIC"),
        "late ISIC": (_fitted(isic, ours, numbers > LATE), None),
        "HAM10000": (_fitted(ham, theirs, theirs.has_lesion), "HAM10000"),
    }
    rows = [
        {"trained on": trained}
        | {
            f"{name} ({len(one.values)})": None
            if name == overlapping
            else 100 * (_decisions(*model, one) >= 0).mean()
            for name, one in sets.items()
        }
        for trained, (model, overlapping) in models.items()
    ]
    yield Table(
        "Who gets an answer",
        """The percentage that gets a prediction, with gpuskin's masks. Early and late ISIC are the
        first and the last collection of its training set. The samples are scikit-image's, and show
        no lesion. The limits were chosen with them and these lesions in view; the other
        photographs, from scikit-learn and Matplotlib, had no part in that.""",
        rows,
    )
    rows, shared = [], np.isin(ham.labels, ("mel", "nv")) & ham.unseen
    embedded = measure(tuple(itertools.compress(ham.images, shared)), True, True)
    for embeddings in (False, True):
        model, training = _fitted(isic, ours, embeddings=embeddings)
        for name, features, truths, groups in (
            (
                "ISIC validation",
                held,
                {c: validation.labels == c for c in (MELANOMA, KERATOSIS)},
                validation.groups,
            ),
            (
                f"HAM10000, melanomas and naevi ({shared.sum()})",
                embedded,
                {MELANOMA: ham.labels[shared] == "mel"},
                ham.groups[shared],
            ),
        ):
            probabilities = model.probabilities(features.values, features.names)
            row, kept = (
                {"tested on": name, "embeddings": "yes" if embeddings else "no"},
                _decisions(model, training, features) >= 0,
            )
            for label, truth in truths.items():
                ranking = metrics.Ranking(
                    probabilities[kept, model.classes.index(label)], truth[kept]
                )
                low, high = metrics.auc_interval(ranking, truth[kept], groups[kept])
                row[f"{label.rpartition('_')[2]} AUC"] = (
                    f"{ranking.auc():.3f} ({low:.2f} to {high:.2f})"
                )
            rows.append(row)
    yield Table(
        "Validation on other sets",
        """Trained on all of ISIC 2017's training set in three classes, with gpuskin's masks
        throughout. Images without a prediction are left out, and intervals are 95%.""",
        rows,
    )


def run():
    if data_folder() is None:
        return
    isic = lesions.isic()
    yield _changed_photographs(isic, measure(isic.images, True, True))
    yield from _other_sets()
