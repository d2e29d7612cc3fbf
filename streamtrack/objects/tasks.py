"""Cutting the work on objects into tasks, and bringing their outcomes back in bounded memory.

Triples have the swept axis first. Tasks come a layer of slices at a time.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from streamtrack.core.boxes import Box, shape_of
from streamtrack.errors import InputError
from streamtrack.execute.pool import Pool
from streamtrack.objects.arrays import Bounded, box_around, padded, reaches_into

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

#: No task crosses a multiple of this many slices.
LAYER = 64
#: Outcomes that are held for each worker while they are written.
HELD_OUTCOMES = 2
#: A batch has the objects whose corner lies in a tile of this size, and has about so many voxels, or so few slices.
BATCH = (32, 256, 256)
BATCH_VOXELS = 8_000_000
LEAST_BATCH_SLICES = 4
#: A batch spans the whole cross-section of its objects, whose area is limited to that of a square of this side.
MAX_SIDE = 6000


class Batch(NamedTuple):
    """Some rows of a table, and the box in which to work on their objects."""

    rows: np.ndarray
    box: Box


def streamed(
    pool: Pool, work: Callable[[Item], Outcome], items: Iterable[Item], stage: str, total: int
) -> Iterator[Outcome]:
    """`work(item)` for each of `total` items, in order. Only HELD_OUTCOMES for each worker are held at once."""
    remaining = iter(items)
    done = 0
    pool.progress(stage, done, total)
    while drawn := list(itertools.islice(remaining, HELD_OUTCOMES * pool.workers)):
        outcomes = pool.gather(work, drawn)[::-1]
        while outcomes:
            yield outcomes.pop()
        done += len(drawn)
        pool.progress(stage, done, total)


def rows_in(rows: Bounded, boxes: Iterable[Box], margin: int) -> Iterator[np.ndarray]:
    """For each box, the places of the rows that reach into it. Boxes of the same slices should follow each other."""
    for slices, layer in itertools.groupby(boxes, lambda box: box[0]):
        near = np.flatnonzero(reaches_into(rows, (slices,), margin))
        bounds = {name: rows[name][near] for name in ("low", "high")}
        yield from (near[reaches_into(bounds, box, margin)] for box in layer)


def by_corner(corners: np.ndarray, tile: Sequence[int]) -> list[np.ndarray]:
    """The places of (n, axes) points, grouped by the tile that they lie in."""
    if not len(corners):
        return []
    tiles = corners // tile
    keys = np.ravel_multi_index(tuple(tiles.T), tiles.max(axis=0) + 1)
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def whole_sections(rows: np.ndarray, wanted: np.ndarray, margin: tuple[int, ...]) -> list[tuple[np.ndarray, Box]]:
    """Boxes of a few slices that hold the whole cross-section of some wanted rows, with their places.

    Together they cover each object and a margin around it, but no slice before the first.
    """
    found = []
    for start in range(0, int(rows["high"][:, 0].max(initial=0)) + margin[0], BATCH[0]):
        layer = slice(start, start + BATCH[0])
        near = np.flatnonzero(wanted & reaches_into(rows, (layer,), margin[0]))
        for group in by_corner(rows["low"][near, 1:], BATCH[1:]):
            own = rows[near[group]]
            _refuse_too_wide(own)
            slices, *plane = padded(box_around(own), margin)
            stop = min(slices.stop, layer.stop)
            depth = max(BATCH_VOXELS // int(np.prod(shape_of(tuple(plane)))), LEAST_BATCH_SLICES)
            for first in range(max(slices.start, start), stop, depth):
                box = (slice(first, min(first + depth, stop)), *plane)
                if (is_there := reaches_into(own, box[:1], margin[0])).any():
                    found.append((near[group][is_there], box))
    return found


def _refuse_too_wide(rows: np.ndarray) -> None:
    sides = (rows["high"] - rows["low"])[:, 1:].astype(int)
    for row, (height, width) in zip(*(part[sides.prod(axis=1) > MAX_SIDE**2] for part in (rows, sides)), strict=True):
        raise InputError(
            f"object {row['id']} spans {height} x {width} pixels of a slice, and this needs whole cross-sections, of "
            f"at most {MAX_SIDE} x {MAX_SIDE}; select others, or run the job on a crop or a coarser level"
        )


def by_slice(parts: Iterable[np.ndarray], scratch: Path, pool: Pool, copies: float) -> Iterator[np.ndarray]:
    """Records with a `slice`, regrouped on disk into one array for each slice, of which the caller holds `copies`."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        dtype = None
        for part in parts:
            dtype = part.dtype
            for group in by_corner(part["slice"][:, None], (1,)):
                with Path(folder, str(part["slice"][group[0]])).open("ab") as file:
                    part.take(group).tofile(file)
        for path in sorted(Path(folder).iterdir(), key=lambda path: int(path.name)):
            pool.on_this_machine().fitted(copies * path.stat().st_size)
            yield np.fromfile(path, dtype)
