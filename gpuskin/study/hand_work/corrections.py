"""Finding each photograph's corrected mask: in ``--corrections``, or else on record."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from gpuskin.errors import GpuskinError, InputError, listed
from gpuskin.io import naming
from gpuskin.io.notes import warn
from gpuskin.study.folder import ResultFolder
from gpuskin.study.hand_work.store import Correction, Store
from gpuskin.study.items import Item
from gpuskin.study.processing import Task


def with_corrections(
    task: Task, items: Sequence[Item], folder: Path | None, forget: Collection[str], store: Store
) -> list[Item]:
    """Return all of a study's `items` with their corrections, and bring `store` up to date.

    Parameters
    ----------
    task : Task
    items : sequence of Item
    folder : Path or None
        The masks that are given now.
    forget : collection of str
        The names of the items whose remembered masks are dropped.
    store : Store
    """
    if not (folder or store.corrections):
        return list(items)
    finder, found = _Finder(task, items, folder, store), []
    for item in items:
        try:
            if mask := finder.mask_of(item, item.name in forget):
                item = replace(item, companions={**item.companions, "correction": mask})
        except GpuskinError as error:
            item = replace(item, problem=str(error))
        found.append(item)
    store.corrections = finder.corrections
    return found


def _digest(folder: ResultFolder) -> str | None:
    """Return a photograph's digest. One that has been archived has it on record."""
    return next((content.digest for content in folder.contents or folder.record.inputs), None)


class _Finder:
    """Gives each photograph its mask, and collects the `corrections` to remember."""

    def __init__(
        self, task: Task, items: Sequence[Item], folder: Path | None, store: Store
    ) -> None:
        self._task, self._store, self._given = task, store, None
        if folder:
            photos = {item.name: item.path for item in items if item.path.is_file()}
            self._given = naming.Companions(folder, photos, naming.MASKS)
            # A misnamed mask would leave gpuskin's own in use, and nobody would notice.
            known = self._given.used | {path.resolve() for path in photos.values()}
            if strays := [path.name for path in self._given.files if path.resolve() not in known]:
                warn(f"{folder}: no photograph goes with {listed(strays)}")
        by_name = {item.name: item for item in items}
        self._in_place: dict[str, Correction] = {}
        # Corrections whose photograph was renamed, replaced or removed: by digest, and by old name.
        self._loose: dict[str, Correction] = {}
        self._loose_names: dict[str, list[Correction]] = defaultdict(list)
        for one in store.corrections:
            if one.name in by_name and _digest(task.folder(by_name[one.name])) == one.digest:
                self._in_place[one.name] = one
            else:
                self._loose[one.digest] = one
                self._loose_names[one.name].append(one)
        self._claimed: set[str] = set()

    @property
    def corrections(self) -> list[Correction]:
        loose = (one for one in self._loose.values() if one.digest not in self._claimed)
        return [*self._in_place.values(), *loose]

    def mask_of(self, item: Item, forget: bool) -> Path | None:
        store, given = self._store, self._given.get(item.name) if self._given else None
        if not (given or self._loose or item.name in self._in_place):
            return None
        if (digest := _digest(folder := self._task.folder(item))) is None:
            return None
        remembered = self._in_place.get(item.name) or self._loose.get(digest)
        kept, namesakes = given and store.keep(given), self._loose_names[item.name]
        if kept and given and not forget and not (remembered and remembered.mask.copy == kept.copy):
            # Release 0.2.0 kept no store, but a photograph's own record shows the mask it used.
            in_record = folder.holds_another_input() and folder.made_with(given)
            if in_record or any(one.mask.copy == kept.copy for one in namesakes):
                raise InputError(
                    f"{item.path}: is not the photograph that {given} was drawn for; draw that"
                    " again, or remove it; to use it anyway, add --forget corrections"
                )
        self._in_place.pop(item.name, None)
        self._claimed |= {digest, *(one.digest for one in namesakes if forget)}
        if kept:
            self._in_place[item.name] = Correction(item.name, digest, kept)
            return given
        if remembered and not forget:
            return self._remembered(item, remembered)
        if namesakes and not forget:
            warn(f"{item.path}: is not the photograph that was corrected, so that mask is not used")
        return None

    def _remembered(self, item: Item, correction: Correction) -> Path | None:
        """Return the user's own file, which may have been redrawn, or else its copy."""
        store, kept = self._store, correction.mask
        source = store.source_of(kept) if correction.name == item.name else None
        if source and source.is_file():
            self._in_place[item.name] = replace(correction, mask=store.keep(source))
            return source
        if source and self._given and source.resolve().is_relative_to(self._given.folder.resolve()):
            return None  # The user has deleted it from the folder that is given, to drop it.
        if correction.name != item.name:  # After a rename, the user's file may be another photo's.
            kept = replace(kept, anchors=())
        self._in_place[item.name] = Correction(item.name, correction.digest, kept)
        return store.copy_of(kept)
