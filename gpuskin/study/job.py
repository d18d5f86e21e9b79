"""A command's work on one input, and the kind of input that it takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuskin.study.folder import HAND_FILES
from gpuskin.study.items import Item, Outcome, Result, Summary
from gpuskin.study.run import Run


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """A kind of input.

    Attributes
    ----------
    noun : str
        In the plural, for messages.
    forms : str or None
        Describes valid inputs, for the message when a path holds none. With None, such a path is
        passed to the reader, which gives its own message.
    in_folder : callable
        Lists the inputs directly in a folder.
    sift : callable
        Given all that were found in a tree, leaves out those that are results or masks.
    own_folder : bool
        Whether each input's results fill a folder, with a summary and a report of their own.
    scans : bool
        Whether a microscope names these inputs, and so uses a name again for another scan. The
        earlier scan's result is then kept in ``earlier/``.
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
    scans: bool = False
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
        ``compute(run, item, what_was_read)`` writes any outputs to ``run.path(...)``, and returns
        an `Outcome`. It may instead return a function that does the rest of the work and returns
        the outcome. That runs beside the next input's computation, and must not use a GPU.
    outputs : sequence of str
        What `compute` will pass to ``run.path``, so that a file in the way is refused early.
    tables : sequence of str
        The files that the command will write for the whole study, besides ``results.csv``.
    model : mapping, optional
        The stored form of a model that `compute` holds. Another model redoes every input.
    ignores : sequence of str
        The settings that do not affect an input's outcome.
    step : str
        Names a first pass that only prepares for the next job. Its files have a record of their
        own, and no summary or report.
    marked : bool
        Whether `compute` takes a stack's hand work, as the companions ``marks`` and ``region``.
    corrected : bool
        Whether `read` takes a mask from ``--corrections``, as the companion ``correction``.
    totals : callable, optional
        Returns further figures for the study's summary, from the results that succeeded.
    """

    inputs: Inputs
    read: Callable[[Item], Any]
    compute: Callable[[Run, Item, Any], Outcome | Callable[[], Outcome]]
    outputs: Sequence[str] = ()
    tables: Sequence[str] = ()
    model: Mapping[str, Any] | None = None
    ignores: Sequence[str] = ()
    step: str = ""
    marked: bool = False
    corrected: bool = False
    totals: Callable[[Sequence[Result]], Summary] | None = None

    @property
    def hand_roles(self) -> list[str]:
        """The roles of the companions that are hand work."""
        return [*HAND_FILES] * self.marked + ["correction"] * self.corrected
