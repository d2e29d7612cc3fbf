"""The input as the sweep sees it: swept axis first, and read so that no chunk is decoded twice."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamtrack.core.boxes import Box, hull, overlap, shape_of, within
from streamtrack.core.grid import Grid, Index
from streamtrack.core.layout import contiguous
from streamtrack.core.orientation import Orientation, SweptView
from streamtrack.execute.heap import keep_freed_memory
from streamtrack.execute.pool import local_pool
from streamtrack.io.volume import Volume
from streamtrack.method.calibrate.procedure import calibrate
from streamtrack.method.calibrate.samples import draw_samples
from streamtrack.method.calibration import Calibration
from streamtrack.method.settings import Settings

#: Reads are joined up to this size, and this many slices, at which their fixed cost no longer shows.
READ_BYTES = 16 * 2**20
FEWEST_SLICES = 8
#: Voxels in a row that cost a disk no more to read than one does.
SHORTEST_READ = 256
#: Scales that are tried at once, and the memory that each takes on the most crowded samples.
CALIBRATION_THREADS = 3
TRIAL_BYTES = 120e6


@dataclass(frozen=True)
class Source:
    """A volume that tasks can be sent. Boxes and triples have the swept axis first.

    Attributes
    ----------
    chunks, offset
        The unit of decoding, and how many voxels the first chunk lacks.
    stored_order
        The axes from the slowest in storage to the fastest.
    sequential
        Whether reading is cheap only forward along the slowest axis.
    in_memory
        Whether the voxels are held by this process, so that sending the source would send them all.
    """

    read: Callable[[Box], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...] = (1, 1, 1)
    offset: tuple[int, ...] = (0, 0, 0)
    stored_order: tuple[int, ...] = (0, 1, 2)
    sequential: bool = False
    in_memory: bool = False

    @classmethod
    def of(cls, volume: Volume, orientation: Orientation) -> "Source":
        chunks = list(volume.chunks)
        fastest = volume.stored_order[-1]
        if chunks[fastest] == 1 and not volume.in_memory:
            chunks[fastest] = min(SHORTEST_READ, volume.shape[fastest])
        view = SweptView(volume, orientation)
        return cls(
            partial(_read_contiguous, view),
            view.shape,
            volume.dtype,
            orientation.swept(chunks),
            orientation.swept(volume.chunk_offset),
            tuple(orientation.order.index(axis) for axis in volume.stored_order),
            volume.sequential,
            volume.in_memory,
        )

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def decoding_bytes(self) -> int:
        """Memory that a read takes beside its result: one chunk, compressed and decoded."""
        return 2 * math.prod(self.chunks) * self.dtype.itemsize

    @property
    def copies(self) -> int:
        """How many times a read holds its voxels: twice if it has to transpose them."""
        return 1 if self.stored_order == (0, 1, 2) else 2

    def slab_depth(self, pixels: int) -> int:
        """The slices to read at once from a window of that many pixels: whole chunks."""
        wanted = max(READ_BYTES // (pixels * self.dtype.itemsize), FEWEST_SLICES)
        return self.chunks[0] * max(wanted // self.chunks[0], 1)

    def slabs(self, window: Box) -> Iterator[np.ndarray]:
        """A window in slabs that share no chunk."""
        keep_freed_memory()
        slabs = Grid.regular(self.shape[:1], [self.slab_depth(math.prod(shape_of(window[1:])))], self.offset[:1])
        for index in slabs.overlapping(window[:1]):
            yield self.read((*overlap(slabs.box(index), window[:1]), *window[1:]))

    def slab_bytes(self, pixels: int) -> int:
        """The most memory that reading one of `slabs` takes, for a window of that many pixels."""
        voxels = min(self.slab_depth(pixels), self.shape[0]) * pixels
        return self.copies * voxels * self.dtype.itemsize + self.decoding_bytes

    def read_size(self, size: int = READ_BYTES) -> tuple[int, ...]:
        """A box of whole chunks with about `size` bytes, which is as long as can be along the fastest axes."""
        step = list(self.chunks)
        for axis in reversed(self.stored_order):
            step[axis] *= max(size // (math.prod(step) * self.dtype.itemsize), 1)
            if step[axis] >= self.shape[axis] or (self.sequential and axis != self.stored_order[0]):
                step[axis] = self.shape[axis] + self.offset[axis]
        return tuple(step)

    def reading_bytes(self, size: int = READ_BYTES) -> int:
        """The most memory that one of `reads` takes, with a transposed or converted copy."""
        voxels = math.prod(map(min, self.read_size(size), self.shape))
        return 2 * voxels * self.dtype.itemsize + self.decoding_bytes

    def reads(self, size: int = READ_BYTES) -> Grid:
        """Boxes that cover the volume and share no chunk."""
        return Grid.regular(self.shape, self.read_size(size), self.offset)

    def loaded(self) -> "Source":
        """A copy in memory, read in one forward pass."""
        data = np.empty(self.shape, self.dtype)
        reads = self.reads()
        for box in map(reads.box, reads):
            data[box] = self.read(box)
        return Source(partial(_read_array, data), self.shape, self.dtype, in_memory=True)

    def calibrate(self, settings: Settings, threads: int = 1) -> Calibration:
        keep_freed_memory()
        samples = draw_samples(partial(self.read_boxes, threads=threads), self.shape)
        return calibrate(samples, settings, local_pool(min(threads, CALIBRATION_THREADS)).gather)

    def read_boxes(self, boxes: Sequence[Box], threads: int) -> list[np.ndarray]:
        """The voxels of some boxes. A chunk that several of them share is decoded once."""
        samples = [np.empty(shape_of(box), self.dtype) for box in boxes]
        reads = self.reads()
        wanted: dict[Index, list[tuple[Box, np.ndarray]]] = defaultdict(list)
        for box, sample in zip(boxes, samples, strict=True):
            for index in reads.overlapping(box):
                part = overlap(reads.box(index), box)
                wanted[index].append((part, sample[within(part, box)]))

        def fill(index: Index) -> None:
            around = hull([part for part, _ in wanted[index]])
            data = self.read(around)
            for part, out in wanted[index]:
                out[...] = data[within(part, around)]

        local_pool(1 if self.sequential else threads).run(fill, sorted(wanted))
        return samples


def _read_contiguous(view: SweptView, box: Box) -> np.ndarray:
    return contiguous(view.read(box))


def _read_array(data: np.ndarray, box: Box) -> np.ndarray:
    return np.ascontiguousarray(data[box])
