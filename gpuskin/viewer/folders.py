"""Finding what belongs to a result folder: its stack, its study, and the study's other results."""

import json
from collections.abc import Container, Iterator
from pathlib import Path, PureWindowsPath

from gpuskin.io.files import reading
from gpuskin.io.naming import natural_order
from gpuskin.io.notes import warn
from gpuskin.io.results import DEJ_MAPS, StoredDEJ, is_dej_result
from gpuskin.study.items import RESULTS, SUMMARY, Request
from gpuskin.study.outputs import Outputs


def meanings_of(typed: Path, folder: Path) -> Iterator[Path]:
    """Yield what a path in `folder`'s summary may mean. Where it was typed is not known."""
    places = (base / typed for base in (*folder.absolute().parents, Path.cwd()))
    return (path for path in dict.fromkeys(places) if path.exists() and not is_dej_result(path))


def _guard(folder: Path, stored: StoredDEJ, source: Path) -> Outputs:
    request = Request(command=stored.summary["command"], inputs=[source], out=folder)
    return Outputs(request, folder, [source])


def is_another_stack(folder: Path, stored: StoredDEJ, source: Path) -> bool:
    """Tell whether the record in `folder` shows that its result is not of `source`."""
    guard = _guard(folder, stored, source)
    return bool(guard.record.places) and not guard.same_input


def source_of(folder: Path, stored: StoredDEJ) -> Path | None:
    """Return the stack of the result in `folder`, even if the project has been moved since."""
    if (typed := stored.source) is None:
        return None
    if not _guard(folder, stored, typed).record.places:
        source = next(meanings_of(typed, folder), None)
        if source and not typed.is_absolute():
            warn(f"{folder}: has no record of its stack, which is taken to be {source}")
        return source
    # Every export has a VivaStack #1, so the record decides. It may come from another system.
    parts = PureWindowsPath(typed).parts
    endings = (Path(*parts[start:]) for start in range(1, len(parts)))
    found = (path for ending in (typed, *endings) for path in meanings_of(ending, folder))
    return next((path for path in found if not is_another_stack(folder, stored, path)), None)


def study_of(folder: Path) -> Path | None:
    """Return the folder of the study that the result in `folder` is part of."""
    return next((one for one in folder.absolute().parents if (one / RESULTS).is_file()), None)


def results_in(study: Path) -> list[Path]:
    """List the result folders of a study's stacks, in the order of its table."""
    folders = (path.parent for path in study.absolute().rglob(DEJ_MAPS["dej"]))
    return sorted(filter(is_dej_result, folders), key=lambda one: natural_order(one.as_posix()))


def quality_of(folder: Path) -> str:
    """Return a result's quality as it is now, which the study's table may not know yet."""
    with reading(folder / SUMMARY):
        summary = json.loads((folder / SUMMARY).read_bytes())
        return summary.get("quality", "none" if summary["reason"] else "check")


def neighbour(folder: Path, qualities: Container[str], step: int) -> Path | None:
    """Return the study's next (`step` 1) or previous (-1) result that has one of `qualities`."""
    study = study_of(folder)
    results = results_in(study)[::step] if study else []
    further = results[results.index(folder) + 1 :] if folder in results else results
    return next((one for one in further if quality_of(one) in qualities), None)
