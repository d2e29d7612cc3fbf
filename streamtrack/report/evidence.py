"""The evidential field of a few slices, computed again for a store that does not hold it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamtrack.core.boxes import Box, start_of
from streamtrack.core.orientation import Orientation
from streamtrack.method.calibration import Calibration
from streamtrack.method.detect.strips import measure
from streamtrack.method.model import Model
from streamtrack.method.settings import Settings
from streamtrack.method.track import evidence
from streamtrack.method.track import hysteresis as extension
from streamtrack.method.track.labels import ANY_NORMAL
from streamtrack.method.track.sweep import Carried, sweep

#: Slices swept before one that is shown. The store says where their contours lie; sweeping recovers their normals.
LEAD_IN = 2


def model_of(provenance: dict[str, Any]) -> Model:
    """The tracker that made a result."""
    orientation, settings = Orientation(provenance["axis"]), provenance["settings"]
    triples = {name: orientation.swept(value) for name, value in settings.items() if isinstance(value, list)}
    calibration = Calibration.from_dict(provenance["calibration"])
    return Model(Settings(**settings | triples), calibration.permuted(orientation.order))


def margin_for(model: Model) -> tuple[int, ...]:
    """Voxels around a shown slice that `evidence_of` needs."""
    along, *across = model.halo
    return along + LEAD_IN, *(halo + evidence.REACH + extension.REACH for halo in across)


def evidence_of(
    indices: Sequence[int], image: np.ndarray, contour: np.ndarray, box: Box, model: Model
) -> dict[int, np.ndarray]:
    """The evidence of some slices, from the input and the stored contours of a box around them."""
    first = box[0].start

    def hold_to_stored(z: int, seeds: np.ndarray) -> None:
        seeds[:] = np.where(seeds, seeds, ANY_NORMAL) * (contour[z - first] != 0)

    found = {}
    gaps = np.flatnonzero(np.diff(indices) > 2 * model.halo[0]) + 1
    for run in np.split(np.array(indices), gaps):
        keep = range(max(run[0] - LEAD_IN, 0), run[-1] + 1)
        start = max(keep.start - model.halo[0], first)
        crests = measure([image[start - first :]], model, origin=(start, *start_of(box)[1:]), keep=keep)
        # Without births the first slice began from an outline, of which only the contours that it started are kept.
        carried = (
            None if keep.start or model.settings.births else Carried((contour[0] != 0) * np.uint8(ANY_NORMAL), True)
        )
        for tracked in sweep(crests, model, carried=carried, fields=["evidence"], amend=hold_to_stored):
            if tracked.z in run:
                found[tracked.z] = tracked.plane("evidence")
    return found
