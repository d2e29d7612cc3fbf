"""Which parts of a volume calibration reads, and what they say about its intensities."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from streamtrack.core.boxes import Box, whole

#: Boxes start at multiples of their shape, so that each lies in one chunk of most stores.
SAMPLE_SHAPE = (32, 128, 128)
#: Boxes with varying data that are wanted, and how many may be tried in a volume that is mostly constant.
SAMPLES = 6
MOST_TRIES = 64
#: A box counts once this share of it varies.
LEAST_VARYING = 0.02
#: The range of intensities leaves out this share at each end, for hot pixels, but keeps this much of the whole range.
OUTLYING = 0.002
LEAST_RANGE = 1e-4
#: Fill values, which stand for missing data in floats, are at least this large, and this many times all other values.
LEAST_FILL, FILL_RATIO = 1e19, 1e15
#: Steps of an additive sequence that fills the unit cube evenly, however early it is stopped.
EVEN_STEPS = 1.2207440846 ** -np.arange(1.0, 4)


def sample_boxes(shape: Sequence[int]) -> list[Box]:
    """Boxes to calibrate on, the central one first. They depend on the shape alone."""
    if math.prod(shape) <= SAMPLES * math.prod(SAMPLE_SHAPE):
        return [whole(shape)]
    size = np.minimum(SAMPLE_SHAPE, shape)
    size[1:] = np.minimum(size[1:] * max(math.isqrt(SAMPLE_SHAPE[0] // size[0]), 1), shape[1:])  # wider, if thin
    cells = -(-np.array(shape) // size)
    places = ((0.5 + np.arange(MOST_TRIES)[:, None] * EVEN_STEPS) % 1 * cells - 1e-9).astype(int)
    corners = dict.fromkeys(tuple(np.minimum(place * size, shape - size).tolist()) for place in places)
    return [tuple(slice(at, at + int(n)) for at, n in zip(corner, size, strict=True)) for corner in corners]


def draw_samples(read: Callable[[Sequence[Box]], list[np.ndarray]], shape: Sequence[int]) -> Iterator[np.ndarray]:
    """Boxes of a volume to calibrate on. `read` is given several at once, so that they can share decoded chunks."""
    boxes = sample_boxes(shape)
    for first in range(0, len(boxes), SAMPLES):
        yield from read(boxes[first : first + SAMPLES])


def gather(samples: Iterable[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The most varied of the first samples, and flags of their voxels that are missing or in constant padding."""
    seen: list[tuple[float, np.ndarray, np.ndarray]] = []
    wanted = SAMPLES
    for sample in map(np.asarray, samples):
        flags = padding(sample)
        varying = 1 - int(np.count_nonzero(flags)) / flags.size
        seen = sorted([*seen, (varying, sample, flags)], key=lambda entry: -entry[0])[:SAMPLES]
        wanted -= varying >= LEAST_VARYING
        if not wanted:
            break
    seen = [entry for entry in seen if entry[0] > 0] or seen
    kept = [sample for _, sample, _ in seen]
    if not holds_fill(kept):
        return kept, [flags for _, _, flags in seen]
    kept = [np.where(abs(sample) < LEAST_FILL, sample, np.nan) for sample in kept]
    return kept, list(map(padding, kept))


def holds_fill(samples: Sequence[np.ndarray]) -> bool:
    """Whether some values are huge beyond any measure of the rest, which vary."""
    if samples[0].dtype.kind != "f" or not any((abs(sample) >= LEAST_FILL).any() for sample in samples):
        return False
    sizes = np.concatenate([abs(sample[np.isfinite(sample)]) for sample in samples], dtype=float)
    huge, rest = sizes[sizes >= LEAST_FILL], sizes[sizes < LEAST_FILL]
    return bool(huge.size and rest.size and np.ptp(rest) and huge.min() > FILL_RATIO * rest.max())


def padding(sample: np.ndarray) -> np.ndarray:
    """Flags of missing voxels, and of those that equal all 26 neighbours."""
    differs = np.zeros(sample.shape, bool)
    for axis in range(3):
        values = np.moveaxis(sample, axis, 0)
        differs = dilated(differs, [other == axis for other in range(3)])
        changes = values[1:] != values[:-1]
        flags = np.moveaxis(differs, axis, 0)
        flags[1:] |= changes
        flags[:-1] |= changes
    return ~differs | ~np.isfinite(sample)


def dilated(flags: np.ndarray, steps: Sequence[int]) -> np.ndarray:
    """Flags spread by a number of voxels along each axis."""
    flags = flags.copy()
    for axis, count in enumerate(steps if flags.any() else ()):
        along = np.moveaxis(flags, axis, 0)
        for _ in range(count):
            along[1:] |= along[:-1]
            along[:-1] |= along[1:]
    return flags


def intensities(samples: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """The median, the range without outliers, and the smallest step between values; the last two are 0 if none vary."""
    finite = [sample.ravel() if sample.dtype.kind != "f" else sample[np.isfinite(sample)] for sample in samples]
    finite = [values for values in finite if values.size]
    if not finite:
        return 0.0, 0.0, 0.0
    some = np.concatenate(
        [np.r_[values.min(), values.max(), values[:: values.size // 8192 | 1]] for values in finite], dtype=float
    )
    distinct = np.unique(some)
    low, median, high = np.quantile(some, [OUTLYING, 0.5, 1 - OUTLYING]).tolist()
    extent = max(high - low, LEAST_RANGE * np.ptp(some)) if high > low else np.ptp(some)
    return median, float(extent), float(np.diff(distinct).min()) if len(distinct) > 1 else 0.0
