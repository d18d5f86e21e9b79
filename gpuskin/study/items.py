"""What passes between a command, the runner and its workers."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuskin.choices import Device, MarksUnit
from gpuskin.errors import UsageError
from gpuskin.study.content import Content

Summary = dict[str, Any]
SUMMARY, REPORT, RESULTS = "summary.json", "report.html", "results.csv"
log = logging.getLogger("gpuskin")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a user has asked of a command.

    Attributes
    ----------
    command : str
        Such as ``lesion segment``.
    inputs : sequence of Path
        The paths that were given.
    out : Path
    settings : mapping
        The command's own options, by name.
    protected : frozenset of Path
        Every path on the command line but `out`, resolved. None is ever replaced.
    sheet : Path or None
        The table of a study's spacings, exclusions and subjects.
    levels : sequence of str
        The columns that the levels of a study's folders become.
    corrections : Path or None
        A folder of masks that were drawn by hand.
    marks_unit : str or None
        The unit of marks whose table does not decide it.
    forget : sequence of str
        The kinds of hand work to drop, from `choices.HandWork`.
    live : bool
        Whether this is ``rcm live``. A result then keeps its row after its input has gone, and a
        report that a browser has locked is left as it is.
    workers, scheduler : optional
        The number of local workers, or a Dask scheduler's address. With neither, gpuskin chooses.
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
    levels: Sequence[str] = ()
    corrections: Path | None = None
    marks_unit: MarksUnit | None = None
    forget: Sequence[str] = ()
    live: bool = False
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
    prefix : str
        The inputs' common folder: as a relative path if they were typed so, and else absolute.
    companions : mapping of str to Path
        Its other input files, by role.
    problem : str or None
        Why it cannot be run, if that is known beforehand.
    stale : str or None
        Why its result is out of date and cannot be redone.
    spacing : mapping of str to float
        The ``pixel_size`` and ``z_step`` in µm that the sheet gives it, which override the options.
    subject : mapping of str to str
        Its cells in the columns of ``--levels`` and the sheet's own. Changing one redoes nothing,
        so a job must not use them.
    excluded : bool
        Whether the sheet leaves it out.
    marks : ndarray, (n, 3), or None
        The points that its table of marks gave before, with the slices counted as they were saved.
        The table is then not read again, so a corrected spacing does not move marks in µm.
    marks_unit : str or None
        The unit that is given for a table that has to be read.
    scan : Content or None
        The slices as live mode has read them. The files may since have gone.
    known : dict of str to Content
        A cache of its files' contents by their stamps, so that no file is digested twice.
    """

    path: Path
    name: str
    place: str
    prefix: str = ""
    companions: Mapping[str, Path] = field(default_factory=dict)
    problem: str | None = None
    stale: str | None = None
    spacing: Mapping[str, float] = field(default_factory=dict)
    subject: Mapping[str, str] = field(default_factory=dict)
    excluded: bool = False
    marks: Any = field(default=None, compare=False)
    marks_unit: MarksUnit | None = None
    scan: Content | None = None
    known: dict[str, Content] = field(default_factory=dict, compare=False, repr=False)

    @property
    def typed(self) -> Path:
        """Its path in ``results.csv``."""
        return Path(self.prefix, self.name)

    @property
    def label(self) -> str:
        """Its name on pages. The folders of an absolute path may name a patient, so they go."""
        return str(Path(self.name) if self.typed.is_absolute() else self.typed)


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
        """``ok``, ``failed``, ``stale`` or ``excluded``."""
        if self.item.excluded:
            return "excluded"
        return "failed" if self.error else "stale" if self.item.stale else "ok"
