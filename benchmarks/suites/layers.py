"""The measures inside the layers: their accuracy, and the time and memory of ``--layers``."""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from skimage.feature import structure_tensor

from benchmarks import dej_sweep
from benchmarks.harness import Table, data_folder, one_thread, usual_scan, working_megabytes
from gpuskin import rcm, read_stack
from gpuskin.commands.rcm.dej import DEJ
from gpuskin.comparison import Scans, compare_groups
from gpuskin.io.output import write_volume
from gpuskin.simulate import simulate_stack
from tests.support import patterns

ORDER = 26
# These seeds played no part in developing the measures.
CLEAN_SEEDS, SPECKLED_SEEDS, FRAME_SEEDS = range(4000, 4012), range(4300, 4310), range(4400, 4440)
MELANINS, ALIGNED, GRANULAR_SIZE, TURN_DEG, FIELD_UM = (0.1, 0.4, 0.8), 0.6, 1.6, 35, 300
# The independent simulator's stacks: melanin, the spinous cells' spacing, and fibres' direction.
INDEPENDENT = {
    "fair": (0, 16, None),
    "fair-2": (0.05, 17.6, None),
    "tanned-from-above": (0.4, 16, None),
    "dark": (1, 16, None),
    "speckled-papillae": (0, 16, None),
    "speckled-fair-coarse": (0.05, 16, None),
    "speckled": (0.1, 16, 166),
    "speckled-domed": (0.1, 16, 166),
    "speckled-patchy": (0.1, 16, 166),
    "speckled-dark-tilted": (0.6, 16, None),
}


def settings_of(sweep, seed):
    """Return a sweep's skin and microscope. Finer pixels than 1 µm would only cost time."""
    skin, microscope = sweep(seed, field=FIELD_UM)
    return skin, replace(microscope, size=FIELD_UM, pixel_size=1.0)


def measures_of(scan, stack=None):
    stack = scan.stack if stack is None else stack
    result = rcm.locate_dej(stack, scan.pixel_size, scan.z_step)
    return rcm.measure_layers(stack, result).measures | {"coverage": result.coverage or None}


def spread(quantity, values):
    """Return a row for `values`, of which None is a measure that was not given."""
    given = [value for value in values if value is not None]
    ends = np.percentile(given, (0, 50, 100)).round(2).tolist() if given else [None] * 3
    counts = {"quantity": quantity, "tried": len(values), "given": len(given)}
    return counts | dict(zip(("least", "median", "most"), ends, strict=True))


def off_by(found, true):
    return found and true and 100 * (found / true - 1)


def turn_between(one, other):
    return None if None in (one, other) else abs((one - other + 90) % 180 - 90)


def with_power_drop(stack, dej, z_step):
    """Lower the power to 55% from 10 µm above the junction's mean depth on."""
    below = np.arange(len(stack))[:, None, None] * z_step - np.nanmean(dej)
    return np.rint(stack * np.where(below > -10, np.float32(0.55), 1)).astype(np.uint8)


def true_direction(skin, microscope, seed):
    """Return the direction of the fibres, by scikit-image, in a twin with nothing else to see."""
    plain = replace(skin, speckle=0, cell_mottle=0, hairs=0, bright_cells=0)
    twin = simulate_stack(plain, replace(microscope, grain=0, bubbles=0), seed)
    vector = 0
    for index in range(0, len(twin.stack), 3):
        yy, xy, xx = structure_tensor(twin.stack[index] / 255, 2, mode="reflect", order="rc")
        fibrous = index * twin.z_step > twin.dej + skin.band + 8
        vector += (yy - xx + 2j * xy)[fibrous].sum()
    return np.degrees(np.angle(vector)) / 2


def clean_rows():
    skins, found = [], []
    for seed in CLEAN_SEEDS:
        skin, microscope = settings_of(dej_sweep.clean_settings, seed)
        skins.append(skin)
        found.append(measures_of(simulate_stack(skin, microscope, seed)))
    yield spread("the junction's `coverage`", [one["coverage"] for one in found])
    for layer, size in (("spinous", 1), ("granular", GRANULAR_SIZE)):
        pairs = zip(found, skins, strict=True)
        errors = [off_by(one[f"{layer}_cell_um"], size * skin.cell_size) for one, skin in pairs]
        yield spread(f"`{layer}_cell_um`, error in %", errors)
    yield spread("`collagen_alignment`, all ways", [one["collagen_alignment"] for one in found])
    yield spread("`collagen_depth_um`, truly 0", [one["collagen_depth_um"] for one in found])
    empty = [
        measures_of(simulate_stack(replace(skin, nuclei=0, collagen=0, melanin=0.6), scope, seed))
        for seed in CLEAN_SEEDS[:4]
        for skin, scope in [settings_of(dej_sweep.clean_settings, seed)]
    ]
    yield spread("`spinous_cell_um`, no nuclei", [one["spinous_cell_um"] for one in empty])
    yield spread("`collagen_alignment`, no fibres", [one["collagen_alignment"] for one in empty])


