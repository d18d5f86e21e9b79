import functools

import numpy as np

from gpuskin.simulate import Microscope, simulate_stack


@functools.cache
def small_scan(skin, seed=0, **microscope):
    """A stack of 250 µm at a coarse pixel size, quick to make. Its arrays are read-only."""
    settings = {"size": 250, "slices": 36, "pixel_size": 1.0, "z_step": 2.0, "start": 25.0}
    scan = simulate_stack(skin, Microscope(**settings | microscope), seed)
    scan.stack.flags.writeable = scan.dej.flags.writeable = False
    return scan


def mean_error(result, truth):
    return np.nanmean(np.abs(result.dej - truth))


def answered(result, truth):
    return np.isfinite(result.dej)[np.isfinite(truth)].mean()
