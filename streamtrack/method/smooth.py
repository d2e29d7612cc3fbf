"""Gaussian smoothing of a stream of slices, holding only those that the kernel spans."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.errors import InputError
from streamtrack.method.jit import f32, fma, inline, lean_kernel, unsigned
from streamtrack.method.taps import axis_weights, radius_of, weights_at
from streamtrack.method.voxels import despike, prepared

#: Rows that each vectorised pass adds to a sum, the first one more. Fewer would rewrite the sum more often.
TAPS_A_PASS = 8
#: Where less than this share of the kernel's weight has data, the smoothed value is not scaled up any further.
LEAST_COVERAGE = 0.05


class Smoothed(NamedTuple):
    """One smoothed slice. Planes have one extra pixel on every side."""

    index: int  # type: ignore[assignment]
    plane: np.ndarray  # float32, (intensity - centre) / span
    after: int  # slices known to follow this one; exact when the kernel reaches the last
    lost: np.ndarray | None = None  # share of the kernel's weight on missing voxels; None if there are none
    missing: np.ndarray | None = None  # uint8 flags of this slice's own missing voxels, with no extra pixels


def smoothed(
    slices: Iterable[np.ndarray],
    sigmas: Sequence[float],
    *,
    centre: float = 0.0,
    span: float = 1.0,
    spike: float = np.inf,
    keep: range | None = None,
    watch: Callable[[np.ndarray], object] | None = None,
) -> Iterator[Smoothed]:
    """Smooth 2D slices in 3D, passing over NaN and infinite voxels.

    `sigmas` are in voxels. `centre` and `span` bring intensities near 1, so that float32 serves any unit. A voxel
    more than `spike` intensity units outside its in-plane neighbours is replaced. Only indices in `keep` are
    computed; by default, all from -1 to the number of slices. `watch` is shown each slice without its spikes:
    small integers as they are, and anything else as normalised float32.
    """
    radius = radius_of(sigmas[0])
    ring, count = None, 0
    for count, image in enumerate((prepared(raw, centre, span) for raw in slices), 1):
        ring = ring or _Ring(image, sigmas, centre, span, spike)
        held = ring.admit(image, count - 1)
        if watch:
            watch(held)
        index = count - 1 - radius
        if index >= -1 and (keep is None or index in keep):
            yield ring.smooth(index, count)
    if ring:
        for index in range(max(count - radius, -1), count + 1):
            if keep is None or index in keep:
                yield ring.smooth(index, count)


class _Ring:
    """The last few slices, as `prepared` gives them."""

    def __init__(self, first: np.ndarray, sigmas: Sequence[float], centre: float, span: float, spike: float) -> None:
        self.sigma_z, self.radius = sigmas[0], radius_of(sigmas[0])
        self.centre, self.span = centre, span
        self.narrow = first.dtype != np.float32
        self.spike = f32(spike if self.narrow else spike / span)
        self.images = np.zeros((2 * self.radius + 1, *first.shape), first.dtype)
        self.missing = np.zeros(self.images.shape, np.uint8)  # its pages stay untouched unless data is missing
        self.shape, self.starts = first.shape, np.arange(2 * len(self.images)) % len(self.images) * first.size
        self.has_missing = np.zeros(len(self.images), bool)
        self.along_y, self.along_x = (
            axis_weights(sigma, size) for sigma, size in zip(sigmas[1:], first.shape, strict=True)
        )
        taps_y, taps_x = self.along_y.shape[1], self.along_x.shape[1]
        rows = np.zeros((taps_y, self.shape[1] + 2), np.float32)
        blended = np.zeros(rows.shape[1] + taps_x, np.float32)
        self.scratch = blended, rows, np.arange(taps_x), np.empty(taps_y, np.int64)

    def admit(self, image: np.ndarray, index: int) -> np.ndarray:
        slot = index % len(self.images)
        if image.dtype != self.images.dtype:
            raise InputError(f"slice {index} has another dtype than the first; give slices of one dtype")
        if not self.narrow:
            finite = np.isfinite(image)
            had_missing, self.has_missing[slot] = self.has_missing[slot], not finite.all()
            if had_missing or self.has_missing[slot]:
                self.missing[slot] = ~finite
        despike(image, self.spike, self.images[slot])
        return self.images[slot]

    def smooth(self, index: int, count: int) -> Smoothed:
        after, held = count - 1 - index, len(self.images)
        starts = self.starts[(index - self.radius) % held :][:held]  # slices beyond a face have no weight
        weights = weights_at(self.sigma_z, index, after)
        if self.narrow:
            return Smoothed(
                index, self._blur(self.images, starts, weights / f32(self.span), self.centre / self.span), after
            )
        plane = self._blur(self.images, starts, weights, 0)
        if not self.has_missing.any():
            return Smoothed(index, plane, after)
        lost = self._blur(self.missing, starts, weights, 0)
        plane /= np.maximum(1 - lost, LEAST_COVERAGE)
        return Smoothed(index, plane, after, lost, self.missing[index % held].copy())

    def _blur(self, stack: np.ndarray, starts: np.ndarray, weights: np.ndarray, centre: float) -> np.ndarray:
        out = np.empty((self.shape[0] + 2, self.shape[1] + 2), np.float32)
        blur(stack.ravel(), starts, weights, f32(centre), self.along_y, self.along_x, self.scratch, out)
        return out


@inline
def tap(source: np.ndarray, starts: np.ndarray, weights: np.ndarray, index: int) -> tuple[np.ndarray, float]:
    """A run of the source and its weight. Past the last tap, one that adds nothing."""
    last = len(weights) - 1
    return source[starts[min(index, last)] :], weights[index] if index <= last else f32(0)


@inline
def weighted_sum(source: np.ndarray, starts: np.ndarray, weights: np.ndarray, base: float, out: np.ndarray) -> None:
    """out[i] = base + sum over k of weights[k] * source[starts[k] + i]."""
    lead, weight = tap(source, starts, weights, 0)
    for first in range(1, len(weights), TAPS_A_PASS):
        a, weight_a = tap(source, starts, weights, first)
        b, weight_b = tap(source, starts, weights, first + 1)
        c, weight_c = tap(source, starts, weights, first + 2)
        d, weight_d = tap(source, starts, weights, first + 3)
        e, weight_e = tap(source, starts, weights, first + 4)
        f, weight_f = tap(source, starts, weights, first + 5)
        g, weight_g = tap(source, starts, weights, first + 6)
        h, weight_h = tap(source, starts, weights, first + 7)
        for i in range(len(out)):
            total = fma(weight, f32(lead[i]), base) if first == 1 else out[i]
            total = fma(weight_b, f32(b[i]), fma(weight_a, f32(a[i]), total))
            total = fma(weight_f, f32(f[i]), fma(weight_e, f32(e[i]), total))
            total = fma(weight_h, f32(h[i]), fma(weight_g, f32(g[i]), total))
            out[i] = fma(weight_d, f32(d[i]), fma(weight_c, f32(c[i]), total))


@inline
def blur_row(row: np.ndarray, weights: np.ndarray, steps: np.ndarray, out: np.ndarray) -> None:
    """Smooth a row that is padded by a radius and a pixel. Pixels near its ends have weights of their own."""
    width, radius = len(weights) - 2, len(steps) // 2
    inner = max(width - 2 * radius, 0)
    weighted_sum(row, steps, weights[min(radius, width) + 1], f32(0), out)
    for end in range(width + 2 - inner):
        at, total = end if end <= radius else end + inner, f32(0)
        for k in range(len(steps)):
            total = fma(weights[unsigned(at), unsigned(k)], row[unsigned(at + k)], total)
        out[unsigned(at)] = total


@lean_kernel
def blur(
    stack: np.ndarray,
    slots: np.ndarray,
    along_z: np.ndarray,
    centre: float,
    along_y: np.ndarray,
    along_x: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Smooth along z, x and y a row at a time, so that the partial results stay in the cache.

    `stack` is flat, and the slices that `along_z` weighs start at `slots`.
    """
    (blended, rows, steps, starts), height, width = scratch, len(along_y) - 2, len(along_x) - 2
    taps, radius, newest = len(rows), len(rows) // 2, 0
    for y in range(height + radius + 1):
        newest = newest + 1 if newest + 1 < taps else 0
        if y < height:
            weighted_sum(stack[y * width :], slots, along_z, -centre, blended[len(steps) // 2 + 1 :][:width])
            blur_row(blended, along_x, steps, rows[newest])
        if y >= radius - 1:
            for k in range(taps):
                age = y - min(max(y - 2 * radius + k, 0), height - 1)
                starts[k] = (newest - age + taps * (age > newest)) * rows.shape[1]
            weighted_sum(rows.reshape(-1), starts, along_y[y - radius + 1], f32(0), out[y - radius + 1])
