"""Masks of parts of a slice, kept small so that a long object costs little more than its outline."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.core.boxes import Box, hull, overlap, shape_of, start_of, within


class Patch(NamedTuple):
    """A mask that is not empty: the smallest box that holds it, and its compressed bits."""

    box: Box
    bits: bytes
    area: int

    @classmethod
    def of(cls, mask: np.ndarray, window: Box) -> "Patch":
        box = bounds(mask, window)
        return cls(box, zlib.compress(np.packbits(mask[within(box, window)]).data, 1), int(np.count_nonzero(mask)))

    @classmethod
    def joined(cls, patches: Sequence["Patch"]) -> "Patch":
        if len(patches) == 1:
            return patches[0]
        window = hull([patch.box for patch in patches])
        mask = np.zeros(shape_of(window), bool)
        for patch in patches:
            mask[within(patch.box, window)] |= patch.on(patch.box)
        return cls.of(mask, window)

    def on(self, window: Box) -> np.ndarray:
        """The mask over any window of the slice."""
        height, width = shape_of(self.box)
        mask = np.unpackbits(np.frombuffer(zlib.decompress(self.bits), np.uint8), count=height * width)
        return moved(mask.reshape(height, width).view(bool), self.box, window)


def bounds(mask: np.ndarray, window: Box) -> Box:
    """The smallest box of the slice that holds a window's mask."""
    filled = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return tuple(
        slice(start + int(at[0]), start + int(at[-1]) + 1) for start, at in zip(start_of(window), filled, strict=True)
    )


def moved(values: np.ndarray, box: Box, window: Box) -> np.ndarray:
    """A box's values over another window, with zeros beyond the box."""
    placed, shared = np.zeros(shape_of(window), values.dtype), overlap(box, window)
    placed[within(shared, window)] = values[within(shared, box)]
    return placed
