"""Where tasks run, and how much memory each may take: local threads or a dask cluster, behind one interface."""

import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import dask.config
from dask.system import CPU_COUNT
from dask.utils import funcname

from streamtrack.core.progress import Progress, silent
from streamtrack.errors import InputError
from streamtrack.execute.cluster import Cluster, active_client, joined
from streamtrack.execute.resources import Resources, size_text
from streamtrack.execute.threads import SYNCHRONOUS, Threads, is_synchronous

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

#: Memory of a process with the libraries and kernels loaded, before any task.
BASE_BYTES = 300e6
#: A task's memory when no budget is given: two workers then stay under 1.5 GB.
DEFAULT_TASK_BYTES = 590e6
#: A budget is not spread more thinly than this, unless the number of workers is given too.
SMALL_TASK_BYTES = 150e6
#: Dask pauses a worker at 80% of its limit.
USABLE_SHARE_OF_LIMIT = 0.7
#: Tasks that are given to a scheduler at once, at least. On a cluster, workers that join late then find work.
QUEUE = 2000
#: Items for each thread in a batch of a streamed map. More would hold more results, and fewer leave threads idle.
STREAMED_ITEMS = 4


@dataclass(frozen=True)
class Pool:
    """Workers that run tasks. A task is a function and an item, and on a cluster both must pickle.

    Attributes
    ----------
    workers
        Tasks that run at once.
    threads
        Tasks that share one process.
    memory
        Bytes that one process may use.
    strict
        Whether the user set that budget, so that a job which cannot keep it is refused.
    reserved
        The part of `memory` that is not for tasks.
    may_grow
        Whether workers that join a cluster later are to be used too.
    """

    scheduler: Threads | Cluster
    workers: int
    threads: int
    memory: float
    strict: bool = False
    progress: Progress = silent
    reserved: float = BASE_BYTES
    may_grow: bool = False

    @property
    def is_local(self) -> bool:
        return isinstance(self.scheduler, Threads)

    @property
    def task_bytes(self) -> float:
        """Memory that one task may use."""
        return (self.memory - self.reserved) / self.threads

    @property
    def lone_task_bytes(self) -> float:
        """The most memory that `fitted` can find for a task."""
        return (self.memory - self.reserved) if self.is_local else self.task_bytes

    def gather(self, function: Callable[[Item], Outcome], items: Iterable[Item], stage: str = "") -> list[Outcome]:
        """`function(item)` for each item, all held at once. Given a `stage`, each item is a step of its progress."""
        items = list(items)
        if not stage:
            return list(self._map(function, items, QUEUE))
        with self.counter(stage, len(items)) as advance:
            return list(self._map(_Counted(function, advance), items, QUEUE))

    def map(self, function: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
        """Yield `function(item)` for each item, in order. On threads, only a few items and results are held."""
        return self._map(function, items, STREAMED_ITEMS * self.workers)

    def run(self, function: Callable[[Item], object], items: Iterable[Item], stage: str = "") -> None:
        """Call `function` on each item, for its effect."""
        self.gather(function, items, stage)

    def fitted(self, task_bytes: float, advice: str = "") -> "Pool":
        """The pool that keeps to the budget with tasks of that size: on threads, fewer may have to run at once."""
        if task_bytes <= self.task_bytes:
            return self
        if self.strict and task_bytes > self.lone_task_bytes:
            need = self.reserved + task_bytes * (1 if self.is_local else self.threads)
            raise InputError(
                f"memory is {size_text(self.memory)}, but this job needs at least {size_text(need)}; give more{advice}"
            )
        if not self.is_local:
            return self
        at_once = max(int(self.lone_task_bytes // task_bytes), 1)
        return replace(self, workers=at_once, threads=at_once)

    def holding(self, size: float) -> "Pool":
        """The pool while the client holds that many bytes more, which local tasks then cannot have."""
        return replace(self, reserved=self.reserved + size) if self.is_local else self

    def on_this_machine(self) -> "Pool":
        """This pool if it is local, else threads of the client."""
        return self if self.is_local else local_pool(None, self.memory if self.strict else math.inf, self.progress)

    @contextmanager
    def counter(self, stage: str, total: int) -> Iterator[Callable[[], None]]:
        """A function that tasks call, wherever they run, each time that one of `total` steps is done.

        It is also where a task ends if the job is cancelled.
        """
        lock = threading.Lock()
        done = 0

        def advance(steps: int = 1) -> None:
            nonlocal done
            with lock:
                if done < total:
                    done = min(done + steps, total)
                    self.progress(stage, done, total)

        logger.info("%s: %d steps, %d at a time", stage, total, self.workers)
        self.progress(stage, 0, total)
        with self.scheduler.relay(advance) as relayed:
            yield relayed
        advance(total)  # a cluster's last messages may come after its results

    def _map(self, function: Callable[[Item], Outcome], items: Iterable[Item], batch: int) -> Iterator[Outcome]:
        if isinstance(self.scheduler, Threads):
            return self.scheduler.map(function, items, self.workers, batch)
        return self.scheduler.map(function, items, max(2 * self.workers, QUEUE) if self.may_grow else self.workers)


class _Counted:
    """A function that counts a step each time that it returns."""

    def __init__(self, function: Callable[[Any], Any], advance: Callable[[], None]) -> None:
        self.__name__ = funcname(function)  # for dask's dashboard
        self._function = function
        self._advance = advance

    def __call__(self, item: Any) -> Any:
        outcome = self._function(item)
        self._advance()
        return outcome


@contextmanager
def open_pool(resources: Resources, progress: Progress | None = None) -> Iterator[Pool]:
    """The scheduler that `resources` names, else the active dask client, else local threads."""
    progress = progress or silent
    is_set_to_local = dask.config.get("scheduler", None) in ("threads", "threading", *SYNCHRONOUS)
    scheduler = resources.scheduler or (None if is_set_to_local else active_client())
    if scheduler in (None, "threads"):
        yield local_pool(resources.workers, resources.memory_bytes, progress)
        return
    with joined(scheduler) as cluster:
        yield _cluster_pool(cluster, resources, progress)


def local_pool(workers: int | None = None, memory: float = math.inf, progress: Progress = silent) -> Pool:
    """Threads of this process: by default dask's `num_workers`, else one a core, as far as the memory allows."""
    if is_synchronous():
        workers = 1
    elif workers is None:
        cores = dask.config.get("num_workers", None) or CPU_COUNT
        workers = max(int(min(cores, (memory - BASE_BYTES) / SMALL_TASK_BYTES)), 1)
    strict = memory < math.inf
    if not strict:
        memory = BASE_BYTES + workers * DEFAULT_TASK_BYTES
    return Pool(Threads(), workers, workers, memory, strict, progress)


def _cluster_pool(cluster: Cluster, resources: Resources, progress: Progress) -> Pool:
    members = cluster.workers()
    threads = max(member["nthreads"] for member in members)
    workers = resources.workers or sum(member["nthreads"] for member in members)
    strict = resources.memory is not None
    limits = [USABLE_SHARE_OF_LIMIT * member["memory_limit"] for member in members if member["memory_limit"]]
    memory = resources.memory_bytes if strict else min([BASE_BYTES + threads * DEFAULT_TASK_BYTES, *limits])
    return Pool(cluster, workers, threads, memory, strict, progress, may_grow=resources.workers is None)
