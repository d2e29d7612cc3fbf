"""The user's paint. It lies on disk from the first stroke, takes no memory, and is never deleted."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import zarr

from streamtrack.napari_plugin.stack import Stack

#: The label that marks background, which joins no object.
BACKGROUND = np.iinfo(np.uint16).max
#: A stroke rewrites the chunks that it touches, so they are small.
CHUNK = (1, 512, 512)
#: The attribute with the [label, slice] pairs on which objects are absent, for each axis that slices are counted along.
ENDS = "ends"


def open_paint(stack: Stack, afresh: bool = False) -> zarr.Array:
    """The latest paint of this stack, or a blank one beside it."""
    folder = _folder_of(stack)
    latest = max((int(path.stem) for path in folder.glob("*.zarr") if path.stem.isdecimal()), default=0)
    if latest and not afresh:
        return zarr.open_array(folder / f"{latest}.zarr", mode="r+")
    return zarr.create_array(
        folder / f"{latest + 1}.zarr", shape=stack.shape, chunks=CHUNK, dtype=np.uint16, dimension_names=tuple("zyx")
    )


def path_of(labels: Any) -> Path | None:
    """Where a layer's data lies, if `open_paint` made it."""
    if isinstance(labels, zarr.Array) and isinstance(labels.store, zarr.storage.LocalStore):
        return labels.store.root if labels.store.root.is_relative_to(_home()) else None
    return None


def is_paint_of(labels: Any, stack: Stack) -> bool:
    path = path_of(labels)
    return path is not None and path.parent == _folder_of(stack)


def _home() -> Path:
    return platformdirs.user_data_path("streamtrack", appauthor=False) / "paint"


def _folder_of(stack: Stack) -> Path:
    """Stacks that are blank in the middle have one identity, so the file's name counts too."""
    name = Path(stack.path.partition("?")[0]).name if stack.path else "array"
    return _home() / (re.sub(r"[^\w.-]", "_", name) + f"-{stack.identity}")


def painted_slices(labels: Any, axis: str) -> dict[int, np.ndarray]:
    """A copy of each slice along `axis` that has paint on it. Of our own paint, only the stored chunks are read."""
    across = "zyx".index(axis)
    shape = np.delete(labels.shape, across)
    slices: dict[int, np.ndarray] = {}
    for corner, block in _blocks(labels):
        block = np.moveaxis(block, across, 0)
        top, left = np.delete(corner, across)
        for index in np.flatnonzero(block.any(axis=(1, 2))):
            part = block[index]
            image = slices.setdefault(int(corner[across] + index), np.zeros(shape, labels.dtype))
            image[top : top + part.shape[0], left : left + part.shape[1]] = part
    return dict(sorted(slices.items()))


def largest_label(labels: Any) -> int:
    """The highest label that marks an object."""
    return max((int(block.max(where=block != BACKGROUND, initial=0)) for _, block in _blocks(labels)), default=0)


def _blocks(labels: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The first index and the values of each block that may hold paint."""
    path = path_of(labels)
    if path is None:
        for z in range(labels.shape[0]):
            yield np.array([z, 0, 0]), np.asarray(labels[z : z + 1])
        return
    for file in path.glob("c/*/*/*"):
        if file.name.isdecimal():  # not one that is being written
            index = tuple(map(int, file.parts[-3:]))
            yield np.multiply(index, labels.chunks), np.asarray(labels.blocks[index])
