"""One job of following: learn from each painted outline, run its courses, settle the slices, and store them."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.core.build import build_id
from streamtrack.core.grid import Grid
from streamtrack.core.orientation import Orientation, SweptView
from streamtrack.core.progress import Progress
from streamtrack.errors import StreamtrackError
from streamtrack.execute.job import Job
from streamtrack.execute.options import Options
from streamtrack.execute.pool import Pool
from streamtrack.execute.source import Source
from streamtrack.execute.staging import readable_without_store
from streamtrack.execute.stored import StoredJob
from streamtrack.following.course import follow_course
from streamtrack.following.lesson import Lesson, learn
from streamtrack.following.patches import Patch
from streamtrack.following.regions import Regions, Section, settled
from streamtrack.following.seeds import Seeds
from streamtrack.following.views import working_bytes
from streamtrack.io.volume import locations_of
from streamtrack.store.provenance import FollowedRegion, Provenance
from streamtrack.store.pyramid import plan_levels

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)

#: Stored chunks, swept axis first. Only those that an object reaches are written.
CHUNK = (32, 256, 256)
#: The chunks of a result that is not stored. They grow in a volume that would have more than so many along an axis.
LAZY_CHUNK = (32, 512, 512)
MOST_LAZY_CHUNKS = 64
VARIABLES = {"region": Regions.region, "contour": Regions.contour}


@dataclass(frozen=True)
class Following:
    """An opened input with its seeds."""

    job: Job
    seeds: Seeds

    @classmethod
    def open(cls, source: Any, seed: Any, options: Options, progress: Progress | None = None) -> Self:
        if options.resources.block:
            logger.warning("block has no effect on follow, whose tasks are the objects; leave it out")
        job = Job.open(source, options, progress)
        seeds = Seeds.read(seed, job.volume, options.orientation)
        images = seed.values() if isinstance(seed, Mapping) else [seed]
        seed_locations = tuple(location for image in images for location in locations_of(image))
        return cls(replace(job, locations=job.locations + seed_locations), seeds)

    def lazy_dataset(self) -> "xr.Dataset":
        """Follow the objects now. The variables are drawn from their outlines when they are asked for."""
        from streamtrack.store.dataset import dataset_of, lazy_array

        job = self.job
        with job.pool() as pool:
            regions, provenance = self.follow(*readable_without_store(job.source, pool))
        if job.input_has_changed():
            raise StreamtrackError(f"{job.volume.name} changed while it was read; run again")
        orientation = job.options.orientation
        step = [max(least, size // MOST_LAZY_CHUNKS) for least, size in zip(LAZY_CHUNK, regions.shape, strict=True)]
        grid = Grid.regular(job.volume.shape, orientation.zyx(step))
        identity = (job.identity, self.seeds.digest(), build_id())
        variables = {
            name: lazy_array(partial(_drawn, regions, name, orientation), grid, dtype, name, identity)
            for name, dtype in (("contour", np.uint8), ("region", regions.dtype))
        }
        return dataset_of(variables, provenance)

    def follow(self, source: Source, pool: Pool) -> tuple[Regions, Provenance]:
        sections: dict[int, list[Section]] = defaultdict(list)
        for value, z, patch in self.seeds.outlines:
            sections[z].append(Section(value, 0, patch))
        starts = [(painted, ways) for painted, ways in self.seeds.courses(source.shape[0]) if ways]
        workers = pool.fitted(max(working_bytes(source, painted.patch) for painted in self.seeds.outlines))
        outlines = [painted for painted, _ in starts]
        lessons = workers.gather(partial(learn, source, self.job.settings), outlines, "learning")
        learnt = [(*start, lesson) for start, lesson in zip(starts, lessons, strict=True) if lesson]
        courses = [(lesson, slices) for _, ways, lesson in learnt for slices in ways]
        found = iter(workers.gather(partial(_run_course, source), courses, "following"))
        contrasts = defaultdict(list)
        for painted, ways, lesson in learnt:
            contrasts[painted.value].append(abs(lesson.contrast))
            for _ in ways:
                for z, patch in next(found).items():
                    sections[z].append(Section(painted.value, z - painted.z, patch))
        slices = pool.map(partial(settled, source.shape[1:]), sections.values())
        regions = Regions(dict(zip(sections, slices, strict=True)), source.shape, self.seeds.dtype)
        return regions, self._provenance(regions, contrasts)

    def _provenance(self, regions: Regions, contrasts: dict[int, list[float]]) -> Provenance:
        options = self.job.options
        painted = self.seeds.slices()
        objects = [
            FollowedRegion(
                value=value,
                box=[[part.start, part.stop] for part in options.orientation.zyx(box)],
                painted=painted[value],
                contrast=float(np.mean(contrasts[value])) if value in contrasts else None,
            )
            for value, box in regions.boxes().items()
        ]
        spacing = self.job.volume.geometry.spacing
        settings = {"spacing": spacing, "sigma": options.settings.sigma, "noise": options.settings.noise}
        return self.job.provenance("follow", settings=settings, regions=objects)


class StoredFollowing(StoredJob):
    """`follow` with an output. An interrupted job starts afresh."""

    def __init__(self, following: Following, output: str | os.PathLike[str]) -> None:
        identity = {"seed": following.seeds.digest()}
        super().__init__(following.job, output, kind="follow", shown="region", identity=identity)
        self.following = following

    def prepare(self, source: Source, pool: Pool) -> None:
        self.regions, self.provenance = self.following.follow(source, pool)

    def fill(self, source: Source, pool: Pool) -> Provenance:
        store = self.store
        volume = self.job.volume
        orientation = self.job.options.orientation
        chunks = orientation.zyx(CHUNK)
        levels = plan_levels(volume.shape, volume.geometry.spacing)
        store.discard()
        arrays = {
            "region": store.declare("region", volume.shape, chunks, self.regions.dtype, sparse=True, levels=levels),
            "contour": store.declare("contour", volume.shape, chunks, np.uint8, sparse=True),
        }
        views = {name: SweptView(array, orientation) for name, array in arrays.items()}
        pool.run(partial(_write_chunk, views), self.regions.by_chunk(Grid.regular(source.shape, CHUNK)), "writing")
        return self.provenance


def _drawn(regions: Regions, name: str, orientation: Orientation, box: Box) -> np.ndarray:
    """A (z, y, x) box of a variable."""
    return VARIABLES[name](regions, orientation.swept(box)).transpose(orientation.inverse)


def _run_course(source: Source, course: tuple[Lesson, range]) -> dict[int, Patch]:
    return follow_course(source, *course)


def _write_chunk(views: dict[str, SweptView], part: tuple[Box, Regions]) -> None:
    box, regions = part
    for name, view in views.items():
        if (values := VARIABLES[name](regions, box)).any():
            view.write(box, values)
