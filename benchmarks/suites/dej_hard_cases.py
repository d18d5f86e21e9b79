"""Whether noise, patches, pigment or the way a stack was taken can pass for a finding."""

from dataclasses import replace

import numpy as np

from benchmarks import dej_sweep
from benchmarks.harness import Table, data_folder
from benchmarks.suites.dej_accuracy import HARD, SPECKLED, counted, independent_stack
from gpuskin import rcm
from gpuskin.simulate import simulate_stack, simulate_twins

ORDER = 20.3
SEEDS = dej_sweep.SCORED_SEEDS[:5]
TWINS = ("papillae", "deep ridges")
THICKNESS, DENSITY = "epidermal_thickness_um", "papillae_per_mm2"
MARK_DEPTHS_UM, DISTANT_UM = (-15, 0, 15), 150


def moved_by_a_mark(prepared, scan, before):
    """Return the greatest % of the distant area whose shape one mark changes by over 2 µm."""
    shares = []
    places = np.argwhere(np.isfinite(before))
    for deeper, place in zip(
        MARK_DEPTHS_UM, places[len(places) // 7 :: len(places) // 3], strict=False
    ):
        index = np.clip(round((before[*place] + deeper) / scan.z_step), 0, len(scan.stack) - 1)
        raw = np.clip(place + scan.shifts[index], 0, len(before) - 1)
        distance = np.hypot(*(np.indices(before.shape) - place[:, None, None])) * scan.pixel_size
        change = (prepared.locate([(index, *raw)]).dej - before)[distance > DISTANT_UM]
        change = change[np.isfinite(change)]
        shares.append(100 * np.mean(np.abs(change - np.median(change)) > 2))
    return max(shares)


def score(scan):
    prepared = rcm.prepare_stack(scan.stack, scan.pixel_size, scan.z_step)
    result = prepared.locate()
    error = np.abs(result.dej - scan.dej)
    error = error[np.isfinite(error)]
    return {
        "quality": result.quality,
        "error": error.mean() if error.size else np.nan,
        "far": 100 * np.mean(error > 10) if error.size else np.nan,
        "answered": 100 * error.size / np.isfinite(scan.dej).sum(),
        "density": result.measures[DENSITY],
        "marked": moved_by_a_mark(prepared, scan, result.dej) if error.size else np.nan,
    }


def listed(values):
    return ", ".join("null" if value is None else f"{value:.0f}" for value in values)


def surface_row(name, scores):
    errors, far, answered, marked = (
        np.array([one[key] for one in scores]) for key in ("error", "far", "answered", "marked")
    )
    good = [one["far"] for one in scores if one["quality"] == "good"]
    return {
        "stacks": name,
        "mean error µm": np.nanmean(errors),
        "off by 10 µm, %": np.nanmean(far),
        "in the worst `good` stack": max(good, default=None),
        "least answered %": answered.min(),
        "moved by a mark, %": np.nanmax(marked),
        "quality": counted(one["quality"] for one in scores),
    }


def twin_rows():
    for kind in TWINS:
        for seed in SEEDS[:2]:
            skin, microscope = dej_sweep.hard_settings(kind, seed)
            slices = round(microscope.slices * microscope.z_step / 2.25)
            twins = simulate_twins(skin, replace(microscope, z_step=2.25, slices=slices), seed)
            row = {"skin": f"{kind}, seed {seed}"}
            for name, scan in twins.items():
                found = rcm.locate_dej(scan.stack, scan.pixel_size, scan.z_step).measures[THICKNESS]
                row[name] = found and round(found - scan.measures[THICKNESS], 1)
            yield row


def relief_rows(scans):
    for name, scan in scans.items():
        test = rcm.self_test(scan.stack, scan.pixel_size, scan.z_step)
        figures = {
            "recovered": [f"{one.recovered:.2f}" for one in test.recoveries],
            "off by 10 µm, %": [f"{100 * one.jumps:.1f}" for one in test.recoveries],
            "kept %": [f"{100 * one.kept:.0f}" for one in test.recoveries],
        }
        yield {"stack": name} | {key: ", ".join(values) for key, values in figures.items()}


def run():
    scores, truths = {}, {}
    for kind in dej_sweep.HARD_KINDS:
        scores[kind], truths[kind] = [], []
        for seed in SEEDS:
            scan = simulate_stack(*dej_sweep.hard_settings(kind, seed), seed)
            scores[kind].append(score(scan))
            truths[kind].append(scan.measures[DENSITY])
    outside = {name: independent_stack(name) for name in SPECKLED + HARD} if data_folder() else {}
    yield Table(
        "Hard cases",
        f"""{len(SEEDS)} simulated stacks of each kind, 400 µm wide, on seeds that played no part in
        development. They have {dej_sweep.HARD_RANGES}. Their step in texture is weaker than the
        real stack's. The last rows are from the independent simulator, and were looked at during
        development. Shares are of the answered area. The share that a mark moves is of the area
        over {DISTANT_UM} µm from it, by more than 2 µm besides any change of level; it is the
        greatest for marks on the surface and 15 µm to each side.""",
        [surface_row(*group) for group in scores.items()]
        + [surface_row(f"`{name}`", [score(outside[name])]) for name in HARD if outside],
    )
    yield Table(
        "Papillae in the hard cases",
        "Papillae a mm² in each of the same stacks. One papilla adds about 8.",
        [
            {
                "stacks": kind,
                "found": listed(one["density"] for one in scores[kind]),
                "true": listed(truths[kind]),
            }
            for kind in scores
        ],
    )
    yield Table(
        "Thickness of twins",
        """Found minus true epidermal thickness in µm, in simulated stacks that differ from the fair
        one in one thing: a melanin of 0.8, a step of 4.5 µm, a start at the surface's median depth,
        or two thirds of the width.""",
        list(twin_rows()),
    )
    if outside:
        yield Table(
            "Known relief",
            """`rcm selftest` on the independent simulator's speckled stacks. Each cell is for
            papillae 24 µm high, 12 µm high, and 24 µm high but narrow.""",
            list(relief_rows(outside)),
        )
