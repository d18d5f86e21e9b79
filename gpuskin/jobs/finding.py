"""Finding the inputs in a tree, and giving each a place of its own in the output."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuskin.errors import InputError
from gpuskin.io.images import image_files
from gpuskin.jobs.items import Inputs, Item


def _photos(root: Path, out: Path) -> Iterator[Path]:
    for folder, _, _ in os.walk(root):
        if not Path(folder).resolve().is_relative_to(out.resolve()):
            yield from image_files(Path(folder))


PHOTOS = Inputs("photographs", _photos, 4)
STACKS = Inputs("stacks", _photos, 1)


def find_items(inputs: Inputs, paths: Sequence[Path], out: Path) -> list[Item]:
    """Return an item for each input in `paths`, in the order of their names."""
    found = [
        one for path in paths for one in (inputs.search(path, out) if path.is_dir() else [path])
    ]
    if not found:
        raise InputError(f"{paths[0]}: holds no {inputs.noun}")
    root = os.path.commonpath([(p if p.is_dir() else p.parent).absolute() for p in paths])
    names = {path.absolute().relative_to(root): path for path in found}
    return [Item(names[n], n.as_posix(), out / n.with_suffix("")) for n in sorted(names)]
