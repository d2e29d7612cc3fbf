"""A crop that is segmented with the calibration of all its input, and so shows what a run on all of it would give."""

from dataclasses import replace

from streamtrack.core.boxes import start_of
from streamtrack.execute.job import Job
from streamtrack.execute.pool import Pool
from streamtrack.execute.staging import readable_without_store
from streamtrack.segmenting.calibration import Calibrated
from streamtrack.segmenting.phases import Phases
from streamtrack.segmenting.request import Request
from streamtrack.segmenting.segmentation import calibrated_on

#: Calibrations that a process keeps, as one stack is usually previewed in several places. Each takes a few kilobytes.
REMEMBERED = 32

_remembered: dict[object, Calibrated] = {}


def uncropped_of(job: Job) -> Job | None:
    """The job to calibrate on in place of this one, if that was asked for."""
    return job.uncropped() if job.options.others.get("calibrate_uncropped") else None


def calibrated_for_crop(job: Job, uncropped: Job, request: Request, pool: Pool) -> Calibrated:
    key = (uncropped.fingerprint, job.options.selection.nodata, request)
    if (calibrated := _remembered.get(key)) is None:
        source, pool = readable_without_store(uncropped.source, pool)
        calibrated = _remembered[key] = calibrated_on(source, request, pool)
        for old in list(_remembered)[:-REMEMBERED]:
            _remembered.pop(old, None)
    method = calibrated.method
    if not (isinstance(method, Phases) and method.shading):
        return calibrated
    shading = replace(method.shading, start=start_of(job.volume.crop))
    return replace(calibrated, method=replace(method, shading=shading))
