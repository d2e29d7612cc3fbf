"""Reading a zarr array at little more than the cost of its codecs."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import zarr
from zarr.buffer.cpu import NDBuffer
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, WrapperStore

from streamtrack.boxes import Box, shape_of, within
from streamtrack.io.geometry import Axis
from streamtrack.io.readers.arrays import ArrayReader
from streamtrack.io.readers.base import cell_index, cells, grid_shape, spread
from streamtrack.io.readers.location import Location, reading

#: The most chunks, and the most decoded bytes, that one read has on the way from a remote store.
_REQUESTS, _REQUEST_BYTES = 16, 64 * 2**20


class _InlineLoop(asyncio.SelectorEventLoop):
    """An event loop that does its blocking work itself.

    zarr copies all chunks on one shared thread, and decodes them on a pool that ignores the number of workers.
    Under this loop the reading thread does both, while the chunk is still in its cache.
    """

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        done = self.create_future()
        done.set_result(func(*args))
        return done


class _WholeBloscChunks(WrapperStore):
    """Blosc trusts the length in a chunk's header, and would decode whatever lies in memory after a truncated one."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        chunk = await super().get(key, prototype, byte_range)
        if chunk is not None and len(chunk) < max(int.from_bytes(chunk[12:16].to_bytes(), "little"), 16):
            raise EOFError("it is truncated")
        return chunk


class ZarrReader(ArrayReader):
    """A zarr array of format 2 or 3, sharded or not."""

    def __init__(self, array: zarr.Array, name: str, location: Location | None, axes: Sequence[Axis]) -> None:
        super().__init__(array)
        self.name, self.axes = name, axes
        self.in_memory = isinstance(array.store, MemoryStore)
        self._location = location
        self._file_shape = array.shards or array.chunks
        outermost = type(array.compressors[-1]).__name__ if array.compressors and not array.shards else ""
        store = _WholeBloscChunks(array.store) if outermost.startswith("Blosc") else array.store
        self._chunk_files = StorePath(store, array.path)

    def read(self, box: Box) -> np.ndarray:
        box = tuple(slice(*part.indices(size)) for part, size in zip(box, self.shape, strict=True))
        out = np.empty(shape_of(box), self.dtype.newbyteorder("="))
        store = self._array.store
        if isinstance(store, FsspecStore):
            chunk_bytes = math.prod(self._file_shape) * self.dtype.itemsize
            sync(self._fill(out, box, min(_REQUESTS, _REQUEST_BYTES // chunk_bytes) or 1))
        elif isinstance(store, LocalStore) and asyncio._get_running_loop() is None:
            loop = _InlineLoop()
            try:
                loop.run_until_complete(self._fill(out, box, 1))
            finally:
                loop.close()
        else:
            sync(self._fill(out, box, 1))
        return out

    async def _fill(self, out: np.ndarray, box: Box, at_once: int) -> None:
        array = zarr.AsyncArray(self._array.metadata, self._chunk_files)
        parts = cells(box, self._file_shape)

        async def drain() -> None:
            for part in parts:
                with reading(f"chunk {self._key(cell_index(part, self._file_shape))} of {self._location or self.name}"):
                    await array.get_orthogonal_selection(part, out=NDBuffer.from_numpy_array(out[within(part, box)]))

        await asyncio.gather(*(drain() for _ in range(at_once)))

    def _key(self, index: tuple[int, ...]) -> str:
        return self._array.metadata.encode_chunk_key(index)

    def stamps(self) -> object:
        if self._location is None:
            return super().stamps()
        indices = spread(grid_shape(self.shape, self._file_shape), self._location.stamp_limit)
        return self._location.stamps([self._key(index) for index in indices])
