"""What passes between a command, the runner and its workers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuskin.choices import Device
from gpuskin.errors import UsageError

if TYPE_CHECKING:
    from gpuskin.study.run import Run

Summary = dict[str, Any]
SUMMARY, REPORT, RESULTS, INDEX = "summary.json", "report.html", "results.csv", "inputs.html"


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a user has asked of a command.

    Attributes
    ----------
    command : str
        Such as ``lesion segment``.
    inputs : sequence of Path
        What the results are results of.
    out : Path
    settings : mapping
        The command's own options, by name.
    protected : frozenset of Path
        Every path on the command line but `out`, resolved. None is ever replaced.
    sheet : Path or None
        The table of a study's spacings, exclusions and subjects.
    workers, scheduler : optional
        Where a study runs: on local workers, on a Dask scheduler's, or else in this process.
    """

    command: str
    inputs: Sequence[Path]
    out: Path
    settings: Mapping[str, Any] = field(default_factory=dict)
    protected: frozenset[Path] = frozenset()
    device: Device = "auto"
    report: bool = True
    overwrite: bool = False
    sheet: Path | None = None
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise UsageError("--workers starts a cluster and --scheduler joins one; give only one")


@dataclass(frozen=True)
class Item:
    """One input, and its place in the output.

    Attributes
    ----------
    path : Path
        The file, or the folder of slices or tiles.
    name : str
        Its path below the inputs' common folder, such as ``a/x.jpg``. No other item has it.
    place : str
        Such as ``a/x``, below ``OUT``: a stack's folder, or how the names of a photograph's outputs
        begin. It is empty for a single input whose results go straight into ``OUT``.
    companions : mapping of str to Path
        Its other input files, by role.
    problem : str or None
        Why it cannot be run, if that is known beforehand.
    spacing : mapping of str to float
        The ``pixel_size`` and ``z_step`` in µm that the sheet gives it, which override the options.
    subject : mapping of str to str
        Its cells in the sheet's other columns. They reach ``results.csv``, but not its record, so
        a job must not use them.
    excluded : bool
        Whether the sheet leaves it out.
    """

    path: Path
    name: str
    place: str
    companions: Mapping[str, Path] = field(default_factory=dict)
    problem: str | None = None
    spacing: Mapping[str, float] = field(default_factory=dict)
    subject: Mapping[str, str] = field(default_factory=dict)
    excluded: bool = False

    @property
    def files(self) -> list[Path]:
        """The input, and then its companions."""
        return [self.path, *(self.companions[role] for role in sorted(self.companions))]


@dataclass(frozen=True)
class Outcome:
    """What a job found in one input. It is stored as JSON: arrays come back as lists, NaN as None.

    Attributes
    ----------
    figures : mapping
        The input's columns in ``results.csv``.
    extras : mapping
        Small things for the command's own table or report: a row of features, or the
        ``thumbnails`` that a study's page shows in the input's row.
    warnings, libraries, seconds, device, device_reason
        The runner fills these in from the input's `Run`.
    """

    figures: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    libraries: Mapping[str, str] = field(default_factory=dict)
    seconds: Mapping[str, float] = field(default_factory=dict)
    device: str | None = None
    device_reason: str | None = None


@dataclass(frozen=True)
class Result:
    """An item's outcome, or the `error` that it has in place of one.

    Attributes
    ----------
    written : sequence of str
        Its outputs' paths below ``OUT``.
    skipped : bool
        Whether an earlier run made it.
    """

    item: Item
    outcome: Outcome = field(default_factory=Outcome)
    error: str | None = None
    written: Sequence[str] = ()
    skipped: bool = False

    @property
    def figures(self) -> Mapping[str, Any]:
        """The input's columns in ``results.csv``."""
        return self.outcome.figures

    @property
    def status(self) -> str:
        """``ok``, ``failed`` or ``excluded``."""
        if self.item.excluded:
            return "excluded"
        return "ok" if self.error is None else "failed"


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """A kind of input.

    Attributes
    ----------
    noun : str
        In the plural, for messages.
    forms : str or None
        What counts as one, for the message when a path holds none. With None, such a path goes to
        the reader as it stands.
    in_folder : callable
        Lists the inputs directly in a folder.
    sift : callable
        Given all that were found in a tree, leaves out those that are results or masks.
    own_folder : bool
        Whether each input's results fill a folder, with a summary and a report of their own.
    read_ahead : int
        How many may wait in memory while one is computed.
    batch : int
        The most that a worker is given at once: a few seconds' work.
    """

    noun: str
    forms: str | None = None
    in_folder: Callable[[Path], list[Path]]
    sift: Callable[[list[Path]], list[Path]] = list
    own_folder: bool = False
    read_ahead: int = 0
    batch: int = 1


@dataclass(frozen=True, kw_only=True)
class Job:
    """A command's work on one input. It is sent to workers, so it opens only its item's files.

    Attributes
    ----------
    inputs : Inputs
    read : callable
        ``read(item)`` decodes the files. It runs ahead on a thread, and must not use a GPU.
    compute : callable
        ``compute(run, item, what_was_read)`` writes any outputs to ``run.path(...)``.
    outputs : sequence of str
        What `compute` will pass to ``run.path``, so that a file in the way is refused early.
    tables : sequence of str
        The files that the command will write for the whole study, besides ``results.csv``.
    model : mapping, optional
        The stored form of a model that `compute` holds. Another model redoes every input.
    ignores : sequence of str
        The settings that do not affect an input's outcome.
    step : str
        The name of a job that only prepares for the next. Its files in an input's own folder have
        a record to themselves, and no summary or report.
    """

    inputs: Inputs
    read: Callable[[Item], Any]
    compute: Callable[[Run, Item, Any], Outcome]
    outputs: Sequence[str] = ()
    tables: Sequence[str] = ()
    model: Mapping[str, Any] | None = None
    ignores: Sequence[str] = ()
    step: str = ""
