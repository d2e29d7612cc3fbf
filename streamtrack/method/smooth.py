"""Gaussian smoothing of a stream of slices, holding only those that the kernel spans."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.errors import InputError
from streamtrack.method.jit import f32, inline, lean_kernel
from streamtrack.method.taps import axis_weights, radius_of, weights_at
from streamtrack.method.voxels import despike, prepared

#: Rows that one vectorised pass adds up. More would spill registers; fewer would rewrite the sum more often.
TAPS_A_PASS = 6
#: Where less than this share of the kernel's weight has data, the smoothed value is not scaled up any further.
LEAST_COVERAGE = 0.05


class Smoothed(NamedTuple):
    """One smoothed slice. Planes have one extra pixel on every side."""

    index: int  # type: ignore[assignment]
    plane: np.ndarray  # float32, (intensity - centre) / span
    after: int  # slices known to follow this one; exact when the kernel reaches the last
    lost: np.ndarray | None  # share of the kernel's weight on missing voxels; None if there are none
    missing: np.ndarray | None  # uint8 flags of this slice's own missing voxels, with no extra pixels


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
        self.has_missing = np.zeros(len(self.images), bool)
        self.in_plane = [axis_weights(sigma, size) for sigma, size in zip(sigmas[1:], first.shape, strict=True)]

    def admit(self, image: np.ndarray, index: int) -> np.ndarray:
        slot = index % len(self.images)
        if image.shape != self.images.shape[1:]:
            raise InputError(
                f"slice {index} has shape {image.shape}, not {self.images.shape[1:]}; give slices of one shape"
            )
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
        after = count - 1 - index
        slots = np.arange(index - self.radius, index + self.radius + 1).clip(0, count - 1) % len(self.images)
        weights = weights_at(self.sigma_z, index, after)
        if self.narrow:
            return Smoothed(index, self._blur(self.images, slots, weights / self.span, self.centre), after, None, None)
        plane = self._blur(self.images, slots, weights, 0)
        if not self.has_missing[slots].any():
            return Smoothed(index, plane, after, None, None)
        lost = self._blur(self.missing, slots, weights, 0)
        plane /= np.maximum(1 - lost, LEAST_COVERAGE)
        return Smoothed(index, plane, after, lost, self.missing[slots[self.radius]].copy())

    def _blur(self, stack: np.ndarray, slots: np.ndarray, weights: np.ndarray, centre: float) -> np.ndarray:
        _, height, width = stack.shape
        along_y, along_x = self.in_plane
        used = weights != 0
        out = np.empty((height + 2, width + 2), np.float32)
        rows = np.empty((along_y.shape[1] + 1, width + 2), np.float32)
        starts = np.empty(max(len(slots), along_y.shape[1], along_x.shape[1]), np.int64)
        blur(
            stack,
            slots[used],
            weights[used].astype(np.float32),
            f32(centre),
            along_y,
            along_x,
            rows,
            starts,
            out,
        )
        return out


@inline
def tap(source: np.ndarray, starts: np.ndarray, weights: np.ndarray, index: int) -> tuple[np.ndarray, float]:
    """A run of the source and its weight. Past the last tap, one that adds nothing."""
    last = len(weights) - 1
    return source[starts[min(index, last)] :], weights[index] if index <= last else f32(0)


@inline
def weighted_sum(source: np.ndarray, starts: np.ndarray, weights: np.ndarray, centre: float, out: np.ndarray) -> None:
    """out[i] = sum over k of weights[k] * (source[starts[k] + i] - centre)."""
    for i in range(len(out)):
        out[i] = 0
    for first in range(0, len(weights), TAPS_A_PASS):
        a, weight_a = tap(source, starts, weights, first)
        b, weight_b = tap(source, starts, weights, first + 1)
        c, weight_c = tap(source, starts, weights, first + 2)
        d, weight_d = tap(source, starts, weights, first + 3)
        e, weight_e = tap(source, starts, weights, first + 4)
        f, weight_f = tap(source, starts, weights, first + 5)
        for i in range(len(out)):
            total = out[i] + weight_a * (f32(a[i]) - centre)
            total += weight_b * (f32(b[i]) - centre)
            total += weight_c * (f32(c[i]) - centre)
            total += weight_d * (f32(d[i]) - centre)
            total += weight_e * (f32(e[i]) - centre)
            out[i] = total + weight_f * (f32(f[i]) - centre)


@inline
def blur_row(row: np.ndarray, weights: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """Smooth along x. Only pixels near the ends have weights of their own."""
    width, taps = len(row), weights.shape[1]
    radius = taps // 2
    inner = max(width - 2 * radius, 0)
    if inner:
        for k in range(taps):
            starts[k] = k
        weighted_sum(row, starts, weights[radius + 1], f32(0), out[radius + 1 : radius + 1 + inner])
    for end in range(width + 2 - inner):
        at = end if end <= radius else end + inner
        total = f32(0)
        for k in range(max(radius + 1 - at, 0), min(taps, width + radius + 1 - at)):
            total += weights[at, k] * row[at - 1 - radius + k]
        out[at] = total


@lean_kernel
def blur(
    stack: np.ndarray,
    slots: np.ndarray,
    along_z: np.ndarray,
    centre: float,
    along_y: np.ndarray,
    along_x: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Smooth along z, x and y a row at a time, so that the partial results in `rows` stay in the cache."""
    _, height, width = stack.shape
    taps = along_y.shape[1]
    radius = taps // 2
    blended = rows[taps, :width]
    for y in range(height + radius + 1):
        if y < height:
            for k in range(len(slots)):
                starts[k] = (slots[k] * height + y) * width
            weighted_sum(stack.reshape(-1), starts, along_z, centre, blended)
            blur_row(blended, along_x, starts, rows[y % taps])
        done = y - radius
        if done >= -1:
            for k in range(taps):
                starts[k] = min(max(done - radius + k, 0), height - 1) % taps * (width + 2)
            weighted_sum(rows.reshape(-1), starts, along_y[done + 1], f32(0), out[done + 1])
