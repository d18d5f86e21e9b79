"""Which slice or tile a file is, from its name or from what it states."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.formats import Place, Raster
from gpuskin.io.notes import record, warn

# A stated depth may be this many steps off an even spacing, from rounding or the stage's error.
DEPTH_TOLERANCE = 0.35
# A larger number in a name is a time since 1970, not a count.
LARGEST_COUNT = 1e9
# Up to this many numbered images with unlike names are skipped. More may be a second series.
MAX_NUMBERED_STRAYS = 2
# A number is a counter if at least this share of its steps are equal, to this tolerance.
COUNTER_SHARE, COUNTER_TOLERANCE = 0.7, 0.15
# In whole numbers, fewer steps other than 1 than this are lost or repeated slices, not rounding.
MIN_ROUNDED_STEPS = 3
HALF_A_DAY = 12 * 3600
# Depth zero is set near the skin's surface, so at most this share of a stack lies above it.
MAX_SHARE_ABOVE_ZERO = 1 / 4
_NUMBERS = (r"([0-9]+(?:[.,][0-9]+)?)", r"([0-9]+)")
_DEPTH_LABEL = re.compile(r"(^|[^a-z])(z|depth)[ =]*$")
# Labels of a number that tells channels or scans apart.
SCAN_LABEL = re.compile(r"(^|[^a-z])(ch|chan|channel|w|tp|rep|repeat|run|cycle|round)$")
_STACK_LABEL = re.compile(r"(^|[^a-z])(c|scan|stack|series)$")
_SETTING_UNIT = re.compile(r" ?(mw|%|v|m?s|sec)(?![a-z\d])")
_SETTING_LABEL = re.compile(r"(gain|power|laser|exp|exposure|pmt)$")
_DEPTH_UNIT = re.compile(r" ?([uμ]m|micron)")
# 10-14-20, 10h14m20 or 101420.
_CLOCK = re.compile(
    r"""
    (?<!\d) (?:\d{8}|\d{6})?                # Perhaps the date, run together with it.
    (?!000) (?P<hours>[01]\d|2[0-3]|\d(?=\D))  # 000012 is a count.
    (?:(?P<mark>[-_.:\ ]?)|h) (?P<minutes>[0-5]\d)
    (?(mark)(?P=mark)|m) (?P<seconds>[0-5]\d)
    (?:[-_.,]?(?P<fraction>\d{3}|\d{6}))?
    (?!\d|(?P=mark)\d\d(?!\d))              # Rejects a date that has a time after it.
    """,
    re.VERBOSE,
)


class Field(NamedTuple):
    """A number that differs between names: the text before it, and its value in each name.

    A fragment is the digits on one side of a point, which may or may not be a decimal point.
    A setting, such as a gain or a power in mW, need not rise evenly from slice to slice.
    """

    label: str
    values: list[float]
    is_time: bool = False
    is_depth: bool = False
    is_fragment: bool = False
    is_setting: bool = False


def _downwards(positions: Sequence[float]) -> list[float]:
    """Return positions that grow with depth. If nearly all are negative, the stage counted down."""
    counted_down = max(positions) <= -min(positions) * MAX_SHARE_ABOVE_ZERO
    return [-value for value in positions] if counted_down else list(positions)


def _clocks(stems: list[str]) -> list[re.Match[str]]:
    """Return the first time that differs in all names. Earlier matches may be a shared date."""
    for clocks in zip(*map(_CLOCK.finditer, stems), strict=False):
        if len({clock[0] for clock in clocks}) == len(stems):
            return list(clocks)
    return []


def _seconds(clock: re.Match[str]) -> float:
    minutes = 60 * int(clock["hours"]) + int(clock["minutes"])
    return 60 * minutes + float(f"{clock['seconds']}.{clock['fraction'] or 0}")


def _time_field(clocks: list[re.Match[str]]) -> Field:
    seconds = [_seconds(clock) % HALF_A_DAY for clock in clocks]
    # A scan may cross noon or midnight, so it is taken to start after the longest gap in 12 hours.
    dial = sorted(seconds)
    _, start = max(pairwise([dial[-1] - HALF_A_DAY, *dial]), key=lambda pair: pair[1] - pair[0])
    return Field("", [(second - start) % HALF_A_DAY for second in seconds], is_time=True)


def name_fields(files: Sequence[Path]) -> list[Field]:
    """Return each way to read a number that differs between the names, the likeliest first."""
    # zm4p5 is one way to write z-4.5.
    stems = [re.sub(r"[−–]|(?<=z)m(?=\d)", "-", file.stem.casefold()) for file in files]
    stems = [re.sub(r"(?<=z)(-?\d+)p(?=\d)", r"\1.", stem) for stem in stems]
    if clocks := _clocks(stems):
        stems = [one.string[: one.start()] + one.string[one.end() :] for one in clocks]
    fields: list[Field] = []
    for pattern in _NUMBERS:
        parts = [re.split(pattern, stem) for stem in stems]
        common = min(map(len, parts))
        for index in (*range(1, common, 2), *range(-2, -common, -2)):
            labels = [part[index - 1] for part in parts]
            # A hyphen is a minus sign only if other names lack it.
            dashes = [len(label) - len(label.rstrip("-")) for label in labels]
            sizes, fewest = [float(part[index].replace(",", ".")) for part in parts], min(dashes)
            values = [-v if dash > fewest else v for v, dash in zip(sizes, dashes, strict=True)]
            values = _downwards(values)
            if len(set(values)) > 1 and all(values != field.values for field in fields):
                label, after = labels[0].rstrip("+-_ "), parts[0][index + 1]
                is_depth = bool(_DEPTH_LABEL.search(label) or _DEPTH_UNIT.match(after))
                is_setting = bool(_SETTING_LABEL.search(label) or _SETTING_UNIT.match(after))
                is_time, is_fragment = min(values) > LARGEST_COUNT, pattern != _NUMBERS[0]
                fields.append(Field(label, values, is_time, is_depth, is_fragment, is_setting))
    return [*fields, _time_field(clocks)] if clocks else fields


def without_strays(files: Sequence[Path]) -> list[Path]:
    """Leave out the images that are not of the series, such as an overview, and say so."""
    forms = {
        file: (re.sub(r"[-+.,\d]+", "0", file.stem.casefold()), file.suffix.lower())
        for file in files
    }
    numbered = [file for file in files if re.search("[0-9]", file.stem)]
    if not numbered:
        return list(files)
    pattern, suffix = Counter(forms[file] for file in numbered).most_common(1)[0][0]
    # A slice's name may end in a remark, such as "dermis", but it begins as the others do.
    kept = [file for file in numbered if forms[file][0].startswith(pattern.partition("0")[0])]
    kept = [file for file in kept if forms[file][0] == pattern or forms[file][1] == suffix]
    kept = kept if len(numbered) - len(kept) <= MAX_NUMBERED_STRAYS else numbered
    strays = sorted(set(files) - set(kept))
    # Copies are named slice, slice (2), slice (3); or slice, slice1, slice2.
    first, *later = sorted(files, key=lambda file: len(file.stem))
    joint = "[-_ (]" if first.stem[-1].isdecimal() else ""
    copy = re.compile(rf"{re.escape(first.stem)}{joint}\D*\d*\)?")
    if later and all(copy.fullmatch(one.stem) and one.suffix == first.suffix for one in later):
        raise InputError(f"{first}: may be the first of its series; number it, or move it away")
    if strays:
        names = ", ".join(stray.name for stray in strays[:5]) + ", ..." * (len(strays) > 5)
        warn(f"{strays[0].parent}: passed over the images not named like the others: {names}")
    return kept


def _counted(values: Sequence[float]) -> list[int]:
    """Return each value's index. Steps are rounded one by one, so their errors do not add up."""
    ordered = sorted(values)
    steps = [after - before for before, after in pairwise(ordered)]
    least = min(steps)
    counts = accumulate((round(step / least) for step in steps), initial=0)
    index = dict(zip(ordered, counts, strict=True))
    return [index[value] for value in values]


