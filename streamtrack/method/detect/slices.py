"""The filter stage: slices in, sparse candidates out. It carries no labels, so overlapping chunks can run apart."""

import math
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from streamtrack.errors import InputError
from streamtrack.method.detect.candidates import Candidates, pixels_of
from streamtrack.method.detect.detector import EdgeDetector
from streamtrack.method.detect.gaussian import GROUP, empty_planes
from streamtrack.method.detect.local_noise import LocalNoiseMap
from streamtrack.method.detect.smooth import Group, Smoothed, Smoother
from streamtrack.method.model import Model
from streamtrack.method.track.evidence import BORDER

#: Kernels index a window, with its border, by 32-bit numbers.
LARGEST_WINDOW = 2 * 10**9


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
    window = None
    for slab in slabs:
        window = window or _Window(model, slab.dtype, slab.shape[1:], origin, keep, fields, 1 if prompt else GROUP)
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
        group: int,
    ) -> None:
        _check_size(shape)
        calibration = model.calibration
        self.shape = (shape[0], shape[1])
        self.top = origin[0]
        self.corner = (int(origin[1]), int(origin[2]))
        self.first = keep.start - self.top
        self.blanks: set[int] = set()
        self.noise_map = LocalNoiseMap(calibration, model.voxel_sigmas[0], shape, self.corner)
        self.smoother = Smoother(
            Smoothed.over(empty_planes(group + 2, *shape), shape[1], dtype),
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

    def feed(self, slab: np.ndarray) -> Iterator[Candidates]:
        self.blanks.update(self.smoother.count + index for index in _blank_slices(slab))
        return self._search(self.smoother.feed(slab))

    def finish(self) -> Iterator[Candidates]:
        return self._search(self.smoother.finish())

    def _search(self, groups: Iterator[Group]) -> Iterator[Candidates]:
        for group, stages in groups:
            if slices := range(max(group.start - 1, self.first), group.stop - 1):  # those with a plane on each side
                tile_noise = self.noise_map.estimate(slices)
                tables = self.detector.find(self.smoother.out, slices, self.smoother.count, tile_noise, stages)
                for index, table in zip(slices, tables, strict=True):
                    if (missing := self.smoother.missing_in(index)) is not None:
                        missing = missing[pixels_of(table)]
                    yield Candidates(self.top + index, self.corner, self.shape, table, missing, index in self.blanks)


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
