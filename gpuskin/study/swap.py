"""Replacing a result's files together, so that a failure leaves the old result whole."""

import shutil
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpuskin.errors import OutputError
from gpuskin.io.output import aside, move_over, writing
from gpuskin.study.items import SUMMARY, log


def swap_in(
    folder: Path,
    staged: Mapping[str, Path],
    surplus: Sequence[str],
    optional: Container[str],
    wait: bool,
) -> None:
    """Move new files into `folder`. If one fails, put the old ones back.

    Parameters
    ----------
    folder : Path
    staged : mapping of str to Path
        Where each new file lies now, by the name that it is to get.
    surplus : sequence of str
        The old files to delete.
    optional : container of str
        The new files whose failure is only a warning.
    wait : bool
        Whether to wait a moment for a file that another program has open.
    """
    summary = folder / SUMMARY
    backups: dict[Path, Path] = {}
    for path in (folder / name for name in (*staged, *surplus)):
        with suppress(OSError):  # There is no old file, or the file system has no links.
            (backup := aside(path)).hardlink_to(path)
            backups[path] = backup
    try:
        # A summary shows that a result is whole, so the old one goes first and the new comes last.
        if SUMMARY in staged and summary in backups:
            with writing(summary):
                shutil.copymode(summary, staged[SUMMARY])
                summary.unlink()
        for name in surplus:
            with writing(folder / name):
                (folder / name).unlink()
        for name in sorted(staged, key=lambda name: name == SUMMARY):
            try:
                with writing(folder / name):
                    move_over(staged[name], folder / name, wait)
            except OutputError as error:
                if name not in optional:
                    raise
                log.warning("%s", error)
    except BaseException:
        for path, backup in backups.items():
            with suppress(OSError):
                backup.replace(path)
        raise
    finally:
        remove(backups.values())


def remove(paths: Iterable[Path]) -> None:
    """Delete those of `paths` that can be deleted."""
    for path in paths:
        with suppress(OSError):
            path.unlink()
