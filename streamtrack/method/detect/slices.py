"""The filter stage: slices in, sparse candidates out. It carries no labels, so overlapping chunks can run apart."""

import math
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from streamtrack.errors import InputError
from streamtrack.method.detect.candidates import Candidates, pixels_of
from streamtrack.method.detect.detector import EdgeDetector
from streamtrack.method.detect.gaussian import GROUP, empty_planes
from streamtrack.method.detect.local_noise import LocalNoiseMap, TileNoise
from streamtrack.method.detect.smooth import Group, Smoothed, Smoother
from streamtrack.method.model import Model
from streamtrack.method.track.evidence import BORDER

#: Kernels index a window, with its border, by 32-bit numbers.
LARGEST_WINDOW = 2 * 10**9
EVERY_SLICE = range(sys.maxsize // 2)

#: Finds the candidates of some slices when it is iterated.
Search = Iterator[Candidates]


def detect_edges(
    slabs: Iterable[np.ndarray],
    model: Model,
    *,
    origin: Sequence[int] = (0, 0, 0),
    keep: range | None = None,
    fields: Collection[str] = (),
) -> Iterator[Candidates]:
    """Find the candidates of each slice of some consecutive slabs. No slab is held while the next is drawn.

    The slabs are a window of the volume that starts at `origin`. Its sides are treated as the volume's faces, so
    candidates are exact only `model.halo` inside the sides that are not. `keep` limits the work to those slices.
    `fields` are those that the sweep will be asked for.
    """
    keep = keep or range(origin[0], EVERY_SLICE.stop)
    return chain.from_iterable(_searches(slabs, model, origin, keep, fields, is_prompt=False))


def prompt_searches(slabs: Iterable[np.ndarray], model: Model, fields: Collection[str] = ()) -> Iterator[Search]:
    """A search for each slice, as soon as `model.halo[0]` more have come in. That makes smoothing slower.

    Another thread may run them, in order. Each must have ended before the second after it is asked for.
    """
    return _searches(slabs, model, (0, 0, 0), EVERY_SLICE, fields, is_prompt=True)


def _searches(
    slabs: Iterable[np.ndarray],
    model: Model,
    origin: Sequence[int],
    keep: range,
    fields: Collection[str],
    is_prompt: bool,
) -> Iterator[Search]:
    window = None
    for slab in slabs:
        window = window or _Window(model, slab.dtype, slab.shape[1:], origin, keep, fields, is_prompt)
        yield from window.feed(slab)
        del slab
    if window:
        yield from window.finish()


class _Window:
    """Filters the slices of one window, a group at a time."""

    def __init__(
        self,
        model: Model,
        dtype: np.dtype,
        shape: tuple[int, ...],
        origin: Sequence[int],
        keep: range,
        fields: Collection[str],
        is_prompt: bool,
    ) -> None:
        _check_size(shape)
        calibration = model.calibration
        self.shape = (shape[0], shape[1])
        self.top = origin[0]
        self.corner = (int(origin[1]), int(origin[2]))
        self.first = keep.start - self.top
        self.blanks: set[int] = set()
        self.is_prompt = is_prompt
        group, spare_planes = (1, 3) if is_prompt else (GROUP, 2)
        self.noise_map = LocalNoiseMap(calibration, model.voxel_sigmas[0], shape, self.corner)
        self.smoother = Smoother(
            Smoothed.over(empty_planes(group + spare_planes, *shape), shape[1], dtype),
            dtype,
            model.voxel_sigmas,
            centre=calibration.centre,
            span=calibration.span,
            spike=calibration.spike,
            padding=calibration.padding,
            keep=range(self.first - 1, keep.stop - self.top + 1),
            watch=self.noise_map.admit,
            group=group,
        )
        self.detector = EdgeDetector(model, shape, self.corner, fields)

    def feed(self, slab: np.ndarray) -> Iterator[Search]:
        self.blanks.update(self.smoother.count + index for index in _blank_slices(slab))
        return self._searches(self.smoother.feed(slab))

    def finish(self) -> Iterator[Search]:
        return self._searches(self.smoother.finish())

    def _searches(self, groups: Iterator[Group]) -> Iterator[Search]:
        for group, stages in groups:
            if slices := range(max(group.start - 1, self.first), group.stop - 1):  # those with a plane on each side
                missing = [*map(self.smoother.missing_in, slices)]
                if self.is_prompt:  # the smoother goes on meanwhile
                    stages = iter([*stages])
                    missing = [flags if flags is None else flags.copy() for flags in missing]
                yield self._search(slices, self.smoother.count, self.noise_map.estimate(slices), stages, missing)

    def _search(
        self, slices: range, count: int, tile_noise: TileNoise, stages: Iterator[int], missing: list[np.ndarray | None]
    ) -> Search:
        tables = self.detector.find(self.smoother.out, slices, count, tile_noise, stages)
        for index, table, flags in zip(slices, tables, missing, strict=True):
            is_missing = None if flags is None else flags[pixels_of(table)]
            yield Candidates(self.top + index, self.corner, self.shape, table, is_missing, index in self.blanks)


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
