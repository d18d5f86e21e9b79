"""Sub-pixel registration of pairs of images, and of the slices of a stack."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from gpuskin.backend import Array, backend_of, follows_array, to_host
from gpuskin.errors import InputError
from gpuskin.ops.correlation import Correlator
from gpuskin.ops.grey import as_images

# A slice that matches its neighbour poorly is also tried against this many earlier ones.
LOOK_BACK = 5
# A match is poor when it scores under this share of the recent ones.
POOR_SHARE = 0.6
# The usual score is capped, since duplicate slices score 1 and would make the next look poor.
MAX_USUAL_SCORE = 0.75
# While tilted skin enters the view, its edge sweeps across a slice that is otherwise black, and can
# match far away. So in such a slice, a shift of over so many pixels needs this much evidence.
USUAL_STEP, JUMP_EVIDENCE = 10.0, 2.0
# A slice is partly black if its SD is over this share of its mean.
PARTLY_BLACK = 0.8


@dataclass(frozen=True)
class Registration:
    """Shifts and how well each is supported.

    Attributes
    ----------
    shifts : array, (n, 2)
        Pixels (dy, dx) that the content has moved.
    scores : array, (n,)
        Band-passed correlation with the matched image: 1 for itself, near 0 for an unrelated one.
    """

    shifts: Array
    scores: Array


@follows_array
def register_pairs(reference: Array, moving: Array) -> Registration:
    """Find how far each of `moving` has moved from its `reference`; both are ``(n, y, x)``.

    Any shift that leaves about a tenth of the frame in common can be found.
    """
    reference, moving = as_images(reference, 3), as_images(moving, 3)
    if reference.shape != moving.shape:
        raise InputError(f"cannot pair images of shapes {reference.shape} and {moving.shape}")
    peaks = _wide_peaks(reference, moving)
    return Registration(peaks[:, :2], peaks[:, 2])


def _wide_peaks(reference: Array, moving: Array) -> Array:
    wide = Correlator(moving.shape[1:], padded=True)
    return backend_of(moving).map_batches(
        lambda first, second: wide.peaks(wide.spectra(first), wide.spectra(second)),
        reference,
        moving,
        item_bytes=wide.item_bytes,
    )


def _is_match(peak: np.ndarray, frame: Array) -> bool:
    """Tell whether one of a `Correlator`'s peaks for `frame` is more than chance would give."""
    dy, dx, _, evidence = peak
    if 1 < evidence < JUMP_EVIDENCE and math.hypot(dy, dx) > USUAL_STEP:
        samples = to_host(frame[::8, ::8])
        return bool(samples.std() < PARTLY_BLACK * samples.mean())
    return bool(evidence > 1)


