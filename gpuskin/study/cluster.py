"""Spreading a study over Dask workers, which read and write the files themselves."""

import logging
import os
import queue
import tempfile
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask
from distributed import Client, KilledWorker, Nanny, Scheduler, Security, SpecCluster

import gpuskin
from gpuskin.backend.devices import prepare_device
from gpuskin.backend.probe import one_line
from gpuskin.errors import GpuskinError, UsageError
from gpuskin.io.output import aside
from gpuskin.study.items import Item, Request, Result
from gpuskin.study.lock import LOCK
from gpuskin.study.processing import Task
from gpuskin.study.records import RECORDS
from gpuskin.study.run import log
from gpuskin.study.workers import Plan, prepare_heap

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 10
POLL_SECONDS = 1.0
# How long a cluster may be without workers: before that is said, and before it is given up.
RESTART_SECONDS, GIVE_UP_SECONDS = 5.0, 60.0
Message = tuple[int, str]
# NumPy reads these as it loads, which is before a worker has been given its own environment.
SERIAL_LIBRARIES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
_LOCAL_CONFIG = {
    # CUDA does not work in a fork of a process that has asked the driver for its GPUs.
    "distributed.worker.multiprocessing-method": "spawn",
    # Dask's default makes malloc return every large array to the system, and fault it in again.
    "distributed.nanny.pre-spawn-environ": {},
    # These only feed the dashboard, which is off, and cost each worker a twentieth of a core.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
    # `process_on_cluster` retries a dead worker's inputs itself, to find the one that killed it.
    "distributed.scheduler.allowed-failures": 0,
    # A worker can take longer to restart from a network disk than Dask would wait.
    "distributed.deploy.lost-worker-timeout": "10 minutes",
}


class ClusterError(GpuskinError, ConnectionError):
    """A cluster cannot be reached, was lost, or cannot run gpuskin."""


class WorkersDidNotStartError(ClusterError):
    """Local workers cannot be started, as where no loopback port may be opened."""


def worker_environments(plan: Plan) -> list[dict[str, str]]:
    """Return the variables that give each local worker its threads and its GPU."""
    environments = [{"GPUSKIN_THREADS": str(threads)} for threads in plan.threads]
    for environment, gpu in zip(environments, plan.gpus, strict=False):
        environment["CUDA_VISIBLE_DEVICES"] = gpu
    return environments


