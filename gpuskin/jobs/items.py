"""What passes between a command, the runner of a study and its workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuskin.errors import UsageError


@dataclass(frozen=True)
class Item:
    """One input, and its place in the output.

    Attributes
    ----------
    path : Path
        The file, or the folder of slices.
    name : str
        Its path within the tree, such as ``a/x.jpg``. No other item has it.
    out : Path
        Such as ``OUT/a/x``: a stack's folder, or how the names of a photograph's outputs begin.
    companions : mapping of str to Path
        Its other input files, by role.
    written : list of Path
        Its outputs. A later run redoes the item if one of them has gone or changed.
    problem : str or None
        Why it cannot be run, if that is known beforehand.
    digest : str
        Of the state of its input files, before they were read.
    replaceable : frozenset of Path
        The outputs of an earlier run, which nobody has changed since.
    """

    path: Path
    name: str
    out: Path
    companions: Mapping[str, Path] = field(default_factory=dict)
    written: list[Path] = field(default_factory=list, compare=False)
    problem: str | None = None
    digest: str = ""
    replaceable: frozenset[Path] = frozenset()

    def output(self, ending: str) -> Path:
        """Return where to write the output whose name ends in `ending`, such as ``_mask.png``."""
        path = self.out.with_name(self.out.name + ending)
        if path.resolve() in {given.resolve() for given in (self.path, *self.companions.values())}:
            raise UsageError(f"{path}: is an input, and would be overwritten; choose another -o")
        # An expert's mask often lies beside its photograph, under the very name that ours gets.
        if (
            path not in self.replaceable
            and path.exists()
            and path.parent.samefile(self.path.parent)
        ):
            raise UsageError(f"{path}: lies among the inputs, and would be lost; choose another -o")
        self.written.append(path)
        return path


@dataclass(frozen=True)
class Outcome:
    """What a job found in one input. It is stored as JSON: arrays come back as lists, NaN as None.

    Attributes
    ----------
    figures : mapping
        The input's columns in ``results.csv``.
    extras : mapping
        Small things for the command's own table or report: a row of features, a thumbnail.
    libraries : mapping of str to str
        What ran each stage, for the summary. By default, the device's libraries ran ``compute``.
    """

    figures: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)
    libraries: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """An item's outcome, or the reason that it has none. `skipped`: an earlier run made it."""

    item: Item
    error: str | None = None
    figures: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)
    libraries: Mapping[str, str] = field(default_factory=dict)
    device: str | None = None
    seconds: Mapping[str, float] = field(default_factory=dict)
    skipped: bool = False

    @property
    def status(self) -> str:
        """``ok`` or ``failed``."""
        return "ok" if self.error is None else "failed"


@dataclass(frozen=True)
class Inputs:
    """A kind of input.

    Attributes
    ----------
    noun : str
        In the plural, for messages.
    forms : str
        What counts as one, for the message when none is found.
    in_folder : callable
        Lists the inputs directly in a folder.
    sift : callable
        Given all that were found in a tree, leaves out those that are results or masks.
    read_ahead : int
        How many may wait in memory while one is computed.
    batch : int
        The most that a worker is given at once: a few seconds' work.
    """

    noun: str
    forms: str
    in_folder: Callable[[Path], list[Path]]
    sift: Callable[[list[Path]], list[Path]]
    read_ahead: int
    batch: int


@dataclass(frozen=True)
class Job:
    """A command's work on one input.

    Attributes
    ----------
    command : str
        Such as ``lesion segment``.
    inputs : Inputs
    read : callable
        ``read(item, settings)`` decodes the files. It runs on a thread, and must not use a GPU.
    compute : callable
        ``compute(item, what_was_read, settings)`` writes any outputs and returns an `Outcome`.
    """

    command: str
    inputs: Inputs
    read: Callable[[Item, Any], Any]
    compute: Callable[[Item, Any, Any], Outcome]


@dataclass(frozen=True)
class Spread:
    """Where a study runs: on local workers, on a Dask scheduler's, or else in this process."""

    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise UsageError("--workers starts a cluster and --scheduler joins one; give only one")