def speckled_figures(seed):
    """Yield each quantity's name and value, for one skin at each of the `MELANINS`."""
    skin, microscope = settings_of(dej_sweep.varied_settings, seed)
    skin = replace(skin, alignment=ALIGNED * (seed % 2))
    contrasts = []
    for melanin in MELANINS:
        scan = simulate_stack(replace(skin, melanin=melanin), microscope, seed)
        found = measures_of(scan)
        yield "the junction's `coverage`", found["coverage"]
        contrasts.append(found["basal_contrast"])
        yield f"`basal_contrast`, melanin {melanin}", found["basal_contrast"]
        if melanin != MELANINS[1]:
            dropped = measures_of(scan, with_power_drop(scan.stack, scan.dej, scan.z_step))
            yield "its change with the power, %", off_by(dropped["basal_contrast"], contrasts[-1])
    yield "its least rise between twins", None if None in contrasts else np.diff(contrasts).min()
    yield "`spinous_cell_um`, error in %", off_by(found["spinous_cell_um"], skin.cell_size)
    depth, direction = found["collagen_depth_um"], found["collagen_direction_deg"]
    yield "`collagen_depth_um`, error", None if depth is None else depth - skin.band
    kind = "aligned" if skin.alignment else "all ways"
    yield f"`collagen_alignment`, {kind}", found["collagen_alignment"]
    if skin.alignment:
        true = true_direction(skin, microscope, seed)
        yield "`collagen_direction_deg`, error", turn_between(direction, true)
        margin = round(0.14 * microscope.size)
        turned = ndimage.rotate(scan.stack, TURN_DEG, axes=(1, 2), reshape=False, order=1)
        found = measures_of(scan, turned[:, margin:-margin, margin:-margin])
        error = turn_between(found["collagen_direction_deg"], true + TURN_DEG)
        yield f"the same, turned by {TURN_DEG}°", error


def speckled_rows():
    figures = {}
    for seed in SPECKLED_SEEDS:
        for name, value in speckled_figures(seed):
            figures.setdefault(name, []).append(value)
    return [spread(name, values) for name, values in figures.items()]


def independent_rows(folder):
    for name, (melanin, spacing, direction) in INDEPENDENT.items():
        stack = read_stack(folder / name / "stack.tif")
        scan = partial(measures_of, stack)
        found, truth = scan(stack.pixels), tifffile.imread(folder / name / "true-dej.tif")
        dropped = scan(with_power_drop(stack.pixels, truth, stack.z_step))
        row = {
            "melanin": melanin,
            "`basal_contrast`": found["basal_contrast"],
            "its change with the power, %": off_by(
                dropped["basal_contrast"], found["basal_contrast"]
            ),
            "spinous cells, error in %": off_by(found["spinous_cell_um"], spacing),
            "granular cells, error in %": off_by(found["granular_cell_um"], spacing * 27 / 16),
            "alignment": found["collagen_alignment"],
            "direction, error": turn_between(found["collagen_direction_deg"], direction),
        }
        rounded = {key: value and round(value, 2) for key, value in row.items()}
        yield {"stack": name, "fibres": "one way" if direction else "all ways"} | rounded


def frame_rows():
    def cells(**options):
        return lambda rng: (size := rng.uniform(12, 30), patterns.honeycomb(size, rng, **options))

    kinds = {
        "honeycomb": cells(),
        "faint, loose honeycomb": cells(contrast=0.3, jitter=0.2),
        "fibres": lambda rng: (
            0,
            patterns.fibres(rng.uniform(0, 180), rng, spread=rng.uniform(10, 40)),
        ),
        "mottle": lambda rng: (0, patterns.mottle(rng.uniform(1.5, 4), rng)),
        "mottle that adds to the light": lambda rng: (
            0,
            np.log(np.maximum(1 + patterns.mottle(rng.uniform(1.5, 4), rng), 0.1)),
        ),
        "grain and shading": lambda rng: (0, np.zeros((235, 235))),
    }
    for name, draw in kinds.items():
        figures = []
        for rng in map(np.random.default_rng, FRAME_SEEDS):
            size, pattern = draw(rng)
            found = rcm.measure_honeycomb(patterns.exposed(pattern, rng), 1).cell_um
            figures.append(off_by(found, size) if size else found)
        yield spread(f"{name}, {'error in %' if size else 'size'}", figures)
    if folder := data_folder():
        real, corners = np.array(Image.open(folder / "rcm/real-slice.png")), (0, 277, 554)
        parts = [real[y : y + 470, x : x + 470] for y in corners for x in corners]
        sizes = [rcm.measure_honeycomb(part, 0.5).cell_um for part in parts]
        yield spread("a real slice with no honeycomb, size", sizes)


