"""Tasks on this machine, run by dask's threaded scheduler, so that its configuration and callbacks apply."""

import itertools
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import dask.config
import dask.local
import dask.threaded
from dask.task_spec import Task
from dask.utils import funcname

#: The values of dask's `scheduler` setting that ask for no threads at all, as for a debugger or a profiler.
SYNCHRONOUS = ("sync", "synchronous", "single-threaded")


def is_synchronous() -> bool:
    return dask.config.get("scheduler", None) in SYNCHRONOUS


class Threads:
    """Runs each batch of items as one dask graph."""

    def __init__(self) -> None:
        self._cancelled = threading.Event()

    def map(self, function: Callable[[Any], Any], items: Iterable[Any], at_once: int, batch: int) -> Iterator[Any]:
        """Yield `function(item)` for each item, in order. At most `batch` items and results are held."""
        remaining = iter(items)
        try:
            with ThreadPoolExecutor(at_once, thread_name_prefix="streamtrack") as executor:
                while drawn := list(itertools.islice(remaining, batch)):
                    yield from self._compute(function, drawn, executor)
        finally:
            self._cancelled.clear()

    @contextmanager
    def relay(self, listener: Callable[[], None]) -> Iterator[Callable[[], None]]:
        """A function by which tasks call `listener`. It also ends them once another task has failed."""

        def call() -> None:
            if self._cancelled.is_set():
                raise CancelledError
            listener()

        yield call

    def _compute(self, function: Callable[[Any], Any], items: list[Any], executor: Executor) -> list[Any]:
        waiting = deque(enumerate(items))

        def take_next() -> tuple[int, Any]:
            # dask starts independent tasks in an order of its own, but some files can only be read forward.
            position, item = waiting.popleft()
            return position, function(item)

        name = f"{funcname(function)}-{uuid.uuid4().hex}"
        graph: dict[Any, Task] = {(name, index): Task((name, index), take_next) for index in range(len(items))}
        try:
            if is_synchronous():
                results = dict(dask.local.get_sync(graph, list(graph)))
            else:
                results = dict(dask.threaded.get(graph, list(graph), pool=executor))
        except BaseException:
            self._cancelled.set()
            raise
        return [results[position] for position in range(len(items))]
