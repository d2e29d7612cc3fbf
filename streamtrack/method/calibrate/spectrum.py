"""What one filter sees of the samples, and whether that is noise or structure."""

import math
from typing import NamedTuple, Self

import numpy as np

from streamtrack.method.calibrate.constants import (
    CHANCE_DROP,
    COARSE_EXCESS,
    COARSE_GROWTH,
    FINE_EXCESS,
    QUIET_SHARE,
    SPECTRUM_POWER,
)
from streamtrack.method.calibrate.noise_curve import clipped_std
from streamtrack.method.calibrate.readings import Readings

#: Quantiles of the gradient between which a reading is neither quiet nor on a sparse edge, and the one for its tail.
BUSY_SHARES = (0.4, 0.75)
TAIL_SHARE = 0.95


class Spectrum(NamedTuple):
    """Ratios, each of which is 1 in the noise that the fine scale predicts, and a skew that is 0 in any noise."""

    mixed: float = 1.0  # the mixed derivative where the gradient is weak
    busy: float = 1.0  # the same, where the gradient is stronger
    gradient: float = 1.0  # the weak gradients
    tail: float = 1.0  # the strong gradients over the weak
    skew: float = 0.0  # of the Laplacian, by its quantiles

    @classmethod
    def of(cls, whitened: Readings, fewest: int) -> Self:
        """From readings that are divided by their predicted noise. Too few of them show nothing."""
        if len(whitened.slope) < fewest:
            return cls()
        quiet, *busy = quantiles(whitened.slope, QUIET_SHARE, *BUSY_SHARES)
        weak, strong = quantiles(whitened.in_plane, QUIET_SHARE, TAIL_SHARE)
        low, middle, high = quantiles(whitened.laplacian, 1 - TAIL_SHARE, 0.5, TAIL_SHARE)
        gradient = _rayleigh_scale(weak, QUIET_SHARE)
        return cls(
            mixed=clipped_std(whitened.mixed[whitened.slope <= quiet]),
            busy=clipped_std(whitened.mixed[(whitened.slope >= busy[0]) & (whitened.slope <= busy[1])]),
            gradient=gradient,
            tail=_rayleigh_scale(strong, TAIL_SHARE) / max(gradient, 1e-30),
            skew=abs(high + low - 2 * middle) / max(high - low, 1e-30),
        )

    @property
    def trust(self) -> float:
        """At the fine scale: from 0 if it sees structure, which is smooth too, to 1 if it sees noise."""
        return float(np.interp(self.busy / np.clip(self.mixed, 1e-30, 1), FINE_EXCESS, (1, 0)))

    @property
    def coarse_noise(self) -> float:
        """The factor by which noise that is too coarse for the fine scale raises the gradient."""
        is_noise = self.mixed > COARSE_EXCESS and self.busy <= COARSE_GROWTH * self.mixed
        return max(min(self.gradient, self.mixed**SPECTRUM_POWER), 1.0) if is_noise else 1.0

    def factor(self, coarse_noise: float, sigma: float) -> float:
        """The filter's noise over the predicted, given that of any coarse noise. It is at most the quiet gradient."""
        margin = 1 + CHANCE_DROP * sigma
        if coarse_noise > 1:
            return margin * max(min(coarse_noise, self.gradient), 1)
        if self.tail <= margin and self.gradient <= margin**2:  # there is nothing but noise
            return max(self.gradient, min(margin * self.gradient, 1))
        return min(margin * min(self.mixed, self.gradient), 1)


def quantiles(values: np.ndarray, *shares: float) -> list[float]:
    """The values at some shares of their sorted order. numpy's vectorised sort beats its partition."""
    ranked = np.sort(values)
    return [float(ranked[round(share * (len(ranked) - 1))]) for share in shares]


def _rayleigh_scale(square: float, share: float) -> float:
    """The deviation of the noise in which that share of the squared in-plane gradients lies under `square`."""
    return math.sqrt(square / (-2 * math.log(1 - share)))
