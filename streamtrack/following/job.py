"""One job of following: learn from each painted outline, run its courses, settle the slices, and store them."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.core.grid import Grid
from streamtrack.core.orientation import Orientation
from streamtrack.execute.finish import describe_input, finish, provenance_of
from streamtrack.execute.job import Job
from streamtrack.execute.options import TrackOptions, names_of, refuse_unknown
from streamtrack.execute.pool import Pool, local_pool, open_pool
from streamtrack.execute.progress import Progress, silent
from streamtrack.execute.resources import Resources
from streamtrack.execute.source import Source
from streamtrack.execute.staging import stage
from streamtrack.execute.stored import LOADED_SHARE
from streamtrack.following.course import follow_course
from streamtrack.following.lesson import Lesson, learn
from streamtrack.following.patches import Patch
from streamtrack.following.regions import Regions, Section, settled
from streamtrack.following.seeds import Seeds
from streamtrack.following.views import working_bytes
from streamtrack.io.selection import Selection
from streamtrack.store.arrays import StoredArray
from streamtrack.store.folder import Folder
from streamtrack.store.life_cycle import ResultStore, Status
from streamtrack.store.pyramid import plan_levels
from streamtrack.store.results import StoredResult

OPTION_NAMES = (*names_of(Selection, Resources), "spacing", "sigma", "noise", "axis", "overwrite")
#: Stored chunks, swept axis first. Only those that an object reaches are written.
CHUNK = (32, 256, 256)
VARIABLES = {"region": Regions.region, "contour": Regions.contour}


@dataclass(frozen=True)
class FollowJob:
    """An opened input with its seeds. `locations` are the paths and URLs of both."""

    job: Job
    seeds: Seeds
    locations: tuple[str, ...]
    progress: Progress

    @classmethod
    def open(cls, source: Any, seed: Any, options: dict[str, Any], progress: Progress = silent) -> "FollowJob":
        refuse_unknown(options, OPTION_NAMES)
        job = Job.open(source, TrackOptions.of(**options))
        files = seed.values() if isinstance(seed, Mapping) else [seed]
        paths = [os.fspath(file) for file in files if isinstance(file, str | os.PathLike)]
        return cls(job, Seeds.read(seed, job.volume, job.options.orientation), (*job.locations, *paths), progress)

    def compute(self) -> tuple[Regions, dict[str, Any]]:
        """The objects, and the provenance of a result that is not stored."""
        with open_pool(self.job.options.resources) as pool:
            return self._follow(pool, describe_input(self.job.volume, self.job.options.selection, stored=False))

    def store(self, output: str | os.PathLike[str]) -> tuple[Status, StoredResult]:
        """Run into a store, unless it holds this job's result already. Also gives how the store was found."""
        identity = self.job.identity | {"kind": "follow", "seed": self.seeds.digest()}
        store = ResultStore(output, identity, self.job.options.overwrite, self.locations)
        if (status := store.status()) != "finished":
            with open_pool(self.job.options.resources) as pool:
                # Whatever can fail on the input comes before the claim, which may discard an earlier result.
                regions, provenance = self._follow(pool, self.job.stored_input)
                with store.claim() as status:
                    if status != "finished":
                        self._write(store, regions, pool)
                        finish(store, pool, provenance, shown="region")
        return status, StoredResult.open(output)

    def _follow(self, pool: Pool, described_input: dict[str, Any]) -> tuple[Regions, dict[str, Any]]:
        sections: dict[int, list[Section]] = defaultdict(list)
        for value, z, patch in self.seeds.outlines:
            sections[z].append(Section(value, 0, patch))
        starts = [(painted, ways) for painted, ways in self.seeds.courses(self.job.source.shape[0]) if ways]
        with self._readable(pool) as (source, workers):
            workers = workers.fitted(max(working_bytes(source, painted.patch) for painted in self.seeds.outlines))
            outlines = [painted for painted, _ in starts]
            lessons = self._map("learning", workers, partial(learn, source, self.job.settings), outlines)
            learnt = [(*start, lesson) for start, lesson in zip(starts, lessons, strict=True) if lesson]
            courses = [(lesson, slices) for _, ways, lesson in learnt for slices in ways]
            found = iter(self._map("following", workers, partial(_run_course, source), courses))
        contrasts = defaultdict(list)
        for painted, ways, lesson in learnt:
            contrasts[painted.value].append(abs(lesson.contrast))
            for _ in ways:
                for z, patch in next(found).items():
                    sections[z].append(Section(painted.value, z - painted.z, patch))
        slices = pool.map(partial(settled, source.shape[1:]), sections.values())
        regions = Regions(dict(zip(sections, slices, strict=True)), source.shape, self.seeds.dtype)
        return regions, self._provenance(regions, contrasts) | {"input": described_input}

    def _map(self, name: str, pool: Pool, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        results = []
        self.progress(name, 0, len(items))
        for result in pool.map(function, items):
            results.append(result)
            self.progress(name, len(results), len(items))
        return results

    @contextmanager
    def _readable(self, pool: Pool) -> Iterator[tuple[Source, Pool]]:
        """The input in a form that gives any box cheaply, and workers that can reach it."""
        source, resources = self.job.source, self.job.options.resources
        if not (source.sequential or self.job.volume.in_memory):
            yield source, pool
            return
        with local_pool(resources.workers, resources.memory_bytes) as threads, tempfile.TemporaryDirectory() as scratch:
            if source.sequential:
                is_small = source.nbytes <= LOADED_SHARE * threads.task_bytes
                source = source.loaded() if is_small else stage(source, Folder.at(scratch), threads, self.progress)
            yield source, threads

    def _write(self, store: ResultStore, regions: Regions, pool: Pool) -> None:
        volume, orientation = self.job.volume, self.job.options.orientation
        store.discard()
        chunks, levels = orientation.zyx(CHUNK), plan_levels(volume.shape, volume.geometry.spacing)
        arrays = {
            "region": store.declare("region", volume.shape, chunks, regions.dtype, sparse=True, levels=levels),
            "contour": store.declare("contour", volume.shape, chunks, np.uint8, sparse=True),
        }
        parts = list(regions.by_chunk(Grid.regular(regions.shape, CHUNK)))
        self._map("writing", pool, partial(_write_chunk, arrays, orientation), parts)

    def _provenance(self, regions: Regions, contrasts: dict[int, list[float]]) -> dict[str, Any]:
        options, geometry = self.job.options, self.job.volume.geometry
        sigma, painted = options.settings.sigma, self.seeds.slices()
        objects = [
            {
                "value": value,
                "box": [[part.start, part.stop] for part in options.orientation.zyx(box)],
                "painted": painted[value],
                "contrast": float(np.mean(contrasts[value])) if value in contrasts else None,
            }
            for value, box in regions.boxes().items()
        ]
        return provenance_of(
            "follow",
            geometry,
            axis=options.orientation.axis,
            settings={
                "spacing": list(geometry.spacing),
                "sigma": sigma and list(sigma),
                "noise": options.settings.noise,
            },
            calibration=None,
            regions=objects,
        )


def drawn(regions: Regions, name: str, orientation: Orientation, box: Box) -> np.ndarray:
    """A (z, y, x) box of a variable."""
    return VARIABLES[name](regions, orientation.swept(box)).transpose(orientation.inverse)


def _run_course(source: Source, course: tuple[Lesson, range]) -> dict[int, Patch]:
    return follow_course(source, *course)


def _write_chunk(arrays: dict[str, StoredArray], orientation: Orientation, part: tuple[Box, Regions]) -> None:
    box = orientation.zyx(part[0])
    for name, array in arrays.items():
        if (values := drawn(part[1], name, orientation, box)).any():
            array.write(box, values)
