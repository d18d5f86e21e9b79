"""Which inputs a study has: those that are given now, and those that its output folder remembers.

Inputs that are run again by themselves keep their names and places, and the others keep their rows.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpuskin.errors import UsageError
from gpuskin.io.naming import natural_order
from gpuskin.study.content import places_of
from gpuskin.study.finding import absolute, common_folder, name_below, places_for
from gpuskin.study.items import SUMMARY, Item, Request
from gpuskin.study.processing import Task
from gpuskin.study.records import STUDY, Record, load_record, read_stored, record_path

# No path below this one exists, so an input that is placed there counts as archived.
NOWHERE = Path(os.devnull)


@dataclass(frozen=True, kw_only=True)
class Roster:
    """The inputs of a study.

    Attributes
    ----------
    items : sequence of Item
        The inputs that were given, in the order of their names.
    others : sequence of Item
        The study's inputs from earlier runs, outside the paths that were given.
    root : Path or None
        The folder that the inputs' names start from, if there is one and it can be found.
    prefix : str
        As `Item.prefix`.
    whole_folder : bool
        Whether `root` itself was given, now or before, so that any input in it belongs.
    continues : bool
        Whether this is the study on record, or includes all its inputs that have a result.
    widened_from : str
        Such as ``p1/``, if the study on record was of that folder below `root`. Its inputs' names
        now begin with it.
    alone : bool
        Whether there is one result, and no table.
    member : bool
        Whether one of a study's results is redone by itself, as the viewer's Save does.
    """

    items: Sequence[Item]
    others: Sequence[Item] = ()
    root: Path | None = None
    prefix: str = ""
    whole_folder: bool = False
    continues: bool = True
    widened_from: str = ""
    alone: bool = False
    member: bool = False


def study_record(request: Request) -> Record:
    """Return the record of the study in the output folder."""
    return load_record(record_path(request.out, request.command, STUDY))


def prefix_of(folder: Path | None, typed: Path) -> str:
    """Return `folder` relative to the working folder if `typed` is a relative path."""
    if folder and not typed.is_absolute():
        with suppress(ValueError):  # No relative path leads to another drive.
            return os.path.relpath(folder)
    return str(folder or "")


def members_of(record: Record, root: Path | None, prefix: str) -> list[Item]:
    """Return the inputs that a study's record lists. With no `root`, they count as archived."""
    return [
        Item((root or NOWHERE) / name, name, member.place, prefix, problem=member.error)
        for name, member in record.members.items()
    ]


def roster_of(task: Task, found: Mapping[Path, str | None]) -> Roster:
    """Return the study of the inputs that were `found`, each with its problem if it has one."""
    paths, record = task.request.inputs, study_record(task.request)
    remembered = _remembered_root(task.request, record, found)
    if remembered is None and _is_one_result(task, found):
        ((path, problem),) = found.items()
        folder = absolute(path).parent
        item = Item(path, absolute(path).name, "", prefix_of(folder, path), problem=problem)
        earlier = task.folder(item)
        continues = earlier.continues if earlier.record.outputs else not record.members
        return Roster(items=[item], root=folder, continues=continues, alone=True)
    root, given = remembered or common_folder(paths), set(map(absolute, paths))
    prefix = prefix_of(root, paths[0])
    others = [
        item
        for item in (members_of(record, Path(prefix), prefix) if remembered else ())
        if given.isdisjoint([absolute(item.path), *absolute(item.path).parents])
    ]
    items = _named(task.request, found, others, root, prefix)
    above = {folder for item in items for folder in absolute(item.path).parents}
    before = remembered or _root_among(above, task.request.out, record)
    widened = root and before and root in before.parents
    return Roster(
        items=items,
        others=others,
        root=root,
        prefix=prefix,
        whole_folder=root in given or (remembered is not None and record.whole_folder),
        continues=remembered is not None or _includes(task, items, record, before),
        widened_from=f"{name_below(before, root)}/" if before and widened else "",
    )


def study_above(folder: Path, command: str) -> tuple[Path, str | None] | None:
    """Return the study of `command` that has results in or below `folder`.

    With it comes the name of the input whose own folder that is, if there is one.
    """
    for study in absolute(folder).parents:
        record = load_record(record_path(study, command, STUDY))
        names = {study / member.place: name for name, member in record.members.items()}
        inside = any(place.is_relative_to(absolute(folder)) for place in names)
        if inside and not _is_emptied(study, record):
            typed = study if folder.is_absolute() else Path(os.path.relpath(study))
            return typed, names.get(absolute(folder))
    return None


