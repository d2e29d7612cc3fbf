"""Runs a pipeline's jobs in turn, past any that fails, and records how each one ended."""

import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from streamtrack.api import track_to_store
from streamtrack.batch.pipeline import Job, Pipeline
from streamtrack.errors import StreamtrackError
from streamtrack.execute.progress import Progress
from streamtrack.export.files import MARK, new_file
from streamtrack.io.selection import without_credentials
from streamtrack.method.calibration import Calibration
from streamtrack.store.life_cycle import OtherJobError

STATUSES = ("tracked", "skipped", "failed", "pending")

#: An input's entry in the summary.
Outcome = dict[str, Any]


def run_pipeline(
    pipeline: Pipeline, overwrite: bool, progress: Progress, listener: Callable[[int, Outcome], None]
) -> dict[str, int]:
    """Return the number of inputs by status. `listener` hears of each job, by index, before and after it runs."""
    outcomes = [
        {"input": without_credentials(job.source), "output": without_credentials(job.output), "status": "pending"}
        for job in pipeline.jobs
    ]
    # Written first too, so that a run which is killed never leaves an earlier run's summary as its own.
    _write_summary(pipeline.summary, outcomes)
    try:
        for index, (job, outcome) in enumerate(zip(pipeline.jobs, outcomes, strict=True)):
            listener(index, outcome)
            outcome |= _attempt(job, overwrite, progress)
            listener(index, outcome)
    finally:
        _write_summary(pipeline.summary, outcomes)
    return _count(outcomes)


def _attempt(job: Job, overwrite: bool, progress: Progress) -> Outcome:
    start = time.perf_counter()
    try:
        try:
            summary = track_to_store(job.source, job.output, job.options, progress)
        except OtherJobError:
            if not overwrite:
                raise
            summary = track_to_store(job.source, job.output, replace(job.options, overwrite=True), progress)
        calibration = Calibration.from_dict(summary.provenance["calibration"])
        return {
            "status": "skipped" if summary.status == "finished" else "tracked",
            "shape": summary.shape,
            "spacing": summary.provenance["geometry"]["spacing"],
            "spacing_known": summary.provenance["geometry"]["spacing_known"],
            "sigma": calibration.sigma,
            "noise": calibration.noise_level,
            "contour_voxels": summary.contours,
            "surfaces": summary.surfaces,
            "seconds": round(time.perf_counter() - start, 2),
        }
    except Exception as error:  # Whatever one file brings about, the rest of the archive is still worth tracking.
        reason = str(error) if isinstance(error, StreamtrackError) else f"{type(error).__name__}: {error}"
        return {"status": "failed", "error": without_credentials(reason)}


def _count(outcomes: list[Outcome]) -> dict[str, int]:
    counts = Counter(outcome["status"] for outcome in outcomes)
    return {status: counts[status] for status in STATUSES}


def _write_summary(path: str, outcomes: list[Outcome]) -> None:
    with new_file(path, overwrite=True) as scratch:
        content = {"about": f"a pipeline's summary, {MARK}", "counts": _count(outcomes), "inputs": outcomes}
        scratch.write_text(json.dumps(content, indent=1) + "\n")
