"""How close the untrained method comes to the true junction."""

import numpy as np
import tifffile

from benchmarks.harness import Table, data_folder
from gpuskin import rcm
from gpuskin.io.stacks import read_stack

ORDER = 20


def run():
    if data_folder() is None:
        return
    rows = []
    for name in ("dark", "fair", "fair-2", "tanned-from-above"):
        stack = read_stack(data_folder() / "rcm" / name / "stack.tif")
        truth = tifffile.imread(data_folder() / "rcm" / name / "true-dej.tif")
        result = rcm.locate_dej(stack.pixels, stack.spacing.x, stack.spacing.z)
        rows.append(
            {
                "stack": name,
                "skin found": result.skin,
                "error µm": np.nanmean(np.abs(result.dej - truth)),
                "answered %": 100 * np.isfinite(result.dej)[np.isfinite(truth)].mean(),
            }
        )
    yield Table("An independent simulator", "Simulated stacks, 300 µm wide.", rows)
