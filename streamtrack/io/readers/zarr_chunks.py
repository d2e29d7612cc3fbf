"""Reading a zarr array at little more than the cost of its codecs."""

import json
import math
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import fsspec.asyn
import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from streamtrack.core.boxes import Box, shape_of
from streamtrack.core.geometry import Axis
from streamtrack.core.grid import Grid, Index
from streamtrack.core.locations import Location, name_of, reading
from streamtrack.errors import InputError
from streamtrack.io import fingerprints
from streamtrack.io.readers.arrays import ArrayReader
from streamtrack.io.readers.base import Reader, pieces, spread
from streamtrack.io.readers.recycling import Recycler
from streamtrack.io.readers.sources import find_sources
from streamtrack.io.readers.zarr_codecs import ChunkDecoder, UnknownCodecError

#: The most files, and the most decoded bytes, that one read has on the way from a remote store.
_REQUESTS = 16
_REQUEST_BYTES = 64 * 2**20

#: The offset that a shard's index gives for a chunk that was never written.
_ABSENT = 2**64 - 1


def open_array(array: zarr.Array, location: Location | None = None) -> Reader:
    """The reader for an array, which lies at `location` if that is given."""
    location = location or location_of(array)
    return ZarrReader(array, location) if location else StoreReader(array)


def location_of(node: zarr.Array | zarr.Group) -> Location | None:
    """Where an array or group lies, if its store is one of files."""
    store = node.store
    if isinstance(store, LocalStore):
        return Location.of(store.root / node.path)
    if not isinstance(store, FsspecStore):
        return None
    if "http" in store.fs.protocol and not store.fs.storage_options.keys() - {"asynchronous"}:
        return Location.of(store.path) / node.path
    fs = getattr(store.fs, "sync_fs", None)
    if fs is None:
        options = store.fs.storage_options | {"asynchronous": False, "use_listings_cache": False}
        fs = type(store.fs)(*store.fs.storage_args, **options)
    root = store.path.rstrip("/")
    return Location(fs, root, name_of(fs.unstrip_protocol(root))) / node.path


