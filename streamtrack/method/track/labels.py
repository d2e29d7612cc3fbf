"""Seeds, the state that one slice hands to the next.

A seed is one byte that holds the in-plane normal of a contour pixel, four bits a component. Background is 0.
"""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, inline
from streamtrack._simd.lanes import Index, floats, integers, rint, spread, square_around, where

Pair = tuple[float, float]  # y, x

BACKGROUND, HORIZONTAL, VERTICAL = range(3)
#: The seed of a pixel whose normal is not known.
ANY_NORMAL = 0x88


class Seeds(NamedTuple):
    """A plane of seeds with a border, flat."""

    pixels: np.ndarray
    stride: int  # pixels from one row to the next


@inline
def seed_of(unit: Pair) -> int:
    return ANY_NORMAL + 16 * integers(rint(f32(7) * unit[0])) + integers(rint(f32(7) * unit[1]))


@inline
def normal_of(seed: int) -> Pair:
    return floats((seed >> 4) - 8) * f32(1 / 7), floats((seed & 15) - 8) * f32(1 / 7)


@inline
def orientation(normal: Pair) -> int:
    """A contour is horizontal where its normal is more along y than along x."""
    return where(abs(normal[0]) >= abs(normal[1]), HORIZONTAL, VERTICAL)


@inline
def agreement(seed: int, unit: Pair, signed: bool) -> float:
    """A seed's weight for a pixel: the fourth power of the cosine between their normals."""
    seed_y, seed_x = normal_of(seed)
    cosine = seed_y * unit[0] + seed_x * unit[1]
    squared = where(signed & (cosine < 0), f32(0), cosine * cosine)
    return where(seed == ANY_NORMAL, f32(1), where(seed == 0, f32(0), squared * squared))


@inline
def labels_around(seeds: Seeds, centre: Index) -> int:
    """The labels at and beside a pixel, as bits. They pick the dictionary's partition (eq. 3)."""
    labels = spread(BACKGROUND)
    for seed in square_around(seeds.pixels, centre, seeds.stride):
        labels = labels | where(seed == 0, BACKGROUND, orientation(((seed >> 4) - 8, (seed & 15) - 8)))
    return labels
