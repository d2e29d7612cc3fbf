"""Runs a pipeline's jobs in turn, past any that fails, and records how each one ended."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from streamtrack.api import stored_tracking
from streamtrack.batch.pipeline import Item, Pipeline
from streamtrack.batch.summary import Entry, count_by_status, write_summary
from streamtrack.core.locations import name_of, without_credentials
from streamtrack.core.progress import Progress
from streamtrack.errors import StreamtrackError
from streamtrack.execute.stored import Outcome
from streamtrack.store.life_cycle import OtherJobError

logger = logging.getLogger(__name__)


def run_pipeline(
    pipeline: Pipeline, overwrite: bool, progress: Progress, listener: Callable[[int, Entry], None]
) -> dict[str, int]:
    """Return the number of inputs by status. `listener` hears of each job, by index, before and after it runs."""
    entries = [
        {"input": name_of(job.source), "output": name_of(job.output), "status": "pending"} for job in pipeline.jobs
    ]
    # Written first too, so that a run which is killed never leaves an earlier run's summary as its own.
    write_summary(pipeline.summary, entries, overwrite)
    try:
        for index, (job, entry) in enumerate(zip(pipeline.jobs, entries, strict=True)):
            listener(index, entry)
            entry |= _attempt(job, overwrite, progress)
            listener(index, entry)
    finally:
        write_summary(pipeline.summary, entries, overwrite)
    return count_by_status(entries)


def _attempt(job: Item, overwrite: bool, progress: Progress) -> Entry:
    start = time.perf_counter()
    try:
        return _described(_run(job, overwrite, progress)) | {"seconds": round(time.perf_counter() - start, 2)}
    except Exception as error:  # Whatever one file brings about, the rest of the archive is still worth tracking.
        logger.info("%s failed with %s", name_of(job.source), type(error).__name__)
        reason = str(error) if isinstance(error, StreamtrackError) else f"{type(error).__name__}: {error}"
        return {"status": "failed", "error": without_credentials(reason, *job.reads, job.output)}


def _run(job: Item, overwrite: bool, progress: Progress) -> Outcome:
    try:
        return stored_tracking(job.source, job.output, job.options, progress).run()
    except OtherJobError:
        if not overwrite:
            raise
    return stored_tracking(job.source, job.output, replace(job.options, overwrite=True), progress).run()


def _described(outcome: Outcome) -> Entry:
    provenance = outcome.result.provenance
    calibration = provenance.calibration
    return {
        "status": "skipped" if outcome.status == "finished" else "tracked",
        "shape": outcome.result.shape,
        "spacing": provenance.geometry.spacing,
        "spacing_known": provenance.geometry.spacing_known,
        "sigma": calibration and calibration.sigma,
        "noise": calibration and calibration.noise_level,
        "contour_voxels": int(outcome.result.counts()[0].sum()),
        "surfaces": provenance.surfaces,
    }
