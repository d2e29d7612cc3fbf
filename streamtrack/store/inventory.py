"""A finished store's list of contents: enough to notice any lost or shortened file from a listing alone.

It has one entry for each row of chunks, holding the row's number of files and of bytes.
"""

import itertools
from collections.abc import Iterator, Sequence

from streamtrack.store.arrays import StoredArray, chunk_key
from streamtrack.store.folder import Folder


def rows_of(path: str, array: StoredArray) -> Iterator[str]:
    """The folders that share out an array's chunks, each holding one plane of them."""
    return (f"{path}/{chunk_key(index)}" for index in itertools.product(*map(range, array.grid.counts[:-2])))


def take_inventory(root: Folder, row: str) -> list[int]:
    sizes = (root / row).sizes()
    return [len(sizes), sum(sizes.values())]


def damage_in(root: Folder, row: str, listed: Sequence[int]) -> list[str]:
    """Read a row's files, and describe each that is lost or fails its checksum."""
    folder = root / row
    keys = folder.sizes()
    damage = [f"{row}/{key} fails its checksum" for key in keys if folder.checksum(key) is None]
    if len(keys) < listed[0]:
        damage.append(f"{row} has only {len(keys)} of its {listed[0]} files")
    return damage
