"""Choose the smoothing, the shading and the number of phases, on voxels scattered over some samples."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamtrack.core.boxes import Box, start_of
from streamtrack.segmenting.arches import Arches, find_arches, halfway, plateau_weights, settled_levels
from streamtrack.segmenting.filters import SPIKE, smooth
from streamtrack.segmenting.shading import Basis, Shading

#: The sigmas that are tried, in the finest spacing. None is more than this share of a sample's width.
SIGMAS = (0.6, 0.85, 1.2, 1.6, 2.1, 2.8, 3.7, 5.0)
WIDEST_SIGMA = 1 / 8
#: Fainter phases are looked for up to this sigma, however clear the others are.
SEARCHED_SIGMA = 1.6
#: The search ends this many times beyond the best sigma so far.
PAST_BEST = 1.5
#: Voxels that are read, and those of them that shading is fitted to.
READINGS = 64_000
FITTED_READINGS = 8_000
#: The extremes that are left out: at least this share, and this many cubed sigmas, which one blob of noise fills.
OUTLYING_SHARE = 0.0005
OUTLYING_BLOB = 40
MOST_OUTLYING = 0.02
#: Smoothing is enough once the lowest arch is this clear, or once more of it widens the spread.
CLEAR = 5.5
#: Shading cannot matter where the deviation inside phases is under this share of the least contrast.
NEGLIGIBLE_DEVIATION = 0.07
#: Shading has to bring the spread down to the first of these shares, and more phases to the second.
SHADING_GAIN = 0.8
PHASE_GAIN = 0.65
#: Rounds of fitting the shading while sigmas are compared, and for the one that is chosen.
SHADING_ROUNDS = 5
FINAL_ROUNDS = 30


class Fit(NamedTuple):
    """Phases at one sigma. `spread` is the deviation inside them, over the range of their levels."""

    sigma: float
    arches: Arches
    shading: Shading | None
    spread: float

    @property
    def phases(self) -> int:
        return len(self.arches.levels)

    def is_worth(self, other: "Fit") -> bool:
        """Whether this fit is enough tighter than another to pay for what it adds, be that shading or phases."""
        if self.phases < other.phases:
            return self.spread < other.spread
        return self.spread < (PHASE_GAIN if self.phases > other.phases else SHADING_GAIN) * other.spread


def choose_phases(
    samples: Sequence[np.ndarray],
    boxes: Sequence[Box],
    shape: Sequence[int],
    voxel: Sequence[float],
    count: int | None,
    each: Callable,
) -> Fit:
    """The most phases that two neighbouring sigmas both show, at the least sigma that shows them clearly.

    `each` is a `map` that gives a list, and may be parallel.
    """
    if all(np.isnan(sample).all() for sample in samples):
        return Fit(SIGMAS[0], Arches(np.zeros(1), np.empty(0), 1.0), None, math.inf)
    fits: list[Fit] = []
    survey = _Survey(samples, boxes, shape, voxel, count, each)
    for fit in survey.fits():
        fits.append(fit)
        best = _best(fits)
        is_enough = best.arches.clarity >= CLEAR or (best.phases > 1 and fit.sigma > PAST_BEST * best.sigma)
        if is_enough and fit.sigma >= SEARCHED_SIGMA and fit.phases <= best.phases:
            break
    return survey.polished(best)


def _best(fits: Sequence[Fit]) -> Fit:
    count = max((min(finer.phases, coarser.phases) for finer, coarser in pairwise(fits)), default=fits[0].phases)
    best, *coarser = (fit for fit in fits if fit.phases == count)
    for fit in coarser:
        if best.arches.clarity < CLEAR and fit.spread < best.spread:
            best = fit
    return best


class _Readings(NamedTuple):
    """Smoothed values and the lengths of their gradients, at voxels in random order."""

    values: np.ndarray
    slopes: np.ndarray

    def first(self, count: int) -> "_Readings":
        return _Readings(self.values[:count], self.slopes[:count])


class _Survey:
    """Voxels scattered over the samples, which are read at one sigma after another."""

    def __init__(
        self,
        samples: Sequence[np.ndarray],
        boxes: Sequence[Box],
        shape: Sequence[int],
        voxel: Sequence[float],
        count: int | None,
        each: Callable,
    ) -> None:
        self.samples = samples
        self.voxel = np.array(voxel)
        self.count = count
        self.each = each
        present = [~np.isnan(sample) for sample in samples]
        self.voxels_with_data = sum(map(np.count_nonzero, present))
        share = min(READINGS / self.voxels_with_data, 1)
        random = np.random.default_rng(0)
        chosen = [np.flatnonzero(flags & (random.random(flags.shape, "f4") < share)) for flags in present]
        places = [np.array(np.unravel_index(flat, flags.shape)) for flat, flags in zip(chosen, present, strict=True)]
        self.stencils = [_stencil(own, flags.shape) for own, flags in zip(places, present, strict=True)]
        corners = [np.array(start_of(box))[:, None] for box in boxes]
        positions = np.hstack([own + corner for own, corner in zip(places, corners, strict=True)])
        self.order = random.permutation(positions.shape[1])
        self.basis = Basis(positions[:, self.order], shape, voxel, FITTED_READINGS)

    def fits(self) -> Iterator[Fit]:
        """The phases at each sigma in turn, with shading where it matters."""
        width = np.median(self.samples[0].shape * self.voxel)
        shading = None
        clear = None
        for sigma in (sigma for sigma in SIGMAS if sigma <= max(WIDEST_SIGMA * width, SIGMAS[1])):
            readings, gradients = self._readings(sigma)
            fit = plain = self._fit(readings, sigma, None, self.count)
            if len(self.order) >= FITTED_READINGS and not _is_even(plain):
                shaded = self._shaded(readings, sigma, shading or self.basis.fit_gradients(gradients))
                fit = shaded if shaded.is_worth(plain) else plain
            if clear and fit.phases > clear.phases:
                # Thin parts of a phase blur to a level of their own, and steep shading looks like an edge.
                rival = self._fit(readings, sigma, clear.shading, clear.phases)
                fit = fit if fit.is_worth(rival) and fit.is_worth(clear) else rival
            if fit.arches.clarity >= CLEAR and not (clear and clear.phases >= fit.phases):
                clear = fit
            # Shading that has revealed a phase is a better start than any other.
            shading = fit.shading if fit.phases > max(plain.phases, 2) or (shading and fit.phases > 2) else None
            yield fit

    def polished(self, fit: Fit) -> Fit:
        """A fit whose shading, if it has any, has had the time to converge."""
        if fit.shading is None:
            return fit
        readings, _ = self._readings(fit.sigma)
        shading = self._refitted(readings, fit.shading, fit.phases, FINAL_ROUNDS)
        final = self._fit(readings, fit.sigma, shading, self.count)
        return final if final.phases == fit.phases and final.spread < fit.spread else fit

    def _readings(self, sigma: float) -> tuple[_Readings, np.ndarray]:
        """The readings at a sigma, and their (3, n) gradients."""
        parts = self.each(partial(self._read, sigma), range(len(self.samples)))
        table = np.hstack(parts)[:, self.order]
        return _Readings(table[0], np.linalg.norm(table[1:], axis=0)), table[1:]

    def _shaded(self, readings: _Readings, sigma: float, start: Shading) -> Fit:
        """Shading hides faint phases and mimics others, so one more and one fewer than are seen are tried too."""
        seen = self.count or self._fit(readings, sigma, start, None).phases
        counts = [tried for tried in ([seen] if self.count else [seen - 1, seen, seen + 1]) if tried > 1]
        fits = self.each(
            lambda tried: self._fit(readings, sigma, self._refitted(readings, start, tried), self.count), counts
        )
        if not fits:
            return self._fit(readings, sigma, None, self.count)
        return reduce(lambda best, fit: fit if fit.is_worth(best) else best, fits)

    def _refitted(self, readings: _Readings, shading: Shading, count: int, rounds: int = SHADING_ROUNDS) -> Shading:
        """Sort the readings into that many phases and fit the shading to them, by turns."""
        readings = readings.first(FITTED_READINGS)
        levels = find_arches(*self._corrected(readings, shading), 2 * OUTLYING_SHARE, count).levels
        for _ in range(rounds if len(levels) > 1 else 0):
            values, slopes = self._corrected(readings, shading)
            levels = settled_levels(values, slopes, levels)
            phases = np.searchsorted(halfway(levels), values)
            misfits = np.square((values - levels[phases]) / (np.diff(levels).min() / 2))
            weights = (plateau_weights(slopes, phases) / (1 + misfits)).astype(np.float32)
            shading = self.basis.fit_values(shading, readings.values, phases, weights)
        return shading

    def _fit(self, readings: _Readings, sigma: float, shading: Shading | None, count: int | None) -> Fit:
        readings = self._corrected(readings, shading) if shading else readings
        blob = OUTLYING_BLOB * np.maximum(sigma / self.voxel, 0.5).prod() / self.voxels_with_data
        arches = find_arches(*readings, min(max(OUTLYING_SHARE, blob), MOST_OUTLYING), count)
        return Fit(sigma, arches, shading, _spread(readings.first(FITTED_READINGS), arches))

    def _corrected(self, readings: _Readings, shading: Shading) -> _Readings:
        field = self.basis.field(shading, len(readings.values))
        return _Readings(shading.corrected(readings.values, field), readings.slopes / shading.gain(field))

    def _read(self, sigma: float, number: int) -> np.ndarray:
        """The smoothed value and its gradient at the voxels of a sample, as (4, n)."""
        sample = self.samples[number]
        own, before, after, steps = self.stencils[number]
        image = smooth(sample, sigma / self.voxel, SPIKE)
        values = image.take(own)
        gradients = np.nan_to_num((image.take(after) - image.take(before)) / (steps * self.voxel[:, None]))
        return np.vstack([np.where(np.isnan(values), sample.take(own), values), gradients], dtype=np.float32)


def _stencil(places: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Flat indices of (3, n) voxels, and of their two neighbours along each axis; and the steps between those."""
    strides = np.array([[shape[1] * shape[2]], [shape[2]], [1]])
    own = (places * strides).sum(axis=0)
    has_before = places > 0
    has_after = places < np.array(shape)[:, None] - 1
    return own, own - has_before * strides, own + has_after * strides, 1 + (has_before & has_after)


def _spread(readings: _Readings, arches: Arches) -> float:
    if len(arches.levels) == 1:
        return math.inf
    phases = np.searchsorted(arches.thresholds, readings.values)
    weights = np.square(plateau_weights(readings.slopes, phases))
    variance = np.average(np.square(readings.values - arches.levels[phases]), weights=weights)
    return math.sqrt(variance) / float(np.ptp(arches.levels))


def _is_even(fit: Fit) -> bool:
    contrasts = np.diff(fit.arches.levels)
    return fit.phases > 1 and fit.spread * contrasts.sum() < NEGLIGIBLE_DEVIATION * contrasts.min()
