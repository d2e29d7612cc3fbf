"""Small inputs, each whole on one core: in processes of this machine, or as tasks of a dask cluster.

Much of a small job is calibration and bookkeeping, which threads cannot share out.
"""

import gc
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from streamtrack.batch.delivering import deliver, pending
from streamtrack.batch.ledger import Entry
from streamtrack.batch.pipeline import Item
from streamtrack.core.build import build_id, check_same_build
from streamtrack.core.extras import require
from streamtrack.core.progress import silent
from streamtrack.execute.cluster import Cluster
from streamtrack.execute.pool import BASE_BYTES, DEFAULT_TASK_BYTES, Pool

#: A larger input has enough blocks to keep the workers busy by itself.
SMALL_VOXELS = 2**25
#: A process takes a second or two to start, which fewer items than this do not repay.
LEAST_ITEMS_A_PROCESS = 6
#: Tasks that wait on a cluster which may grow, so that it has a reason to.
QUEUE = 100


def lanes_for(pool: Pool, items: int) -> int:
    """How many small items to run at once. At 1, each had better have the whole pool in its turn."""
    if not pool.is_local:
        return min(max(2 * pool.workers, QUEUE) if pool.may_grow else pool.workers, items)
    affordable = (pool.memory - BASE_BYTES) // (BASE_BYTES + DEFAULT_TASK_BYTES) if pool.strict else pool.workers
    return int(max(min(pool.workers, affordable, items // LEAST_ITEMS_A_PROCESS), 1))


def deliver_side_by_side(
    items: Iterable[tuple[int, Item]], overwrite: bool, pool: Pool, lanes: int
) -> Iterator[tuple[int, Item, Entry]]:
    """Yield each item, with its position and its entry, as it ends. Those that no lane can take are left pending."""
    executor: Executor
    deaths: type[Exception]
    if isinstance(pool.scheduler, Cluster):
        executor = pool.scheduler.client.get_executor(pure=False)
        deaths = require("distributed", "cluster").KilledWorker
        memory = BASE_BYTES + pool.task_bytes
    else:
        executor = _Processes(lanes)
        deaths = BrokenProcessPool
        memory = (pool.memory - BASE_BYTES) / lanes
    running: dict[Future[Entry], tuple[int, Item]] = {}

    def ended() -> Iterator[tuple[int, Item, Entry]]:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            position, item = running.pop(future)
            try:
                entry = future.result()
            except deaths:
                entry = replace(pending(item), status="failed", error="its process died, as for want of memory")
            yield position, item, entry

    try:
        for position, item in items:
            own = replace(
                item.options.resources, workers=1, memory=memory if pool.strict else None, scheduler="threads"
            )
            alone = replace(item, options=replace(item.options, resources=own))
            running[executor.submit(deliver_small, alone, overwrite, build_id())] = (position, item)
            if len(running) == lanes:
                yield from ended()
        while running:
            yield from ended()
    finally:
        executor.shutdown(wait=False)


def deliver_small(item: Item, overwrite: bool, client_build: str) -> Entry:
    check_same_build(client_build, build_id())
    # A worker that shares no disk with the client would leave the files where nobody finds them.
    if not Path(item.record.parent).is_dir():
        return pending(item)
    return deliver(item, overwrite, silent, SMALL_VOXELS)


class _Processes(Executor):
    """Processes that each run one call at a time, so that a call which kills its process fails alone."""

    def __init__(self, count: int) -> None:
        self._idle: SimpleQueue[ProcessPoolExecutor] = SimpleQueue()
        self._lifeline, self._held_end = multiprocessing.Pipe(duplex=False)
        for _ in range(count):
            self._idle.put(self._new())

    def submit(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
        process = self._idle.get()
        future = process.submit(function, *args, **keywords)
        future.add_done_callback(lambda _: self._release(process, future))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        while not self._idle.empty():
            self._idle.get().shutdown()
        self._held_end.close()

    def _release(self, process: ProcessPoolExecutor, future: Future[Any]) -> None:
        self._idle.put(self._new() if isinstance(future.exception(), BrokenProcessPool) else process)

    def _new(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_process, (self._lifeline,))


def _start_process(lifeline: Any) -> None:
    """Set up a process that ends as soon as its parent lets go of the lifeline, or is killed."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.getLogger("streamtrack").addHandler(logging.NullHandler())  # warnings come back in the entries
    gc.set_threshold(100_000)  # jobs make many objects and little garbage
