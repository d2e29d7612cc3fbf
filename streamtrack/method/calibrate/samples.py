"""Which parts of a volume calibration reads. The choice depends on the voxels alone, not on how they are stored."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from streamtrack.core.boxes import Box, start_of, whole
from streamtrack.method.calibrate.constants import SAMPLE_SHAPE, SAMPLES, SCOUT_ROUNDS, STRUCTURE_RATIO

ReadBoxes = Callable[[Sequence[Box]], list[np.ndarray]]

#: Steps of an additive sequence that fills the unit cube evenly, however early it is stopped.
EVEN_STEPS = 1.2207440846 ** -np.arange(1.0, 4)
#: A scout is this many slices from the middle of a box. So many are read at once, which bounds their memory.
SCOUT_DEPTH = 4
SCOUT_BATCH = 64
#: Pixels along the side of the bins whose means show structure.
BIN = 8


def draw_samples(read: ReadBoxes, shape: Sequence[int]) -> list[np.ndarray]:
    """The voxels of the boxes that `find_specimen` chooses."""
    return find_specimen(read, shape)[1]


def find_specimen(read: ReadBoxes, shape: Sequence[int]) -> tuple[list[Box], list[np.ndarray]]:
    """Up to SAMPLES boxes of a volume, from where its specimen is, and their voxels.

    The first boxes serve if half of them show structure. Otherwise thin scouts look further, in growing rounds.
    `read` is given several boxes at once, so that they can share decoded chunks.
    """
    boxes = candidate_boxes(shape)
    first = read(boxes[:SAMPLES])
    if len(boxes) <= SAMPLES:
        return boxes[:SAMPLES], first
    interests = {number: interest(sample[_middle(len(sample))]) for number, sample in enumerate(first)}
    for start, stop in pairwise((SAMPLES, *SCOUT_ROUNDS)):
        if 2 * sum(ratio >= STRUCTURE_RATIO for ratio, _ in interests.values()) >= SAMPLES:
            break
        interests.update(_scout(read, boxes, range(start, min(stop, len(boxes)))))
    if len(interests) == SAMPLES:
        return boxes[:SAMPLES], first
    best = sorted(interests, key=interests.__getitem__, reverse=True)[:SAMPLES]
    chosen = [boxes[number] for number in sorted(best)]
    return chosen, read(chosen)


def candidate_boxes(shape: Sequence[int]) -> list[Box]:
    """Evenly scattered boxes, the central one first. They start at multiples of their shape, as most chunks do."""
    if math.prod(shape) <= SAMPLES * math.prod(SAMPLE_SHAPE):
        return [whole(shape)]
    size = np.minimum(SAMPLE_SHAPE, shape)
    widening = max(math.isqrt(SAMPLE_SHAPE[0] // size[0]), 1)  # a thin stack gets wider boxes
    size[1:] = np.minimum(size[1:] * widening, shape[1:])
    counts = -(-np.array(shape) // size)
    fractions = (0.5 + np.arange(4 * SCOUT_ROUNDS[-1])[:, None] * EVEN_STEPS) % 1
    corners = np.minimum((fractions * counts - 1e-9).astype(int) * size, shape - size)
    distinct = list(dict.fromkeys(map(tuple, corners.tolist())))[: SCOUT_ROUNDS[-1]]
    return [tuple(slice(at, at + int(n)) for at, n in zip(corner, size, strict=True)) for corner in distinct]


def interest(slices: np.ndarray) -> tuple[float, float]:
    """How much some slices have to teach: their structure, up to STRUCTURE_RATIO, and the share of them that varies.

    Structure is the curvature of the binned image over what white noise gives. Bins beside padding do not count.
    """
    depth, height, width = slices.shape
    rows = height // BIN
    columns = width // BIN
    if min(rows, columns) < 3:
        return 0.0, float(slices.min() != slices.max())
    with np.errstate(all="ignore"):
        bins = slices[:, : rows * BIN, : columns * BIN].astype(float).reshape(depth, rows, BIN, columns, BIN)
        steps = np.diff(bins, axis=-1)
        variances = np.einsum("zyixj,zyixj->yx", steps, steps) / (2 * steps[:, 0, :, 0].size)
        has_padding = ~((steps != 0).any(axis=(0, 4)).all(axis=1) & (steps != 0).any(axis=(0, 2)).all(axis=-1))
        varies = variances > 0
        means = np.where(varies & ~has_padding, np.einsum("zyixj->yx", bins), np.nan)
        bends = np.concatenate([np.diff(means, 2, axis=axis).ravel() for axis in (0, 1)])
        bends = bends[np.isfinite(bends)]
        if not bends.size:
            return 0.0, float(varies.mean())
        in_noise = 6 * depth * BIN**2 * np.median(variances[varies])
        ratio = np.nan_to_num(np.sqrt(np.mean(bends**2) / in_noise))
    return min(float(ratio), STRUCTURE_RATIO), float(varies.mean())


def _scout(read: ReadBoxes, boxes: Sequence[Box], numbers: range) -> Iterator[tuple[int, tuple[float, float]]]:
    in_stored_order = sorted(numbers, key=lambda number: start_of(boxes[number]))
    for first in range(0, len(numbers), SCOUT_BATCH):
        batch = in_stored_order[first : first + SCOUT_BATCH]
        scouts = read([_thinned(boxes[number]) for number in batch])
        yield from zip(batch, map(interest, scouts), strict=True)


def _middle(depth: int, start: int = 0) -> slice:
    margin = max(depth - SCOUT_DEPTH, 0) // 2
    return slice(start + margin, start + min(margin + SCOUT_DEPTH, depth))


def _thinned(box: Box) -> Box:
    return (_middle(box[0].stop - box[0].start, box[0].start), *box[1:])
