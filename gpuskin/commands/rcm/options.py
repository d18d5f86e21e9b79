"""Options that several ``rcm`` commands take."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import typer
from typer.core import TyperCommand

from gpuskin.choices import Skin
from gpuskin.commands.base import PixelSize, length_option, switch
from gpuskin.errors import blaming
from gpuskin.study import Item, Run

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.stacks import Stack
    from gpuskin.rcm import DEJModel, Truth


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

    def read(self, item: Item, needs_spacing: bool = True) -> Stack:
        """Read an item's stack, with the spacing that was given."""
        from gpuskin.io.stacks import read_stack

        return read_stack(
            item.path,
            self.fill_gaps,
            pixel_size=item.spacing.get("pixel_size", self.pixel_size),
            z_step=item.spacing.get("z_step", self.z_step),
            needs_spacing=needs_spacing,
        )


def note_stack(run: Run, stack: Stack) -> None:
    """Put what a stack lacks, and where it starts, into the summary."""
    if stack.missing:
        run.warn(f"no file for slice {', '.join(map(str, stack.missing))}")
    run.summary |= {"missing_slices": stack.missing, "first_slice_depth_um": stack.start}


@dataclass(frozen=True, kw_only=True)
class JunctionOptions(StackOptions):
    """How the junction is located."""

    skin: Annotated[Skin, typer.Option(help="auto looks for a bright basal layer.")] = "auto"
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A model.json from rcm train.")
    ] = None

    def read_model(self) -> DEJModel | None:
        """Read any model. A command does so once, since the file may change while it runs."""
        from gpuskin.io.models import read_model
        from gpuskin.rcm import DEJModel

        if self.model is None:
            return None
        stored = read_model(self.model, "dej")
        with blaming(self.model):
            return DEJModel.from_dict(stored)


class _TakesManyTruths(TyperCommand):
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
        metavar="FILE...", help=f"A depth map in µm or a label volume, as TIFF. {text}"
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

    def read_truth(
        self,
        path: Path,
        shape: tuple[int, ...],
        pixel_size: float,
        z_step: float,
        shifts: np.ndarray | None,
    ) -> Truth:
        """Read the truth for a stack of `shape`. `shifts` registers labels on raw slices."""
        import numpy as np

        from gpuskin import ops, rcm
        from gpuskin.io.truth import read_truth

        values = read_truth(path)
        if values.shape == (len(range(0, shape[0], self.every)), *shape[1:]):
            volume = np.zeros(shape, values.dtype)
            volume[:: self.every] = values
            values = volume
        if shifts is not None and values.shape == shape:
            values = ops.apply_shifts(values, np.rint(shifts))
        with blaming(path):
            return rcm.as_truth(values, shape, pixel_size, z_step)