def _ranks(values: Sequence[float]) -> list[int]:
    return np.argsort(np.argsort(values)).tolist()


def _is_rounded_line(indices: Sequence[int] | np.ndarray, values: np.ndarray) -> bool:
    """Tell whether `values` are an even rise that was rounded to whole numbers, as 0, 2, 3, 5."""
    steps = np.diff(values) / np.diff(indices)
    if (values % 1).any() or np.ptp(steps) > 1 or 0 < np.sum(steps != 1) < MIN_ROUNDED_STEPS:
        return False
    # Rounding moves each end by up to a half, so the true slope is among these.
    slopes = (np.ptp(values) + np.linspace(-1, 1, 41)) / np.ptp(indices)
    return bool(np.ptp(values - np.outer(slopes, indices), axis=1).min() < 1.05)


def _timed(folder: Path, times: Sequence[float]) -> list[int]:
    """Return each time's index. The pace must be so even that a missing slice would show."""
    ordered = np.sort(times) - min(times)
    steps = np.diff(ordered)
    has_no_double_step = steps.max() < 2 * steps.min() * (1 - COUNTER_TOLERANCE)
    if has_no_double_step or _is_rounded_line(np.arange(len(times)), ordered):
        return _ranks(times)
    if np.mean(steps < steps.min() * (1 + COUNTER_TOLERANCE)) >= COUNTER_SHARE:
        return _counted(times)
    raise InputError(
        f"{folder}: the times in its names are uneven, so it may lack a slice or hold two scans; if"
        " it is one whole stack, give --as-numbered"
    )


