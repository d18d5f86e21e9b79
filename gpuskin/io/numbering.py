"""Which slice a file is, from the numbers in its name or the depth that it states."""

import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

from gpuskin.errors import InputError

# Stages and rounding leave a stated depth this far from its even place, in steps.
DEPTH_TOLERANCE = 0.35


def _readings(files: list[Path]) -> Iterator[list[float]]:
    """Yield each number that all the names have: read as depths such as 4.5, then as whole."""
    for pattern in (r"[0-9]+(?:[.,][0-9]+)?", r"[0-9]+"):
        numbers = [re.findall(pattern, file.stem) for file in files]
        common = min(map(len, numbers))
        for position in (*range(-1, -common - 1, -1), *range(common)):
            yield [float(found[position].replace(",", ".")) for found in numbers]


def _places(numbers: list[float]) -> list[int]:
    """Count steps from neighbour to neighbour, so that the rounding of depths does not add up."""
    ordered = sorted(numbers)
    steps = [after - before for before, after in pairwise(ordered)]
    least = min(steps)
    counts = accumulate((round(step / least) for step in steps), initial=0)
    place = dict(zip(ordered, counts, strict=True))
    return [place[number] for number in numbers]


def number_slices(files: list[Path]) -> dict[int, Path]:
    """Give each numbered file its index in the stack, from 0. A gap in the numbers stays a gap.

    Files with no number in their name, such as a thumbnail, are not slices.
    """
    files = [file for file in files if re.search("[0-9]", file.stem)]
    if len(files) < 2:
        return dict(enumerate(files))
    options = []
    for numbers in _readings(files):
        if len(set(numbers)) == len(files):
            options.append(_places(numbers))
    if not options:
        numbers = max(_readings(files), key=lambda reading: len(set(reading)))
        twice = Counter(numbers).most_common(1)[0][0]
        same = [file for file, number in zip(files, numbers, strict=True) if number == twice]
        raise InputError(
            f"{same[0]} and {same[1].name} have the same slice number; keep one stack in a folder"
        )
    return dict(sorted(zip(min(options, key=max), files, strict=True)))


def number_depths(path: Path, depths: Sequence[float]) -> tuple[list[int], float]:
    """Return the index in the stack `path` of each of `depths` (µm), and the step between them."""
    ordered = sorted(depths)
    steps = [after - before for before, after in pairwise(ordered)]
    if min(steps) == 0:
        twice = ordered[steps.index(0)]
        raise InputError(f"{path}: has two slices at {twice:g} µm; keep one stack in a folder")
    usual = statistics.median_low(steps)
    step = (ordered[-1] - ordered[0]) / sum(round(one / usual) for one in steps)
    places = [(depth - ordered[0]) / step for depth in depths]
    indices = [round(place) for place in places]
    if len(set(indices)) < len(depths) or any(
        abs(place - round(place)) > DEPTH_TOLERANCE for place in places
    ):
        raise InputError(
            f"{path}: its slices are {min(steps):.3g} to {max(steps):.3g} µm apart; "
            "export a stack with one step"
        )
    return indices, round(step, 6)
