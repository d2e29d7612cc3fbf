"""Tasks on a dask cluster. Every worker that takes one must have the client's build of streamtrack."""

import logging
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from dask.utils import funcname

from streamtrack.core.build import build_id, check_same_build
from streamtrack.core.extras import require
from streamtrack.core.locations import name_of
from streamtrack.errors import InputError, StreamtrackError

logger = logging.getLogger(__name__)

#: Seconds between looks at whether the job was cancelled, and at whether the cluster still has a worker.
CANCEL_INTERVAL = 0.2
WORKER_INTERVAL = 10


def active_client() -> Any:
    """The current dask client, if any. There can be none unless `distributed` was imported."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].Client.current()
    return None


@contextmanager
def joined(scheduler: Any) -> Iterator["Cluster"]:
    """The cluster of a `Client`, or of a scheduler's address."""
    distributed = require("distributed", "cluster")
    with nullcontext(scheduler) if isinstance(scheduler, distributed.Client) else _connect(scheduler) as client:
        try:
            yield Cluster(client)
        except (distributed.KilledWorker, distributed.comm.CommClosedError, CancelledError) as error:
            raise StreamtrackError(
                f"the cluster lost its workers or its scheduler ({type(error).__name__}); run again to resume"
            ) from error


class Cluster:
    """Submits tasks through a dask client."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._executor = client.get_executor(pure=False)
        self._listener_error: BaseException | None = None

    def workers(self) -> list[dict[str, Any]]:
        """What the scheduler knows of each worker, once there is one."""
        while not (workers := self.client.scheduler_info(n_workers=-1)["workers"]):
            self._announce_waiting()
            self.client.submit(int, pure=False).result()  # an adaptive cluster starts workers only for a task
        self._check_builds()
        return list(workers.values())

    def map(self, function: Callable[[Any], Any], items: Iterable[Any], in_flight: int) -> Iterator[Any]:
        """Yield `function(item)` for each item, in order, with at most `in_flight` tasks submitted."""
        task = _SameBuild(function)
        futures: deque[Future[Any]] = deque()
        running: set[Future[Any]] = set()
        try:
            for item in items:
                futures.append(self._executor.submit(task, item))
                running.add(futures[-1])
                if len(running) >= in_flight:
                    running = self._after_one_ends(running)
                while futures and futures[0] not in running:
                    yield futures.popleft().result()
            while futures:
                while futures[0] in running:
                    running = self._after_one_ends(running)
                yield futures.popleft().result()
        finally:
            for future in running:
                future.cancel()

    @contextmanager
    def relay(self, listener: Callable[[], None]) -> Iterator[Callable[[], None]]:
        """A function by which tasks call `listener` in the client. What that raises is raised by `map`."""
        topic = f"streamtrack-{uuid.uuid4().hex}"

        def receive(_event: object) -> None:
            try:
                if self._listener_error is None:
                    listener()
            except BaseException as error:  # this is the client's own thread, which would only log it
                self._listener_error = error

        self.client.subscribe_topic(topic, receive)
        try:
            yield partial(_publish, topic)
        finally:
            with suppress(OSError):
                self.client.unsubscribe_topic(topic)
        self._raise_listener_error()

    def _after_one_ends(self, running: set[Future[Any]]) -> set[Future[Any]]:
        """The tasks still running. A failure is raised at once, whatever its place in the order."""
        next_look = time.monotonic() + WORKER_INTERVAL
        is_announced = False
        while True:
            done, unfinished = wait(running, CANCEL_INTERVAL, FIRST_COMPLETED)
            self._raise_listener_error()
            for future in done:
                future.result()
            if done:
                return unfinished
            if not is_announced and time.monotonic() > next_look:
                next_look = time.monotonic() + WORKER_INTERVAL
                if is_announced := not self.client.nthreads():
                    self._announce_waiting()

    def _raise_listener_error(self) -> None:
        if self._listener_error is not None:
            raise self._listener_error

    def _announce_waiting(self) -> None:
        logger.warning("waiting for a worker to join the scheduler at %s", name_of(self.client.scheduler.address))

    def _check_builds(self) -> None:
        """Refuse workers so different that they could not even load a task."""

        def worker_build() -> str:  # a nested function is sent as code, and needs no module of ours
            try:
                from streamtrack.core import build
            except ImportError:
                return "of an early version, or none"
            return build.build_id()

        for build in self.client.run(worker_build, on_error="ignore").values():
            check_same_build(build_id(), build)


class _SameBuild:
    """A function that refuses to run under another build, as on a worker that joined late."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.__name__ = funcname(function)  # for dask's dashboard
        self._function = function
        self._build = build_id()

    def __call__(self, item: Any) -> Any:
        check_same_build(self._build, build_id())
        return self._function(item)


def _publish(topic: str) -> None:
    require("distributed", "cluster").get_worker().log_event(topic, 1)


def _connect(address: Any) -> Any:
    try:
        return require("distributed", "cluster").Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError):
        raise InputError(
            f"scheduler {name_of(str(address))} does not answer; give the address that it prints"
        ) from None
