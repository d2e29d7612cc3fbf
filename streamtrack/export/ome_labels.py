"""Labels as an OME-Zarr label image: by itself, or in the `labels` group of the image that they were found in."""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.errors import NodeNotFoundError

from streamtrack.core.boxes import Box, BoxReader, shape_of
from streamtrack.core.geometry import Geometry
from streamtrack.core.grid import Grid
from streamtrack.core.locations import Location, is_url
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.execute.pool import Pool
from streamtrack.export.files import MARK
from streamtrack.export.rows import reads_of_array
from streamtrack.io.readers.base import axis_letter
from streamtrack.io.selection import Selection
from streamtrack.objects.labels.windows import as_ids
from streamtrack.store.ome import ome_attributes
from streamtrack.store.pyramid import plan_levels
from streamtrack.store.results import is_result

CHUNK = (16, 256, 256)
#: Voxels of one level that are read at once to make another.
SAMPLED_VOXELS = 2**22


@dataclass(frozen=True)
class Layout:
    """The levels of a label image, and where the labels lie in them.

    Attributes
    ----------
    multiscale
        Its OME metadata.
    shapes
        Of each level, with a length for each of the `letters`.
    level, start, time
        The level whose grid the labels are on, their first (z, y, x) voxel there, and their time point.
    """

    multiscale: dict[str, Any]
    letters: str
    shapes: list[tuple[int, ...]]
    zarr_format: Any = 3
    level: int = 0
    start: tuple[int, ...] = (0, 0, 0)
    time: int = 0

    def zyx(self, level: int) -> tuple[int, ...]:
        return tuple(self.shapes[level][self.letters.index(letter)] for letter in "zyx")

    def index(self, box: Box) -> tuple[Any, ...]:
        parts = dict(zip("zyx", box, strict=True)) | {"t": self.time}
        return tuple(parts.get(letter, 0) for letter in self.letters)


def image_around(file: str | os.PathLike[str]) -> Path | None:
    """The image, if a path has the form IMAGE.zarr/labels/NAME."""
    path = Path(file).expanduser()
    return path.parent.parent if path.parent.name == "labels" and _group(path.parent.parent) is not None else None


def write_ome_labels(
    array: BoxReader,
    geometry: Geometry,
    file: str | os.PathLike[str],
    pool: Pool,
    overwrite: bool,
    reads: Iterable[Location],
    selection: Selection,
    start: Sequence[int],
) -> None:
    """Write a folder, which appears only when it is complete.

    `selection` is that of the result's input, and `start` the place of the labels' first voxel within it.
    """
    if is_url(file):
        raise InputError("the folder to write is a URL; give a local path, and upload the folder afterwards")
    target = Path(file).expanduser().absolute()
    image = image_around(target)
    if image is None and target.parent.name == "labels" and target.suffix != ".zarr":
        raise InputError(f"{target.parent.parent} is no OME-Zarr image; name one, or end the name in .ome.zarr")
    _check_replaceable(target, overwrite, reads)
    layout = _own_layout(array, geometry) if image is None else _layout_in(image, array.shape, selection, start)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".streamtrack-unfinished-", dir=target.parent) as folder:
            _write(array, layout, Path(folder, "new"), target.name.partition(".")[0], image is not None, pool)
            _check_replaceable(target, overwrite, reads)
            if os.path.lexists(target):
                target.rename(Path(folder, "old"))
            Path(folder, "new").rename(target)
        if image is not None:
            _list_in(image, target.name, layout.zarr_format)
    except OSError as error:
        raise StreamtrackError(f"cannot write {target}: {error.strerror or error}") from error


def _group(path: Path) -> zarr.Group | None:
    try:
        node = zarr.open(path, mode="r") if path.is_dir() else None
    except (NodeNotFoundError, FileNotFoundError):
        return None
    return node if isinstance(node, zarr.Group) else None


