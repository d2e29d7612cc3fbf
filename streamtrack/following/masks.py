"""Masks of parts of a volume, compressed so that an object costs little more than its surface."""

import base64
import itertools
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from streamtrack.core.boxes import Box, hull, overlap, shape_of, start_of, within
from streamtrack.core.grid import Index

#: A sparse mask is held in blocks of this shape.
BLOCK = (32, 128, 128)


class Patch(NamedTuple):
    """A mask that is not empty: the smallest box that holds it, its compressed bits, and its number of voxels."""

    box: Box
    bits: bytes
    size: int

    @classmethod
    def of(cls, mask: np.ndarray, window: Box) -> Self:
        box = bounds(mask, window)
        packed = np.packbits(mask[within(box, window)], axis=-1)
        return cls(box, zlib.compress(packed.tobytes(), 1), int(np.count_nonzero(mask)))

    @classmethod
    def joined(cls, patches: list[Self]) -> Self:
        if len(patches) == 1:
            return patches[0]
        window = hull([patch.box for patch in patches])
        return cls.of(union(patches, window), window)

    @property
    def z(self) -> int:
        """The first slice."""
        return self.box[0].start

    def meets(self, window: Box) -> bool:
        return all(shape_of(overlap(self.box, window)))

    def on(self, window: Box) -> np.ndarray:
        return union([self], window)

    def unpacked(self, part: Box) -> np.ndarray:
        """The mask over a part of its own box."""
        slices, rows, columns = within(part, self.box)
        packed = np.frombuffer(zlib.decompress(self.bits), np.uint8).reshape(*shape_of(self.box)[:2], -1)
        return np.unpackbits(packed[slices, rows], axis=-1, count=columns.stop)[..., columns].view(bool)

    def to_json(self) -> list[Any]:
        return [[[part.start, part.stop] for part in self.box], base64.b64encode(self.bits).decode(), self.size]

    @classmethod
    def from_json(cls, record: list[Any]) -> Self:
        box, bits, size = record
        return cls(tuple(slice(*ends) for ends in box), base64.b64decode(bits), size)


@dataclass
class SparseMask:
    """A mask of a volume of any size, as a patch for each block that it reaches."""

    blocks: dict[Index, Patch] = field(default_factory=dict)

    @classmethod
    def of_blocks(cls, patches: Iterable[Patch]) -> Self:
        """The mask of some patches that each lie in a block of their own."""
        return cls({next(blocks_in(patch.box)): patch for patch in patches})

    @property
    def size(self) -> int:
        return sum(patch.size for patch in self.blocks.values())

    @property
    def box(self) -> Box:
        return hull([patch.box for patch in self.blocks.values()])

    def on(self, window: Box) -> np.ndarray:
        return union((self.blocks[index] for index in blocks_in(window) if index in self.blocks), window)

    def add(self, mask: np.ndarray, window: Box) -> None:
        for index in blocks_in(window):
            block = block_box(index)
            shared = overlap(block, window)
            if (part := mask[within(shared, window)]).any():
                patch = Patch.of(part, shared)
                self.blocks[index] = Patch.joined([self.blocks[index], patch]) if index in self.blocks else patch

    def remove(self, patch: Patch) -> None:
        for index in self.blocks.keys() & blocks_in(patch.box):
            old = self.blocks.pop(index)
            self.add(old.on(old.box) & ~patch.on(old.box), old.box)

    def covers_some_of(self, patch: Patch) -> bool:
        blocks = (self.blocks[index] for index in blocks_in(patch.box) if index in self.blocks)
        shared = (overlap(block.box, patch.box) for block in blocks if block.meets(patch.box))
        return any((self.on(box) & patch.on(box)).any() for box in shared)


def blocks_in(box: Box) -> Iterator[Index]:
    axes = zip(box, BLOCK, strict=True)
    return itertools.product(*(range(part.start // size, -(-part.stop // size)) for part, size in axes))


def block_box(index: Index) -> Box:
    return tuple(slice(at * size, (at + 1) * size) for at, size in zip(index, BLOCK, strict=True))


def union(patches: Iterable[Patch], window: Box) -> np.ndarray:
    mask = np.zeros(shape_of(window), bool)
    for patch in patches:
        if patch.meets(window):
            shared = overlap(patch.box, window)
            mask[within(shared, window)] |= patch.unpacked(shared)
    return mask


def bounds(mask: np.ndarray, window: Box) -> Box:
    """The smallest box of the volume that holds a window's mask, which must not be empty."""
    projection = np.logical_or.reduce(mask)
    filled = map(np.flatnonzero, (mask.any(axis=(1, 2)), projection.any(axis=1), projection.any(axis=0)))
    axes = zip(start_of(window), filled, strict=True)
    return tuple(slice(start + int(at[0]), start + int(at[-1]) + 1) for start, at in axes)
