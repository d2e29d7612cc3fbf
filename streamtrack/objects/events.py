"""Where an object is born, splits, merges and ends along the sweep."""

from collections.abc import Iterator

import numpy as np

from streamtrack.objects.components import connect
from streamtrack.objects.parts import Part

EVENT = np.dtype([("slice", "i4"), ("event", "U5"), ("branches", "i4")])
#: A branch must stay apart for this many slices, so that gaps and flicker at a fork are no events.
BRANCH_SLICES = 4


def events_of(part: Part) -> np.ndarray:
    """The events in a part's slices. A split or a merge is dated by the first slice after it."""
    own, depths = range(part.slices.start, part.slices.stop), part.bounds[0]
    events = [(depths.start, "birth", 1)] if depths.start in own else []
    if depths.stop - depths.start > BRANCH_SLICES:
        slices, links = part.rings()
        if len(np.unique(slices)) < len(slices):
            pairs = np.unique(links[:, 0].astype(np.int64) * len(slices) + links[:, 1])
            links = np.column_stack([*np.divmod(pairs, len(slices)), np.zeros_like(pairs)]).astype(np.int32)
            # The first and last slices are left out as trunks: a frayed rim there joins branches by chance.
            for z in own:
                if z < depths.stop - 1:
                    events += [(z, "merge", count) for count in _forks(-slices, links, -z)]
                if z > depths.start + 1:
                    events += [(z, "split", count) for count in _forks(slices, links, z - 1)]
    if depths.stop - 1 in own:
        events.append((depths.stop - 1, "end", 1))
    return np.array(events, EVENT)


def _forks(slices: np.ndarray, links: np.ndarray, trunk: int) -> Iterator[int]:
    """The number of branches at each place where outlines that slice `trunk` holds together go on apart."""
    last = trunk + BRANCH_SLICES + 1  # one slice to spare, which may be blank
    far = (slices >= last - 1) & (slices <= last)
    if far.sum() < 2:
        return
    earlier, later = slices[links[:, :2]].min(axis=1), slices[links[:, :2]].max(axis=1)
    together, apart = (
        np.abs(connect(len(slices), links[(earlier >= start) & (later <= last)])[0])[far]
        for start in (trunk, trunk + 1)
    )
    branches = np.bincount(together[np.unique(apart, return_index=True)[1]])
    yield from branches[branches > 1].tolist()
