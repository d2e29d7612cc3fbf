"""The one place that tells data from padding and fill values that nobody declared, and measures the data's range."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.method.calibrate.constants import LEAST_RANGE, OUTLYING_SHARE
from streamtrack.method.calibration import Padding

#: Fill values, which stand for missing data in floats, are at least this large, and this many times all other values.
LEAST_FILL = 1e19
FILL_RATIO = 1e15
#: About this many voxels of each sample are ranked for its quantiles.
RANKED_VOXELS = 8192


class Intensities(NamedTuple):
    """The values of a stack's data, in its own units."""

    low: float  # the range, without outliers such as hot pixels
    median: float
    high: float
    extent: float  # of that range; 0 if all values are equal
    quantum: float  # the smallest step between values


class Screened(NamedTuple):
    """Samples that are fit to measure: fill values are NaN, and distant padding has its stand-in."""

    samples: list[np.ndarray]
    blanks: list[np.ndarray]  # for each sample, flags of the voxels that are missing or in a constant region
    intensities: Intensities
    padding: Padding | None


def screen(samples: Sequence[np.ndarray]) -> Screened:
    """Find the fill values and padding of some 3D samples. Samples with nothing else are left out, unless all are."""
    kept = list(samples)
    limit = np.float64(LEAST_FILL if holds_fill(kept) else np.inf)
    if kept[0].dtype.kind == "f":
        kept = [np.where(abs(sample) < limit, sample, np.nan) for sample in kept]
    blanks = [constant_voxels(sample) | ~np.isfinite(sample) for sample in kept]
    padding = _distant_padding(kept, blanks)
    varying = [number for number, flags in enumerate(blanks) if not flags.all()] or range(len(kept))
    kept = [padding.replaced_in(kept[number]) if padding else kept[number] for number in varying]
    return Screened(kept, [blanks[number] for number in varying], intensities_of(kept), padding)


def holds_fill(samples: Sequence[np.ndarray]) -> bool:
    """Whether some values are huge beyond any measure of the rest, which vary."""
    if samples[0].dtype.kind != "f" or not any((abs(sample) >= np.float64(LEAST_FILL)).any() for sample in samples):
        return False
    sizes = np.concatenate([abs(sample[np.isfinite(sample)]) for sample in samples], dtype=float)
    huge = sizes[sizes >= LEAST_FILL]
    rest = sizes[sizes < LEAST_FILL]
    return bool(huge.size and rest.size and np.ptp(rest) and huge.min() > FILL_RATIO * rest.max())


def constant_voxels(sample: np.ndarray) -> np.ndarray:
    """Flags of the voxels that equal all 26 neighbours."""
    differs = np.zeros(sample.shape, bool)
    for axis in range(3):
        values = np.moveaxis(sample, axis, 0)
        differs = dilated(differs, [other == axis for other in range(3)])
        changes = values[1:] != values[:-1]
        flags = np.moveaxis(differs, axis, 0)
        flags[1:] |= changes
        flags[:-1] |= changes
    return ~differs


def dilated(flags: np.ndarray, steps: Sequence[int]) -> np.ndarray:
    """Flags spread by a number of voxels along each axis."""
    flags = flags.copy()
    for axis, count in enumerate(steps if flags.any() else ()):
        along = np.moveaxis(flags, axis, 0)
        for _ in range(count):
            along[1:] |= along[:-1]
            along[:-1] |= along[1:]
    return flags


def intensities_of(samples: Sequence[np.ndarray]) -> Intensities:
    """The range of the finite values of some arrays."""
    finite = [sample[np.isfinite(sample)] if sample.dtype.kind == "f" else sample.ravel() for sample in samples]
    parts = [
        np.r_[values.min(), values.max(), values[:: (values.size // RANKED_VOXELS) | 1]]
        for values in finite
        if values.size
    ]
    if not parts:
        return Intensities(0.0, 0.0, 0.0, 0.0, 0.0)
    ranked = np.concatenate(parts, dtype=float)
    low, median, high = np.quantile(ranked, [OUTLYING_SHARE, 0.5, 1 - OUTLYING_SHARE]).tolist()
    extent = max(high - low, LEAST_RANGE * np.ptp(ranked)) if high > low else np.ptp(ranked)
    steps = np.diff(np.unique(ranked))
    return Intensities(low, median, high, float(extent), float(steps.min()) if steps.size else 0.0)


def _distant_padding(samples: Sequence[np.ndarray], blanks: Sequence[np.ndarray]) -> Padding | None:
    """The commonest value of constant regions, if it lies further from the data than the data's own extent."""
    constants = np.concatenate([sample[flags][::17] for sample, flags in zip(samples, blanks, strict=True)])
    values, counts = np.unique(constants[np.isfinite(constants)], return_counts=True)
    if not values.size:
        return None
    value = values[counts.argmax()]
    rest = [sample[sample != value] for sample in samples]
    varying = sum(np.count_nonzero(~flags & (sample != value)) for sample, flags in zip(samples, blanks, strict=True))
    data = intensities_of(rest)
    if 2 * varying <= sum(map(len, rest)) or data.high == data.low:  # a drawing, whose flat regions are all data
        return None
    nearest = np.clip(float(value), data.low - data.extent, data.high + data.extent)
    if nearest == float(value):
        return None
    return Padding(value.item(), nearest.astype(value.dtype).item())
