"""The filter stage: slices in, sparse candidates out. It carries no labels, so overlapping chunks can run apart."""

import math
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from streamtrack.errors import InputError
from streamtrack.method.detect.candidates import Candidates, pixels_of
from streamtrack.method.detect.detector import EdgeDetector
from streamtrack.method.detect.gaussian import GROUP, empty_planes
from streamtrack.method.detect.local_noise import TILE, LocalNoiseMap
from streamtrack.method.detect.smooth import Smoothed, Smoother
from streamtrack.method.model import WAITING_BYTES, Model, batch_depth
from streamtrack.method.track.evidence import BORDER

#: Large slices are filtered in strips of about this many pixels, a batch of slices at a time, so that the slices that
#: a kernel spans stay in the cache. A strip has at least this many times the rows of its overlap with the next.
STRIP_PIXELS = 2**18
STRIP_OVERLAPS = 6
#: Kernels index a window, with its border, by 32-bit numbers.
LARGEST_WINDOW = 2 * 10**9

#: The table of a strip's candidates in one slice, and flags of those on missing voxels, if any is missing.
Found = tuple[np.ndarray, np.ndarray | None]


def detect_edges(
    slabs: Iterable[np.ndarray],
    model: Model,
    *,
    origin: Sequence[int] = (0, 0, 0),
    keep: range | None = None,
    fields: Collection[str] = (),
    prompt: bool = False,
) -> Iterator[Candidates]:
    """Find the candidates of each slice of some consecutive slabs. No slab is held while the next is drawn.

    The slabs are a window of the volume that starts at `origin`. Its sides are treated as the volume's faces, so
    candidates are exact only `model.halo` inside the sides that are not. `keep` limits the work to those slices.
    `fields` are those that the sweep will be asked for. `prompt` gives up some speed to have each slice's candidates as
    soon as `model.halo[0]` more have come in.
    """
    keep = keep or range(origin[0], sys.maxsize // 2)
    planes = range(keep.start - origin[0] - 1, keep.stop - origin[0] + 1)
    corner = (int(origin[1]), int(origin[2]))
    strips: list[_Strip] = []
    numbers = iter(keep)
    blanks: set[int] = set()
    first = origin[0]

    def joined(found: Iterable[Iterator[Found]]) -> Iterator[Candidates]:
        allowance = WAITING_BYTES * math.prod(shape) // len(strips)
        for parts in zip(*[_prefetched(each, allowance) for each in found], strict=True):
            z = next(numbers)
            yield Candidates(z, corner, shape, *_whole(parts), blank=z in blanks)

    for slab in slabs:
        shape = slab.shape[1:]
        depth = math.ceil(len(slab) / max(round(len(slab) / batch_depth(math.prod(shape))), 1))  # equal batches
        blanks.update(first + index for index in _blank_slices(slab))
        first += len(slab)
        if not strips:
            _check_size(shape)
            overlap = model.overlap_of_tiles("points" in fields)
            for rows in pairwise([0, shape[0]] if prompt else _strip_cuts(shape, corner[0], overlap)):
                strips.append(_Strip(model, slab.dtype, shape, corner, range(*rows), overlap, planes, fields, prompt))
        for start in range(0, len(slab), depth):
            yield from joined(strip.feed(slab[start : start + depth]) for strip in strips)
        del slab
    yield from joined(strip.finish() for strip in strips)


def _prefetched(found: Iterator[Found], allowance: int) -> Iterator[Found]:
    """The same tables. The first `allowance` bytes of them are made at once, while their strip is in the cache."""
    made: deque[Found] = deque()
    for each in found:
        made.append(each)
        allowance -= each[0].nbytes
        if allowance < 0:
            break
    return chain((made.popleft() for _ in range(len(made))), found)


def _blank_slices(slab: np.ndarray) -> list[int]:
    """The slices that hold one value, or only NaN. A few pixels rule out nearly all others."""

    def uniform(planes: np.ndarray) -> np.ndarray:
        return (planes == planes[..., :1, :1]).all(axis=(-2, -1)) | (planes != planes).all(axis=(-2, -1))

    return [index for index in np.flatnonzero(uniform(slab[:, ::61, ::61])).tolist() if uniform(slab[index])]


def _check_size(shape: Sequence[int]) -> None:
    if math.prod(size + 2 * BORDER for size in shape) > LARGEST_WINDOW:
        raise InputError(
            f"slices of {shape[0]} x {shape[1]} are too large to track whole, which works up to {LARGEST_WINDOW:,} "
            "pixels; track into an output, which cuts them into tiles"
        )


def _strip_cuts(shape: Sequence[int], top: int, overlap: int) -> list[int]:
    """Rows at which to cut a window: all on the grid of tiles, so that no strip needs another's."""
    count = max(round(shape[0] / max(STRIP_PIXELS / shape[1], STRIP_OVERLAPS * 2 * overlap)), 1)
    inner = (math.ceil((top + shape[0] * k / count) / TILE) * TILE - top for k in range(1, count))
    return [0, *inner, shape[0]]


class _Strip:
    """Filters some `rows` of a window."""

    def __init__(
        self,
        model: Model,
        dtype: np.dtype,
        shape: Sequence[int],
        corner: tuple[int, int],
        rows: range,
        overlap: int,
        planes: range,
        fields: Collection[str],
        prompt: bool,
    ) -> None:
        top = max(rows.start - overlap, 0)
        bottom = min(rows.stop + overlap, shape[0])
        calibration = model.calibration
        self.top = top
        corner = (corner[0] + top, corner[1])
        shape = (bottom - top, shape[1])
        self.noise_map = LocalNoiseMap(calibration, model.voxel_sigmas[0], shape, corner)
        self.first = planes.start + 1
        group = 1 if prompt else GROUP
        self.smoother = Smoother(
            Smoothed.over(empty_planes(group + 2, *shape), shape[1], dtype),
            dtype,
            model.voxel_sigmas,
            centre=calibration.centre,
            span=calibration.span,
            spike=calibration.spike,
            padding=calibration.padding,
            keep=planes,
            watch=self.noise_map.admit,
            group=group,
        )
        self.detector = EdgeDetector(model, shape, range(rows.start - top, rows.stop - top), corner, fields, top)

    def feed(self, slab: np.ndarray) -> Iterator[Found]:
        return self._search(self.smoother.feed(slab, self.top))

    def finish(self) -> Iterator[Found]:
        return self._search(self.smoother.finish())

    def _search(self, groups: Iterator[range]) -> Iterator[Found]:
        for group in groups:
            if slices := range(max(group.start - 1, self.first), group.stop - 1):  # those with a plane on each side
                tile_noise = self.noise_map.estimate(slices)
                tables = self.detector.find(self.smoother.out, slices, self.smoother.count, tile_noise)
                for index, table in zip(slices, tables, strict=True):
                    if (missing := self.smoother.missing_in(index)) is not None:
                        y, x = pixels_of(table)
                        missing = missing[y - self.top, x]
                    yield table, missing


def _whole(parts: Sequence[Found]) -> Found:
    table = np.concatenate([table for table, _ in parts], axis=1)
    if all(missing is None for _, missing in parts):
        return table, None
    return table, np.concatenate([np.zeros(own.shape[1], bool) if flags is None else flags for own, flags in parts])
