"""One job of following: grow each object, part them from each other, and store them."""

import hashlib
import logging
import os
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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
from streamtrack.execute.stored import Outcome, StoredJob
from streamtrack.following.growth import working_bytes
from streamtrack.following.memo import MEMO
from streamtrack.following.one_object import Followed, Request, follow_object
from streamtrack.following.regions import BoxIndex, Claimant, Regions
from streamtrack.following.seeds import BACKGROUND, Seeds
from streamtrack.io.volume import locations_of
from streamtrack.method.settings import Settings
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
#: The options that give marks. Each object depends only on the marks that concern it.
MARKING_OPTIONS = ("points", "background", "ends")
#: An object that covers the marks of others is followed again, to keep out of them, at most so many times.
MOST_RETRIES = 3
#: The attachment in which a store keeps its objects, for the run that corrects it.
MEMO_KEY = "followed"


@dataclass(frozen=True)
class Following:
    """An opened input with its seeds.

    Attributes
    ----------
    earlier, used
        By the digest of all that decides them: the objects of the result that is being replaced, and this job's own.
    """

    job: Job
    seeds: Seeds
    earlier: dict[str, Followed] = field(default_factory=dict)
    used: dict[str, Followed] = field(default_factory=dict)

    @classmethod
    def open(cls, source: Any, seed: Any, options: Options, progress: Progress | None = None) -> Self:
        if options.resources.block:
            logger.warning("block has no effect on follow, whose tasks are the objects; leave it out")
        job = Job.open(source, options, progress)
        seeds = Seeds.read(seed, job.volume, options)
        images = seed.values() if isinstance(seed, Mapping) else [] if seed is None else [seed]
        seed_locations = tuple(location for image in images for location in locations_of(image))
        return cls(replace(job, locations=job.locations + seed_locations), seeds)

    def lazy_dataset(self) -> "xr.Dataset":
        """Follow the objects now. The variables are drawn from their masks when they are asked for."""
        from streamtrack.store.dataset import dataset_of, lazy_array

        job = self.job
        with job.pool() as pool:
            regions, provenance = self.follow(*readable_without_store(job.source, pool))
        if job.input_has_changed():
            raise StreamtrackError(f"{job.volume.name} changed while it was read; run again")
        self.remember()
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
        """Follow each object by itself, and again if it then covers the marks of others."""
        pool = pool.fitted(working_bytes(source.shape) + source.decoding_bytes)
        requests = dict(self.seeds.requests)
        objects = self._followed(requests, source, pool, "following")
        marks = [(BACKGROUND, patch) for patch in self.seeds.background]
        marks += [(value, patch) for value, request in requests.items() for patch in request.paint]
        nearby = BoxIndex((patch.box, number) for number, (_, patch) in enumerate(marks))
        changed = requests
        for _ in range(MOST_RETRIES):
            retries = {}
            for value in changed:
                mask = objects[value].mask
                near = sorted({number for patch in mask.blocks.values() for number in nearby.meeting(patch.box)})
                excluded = requests[value].excluded
                others = [marks[number][1] for number in near if marks[number][0] != value]
                if covered := [patch for patch in others if patch not in excluded and mask.covers_some_of(patch)]:
                    retries[value] = requests[value]._replace(excluded=(*excluded, *covered))
            objects |= self._followed(retries, source, pool, "separating")
            requests |= retries
            changed = retries
        claimants = [
            Claimant(value, found.mask, found.mask.size, requests[value].paint, found.outlined)
            for value, found in objects.items()
        ]
        has_walls = self.job.settings.feature != "step"
        regions = Regions.parted(claimants, self.seeds.background, source.shape, self.seeds.dtype, has_walls)
        return regions, self._provenance(regions, objects)

    def _followed(self, requests: dict[int, Request], source: Source, pool: Pool, stage: str) -> dict[int, Followed]:
        """The object of each request. Only those that have not been followed before are followed."""
        identity = {name: value for name, value in self.job.identity.items() if name not in MARKING_OPTIONS}
        context = repr((identity, build_id()))
        keys = {
            value: hashlib.sha256(f"{context}{request}".encode()).hexdigest() for value, request in requests.items()
        }
        found = {key: known for key in keys.values() if (known := self.earlier.get(key) or MEMO.get(key))}
        lacking = {keys[value]: request for value, request in requests.items() if keys[value] not in found}
        if requests:
            # Objects that are known are steps of the progress too, so that every call reports and can be cancelled.
            task = partial(_follow_if_any, source, self.job.settings)
            followed = pool.gather(task, [*lacking.values(), *[None] * (len(requests) - len(lacking))], stage)
            found |= zip(lacking, filter(None, followed), strict=True)
        self.used.update(found)
        return {value: found[key] for value, key in keys.items()}

    def remember(self) -> None:
        """Keep this job's objects for later calls. The input must not have changed while they were followed."""
        volume = self.job.volume
        if volume.in_memory or volume.locations:  # any other is only sampled, so an edit might pass unnoticed
            MEMO.update(self.used)

    def _provenance(self, regions: Regions, objects: dict[int, Followed]) -> Provenance:
        options = self.job.options
        first_slice = options.orientation.swept(self.job.volume.crop)[0].start
        records = []
        for value, box in regions.boxes().items():
            verdict = objects[value].verdict
            record = FollowedRegion(
                value=value,
                box=[[part.start, part.stop] for part in options.orientation.zyx(box)],
                painted=sorted({patch.z for patch in self.seeds.requests[value].paint}),
                contrast=objects[value].contrast,
                ended=verdict.ended,
                confidence=verdict.confidence,
                doubtful=verdict.is_doubtful,
                paint_next=None if verdict.paint_next is None else first_slice + verdict.paint_next,
            )
            records.append(record)
        if doubtful := [str(record["value"]) for record in records if record["doubtful"]]:
            listed = textwrap.shorten(", ".join(doubtful), 60, placeholder=" and more")
            logger.warning("doubtful objects: %s; check them, and paint the slice that each names (paint_next)", listed)
        given = options.settings
        settings = {
            "spacing": self.job.volume.geometry.spacing,
            "feature": given.feature,
            "sigma": given.sigma,
            "noise": given.noise,
        }
        return self.job.provenance("follow", settings=settings, regions=records)


