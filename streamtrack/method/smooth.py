"""Gaussian smoothing of a stream of slices, holding only those that the kernel spans."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamtrack.errors import InputError
from streamtrack.method.blur import GROUP, InPlane, blur, empty_planes, staggered
from streamtrack.method.jit import f32
from streamtrack.method.lanes import aligned_zeros
from streamtrack.method.taps import radius_of, weights_at
from streamtrack.method.voxels import despike, prepared

#: Where less than this share of the kernel's weight has data, the smoothed value is not scaled up any further.
LEAST_COVERAGE = 0.05


class Smoothed(NamedTuple):
    """One smoothed slice. Planes are laid out as by `empty_planes`."""

    index: int  # type: ignore[assignment]
    plane: np.ndarray  # float32, (intensity - centre) / span
    width: int
    after: int  # slices known to follow this one; exact when the kernel reaches the last
    lost: np.ndarray | None = None  # share of the kernel's weight on missing voxels; None if there are none
    missing: np.ndarray | None = None  # uint8 flags of this slice's own missing voxels, if any, with no extra pixels

    @property
    def pixels(self) -> np.ndarray:
        """The plane without its extra pixels."""
        return self.plane[1:-1, 1 : self.width + 1]


def smoothed(slices: Iterable[np.ndarray], sigmas: Sequence[float], **options: Any) -> Iterator[Smoothed]:
    """All that a `Smoother` with these options makes of some slices."""
    smoother = Smoother(sigmas, **options)
    yield from smoother.feed(slices)
    yield from smoother.finish()


class Smoother:
    """Smooths 2D slices in 3D, passing over NaN and infinite voxels.

    Parameters
    ----------
    sigmas
        In voxels.
    centre, span
        They bring intensities near 1, so that float32 serves any unit.
    spike
        A voxel more than this many intensity units outside its in-plane neighbours is replaced.
    keep
        The indices to compute; by default, all from -1 to the number of slices.
    watch
        Is shown each slice without its spikes: small integers as they are, and anything else as normalised float32.
    prompt
        Whether to give each plane as soon as it is known, though a group of them would cost less.
    """

    def __init__(
        self,
        sigmas: Sequence[float],
        *,
        centre: float = 0.0,
        span: float = 1.0,
        spike: float = np.inf,
        keep: range = range(-1, sys.maxsize),
        watch: Callable[[np.ndarray], object] | None = None,
        prompt: bool = False,
    ) -> None:
        self.sigmas, self.centre, self.span, self.spike, self.watch = sigmas, centre, span, spike, watch
        self.radius, self.group = radius_of(sigmas[0]), 1 if prompt else GROUP
        self.count, self.waiting = 0, range(max(keep.start, -1), keep.stop)

    def feed(self, slices: Iterable[np.ndarray]) -> Iterator[Smoothed]:
        for raw in slices:
            self._admit(prepared(raw, self.centre, self.span))
            if (due := self.waiting[: self.group]) and due[-1] + self.radius < self.count:
                yield from self._smooth(due)

    def finish(self) -> Iterator[Smoothed]:
        """The planes that were waiting for more slices."""
        self.waiting = range(self.waiting.start, min(self.waiting.stop, self.count + 1))
        while self.count and self.waiting:
            yield from self._smooth(self.waiting[: self.group])

    def _start(self, first: np.ndarray) -> None:
        self.narrow = first.dtype != np.float32
        self.images = aligned_zeros(
            (2 * self.radius + self.group, *first.shape), first.dtype
        )  # the last few, in a ring
        self.missing = np.zeros(self.images.shape, np.uint8)  # its pages stay untouched unless data is missing
        self.starts = np.arange(2 * len(self.images)) % len(self.images) * first.size
        self.has_missing = np.zeros(len(self.images), bool)
        self.in_plane = InPlane.of(self.sigmas[1], self.sigmas[2], *first.shape)

    def _admit(self, image: np.ndarray) -> None:
        if not self.count:
            self._start(image)
        if image.dtype != self.images.dtype:
            raise InputError(f"slice {self.count} has another dtype than the first; give slices of one dtype")
        slot, self.count = self.count % len(self.images), self.count + 1
        if not self.narrow:
            finite = np.isfinite(image)
            had_missing, self.has_missing[slot] = self.has_missing[slot], not finite.all()
            if had_missing or self.has_missing[slot]:
                self.missing[slot] = ~finite
        despike(image, f32(self.spike if self.narrow else self.spike / self.span), self.images[slot])
        if self.watch:
            self.watch(self.images[slot])

    def _smooth(self, due: range) -> Iterator[Smoothed]:
        self.waiting, held, last = self.waiting[len(due) :], len(self.images), self.count - 1
        before, after = min(due.start, self.radius), min(last - due[-1], self.radius)
        weights = _along_z(self.sigmas[0], before, after, len(due))
        starts = self.starts[(due.start - self.radius) % held :][: len(weights)]  # slices beyond a face have no weight
        width = self.images.shape[2]
        scale, centre = (self.span, self.centre) if self.narrow else (1, 0)
        planes = self._blur(self.images, starts, weights / f32(scale), centre / scale, len(due))
        if self.narrow or not self.has_missing.any():
            yield from (Smoothed(index, plane, width, last - index) for index, plane in zip(due, planes, strict=True))
            return
        lost = self._blur(self.missing, starts, weights, 0, len(due))
        planes /= np.maximum(1 - lost, LEAST_COVERAGE)
        for index, plane, share in zip(due, planes, lost, strict=True):
            own = self.missing[index % held].copy() if self.has_missing[index % held] else None
            yield Smoothed(index, plane, width, last - index, share, own)

    def _blur(
        self, stack: np.ndarray, starts: np.ndarray, weights: np.ndarray, centre: float, count: int
    ) -> np.ndarray:
        out = empty_planes(count, *stack.shape[1:])
        blur(stack.ravel(), starts, weights, f32(centre), self.in_plane, out)
        return out


@lru_cache(1024)
def _along_z(sigma: float, before: int, after: int, count: int) -> np.ndarray:
    """The weights for a group of slices that has that many others before and after it."""
    return staggered(np.array([weights_at(sigma, before + k, after + count - 1 - k) for k in range(count)]))[0]
