"""Simulated stacks from across the regimes that the DEJ method must serve."""

from dataclasses import replace

import numpy as np

from gpuskin.simulate import REALISTIC_MICROSCOPE, REALISTIC_SKIN, Microscope, Skin, simulate_stack

# The method was developed on seeds below 5000, and these played no part in that.
SCORED_SEEDS = range(5002, 5038)
PIGMENTS = {"fair": (0, 0.1), "tanned": (0.1, 0.6), "dark": (0.6, 1)}
RANGES = """melanin 0 to 1; epidermis 50 to 100 µm; papillae 8 to 38 µm; cells 11 to 18 µm; haze 0.5
to 1.6 and collagen 0.6 to 1.6 times the usual; dermal ground 0.55 to 0.95 of the epidermis; laser
control 0.3 to 1; z step 1 to 5 µm; pixels 0.5 to 1 µm; motion 0.3 to 2 µm a slice; a wrinkle in a
third; a start above the skin in a third"""
VARIED_RANGES = """speckle 0 to 1.2 of the real stack's, and the cells' mottle 0.7 to 1.1 of that;
nuclei 0 to 1; a featureless band of 0 to 30 µm; dermal ground 0.7 to 1.15; grain 0.14 to 0.3; a
stratum corneum of 9 to 22 µm; fibres that run all ways or one; and, each in a third to a half of
the stacks, a dome of up to 25 µm, a tilt of up to 10°, hairs, a follicle, a bubble, bright cells,
glare, automatic power, and power steps of up to 45%"""
HARD_KINDS = ("flat", "flat, patchy", "papillae", "papillae, patchy", "deep ridges")
HARD_RANGES = """the real stack's speckle, but only 0.55 to 0.95 of its cells' mottle, and less in
the basal layer; melanin up to 0.15; a z step of 1.5 to 3 µm; a start above the skin; and in half
of the stacks a dome, a hair or flakes. Papillae are 25 to 30 µm high. Deep ridges are 30 to 40 µm
deep and 22 to 35 µm wide. In a patchy stack, a quarter to a third of the field has a faint lower
epidermis under a strongly mottled upper one"""


def pigment_of(seed):
    return list(PIGMENTS)[seed % 3]


def clean_settings(seed, field=300):
    """Return the skin and microscope for a stack of `field` µm, drawn from `RANGES`."""
    rng = np.random.default_rng(seed)
    skin = Skin(
        melanin=rng.uniform(*PIGMENTS[pigment_of(seed)]),
        thickness=rng.uniform(50, 100),
        relief=rng.uniform(8, 38),
        cell_size=rng.uniform(11, 18),
        collagen=rng.uniform(0.6, 1.6),
        ground=rng.uniform(0.55, 0.95),
        wrinkles=int(rng.random() < 1 / 3),
    )
    z_step, pixel_size = rng.choice([1, 1.5, 1.5, 2, 3, 5]), rng.choice([0.5, 0.5, 0.73, 1])
    inside = rng.uniform(5, max(skin.thickness - 0.8 * skin.relief - 12, 6))
    start = rng.uniform(-12, -3) if rng.random() < 1 / 3 else inside
    end = skin.thickness + 0.4 * skin.relief + rng.uniform(20, 40)
    microscope = Microscope(
        size=int(field / pixel_size),
        slices=int((end - start) / z_step) + 1,
        pixel_size=float(pixel_size),
        z_step=float(z_step),
        start=start,
        haze=rng.uniform(0.5, 1.6),
        laser_control=rng.uniform(0.3, 1),
        motion=rng.uniform(0.3, 2),
    )
    return skin, microscope


def tilted(skin, microscope, tilt):
    """Tilt the skin, and lengthen the stack so that it holds what it held."""
    rise = np.tan(np.radians(tilt)) * microscope.size * microscope.pixel_size / 2
    slices = microscope.slices + round(2 * rise / microscope.z_step)
    return skin, replace(microscope, tilt=tilt, start=microscope.start - rise, slices=slices)


