"""The metadata that makes a result store an OME-Zarr 0.5 image."""

from collections.abc import Sequence
from typing import Any

from streamtrack.core.geometry import Geometry
from streamtrack.store.pyramid import Level

#: Without a window, viewers spread grey over all of uint8, and contours look black. Regions get none, as napari
#: could then not open them as labels.
CONTOUR_DISPLAY = {
    "omero": {"channels": [{"color": "FFC400", "active": True, "window": {"min": 0, "max": 2, "start": 0, "end": 1}}]}
}


def ome_attributes(variable: str, levels: Sequence[Level], geometry: Geometry) -> dict[str, Any]:
    """The root group's `ome` attribute, which shows `variable` at each of its levels.

    It has no `image-label` entry: given one at the root, napari's reader writes a stray file outside the store.
    """
    unit = {"unit": geometry.unit} if geometry.unit else {}
    datasets = [
        {
            "path": level.path(variable),
            "coordinateTransformations": [
                {"type": "scale", "scale": level.spacing(geometry.spacing)},
                {"type": "translation", "translation": level.origin(geometry.origin, geometry.spacing)},
            ],
        }
        for level in levels
    ]
    axes = [{"name": name, "type": "space", **unit} for name in "zyx"]
    multiscale = {"name": variable, "type": "max", "axes": axes, "datasets": datasets}
    return {"version": "0.5", "multiscales": [multiscale]} | (CONTOUR_DISPLAY if variable == "contour" else {})
