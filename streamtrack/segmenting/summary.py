"""What a segmentation chose and found, for its provenance, and the signs that it went wrong."""

from typing import Any

from streamtrack.segmenting.calibration import Calibrated
from streamtrack.segmenting.cells import Cells
from streamtrack.segmenting.objects import Objects
from streamtrack.segmenting.phases import Phases
from streamtrack.segmenting.request import Request
from streamtrack.segmenting.segmentation import Regions

#: Regions are suspect if their typical diameter is more than this many times the given one, or that much less.
DIAMETER_RATIO = 1.7
#: So are surfaces that are not this many times as steep as the noise beside them.
LEAST_CLARITY = 2.2


def summarise(request: Request, calibrated: Calibrated, regions: Regions) -> dict[str, Any]:
    """JSON in the units of the input. docs/segment.md lists its keys."""
    method = calibrated.method
    summary: dict[str, Any] = {"target": request.target, "count": regions.count, "padding": calibrated.scale.padding}
    if isinstance(method, Phases):
        with_data = max(sum(regions.phase_voxels[1:]), 1)
        summary |= {
            "sigma": method.sigma * min(request.spacing),
            "shading": method.shading is not None,
            "levels": [calibrated.scale.intensity(level) for level in method.levels],
            "thresholds": [calibrated.scale.intensity(threshold) for threshold in method.thresholds],
            "shares": [voxels / with_data for voxels in regions.phase_voxels[1:]],
        }
    else:
        summary |= {
            "diameter": calibrated.diameter,
            "found_diameter": regions.diameter,
            "bin": list(calibrated.factors),
        }
    if isinstance(method, Cells):
        summary["sections"] = method.sections
    return summary | {
        "warnings": _phase_warnings(method, request)
        if isinstance(method, Phases)
        else _warnings(request, method, regions)
    }


def _phase_warnings(method: Phases, request: Request) -> list[str]:
    count = len(method.levels)
    if request.phases and count < request.phases:
        return [f"the intensities allow only {count} of the {request.phases} phases that were asked for"]
    if count == 1:
        return ["no surface stands out of the noise, so all is one phase; give the number of phases, or a diameter"]
    if method.clarity < LEAST_CLARITY:
        return ["two of the phases meet on no clear surface, so the boundary between them is uncertain"]
    return []


def _warnings(request: Request, method: Objects | Cells, regions: Regions) -> list[str]:
    checks = "the diameter, its units, and " + ("dark" if isinstance(method, Objects) else "the feature")
    if regions.diameter is None:
        return [f"no {request.target} were found; check {checks}"]
    warnings = []
    if request.diameter and not 1 / DIAMETER_RATIO < regions.diameter / request.diameter < DIAMETER_RATIO:
        warnings.append(
            f"the {request.target} found are {regions.diameter:.3g} wide, not {request.diameter:g}; check {checks}"
        )
    if isinstance(method, Objects) and method.edge < LEAST_CLARITY * method.noise:
        warnings.append(f"the objects barely stand out of their background; check {checks}")
    return warnings
