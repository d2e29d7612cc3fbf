"""A variable in the order of a plain file, a few rows at a time, however it is chunked."""

import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

from streamtrack.core.boxes import Box, BoxReader, shape_of
from streamtrack.core.grid import Grid
from streamtrack.execute.pool import Pool

#: Bytes of a variable to read at once, unless one chunk is larger; and the copies of them that reading may take.
READ_BYTES = 2**27
READ_COPIES = 5
STRIP_BYTES = 2**20


def reads_of_array(array: BoxReader, pool: Pool) -> Grid:
    """Boxes of whole chunks in z, y and x that fit in memory, as long as can be along the last axes."""
    most = min(READ_BYTES, pool.lone_task_bytes / READ_COPIES) / array.dtype.itemsize
    step = [min(chunk, size) for chunk, size in zip(array.chunks[-3:], array.shape[-3:], strict=True)]
    pool.fitted(READ_COPIES * math.prod(step) * array.dtype.itemsize)
    for axis in (-1, -2, -3):
        step[axis] = min(step[axis] * max(int(most // math.prod(step)), 1), array.shape[axis])
    return Grid.regular(array.shape[-3:], step)


def strip_rows(array: BoxReader) -> int:
    return min(max(STRIP_BYTES // (array.shape[-1] * array.dtype.itemsize), 1), array.shape[-2])


def strips(array: BoxReader, scratch_folder: Path, pool: Pool) -> Iterator[bytes]:
    """`strip_rows` of each slice in turn, component by component, without decoding a chunk more than once.

    One layer of chunks can be larger than memory, so it is regrouped in a scratch file.
    """
    *components, _, height, width = array.shape
    size = array.dtype.itemsize
    reads = reads_of_array(array, pool)
    rows = strip_rows(array)
    total = math.prod(array.shape[:-2])
    done = 0
    pool.progress("writing", done, total)
    with tempfile.TemporaryFile(dir=scratch_folder) as scratch:

        def spool(box: Box) -> None:
            values = array.read(box).reshape(shape_of(box)[-3:])
            for z, plane in enumerate(values):
                for y, part in enumerate([plane] if plane.shape[1] == width else plane, box[-2].start):
                    scratch.seek(((z * height + y) * width + box[-1].start) * size)
                    scratch.write(part.tobytes())

        for component, (layer, depth) in itertools.product(
            itertools.product(*map(range, components)), enumerate(reads.sizes[0])
        ):
            for index in itertools.product(*map(range, reads.counts[1:])):
                spool((*(slice(at, at + 1) for at in component), *reads.box((layer, *index))))
            scratch.seek(0)
            for _, y in itertools.product(range(depth), range(0, height, rows)):
                yield scratch.read(min(rows, height - y) * width * size)
            done += depth
            pool.progress("writing", done, total)