def false_alarm_rows(studies=4000):
    rng = np.random.default_rng(3300)
    for design in ("paired", "unpaired"):
        places = np.argwhere(rng.random((12, 2, 2, 4)) < 0.6)[:, :3]
        places = places if design == "paired" else places[places[:, 0] % 2 == places[:, 1]]
        own = rng.normal(0, 3, (12, 1, 1, studies)) + rng.normal(0, 2, (12, 2, 2, studies))
        values = own[tuple(places.T)] + rng.normal(size=(len(places), studies))
        effects = compare_groups(Scans(places, values, [""] * studies, "abcdefghijkl", "AB", "01"))
        share = np.mean([effect.p < 0.05 for effect in effects])
        yield {"design": design, "studies": studies, "p under 0.05, %": round(100 * share, 1)}


def processor_seconds(*works, repeats=5):
    """Return each work's least processor time. They take turns, so that all meet the same load."""
    seconds = np.empty((repeats, len(works)))
    for row in seconds:
        for index, work in enumerate(works):
            started = time.process_time()
            work()
            row[index] = time.process_time() - started
    return seconds.min(axis=0).tolist()


def time_rows():
    usual, realistic = usual_scan().stack, simulate_stack("realistic")
    for stack, spacing in ((usual, (0.5, 1.5)), (realistic.stack, (0.92, 1.5))):
        with tempfile.TemporaryDirectory() as folder, one_thread():
            write_volume(path := Path(folder, "stack.ome.tif"), stack, *spacing)
            locate = partial(rcm.locate_dej, stack, *spacing, device="cpu")
            runs = [
                DEJ(paths=[path], out=Path(folder, str(on)), layers=on, device="cpu").run
                for on in (False, True)
            ]
            measure = partial(rcm.measure_layers, stack, locate(), "cpu")
            located, measured, without, with_layers = processor_seconds(locate, measure, *runs)
        yield {
            "stack": "×".join(map(str, stack.shape)) + f" at {spacing[0]} µm",
            "`locate_dej`, s": located,
            "`measure_layers`, s": measured,
            "`--layers` adds, s": with_layers - without,
            "as a share of `locate_dej`": (with_layers - without) / located,
        }


def memory_rows():
    small = usual_scan().stack[:, :600, :600]
    wider = np.pad(small, ((0, 0), (0, 1297), (0, 1297)), "symmetric")
    result = rcm.locate_dej(small, 0.5, 1.5)
    finer = replace(result, shifts=result.shifts.repeat(10, axis=0), z_step=0.15)
    for name, stack, located in (
        ("small", small.copy(), result),
        ("ten times the area", wider, rcm.locate_dej(wider, 0.5, 1.5)),
        ("ten times the slices", small.repeat(10, axis=0), finer),
    ):
        measure = partial(rcm.measure_layers, stack, located, "cpu")
        measure()
        held, size = working_megabytes(measure, "cpu"), stack.nbytes / 2**20
        yield {"stack": name, "its MB": size, "MB held": held, "times the stack": held / size}


def run():
    yield Table(
        "Layers of clean skin",
        f"""{len(CLEAN_SEEDS)} simulated stacks of the clean sweep, {FIELD_UM} µm wide at 1 µm a
        pixel, fair to dark, with spinous cells 11 to 18 µm apart; and four of them again with no
        nuclei and no fibres. Some start below the granular layer. A stack with no junction gives no
        measure. No seed played a part in development.""",
        list(clean_rows()),
    )
    yield Table(
        "Layers of speckled skin",
        f"""{len(SPECKLED_SEEDS)} simulated skins of the varied sweep, scanned likewise, each with
        three levels of melanin. The power drops to 55% at 10 µm above the junction, which is then
        located again. Cells and collagen are those of the darkest twin. Half have fibres within 36°
        of one direction, which scikit-image finds in a twin with no speckle or grain.""",
        speckled_rows(),
    )
    if folder := data_folder():
        yield Table(
            "Layers in an independent simulator's stacks",
            """The layers' depths, the honeycomb's thresholds, the factor from a wavelength to a
            size, and the rule for the fibres' onset were adjusted after a look at these stacks, so
            they are no blind test.""",
            list(independent_rows(folder / "rcm")),
        )
    yield Table(
        "Honeycombs in single frames",
        """`measure_honeycomb` on drawn frames of 235 µm, with cells 12 to 30 µm apart. The fibres
        have as narrow a peak as cells do. Only a honeycomb should be given a size.""",
        list(frame_rows()),
    )
    yield Table(
        "False alarms of `compare`",
        """Simulated studies of 12 subjects with no effect, a baseline, and up to four repeats, of
        which 40% are missing.""",
        list(false_alarm_rows()),
    )
    yield Table(
        "The time of `--layers`",
        """Processor time on one thread, on a simulated stack. Each is the least of five runs, taken
        in turns. What the option adds to `rcm dej` includes writing the flattened stack and its
        part of the report.""",
        list(time_rows()),
    )
    yield Table(
        "The memory of `measure_layers`",
        "The most that it holds in arrays on the CPU, with the flattened stack that it returns.",
        list(memory_rows()),
    )
