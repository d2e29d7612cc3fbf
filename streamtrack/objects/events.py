"""Where an object is born, splits, merges and ends along the sweep."""

from collections.abc import Iterator

import numpy as np

from streamtrack.objects.surfaces.components import connect

NAMES = np.array(["birth", "merge", "split", "end"])
BIRTH, MERGE, SPLIT, END = range(4)
EVENT = np.dtype([("id", "u8"), ("slice", "i4"), ("event", "u1"), ("branches", "i4")])
#: A branch must stay apart for this many slices, so that gaps and flicker at a fork are no events.
BRANCH_SLICES = 4
#: The slices on each side of a fork that decide it.
FORK_CONTEXT = BRANCH_SLICES + 4


def births_and_ends(rows: np.ndarray) -> np.ndarray:
    events = np.ones((2, len(rows)), EVENT)
    events["id"] = rows["id"]
    events["slice"] = rows["low"][:, 0], rows["high"][:, 0] - 1
    events["event"] = [[BIRTH], [END]]
    return events.ravel()


def may_fork(rows: np.ndarray) -> np.ndarray:
    return rows["high"][:, 0] - rows["low"][:, 0] > BRANCH_SLICES


def forks_of(row: np.void, own: slice, slices: np.ndarray, links: np.ndarray) -> list[tuple[int, ...]]:
    """An object's splits and merges in the slices `own`, as EVENTs. Each is dated by the first slice after it.

    Parameters
    ----------
    slices
        The slice of each separate outline within FORK_CONTEXT.
    links
        (n, 2): the pairs of outlines that continue each other.
    """
    if len(np.unique(slices)) == len(slices):
        return []
    pairs = np.unique(links[:, 0].astype(np.int64) * len(slices) + links[:, 1])
    links = np.column_stack([*np.divmod(pairs, len(slices)), np.zeros_like(pairs)]).astype(np.int32)
    first = int(row["low"][0])
    stop = int(row["high"][0])
    events: list[tuple[int, ...]] = []
    # The first and last slices are left out as trunks: a frayed rim there joins branches by chance.
    for z in range(max(own.start, first), min(own.stop, stop)):
        if z < stop - 1:
            events += [(row["id"], z, MERGE, count) for count in _branches(-slices, links, -z)]
        if z > first + 1:
            events += [(row["id"], z, SPLIT, count) for count in _branches(slices, links, z - 1)]
    return events


def _branches(slices: np.ndarray, links: np.ndarray, trunk: int) -> Iterator[int]:
    """The number of branches at each place where outlines that slice `trunk` holds together go on apart."""
    last = trunk + BRANCH_SLICES + 1  # one slice to spare, which may be blank
    far = (slices >= last - 1) & (slices <= last)
    if far.sum() < 2:
        return
    earlier = slices[links[:, :2]].min(axis=1)
    later = slices[links[:, :2]].max(axis=1)

    def components_from(start: int) -> np.ndarray:
        return np.abs(connect(len(slices), links[(earlier >= start) & (later <= last)])[0])[far]

    one_of_each_branch = np.unique(components_from(trunk + 1), return_index=True)[1]
    branches = np.bincount(components_from(trunk)[one_of_each_branch])
    yield from branches[branches > 1].tolist()
