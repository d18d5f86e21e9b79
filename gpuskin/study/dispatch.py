"""Running a study's inputs: in this process, on local workers, or on a scheduler's."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpuskin.backend.devices import prepare_device, repeated
from gpuskin.study.costs import demand_of
from gpuskin.study.items import Item, Result
from gpuskin.study.processing import Task
from gpuskin.study.run import log
from gpuskin.study.workers import (
    Plan,
    plan_workers,
    prepare_heap,
    rival_threads,
    this_machine,
    wants_gpu,
)


def dispatch(task: Task, items: Sequence[Item]) -> Generator[Result, None, None]:
    """Yield each item's result as it is ready."""
    request = task.request
    if request.scheduler:
        from gpuskin.study.cluster import process_on_cluster

        yield from process_on_cluster(_repeating(task, len(items), None), items)
    elif len(items) == 1 or request.live:
        prepare_device(request.device, expected=False)
        yield from task.process(items)
    else:
        yield from _on_this_machine(task, items)


def _on_this_machine(task: Task, items: Sequence[Item]) -> Generator[Result, None, None]:
    request = task.request
    demand = demand_of(request, task.job, items)
    on_gpu = wants_gpu(demand, request.device)
    plan = plan_workers(demand, this_machine(on_gpu), request.workers)
    # If the plan has no GPU, no input may choose one. With 0 repeats, `auto` never starts CUDA.
    repeats = len(items) if on_gpu else 0
    task = _repeating(task, repeats, rival_threads(len(items), request.device))
    if plan.workers < min(request.workers or 0, len(items)):
        log.warning("A GPU in Exclusive Process mode admits one worker, so %d run", plan.workers)
    if plan.workers > 1:
        from gpuskin.study.cluster import WorkersDidNotStartError, process_on_cluster

        log.info("Starting %s", _describe(plan))
        try:
            yield from process_on_cluster(task, items, plan)
            return
        except WorkersDidNotStartError as error:
            if request.workers:
                raise
            log.warning("%s, so the study runs in this process", error)
    prepare_device(request.device, expected=on_gpu)
    prepare_heap(task.job)
    yield from task.process(items)


def _describe(plan: Plan) -> str:
    gpus = len(set(plan.gpus))
    return f"{plan.workers} workers" + (f" on {gpus} GPU{'s' * (gpus > 1)}" if gpus else "")


def _repeating(task: Task, times: int, threads: float | None) -> Task:
    """Return `task` with each input computed within `repeated`, also on a worker."""
    compute = partial(_compute, times, threads, task.job.compute)
    return replace(task, job=replace(task.job, compute=compute))


def _compute(times: int, threads: float | None, compute: Callable[..., Any], *given: Any) -> Any:
    with repeated(times, threads):
        return compute(*given)
