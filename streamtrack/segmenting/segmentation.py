"""The passes of a segmentation: divide each tile, number the regions across tiles, and draw them at full size."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.errors import InputError
from streamtrack.execute.heap import release_freed_memory
from streamtrack.execute.pool import Pool
from streamtrack.execute.source import Source
from streamtrack.segmenting.calibration import CALIBRATION_BYTES, Calibrated, calibrate
from streamtrack.segmenting.cells import Cells
from streamtrack.segmenting.phases import Phases
from streamtrack.segmenting.request import Request
from streamtrack.segmenting.resampling import refined, surrounding
from streamtrack.segmenting.stitching import continued_profiles
from streamtrack.segmenting.tiles import Tiles, tile_shape
from streamtrack.segmenting.union_find import join_pairs, number_sets, singletons
from streamtrack.segmenting.working import WorkingVolume
from streamtrack.store.folder import Folder

#: The most pieces of regions in all tiles, and the client's memory for each while they are numbered.
MOST_PIECES = 2**31 - 1
BYTES_PER_PIECE = 16
#: Memory for each voxel that is being drawn.
DRAWING_BYTES = 14
#: Threads that read samples, each with a slab of its own.
SAMPLING_THREADS = 2


@dataclass(frozen=True)
class Regions:
    """The numbered regions of a volume, which can be drawn in any box.

    Attributes
    ----------
    count
        Ids run from 1 to this.
    diameter
        That of a typical region, in the units of the spacing; None for phases.
    phase_voxels
        The voxels of each phase, from 0; empty for other methods.
    """

    tiles: Tiles
    has_missing: bool
    count: int
    diameter: float | None
    phase_voxels: tuple[int, ...]

    @property
    def dtypes(self) -> dict[str, type]:
        return {"region": np.uint32, "phase": np.uint8} if self.phase_voxels else {"region": np.uint32}

    def drawn(self, box: Box) -> dict[str, np.ndarray]:
        """Each variable, in a box of the input."""
        tiles = self.tiles
        working = tiles.working
        if isinstance(tiles.method, Phases):
            return {"region": tiles.ids(box), "phase": tiles.marks.read(box)}
        held = surrounding(box, working.factors, working.shape)
        region = tiles.ids(held)
        if working.is_binned:
            region = refined(region, tiles.marks.read(held), held, working.factors, box)
        if self.has_missing:  # regions bridge small gaps in the data, but do not claim them
            region[working.missing(box)] = 0
        return {"region": region}


def calibrated_on(source: Source, request: Request, pool: Pool) -> Calibrated:
    """Calibrate as a task, so that on a cluster the samples do not pass through the client."""
    size = min(CALIBRATION_BYTES, 64 * math.prod(source.shape)) + source.decoding_bytes
    threads = min(pool.fitted(size).threads, SAMPLING_THREADS)
    (calibrated,) = pool.gather(partial(calibrate, source, threads=threads), [request], "calibrating")
    release_freed_memory()
    return calibrated


def tiles_of(source: Source, calibrated: Calibrated, folder: Folder) -> Tiles:
    working = WorkingVolume(source, calibrated.scale, calibrated.factors)
    return Tiles(working, calibrated.method, tile_shape(working.shape, calibrated.method.margin), folder)


def find_regions(tiles: Tiles, calibrated: Calibrated, pool: Pool) -> Regions:
    """Divide the tiles that are not yet divided, and give each region one id throughout the volume."""
    indices = list(tiles.grid)
    records = pool.fitted(tiles.task_bytes).gather(tiles.divide, indices, "segmenting")
    release_freed_memory()
    ends = np.cumsum([record["regions"] for record in records]).tolist()
    if ends[-1] > MOST_PIECES:
        raise InputError(f"the stack falls into {ends[-1]:,} pieces, too many to number; segment crops of it")
    pool.on_this_machine().fitted(BYTES_PER_PIECE * ends[-1])
    pieces = {
        index: slice(end - record["regions"], end) for index, end, record in zip(indices, ends, records, strict=True)
    }
    numbers = singletons(ends[-1])
    with pool.on_this_machine().counter("numbering", len(indices)) as advance:
        for index, neighbours in zip(indices, pool.map(tiles.links, indices), strict=True):
            for neighbour, (first, second) in neighbours:
                join_pairs(numbers, first + (pieces[index].start - 1), second + (pieces[neighbour].start - 1))
            advance()
    count = number_sets(numbers)
    sizes = np.zeros(count, np.float32)
    for index, own_sizes in zip(indices, pool.map(tiles.sizes, indices), strict=True):
        np.add.at(sizes, numbers[pieces[index]], own_sizes.astype(np.float32))
        tiles.save_ids(index, numbers[pieces[index]] + 1)
    if isinstance(tiles.method, Cells) and tiles.method.sections:
        chains = _chains_of_profiles(tiles, sizes, pool)
        count = number_sets(chains)
        for index in indices:
            tiles.save_ids(index, chains[numbers[pieces[index]]] + 1)
    phase_voxels = tuple(map(sum, zip(*(record["phase_voxels"] for record in records), strict=True)))
    has_missing = any(record["has_missing"] for record in records)
    return Regions(tiles, has_missing, count, calibrated.diameter_of(sizes), phase_voxels)


def _chains_of_profiles(tiles: Tiles, areas: np.ndarray, pool: Pool) -> np.ndarray:
    """Disjoint sets of the numbered profiles of serial sections, each of which is one cell as far as it is clear."""
    chains = singletons(len(areas))
    workers = pool.fitted(tiles.task_bytes)
    with pool.on_this_machine().counter("linking", tiles.grid.counts[0]) as advance:
        for _, layer in groupby(tiles.grid, key=lambda index: index[0]):
            if parts := [part for slices in workers.gather(tiles.overlaps_along_z, layer) for part in slices]:
                join_pairs(chains, *continued_profiles(parts, areas))
            advance()
    return chains
