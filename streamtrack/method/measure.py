"""The filter stage: slices in, sparse crests out. It carries no labels, so overlapping chunks can run apart."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from streamtrack.method.finder import Finder, Found
from streamtrack.method.model import BATCH, Model
from streamtrack.method.smooth import smoothed
from streamtrack.method.survey import CELL, Survey
from streamtrack.records import joined

#: Large slices are filtered in strips of about this many pixels, a batch of slices at a time, so that the slices that
#: a kernel spans stay in the cache. A strip has at least this many times the rows of its overlap with the next.
STRIP_PIXELS = 2**18
STRIP_OVERLAPS = 4


class Crests(NamedTuple):
    """The pixels of one slice where a contour may lie."""

    z: int
    origin: tuple[int, int]  # of the window in the slice
    shape: tuple[int, int]  # of the window
    pixels: np.ndarray  # of dtype CREST, in raster order
    missing: np.ndarray | None  # flags of those whose own voxel has no data: they carry a track on, unseen


def measure(
    slices: Iterable[np.ndarray],
    model: Model,
    *,
    origin: Sequence[int] = (0, 0, 0),
    keep: range | None = None,
    contrast: bool = False,
    batch: int = BATCH,
) -> Iterator[Crests]:
    """Find each slice's crests. With a `batch` of 1 they come `model.halo[0]` slices after it came in.

    The slices are a window of the volume that starts at `origin`. Its sides are treated as the volume's faces, so
    crests are exact only `model.halo` inside the sides that are not. `keep` limits the work to those slices.
    `contrast` has each crest's height measured, as the sweep's `points` need.
    """
    slices = iter(slices)
    if (first := next(slices, None)) is None:
        return
    shape, corner = first.shape, (int(origin[1]), int(origin[2]))
    overlap = model.overlap_of_cells(contrast)
    cuts = _strip_cuts(shape, corner[0], overlap) if batch > 1 else [0, shape[0]]
    planes = None if keep is None else range(keep.start - origin[0] - 1, keep.stop - origin[0] + 1)
    strips = [
        _measure_strip(copy, model, shape, corner, range(*rows), overlap, planes, contrast)
        for copy, rows in zip(_copies(first, slices, len(cuts) - 1), pairwise(cuts), strict=True)
    ]
    del first  # it may be a view that keeps a whole slab alive
    z = origin[0] if keep is None else keep.start
    while batches := list(zip(*[list(islice(strip, batch)) for strip in strips], strict=True)):
        for parts in batches:
            yield Crests(z, corner, shape, *_whole(parts))
            z += 1
        del batches


def _strip_cuts(shape: Sequence[int], top: int, overlap: int) -> list[int]:
    """Rows at which to cut a window: all on the grid of cells, so that no strip needs another's."""
    count = max(round(shape[0] / max(STRIP_PIXELS / shape[1], STRIP_OVERLAPS * 2 * overlap)), 1)
    inner = (math.ceil((top + shape[0] * k / count) / CELL) * CELL - top for k in range(1, count))
    return [0, *inner, shape[0]]


def _copies(first: np.ndarray, rest: Iterator[np.ndarray], count: int) -> list[Iterator[np.ndarray]]:
    """As `itertools.tee`, which would hold on to dozens of slices that all copies have passed."""
    queues = [deque([first]) for _ in range(count)]

    def deal() -> bool:
        for image in islice(rest, 1):
            for queue in queues:
                queue.append(image)
            return True
        return False

    def copy(own: deque[np.ndarray]) -> Iterator[np.ndarray]:
        while own or deal():
            yield own.popleft()

    return [copy(queue) for queue in queues]


def _measure_strip(
    slices: Iterator[np.ndarray],
    model: Model,
    shape: Sequence[int],
    corner: tuple[int, int],
    rows: range,
    overlap: int,
    keep: range | None,
    contrast: bool,
) -> Iterator[Found]:
    top, bottom, calibration = max(rows.start - overlap, 0), min(rows.stop + overlap, shape[0]), model.calibration
    corner = corner[0] + top, corner[1]
    survey = Survey(calibration, model.voxel_sigmas[0], (bottom - top, shape[1]), corner)
    planes = smoothed(
        (image[top:bottom] for image in slices),
        model.voxel_sigmas,
        centre=calibration.centre,
        span=calibration.span,
        spike=calibration.spike,
        keep=keep,
        watch=survey.admit,
    )
    finder = Finder(model, (bottom - top, shape[1]), range(rows.start - top, rows.stop - top), corner, contrast)
    return finder.search(planes, survey, top)


def _whole(parts: Sequence[Found]) -> Found:
    if len(parts) == 1:
        return parts[0]
    pixels = joined([part.pixels for part in parts])
    if all(part.missing is None for part in parts):
        return Found(pixels, None)
    return Found(
        pixels, np.concatenate([np.zeros(len(p.pixels), bool) if p.missing is None else p.missing for p in parts])
    )
