"""``rcm selftest``: evidence of the junction method on a lab's own stacks, without labels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from gpuskin.commands.base import StudyCommand
from gpuskin.commands.rcm.dej import junction_counts
from gpuskin.commands.rcm.options import JunctionOptions, SavedStackOptions, note_stack
from gpuskin.errors import blaming
from gpuskin.report.page import render
from gpuskin.study import Item, Job, Outcome, Run, Summary

if TYPE_CHECKING:
    from gpuskin.io.stacks import Stack
    from gpuskin.rcm import DEJModel

MAIN_FIGURES = ("relief_recovered", "relief_error_um", "jumps", "repeat_error_um")


@dataclass(frozen=True, kw_only=True)
class SelfTest(JunctionOptions, SavedStackOptions, StudyCommand):
    """Test the junction's shape on your own stacks, without labels.

    Each stack is bent by drawn papillae, to see how much of them comes back, and its odd slices are
    compared with its even ones. Neither test can show that the junction lies at the right depth.
    """

    name = "rcm selftest"
    shown = ("quality", *MAIN_FIGURES, *(f"median_{name}" for name in MAIN_FIGURES), "reason")

    def run(self) -> Summary:
        from statistics import median

        from gpuskin.study.finding import STACKS

        model = self.read_model()
        job = Job(
            inputs=STACKS,
            read=self.read,
            compute=partial(self._test, model),
            model=None if model is None else model.to_dict(),
        )
        with self.study(job) as study:
            study.process()
            figures = junction_counts(study.succeeded)
            for name in MAIN_FIGURES:
                values = [one.figures[name] for one in study.succeeded]
                known = [value for value in values if value is not None]
                figures[f"median_{name}"] = median(known) if known else None
            return study.finish(figures, partial(study.review, template="rcm/selftest_study.html"))

    def _test(self, model: DEJModel | None, run: Run, item: Item, stack: Stack) -> Outcome:
        from gpuskin.rcm import self_test
        from gpuskin.report import selftest_page

        note_stack(run, stack)
        spacing = stack.pixel_size, stack.z_step
        with run.stage("selftest"), blaming(item.path):
            test = self_test(stack.pixels, *spacing, self.device, self.skin, model)
        if reason := test.straight.reason:
            run.warn(f"no junction: {reason}")
        run.warn(*test.doubts)
        figures = {
            "quality": test.quality,
            **test.figures,
            "pixel_size_um": stack.pixel_size,
            "z_step_um": stack.z_step,
            "reason": reason,
        }

        def page(summary: Summary) -> str:
            content = selftest_page.drawing(test)
            return render("rcm/selftest.html", title=item.label, summary=summary, **content)

        run.finish(figures, page)
        extras = {"thumbnails": selftest_page.thumbnails(test)} if self.report else {}
        return Outcome(figures, extras)
