"""``demo``: ``rcm dej`` on a simulated stack, scored against its truth."""

from dataclasses import dataclass
from pathlib import Path

from gpuskin.commands.base import Command, Out
from gpuskin.commands.rcm.dej import DEJ, finish_dej
from gpuskin.commands.rcm.simulate import TRUE_DEJ
from gpuskin.io.output import write_map
from gpuskin.io.results import DEJ_FILES
from gpuskin.study import Summary, log


@dataclass(frozen=True, kw_only=True)
class Demo(Command):
    """Locate the DEJ in a simulated stack, and score it against the known truth."""

    name = "demo"
    shown = (*DEJ.shown, "mean_error_um")

    out: Out = Path("gpuskin-demo")

    def run(self) -> Summary:
        import numpy as np

        from gpuskin import rcm
        from gpuskin.simulate import simulate_stack

        with self.result(TRUE_DEJ, *DEJ_FILES) as run:
            log.info("Simulating a stack.")
            with run.stage("simulate", "numpy, scipy"):
                scan = simulate_stack("realistic")
            write_map(run.path(TRUE_DEJ), scan.dej, scan.pixel_size)
            with run.stage("dej"):
                result = rcm.locate_dej(scan.stack, scan.pixel_size, scan.z_step, self.device)
            error = np.nanmean(np.abs(result.dej - scan.dej))
            run.summary |= {"simulated": True, "mean_error_um": error}
            return finish_dej(
                run, "Simulated skin, with the speckle of a real stack", scan.stack, result
            )
