"""A result folder as it is stored: the head of ``summary.json``, and the files of a junction."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gpuskin
from gpuskin.errors import InputError
from gpuskin.io.output import write_csv, write_map, write_volume

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.stacks import Layout, Stack

RESULT_FORMAT = 1
# Each map's file, by the attribute of a result that holds it.
DEJ_MAPS = {
    "dej": "dej.tif",
    "epidermis": "epidermis.tif",
    "dermis": "dermis.tif",
    "confidence": "confidence.tif",
    "surface": "surface.tif",
    "corneum": "corneum.tif",
}
LABELS, SHIFTS, PAPILLAE = "labels.ome.tif", "shifts.csv", "papillae.csv"
# Where the junction cannot be seen: the sum of these values.
HIDDEN, WRINKLE, SHADOW = "hidden.tif", 1, 2
# Where the measures were taken: the sum of these values.
MEASURED, IN_REGION, TRUSTED = "measured.tif", 1, 2
# The user's hand work in a result folder.
MARKS, REGION = "marks.csv", "region.png"
DEJ_FILES = (*DEJ_MAPS.values(), HIDDEN, MEASURED, LABELS, SHIFTS, PAPILLAE)


def new_summary(
    command: str, inputs: Sequence[Path], settings: Mapping[str, Any], device: str
) -> dict[str, Any]:
    """Return the keys that every ``summary.json`` begins with."""
    return {
        "format_version": RESULT_FORMAT,
        "version": gpuskin.__version__,
        "command": command,
        "inputs": list(inputs),
        "settings": dict(settings),
        "device": device,
        "libraries": {},
        "stage_seconds": {},
        "warnings": [],
    }


def stack_facts(stack: Stack) -> dict[str, Any]:
    """Return the keys of a summary that say what a stack lacks, and which slices were used."""
    return {
        "missing_slices": stack.missing,
        "first_slice_depth_um": stack.start,
        "saved_slices": stack.saved_slices,
        "top_slice": stack.used[0],
        "bottom_slice": stack.used[-1],
    }


def write_shifts(path: Path, shifts: np.ndarray, scores: np.ndarray) -> None:
    """Write each slice's shift ``(z, 2)`` in pixels, and its score ``(z,)``."""
    # Adding zero turns -0.0 into 0.0.
    pairs = enumerate(zip(shifts.round(3) + 0.0, scores.round(3) + 0.0, strict=True))
    rows = ((index, *shift, score) for index, (shift, score) in pairs)
    write_csv(path, ("slice", "dy", "dx", "score"), rows)


def write_dej(path_of: Callable[[str], Path], result: Any) -> dict[str, Any]:
    """Write the `DEJ_FILES` of an `rcm.DEJResult`, and return its keys in the summary."""
    for attribute, name in DEJ_MAPS.items():
        write_map(path_of(name), getattr(result, attribute), result.pixel_size)
    hidden = WRINKLE * result.wrinkle.view("uint8") + SHADOW * result.shadow.view("uint8")
    write_map(path_of(HIDDEN), hidden, result.pixel_size)
    measured = IN_REGION * result.region.view("uint8") + TRUSTED * result.trusted.view("uint8")
    write_map(path_of(MEASURED), measured, result.pixel_size)
    labels, repeats = result.label_runs()
    write_volume(path_of(LABELS), labels, result.pixel_size, result.z_step, repeats)
    write_shifts(path_of(SHIFTS), result.shifts, result.scores)
    write_csv(path_of(PAPILLAE), result.papillae.dtype.names, result.papillae.tolist())
    return {
        "shape": (sum(repeats), *labels.shape[1:]),
        "pixel_size_um": result.pixel_size,
        "z_step_um": result.z_step,
        "skin": result.skin,
        "quality": result.quality,
        "reason": result.reason,
        "marks": len(result.marks),
        "mark_points": result.marks,
        "doubts": result.doubts,
        "signs": [sign._asdict() for sign in result.signs],
        "region_share": result.region.mean(),
        "measure_warnings": result.warnings[len(result.doubts) :],
        "outside": result.outside,
        "fidelity": result.fidelity._asdict(),
        "surface_at_um": result.surface_at,
        **result.measures,
    }