class ZarrReader(Reader):
    """A zarr array of format 2 or 3 whose chunks, or shards of chunks, are files."""

    def __init__(self, array: zarr.Array, location: Location) -> None:
        self.name = location.name
        self.locations = (location,)
        self.shape = array.shape
        self.dtype = array.dtype
        self.chunks = array.chunks
        self.axes = [Axis("?")] * array.ndim
        self._location = location
        self._metadata: Any = array.metadata
        self._file_shape = array.shards or array.chunks
        self._fill_value = 0 if array.fill_value is None else array.fill_value
        self._recycler = Recycler()
        self._store = array.store_path
        self._index_decoder: ChunkDecoder | None = None
        self._decoder: ChunkDecoder | None
        try:
            self._choose_decoders()
        except UnknownCodecError:
            self._decoder = None

    def _choose_decoders(self) -> None:
        if self._metadata.zarr_format == 2:
            self._decoder = ChunkDecoder.of_format_2(self._metadata, self.dtype)
            return
        codecs = self._description()["codecs"]
        if [codec["name"] for codec in codecs] == ["sharding_indexed"]:
            sharding = codecs[0]["configuration"]
            counts = Grid.regular(self._file_shape, self.chunks).counts
            self._index_decoder = ChunkDecoder.of_format_3(sharding["index_codecs"], (*counts, 2), np.dtype("u8"))
            self._index_is_first = sharding.get("index_location") == "start"
            codecs = sharding["codecs"]
        self._decoder = ChunkDecoder.of_format_3(codecs, self.chunks, self.dtype)

    @property
    def _metadata_name(self) -> str:
        return ".zarray" if self._metadata.zarr_format == 2 else "zarr.json"

    def _description(self) -> dict[str, Any]:
        """The array's metadata as JSON, without its attributes."""
        document = self._metadata.to_buffer_dict(default_buffer_prototype())[self._metadata_name]
        return json.loads(document.to_bytes()) | {"attributes": None}

    @cached_property
    def _files(self) -> Grid:
        return Grid.regular(self.shape, self._file_shape)

    def read(self, box: Box) -> np.ndarray:
        if self._decoder is None:
            values = np.asarray(zarr.Array(zarr.AsyncArray(self._metadata, self._store))[box])
            self.check_present()
            return values
        out = self._recycler.empty(shape_of(box), self.dtype.newbyteorder("="))
        read_file = partial(self._read_file, out)
        if self._location.is_local:
            found = list(map(read_file, pieces(self._files, box)))
        else:
            file_bytes = math.prod(self._file_shape) * self.dtype.itemsize
            with ThreadPoolExecutor(min(_REQUESTS, _REQUEST_BYTES // file_bytes) or 1) as pool:
                found = list(pool.map(read_file, pieces(self._files, box)))
        if not all(found):
            self._check_at(self._location)
        return out

    def check_present(self) -> None:
        """Raise unless zarr's own store finds the array. Its path may be relative, and this process elsewhere."""
        store = self._store.store
        self._check_at(Location.of(store.root / self._store.path) if isinstance(store, LocalStore) else self._location)

    def _check_at(self, location: Location) -> None:
        if not (location / self._metadata_name).is_file():
            raise InputError(f"{self._location} is gone, or a worker cannot see it; give a full path that all can read")

    def _read_file(self, out: np.ndarray, piece: tuple[Index, Box, Box]) -> bool:
        """Copy what one file holds of a box into its array, and say whether the file exists."""
        index, in_file, in_box = piece
        key = self._metadata.encode_chunk_key(index)
        file = self._location / key
        with reading(f"chunk {key} of {self._location}"):
            try:
                if self._index_decoder:
                    self._read_shard(file, in_file, out[in_box])
                else:
                    out[in_box] = self._decode(file.fs.cat_file(file.path))[in_file]
            except (FileNotFoundError, NotADirectoryError):
                out[in_box] = self._fill_value
                return False
        return True

    def _decode(self, data: Any) -> np.ndarray:
        assert self._decoder is not None
        return self._decoder.decode(data)

    def _read_shard(self, file: Location, box: Box, out: np.ndarray) -> None:
        assert self._index_decoder is not None
        size = self._index_decoder.fixed_size
        stored = file.read_range(0, size) if self._index_is_first else file.fs.cat_file(file.path, start=-size)
        table = self._index_decoder.decode(_whole(stored, size))
        wanted = []
        for index, in_chunk, in_box in pieces(Grid.regular(self._file_shape, self.chunks), box):
            offset, length = table[index].tolist()
            if offset == _ABSENT:
                out[in_box] = self._fill_value
            else:
                wanted.append((offset, length, in_chunk, in_box))
        wanted.sort(key=lambda chunk: chunk[0])
        while wanted:
            # Chunks that follow each other in the file are fetched at once.
            start = stop = wanted[0][0]
            count = 0
            while count < len(wanted) and wanted[count][0] == stop and stop - start < _REQUEST_BYTES // _REQUESTS:
                stop += wanted[count][1]
                count += 1
            run = memoryview(_whole(file.read_range(start, stop - start), stop - start))
            for offset, length, in_chunk, in_box in wanted[:count]:
                out[in_box] = self._decode(run[offset - start : offset - start + length])[in_chunk]
            del wanted[:count]

    def stamps(self, box: Box) -> object:
        first = next(self._files.overlapping(tuple(slice(side.start, side.start + 1) for side in box)))
        last = next(self._files.overlapping(tuple(slice(side.stop - 1, side.stop) for side in box)))
        counts = (np.subtract(last, first) + 1).tolist()
        count = math.prod(counts)
        if fingerprints.is_unlisted(self._location):
            count = min(count, fingerprints.WEB_LOOKUPS)
        elif fingerprints.is_worth_listing(self._location, count, len(self._files)):
            return self._description(), fingerprints.of_chunks(self._location)
        indices = np.add(spread(counts, count), first).tolist()
        keys = [self._metadata.encode_chunk_key(tuple(index)) for index in indices]
        return self._description(), fingerprints.in_folder(self._location, keys)


class StoreReader(ArrayReader):
    """A zarr array in memory, or in any other store that only zarr can read."""

    def __init__(self, array: zarr.Array) -> None:
        super().__init__(array)
        self.in_memory = isinstance(array.store, MemoryStore)
        if not self.in_memory:
            self.locations = find_sources(array.store)[0]

    def stamps(self, box: Box) -> object:
        if self.in_memory:
            return fsspec.asyn.sync(fsspec.asyn.get_loop(), self._stored_checksums)
        return fingerprints.of_files(self.locations), super().stamps(box)

    async def _stored_checksums(self) -> list[tuple[str, int]]:
        store = self._array.store
        prefix = f"{self._array.path}/" if self._array.path else ""
        keys = sorted([key async for key in store.list_prefix(prefix)])
        stored = [await store.get(key, default_buffer_prototype()) for key in keys]
        return [(key, zlib.crc32(data.as_numpy_array())) for key, data in zip(keys, stored, strict=True) if data]


def _whole(data: bytes, size: int) -> bytes:
    if len(data) != size:
        raise EOFError("it is truncated")
    return data
