"""Finding what belongs to a result folder: its study, and the study's other results."""

import json
from collections.abc import Container
from pathlib import Path

from gpuskin.io.files import reading
from gpuskin.io.naming import natural_order
from gpuskin.io.results import DEJ_MAPS, is_dej_result
from gpuskin.study.folder import EARLIER
from gpuskin.study.items import RESULTS, SUMMARY
from gpuskin.study.records import STUDY, load_record, read_stored, record_path


def study_of(folder: Path) -> Path | None:
    """Return the folder of the study that the result in `folder` is part of."""
    return next((one for one in folder.absolute().parents if (one / RESULTS).is_file()), None)


def _was_set_aside(folder: Path) -> bool:
    return folder.parent.name == EARLIER and is_dej_result(folder.parents[1])


def results_in(study: Path) -> list[Path]:
    """List the result folders of a study's stacks, in the order of its table."""
    folders = (path.parent for path in study.absolute().rglob(DEJ_MAPS["dej"]))
    # A stack that was renamed has left a result behind, which no longer has a row.
    command = read_stored(study / SUMMARY, 1).get("command", "")
    members = load_record(record_path(study, command, STUDY)).members.values()
    places = {study.absolute() / member.place for member in members}
    folders = (one for one in folders if (one in places if places else not _was_set_aside(one)))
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
