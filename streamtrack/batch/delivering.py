"""One item of a pipeline, taken to its result and its files. Whatever is already up to date is left alone."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from streamtrack.batch.commands import COMMANDS
from streamtrack.batch.description import Export
from streamtrack.batch.ledger import Entry
from streamtrack.batch.pipeline import Item
from streamtrack.batch.receipts import Fate, bring_up_to_date, digest_of
from streamtrack.core.locations import name_of, without_credentials
from streamtrack.core.progress import Progress
from streamtrack.errors import StreamtrackError
from streamtrack.execute.job import Job
from streamtrack.execute.stored import Outcome, StoredJob
from streamtrack.export import export_result
from streamtrack.io.volume import open_volume
from streamtrack.report.encoding import data_url
from streamtrack.report.notices import notices_of
from streamtrack.report.stack import Stack
from streamtrack.store.folder import Folder
from streamtrack.store.life_cycle import OtherJobError
from streamtrack.store.metadata import read_manifest
from streamtrack.store.results import Result

logger = logging.getLogger(__name__)


def pending(item: Item) -> Entry:
    return Entry(name_of(item.source), item.time, name_of(item.output))


def deliver(item: Item, overwrite: bool, progress: Progress, most_voxels: float = float("inf")) -> Entry:
    """Do what the item lacks, and never raise an error of its own. A larger input is left pending."""
    entry = pending(item)
    with _noting_failure(item, entry):
        start = time.perf_counter()
        stored = _opened(item, progress)
        depth, height, width = stored.job.volume.shape
        if depth * height * width > most_voxels:
            return entry
        outcome = _run(stored, item, overwrite, progress)
        entry.status = "skipped" if outcome.status == "finished" else "tracked"
        seconds = None if outcome.status == "finished" else round(time.perf_counter() - start, 2)
        _Delivery(item, entry, stored.job, outcome.result, overwrite).complete(seconds)
    return entry


def _opened(item: Item, progress: Progress) -> StoredJob:
    return COMMANDS[item.command].open(item.source, item.seed, item.output, item.options, progress)


def _run(stored: StoredJob, item: Item, overwrite: bool, progress: Progress) -> Outcome:
    try:
        return stored.run()
    except OtherJobError:
        if not overwrite:
            raise
    return _opened(replace(item, options=replace(item.options, overwrite=True)), progress).run()


@contextmanager
def _noting_failure(item: Item, entry: Entry) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whatever one file brings about, the rest of the archive is still worth doing.
        logger.info("%s failed with %s", item.label, type(error).__name__)
        reason = str(error) if isinstance(error, StreamtrackError) else f"{type(error).__name__}: {error}"
        entry.status = "failed"
        entry.error = entry.error or without_credentials(reason, *item.reads, item.output)


class _Delivery:
    """What follows from an item's finished result. Each step adds to its entry."""

    def __init__(self, item: Item, entry: Entry, job: Job, result: Result, overwrite: bool) -> None:
        self._item = item
        self._entry = entry
        self._job = job
        self._result = result
        self._overwrite = overwrite
        self._stack = Stack(result, job.volume, result.provenance.orientation)
        self._result_digest = digest_of(read_manifest(result.root))

    def complete(self, seconds: float | None) -> None:
        """`seconds` is how long the result took, if this run made it."""
        item = self._item
        entry = self._entry
        record = self._record(seconds)
        entry.figures = record["figures"]
        entry.warnings = record["warnings"]
        entry.thumbnail = record.get("thumbnail")
        if item.rows:
            with _noting_failure(item, entry):
                self._bring_up_to_date(item.rows, overwrite=True)
                entry.rows = item.rows.file
                entry.rows_recipe = self._recipe(item.rows)
        for export in item.exports:
            with _noting_failure(item, entry):
                if self._bring_up_to_date(export, self._overwrite) == "edited":
                    entry.warnings.append(f"{export.file} was changed since it was written, and is kept as it is")
                entry.exports.append(export.file)

    def _record(self, seconds: float | None) -> dict[str, Any]:
        """The figures, warnings and thumbnail of the result, which are found once."""
        folder = Folder.at(self._item.record.parent)
        kept = folder.load_record(self._item.record.name)
        record = kept
        if not kept or kept["result"] != self._result_digest:
            figures = _figures_of(self._result) | {"seconds": seconds}
            record = {"result": self._result_digest, "figures": figures, "warnings": notices_of(self._result)}
        if self._item.needs_thumbnail and "thumbnail" not in record:
            from streamtrack.report.views import draw_thumbnail

            record = record | {"thumbnail": data_url(draw_thumbnail(self._stack), "jpeg")}
        if record is not kept:
            folder.save_record(self._item.record.name, record)
        return record

    def _recipe(self, export: Export) -> str:
        return digest_of(self._result_digest, export.options, "intensity" in export.options and self._channel_digests)

    @cached_property
    def _channel_digests(self) -> list[str]:
        """Intensities come from every channel, and the result vouches for only one."""
        options = self._item.options
        channels = range(len(self._job.volume.channels))
        selections = [replace(options.selection, channel=channel, mask=None) for channel in channels]
        return [open_volume(self._item.source, selection, options.spacing).fingerprint() for selection in selections]

    def _bring_up_to_date(self, export: Export, overwrite: bool) -> Fate:
        write = partial(self._write_report if export.is_report else self._write_export, export.options)
        fate = bring_up_to_date(Path(export.file), self._recipe(export), write, overwrite, self._job.locations)
        if fate == "written" and self._entry.status == "skipped":
            self._entry.status = "updated"
        return fate

    def _write_export(self, options: dict[str, Any], path: Path) -> None:
        if "intensity" in options:
            options = options | {"intensity": self._item.source}
        resources = self._job.options.resources
        export_result(
            self._result,
            path,
            **options,
            workers=resources.workers,
            memory=resources.memory,
            scheduler=resources.scheduler,
            progress=self._job.progress,
        )

    def _write_report(self, options: dict[str, Any], path: Path) -> None:
        from streamtrack.report.page import write_report_page

        with self._job.pool() as pool:
            write_report_page(path, self._result.root.filename, self._stack, pool, **options)


def _figures_of(result: Result) -> dict[str, Any]:
    provenance = result.provenance
    calibration = provenance.calibration
    segmentation = provenance.details.get("segmentation", {})
    counts = result.counts()
    return {
        "shape": list(result.shape),
        "spacing": list(provenance.geometry.spacing),
        "unit": provenance.geometry.unit,
        "spacing_known": provenance.geometry.spacing_known,
        "sigma": list(calibration.sigma) if calibration else None,
        "noise": calibration and calibration.noise_level,
        "contour_voxels": int(counts[0].sum()) if counts else None,
        "surfaces": provenance.surfaces,
        "regions": segmentation.get("count") if provenance.regions is None else len(provenance.regions),
        "diameter": segmentation.get("found_diameter"),
        "phase_shares": segmentation.get("shares"),
        "phase_intensities": segmentation.get("levels"),
    }