def varied_settings(seed, field=350):
    """Return `clean_settings`, with each trait of real skin drawn alone from `VARIED_RANGES`."""
    skin, microscope = clean_settings(seed, field)
    rng = np.random.default_rng([seed, 1])

    def sometimes(share, low, high):
        return rng.uniform(low, high) * (rng.random() < share)

    speckle = 1.2 * np.sqrt(rng.random())
    skin = replace(
        skin,
        speckle=speckle,
        cell_mottle=speckle * rng.uniform(0.7, 1.1),
        nuclei=rng.uniform(0, 1) ** 2,
        band=rng.uniform(0, 30),
        ground=rng.uniform(0.7, 1.15),
        corneum=rng.uniform(9, 22),
        alignment=sometimes(1 / 2, 0.3, 0.9),
        dome=sometimes(1 / 2, 5, 25),
        hairs=int(sometimes(1 / 2, 1, 2.5)),
        follicles=int(rng.random() < 1 / 3),
        bright_cells=sometimes(1 / 2, 30, 250),
    )
    microscope = replace(
        microscope,
        slices=microscope.slices + round((skin.band + skin.dome) / microscope.z_step),
        grain=rng.uniform(0.14, 0.3),
        grain_spread=rng.uniform(0, 0.4),
        bubbles=int(rng.random() < 1 / 3),
        glare=sometimes(1 / 3, 0.5, 3) * (microscope.start < 0),
        auto_power=sometimes(1 / 2, 0.5, 1),
        power_steps=sometimes(1 / 3, 0.1, 0.45),
    )
    return tilted(skin, microscope, sometimes(1 / 2, 2, 10))


def hard_settings(kind, seed, field=400):
    """Return fair, speckled skin of one of the `HARD_KINDS`, drawn from `HARD_RANGES`."""
    rng = np.random.default_rng([seed, HARD_KINDS.index(kind)])
    relief = {"flat": 0, "papillae": rng.uniform(32, 38), "deep ridges": rng.uniform(36, 46)}
    skin = replace(
        REALISTIC_SKIN,
        melanin=rng.uniform(0, 0.15),
        thickness=rng.uniform(54, 66) + 8 * ("flat" not in kind),
        relief=relief[kind.removesuffix(", patchy")],
        ridge_width=rng.uniform(22, 35) * (kind == "deep ridges"),
        patches=rng.uniform(0.25, 0.35) * ("patchy" in kind),
        cell_size=rng.uniform(13, 18),
        corneum=rng.uniform(9, 16),
        nuclei=rng.uniform(0, 0.7),
        cell_mottle=rng.uniform(0.55, 0.95),
        basal_mottle=rng.uniform(0.7, 1),
        band=rng.uniform(8, 22),
        ground=rng.uniform(0.85, 1.05),
        collagen=rng.uniform(1.2, 2),
        alignment=rng.choice([0, 0.7]),
        dome=rng.choice([0, rng.uniform(5, 20)]),
        hairs=int(rng.integers(2)),
        flakes=rng.choice([0, 20]),
        bright_cells=rng.uniform(0, 200),
    )
    z_step, start = float(rng.choice([1.5, 2, 3])), rng.uniform(-12, -7)
    depth = skin.thickness + skin.relief / 2 + skin.dome + rng.uniform(40, 55) - start
    microscope = replace(
        REALISTIC_MICROSCOPE,
        size=round(field / REALISTIC_MICROSCOPE.pixel_size),
        slices=round(depth / z_step),
        z_step=z_step,
        start=start,
        haze=rng.uniform(0.9, 1.5),
        auto_power=rng.choice([0, 0.8, 1]),
        motion=rng.uniform(0.3, 1.2),
    )
    return skin, microscope


def faded(scan, start, over):
    """Return `scan` made 108 µm deeper, fading into noise from `start` µm under the junction."""
    stack = np.pad(scan.stack, ((0, round(108 / scan.z_step)), (0, 0), (0, 0)), "edge")
    under = np.arange(len(stack))[:, None, None] * scan.z_step - np.nanmean(scan.dej)
    share = np.clip((under - start) / over, 0, 1)
    noise = np.random.default_rng(0).normal(stack[-1].mean(), 25, stack.shape)
    stack = (1 - share) * stack + share * noise
    return replace(scan, stack=stack.clip(0, 255).astype(np.uint8))


def draw(seed, settings=clean_settings):
    return simulate_stack(*settings(seed), seed)
