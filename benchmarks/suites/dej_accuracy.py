"""How close the method comes to the true junction, and whether it knows when there is none."""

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


def independent_stack(name):
    folder = data_folder() / "rcm" / name
    stack, truth = read_stack(folder / "stack.tif"), tifffile.imread(folder / "true-dej.tif")
    shifts = np.loadtxt(folder / "true-shifts.csv", delimiter=",", skiprows=1)[:, 1:]
    unknown = np.full_like(truth, np.nan)
    return SimulatedStack(
        stack.pixels, truth, unknown, shifts, stack.spacing.x, stack.spacing.z, unknown
    )


def truth_of(scan):
    return rcm.as_truth(scan.dej, scan.stack.shape, scan.pixel_size, scan.z_step)


def coverage(scan, top, bottom):
    """Return the coverage on the slices between two depths, or NaN if they are too few."""
    part = scan.stack[int(np.ceil(max(top, 0) / scan.z_step)) : int(bottom / scan.z_step) + 1]
    return rcm.locate_dej(part, scan.pixel_size, scan.z_step).coverage if len(part) > 3 else np.nan


def score(scan):
    result = rcm.locate_dej(scan.stack, scan.pixel_size, scan.z_step)
    scores = rcm.evaluate_dej(result, truth_of(scan), len(scan.stack), scan.z_step)
    true = rcm.surface_measures(scan.dej, scan.pixel_size, scan.surface)
    error = np.abs(result.dej - scan.dej)
    both = np.isfinite(error)
    return {
        "skin": result.skin,
        "error": scores["mean_error_um"] or np.inf,
        "flat": np.nanmean(np.abs(scan.dej - np.nanmedian(scan.dej))),
        "answered": 100 * scores["answered"],
        "misclassified": 100 * (scores["misclassified"] or 0),
        "confidence": result.confidence[both].mean(),
        "within": np.mean(error[both] < 4),
        "in zone": np.mean(((result.epidermis <= scan.dej) & (scan.dej <= result.dermis))[both]),
        "measures": {
            name: found - true[name]
            for name, found in result.measures.items()
            if None not in (found, true[name])
        },
        "ends above the junction": coverage(scan, 0, np.nanmin(scan.dej) - 3),
        "starts below the junction": coverage(scan, np.nanmax(scan.dej) + 3, 1e6),
    }


def accuracy_row(name, scores):
    def column(key):
        return [one[key] for one in scores]

    skins = column("skin")
    return {
        "stacks": name,
        "mean error µm": np.mean(column("error")),
        "worst stack µm": max(column("error")),
        "best flat plane µm": np.mean(column("flat")),
        "least answered %": min(column("answered")),
        "most misclassified %": max(column("misclassified")),
        "skin found": ", ".join(f"{skins.count(skin)} {skin}" for skin in sorted(set(skins))),
    }


def not_skin():
    yield "white noise", np.random.default_rng(0).integers(0, 256, (40, 600, 600), np.uint8), 0.5
    if folder := data_folder():
        nuclei = read_stack(folder / "rcm/real-confocal-nuclei.tif").pixels
        yield "a real confocal stack of nuclei", nuclei, 1.0
        real = np.asarray(Image.open(folder / "rcm/real-slice.png"))
        yield "one real RCM slice, repeated", np.stack([real] * 20), 0.5


def no_junction_rows(scores):
    for case in ("ends above the junction", "starts below the junction"):
        shares = 100 * np.array([one[case] for one in scores if np.isfinite(one[case])])
        yield {
            "stack": case,
            "count": len(shares),
            "with any surface": int(np.count_nonzero(shares)),
            "most coverage %": shares.max(),
        }
    for name, stack, pixel_size in not_skin():
        share = 100 * rcm.locate_dej(stack, pixel_size, 1.5).coverage
        yield {
            "stack": name,
            "count": 1,
            "with any surface": int(share > 0),
            "most coverage %": share,
        }


def measure_rows(scores):
    for name in ("dej_mean_um", "relief_um", "undulation", "epidermal_thickness_um"):
        errors = np.array([one["measures"][name] for one in scores if name in one["measures"]])
        yield {
            "measure": f"`{name}`",
            "stacks": len(errors),
            "bias": errors.mean(),
            "SD": errors.std(),
        }


def training_row(name, scans):
    examples = [
        rcm.prepare_example(scan.stack, truth_of(scan), scan.pixel_size, scan.z_step)
        for scan in scans
    ]
    training = rcm.train_model(examples)
    errors = training.untrained[:, 0].mean(), training.left_out[:, 0].mean()
    return {"stacks": name, "untrained µm": errors[0], "trained, left out µm": errors[1]}


def run():
    sweep = {seed: score(dej_sweep.draw(seed)) for seed in dej_sweep.SCORED_SEEDS}
    outside = {name: score(independent_stack(name)) for name in INDEPENDENT if data_folder()}
    rows = [accuracy_row(f"sweep, all {len(sweep)}", list(sweep.values()))]
    for pigment in dej_sweep.PIGMENTS:
        group = [one for seed, one in sweep.items() if dej_sweep.pigment_of(seed) == pigment]
        rows.append(accuracy_row(f"sweep, {pigment}", group))
    if outside:
        rows.append(accuracy_row("independent, all 4", list(outside.values())))
        rows += [accuracy_row(f"independent, `{name}`", [one]) for name, one in outside.items()]
    scores = [*sweep.values(), *outside.values()]
    belief, within, zone = (
        np.mean([one[key] for one in scores]) for key in ("confidence", "within", "in zone")
    )
    yield Table(
        "The junction, with no training",
        f"""All stacks are simulated, and 300 µm wide. The sweep is gpuskin's own simulator, on
        seeds that played no part in developing the method: {dej_sweep.RANGES}. The four
        independent stacks come from another simulator, and were looked at during development.
        Misclassified voxels lie on the wrong side of the junction. Over all of them, mean
        confidence is {belief:.2f} where {within:.0%} of the surface is truly within 4 µm, and
        the transition zone holds {zone:.0%} of the true junction.""",
        rows,
    )
    yield Table(
        "Stacks with no junction",
        "The same stacks, cut off 3 µm short of the junction; then what is not a skin stack.",
        list(no_junction_rows(scores)),
    )
    yield Table(
        "Published measures",
        """Found less true, over the same stacks. Smoothing rounds the papillae, so relief and
        undulation read low.""",
        list(measure_rows(scores)),
    )
    groups = {"8 fair, of the sweep": map(dej_sweep.draw, range(1002, 1026, 3))}
    if outside:
        groups["the 4 independent"] = map(independent_stack, INDEPENDENT)
    yield Table(
        "The junction, with training",
        "Mean error on each simulated stack, with a model trained on the others in its group.",
        [training_row(name, scans) for name, scans in groups.items()],
    )
