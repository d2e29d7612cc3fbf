"""Large arrays whose memory is used again once they are let go.

The allocator hands such arrays back to the system, which then zeroes them anew: a tenth of the time of a whole job.
"""

import math
import weakref
from contextlib import suppress

import numpy as np

#: The allocator itself reuses what is smaller.
LEAST_BYTES = 32 * 2**20


class Recycler:
    """Thread-safe. It holds no more than was once in use at the same time, and a copy of it starts empty."""

    def __init__(self) -> None:
        self._spare: list[np.ndarray] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Recycler, ()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if size < LEAST_BYTES:
            return np.empty(shape, dtype)
        memory = np.empty(0, np.uint8)
        with suppress(IndexError):
            memory = self._spare.pop()
        if len(memory) < size:
            memory = np.empty(size, np.uint8)
        owner = np.frombuffer(memory.data, dtype, math.prod(shape))  # every view of it keeps it alive
        weakref.finalize(owner, self._spare.append, memory)
        return owner.reshape(shape)