def folders_within(out: Path, items: Sequence[Item]) -> list[Path]:
    """Return the folders below `out` that hold the results of `items`, at any depth."""
    places = (Path(item.place) for item in items if item.place)
    return sorted({out / folder for place in places for folder in (place, *place.parents[:-1])})


def member_roster(request: Request, path: Path, name: str) -> Roster:
    """Return the study in the output folder, to redo its member `name` from the input at `path`."""
    record, above = study_record(request), () if request.live else absolute(path).parents
    root = _root_among(above, request.out, record)
    prefix = read_stored(request.out / SUMMARY, 1).get("folder", "")
    members = {one.name: one for one in members_of(record, root, prefix)}
    return Roster(
        items=[replace(members.pop(name), path=path, problem=None)],
        others=list(members.values()),
        root=root,
        prefix=prefix,
        whole_folder=record.whole_folder,
        member=True,
    )


def without_moved(task: Task, root: Path, items: list[Item], others: list[Item]) -> list[Item]:
    """Return `others`, less any that has left its path in `root` and has a newer result elsewhere.

    An input that was renamed would otherwise have two rows.
    """
    records = {item.name: task.folder(item).record for item in (*items, *others)} if others else {}
    oldest_first = sorted(records, key=lambda name: records[name].made)
    newest = {one.digest: name for name in oldest_first for one in records[name].inputs}

    def has_moved(item: Item) -> bool:
        if all(newest[one.digest] == item.name for one in records[item.name].inputs):
            return False
        folder = task.folder(replace(item, path=root / item.name))
        return not folder.is_of(folder.contents)

    return [item for item in others if not has_moved(item)]


def _root_among(folders: Iterable[Path], out: Path, record: Record) -> Path | None:
    """Return the one of `folders` that the study on `record` was made of."""
    places = set(record.places)
    return next((one for one in folders if places and places & places_of([one], out)), None)


def _is_emptied(out: Path, record: Record) -> bool:
    """Tell whether the user has deleted all of a study's own files, to begin another."""
    return bool(record.outputs) and not any((out / name).exists() for name in record.outputs)


def _remembered_root(request: Request, record: Record, found: Mapping[Path, object]) -> Path | None:
    """Return the folder of the study that the output holds, if the inputs belong to it."""
    common = common_folder(request.inputs)
    if common is None or _is_emptied(request.out, record):
        return None
    if (root := _root_among((common, *common.parents), request.out, record)) is None:
        return None
    names = (name_below(absolute(path), root) for path in found)
    return root if record.whole_folder or record.members.keys() & names else None


def _is_one_result(task: Task, found: Mapping[Path, object]) -> bool:
    # A stack in a subfolder makes a study, so that the layout does not change when more are added.
    if len(task.request.inputs) > 1 or len(found) > 1 or not task.job.inputs.own_folder:
        return False
    (given,), (path,) = task.request.inputs, found
    return path == given or (path.is_file() and path.parent == given)


def _named(
    request: Request,
    found: Mapping[Path, str | None],
    others: Sequence[Item],
    root: Path | None,
    prefix: str,
) -> list[Item]:
    """Give each input that was found a name and a place that no other member has."""
    for tree in filter(Path.is_dir, request.inputs):
        if root and (request.out / absolute(tree).relative_to(root)).resolve() == tree.resolve():
            raise UsageError(f"{tree}: is an input, and would get the results; choose another -o")
    paths = {name_below(absolute(path), root): path for path in found}
    every = {item.name: item.path for item in others} | paths
    names = sorted(every, key=natural_order)
    places = places_for(names, {name for name in names if every[name].is_dir()})
    return [
        Item(paths[name], name, place, prefix, problem=found[paths[name]])
        for name, place in zip(names, places, strict=True)
        if name in paths
    ]


def _includes(task: Task, items: Sequence[Item], record: Record, root: Path | None) -> bool:
    """Tell whether `items` include every input that has a result in the study of `root`."""
    by_name = {item.name: item for item in items}
    if not record.members and task.job.inputs.own_folder:  # OUT may hold a single result.
        singles = (task.folder(replace(item, place="")) for item in items)
        return any(not one.record.outputs or one.continues for one in singles)
    paths = {absolute(item.path) for item in items}
    for name, member in record.members.items():
        if root and (root / name in paths or not (root / name).exists()):
            continue
        # The study's folder has moved, so only the contents can tell.
        item = by_name.get(name, Item(NOWHERE / name, name, ""))
        old = task.folder(replace(item, place=member.place))
        if old.record.outcome and not old.continues:
            return False
    return True