def _ome(group: zarr.Group) -> Any:
    """OME-Zarr 0.5 keeps its attributes under one key, and 0.4 at the top."""
    return dict(group.attrs).get("ome", dict(group.attrs))


def _check_replaceable(target: Path, overwrite: bool, reads: Iterable[Location]) -> None:
    if not os.path.lexists(target):
        return
    group = _group(target)
    if group is None or group.attrs.get("comment") != MARK:
        raise InputError(f"{target} exists, and is no label image that streamtrack wrote; choose another name")
    if any(Location.of(target).contains(location) for location in reads):
        raise InputError(f"{target} is an input of this job; choose another name")
    if not overwrite:
        raise InputError(f"{target} exists; choose another name, or replace it with --overwrite (overwrite=True)")


def _own_layout(array: BoxReader, geometry: Geometry) -> Layout:
    levels = plan_levels(array.shape, geometry.spacing)
    (multiscale,) = ome_attributes("region", levels, geometry)["multiscales"]
    return Layout(multiscale, "zyx", [level.shape for level in levels])


def _layout_in(image: Path, shape: tuple[int, ...], selection: Selection, start: Sequence[int]) -> Layout:
    """The image's own axes and levels, as the specification asks, with one channel."""
    group = _group(image)
    assert group is not None
    if is_result(image) or "axes" not in (multiscale := (_ome(group).get("multiscales") or [{}])[0]):
        raise InputError(f"{image} is no image of OME-Zarr 0.4 or 0.5; name one, or write a .ome.zarr of its own")
    letters = "".join(axis_letter(axis["name"] if isinstance(axis, dict) else axis) for axis in multiscale["axes"])
    if [letter for letter in letters if letter in "zyx"] != list("zyx"):
        raise InputError(f"{image} has the axes {letters}, and not z, y, x; write a .ome.zarr of its own")
    stored: list[Any] = [group[level["path"]] for level in multiscale["datasets"]]
    shapes = [
        tuple(size if letter in "tzyx" else 1 for letter, size in zip(letters, level.shape, strict=True))
        for level in stored
    ]
    layout = Layout(multiscale, letters, shapes, group.metadata.zarr_format)
    times = shapes[0][letters.index("t")] if "t" in letters else 1
    if times > 1 and (selection.time is None or int(selection.time) >= times):
        raise InputError(f"{image} has {times} time points; say with --time which of them the labels are of")
    time = int(selection.time or 0) if times > 1 else 0
    for level in range(len(shapes)):
        if layout.zyx(level) == shape:
            return Layout(multiscale, letters, shapes, layout.zarr_format, level, time=time)
    level = int(selection.level or 0)
    if level < len(shapes) and (selection.crop or any(start)):
        crop = selection.box(layout.zyx(level))
        if np.all(np.add(start, shape) <= shape_of(crop)):
            first = tuple(part.start + at for part, at in zip(crop, start, strict=True))
            return Layout(multiscale, letters, shapes, layout.zarr_format, level, first, time)
    raise InputError(f"{image} has the shape {layout.zyx(0)}, and the labels {shape}; name the image that they are of")


