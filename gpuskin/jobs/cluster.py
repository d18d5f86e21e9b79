"""Spreading a study over Dask workers, which read and write the files themselves."""

import logging
import os
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import dask
from distributed import Client, KilledWorker, Nanny, Scheduler, Security, SpecCluster, as_completed

import gpuskin
from gpuskin.backend import backend_for, thread_count
from gpuskin.errors import GpuskinError, UsageError
from gpuskin.jobs.items import Item, Result, Spread
from gpuskin.jobs.processing import Task
from gpuskin.jobs.run import log

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 10
Message = tuple[int, str]
_LOCAL_CONFIG = {
    # Dask's default makes malloc return every large array to the system, and fault it in again.
    "distributed.nanny.pre-spawn-environ": {},
    # These feed a dashboard that there is not, at a twentieth of a core for each worker.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
    # What a dead worker held is run again by `process_on_cluster`, which can tell the culprit.
    "distributed.scheduler.allowed-failures": 0,
    # A worker can take longer to restart from a network disk than Dask would wait.
    "distributed.deploy.lost-worker-timeout": "10 minutes",
}


class ClusterError(GpuskinError, ConnectionError):
    """A cluster cannot be reached, was lost, or cannot run gpuskin."""


def worker_environments(workers: int, device: str) -> list[dict[str, str]]:
    """Return each local worker's share of the cores, and its GPU if there are any."""
    gpus: list[str] = []
    if backend_for(device).device == "gpu":
        count = sys.modules["cupy"].cuda.runtime.getDeviceCount()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
    environments = []
    for index in range(workers):
        share = str(max(len(range(index, thread_count(), workers)), 1))
        environment = {
            **dict.fromkeys(("GPUSKIN_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"), share),
            **dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
        }
        if gpus:
            environment["CUDA_VISIBLE_DEVICES"] = gpus[index % len(gpus)]
        environments.append(environment)
    return environments


