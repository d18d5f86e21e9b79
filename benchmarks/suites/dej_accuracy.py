"""How close the method comes to the true junction, and whether it knows when to doubt it."""

from collections import Counter
from dataclasses import replace

import numpy as np
import tifffile
from PIL import Image

from benchmarks import dej_sweep
from benchmarks.harness import Table, data_folder
from gpuskin import rcm
from gpuskin.io.stacks import read_stack
from gpuskin.simulate import SimulatedStack

ORDER = 20
INDEPENDENT = ("dark", "fair", "fair-2", "tanned-from-above")
SPECKLED = ("speckled", "speckled-domed", "speckled-papillae", "speckled-dark-tilted")
HARD = ("speckled-patchy", "speckled-fair-coarse")
MARKS, DEEPER_UM = 8, 6
FAULTS = ("ends above the junction", "starts below the junction", "bottom-up", "shuffled")


def independent_stack(name):
    folder = data_folder() / "rcm" / name
    stack, truth = read_stack(folder / "stack.tif"), tifffile.imread(folder / "true-dej.tif")
    shifts = np.loadtxt(folder / "true-shifts.csv", delimiter=",", skiprows=1)[:, 1:]
    unknown = np.full_like(truth, np.nan)
    spacing = stack.pixel_size, stack.z_step
    return SimulatedStack(stack.pixels, truth, unknown, shifts, *spacing, unknown)


def with_tilt(seed):
    return dej_sweep.tilted(*dej_sweep.clean_settings(seed), 7)


def with_power_steps(seed):
    skin, microscope = dej_sweep.clean_settings(seed)
    return skin, replace(microscope, power_steps=0.45)


def clicks(scan, deeper):
    """Return marks at random places on the true junction, each on its nearest slice."""
    slices = np.rint((scan.dej + deeper) / scan.z_step)
    places = np.argwhere((slices >= 0) & (slices < len(scan.stack)))
    places = places[np.random.default_rng(0).choice(len(places), MARKS, replace=False)]
    slices = slices[tuple(places.T)].astype(int)
    raw = np.clip(places + scan.shifts[slices], 0, np.subtract(scan.dej.shape, 1))
    return np.column_stack([slices, raw])


def faulty_stacks(scan):
    above = max(int((np.nanmin(scan.dej) - 3) / scan.z_step) + 1, 0)
    below = int(np.ceil((np.nanmax(scan.dej) + 3) / scan.z_step))
    shuffled = np.random.default_rng(0).permutation(scan.stack)
    stacks = scan.stack[:above], scan.stack[below:], scan.stack[::-1], shuffled
    return {fault: stack for fault, stack in zip(FAULTS, stacks, strict=True) if len(stack) > 3}


def live_scores(scan, result):
    """Return how far down live mode says stop, and how its estimates agree with the `result`."""
    estimates = list(map(rcm.LiveDEJ(scan.pixel_size, scan.z_step).push, scan.stack))
    depth = next((one.depth_um for one in estimates if one.deep_enough), np.nan)
    depths = result.dej[np.isfinite(result.dej)]
    shares = [
        (np.mean(depths < one.depth_um), one.dermis_fraction) for one in estimates if depths.size
    ]
    misses = [abs(live - final) for final, live in shares if 0.05 < final < 0.95]
    return {
        "stop": depth - np.nanpercentile(scan.dej, 95),
        "fraction": np.mean(misses) if misses else np.nan,
        "same quality": estimates[-1].quality == result.quality,
    }


def score(scan, thorough=True):
    spacing = scan.pixel_size, scan.z_step
    prepared = rcm.prepare_stack(scan.stack, *spacing)
    result = prepared.locate()
    error, answered = np.abs(result.dej - scan.dej), np.isfinite(result.dej)
    both, true = np.isfinite(error), np.isfinite(scan.dej)
    scores = {
        "skin": result.skin,
        "quality": result.quality,
        "error": error[both].mean() if both.any() else np.nan,
        "far": 100 * np.mean(error[both] > 10) if both.any() else np.nan,
        "flat": np.nanmean(np.abs(scan.dej - np.nanmedian(scan.dej))),
        "answered": 100 * answered[true].mean(),
        "hidden": (answered[~true].sum(), (~true).sum()),
        "confidence": result.confidence[both].mean() if both.any() else np.nan,
        "within": np.mean(error[both] < 4) if both.any() else np.nan,
        "marked": np.nanmean(np.abs(prepared.locate(clicks(scan, 0)).dej - scan.dej)),
        "followed": np.nanmean(prepared.locate(clicks(scan, DEEPER_UM)).dej - scan.dej),
    }
    if thorough:
        scores |= live_scores(scan, result)
        for fault, stack in faulty_stacks(scan).items():
            scores[fault] = 100 * rcm.locate_dej(stack, *spacing).coverage
    return scores


def column(scores, key):
    return np.array([one[key] for one in scores if key in one])


def counted(words):
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def accuracy_row(name, scores):
    errors, answered = column(scores, "error"), column(scores, "answered")
    return {
        "stacks": name,
        "mean error µm": np.nanmean(errors),
        "worst stack µm": np.nanmax(errors),
        "most off by 10 µm, %": np.nanmax(column(scores, "far")),
        "best flat plane µm": column(scores, "flat").mean(),
        "least answered %": answered.min(),
        "under 75% answered": int((answered < 75).sum()),
        "quality": counted(column(scores, "quality")),
    }


