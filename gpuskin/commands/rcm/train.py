"""``rcm train``: labelled stacks to a model of the junction."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.base import Command
from gpuskin.commands.rcm.options import SavedStackOptions, TruthOptions, truth_option
from gpuskin.errors import UsageError, blaming
from gpuskin.report.page import figure_uri, new_figure, render
from gpuskin.study import Item, Run, Summary, log

if TYPE_CHECKING:
    from gpuskin.rcm.labels.training import Example

MODEL = "model.json"
SCORES = ("untrained_error_um", "untrained_answered", "trained_error_um", "trained_answered")


@dataclass(frozen=True, kw_only=True)
class Train(SavedStackOptions, TruthOptions, Command):
    """Fit a model to labelled stacks, and score it on each one left out."""

    name = "rcm train"
    shown = ("trained_error_um", "untrained_error_um")

    stacks: Annotated[list[Path], typer.Argument(help="The labelled stacks.")]
    truth: Annotated[list[Path], truth_option("One for each stack, in the same order.")]

    @property
    def inputs(self) -> Sequence[Path]:
        return [*self.stacks, *self.truth]

    def run(self) -> Summary:
        from gpuskin import rcm
        from gpuskin.io.models import write_model

        if len(self.stacks) != len(self.truth):
            counts = f"{len(self.stacks)} stacks and {len(self.truth)} truths"
            raise UsageError(
                f"{counts} were given; give one truth for each stack, in the same order"
            )
        if len({path.resolve() for path in self.stacks}) < len(self.stacks):
            raise UsageError("a stack is given twice, so it could not be left out; give each once")
        with self.result(MODEL) as run:
            with run.stage("features"):
                pairs = zip(self.stacks, self.truth, strict=True)
                examples = [self._example(run, *pair) for pair in pairs]
            with run.stage("train"):
                training = rcm.train_model(examples)
            write_model(run.path(MODEL), "dej", training.model.to_dict())
            rows = zip(self.stacks, training.untrained, training.left_out, strict=True)
            stacks = [
                {"input": path, **dict(zip(SCORES, (*untrained, *trained), strict=True))}
                for path, untrained, trained in rows
            ]
            figures: Summary = {name: _mean(stack[name] for stack in stacks) for name in SCORES}
            figures |= {
                "stacks": stacks,
                "features": training.model.features,
                "level_um": training.model.level_um,
            }
            if len(stacks) == 1:
                run.warn("with one stack none can be left out, so the model's error is unknown")
            elif not (training.model.features or training.model.level_um):
                run.warn("training did not lower the error, so the model changes nothing")
            return run.finish(figures, page)

    def _example(self, run: Run, path: Path, truth_path: Path) -> Example:
        from gpuskin import ops, rcm

        log.info("Measuring %s", path)
        with run.reading():
            stack = self.read(Item(path, path.name, ""))
            spacing = stack.pixel_size, stack.z_step
            with blaming(path):
                shifts = ops.stack_shifts(stack.pixels) if self.unregistered else None
            truth = self.read_truth(truth_path, stack.layout, shifts)
        with blaming(path):
            return rcm.prepare_example(stack.pixels, truth, *spacing, self.device)


def _mean(values: Iterable[float]) -> float | None:
    known = list(filter(math.isfinite, values))
    return statistics.fmean(known) if known else None


def page(summary: Summary) -> str:
    """Return the page that sets a model's left-out error beside the untrained method's."""
    stacks = summary["stacks"]
    numbers = range(1, len(stacks) + 1)
    figure = new_figure(8, 2.8)
    axes = figure.subplots()
    for offset, kind, label in ((-0.2, "untrained", "untrained"), (0.2, "trained", "left out")):
        errors = [stack[f"{kind}_error_um"] or math.nan for stack in stacks]
        axes.bar([number + offset for number in numbers], errors, 0.4, label=label)
    axes.set(xlabel="stack", ylabel="mean error (µm)", xticks=numbers)
    figure.legend(loc="outside right upper", frameon=False)
    title = f"A model from {len(stacks)} labelled stack{'s' * (len(stacks) > 1)}"
    return render("rcm/train.html", title=title, summary=summary, errors=figure_uri(figure))
