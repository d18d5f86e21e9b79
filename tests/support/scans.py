import functools
from dataclasses import fields, replace

import numpy as np
from scipy import ndimage

from benchmarks.dej_sweep import faded, hard_settings
from gpuskin import rcm
from gpuskin.simulate import REALISTIC_MICROSCOPE, REALISTIC_SKIN, Microscope, simulate_stack


@functools.cache
def small_scan(skin, seed=0, **microscope):
    """A stack of 250 µm at a coarse pixel size, quick to make. Its arrays are read-only."""
    settings = {"size": 250, "slices": 36, "pixel_size": 1.0, "z_step": 2.0, "start": 25.0}
    scan = simulate_stack(skin, Microscope(**settings | microscope), seed)
    scan.stack.flags.writeable = scan.dej.flags.writeable = False
    return scan


@functools.cache
def speckled_scan(seed=0, **traits):
    """A stack of 280 µm like the real one, from above the skin. `traits` are of skin or optics."""
    names = {field.name for field in fields(REALISTIC_SKIN)}
    skin = {"hairs": 0, "dome": 0.0} | {name: traits[name] for name in names & set(traits)}
    optics = {"size": 280, "pixel_size": 1.0, "z_step": 3.0, "slices": 42, "start": -6.0}
    optics |= {name: traits[name] for name in set(traits) - names}
    microscope = replace(REALISTIC_MICROSCOPE, **optics)
    scan = simulate_stack(replace(REALISTIC_SKIN, **skin), microscope, seed)
    scan.stack.flags.writeable = scan.dej.flags.writeable = False
    return scan


@functools.cache
def hard_scan(kind, seed=7, **traits):
    """A stack of 350 µm of one of the benchmark's hard kinds, at a step of 3 µm."""
    skin, microscope = hard_settings(kind, seed, field=350)
    slices = round(microscope.slices * microscope.z_step / 3)
    return simulate_stack(
        replace(skin, **traits), replace(microscope, z_step=3.0, slices=slices), seed
    )


@functools.cache
def faded_scan(start, over):
    """A deep speckled stack that fades into noise, from `start` µm under the junction."""
    return faded(speckled_scan(band=8.0, motion=0.0), start, over)


def marks_on(scan, count=8, deeper=0.0, seed=0):
    """Clicks on the true junction, or `deeper` µm under it, in the raw slices' pixels."""
    places = np.argwhere(np.isfinite(scan.dej[30:-30, 30:-30])) + 30
    places = np.random.default_rng(seed).permutation(places)[:count]
    slices = np.rint((scan.dej[tuple(places.T)] + deeper) / scan.z_step).astype(int)
    return np.column_stack([slices, places + scan.shifts[slices]])


def locate(scan, stack=None, **options):
    stack = scan.stack if stack is None else stack
    return rcm.locate_dej(stack, scan.pixel_size, scan.z_step, **options)


def mean_error(result, truth):
    return np.nanmean(np.abs(result.dej - truth))


def far_off(result, truth):
    """The share of the answered area that is off by over 10 µm."""
    error = np.abs(result.dej - truth)
    return np.mean(error[np.isfinite(error)] > 10)


def answered(result, truth):
    return np.isfinite(result.dej)[np.isfinite(truth)].mean()


@functools.cache
def unlike_skin(seed=0):
    """A junction with mottle under it and none above, on which every physical cue fails."""
    scan, rng = small_scan("fair", seed), np.random.default_rng(seed)
    mottle = ndimage.gaussian_filter(rng.normal(size=scan.stack.shape), (1.5, 2, 2))
    shading = ndimage.gaussian_filter(rng.normal(size=scan.stack.shape), (4, 8, 8))
    under = np.arange(len(mottle))[:, None, None] * scan.z_step > scan.dej
    texture = (0.1 + 0.2 * under) * mottle / mottle.std() + 0.1 * shading / shading.std()
    stack = (90 * np.exp(texture + rng.normal(0, 0.1, under.shape))).clip(0, 255).astype(np.uint8)
    return replace(scan, stack=stack, shifts=0 * scan.shifts)