@contextmanager
def _spawning_serial() -> Iterator[None]:
    """Give new processes one BLAS thread. Afterwards restore the environment, which Dask edits."""
    before = dict(os.environ)
    os.environ.update(dict.fromkeys(SERIAL_LIBRARIES, "1"))
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _local_cluster(plan: Plan) -> Iterator[SpecCluster]:
    # Even with no dashboard, each process serves HTTP, by default on every interface.
    private = {"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    # Dask runs any code that it is sent, so other accounts on this machine must not get in.
    keys = Security.temporary()
    private |= {"security": keys, "protocol": "tls"}
    scheduler = {"cls": Scheduler, "options": private | {"port": 0}}
    with (
        _spawning_serial(),
        tempfile.TemporaryDirectory(prefix="gpuskin-", ignore_cleanup_errors=True) as scratch,
        dask.config.set(_LOCAL_CONFIG | {"temporary-directory": scratch}),
    ):
        # Dask would pause a worker for good over memory that it does not manage.
        options = private | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
        nannies = {
            index: {"cls": Nanny, "options": options | {"env": environment}}
            for index, environment in enumerate(worker_environments(plan))
        }
        try:
            cluster = SpecCluster(nannies, scheduler, security=keys, silence_logs=logging.CRITICAL)
        except (OSError, RuntimeError) as error:
            raise WorkersDidNotStartError(f"workers did not start ({one_line(error)})") from error
        with cluster:
            yield cluster


@contextmanager
def _connected(request: Request, plan: Plan | None) -> Iterator[Client]:
    with ExitStack() as stack:
        if not log.isEnabledFor(logging.DEBUG):  # Dask logs a traceback for what is reported here.
            client_log = logging.getLogger("distributed.client")
            stack.callback(client_log.setLevel, client_log.level)
            client_log.setLevel(logging.CRITICAL)
        if plan:
            cluster = stack.enter_context(_local_cluster(plan))
            yield stack.enter_context(Client(cluster, set_as_default=False))
            return
        try:
            client = Client(request.scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (ValueError, KeyError) as error:
            raise UsageError(f"{request.scheduler}: is no address; give tcp://HOST:PORT") from error
        except OSError as error:
            raise ClusterError(
                f"{request.scheduler}: no Dask scheduler answers there; start it, or use --workers"
            ) from error
        with client:
            if not client.nthreads():
                log.info("Waiting for the first worker to join %s", request.scheduler)
            try:
                yield client
            except (CancelledError, OSError) as error:
                if isinstance(error, GpuskinError):
                    raise
                raise ClusterError(
                    f"{request.scheduler}: the scheduler was lost; run the command again to go on"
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


def _process_batch(
    version: str, task: Task, items: Sequence[Item], token: str, on_gpu: bool = False
) -> tuple[dict[str, str] | None, list[Message]]:
    """On a worker, return the errors by name, and the messages for the user.

    Results are read from their records, since thumbnails would burden the scheduler. The errors
    are None if another worker began this batch, which means that it died while running it.
    """
    if version != gpuskin.__version__:
        raise ClusterError(
            f"a worker has gpuskin {gpuskin.__version__}, but this is {version}; install the same"
        )
    out = task.request.out
    if not (out / LOCK).exists():
        raise ClusterError(f"{out}: a worker cannot see it; choose an -o that all machines share")
    try:
        (out / RECORDS / token).touch(exist_ok=False)
    except FileExistsError:
        # An external scheduler retries a task three times, and each try would kill a worker.
        return None, []
    log.addHandler(_OUTBOX)
    log.setLevel(logging.DEBUG)
    prepare_device(task.request.device, expected=on_gpu)
    prepare_heap(task.job)
    errors = {result.item.name: result.error for result in task.process(items) if result.error}
    return errors, _OUTBOX.empty()


def batches(items: Sequence[Item], workers: int, largest: int) -> Iterator[Sequence[Item]]:
    """Split `items` into batches that shrink, so that all workers end together."""
    start = 0
    while start < len(items):
        size = min(max((len(items) - start) // (4 * workers), 1), largest)
        yield items[start : start + size]
        start += size


class _Dispatcher:
    """Sends batches to a cluster, and waits for them for as long as it has workers."""

    def __init__(self, client: Client, task: Task, on_gpu: bool) -> None:
        self._client, self._task, self._on_gpu = client, task, on_gpu
        self._running: dict[Any, Sequence[Item]] = {}
        self._ended: queue.SimpleQueue = queue.SimpleQueue()
        self.workers = sum(client.nthreads().values())

    def _sent(self, path: Path) -> Path:
        """Return `path` for a worker. An external cluster's workers have other working folders."""
        return path.absolute() if self._task.request.scheduler else path

    def submit(self, batch: Sequence[Item]) -> None:
        request = self._task.request
        request = replace(request, out=self._sent(request.out), scheduler=None)
        items = []
        for item in batch:
            companions = {role: self._sent(path) for role, path in item.companions.items()}
            items.append(replace(item, path=self._sent(item.path), companions=companions))
        token = aside(Path("batch")).name
        given = gpuskin.__version__, replace(self._task, request=request), items, token
        future = self._client.submit(_process_batch, *given, self._on_gpu, pure=False)
        self._running[future] = batch
        future.add_done_callback(self._ended.put)

    def _next_ended(self) -> Any:
        last_seen, said = time.monotonic(), False
        while True:
            with suppress(queue.Empty):
                return self._ended.get(timeout=POLL_SECONDS)
            workers = sum(self._client.nthreads().values())
            self.workers = max(self.workers, workers)
            if workers or not self.workers:  # The first may wait long in a batch system's queue.
                last_seen, said = time.monotonic(), False
            elif time.monotonic() - last_seen > GIVE_UP_SECONDS:
                raise ClusterError(
                    "the cluster has no workers left; start some, and run this again to go on"
                )
            elif time.monotonic() - last_seen > RESTART_SECONDS and not said:
                log.warning("The cluster has no workers left; waiting %g s", GIVE_UP_SECONDS)
                said = True

    def results(self, suspects: list[Item]) -> Iterator[Result]:
        """Yield the results of all batches. Add those whose worker died to `suspects`."""
        while self._running:
            future = self._next_ended()
            batch = self._running.pop(future)
            errors, messages = None, []
            with suppress(KilledWorker):
                errors, messages = future.result()
            future.release()
            for level, text in messages:
                log.log(level, "%s", text)
            if errors is None:
                suspects += batch
            else:
                yield from (self._fetch(item, errors.get(item.name)) for item in batch)

    def _fetch(self, item: Item, error: str | None) -> Result:
        if error:
            return Result(item, error=error)
        # Opening the folders makes NFS forget that they lacked the record a moment ago.
        out = self._task.request.out
        for folder in (out / RECORDS, out / item.place, out / item.place / RECORDS):
            with suppress(OSError):
                os.scandir(folder).close()
        lost = Result(
            item, error=f"{item.path}: its result cannot be seen in {out}; run this again"
        )
        return self._task.recorded(item) or lost


def process_on_cluster(
    task: Task, items: Sequence[Item], plan: Plan | None = None
) -> Generator[Result, None, None]:
    """Yield each item's result as it is ready, from the workers of `plan` or else the scheduler's.

    An item that kills its worker fails alone.
    """
    with _connected(task.request, plan) as client:
        dispatcher = _Dispatcher(client, task, on_gpu=plan is None or bool(plan.gpus))
        # A cluster that grows on demand has no workers yet, and may get many.
        workers = dispatcher.workers or len(items) // 16 or 1
        for batch in batches(items, workers, task.job.inputs.batch):
            dispatcher.submit(batch)
        suspects: list[Item] = []
        yield from dispatcher.results(suspects)
        # Dask blames all that a dead worker held, so each suspect now runs with nothing beside it.
        for item in suspects:
            guilty: list[Item] = []
            dispatcher.submit([item])
            yield from dispatcher.results(guilty)
            if guilty:
                cause = "each worker that took it died, probably for lack of memory"
                yield Result(item, error=f"{item.path}: {cause}; try it with fewer workers")
