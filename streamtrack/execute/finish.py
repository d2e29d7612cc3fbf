"""The last steps of any stored job: pyramid, coordinates, inventory and metadata."""

from functools import partial
from itertools import pairwise

from streamtrack.core.boxes import overlap, whole
from streamtrack.core.grid import Index
from streamtrack.execute.pool import Pool
from streamtrack.store.arrays import StoredArray, coarsened
from streamtrack.store.inventory import layers_of, list_layer
from streamtrack.store.life_cycle import ResultStore
from streamtrack.store.names import ATTACHMENTS
from streamtrack.store.ome import ome_attributes
from streamtrack.store.provenance import Provenance
from streamtrack.store.pyramid import Level, downsample, plan_levels


def finish(store: ResultStore, pool: Pool, provenance: Provenance, shown: str) -> None:
    """Make a store whose variables are all written into a Dataset, and into an OME-Zarr image of `shown`."""
    geometry = provenance.geometry
    levels = plan_levels(store.arrays[shown].shape, geometry.spacing)
    for finer, level in pairwise(levels):
        if level.path(shown) not in store.arrays:
            _add_level(store, pool, shown, finer, level)
    for level in levels:
        for name, (positions, attributes) in level.coordinates(geometry).items():
            store.write_vector(level.path(name), positions, name, attributes)
    layers = [ATTACHMENTS, *(layer for path, array in store.arrays.items() for layer in layers_of(path, array))]
    totals = pool.gather(partial(list_layer, store.root), layers)
    root_attributes = {"streamtrack": provenance.to_dict(), "ome": ome_attributes(shown, levels, geometry)}
    store.seal(root_attributes, dict(zip(layers, totals, strict=True)))


def _add_level(store: ResultStore, pool: Pool, variable: str, finer: Level, level: Level) -> None:
    source = store.arrays[finer.path(variable)]
    target = store.declare(level.path(variable), level.shape, source.chunks, source.dtype, sparse=source.sparse)
    factors = tuple(coarse // fine for coarse, fine in zip(level.factors, finer.factors, strict=True))
    due: set[Index] = set()
    for index in source.written():
        due.update(target.grid.overlapping(coarsened(source.grid.box(index), factors)))
    pool.run(partial(_coarsen, source, target, factors), sorted(due), f"pyramid {level.group}")


def _coarsen(source: StoredArray, target: StoredArray, factors: tuple[int, ...], index: Index) -> None:
    box = target.grid.box(index)
    covered = tuple(slice(part.start * factor, part.stop * factor) for part, factor in zip(box, factors, strict=True))
    target.write(box, downsample(source.read(overlap(covered, whole(source.shape))), factors))