@dataclass(frozen=True, kw_only=True)
class StoredDEJ:
    """What ``rcm dej`` left in a folder.

    Attributes
    ----------
    maps : mapping of str to ndarray, (y, x)
        By the keys of `DEJ_MAPS`, ``hidden`` and ``measured``, for those that the folder has.
    shifts : ndarray, (z, 2)
    scores : ndarray, (z,)
    papillae : list of tuple, or None
        The rows of ``papillae.csv``, if the folder has it as gpuskin wrote it.
    shape : tuple of int
        The stack's.
    pixel_size, z_step : float
        In µm.
    source : Path or None
        The stack, as its path was typed.
    summary : mapping
    """

    maps: Mapping[str, np.ndarray]
    shifts: np.ndarray
    scores: np.ndarray
    papillae: list[tuple[Any, ...]] | None
    shape: tuple[int, ...]
    pixel_size: float
    z_step: float
    source: Path | None
    summary: Mapping[str, Any]

    @property
    def layout(self) -> Layout:
        """How the slices lie among those that were saved."""
        return layout_of(self.summary)


def layout_of(summary: Mapping[str, Any]) -> Layout:
    """Return the layout of a junction's stack. Release 0.1.0 always used all slices."""
    from gpuskin.io.stacks import Layout

    shape = tuple(summary["shape"])
    top, bottom = summary.get("top_slice", 0), summary.get("bottom_slice", shape[0] - 1)
    step = -1 if bottom < top else 1
    used, saved = range(top, bottom + step, step), summary.get("saved_slices", shape[0])
    return Layout(shape, used, saved, summary["pixel_size_um"], summary["z_step_um"])


def is_dej_result(folder: Path) -> bool:
    """Tell whether `folder` has the files that every release writes for a junction."""
    needed = "summary.json", "dej.tif", "epidermis.tif", "dermis.tif", SHIFTS
    return all((folder / name).is_file() for name in needed)


def read_dej(folder: Path) -> StoredDEJ:
    """Read the result that ``rcm dej`` wrote for a stack, in this release or an earlier one."""
    import numpy as np

    from gpuskin.io.files import reading
    from gpuskin.io.raster import open_image
    from gpuskin.io.stacks import MAX_SLICE_PIXELS

    with reading(folder):
        whole = is_dej_result(folder)
        summary = json.loads((folder / "summary.json").read_bytes()) if whole else {}
        if "reason" not in summary:  # Another command may have written here since.
            raise InputError(
                f"{folder}: is not a whole result; give the folder that `rcm dej` wrote for a stack"
            )
        if summary["format_version"] > RESULT_FORMAT:
            raise InputError(f"{folder}: was written by a later release; update gpuskin")
        names = DEJ_MAPS | {"hidden": HIDDEN, "measured": MEASURED}
        files = {key: folder / name for key, name in names.items()}
        motion = np.loadtxt(folder / SHIFTS, delimiter=",", skiprows=1, ndmin=2)
        return StoredDEJ(
            maps={
                key: open_image(file).read(MAX_SLICE_PIXELS)[0, ..., 0]
                for key, file in files.items()
                if file.exists()
            },
            shifts=motion[:, 1:3],
            scores=motion[:, 3],
            papillae=_read_papillae(folder / PAPILLAE),
            shape=tuple(summary["shape"]),
            pixel_size=summary["pixel_size_um"],
            z_step=summary["z_step_um"],
            source=next(map(Path, summary["inputs"]), None),
            summary=summary,
        )


def _read_papillae(path: Path) -> list[tuple[Any, ...]] | None:
    # A spreadsheet may have saved it again in its own form; the maps still give the papillae.
    with contextlib.suppress(FileNotFoundError, ValueError):
        rows = [line.split(",") for line in path.read_text("ascii").splitlines()[1:]]
        return [(int(y), int(x), *map(float, sizes), cut == "True") for y, x, *sizes, cut in rows]
    return None