def _is_counter(values: np.ndarray) -> bool:
    """Tell a running number from a laser's power or a random identifier, by its even steps."""
    # A counter that starts again has even steps only in the slices' order.
    steps = np.diff([np.sort(values), values])
    usual = np.median(steps, axis=1, keepdims=True)
    even = np.abs(steps - usual) < COUNTER_TOLERANCE * usual
    return bool(even.mean(axis=1).max() >= COUNTER_SHARE)


def _check_agreement(files: Sequence[Path], indices: list[int], other: Field) -> None:
    """Refuse names in which an `other` counter, depth or time contradicts the `indices`."""
    order = np.argsort(indices)
    places, values = np.take(indices, order), np.take(other.values, order)
    steps = np.diff(values)
    if other.is_time:  # A scan may pause, but not go back.
        wrong = steps < 0
    elif other.is_depth or (_is_counter(values) and not other.is_setting):
        steps = steps / np.diff(places)
        usual = np.quantile(steps, 0.5, method="lower")
        if usual > 0 and _is_rounded_line(places, values):
            return
        wrong = np.abs(steps - usual) > DEPTH_TOLERANCE * usual
    elif SCAN_LABEL.search(other.label) or _STACK_LABEL.search(other.label):
        other_scan = files[order[np.flatnonzero(steps)[0] + 1]]
        raise InputError(
            f"{files[order[0]]} and {other_scan.name} are named as two scans or channels; give each"
            " a folder of its own, or, if they are one stack, give --as-numbered"
        )
    else:
        return
    if wrong.any():
        before, after = (files[index] for index in order[wrong.argmax() :][:2])
        raise InputError(
            f"{before}: is followed by {after.name}, so the numbers in the names disagree; restore"
            " any missing slice, or give --as-numbered to go by the running number alone"
        )


def _check_no_wrap(folder: Path, indices: list[int], field: Field, before: list[Field]) -> None:
    """Refuse to order by a `field` that wraps around, as seconds do when the minute changes."""
    clocklike = field.label in ("", ".", ":", "h", "m", "min") and max(field.values) < 60
    for other in before:
        along = [value for _, value in sorted(zip(indices, other.values, strict=True))]
        changes = [after - value for value, after in pairwise(along) if after != value]
        # In the order of the seconds, minute 15 comes before 14, and minute 0 before 59.
        if changes == [-1] or (clocklike and len(changes) == 1 and changes != [1]):
            raise InputError(f"{folder}: its names give two orders; number the slices from the top")