class StoredFollowing(StoredJob):
    """`follow` with an output. An interrupted job starts afresh."""

    def __init__(self, following: Following, output: str | os.PathLike[str]) -> None:
        identity = {"seed": following.seeds.digest()}
        super().__init__(following.job, output, kind="follow", shown="region", identity=identity)
        self.following = following

    def run(self) -> Outcome:
        if self.job.options.overwrite and self.store.status() == "new":
            saved = self.store.attachments.load_record(MEMO_KEY)
            if saved and saved["build"] == build_id():
                self.following.earlier.update({key: Followed.from_json(each) for key, each in saved["objects"].items()})
        outcome = super().run()
        self.following.remember()
        return outcome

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
        objects = {key: followed.to_json() for key, followed in self.following.used.items()}
        store.attachments.save_record(MEMO_KEY, {"build": build_id(), "objects": objects})
        return self.provenance


def _drawn(regions: Regions, name: str, orientation: Orientation, box: Box) -> np.ndarray:
    """A (z, y, x) box of a variable."""
    return VARIABLES[name](regions, orientation.swept(box)).transpose(orientation.inverse)


def _follow_if_any(source: Source, settings: Settings, request: Request | None) -> Followed | None:
    return request and follow_object(source, settings, request)


def _write_chunk(views: dict[str, SweptView], part: tuple[Box, Regions]) -> None:
    box, regions = part
    for name, view in views.items():
        if (values := VARIABLES[name](regions, box)).any():
            view.write(box, values)