def _write(array: BoxReader, layout: Layout, folder: Path, name: str, is_inside: bool, pool: Pool) -> None:
    datasets = [level | {"path": str(at)} for at, level in enumerate(layout.multiscale["datasets"])]
    kept = {key: layout.multiscale[key] for key in ("axes", "coordinateTransformations") if key in layout.multiscale}
    version = {"version": "0.5" if layout.zarr_format == 3 else "0.4"}
    inner_version: dict[str, str] = {} if layout.zarr_format == 3 else version
    ome: dict[str, Any] = {
        "multiscales": [{"name": name, "type": "nearest", **kept, "datasets": datasets, **inner_version}],
        "image-label": ({"source": {"image": "../../"}} if is_inside else {}) | inner_version,
    }
    group = zarr.create_group(
        folder, zarr_format=layout.zarr_format, attributes={**_wrapped(ome, layout.zarr_format), "comment": MARK}
    )
    dtype = np.dtype(np.uint32 if array.dtype.kind == "f" else array.dtype)
    levels = []
    for at, shape in enumerate(layout.shapes):
        chunk = dict(zip("zyx", CHUNK, strict=True))
        chunks = tuple(min(chunk.get(letter, 1), size) for letter, size in zip(layout.letters, shape, strict=True))
        names = [axis["name"] for axis in kept["axes"]] if layout.zarr_format == 3 else None
        keys: Any = {"name": "default" if layout.zarr_format == 3 else "v2", "separator": "/"}
        levels.append(
            group.create_array(
                str(at),
                shape=shape,
                chunks=chunks,
                dtype=dtype,
                fill_value=0,
                dimension_names=names,
                chunk_key_encoding=keys,
            )
        )

    reads = reads_of_array(array, pool)
    for done, box in enumerate(map(reads.box, reads), 1):
        values = as_ids(array.read(box), "the variable")
        if values.itemsize > dtype.itemsize:
            raise InputError("the labels are floats above 2**32; save them as integers")
        moved = tuple(slice(at + part.start, at + part.stop) for at, part in zip(layout.start, box, strict=True))
        levels[layout.level][layout.index(moved)] = values
        pool.progress("writing", done, len(reads))
    # Each other level takes the nearest voxels of the one beside it: a mean or a maximum would make up labels' borders.
    outward = [(at, at - 1) for at in range(layout.level + 1, len(levels))] + [
        (at, at + 1) for at in reversed(range(layout.level))
    ]
    for level, known in outward:
        read = partial(_read_level, levels[known], layout)
        grid = Grid.regular(layout.zyx(level), CHUNK)
        for box in map(grid.box, grid):
            levels[level][layout.index(box)] = _sampled(read, layout.zyx(known), layout.zyx(level), box)


def _read_level(level: Any, layout: Layout, box: Box) -> np.ndarray:
    return level[layout.index(box)]


def _sampled(read: Callable[[Box], np.ndarray], shape: Sequence[int], new_shape: Sequence[int], box: Box) -> np.ndarray:
    """A box of a volume that is resampled to a new shape."""
    indices = []
    for part, size, new_size in zip(box, shape, new_shape, strict=True):
        # Pyramids shrink by whole factors, and round the last voxel either way.
        factor = round(size / new_size) if size >= new_size else 1 / round(new_size / size)
        indices.append(np.minimum((np.arange(part.start, part.stop) + 0.5) * factor, size - 1).astype(int))
    rows, columns = (slice(int(part[0]), int(part[-1]) + 1) for part in indices[1:])
    pixels = (rows.stop - rows.start) * (columns.stop - columns.start)
    runs = np.array_split(
        indices[0], min(len(indices[0]), (indices[0][-1] - indices[0][0] + 1) * pixels // SAMPLED_VOXELS + 1)
    )
    picks = (indices[1] - rows.start, indices[2] - columns.start)
    return np.concatenate(
        [read((slice(int(run[0]), int(run[-1]) + 1), rows, columns))[np.ix_(run - run[0], *picks)] for run in runs]
    )


def _wrapped(ome: dict[str, Any], zarr_format: int) -> dict[str, Any]:
    return {"ome": {"version": "0.5", **ome}} if zarr_format == 3 else ome


def _list_in(image: Path, name: str, zarr_format: Any) -> None:
    """Add a name to the image's list of labels, by which viewers find them."""
    labels = zarr.open_group(image / "labels", mode="a", zarr_format=zarr_format, use_consolidated=False)
    ome = _ome(labels)
    labels.update_attributes(
        _wrapped(ome | {"labels": list(dict.fromkeys([*ome.get("labels", []), name]))}, zarr_format)
    )
    if zarr.open_group(image, mode="r").metadata.consolidated_metadata is not None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that consolidation is not yet part of the specification
            zarr.consolidate_metadata(image, zarr_format=zarr_format)
