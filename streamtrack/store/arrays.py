"""Zarr 3 arrays whose chunks are written before their metadata, so that nothing can open them unfinished."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streamtrack.core.boxes import Box, overlap, start_of, whole, within
from streamtrack.core.grid import Grid, Index
from streamtrack.store.folder import COMPRESSOR, LABEL_COMPRESSOR, Folder, key_of
from streamtrack.store.pyramid import downsample

VECTOR_DIMS = ("component", "z", "y", "x")


@dataclass(frozen=True)
class StoredArray:
    """One variable of a result, which tasks can be sent.

    Attributes
    ----------
    sparse
        Whether chunks may be left unwritten, to read as zeros. Otherwise a missing chunk is an error.
    coarser
        The next level of a pyramid, written along with this one, with the voxels that each of its own covers.
    was_written
        For a finished sparse array, whether a chunk was written. If so, its absence is an error too.
    """

    folder: Folder
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype
    dims: tuple[str, ...] = ("z", "y", "x")
    attributes: dict[str, Any] = field(default_factory=dict)
    sparse: bool = False
    coarser: "tuple[StoredArray, tuple[int, ...]] | None" = None
    was_written: Callable[[Index], bool] | None = None

    @cached_property
    def grid(self) -> Grid:
        return Grid.regular(self.shape, self.chunks)

    @property
    def compressor(self) -> Any:
        return LABEL_COMPRESSOR if self.dtype.itemsize == 1 else COMPRESSOR

    def write(self, box: Box, data: np.ndarray) -> list[int]:
        """Write a box of whole chunks, which no other task may write. Returns what `checksums` should then give.

        The data may go on past the array's end as zeros, which spares padding its last chunks.
        """
        checksums = []
        for index in self.grid.overlapping(box):
            part = self.grid.box(index)
            if overlap(part, box) != part:
                raise ValueError(f"{box} covers only a part of chunk {index} of {self.folder.name}")
            corner = start_of(within(part, box))
            chunk = data[tuple(slice(at, at + size) for at, size in zip(corner, self.chunks, strict=True))]
            if chunk.shape != self.chunks:
                chunk = np.pad(chunk, [(0, full - size) for full, size in zip(self.chunks, chunk.shape, strict=True)])
            chunk = np.ascontiguousarray(chunk, self.dtype)
            checksums.append(self.folder.save(chunk_key(index), chunk, self.compressor))
        if self.coarser:
            level, factors = self.coarser
            checksums += level.write(coarsened(box, factors), downsample(data, factors))
        return checksums

    def checksums(self, box: Box) -> Iterator[int | None]:
        """The checksum of each chunk that writing this box gives, with None for one that is missing or damaged."""
        yield from (self.folder.checksum(chunk_key(index)) for index in self.grid.overlapping(box))
        if self.coarser:
            level, factors = self.coarser
            yield from level.checksums(coarsened(box, factors))

    def read(self, box: Box | None = None) -> np.ndarray:
        """Any box, or the whole array."""
        return self.grid.assembled(box or whole(self.shape), self.dtype, self._load)

    def _load(self, index: Index) -> np.ndarray | None:
        content = self.folder.load(chunk_key(index), required=not self.sparse)
        if content is None and self.was_written and self.was_written(index):
            raise self.folder.missing(chunk_key(index))
        return None if content is None else np.frombuffer(content, self.dtype).reshape(self.chunks)

    def written(self) -> Iterator[Index]:
        """The chunks that hold data."""
        if not self.sparse:
            return iter(self.grid)
        return (tuple(map(int, key.split("/"))) for key in (self.folder / "c").sizes())

    def description(self) -> dict[str, Any]:
        """JSON from which `described` makes the array again."""
        names = ("shape", "chunks", "dims", "attributes", "sparse")
        return {"dtype": self.dtype.name} | {name: getattr(self, name) for name in names}

    @classmethod
    def described(cls, folder: Folder, description: dict[str, Any]) -> "StoredArray":
        tuples: dict[str, Any] = {name: tuple(description[name]) for name in ("shape", "chunks", "dims")}
        return cls(folder, **{**description, **tuples, "dtype": np.dtype(description["dtype"])})


def chunk_key(index: Index) -> str:
    return key_of("c", *index)


def coarsened(box: Box, factors: tuple[int, ...]) -> Box:
    """The voxels that cover a box, on a level where each stands for `factors` of them."""
    return tuple(
        slice(part.start // factor, -(-part.stop // factor)) for part, factor in zip(box, factors, strict=True)
    )
