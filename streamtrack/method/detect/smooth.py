"""Gaussian smoothing of a stream of slices, holding only those that the kernel spans."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamtrack._simd.jit import f32
from streamtrack._simd.lanes import aligned_zeros
from streamtrack.errors import InputError
from streamtrack.method.calibration import Padding
from streamtrack.method.detect.despike import FARTHEST, despike, is_narrow, prepared
from streamtrack.method.detect.gaussian import GROUP, InPlane, blur, empty_planes, staggered
from streamtrack.method.detect.taps import radius_of, weights_at

#: Where less than this share of the kernel's weight has data, the smoothed value is not scaled up any further.
LEAST_COVERAGE = 0.05


class Smoothed(NamedTuple):
    """The last smoothed slices, laid out as by `empty_planes`. Slice k is at k + 1 modulo their number."""

    planes: np.ndarray  # (intensity - centre) / span
    lost: np.ndarray  # the share of the kernel's weight that fell on missing voxels, in the planes that are `lossy`
    lossy: np.ndarray
    width: int

    @classmethod
    def over(cls, planes: np.ndarray, width: int, dtype: np.dtype) -> "Smoothed":
        lost = empty_planes(0 if is_narrow(dtype) else len(planes), planes.shape[1] - 2, width)
        return cls(planes, lost, np.zeros(len(planes), bool), width)

    def pixels(self, index: int) -> np.ndarray:
        """A slice without its extra pixels."""
        return self.planes[(index + 1) % len(self.planes), 1:-1, 1 : self.width + 1]


def smoothed(stack: np.ndarray, sigmas: Sequence[float], into: np.ndarray | None = None, **options: Any) -> Smoothed:
    """A whole stack as a `Smoother` with these options makes it, in new planes or in those given."""
    depth, height, width = stack.shape
    planes = empty_planes(len(options.get("keep", range(depth + 2))), height, width) if into is None else into
    smoother = Smoother(Smoothed.over(planes, width, stack.dtype), stack.dtype, sigmas, **options)
    for _ in (*smoother.feed(stack), *smoother.finish()):
        pass
    return smoother.out


class Smoother:
    """Smooths slices of a `dtype` in 3D, passing over NaN, infinite and fill values.

    Parameters
    ----------
    sigmas
        In voxels.
    centre, span
        They bring intensities near 1, so that float32 serves any unit.
    spike
        A voxel more than this many intensity units outside its in-plane neighbours is replaced.
    padding
        A value to replace.
    keep
        The slices to compute; by default, all from -1 to their number.
    watch
        Is shown the ring of slices without their spikes, as `despike.prepared` gives them, and which of them are new.
    group
        Slices that are computed together. Fewer cost more each, but come sooner.
    """

    def __init__(
        self,
        out: Smoothed,
        dtype: np.dtype,
        sigmas: Sequence[float],
        *,
        centre: float = 0.0,
        span: float = 1.0,
        spike: float = np.inf,
        padding: Padding | None = None,
        keep: range = range(-1, sys.maxsize),
        watch: Callable[[np.ndarray, range], object] | None = None,
        group: int = GROUP,
    ) -> None:
        self.out = out
        self.sigma_z = sigmas[0]
        self.centre = centre
        self.span = span
        self.watch = watch
        self.radius = radius_of(sigmas[0])
        self.group = group
        self.narrow = is_narrow(dtype)
        self.spike = f32(spike if self.narrow else spike / span)
        self.count = 0
        self.waiting = keep
        shape = 2 * self.radius + group, out.planes.shape[1] - 2, out.width
        self.images = aligned_zeros(shape, prepared(np.empty(0, dtype), 0, 1).dtype)  # slice k at k modulo their number
        self.missing = np.zeros((0, 0, 0) if self.narrow else shape, np.uint8)
        self.has_missing = np.zeros(shape[0], bool)
        self.padding = padding
        self.in_plane = InPlane.of(sigmas, *shape[1:])

    def feed(self, slab: np.ndarray, top: int = 0) -> Iterator[range]:
        """Take the rows from `top` on of the next slices, and yield each group of slices as it is smoothed."""
        while len(slab) and (due := self.waiting[: self.group]):
            wanted = min(due[-1] + self.radius + 1 - self.count, len(self.images))
            self._admit(slab[:wanted], top)
            slab = slab[wanted:]
            if due[-1] + self.radius < self.count:
                yield self._smooth(due)

    def finish(self) -> Iterator[range]:
        """Smooth the slices that were waiting for more."""
        self.waiting = range(self.waiting.start, min(self.waiting.stop, self.count + 1))
        while self.waiting:
            yield self._smooth(self.waiting[: self.group])

    def missing_in(self, index: int) -> np.ndarray | None:
        """Flags of a recent slice's missing voxels, if it has any."""
        slot = index % len(self.images)
        return self.missing[slot].view(bool) if self.has_missing[slot] else None

    def _admit(self, raw: np.ndarray, top: int) -> None:
        if self.padding:
            raw = self.padding.replaced_in(raw[:, top : top + self.images.shape[1]])
            top = 0
        if not (self.narrow and raw.flags.c_contiguous and raw.dtype.isnative):  # then only its rows are converted
            raw = prepared(raw[:, top : top + self.images.shape[1]], self.centre, self.span)
            top = 0
        if raw.dtype != self.images.dtype:
            raise InputError(f"slice {self.count} has another dtype than the first; give slices of one dtype")
        new = range(self.count, self.count + len(raw))
        self.count = self.count + len(raw)
        for index, present in zip(new, () if self.narrow else abs(raw) < FARTHEST, strict=False):
            slot = index % len(self.images)
            had_missing = self.has_missing[slot]
            self.has_missing[slot] = not present.all()
            if had_missing or self.has_missing[slot]:  # otherwise the flags take no memory
                self.missing[slot] = ~present
        despike(raw, top, self.spike, self.images, new.start)
        if self.watch:
            self.watch(self.images, new)

    def _smooth(self, due: range) -> range:
        self.waiting = self.waiting[len(due) :]
        planes, lost, lossy, _ = self.out
        before = min(due.start, self.radius)
        after = min(self.count - due.stop, self.radius)
        scale, centre = (self.span, self.centre) if self.narrow else (1.0, 0.0)
        weights = _along_z(self.sigma_z, before, after, len(due), scale)
        first = due.start - self.radius
        blur(self.images, first, weights, f32(centre / scale), self.in_plane, planes, due.start + 1, len(due))
        if not self.narrow:
            slots = [(index + 1) % len(planes) for index in due]
            lossy[slots] = self.has_missing.any()
            if lossy[slots[0]]:
                blur(self.missing, first, weights, f32(0), self.in_plane, lost, due.start + 1, len(due))
                for slot in slots:
                    planes[slot] /= np.maximum(1 - lost[slot], LEAST_COVERAGE)
        return due


@lru_cache(1024)
def _along_z(sigma: float, before: int, after: int, count: int, scale: float) -> np.ndarray:
    """The weights for a group of slices that has that many others before and after it, over a scale."""
    weights = np.array([weights_at(sigma, before + k, after + count - 1 - k) for k in range(count)])
    return staggered(weights)[0] / f32(scale)
