"""The columns that only labels have, from their rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamtrack.core.orientation import Orientation
from streamtrack.objects.arrays import places_in
from streamtrack.objects.labels.sums import COUNT, HIGHEST, LOWEST, MEAN, PRODUCTS, SQUARES
from streamtrack.objects.objects import Columns

#: What `follow` notes of each region, and what stands for an object of which it knows nothing.
NOTES = {"ended": "", "confidence": np.nan, "paint_next": np.nan}


def principal_axes(rows: np.ndarray, steps: np.ndarray, orientation: Orientation) -> Columns:
    """The full lengths of the ellipsoid that has an object's second moments, and the directions of two of its axes."""
    means = rows["positions"] / rows["voxels"][:, None]
    covariances = np.empty((len(rows), 3, 3))
    for at, (first, second) in enumerate(PRODUCTS):
        covariance = rows["products"][:, at] / rows["voxels"] - means[:, first] * means[:, second]
        covariances[:, first, second] = covariances[:, second, first] = covariance
    to_zyx = steps[list(orientation.inverse)]
    variances, directions = np.linalg.eigh(to_zyx @ covariances @ to_zyx.T)
    # A direction has no sign of its own, so its largest part is made positive.
    directions *= np.sign(np.take_along_axis(directions, np.abs(directions).argmax(axis=1, keepdims=True), axis=1))
    lengths = np.sqrt(20 * variances.clip(0))
    places = {"major": 2, "intermediate": 1, "minor": 0}
    columns = {f"axis_{name}_length": lengths[:, place] for name, place in places.items()}
    for name in ("major", "minor"):
        columns |= {
            f"axis_{name}_{letter}": directions[:, axis, places[name]] + 0.0 for axis, letter in enumerate("zyx")
        }
    return columns


def shares(rows: np.ndarray, whole_volume: float) -> Columns:
    """Stereology's measures. They count only real interfaces, and not where the stack or its data ends."""
    interface = rows["area"] - rows["cap_area"]
    return {
        "volume_share": rows["volume"] / whole_volume,
        "specific_surface": interface / rows["volume"],
        "surface_density": interface / whole_volume,
    }


def intensity_columns(intensities: np.ndarray, names: Sequence[str]) -> Columns:
    """From (rows, images, 5) statistics. The one image of a table needs no name."""
    columns: Columns = {}
    for name, statistics in zip(names, intensities.swapaxes(0, 1), strict=False):
        count = statistics[:, COUNT]
        values = {
            "mean": statistics[:, MEAN],
            "std": np.sqrt(statistics[:, SQUARES] / np.maximum(count, 1)),
            "min": statistics[:, LOWEST],
            "max": statistics[:, HIGHEST],
        }
        ending = f"_{name}" if name else ""
        columns |= {f"{kind}_intensity{ending}": np.where(count > 0, column, np.nan) for kind, column in values.items()}
    return columns


def noted(regions: Sequence[Mapping[str, Any]], name: str, default: Any, ids: np.ndarray) -> np.ndarray:
    """For each id, what `follow` noted under a name in its record of that region."""
    regions = sorted(regions, key=lambda region: region["value"])
    values = [default, *(default if region.get(name) is None else region[name] for region in regions)]
    return np.array(values)[places_in(np.array([region["value"] for region in regions], np.uint64), ids)]
