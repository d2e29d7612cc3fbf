"""The level under which edges are texture.

The boundaries of things run on unbroken, while texture falls into short pieces. So the level is the one under which
loose ends become common. Faint boundaries break too, in noise and beside strong ones, so the level is also held to
what the response around the edges can account for.
"""

import math

import numpy as np

from streamtrack.method.calibrate.constants import (
    MINOR_SHARE,
    PIXELS_AN_END,
    PIXELS_AN_END_IF_CALM,
    TEXTURE_OVER_CLUTTER,
)
from streamtrack.method.calibrate.edges import Edges

#: Levels whose gain is within about this share of the candidates of the best one's are averaged with it, so that a
#: near tie does not make the level jump.
TIE_SHARE = 0.03


def dominant_level(values: np.ndarray) -> float:
    """The value above which lies half the energy. A few strong edges set it, among any number of weak ones."""
    ranked = np.sort(values)
    energy = np.cumsum(np.square(ranked, dtype=float))
    return float(ranked[np.searchsorted(energy, energy[-1] / 2)])


def texture_level(clear: Edges, ends: np.ndarray) -> float:
    """The response of texture, from the candidates that are clear of the noise and flags of their loose ends."""
    order = np.argsort(clear.response)[::-1]
    logarithms = np.log(clear.response[order])
    kept = np.arange(1, len(order) + 1) / len(order)
    kept_ends = np.cumsum(ends[order]) / len(order)

    def breaking_level(pixels_an_end: float) -> float:
        gains = kept - pixels_an_end * kept_ends  # of keeping all down to each candidate
        return math.exp(np.average(logarithms, weights=np.exp((gains - gains.max()) / TIE_SHARE)))

    cluttered = min(breaking_level(PIXELS_AN_END), TEXTURE_OVER_CLUTTER * float(np.median(clear.clutter)))
    minor = min(breaking_level(PIXELS_AN_END_IF_CALM), MINOR_SHARE * dominant_level(clear.response))
    return max(cluttered, minor)
