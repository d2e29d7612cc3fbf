"""The sides that meshes have in a slice, chained into ordered outlines."""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import lean_kernel
from streamtrack.objects.arrays import places_in

NO_SIDE = -1


class Outlines(NamedTuple):
    """For each vertex, in order: its object, its outline's number in that object, whether that is closed, and (y, x).

    A closed outline ends with its first vertex.
    """

    ids: np.ndarray
    numbers: np.ndarray
    closed: np.ndarray
    positions: np.ndarray


def chained(sides: np.ndarray) -> Outlines:
    """From all the SIDEs of one slice, of which some may come twice."""
    objects = np.unique(sides["id"], return_inverse=True)[1]
    starts, first = np.unique(objects + 1j * sides["keys"][:, 0], return_index=True)
    following = places_in(starts, objects[first] + 1j * sides["keys"][first, 1]) - 1
    is_head = np.ones(len(first), bool)
    is_head[following[following != NO_SIDE]] = False
    order, outline = np.full((2, len(first)), NO_SIDE, np.int32)
    # An open outline must be walked from its head, and only what is left over is closed.
    _walk(following, np.lexsort((~is_head, objects[first])), order, outline)

    outline = outline[order]
    lasts = np.flatnonzero(np.diff(outline, append=len(outline)))
    lengths = np.diff(lasts, prepend=-1) + 1
    ids = sides["id"][first[order[lasts]]]
    numbers = np.arange(len(ids)) - np.searchsorted(ids, ids)
    closed = following[order[lasts]] != NO_SIDE
    ends = sides["ends"]
    positions = np.insert(ends[first[order], 0], lasts + 1, ends[first[order[lasts]], 1], axis=0)
    return Outlines(np.repeat(ids, lengths), np.repeat(numbers, lengths), np.repeat(closed, lengths), positions)


@lean_kernel
def _walk(following: np.ndarray, starts: np.ndarray, order: np.ndarray, outline: np.ndarray) -> None:
    """List the sides in `order`, and give each the place in it at which its outline begins."""
    count = 0
    for side in starts:
        beginning = count
        while side != NO_SIDE and outline[side] == NO_SIDE:
            outline[side] = beginning
            order[count] = side
            count += 1
            side = following[side]
