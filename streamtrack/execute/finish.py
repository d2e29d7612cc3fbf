"""The last steps of any stored job: pyramid, coordinates, inventory and metadata."""

from functools import partial
from itertools import pairwise
from typing import Any

import numba
import numpy as np

from streamtrack import __version__
from streamtrack.core.boxes import overlap, whole
from streamtrack.core.geometry import Geometry
from streamtrack.core.grid import Index
from streamtrack.execute.pool import Pool
from streamtrack.io.volume import Selection, Volume
from streamtrack.store.arrays import StoredArray, coarsened
from streamtrack.store.inventory import rows_of, take_inventory
from streamtrack.store.life_cycle import ATTACHMENTS, FORMAT_VERSION, OWN, ResultStore
from streamtrack.store.ome import ome_attributes
from streamtrack.store.pyramid import Level, downsample, plan_levels


def describe_input(volume: Volume, selection: Selection, *, stored: bool = True) -> dict[str, Any]:
    """The input's part of the provenance. Only a stored result has a fingerprint, as taking one may read data."""
    fingerprint = volume.fingerprint() if stored else None
    return {
        "name": volume.name,
        "shape": list(volume.shape),
        "fingerprint": fingerprint,
        "selection": selection.to_dict(),
    }


def provenance_of(kind: str, geometry: Geometry, **entries: Any) -> dict[str, Any]:
    """A result's `streamtrack` attribute."""
    versions = {"streamtrack": __version__, "numpy": np.__version__, "numba": numba.__version__}
    return {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        **entries,
        "geometry": geometry.to_dict(),
        "versions": versions,
    }


def coordinates(level: Level, geometry: Geometry) -> dict[str, tuple[np.ndarray, dict[str, str]]]:
    """The physical position of each voxel centre along z, y and x, with its attributes."""
    origin, spacing = level.origin(geometry.origin, geometry.spacing), level.spacing(geometry.spacing)
    attributes = {"units": geometry.unit} if geometry.unit else {}
    axes = zip("zyx", origin, spacing, level.shape, strict=True)
    return {name: (start + step * np.arange(size), attributes) for name, start, step, size in axes}


def finish(store: ResultStore, pool: Pool, provenance: dict[str, Any], shown: str) -> None:
    """Make a store whose variables are all written into a Dataset, and into an OME-Zarr image of `shown`."""
    geometry = Geometry.from_dict(provenance["geometry"])
    levels = plan_levels(store.arrays[shown].shape, geometry.spacing)
    for finer, level in pairwise(levels):
        if level.path(shown) not in store.arrays:
            source = store.arrays[finer.path(shown)]
            target = store.declare(level.path(shown), level.shape, source.chunks, source.dtype, sparse=source.sparse)
            factors = tuple(coarse // fine for coarse, fine in zip(level.factors, finer.factors, strict=True))
            covered = (target.grid.overlapping(coarsened(source.grid.box(at), factors)) for at in source.written())
            pool.run(partial(_coarsen, source, target, factors), {at for chunks in covered for at in chunks})
    for level in levels:
        for name, (positions, attributes) in coordinates(level, geometry).items():
            write_table(store, level.path(name), positions, name, attributes)
    rows = [f"{OWN}/{ATTACHMENTS}", *(row for path, array in store.arrays.items() for row in rows_of(path, array))]
    inventory = dict(zip(rows, pool.map(partial(take_inventory, store.root), rows), strict=True))
    store.seal({"streamtrack": provenance, "ome": ome_attributes(shown, levels, geometry)}, inventory)


def write_table(store: ResultStore, path: str, values: np.ndarray, dim: str, attributes: dict[str, str]) -> None:
    """Store a small 1D array in one chunk."""
    array = store.declare(path, values.shape, values.shape, values.dtype, [dim], attributes=attributes)
    array.write(whole(values.shape), values)


def _coarsen(source: StoredArray, target: StoredArray, factors: tuple[int, ...], index: Index) -> None:
    box = target.grid.box(index)
    covered = tuple(slice(p.start * factor, p.stop * factor) for p, factor in zip(box, factors, strict=True))
    target.write(box, downsample(source.read(overlap(covered, whole(source.shape))), factors))