class StackRegistrar:
    """Registers slices as they come, each to the earlier slice that matches it best.

    A slice that matches none keeps its predecessor's place, and later slices step over it. Only
    earlier slices count, so the result does not depend on how they are batched.

    Attributes
    ----------
    item_bytes : int
        Memory held for each slice of a batch.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._correlator = Correlator(shape, padded=False)
        self._near = np.array(shape) / 4
        self.item_bytes = 4 * shape[0] * shape[1]
        self._last_frame: Array = None
        self._spectra: Array = None
        self._shifts: list[np.ndarray] = []
        self._scores: list[float] = []
        self._neighbour_scores: list[float] = []

    @property
    def result(self) -> Registration:
        """The slices so far, relative to the first, on the host."""
        return Registration(np.reshape(self._shifts, (-1, 2)), np.array(self._scores))

    def push(self, frames: Array) -> np.ndarray:
        """Register the next ``(n, y, x)`` slices, and return their shifts on the host."""
        backend, correlator, count = backend_of(frames), self._correlator, len(frames)
        spectra = backend.map_batches(correlator.spectra, frames, item_bytes=correlator.item_bytes)
        if self._spectra is None:
            self._shifts.append(np.zeros(2))
            self._scores.append(1.0)
            self._last_frame, frames = frames[:1], frames[1:]
        else:
            spectra = backend.xp.concatenate([self._spectra, spectra])
        if len(frames):
            self._link(frames, spectra)
            self._last_frame = frames[-1:]
        self._last_frame, self._spectra = self._last_frame.copy(), spectra[-LOOK_BACK:].copy()
        return np.array(self._shifts[-count:])

    def _peaks(self, reference: Array, moving: Array) -> Array:
        return backend_of(moving).map_batches(
            self._correlator.peaks, reference, moving, item_bytes=self._correlator.item_bytes
        )

    def _link(self, frames: Array, spectra: Array) -> None:
        """Place `frames`, whose spectra are the last of `spectra`."""
        first = len(spectra) - len(frames)
        # A slice that holds a NaN matches nothing.
        neighbours = np.nan_to_num(to_host(self._peaks(spectra[first - 1 : -1], spectra[first:])))
        matches = [{1: peak} for peak in neighbours]
        poor = [index for index, peak in enumerate(neighbours) if self._is_poor(peak)]
        if poor:
            for (index, lag), peak in self._search_further(frames, spectra, poor):
                matches[index][lag] = peak
        for frame, by_lag in zip(frames, matches, strict=True):
            sound = [(lag, peak) for lag, peak in by_lag.items() if _is_match(peak, frame)]
            lag, peak = max(sound, key=lambda match: match[1][2], default=(1, np.zeros(4)))
            self._shifts.append(self._shifts[-lag] + peak[:2])
            self._scores.append(float(peak[2]))

    def _is_poor(self, peak: np.ndarray) -> bool:
        usual = statistics.median(self._neighbour_scores[-LOOK_BACK:] or [0.5])
        self._neighbour_scores.append(float(peak[2]))
        far = (np.abs(peak[:2]) > self._near).any()
        return bool(far or peak[3] < 1.5 or peak[2] < POOR_SHARE * min(usual, MAX_USUAL_SCORE))

    def _search_further(
        self, frames: Array, spectra: Array, poor: list[int]
    ) -> list[tuple[tuple[int, int], np.ndarray]]:
        """Try each poor slice against its neighbour at any shift, and against earlier slices."""
        xp = backend_of(frames).xp
        first = len(spectra) - len(frames)
        before = xp.stack([frames[i - 1] if i else self._last_frame[0] for i in poor])
        peaks = [_wide_peaks(before, xp.stack([frames[i] for i in poor]))]
        earlier = [(i, lag) for i in poor for lag in range(2, min(LOOK_BACK, first + i) + 1)]
        if earlier:
            reference = xp.stack([spectra[first + i - lag] for i, lag in earlier])
            peaks.append(self._peaks(reference, xp.stack([spectra[first + i] for i, _ in earlier])))
        tried = [(i, 1) for i in poor] + earlier
        return list(zip(tried, np.nan_to_num(to_host(xp.concatenate(peaks))), strict=True))


@follows_array
def register_stack(stack: Array) -> Registration:
    """Register each slice of a ``(z, y, x)`` stack to the first, with a score for each.

    A slice that matches none of the five before it scores 0 and keeps its predecessor's shift.
    The result is on the stack's device.
    """
    stack = as_images(stack, 3)
    backend = backend_of(stack)
    registrar = StackRegistrar(stack.shape[1:])
    for frames in backend.stream(stack, registrar.item_bytes):
        registrar.push(frames)
    return Registration(backend.put(registrar.result.shifts), backend.put(registrar.result.scores))


def stack_shifts(stack: Array) -> Array:
    """Find how far each slice's content has moved since the first slice.

    Parameters
    ----------
    stack : array, (z, y, x)

    Returns
    -------
    array, (z, 2)
        (dy, dx) in pixels. `register_stack` also gives scores.
    """
    return register_stack(stack).shifts
