"""Which inputs a study has: those that are given now, and those that its output folder remembers.

Inputs that are run again by themselves keep their names and places, and the others keep their rows.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuskin.errors import UsageError
from gpuskin.io.naming import natural_order
from gpuskin.study.finding import absolute, common_folder, name_below, places_for
from gpuskin.study.items import Item
from gpuskin.study.processing import Task
from gpuskin.study.records import STUDY, load_record, places_of, record_path


class Roster:
    """The inputs of a study.

    Parameters
    ----------
    task : Task
    found : mapping of Path to str or None
        The inputs in the paths that were given, each with its problem if it has one.

    Attributes
    ----------
    root : Path or None
        The folder that the inputs' names start from. Inputs on two drives have none.
    whole_folder : bool
        Whether `root` itself was given, now or before, so that any input in it belongs.
    alone : bool
        Whether there is only one result, which goes straight into the output folder.
    is_new : bool
        Whether the output folder has no record of a study by this command.
    items : list of Item
        The inputs that were given, in the order of their names.
    others : list of Item
        The study's inputs from earlier runs, outside the paths that were given.
    """

    def __init__(self, task: Task, found: Mapping[Path, str | None]) -> None:
        self._task, self._found = task, found
        self._paths, self._out = task.request.inputs, task.request.out
        self._record = load_record(record_path(self._out, task.request.command, STUDY))
        self._remembered = remembered = self._remembered_root()
        self.root = remembered or common_folder(self._paths)
        self.whole_folder = self.root in set(map(absolute, self._paths)) or (
            remembered is not None and self._record.whole_folder
        )
        self.alone = remembered is None and self._is_one_result()
        self.is_new = not self._record.members
        self.others = self._other_members(remembered) if remembered else []
        self.items = [Item(path, path.name, "") for path in found] if self.alone else self._named()

    def _remembered_root(self) -> Path | None:
        """Return the folder of the study that the output holds, if the inputs belong to it."""
        record, common = self._record, common_folder(self._paths)
        emptied = record.outputs and not any((self._out / name).exists() for name in record.outputs)
        if common is None or emptied:
            return None
        for root in (common, *common.parents):
            if places_of([root], self._out).intersection(record.places):
                names = (name_below(absolute(path), root) for path in self._found)
                return root if record.whole_folder or record.members.keys() & names else None
        return None

    def _is_one_result(self) -> bool:
        # The layout follows what was given, so that it stays the same as a study grows from one.
        if len(self._paths) > 1 or len(self._found) > 1 or not self._task.job.inputs.own_folder:
            return False
        (given,), (path,) = self._paths, self._found
        return path == given or (path.is_file() and path.parent == given)

    def _other_members(self, root: Path) -> list[Item]:
        given, shown = set(map(absolute, self._paths)), root
        if not self._paths[0].is_absolute():
            with suppress(ValueError):  # No relative path leads to another drive.
                shown = Path(os.path.relpath(root))
        return [
            Item(shown / name, name, member.place, problem=member.error)
            for name, member in self._record.members.items()
            if given.isdisjoint([root / name, *(root / name).parents])
        ]

    def _named(self) -> list[Item]:
        """Give each input that was found a name and a place that no other member has."""
        for tree in filter(Path.is_dir, self._paths):
            mirror = self.root and self._out / absolute(tree).relative_to(self.root)
            if mirror and mirror.resolve() == tree.resolve():
                raise UsageError(
                    f"{tree}: is an input, and would get the results; choose another -o"
                )
        paths = {name_below(absolute(path), self.root): path for path in self._found}
        every = {item.name: item.path for item in self.others} | paths
        names = sorted(every, key=natural_order)
        places = places_for(names, {name for name in names if every[name].is_dir()})
        return [
            Item(paths[name], name, place, problem=self._found[paths[name]])
            for name, place in zip(names, places, strict=True)
            if name in paths
        ]

    def continues_record(self) -> bool:
        """Tell whether this is the recorded study, or includes all its inputs with a result."""
        if self._remembered or self.is_new:
            return True
        given = {item.name: item for item in self.items}
        places = {place for item in self.items for place in places_of([item.path], self._out)}
        for name, member in self._record.members.items():
            item = given.get(name, Item(self._out / name, name, ""))
            old = self._task.outputs(replace(item, place=member.place))
            included = places.intersection(old.record.places) or (name in given and old.same_input)
            if old.record.outcome and not included:
                return False
        return True