def trust_row(name, scores):
    good = column(scores, "error")[column(scores, "quality") == "good"]
    confidence, within = column(scores, "confidence"), column(scores, "within")
    answered, hidden = column(scores, "hidden").sum(axis=0)
    return {
        "stacks": name,
        "worst `good` µm": good.max() if good.size else None,
        "mean confidence": np.nanmean(confidence),
        "truly within 4 µm": np.nanmean(within),
        "largest gap in a stack": np.nanmax(np.abs(confidence - within)),
        "hidden area answered %": 100 * answered / hidden if hidden else None,
    }


def marks_row(name, scores):
    return {
        "stacks": name,
        "mean error µm": column(scores, "marked").mean(),
        "worst stack µm": column(scores, "marked").max(),
        "follows by µm": column(scores, "followed").mean(),
    }


def stopping_row(name, scores):
    margins = column(scores, "stop")
    return {
        "stacks": name,
        "tried": len(margins),
        "never said stop": int(np.isnan(margins).sum()),
        "least µm": np.nanmin(margins),
        "median µm": np.nanmedian(margins),
        "most µm": np.nanmax(margins),
        "`dermis_fraction` off by": np.nanmean(column(scores, "fraction")),
        "same `quality`": int(column(scores, "same quality").sum()),
    }


def not_skin():
    yield "white noise", np.random.default_rng(0).integers(0, 256, (40, 600, 600), np.uint8), 0.5
    if folder := data_folder():
        nuclei = read_stack(folder / "rcm/real-confocal-nuclei.tif").pixels
        yield "a real confocal stack of nuclei", nuclei, 1.0
        real = np.asarray(Image.open(folder / "rcm/real-slice.png"))
        yield "one real RCM slice, repeated", np.stack([real] * 20), 0.5


def no_junction_rows(scores):
    shares = {fault: column(scores, fault) for fault in FAULTS}
    for name, stack, pixel_size in not_skin():
        shares[name] = np.array([100 * rcm.locate_dej(stack, pixel_size, 1.5).coverage])
    for name, values in shares.items():
        yield {
            "stack": name,
            "count": len(values),
            "with any surface": int(np.count_nonzero(values)),
            "most coverage %": values.max(),
        }


def training_row(name, scans):
    examples = []
    for scan in scans:
        spacing = scan.pixel_size, scan.z_step
        truth = rcm.as_truth(scan.dej, scan.stack.shape, *spacing)
        examples.append(rcm.prepare_example(scan.stack, truth, *spacing))
    training = rcm.train_model(examples)
    errors = training.untrained[:, 0].mean(), training.left_out[:, 0].mean()
    return {"stacks": name, "untrained µm": errors[0], "trained, left out µm": errors[1]}


def run():
    seeds = dej_sweep.SCORED_SEEDS
    sweeps = {
        "varied": (dej_sweep.varied_settings, seeds, 18),
        "clean": (dej_sweep.clean_settings, seeds[:24], 9),
        "clean, tilted by 7°": (with_tilt, seeds[24:], 0),
        "clean, with ±45% power": (with_power_steps, seeds[24:], 0),
    }
    groups = {
        f"{len(chosen)} {name}": [
            score(dej_sweep.draw(seed, settings), index < thorough)
            for index, seed in enumerate(chosen)
        ]
        for name, (settings, chosen, thorough) in sweeps.items()
    }
    types = zip(map(dej_sweep.pigment_of, seeds), column(groups["24 clean"], "skin"), strict=False)
    right = [true == found for true, found in types if true != "tanned"]
    outside = {"speckled": SPECKLED, "clean": INDEPENDENT} if data_folder() else {}
    for kind, names in outside.items():
        groups[f"4 independent, {kind}"] = [score(independent_stack(name)) for name in names]

    yield Table(
        "The junction, with no training",
        f"""All stacks are simulated. The sweeps are gpuskin's own simulator, on seeds that played
        no part in developing the method. Clean stacks are 300 µm wide: {dej_sweep.RANGES}. Varied
        stacks are 350 µm wide, and also draw each of these by itself: {dej_sweep.VARIED_RANGES}.
        The independent stacks come from another simulator, and were looked at during development.
        Errors are over the stacks that got a surface. The skin type was right in {sum(right)} of
        the {len(right)} clean stacks that are clearly dark or fair.""",
        [accuracy_row(*group) for group in groups.items()],
    )
    yield Table(
        "Quality and confidence",
        """The same stacks. Hidden is where the simulator has no junction: in wrinkles and
        follicles, and under hairs and bubbles. It includes the parts of wrinkles above the first
        slice, which the method cannot see.""",
        [trust_row(*group) for group in groups.items()],
    )
    yield Table(
        "The junction, with marks",
        f"""The same stacks, with {MARKS} marks at random places, each on the slice nearest the
        truth. The last column is the surface's mean offset when they are {DEEPER_UM} µm deeper.""",
        [marks_row(*group) for group in groups.items()],
    )
    yield Table(
        "Stacks with no junction",
        """The first 18 varied and 9 clean stacks and the independent ones, cut off 3 µm short of
        the junction or reordered; then what is not a skin stack.""",
        list(no_junction_rows([one for scores in groups.values() for one in scores])),
    )
    yield Table(
        "When to stop",
        """How far below the simulated junction's 95th percentile live mode's `deep_enough` comes.
        Its `dermis_fraction` is compared with the final map's while that is between 0.05 and 0.95,
        and its last `quality` with the final one.""",
        [stopping_row(*group) for group in groups.items() if len(column(group[1], "stop"))],
    )
    if outside:
        yield Table(
            "The junction, with training",
            "Mean error on each simulated stack, with a model trained on the others in its group.",
            [
                training_row(f"4 independent, {kind}", map(independent_stack, names))
                for kind, names in outside.items()
            ],
        )
