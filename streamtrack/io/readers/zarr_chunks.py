"""Reading a zarr array at little more than the cost of its codecs."""

import asyncio
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.buffer.cpu import NDBuffer
from zarr.core.array_spec import ArrayConfig, ArraySpec
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from streamtrack.core.boxes import Box, shape_of, within
from streamtrack.core.geometry import Axis
from streamtrack.core.locations import Location, reading
from streamtrack.io import fingerprints
from streamtrack.io.readers.arrays import ArrayReader
from streamtrack.io.readers.base import cell_index, cells, grid_shape, in_cell, spread
from streamtrack.io.readers.recycling import Recycler

#: The most chunks, and the most decoded bytes, that one read has on the way from a remote store.
_REQUESTS, _REQUEST_BYTES = 16, 64 * 2**20

#: The last field of a Blosc header: the length of the whole chunk.
_BLOSC_LENGTH = slice(12, 16)


class _InlineLoop(asyncio.SelectorEventLoop):
    """An event loop that does its blocking work itself.

    zarr copies all chunks on one shared thread, and decodes them on a pool that ignores the number of workers.
    Under this loop the reading thread does both, while the chunk is still in its cache.
    """

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        done = self.create_future()
        done.set_result(func(*args))
        return done


class ZarrReader(ArrayReader):
    """A zarr array of format 2 or 3, sharded or not."""

    def __init__(self, array: zarr.Array, name: str, location: Location | None, axes: Sequence[Axis]) -> None:
        super().__init__(array)
        self.name, self.axes = name, axes
        self.in_memory = isinstance(array.store, MemoryStore)
        self._location, self._recycler = location, Recycler()
        self._file_shape = array.shards or array.chunks

    def read(self, box: Box) -> np.ndarray:
        box = tuple(slice(*part.indices(size)) for part, size in zip(box, self.shape, strict=True))
        out = self._recycler.empty(shape_of(box), self.dtype.newbyteorder("="))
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
        array = zarr.AsyncArray(self._array.metadata, self._array.store_path)
        parts, steps = cells(box, self._file_shape), _decoding_steps(array)

        async def drain() -> None:
            for part in parts:
                key, target = self._key(cell_index(part, self._file_shape)), out[within(part, box)]
                with reading(f"chunk {key} of {self._location or self.name}"):
                    if array.shards:  # only zarr's own indexing reads a part of a shard
                        await array.get_orthogonal_selection(part, out=NDBuffer.from_numpy_array(target))
                    elif (stored := await (array.store_path / key).get()) is None:
                        target[...] = 0 if array.metadata.fill_value is None else array.metadata.fill_value
                    else:
                        target[...] = (await _decode(stored, steps))[in_cell(part, self._file_shape)]

        await asyncio.gather(*(drain() for _ in range(at_once)))

    def _key(self, index: tuple[int, ...]) -> str:
        return self._array.metadata.encode_chunk_key(index)

    async def _stored_checksums(self) -> list[tuple[str, int]]:
        store, prefix = self._array.store, self._array.store_path.path
        keys = sorted([key async for key in store.list_prefix(f"{prefix}/" if prefix else "")])
        stored = [await store.get(key, default_buffer_prototype()) for key in keys]
        return [(key, zlib.crc32(data.as_numpy_array())) for key, data in zip(keys, stored, strict=True) if data]

    def stamps(self) -> object:
        if self.in_memory:
            return sync(self._stored_checksums())
        if self._location is None:
            return super().stamps()
        indices = spread(grid_shape(self.shape, self._file_shape), fingerprints.stamp_limit(self._location))
        return fingerprints.stamps(self._location, [self._key(index) for index in indices])


def _decoding_steps(array: zarr.AsyncArray) -> list[tuple[Any, ArraySpec]]:
    """An array's codecs in the order of decoding, each with a description of what it must give."""
    config = ArrayConfig.from_dict({"order": array.order})
    spec = ArraySpec(array.chunks, array.metadata.dtype, array.metadata.fill_value, config, default_buffer_prototype())
    steps = []
    for codec in cast(Any, array.codec_pipeline):
        steps.append((codec, spec))
        spec = codec.resolve_metadata(spec)
    return steps[::-1]


async def _decode(chunk: Any, steps: list[tuple[Any, ArraySpec]]) -> np.ndarray:
    """Decode one chunk. zarr's pipeline would spend a dozen turns of the event loop on it, each yielding the GIL."""
    for codec, spec in steps:
        # Blosc trusts the length in its header, and would decode whatever lies in memory after a truncated chunk.
        is_blosc = type(getattr(codec, "compressor", codec)).__name__.startswith("Blosc")
        if is_blosc and len(chunk) < max(int.from_bytes(chunk[_BLOSC_LENGTH].to_bytes(), "little"), _BLOSC_LENGTH.stop):
            raise EOFError("it is truncated")
        chunk = await codec._decode_single(chunk, spec)
    return chunk.as_numpy_array()
