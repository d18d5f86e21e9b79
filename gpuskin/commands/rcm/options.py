"""Options that several ``rcm`` commands take."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import typer

from gpuskin.choices import MarksUnit, Skin
from gpuskin.commands.base import PixelSize, length_option, switch
from gpuskin.commands.help import CommandWithHelp
from gpuskin.errors import InputError, blaming
from gpuskin.io.results import stack_facts
from gpuskin.study import Item, Run

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.stacks import Layout, Stack
    from gpuskin.rcm import DEJModel
    from gpuskin.rcm.labels.evaluation import AnyTruth


MarksUnitOption = Annotated[
    MarksUnit | None,
    typer.Option(help="The unit of marks from Fiji or napari, where their table does not show it."),
]


@dataclass(frozen=True, kw_only=True)
class StackOptions:
    """How a stack is read."""

    pixel_size: PixelSize = None
    z_step: Annotated[
        float | None, length_option("Step between slices in µm; overrides the file's.")
    ] = None
    fill_gaps: Annotated[
        bool, switch("--fill-gaps", "Leave a missing slice's place empty, and go on.")
    ] = False
    as_numbered: Annotated[
        bool,
        switch(
            "--as-numbered",
            "Order slices by their running numbers, even if their depths or times disagree.",
        ),
    ] = False

    def read(self, item: Item, needs_spacing: bool = True) -> Stack:
        """Read an item's stack, with the spacing that was given."""
        from gpuskin.io.stacks import read_stack

        return read_stack(
            item.path,
            self.fill_gaps,
            pixel_size=item.spacing.get("pixel_size", self.pixel_size),
            z_step=item.spacing.get("z_step", self.z_step),
            needs_spacing=needs_spacing,
            as_numbered=self.as_numbered,
        )


def _slice_range(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"(-?\d+)?:(-?\d+)?", text):
        raise typer.BadParameter("must be A:B, such as 5:60, 5: or :-3")
    return text


@dataclass(frozen=True, kw_only=True)
class SavedStackOptions(StackOptions):
    """Which slices of a whole stack are used."""

    slices: Annotated[
        str | None,
        typer.Option(
            metavar="A:B", callback=_slice_range, help="Use slices A to B-1 only, counted from 0."
        ),
    ] = None
    bottom_up: Annotated[bool, switch("--bottom-up", "The deepest slice comes first.")] = False

    def read(self, item: Item, needs_spacing: bool = True) -> Stack:
        """Read an item's stack, and keep the slices that were asked for."""
        part = slice(*(int(end) if end else None for end in (self.slices or ":").split(":")))
        return super().read(item, needs_spacing).select(part, self.bottom_up)


def note_stack(run: Run, stack: Stack) -> None:
    """Put a stack's missing slices and its first depth into the summary."""
    if stack.missing:
        run.warn(f"no file for slice {', '.join(map(str, stack.missing))}")
    run.summary |= stack_facts(stack)


@dataclass(frozen=True, kw_only=True)
class JunctionOptions:
    """How the junction is located."""

    skin: Annotated[Skin, typer.Option(help="auto looks for a bright basal layer.")] = "auto"
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A model.json from rcm train.")
    ] = None

    def read_model(self) -> DEJModel | None:
        """Read any model. A command reads it once, as the file may change meanwhile."""
        from gpuskin.io.models import read_model
        from gpuskin.rcm import DEJModel

        if self.model is None:
            return None
        stored = read_model(self.model, "dej")
        with blaming(self.model):
            return DEJModel.from_dict(stored)


class _TakesManyTruths(CommandWithHelp):
    """Reads ``--truth A B`` as ``--truth A --truth B``, unless B is a folder."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            if words[-2:-1] == ["--truth"] and not (word.startswith("-") or Path(word).is_dir()):
                words.append("--truth")
            words.append(word)
        return super().parse_args(ctx, words)


def truth_option(text: str) -> Any:
    """Return the option ``--truth``."""
    return typer.Option(
        metavar="FILE...",
        help=f"A TIFF of depths in µm or of labels, or a table of marks or slices' layers. {text}",
    )


@dataclass(frozen=True, kw_only=True)
class TruthOptions:
    """How an expert's label volumes were painted."""

    parser: ClassVar = _TakesManyTruths

    every: Annotated[
        int,
        typer.Option(min=1, metavar="N", help="The label volume holds only slices 0, N, 2N, ..."),
    ] = 1
    unregistered: Annotated[
        bool, switch("--unregistered", "The labels were painted on the raw slices.")
    ] = False
    marks_unit: MarksUnitOption = None

    def read_truth(self, path: Path, layout: Layout, shifts: np.ndarray | None) -> AnyTruth:
        """Read the truth for a stack. `shifts` registers labels that lie on the raw slices."""
        import numpy as np

        from gpuskin import ops, rcm
        from gpuskin.io import marks, sheets
        from gpuskin.io.truth import read_truth
        from gpuskin.rcm.junction.marks import as_marks

        if path.suffix.lower() in sheets.TABLE_SUFFIXES:
            table = sheets.read_table(path)
            if not marks.has_slice_labels(table):
                points = marks.read_marks(table, layout, self.marks_unit)
                with blaming(path):
                    return rcm.MarkedTruth(as_marks(points, layout.shape))
            labels = marks.read_slice_labels(table).items()
            if beyond := [index for index, _ in labels if not 0 <= index < layout.saved_slices]:
                raise InputError(f"{path}: the stack has no slice {beyond[0]}; count slices from 0")
            strata: Any = {layout.used.index(i): layer for i, layer in labels if i in layout.used}
            with blaming(path):
                return rcm.SliceLabels(strata)
        values, shape = read_truth(path), layout.shape
        count = layout.saved_slices if shifts is not None else shape[0]
        if values.shape == (len(range(0, count, self.every)), *shape[1:]):
            volume = np.zeros((count, *shape[1:]), values.dtype)
            volume[:: self.every] = values
            values = volume
            if shifts is not None:
                values = ops.apply_shifts(volume[list(layout.used)], np.rint(shifts))
        with blaming(path):
            return rcm.as_truth(values, shape, layout.pixel_size, layout.z_step)
