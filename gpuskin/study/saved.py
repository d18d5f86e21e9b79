"""Finding the stack of a junction that was saved earlier."""

from pathlib import Path, PureWindowsPath

from gpuskin.io.notes import warn
from gpuskin.io.results import StoredDEJ, is_dej_result
from gpuskin.study.finding import meanings_of
from gpuskin.study.folder import ResultFolder
from gpuskin.study.items import Request


def result_folder(folder: Path, command: str, source: Path) -> ResultFolder:
    """Return `folder` as the place of a result of `command` for the stack at `source`."""
    return ResultFolder(Request(command=command, inputs=[source], out=folder), folder, [source])


def source_of(folder: Path, stored: StoredDEJ) -> Path | None:
    """Return the stack of the result in `folder`, even if the project has been moved since."""
    if (typed := stored.source) is None:
        return None
    command = stored.summary["command"]
    unrecorded = result_folder(folder, command, typed).is_unrecorded()
    # Try ever shorter endings of the path, which may have been written on Windows. Every export has
    # a VivaStack #1, so a match counts only if its content is the recorded one.
    parts = () if unrecorded else PureWindowsPath(typed).parts
    endings = typed, *(Path(*parts[start:]) for start in range(1, len(parts)))
    for path in (path for ending in endings for path in meanings_of(ending, folder)):
        if not (is_dej_result(path) or result_folder(folder, command, path).holds_another_input()):
            if unrecorded and not typed.is_absolute():
                warn(f"{folder}: has no record of its stack, which is taken to be {path}")
            return path
    return None
