"""Where tasks run: local threads or a dask cluster, behind one `map`."""

import itertools
import math
import sys
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numba

from streamtrack.core.extras import require
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.execute.progress import Progress
from streamtrack.execute.resources import Resources, size_text
from streamtrack.io.selection import without_credentials

Item = TypeVar("Item")
Result = TypeVar("Result")

#: Memory of a process with the libraries and kernels loaded, before any task.
BASE_BYTES = 300e6
#: A task's memory when no budget is given: two workers then stay under 1.5 GB.
DEFAULT_TASK_BYTES = 560e6
#: A budget is not spread more thinly than this, unless the number of workers is given too.
SMALL_TASK_BYTES = 150e6
#: Dask pauses a worker at 80% of its limit.
USABLE_SHARE_OF_LIMIT = 0.7
#: Tasks kept at a cluster's scheduler at least, so that workers which join late find work.
CLUSTER_QUEUE = 2000


@dataclass(frozen=True)
class Pool:
    """Workers that run tasks.

    Attributes
    ----------
    workers
        Tasks that run at once.
    threads
        Tasks that share one process.
    memory
        Bytes that one process may use.
    in_flight
        Tasks that are submitted at once.
    strict
        Whether the user set that budget, so that a job which cannot keep it is refused.
    client
        The dask client, or None for local threads.
    reserved
        The part of `memory` that is not for tasks.
    """

    executor: Executor
    workers: int
    threads: int
    memory: float
    in_flight: int
    strict: bool = False
    client: Any = None
    reserved: float = BASE_BYTES

    @property
    def task_bytes(self) -> float:
        """Memory that one task may use."""
        return (self.memory - self.reserved) / self.threads

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `function(item)` for each item, in order. Items are drawn as workers come free."""
        futures: deque[Future[Result]] = deque()
        running: set[Future[Result]] = set()
        try:
            for item in items:
                futures.append(self.executor.submit(function, item))
                running.add(futures[-1])
                if len(running) >= self.in_flight:
                    running = _after_one_ends(running)
                while futures and futures[0] not in running:
                    yield futures.popleft().result()
            while futures:
                while futures[0] in running:
                    running = _after_one_ends(running)
                yield futures.popleft().result()
        finally:
            for future in running:
                future.cancel()

    def run(self, function: Callable[[Item], object], items: Iterable[Item]) -> None:
        """Call `function` on each item, for its effect."""
        deque(self.map(function, items), maxlen=0)

    def fitted(self, task_bytes: float, advice: str = "") -> "Pool":
        """The pool that keeps to the budget with tasks of that size: on threads, fewer may have to run at once."""
        if task_bytes <= self.task_bytes:
            return self
        fitting = int((self.memory - self.reserved) // task_bytes) if self.client is None else 0
        if fitting < 1 and self.strict:
            need = self.reserved + task_bytes * (1 if self.client is None else self.threads)
            raise InputError(
                f"memory is {size_text(self.memory)}, but this job needs at least {size_text(need)}; give more{advice}"
            )
        at_once = max(fitting, 1)
        return self if self.client else replace(self, workers=at_once, threads=at_once, in_flight=at_once)

    @contextmanager
    def counter(self, progress: Progress, stage: str, total: int) -> Iterator[Callable[[], None]]:
        """A function that tasks call, wherever they run, each time that one of `total` steps is done."""
        done = itertools.count(1)

        def advance(_event: object = None) -> None:
            progress(stage, min(next(done), total), total)

        progress(stage, 0, total)
        if self.client is None:
            yield advance
            return
        topic = f"streamtrack-{uuid.uuid4().hex}"
        self.client.subscribe_topic(topic, advance)
        yield partial(_publish, topic)
        self.client.unsubscribe_topic(topic)


def _after_one_ends(running: set[Future[Result]]) -> set[Future[Result]]:
    """The tasks still running. A failure is raised at once, whatever its place in the order."""
    done, running_still = wait(running, return_when=FIRST_COMPLETED)
    for future in done:
        future.result()
    return running_still


def _publish(topic: str) -> None:
    require("distributed", "cluster").get_worker().log_event(topic, 1)


def open_pool(resources: Resources) -> AbstractContextManager[Pool]:
    """The scheduler that `resources` names, else the active dask client, else local threads."""
    scheduler = resources.scheduler or active_client() or "threads"
    if scheduler == "threads":
        return local_pool(resources.workers, resources.memory_bytes)
    return _cluster_pool(scheduler, resources)


def active_client() -> Any:
    """The current dask client, if any. There can be none unless `distributed` was imported."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].Client.current()
    return None


@contextmanager
def local_pool(workers: int | None = None, memory: float = math.inf) -> Iterator[Pool]:
    """Threads of this process: by default one a usable core, as far as the memory allows."""
    cores = numba.config.NUMBA_DEFAULT_NUM_THREADS  # type: ignore[attr-defined]
    workers = workers or max(int(min(cores, (memory - BASE_BYTES) / SMALL_TASK_BYTES)), 1)
    strict = memory < math.inf
    memory = memory if strict else BASE_BYTES + workers * DEFAULT_TASK_BYTES
    with ThreadPoolExecutor(workers, thread_name_prefix="streamtrack") as executor:
        yield Pool(executor, workers, workers, memory, workers, strict)


@contextmanager
def _cluster_pool(scheduler: Any, resources: Resources) -> Iterator[Pool]:
    distributed = require("distributed", "cluster")
    with nullcontext(scheduler) if isinstance(scheduler, distributed.Client) else _connect(scheduler) as client:
        client.wait_for_workers(1)
        members = client.scheduler_info(n_workers=-1)["workers"].values()
        threads = max(member["nthreads"] for member in members)
        workers = resources.workers or sum(member["nthreads"] for member in members)
        limits = [USABLE_SHARE_OF_LIMIT * member["memory_limit"] for member in members if member["memory_limit"]]
        memory = (
            resources.memory_bytes if resources.memory else min([BASE_BYTES + threads * DEFAULT_TASK_BYTES, *limits])
        )
        in_flight = resources.workers or max(2 * workers, CLUSTER_QUEUE)
        try:
            yield Pool(
                client.get_executor(pure=False), workers, threads, memory, in_flight, bool(resources.memory), client
            )
        except (distributed.KilledWorker, distributed.comm.CommClosedError, CancelledError) as error:
            raise StreamtrackError(
                f"the cluster lost its workers or its scheduler ({type(error).__name__}); run again to resume"
            ) from error


def _connect(address: Any) -> Any:
    try:
        return require("distributed", "cluster").Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"scheduler {without_credentials(str(address))} does not answer; give the address that it prints"
        ) from error
