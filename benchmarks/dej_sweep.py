"""Simulated stacks from across the regimes that the DEJ method must serve."""

import numpy as np

from gpuskin.simulate import Microscope, Skin, simulate_stack

# The method was developed on seeds below 1000, and these played no part in that.
SCORED_SEEDS = range(1000, 1036)
PIGMENTS = {"fair": (0, 0.1), "tanned": (0.1, 0.6), "dark": (0.6, 1)}
RANGES = """melanin 0 to 1; epidermis 50 to 100 µm; papillae 8 to 38 µm; cells 11 to 18 µm; haze 0.5
to 1.6 and collagen 0.6 to 1.6 times the usual; dermal ground 0.55 to 0.95 of the epidermis; laser
control 0.3 to 1; z step 1 to 5 µm; pixels 0.5 to 1 µm; motion 0.3 to 2 µm a slice; a wrinkle in a
third; a start above the skin in a third"""


def pigment_of(seed):
    return list(PIGMENTS)[seed % 3]


def draw(seed, field=300):
    """Return a stack of `field` µm with every setting drawn at random from `RANGES`."""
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
    return simulate_stack(skin, microscope, seed)
