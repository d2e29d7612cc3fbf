"""Runs a pipeline's items, past any that fails, and then writes the files that are about them all."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from streamtrack.batch.cohort import table_recipe, write_table
from streamtrack.batch.delivering import deliver, pending
from streamtrack.batch.index import index_recipe, write_index
from streamtrack.batch.ledger import Entry, Ledger
from streamtrack.batch.pipeline import Item, Pipeline
from streamtrack.batch.receipts import bring_up_to_date, check_replaceable
from streamtrack.batch.side_by_side import deliver_side_by_side, lanes_for
from streamtrack.batch.summary import is_summary_without_receipt, write_summary
from streamtrack.core.locations import is_url
from streamtrack.core.progress import Progress
from streamtrack.execute.pool import open_pool

#: Hears of an item, by its position, when it starts (its entry is then pending) and when it ends.
Listener = Callable[[int, Item, Entry], None]


def run_pipeline(pipeline: Pipeline, overwrite: bool, progress: Progress, listener: Listener) -> dict[str, int]:
    """Return the number of items by status."""
    may_replace_summary = overwrite or is_summary_without_receipt(pipeline.summary)
    for file in (pipeline.table, pipeline.index):
        if file and not overwrite:
            check_replaceable(file)
    with tempfile.TemporaryFile() as spool:
        ledger = Ledger(spool, len(pipeline))
        for position, item in enumerate(pipeline):
            ledger[position] = pending(item)
        summarise = partial(bring_up_to_date, pipeline.summary, None, partial(write_summary, ledger=ledger))
        # Written first too, so that a run which is killed never leaves an earlier run's summary as its own.
        summarise(may_replace_summary)
        pipeline.records.mkdir(parents=True, exist_ok=True)
        try:
            for position, item, entry in _delivered(pipeline, ledger, overwrite, progress, listener):
                ledger[position] = entry
                listener(position, item, entry)
        finally:
            summarise(overwrite)
        if table := pipeline.table:
            bring_up_to_date(table, table_recipe(ledger), partial(write_table, ledger=ledger), overwrite)
        if index := pipeline.index:
            write = partial(write_index, pipeline=pipeline, ledger=ledger)
            bring_up_to_date(index, index_recipe(pipeline, ledger), write, overwrite)
        return ledger.counts()


def _delivered(
    pipeline: Pipeline, ledger: Ledger, overwrite: bool, progress: Progress, listener: Listener
) -> Iterator[tuple[int, Item, Entry]]:
    """First the small items side by side, and then each of the others, in order, on all the workers."""
    announced = bytearray(len(ledger))

    def started(items: Iterator[tuple[int, Item]]) -> Iterator[tuple[int, Item]]:
        for position, item in items:
            if not announced[position]:
                announced[position] = True
                listener(position, item, pending(item))
            yield position, item

    with open_pool(pipeline.resources) as pool:
        if (lanes := lanes_for(pool, len(ledger))) > 1:
            for position, item, entry in deliver_side_by_side(started(_independent(pipeline)), overwrite, pool, lanes):
                if entry.status != "pending" and _is_seen_here(entry):
                    yield position, item, entry
    left = ((position, item) for position, item in enumerate(pipeline) if ledger[position].status == "pending")
    for position, item in started(left):
        yield position, item, deliver(item, overwrite, progress)


def _independent(pipeline: Pipeline) -> Iterator[tuple[int, Item]]:
    """The items that have no resources of their own, and read nothing that another writes, such as its calibration."""
    resources = pipeline.resources
    written = {hash(location) for item in pipeline for location in item.writes}
    for position, item in enumerate(pipeline):
        if item.options.resources == resources and written.isdisjoint(map(hash, item.reads)):
            yield position, item


def _is_seen_here(entry: Entry) -> bool:
    """Whether what a worker wrote is on a disk that this machine has too."""
    stores = [entry.output] if entry.figures and not is_url(entry.output) else []
    return all(Path(location).exists() for location in (*stores, *entry.exports))