@contextmanager
def _local_cluster(workers: int, device: str) -> Iterator[SpecCluster]:
    # Even with no dashboard, each process serves HTTP, by default on every interface.
    private = {"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    # Dask runs any code that it is sent, so other accounts on this machine must not get in.
    keys = Security.temporary()
    private |= {"security": keys, "protocol": "tls"}
    scheduler = {"cls": Scheduler, "options": private | {"port": 0}}
    environment_before = dict(os.environ)
    with (
        tempfile.TemporaryDirectory(prefix="gpuskin-", ignore_cleanup_errors=True) as scratch,
        dask.config.set(_LOCAL_CONFIG | {"temporary-directory": scratch}),
    ):
        # Dask would pause a worker for good over memory that it does not manage.
        options = private | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
        nannies = {
            index: {"cls": Nanny, "options": options | {"env": environment}}
            for index, environment in enumerate(worker_environments(workers, device))
        }
        try:
            with SpecCluster(
                nannies, scheduler, security=keys, silence_logs=logging.CRITICAL
            ) as cluster:
                yield cluster
        finally:
            for name in os.environ.keys() - environment_before.keys():  # Nannies leave theirs.
                del os.environ[name]


@contextmanager
def _connected(spread: Spread, device: str) -> Iterator[Client]:
    with ExitStack() as stack:
        if not log.isEnabledFor(logging.DEBUG):  # Dask logs a traceback for what is reported here.
            client_log = logging.getLogger("distributed.client")
            stack.callback(client_log.setLevel, client_log.level)
            client_log.setLevel(logging.CRITICAL)
        if spread.scheduler is None:
            cluster = stack.enter_context(_local_cluster(spread.workers or 1, device))
            yield stack.enter_context(Client(cluster, set_as_default=False))
            return
        try:
            client = Client(spread.scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (ValueError, KeyError) as error:
            raise UsageError(f"{spread.scheduler}: is no address; give tcp://HOST:PORT") from error
        except OSError as error:
            raise ClusterError(
                f"{spread.scheduler}: no Dask scheduler answers there; start it, or use --workers"
            ) from error
        with client:
            if not client.nthreads():
                log.info("Waiting for the first worker to join %s", spread.scheduler)
            try:
                yield client
            except (CancelledError, OSError) as error:
                if isinstance(error, GpuskinError):
                    raise
                raise ClusterError(
                    f"{spread.scheduler}: the scheduler was lost; run the command again to go on"
                ) from error


class _Outbox(logging.Handler):
    """Keeps a worker's messages until a task carries them to the user."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: deque[Message] = deque()

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append((record.levelno, record.getMessage()))

    def empty(self) -> list[Message]:
        assert self.lock is not None
        with self.lock:
            return [self.messages.popleft() for _ in range(len(self.messages))]


_OUTBOX = _Outbox()


def _on_worker(version: str, work: Callable[..., Any], *given: Any) -> tuple[Any, list[Message]]:
    if version != gpuskin.__version__:
        raise ClusterError(
            f"a worker has gpuskin {gpuskin.__version__}, but this is {version}; install the same"
        )
    log.addHandler(_OUTBOX)
    log.setLevel(logging.DEBUG)
    return work(*given), _OUTBOX.empty()


def _submit(client: Client, work: Callable[..., Any], *given: Any) -> Any:
    return client.submit(_on_worker, gpuskin.__version__, work, *given, pure=False)


def _receive(future: Any) -> Any:
    result, messages = future.result()
    for level, text in messages:
        log.log(level, "%s", text)
    return result


def _process_batch(task: Task, items: Sequence[Item]) -> dict[str, str]:
    """Return the errors, by name. All else goes by the records, since it may hold thumbnails."""
    # A worker that died may have finished the first of these.
    results = task.process([item for item in items if task.records.recall(item) is None])
    return {result.item.name: result.error for result in results if result.error}


def batches(items: Sequence[Item], workers: int, largest: int) -> Iterator[Sequence[Item]]:
    """Split `items` into batches that shrink, so that all workers end together."""
    start = 0
    while start < len(items):
        size = min(max((len(items) - start) // (4 * workers), 1), largest)
        yield items[start : start + size]
        start += size


def _anchored(value: Any) -> Any:
    """Return `value` with its paths absolute, as a cluster's workers have other working folders."""
    if isinstance(value, Path):
        return value.absolute()
    if isinstance(value, dict):
        return {key: _anchored(item) for key, item in value.items()}
    if hasattr(value, "__dataclass_fields__"):
        own = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
        return replace(value, **_anchored(own))
    return value


def call_on_cluster(spread: Spread, work: Callable[..., Any], *given: Any) -> Any:
    """Return ``work(*given)``, computed by one worker of the cluster at ``spread.scheduler``."""
    with _connected(spread, "cpu") as client:
        return _receive(_submit(client, work, *map(_anchored, given)))


def process_on_cluster(
    task: Task, items: Sequence[Item], spread: Spread
) -> Generator[Result, None, None]:
    """Yield each item's result as it is ready. An item that kills its worker fails alone."""
    if spread.workers:
        spread = Spread(min(spread.workers, len(items)))
    sent = _anchored if spread.scheduler else lambda value: value

    with _connected(spread, task.settings.device) as client:

        def submit(batch: Sequence[Item]) -> Any:
            return _submit(client, _process_batch, sent(task), [sent(item) for item in batch])

        # A cluster that grows on demand has no workers yet, and may get many.
        workers = sum(client.nthreads().values()) or len(items) // 16 or 1
        running = {submit(part): part for part in batches(items, workers, task.job.inputs.batch)}
        suspects: list[Item] = []
        for future in as_completed(running, loop=client.loop):
            batch = running.pop(future)
            try:
                yield from _results(task, batch, _receive(future))
            except KilledWorker:
                suspects += batch
            future.release()
        # Dask blames all that a dead worker held, so each suspect now runs with nothing beside it.
        for item in suspects:
            try:
                yield from _results(task, [item], _receive(submit([item])))
            except KilledWorker:
                cause = "each worker that took it died, probably for lack of memory"
                yield Result(item, f"{item.path}: {cause}; try it with fewer workers")


def _results(task: Task, batch: Sequence[Item], errors: dict[str, str]) -> Iterator[Result]:
    for item in batch:
        if item.name in errors:
            yield Result(item, errors[item.name])
        elif result := task.records.fetch(item):
            yield result
        else:
            raise ClusterError(
                f"{task.records.out}: what the workers wrote there cannot be seen here; "
                "choose an -o that all machines share"
            )
