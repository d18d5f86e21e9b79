"""Finding what belongs to a result folder: its stack, its study, and the study's other results."""

import json
from collections.abc import Container
from pathlib import Path, PureWindowsPath

from gpuskin.io.files import reading
from gpuskin.io.naming import natural_order
from gpuskin.io.notes import warn
from gpuskin.io.results import DEJ_MAPS, StoredDEJ, is_dej_result
from gpuskin.study.finding import meanings_of
from gpuskin.study.folder import EARLIER, ResultFolder
from gpuskin.study.items import RESULTS, SUMMARY, Request


def result_folder(folder: Path, command: str, source: Path) -> ResultFolder:
    """Return `folder` as the place of a result of `command` for the stack at `source`."""
    return ResultFolder(Request(command=command, inputs=[source], out=folder), folder, [source])


def source_of(folder: Path, stored: StoredDEJ) -> Path | None:
    """Return the stack of the result in `folder`, even if the project has been moved since."""
    if (typed := stored.source) is None:
        return None
    command = stored.summary["command"]
    unrecorded = result_folder(folder, command, typed).is_unrecorded()
    # Every export has a VivaStack #1, so the content decides. The path may be another system's.
    parts = () if unrecorded else PureWindowsPath(typed).parts
    endings = typed, *(Path(*parts[start:]) for start in range(1, len(parts)))
    for path in (path for ending in endings for path in meanings_of(ending, folder)):
        if not (is_dej_result(path) or result_folder(folder, command, path).holds_another_input()):
            if unrecorded and not typed.is_absolute():
                warn(f"{folder}: has no record of its stack, which is taken to be {path}")
            return path
    return None


def study_of(folder: Path) -> Path | None:
    """Return the folder of the study that the result in `folder` is part of."""
    return next((one for one in folder.absolute().parents if (one / RESULTS).is_file()), None)


def _was_set_aside(folder: Path) -> bool:
    return folder.parent.name == EARLIER and is_dej_result(folder.parents[1])


def results_in(study: Path) -> list[Path]:
    """List the result folders of a study's stacks, in the order of its table."""
    folders = (path.parent for path in study.absolute().rglob(DEJ_MAPS["dej"]))
    folders = (one for one in folders if not _was_set_aside(one))
    return sorted(filter(is_dej_result, folders), key=lambda one: natural_order(one.as_posix()))


def quality_of(folder: Path) -> str:
    """Return a result's quality."""
    with reading(folder / SUMMARY):
        summary = json.loads((folder / SUMMARY).read_bytes())
        return summary.get("quality", "none" if summary["reason"] else "check")


def neighbour(folder: Path, qualities: Container[str], step: int) -> Path | None:
    """Return the study's next (`step` 1) or previous (-1) result that has one of `qualities`."""
    study = study_of(folder)
    results = results_in(study)[::step] if study else []
    further = results[results.index(folder) + 1 :] if folder in results else results
    return next((one for one in further if quality_of(one) in qualities), None)
