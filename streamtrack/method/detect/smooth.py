"""Gaussian smoothing of a stream of slices, holding only those that the kernel spans."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, lean_kernel
from streamtrack._simd.lanes import LANES, flat, run
from streamtrack.errors import InputError
from streamtrack.method.calibration import Padding
from streamtrack.method.detect.despike import RawRing, admit, is_narrow, prepared
from streamtrack.method.detect.gaussian import GROUP, InPlane, blur, empty_planes, empty_ring, staggered
from streamtrack.method.detect.taps import radius_of, weights_at

#: Where less than this share of the kernel's weight has data, the smoothed value is not scaled up any further.
LEAST_COVERAGE = f32(0.05)
#: A group of slices is smoothed in stages of about this many pixels each, which can be searched while in the cache.
STAGE_PIXELS = 2**17


class Group(NamedTuple):
    """Slices that are being smoothed. Each of the `stages` makes more of their rows, and gives how many are made."""

    slices: range
    stages: Iterator[int]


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
    for _ in chain(smoother.feed(stack), smoother.finish()):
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
        Is shown the padded ring of slices, as `despike` leaves them, and which of them are new.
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
        self.sigmas = sigmas
        self.centre = centre
        self.span = span
        self.watch = watch
        self.radius = radius_of(sigmas[0])
        self.group = group
        self.narrow = is_narrow(dtype)
        self.spike = spike
        self.count = 0
        self.waiting = keep
        self.height = out.planes.shape[1] - 2
        held = 2 * self.radius + group
        self.ring = RawRing(
            empty_ring(held, self.height, out.width, prepared(np.empty(0, dtype), 0, 1).dtype),
            empty_ring(0 if self.narrow else held, self.height, out.width, np.dtype(np.uint8)),
            np.zeros(held, bool),
        )
        self.padding = padding
        self.in_plane = InPlane.of(sigmas, self.height, out.width)

    def feed(self, slab: np.ndarray) -> Iterator[Group]:
        """Take the next slices, and yield each group that can be smoothed. It is finished before the next is begun."""
        while len(slab) and (due := self.waiting[: self.group]):
            wanted = min(due[-1] + self.radius + 1 - self.count, len(self.ring.images))
            self._admit(slab[:wanted])
            slab = slab[wanted:]
            if due[-1] + self.radius < self.count:
                yield from self._smooth(due)

    def finish(self) -> Iterator[Group]:
        """Smooth the slices that were waiting for more."""
        self.waiting = range(self.waiting.start, min(self.waiting.stop, self.count + 1))
        while self.waiting:
            yield from self._smooth(self.waiting[: self.group])

    def missing_in(self, index: int) -> np.ndarray | None:
        """Flags of a recent slice's missing voxels, if it has any."""
        slot = index % len(self.ring.images)
        return self.ring.missing[slot].view(bool) if self.ring.has_missing[slot] else None

    def _admit(self, raw: np.ndarray) -> None:
        if self.padding:
            raw = self.padding.replaced_in(raw)
        if raw.dtype == np.float32:  # the kernel brings it into spans as it goes
            raw, centre, span = np.ascontiguousarray(raw), self.centre, self.span
            spike = self.spike
        else:
            raw, centre, span = prepared(raw, self.centre, self.span), 0.0, 1.0
            spike = self.spike if self.narrow else self.spike / self.span
        if raw.dtype != self.ring.images.dtype:
            raise InputError(f"slice {self.count} has another dtype than the first; give slices of one dtype")
        admit(raw, self.count, f32(spike), f32(centre), f32(span), self.ring)
        self.count += len(raw)
        if self.watch:
            self.watch(self.ring.images, range(self.count - len(raw), self.count))

    def _smooth(self, due: range) -> Iterator[Group]:
        self.waiting = self.waiting[len(due) :]
        stages = self._stages(due)
        yield Group(due, stages)
        for _ in stages:
            pass

    def _stages(self, due: range) -> Iterator[int]:
        planes, lost, lossy, width = self.out
        images, missing, has_missing = self.ring
        before = min(due.start, self.radius)
        after = min(self.count - due.stop, self.radius)
        scale, centre = (self.span, self.centre) if self.narrow else (1.0, 0.0)
        weights = _along_z(self.sigmas[0], before, after, len(due), scale)
        first = due.start - self.radius
        is_lossy = not self.narrow and has_missing.any()
        slots = [(index + 1) % len(planes) for index in due]
        for slot in slots:
            lossy[slot] = is_lossy
        step = GROUP * (STAGE_PIXELS // (GROUP * width) + 1)
        for top in range(0, planes.shape[1], step):
            rows = (top, min(top + step, planes.shape[1]))
            blur(images, first, weights, f32(centre / scale), self.in_plane, rows, planes, due.start + 1, len(due))
            if is_lossy:
                blur(missing, first, weights, f32(0), self._for_missing, rows, lost, due.start + 1, len(due))
                for slot in slots:
                    rescale(planes[slot, slice(*rows)], lost[slot, slice(*rows)])
            yield rows[1] - 1

    @cached_property
    def _for_missing(self) -> InPlane:
        return InPlane.of(self.sigmas, self.height, self.out.width)


@lean_kernel
def rescale(smoothed: np.ndarray, lost: np.ndarray) -> None:
    """Make up for the weight that fell on missing voxels."""
    values = flat(smoothed)
    for first in range(0, len(values), LANES):
        at = run(first, len(values) - first)
        values[at] = values[at] / max(f32(1) - flat(lost)[at], LEAST_COVERAGE)


@lru_cache(1024)
def _along_z(sigma: float, before: int, after: int, count: int, scale: float) -> np.ndarray:
    """The weights for a group of slices that has that many others before and after it, over a scale."""
    weights = np.array([weights_at(sigma, before + k, after + count - 1 - k) for k in range(count)])
    return staggered(weights)[0] / f32(scale)
