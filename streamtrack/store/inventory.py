"""A finished store's list of contents, which tells what was lost from what was edited.

The chunks of an array are listed by *layer*: the folder of those that share their slices. The manifest has each
layer's number of files and of bytes, so a listing shows whether anything changed. From format 2 on, a file for each
layer also has the checksum of each of its chunks.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from streamtrack.store.arrays import StoredArray, chunk_key
from streamtrack.store.folder import Folder
from streamtrack.store.names import ATTACHMENTS, CHECKSUMS


class Problem(NamedTuple):
    """A difference from what was written. `repairable` is False where a repair might undo someone's edit."""

    text: str
    repairable: bool


def layers_of(path: str, array: StoredArray) -> Iterator[str]:
    """The layers of the array at `path`, as paths in the store."""
    indices = itertools.product(*map(range, array.grid.counts[:-2]))
    return (f"{path}/{chunk_key(index)}" for index in indices)


def list_layer(root: Folder, layer: str) -> list[int]:
    """Save the checksums of a layer's chunks. Returns its number of files and of bytes."""
    sizes = (root / layer).sizes()
    if sizes and layer != ATTACHMENTS:
        (root / CHECKSUMS).save_record(layer, (root / layer).stated_checksums(sizes))
    return _totals(sizes)


@dataclass(frozen=True, eq=False)
class Inventory:
    """The layers of the store at `root`, each with its number of files and of bytes."""

    root: Folder
    layers: Mapping[str, Sequence[int]]

    def looks_unchanged(self) -> bool:
        """Whether the listings are as they were. No file is read."""
        return all(_totals((self.root / layer).sizes()) == totals for layer, totals in self.layers.items())

    def was_written(self, path: str, index: tuple[int, ...]) -> bool:
        """Whether the job wrote a chunk that is now absent. Where checksums are lacking: whether it may have."""
        layer = f"{path}/{chunk_key(index[:-2])}"
        written = _written_keys(self, layer)
        return written is None or f"{index[-2]}/{index[-1]}" in written

    def problems(self, read_all: bool) -> Iterator[Problem]:
        """Every difference from what was written. Unless `read_all`, a file whose checksum is as listed is trusted."""
        for layer in self.layers:
            sizes = (self.root / layer).sizes()
            listed = self.checksums(layer)
            if listed is None:
                yield from self._problems_by_totals(layer, sizes, read_all)
            else:
                yield from self._problems_by_checksums(layer, sizes, listed, read_all)

    def checksums(self, layer: str) -> dict[str, int] | None:
        """The checksum of each file that was written, by its key in the layer. None if they were not kept."""
        return (self.root / CHECKSUMS).load_record(layer) if self.layers[layer][0] else {}

    def _problems_by_checksums(
        self, layer: str, sizes: dict[str, int], listed: dict[str, int], read_all: bool
    ) -> Iterator[Problem]:
        folder = self.root / layer
        for key in sorted(listed.keys() - sizes.keys()):
            yield Problem(f"{layer}/{key} was lost, or erased by hand", repairable=True)
        for key, stated in folder.stated_checksums(sizes).items():
            is_as_listed = stated == listed.get(key)
            if is_as_listed and not read_all:
                continue
            if folder.checksum(key) is None:
                yield Problem(f"{layer}/{key} fails its checksum", repairable=True)
            elif not is_as_listed:
                yield Problem(f"{layer}/{key} was changed by another program", repairable=False)

    def _problems_by_totals(self, layer: str, sizes: dict[str, int], read_all: bool) -> Iterator[Problem]:
        is_changed = _totals(sizes) != self.layers[layer]
        if not (is_changed or read_all):
            return
        repairable = layer == ATTACHMENTS  # no other program can open these
        files = self.layers[layer][0]
        damaged = [key for key in sizes if (self.root / layer).checksum(key) is None]
        for key in damaged:
            yield Problem(f"{layer}/{key} fails its checksum", repairable)
        if len(sizes) < files:
            yield Problem(f"{layer} has only {len(sizes)} of its {files} files", repairable)
        elif is_changed and not damaged:
            yield Problem(f"{layer} was changed by another program", repairable=False)


@lru_cache(16)
def _written_keys(inventory: Inventory, layer: str) -> frozenset[str] | None:
    """The keys of the chunks that a layer was given, or None if some are gone and it is not known which."""
    if (listed := inventory.checksums(layer)) is not None:
        return frozenset(listed)
    present = (inventory.root / layer).sizes()
    return frozenset(present) if len(present) >= inventory.layers[layer][0] else None


def _totals(sizes: Mapping[str, int]) -> list[int]:
    return [len(sizes), sum(sizes.values())]
