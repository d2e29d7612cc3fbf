"""Hard labels, the state that one slice hands to the next.

A hard label is one byte that holds the in-plane normal of a contour pixel, four bits a component. Background is 0.
"""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, inline
from streamtrack._simd.lanes import Index, broadcast, floats, fma, integers, rint, square_around, where

Pair = tuple[float, float]  # y, x

BACKGROUND, HORIZONTAL, VERTICAL = range(3)
#: The hard label of a pixel whose normal is not known.
ANY_NORMAL = 0x88


class HardLabels(NamedTuple):
    """A plane of hard labels with a border, flat."""

    pixels: np.ndarray
    stride: int  # pixels from one row to the next


@inline
def encode_normal(unit: Pair) -> int:
    return ANY_NORMAL + 16 * integers(rint(f32(7) * unit[0])) + integers(rint(f32(7) * unit[1]))


@inline
def decode_normal(hard_label: int) -> Pair:
    return floats((hard_label >> 4) - 8) * f32(1 / 7), floats((hard_label & 15) - 8) * f32(1 / 7)


@inline
def orientation(normal: Pair) -> int:
    """A contour is horizontal where its normal is more along y than along x."""
    return where(abs(normal[0]) >= abs(normal[1]), HORIZONTAL, VERTICAL)


@inline
def agreement(hard_label: int, unit: Pair, signed: bool) -> float:
    """A hard label's weight for a pixel: the fourth power of the cosine between their normals."""
    per_y, per_x = unit[0] * f32(1 / 7), unit[1] * f32(1 / 7)  # so that a loop over labels need not decode each
    cosine = fma(floats(hard_label >> 4), per_y, fma(floats(hard_label & 15), per_x, f32(-8) * (per_y + per_x)))
    cosine = max(cosine, f32(0) if signed else f32(-np.inf))
    squared = cosine * cosine
    return where(hard_label == ANY_NORMAL, f32(1), where(hard_label == 0, f32(0), squared * squared))


@inline
def labels_around(hard_labels: HardLabels, centre: Index) -> int:
    """The labels at and beside a pixel, as bits. They pick the dictionary's partition (eq. 3)."""
    labels = broadcast(BACKGROUND)
    for hard_label in square_around(hard_labels.pixels, centre, hard_labels.stride):
        normal = ((hard_label >> 4) - 8, (hard_label & 15) - 8)
        labels = labels | where(hard_label == 0, BACKGROUND, orientation(normal))
    return labels
