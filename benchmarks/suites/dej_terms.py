"""What each term of the junction's fit earns: the same stacks, with each removed in turn."""

import contextlib
from dataclasses import replace
from unittest import mock

import numpy as np

from benchmarks import dej_sweep
from benchmarks.harness import Table
from gpuskin.backend import backend_for
from gpuskin.rcm.junction.fitter import JunctionFitter
from gpuskin.rcm.tissue.cues import FEATURES
from gpuskin.rcm.tissue.profiles import at_tile_centres, profile_stack
from gpuskin.simulate import simulate_stack

ORDER = 20.6
SEEDS = dej_sweep.SCORED_SEEDS
UNANSWERED_UM, HAZE = 6.0, 1.9
# The constants of gpuskin.rcm.junction that switch each term off.
TERMS = {
    "nothing": {},
    "the fall in the cells' texture": {"evidence.FALL_WEIGHT": 0},
    "the long window": {"evidence.LONG_SHARE": 0},
    "discounting the stack's top": {"evidence.TOP_TRUST": 1},
    "discounting a slow fade": {"evidence.FADING_FALL": np.inf},
    "no fine fibres above": {"evidence.FINE_ABOVE_WEIGHT": 0},
    "no coarse fibres above": {"evidence.COARSE_ABOVE_WEIGHT": 0},
    "coarse fibres below": {"evidence.COARSE_BELOW_WEIGHT": 0},
    "no cells below": {"evidence.CELLS_BELOW_WEIGHT": 0},
    "the cues under a honeycomb": {"evidence._honeycomb_evidence": lambda *_: 0},
    "room for an epidermis": {"evidence.TOO_SHALLOW_ODDS": 0},
    "the ceiling": {"ceiling.CUT_SHARE": 0},
    "the floor": {"ceiling.FLOOR_SHARE": np.inf},
    "haze": {"ceiling.HAZE_SHARE": 0},
    "the layer model": {"layer_model.INDEPENDENT_SHARE": 0},
    "the limit on a ridge's depth": {"fitter.TOO_DEEP_ODDS": 0},
    "the search above fading fibres": {"fitter.OTHER_EDGE_UM": 1e3},
    "the level at half contrast": {"level.LEAST_FALL": np.inf},
    "dropping jumps": {"uncertainty.JUMP_UM": np.inf},
}


def hard(kind, seed):
    return simulate_stack(*dej_sweep.hard_settings(kind, seed, field=350), seed)


def hazy(seed):
    skin, microscope = dej_sweep.varied_settings(seed, field=300)
    return skin, replace(microscope, haze=HAZE, size=300, pixel_size=1.0)


def measured(scan):
    """Return a stack's features, and its true junction on their tiles."""
    spacing = scan.pixel_size, scan.z_step
    profiles, _ = profile_stack(scan.stack, *spacing, backend_for("cpu"), FEATURES)
    return profiles, at_tile_centres(scan.dej, profiles.in_view.shape[1:], scan.pixel_size)


def mean_error(profiles, truth):
    tiles, _ = JunctionFitter(profiles).fit()
    return np.where(tiles.known, np.abs(tiles.depth - truth), UNANSWERED_UM)[
        np.isfinite(truth)
    ].mean()


def run():
    flat = [hard("flat", seed) for seed in SEEDS[:3]]
    kinds = {
        "clean": (dej_sweep.draw(seed) for seed in SEEDS[:24]),
        "varied": (dej_sweep.draw(seed, dej_sweep.varied_settings) for seed in SEEDS[:12]),
        "hazy": (dej_sweep.draw(seed, hazy) for seed in SEEDS[12:]),
        "patchy": (hard("flat, patchy", seed) for seed in SEEDS[:3]),
        "papillae": (
            hard(kind, seed) for kind in ("papillae", "deep ridges") for seed in SEEDS[:2]
        ),
        "fading": (dej_sweep.faded(scan, start, 25) for scan in flat for start in (25, 40)),
    }
    stacks = {kind: [measured(scan) for scan in scans] for kind, scans in kinds.items()}
    rows = []
    for term, constants in TERMS.items():
        with contextlib.ExitStack() as patches, backend_for("cpu").active():
            for name, value in constants.items():
                patches.enter_context(mock.patch(f"gpuskin.rcm.junction.{name}", value))
            errors = {kind: [mean_error(*one) for one in some] for kind, some in stacks.items()}
        rows.append({"without": term} | {kind: np.mean(some) for kind, some in errors.items()})
    counts = ", ".join(f"{len(some)} {kind}" for kind, some in stacks.items())
    yield Table(
        "What each term earns",
        f"""Mean error in µm on simulated stacks ({counts}), with each term of the fit removed in
        turn. A tile with no depth counts as {UNANSWERED_UM:g} µm off. The hazy stacks are varied
        ones with {HAZE:g} times the usual haze. The fading stacks turn into noise from
        25 or 40 µm under the junction.""",
        rows,
    )
