"""How many local workers a study gets, and which cores and GPU each has."""

import math
import multiprocessing
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuskin.backend import cards, thread_count
from gpuskin.backend.devices import (
    USEFUL_THREADS,
    may_use_gpu,
    named_device,
    quicker_device,
    repeated,
)
from gpuskin.backend.heap import reuse_freed_memory
from gpuskin.backend.limits import free_memory
from gpuskin.backend.probe import cuda_started
from gpuskin.study.costs import MEGABYTE, Demand
from gpuskin.study.job import Job

# Starting Python, Dask and gpuskin's libraries, and what each worker adds to that in the parent.
START_SECONDS, START_SECONDS_EACH = 3.0, 0.05
# Workers are started only if they would save this share of the time.
MIN_GAIN = 0.1
# Fewer workers are preferred if they would take only this much longer.
CLOSE_ENOUGH = 0.03
# The share of free memory that is planned for, since what an input needs is only estimated.
MEMORY_SHARE = 0.8
# The next four are estimates. While one worker has the GPU, the others read, measure and write.
WORKERS_PER_GPU = 4
# The share of a GPU worker's time that more threads can shorten.
HOST_PARALLEL = 0.5
# What a worker needs on its GPU, and what CUDA adds to its memory on the host.
GPU_BYTES_PER_WORKER, CUDA_HOST_BYTES = 3000 * MEGABYTE, 1500 * MEGABYTE


@dataclass(frozen=True)
class Machine:
    """What this job may use.

    Attributes
    ----------
    cores : int
    memory : int
        Free bytes.
    gpus : tuple of Card
        Those that the study is to use, each with its free memory as its `memory`.
    """

    cores: int
    memory: int
    gpus: tuple[cards.Card, ...] = ()


@dataclass(frozen=True)
class Plan:
    """Where a study runs.

    Attributes
    ----------
    threads : tuple of int
        Each worker's. With one entry, the study runs in this process.
    gpus : tuple of str
        Each worker's ``CUDA_VISIBLE_DEVICES``, or empty if they get no GPU.
    """

    threads: tuple[int, ...]
    gpus: tuple[str, ...] = ()

    @property
    def workers(self) -> int:
        """The number of processes that compute."""
        return len(self.threads)


def this_machine(with_gpus: bool) -> Machine:
    """Find what this job may use, without creating a CUDA context."""
    visible = cards.visible_cards() if with_gpus else ()
    if visible and visible[0].exclusive and cuda_started():
        # This process holds the GPU, as after `mosaic texture` has clustered, so no worker can.
        return Machine(thread_count(), free_memory(), (visible[0]._replace(memory=0),))
    gpus = [card._replace(memory=cards.free_card_memory(card)) for card in visible]
    return Machine(thread_count(), free_memory(), tuple(gpus))


def prepare_heap(job: Job) -> None:
    """Keep freed memory in a study of stacks, where each input needs arrays like the last one's."""
    if job.inputs.noun == "stacks":
        reuse_freed_memory()


def rival_threads(inputs: int, device: str) -> float:
    """Return how many CPU threads a GPU must beat for ``auto`` to choose it.

    That is about one worker's share of the cores. It is worked out without the number of workers,
    so that ``--workers`` never changes the device.
    """
    cores = thread_count()
    gpus = len(cards.visible_cards()) if may_use_gpu(device) else 0
    alone = min(cores / min(inputs, cores), USEFUL_THREADS)
    return max(cores / (WORKERS_PER_GPU * max(gpus, 1)), alone, min(cores, 2))


def wants_gpu(demand: Demand, device: str) -> bool:
    """Tell whether the study's largest input will go to a GPU."""
    if not may_use_gpu(device) or named_device(device) == "gpu":
        return may_use_gpu(device)
    with repeated(demand.inputs, rival_threads(demand.inputs, device)):
        return quicker_device(0, demand.like, demand.size).device == "gpu"


def plan_workers(demand: Demand, machine: Machine, asked: int | None = None) -> Plan:
    """Share `machine` among the `asked` number of workers, or else the number that is quickest."""
    if asked:
        most, seats = asked, _seats(machine.gpus, asked, 0)
    else:
        most, seats = machine.cores, _seats(machine.gpus, WORKERS_PER_GPU, GPU_BYTES_PER_WORKER)
    most = min(most, demand.inputs)
    if machine.gpus:
        most = min(most, len(seats))
        held = demand.bytes_each + CUDA_HOST_BYTES
        demand = replace(demand, bytes_each=held, parallel=min(demand.parallel, HOST_PARALLEL))
    count = most if asked else _quickest_count(demand, machine, most)
    threads = [max(len(range(index, machine.cores, count)), 1) for index in range(count)]
    return Plan(tuple(threads), tuple(seats[:count]))


def _seats(gpus: Sequence[cards.Card], most: int, bytes_each: int) -> list[str]:
    """Return a GPU's id for each worker that the `gpus` have room for: 0, 1, 0, 1 and so on."""
    return [
        card.id
        for turn in range(most)
        for card in gpus
        if (turn + 1) * bytes_each <= card.memory and not (turn and card.exclusive)
    ]


def _quickest_count(demand: Demand, machine: Machine, most: int) -> int:
    """Return the fewest workers that fit in memory and end about as soon as any number would."""
    if multiprocessing.current_process().daemon:  # A daemon cannot start processes.
        return 1

    def seconds(workers: int) -> float:
        threads = min(machine.cores / workers, USEFUL_THREADS)
        each = demand.seconds * (1 - demand.parallel + demand.parallel / threads)
        start = START_SECONDS + workers * START_SECONDS_EACH if workers > 1 else 0
        return start + math.ceil(demand.inputs / workers) * each

    def fits(workers: int) -> bool:
        return demand.bytes_for(workers, machine.cores) <= MEMORY_SHARE * machine.memory

    # Each GPU gets as many workers as the others, where its memory allows.
    gpus = len(machine.gpus) or 1
    counts = [n for n in range(2, most + 1) if fits(n) and (n < gpus or n % gpus == 0 or n == most)]
    close = (1 + CLOSE_ENOUGH) * min(map(seconds, counts), default=0)
    best = next((count for count in counts if seconds(count) <= close), 1)
    return best if seconds(best) <= (1 - MIN_GAIN) * seconds(1) else 1
