"""What a study's inputs will cost in time and memory, estimated from their headers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuskin.backend.timings import Trial
from gpuskin.errors import GpuskinError
from gpuskin.io.notes import noting
from gpuskin.io.raster import open_raster
from gpuskin.study.content import files_of
from gpuskin.study.items import Item, Request
from gpuskin.study.job import Job

MEGABYTE = 1 << 20
# A worker with its libraries and kernels loaded, and the batch that each of its threads holds.
WORKER_BYTES, THREAD_BYTES = 350 * MEGABYTE, 40 * MEGABYTE
# In a long study, the headers of this many evenly spread inputs are read, and of as many of the
# largest on disk.
SAMPLED = 32


@dataclass(frozen=True, kw_only=True)
class Cost:
    """One input's cost to a command, with reading, writing and the report.

    Attributes
    ----------
    seconds, seconds_per_mpx : float
        Of one core: whatever the input's size, and for each million pixels.
    parallel : float
        The share of that time which one process spreads over its threads.
    bytes_per_pixel, bytes_per_um2, megabytes : float
        What a worker holds, with the inputs that it reads ahead: for each pixel of an input, for
        the area that the pixels cover, and whatever the input's size.
    like : str or None
        The kind of work that its method passes to `backend_for`, if it can use a GPU.
    """

    seconds: float
    seconds_per_mpx: float
    parallel: float
    bytes_per_pixel: float
    bytes_per_um2: float = 0
    megabytes: float = 0
    like: Trial | None = None


# The memory figures allow for 16-bit and colour files. `benchmarks/suites/workers.py` compares them
# with what the commands really take.
JUNCTION = Cost(
    seconds=0.1,
    seconds_per_mpx=0.007,
    parallel=0.8,
    bytes_per_pixel=8,
    bytes_per_um2=8,
    like="stack",
)
PHOTOGRAPH = Cost(
    seconds=0.04, seconds_per_mpx=0.004, parallel=0.3, bytes_per_pixel=24, megabytes=50
)
COSTS = {
    "rcm dej": JUNCTION,
    "rcm selftest": replace(JUNCTION, seconds_per_mpx=0.04, bytes_per_pixel=16),
    "mosaic texture": Cost(
        seconds=0.1,
        seconds_per_mpx=0.018,
        parallel=0.8,
        bytes_per_pixel=8,
        megabytes=200,
        like="texture",
    ),
    "lesion features": replace(PHOTOGRAPH, seconds=0.07),
    "lesion classify": replace(PHOTOGRAPH, seconds=0.07),
    # For any other command, by its kind of input.
    "stacks": Cost(seconds=0.1, seconds_per_mpx=0.008, parallel=0.8, bytes_per_pixel=12),
    "mosaics": Cost(
        seconds=0.1, seconds_per_mpx=0.01, parallel=0.8, bytes_per_pixel=12, like="stitch"
    ),
    "photographs": PHOTOGRAPH,
    "masks": replace(PHOTOGRAPH, seconds=0.002),
}
# Options that change a command's cost severalfold.
LAYERS = replace(JUNCTION, seconds_per_mpx=0.02, bytes_per_pixel=12)
EMBEDDINGS = replace(PHOTOGRAPH, seconds=0.5, parallel=0.7, megabytes=800, like="embedding")


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What a study asks of a machine.

    Attributes
    ----------
    inputs : int
    seconds : float
        Of one core, for the average input.
    parallel : float
        As in `Cost`.
    bytes_each : float
        What a worker holds for the largest input, besides itself and its threads.
    like, size
        The arguments of `backend_for` for the largest input.
    """

    inputs: int
    seconds: float
    parallel: float
    bytes_each: float
    like: Trial | None = None
    size: int = 0

    def bytes_for(self, workers: int, cores: int) -> float:
        """Return the most memory that so many `workers` will hold together."""
        return workers * (WORKER_BYTES + self.bytes_each) + cores * THREAD_BYTES


def demand_of(request: Request, job: Job, items: Sequence[Item]) -> Demand:
    """Estimate what `items` ask of a machine."""
    cost = _cost_of(request, job)
    spread = items[:: math.ceil(len(items) / SAMPLED)]
    largest = sorted(items, key=_size_on_disk)[-SAMPLED:] if len(items) > SAMPLED else []
    sizes = [_extent(item, request) for item in (*spread, *largest)]
    usual = sum(pixels for pixels, _ in sizes[: len(spread)]) / len(spread)
    held = max(cost.bytes_per_pixel * pixels + cost.bytes_per_um2 * area for pixels, area in sizes)
    return Demand(
        inputs=len(items),
        seconds=cost.seconds + cost.seconds_per_mpx * usual / 1e6,
        parallel=cost.parallel,
        bytes_each=cost.megabytes * MEGABYTE + held,
        like=cost.like,
        size=1 if cost.like == "embedding" else max(sizes)[0],
    )


def _cost_of(request: Request, job: Job) -> Cost:
    if request.settings.get("layers"):
        return LAYERS
    if (job.model or {}).get("embedding"):
        return EMBEDDINGS
    return COSTS.get(request.command) or COSTS.get(job.inputs.noun, PHOTOGRAPH)


def _size_on_disk(item: Item) -> int:
    try:
        files = list(files_of(item.path).values())
        return len(files) * files[len(files) // 2].stat().st_size
    except (GpuskinError, OSError):  # Reading it will say what is wrong.
        return 0


def _extent(item: Item, request: Request) -> tuple[int, float]:
    """Return an input's pixels, and the µm² that they cover. An unknown pixel is taken as 1 µm."""
    try:
        files = list(files_of(item.path).values())
        with noting():
            raster = open_raster(files[len(files) // 2])
    except (GpuskinError, OSError):
        return 0, 0
    pixels = len(files) * raster.frames * math.prod(raster.size)
    side = item.spacing.get("pixel_size") or request.settings.get("pixel_size") or raster.spacing.x
    return pixels, pixels * (side or 1) ** 2
