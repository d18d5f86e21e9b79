"""What the CPU and a GPU have in common."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array."""


class Backend(ABC):
    """The libraries of one device, and how work is batched on it.

    Attributes
    ----------
    device : {"cpu", "gpu"}
    libraries : str
        Their names, for a summary.
    xp, fft, ndimage : module
        NumPy, `scipy.fft` and `scipy.ndimage`, or CuPy's counterparts.
    kernels : module
        `gpuskin_kernels.cpu` or `gpuskin_kernels.cuda`.
    """

    device: str
    libraries: str
    xp: Any
    fft: Any
    ndimage: Any
    kernels: Any

    @abstractmethod
    def active(self) -> AbstractContextManager[Any]:
        """Return a context in which new arrays are made on this device."""

    @abstractmethod
    def put(self, array: Array) -> Array:
        """Return `array` on this device, copied only if it is elsewhere."""

    @abstractmethod
    def stream(self, array: Array, item_bytes: int) -> Iterator[Array]:
        """Yield `array` on this device, in order, in batches along its first axis.

        `item_bytes` is the memory that the caller holds for one item while it works on a batch.
        """

    @abstractmethod
    def each(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Return `work`'s result for each item: on all the CPU's threads, or for a GPU, on this."""

    @abstractmethod
    def _run_batches(
        self, work: Callable[[slice], Array], count: int, item_bytes: int
    ) -> list[Array]: ...

    def run_batches(self, work: Callable[..., Any], *arrays: Array, item_bytes: int) -> list[Any]:
        """Apply `work` to batches of `arrays` along their first axis, and list the results.

        `work` may write only to its own batches, and must give the same if it is repeated: the CPU
        runs batches on several threads, and a GPU repeats a batch in halves when memory runs out.
        `item_bytes` is its working memory for one item.
        """
        return self._run_batches(
            lambda part: work(*(array[part] for array in arrays)), len(arrays[0]), item_bytes
        )

    def map_batches(self, work: Callable[..., Array], *arrays: Array, item_bytes: int) -> Array:
        """Do as `run_batches` does, and join the results."""
        results = self.run_batches(work, *arrays, item_bytes=item_bytes)
        return results[0] if len(results) == 1 else self.xp.concatenate(results)


def batch_slices(count: int, size: int) -> list[slice]:
    """Split `count` items into even batches of at most `size`, or of one if `size` is less."""
    batches = max(-(-count // max(size, 1)), 1)
    bounds = np.linspace(0, count, batches + 1).round().astype(int).tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
