"""Which regions were asked for, checked against the input."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from streamtrack.errors import InputError
from streamtrack.execute.job import Job

Target = Literal["objects", "cells", "phases"]

MOST_PHASES = 16
#: A diameter is at least this many of the finest voxels, and at most this many times the volume's longest side.
LEAST_DIAMETER = 3
MOST_DIAMETER = 2


@dataclass(frozen=True)
class Request:
    """What to segment. `diameter` and `spacing` are in one unit; `dark` says that objects or walls are dark."""

    target: Target
    spacing: tuple[float, ...]
    diameter: float | None
    dark: bool
    phases: int | None

    @classmethod
    def of(cls, job: Job) -> Self:
        feature = job.settings.feature
        diameter, dark, phases = (job.options.others.get(name) for name in ("diameter", "dark", "phases"))
        target: Target = "cells" if feature != "step" else "phases" if diameter is None else "objects"
        if phases and target != "phases":
            rival = "a diameter" if target == "objects" else f"the feature {feature}"
            raise InputError(f"phases was given with {rival}, which asks for {target}; leave one of them out")
        if phases and not 2 <= phases <= MOST_PHASES:
            raise InputError(f"phases is {phases}; give 2 to {MOST_PHASES}, or leave it out to have it chosen")
        if dark and target == "cells":
            raise InputError("dark is for objects; for dark walls give the feature dark-line alone")
        if dark and target == "phases":
            raise InputError("dark needs a diameter; without one, dark and bright phases are all found")
        if diameter is not None:
            _check_diameter(diameter, job)
        return cls(target, job.volume.geometry.spacing, diameter, bool(dark) or feature == "dark-line", phases)


def _check_diameter(diameter: float, job: Job) -> None:
    geometry = job.volume.geometry
    if not 0 < diameter < math.inf:
        raise InputError(f"diameter is {diameter:g}; give a width above 0, in the units of the spacing")
    finest = min(geometry.spacing)
    longest = max(size * step for size, step in zip(job.volume.shape, geometry.spacing, strict=True))
    unit = f" {geometry.unit}" if geometry.unit else ""
    advice = f"give it in the units of the spacing, in which a pixel is {finest:.4g}{unit}"
    if diameter < LEAST_DIAMETER * finest:
        raise InputError(f"diameter is {diameter:g}, which is under {LEAST_DIAMETER} pixels; {advice}")
    if diameter > MOST_DIAMETER * longest:
        raise InputError(f"diameter is {diameter:g}, but the stack is only {longest:.4g}{unit} long; {advice}")