def number_slices(files: Sequence[Path], as_numbered: bool = False) -> dict[int, Path]:
    """Give each file its index in the stack, from 0, by its name. A gap in the numbers stays.

    With `as_numbered`, the running number decides even if another number disagrees with it, and
    times need not be even.
    """
    if len(files) < 2:
        return dict(enumerate(files))
    fields, folder = name_fields(files), files[0].parent
    unique = [field for field in fields if len(set(field.values)) == len(files)]
    if not unique:
        values = max((field.values for field in fields), key=lambda v: len(set(v)), default=[0, 0])
        twice = Counter(values).most_common(1)[0][0]
        one, twin, *_ = (files[i] for i, value in enumerate(values) if value == twice)
        raise InputError(
            f"{one} and {twin.name} have the same slice number, or none; number the slices of one"
            " stack from the top, in a folder of their own"
        )
    field = min(
        unique,
        key=lambda one: (one.is_time, max(_counted(one.values)), one.is_fragment, one.is_depth),
    )
    if not field.is_time:
        indices = _counted(field.values)
    else:
        indices = _ranks(field.values) if as_numbered else _timed(folder, field.values)
    _check_no_wrap(folder, indices, field, fields[: fields.index(field)])
    for other in fields:
        if other is not field and not (as_numbered or field.is_fragment or other.is_fragment):
            _check_agreement(files, indices, other)
    record(slice_order="times in the names" if field.is_time else "numbers in the names")
    return dict(sorted(zip(indices, files, strict=True)))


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


@dataclass(frozen=True)
class Order:
    """Each frame's index in the stack, in the files' order; and any stated step and start, µm."""

    indices: list[int]
    step: float | None = None
    start: float | None = None


def _by_offsets(source: Path, places: list[Place], one_file: bool, as_numbered: bool) -> Order:
    """Order frames by the stage's z, which does not say by itself which end is the top."""
    indices, step = number_depths(source, _downwards([place.offset or 0 for place in places]))
    positions, numbers = [one.position for one in places], [one.number for one in places]
    counters: list[Sequence[int | None]] = [
        positions,
        numbers,
        *([list(range(len(places)))] if one_file else []),
    ]
    counter = next((one for one in counters if len(set(one) - {None}) == len(places)), None)
    if counter is None:
        return Order(indices, step)
    steps = np.diff(np.take(indices, np.argsort(np.array(counter))))
    if (steps < 0).all() and as_numbered:
        return Order([max(indices) - index for index in indices], step)
    if (steps < 0).all():
        raise InputError(
            f"{source}: its z offsets fall as its frames' numbers rise, so either end may be the"
            " top; give --as-numbered, and also --bottom-up if the first frame is the deepest"
        )
    if counter is positions and (steps < 0).any():
        raise InputError(f"{source}: its z offsets and its positions disagree; export it again")
    return Order(indices, step)


def stated_order(
    source: Path, rasters: Sequence[Raster], as_numbered: bool = False
) -> Order | None:
    """Order the frames of `rasters` by the first field of `Place` that differs between them.

    With `as_numbered`, the first frame is the top one even if the stage's z then falls.
    """
    if 1 < (series := len({raster.series for raster in rasters})) < len(rasters):
        raise InputError(f"{source}: holds {series} series or channels; keep one stack in a folder")
    places = [place for one in rasters for place in one.places or [Place()] * one.frames]
    for kind, values in zip(Place._fields, zip(*places, strict=True), strict=True):
        if len(set(values) - {None}) < 2:
            continue
        if None in values:
            raise InputError(
                f"{source}: only some of its slices state their {kind}; export it again"
            )
        record(slice_order=f"stated {kind}s")
        if kind == "depth":
            return Order(*number_depths(source, values), start=min(values))
        if kind == "offset":
            return _by_offsets(source, places, len(rasters) == 1, as_numbered)
        if len(set(values)) < len(values):
            raise InputError(f"{source}: has two slices of one {kind}; export one stack at a time")
        first = min(values)
        return Order([value - first for value in values])
    return None
