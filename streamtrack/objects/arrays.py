"""Small helpers for runs and boxes."""

import numpy as np

from streamtrack.core.boxes import Box

#: Rows of a table, or just their columns `low` and `high`: (n, 3) half-open bounds.
Bounded = np.ndarray | dict[str, np.ndarray]


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Where each run begins when runs of these lengths are laid end to end."""
    return np.cumsum(counts) - counts


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges with these starts and lengths, end to end."""
    return np.repeat(starts - starts_of(counts), counts) + np.arange(counts.sum())


def bounds_of(box: Box) -> tuple[tuple[int, int], ...]:
    """A box for kernels."""
    return tuple((int(part.start), int(part.stop)) for part in box)


def box_around(rows: Bounded | np.void) -> Box:
    """The smallest box that holds one row, or several, of a table with the columns `low` and `high`."""
    low = rows["low"].reshape(-1, 3).min(axis=0)
    high = rows["high"].reshape(-1, 3).max(axis=0)
    return tuple(map(slice, low.tolist(), high.tolist()))


def reaches_into(rows: Bounded, box: Box, margin: int = 0) -> np.ndarray:
    """Whether the box of each row, with a margin, shares a voxel with `box`."""
    reaches = np.ones(len(rows["low"]), bool)
    for axis, part in enumerate(box):
        reaches &= (rows["low"][:, axis] < part.stop + margin) & (rows["high"][:, axis] > part.start - margin)
    return reaches


def padded(box: Box, margin: int | tuple[int, ...]) -> Box:
    """The box with a margin on both sides of each axis. It may reach beyond the volume."""
    margins = np.broadcast_to(margin, len(box)).tolist()
    return tuple(slice(part.start - extra, part.stop + extra) for part, extra in zip(box, margins, strict=True))


def places_in(ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The place of each value among sorted ids, counted from 1, and 0 for a value that is not among them."""
    if not len(ids):
        return np.zeros(values.shape, np.int32)
    places = np.searchsorted(ids, values).clip(max=len(ids) - 1)
    return np.where(ids[places] == values, places + 1, 0).astype(np.int32)


def keep_rows(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """``rows[places]``, in the memory of `rows`, which is overwritten. A large table is then never held twice."""
    for name in rows.dtype.names or ():
        rows[name][: len(places)] = rows[name][places]
    return rows[: len(places)]
