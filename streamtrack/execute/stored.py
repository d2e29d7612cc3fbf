"""What every job with an output does: claim the store, make the input readable, fill what is lacking, and seal it."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from streamtrack.core.locations import Location
from streamtrack.errors import StreamtrackError
from streamtrack.execute.finish import finish
from streamtrack.execute.job import Job
from streamtrack.execute.pool import Pool
from streamtrack.execute.source import Source
from streamtrack.execute.staging import STAGING_BYTES, loaded_if_small, must_stage, stage
from streamtrack.store.folder import Folder
from streamtrack.store.life_cycle import ResultStore, Status
from streamtrack.store.provenance import Provenance
from streamtrack.store.results import Result

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """A stored job that has ended, and how its store was found: if "unfinished", it was resumed."""

    status: Status
    result: Result


class StoredJob(ABC):
    """One attempt at a job. A kind of job supplies `prepare` and `fill`.

    Parameters
    ----------
    kind
        The name of the public function, such as "track".
    shown
        The variable that viewers open, which gets a pyramid.
    identity
        JSON of whatever decides the result beside the job's input and options.
    reads
        Locations that are read beside the job's own.
    """

    def __init__(
        self,
        job: Job,
        output: str | os.PathLike[str],
        *,
        kind: str,
        shown: str,
        identity: dict[str, Any] | None = None,
        reads: Iterable[Location] = (),
    ) -> None:
        self.job = job
        self.shown = shown
        described = {"kind": kind, **job.identity, **(identity or {})}
        self.store = ResultStore(output, described, job.options.overwrite, [*job.locations, *reads])

    @abstractmethod
    def prepare(self, source: Source, pool: Pool) -> None:
        """Do whatever can refuse the job, such as calibrating and planning. It must not write.

        Unless the input has to be staged, this comes before the claim, which may discard an earlier result.
        """

    @abstractmethod
    def fill(self, source: Source, pool: Pool) -> Provenance:
        """Declare the variables in `self.store`, and write what they lack. `source` gives any box cheaply."""

    def run(self) -> Outcome:
        """Bring the store to its end, from wherever an earlier attempt stopped."""
        status = self.store.status()
        logger.info("%s is %s", self.store.root.name, status)
        if status != "finished":
            with self.job.pool() as pool:
                status = self._attempt(pool)
        return Outcome(status, Result.open(self.store.root))

    @property
    def staging_folder(self) -> Folder:
        return self.store.scratch / "input"

    def _attempt(self, pool: Pool) -> Status:
        source, pool = loaded_if_small(self.job.source, pool)
        is_staged = must_stage(source, pool)
        if is_staged:
            pool.fitted(source.reading_bytes(STAGING_BYTES))
        else:
            self.prepare(source, pool)
        with self.store.claim() as status:
            if status == "finished":  # by another run, meanwhile
                return status
            if is_staged:
                source = stage(source, self.staging_folder, pool)
                self.prepare(source, pool)
            provenance = self.fill(source, pool)
            self._discard_if_input_changed()
            finish(self.store, pool, provenance, self.shown)
        return status

    def _discard_if_input_changed(self) -> None:
        """What was written may then mix two states of the input, and must not be resumed even if the first returns."""
        if self.job.input_has_changed():
            self.store.discard(scratch=True)
            raise StreamtrackError(f"{self.job.volume.name} changed while it was read; run again with --overwrite")
