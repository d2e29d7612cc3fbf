"""The reasons to doubt a result of any kind, for the top of its report and for a pipeline's index."""

from streamtrack.store.diagnosis import warnings_of
from streamtrack.store.results import Result


def notices_of(result: Result) -> list[str]:
    provenance = result.provenance
    notices = [*warnings_of(result), *provenance.details.get("segmentation", {}).get("doubts", [])]
    if doubtful := [str(region["value"]) for region in provenance.regions or [] if dict(region).get("doubtful")]:
        notices.append(f"these followed objects are doubtful: {', '.join(doubtful)}")
    return notices
