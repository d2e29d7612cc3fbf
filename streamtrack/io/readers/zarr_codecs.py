"""Decoding zarr chunks with numcodecs, as the format's specifications describe them.

zarr's own pipeline copies all chunks on one shared thread, and decodes them on a pool that ignores the number of
workers. Here the reading thread does both, while the chunk is still in its cache.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numcodecs
import numpy as np
from numcodecs.compat import ensure_contiguous_ndarray

#: The last field of a Blosc header: the length of the whole chunk.
_BLOSC_LENGTH = slice(12, 16)

#: The codecs of zarr 3 that turn bytes into bytes. None needs its settings to decode.
_BYTE_CODECS = {
    "blosc": numcodecs.Blosc,
    "gzip": numcodecs.GZip,
    "zstd": numcodecs.Zstd,
    "crc32c": lambda: numcodecs.CRC32C(location="end"),
}


class UnknownCodecError(Exception):
    """Only zarr itself can decode this array."""


@dataclass(frozen=True)
class ChunkDecoder:
    """Turns the bytes of a chunk into its voxels.

    Attributes
    ----------
    steps
        Codecs, in the order of decoding.
    order
        The chunk's dimensions as they are stored, slowest first.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    steps: tuple[Any, ...]
    order: tuple[int, ...]

    @classmethod
    def of_format_2(cls, metadata: Any, dtype: np.dtype) -> Self:
        steps = [metadata.compressor, *reversed(metadata.filters or ())]
        order = tuple(range(len(metadata.chunks)))
        stored_order = order[::-1] if metadata.order == "F" else order
        return cls(metadata.chunks, dtype, tuple(step for step in steps if step is not None), stored_order)

    @classmethod
    def of_format_3(cls, codecs: Sequence[dict[str, Any]], shape: Sequence[int], dtype: np.dtype) -> Self:
        steps = []
        order = tuple(range(len(shape)))
        for codec in codecs:
            settings = codec.get("configuration", {})
            if codec["name"] == "transpose":
                order = tuple(order[dim] for dim in settings["order"])
            elif codec["name"] == "bytes":
                dtype = dtype.newbyteorder(">" if settings.get("endian") == "big" else "<")
            elif codec["name"] in _BYTE_CODECS:
                steps.append(_BYTE_CODECS[codec["name"]]())
            else:
                raise UnknownCodecError(codec["name"])
        return cls(tuple(shape), dtype, tuple(reversed(steps)), order)

    @property
    def fixed_size(self) -> int:
        """The bytes of a chunk that has checksums and no compression, as a shard's index has."""
        return math.prod(self.shape) * self.dtype.itemsize + 4 * len(self.steps)

    def decode(self, data: Any) -> np.ndarray:
        for step in self.steps:
            # Blosc trusts the length in its header, and would decode whatever lies in memory after a cut chunk.
            if step.codec_id == "blosc":
                stated = int.from_bytes(bytes(data[_BLOSC_LENGTH]), "little")
                if len(data) < max(stated, _BLOSC_LENGTH.stop):
                    raise EOFError("it is truncated")
            data = step.decode(data)
        voxels = ensure_contiguous_ndarray(data).view(self.dtype)
        return voxels.reshape([self.shape[dim] for dim in self.order]).transpose(np.argsort(self.order))
