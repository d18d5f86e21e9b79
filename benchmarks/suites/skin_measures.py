"""How close each measure of a skin study comes to the simulator's truth."""

from dataclasses import replace

import numpy as np

from benchmarks import dej_sweep
from benchmarks.harness import Table
from gpuskin import rcm
from gpuskin.simulate import simulate_stack

ORDER = 22
# No seed from 5000 up played a part in developing the measures.
CLEAN_SEEDS, SPECKLED_SEEDS = range(6000, 6018), range(6100, 6112)
START_UM, TILT_DEG = -10.0, 7.0
# The bound that each measure should keep on clean stacks, and whether that is in % of the truth.
BOUNDS = {
    "epidermal_thickness_um": (2, False),
    "corneum_um": (3, False),
    "thickness_min_um": (3, False),
    "thickness_max_um": (3, False),
    "relief_um": (5, False),
    "tilt_deg": (1, False),
    "papillae_per_mm2": (25, True),
    "undulation": (20, True),
    "papilla_height_um": (None, False),
    "papilla_diameter_um": (None, False),
}


def from_above(seed, speckled):
    """Return a stack of the sweep that starts above the skin. Those of odd seeds are tilted."""
    skin, microscope = dej_sweep.clean_settings(seed)
    if speckled:
        skin, varied = dej_sweep.varied_settings(seed, field=300)
        deeper = round((skin.band + skin.dome) / microscope.z_step)
        microscope = replace(varied, start=microscope.start, slices=microscope.slices + deeper)
    higher = round((microscope.start - START_UM) / microscope.z_step)
    microscope = replace(microscope, start=START_UM, slices=microscope.slices + higher)
    return simulate_stack(*dej_sweep.tilted(skin, microscope, TILT_DEG * (seed % 2)), seed)


def errors_of(scan):
    """Return the found minus the true value of each measure that both give."""
    found = rcm.locate_dej(scan.stack, scan.pixel_size, scan.z_step).measures
    errors = {}
    for name, (_, relative) in BOUNDS.items():
        true = scan.measures[name]
        if found[name] is not None and true:
            scale = (true - (name == "undulation")) / 100 if relative else 1
            errors[name] = (found[name] - true) / scale
    return errors


def rows_for(stacks):
    for name, (bound, relative) in BOUNDS.items():
        errors = np.array([one[name] for one in stacks if name in one])
        yield {
            "measure": f"`{name}`" + ", %" * relative,
            "given": len(errors),
            "bias": round(errors.mean(), 2),
            "mean error": round(np.abs(errors).mean(), 2),
            "worst": round(np.abs(errors).max(), 2),
            "bound": bound,
            "within it": bound and int((np.abs(errors) <= bound).sum()),
        }


def run():
    yield Table(
        "Measures of clean skin",
        f"""{len(CLEAN_SEEDS)} simulated stacks, 300 µm wide, from the clean sweep of the junction's
        benchmark, on seeds that played no part in development. All start above the skin, and half
        are tilted by {TILT_DEG:g}°. An error is found minus true, in the measure's unit or in % of
        the truth; for undulation, of its excess over 1. A field holds about 10 papillae, so each
        one is 10% of their density.""",
        list(rows_for([errors_of(from_above(seed, False)) for seed in CLEAN_SEEDS])),
    )
    yield Table(
        "Measures of speckled skin",
        f"""The same for {len(SPECKLED_SEEDS)} simulated stacks of the varied sweep, with speckle, a
        featureless band, domes, hairs and changing laser power. A measure that was null is not
        counted as given. The bounds are those of clean skin.""",
        list(rows_for([errors_of(from_above(seed, True)) for seed in SPECKLED_SEEDS])),
    )
