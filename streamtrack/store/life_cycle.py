"""A result store's life: claimed by one run at a time, filled, and only then given the metadata that opens it."""

import errno
import json
import logging
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import locket
import numpy as np
from numpy.typing import DTypeLike

from streamtrack.core.boxes import whole
from streamtrack.core.build import build_id
from streamtrack.core.locations import Location
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.store.arrays import VECTOR_DIMS, StoredArray
from streamtrack.store.folder import Folder
from streamtrack.store.inventory import Inventory
from streamtrack.store.metadata import describe_group, describe_store, read_attributes, read_manifest
from streamtrack.store.names import ATTACHMENTS, CHECKSUMS, LEASE, LOCK, METADATA, OWN, RECORDS, SCRATCH
from streamtrack.store.pyramid import Level

logger = logging.getLogger(__name__)

Status = Literal["new", "unfinished", "finished"]

#: What `flock` answers on file systems that have no locks, such as Lustre and NFS mounted without them.
NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}
REPLACE_ADVICE = "choose another output, or replace it with --overwrite (overwrite=True)"


class OtherJobError(InputError):
    """The store holds a result of other settings or of another input."""


class ResultStore:
    """The store of one job.

    Parameters
    ----------
    output
        A path or URL.
    job
        JSON that says what is computed from what. A store is resumed only by an equal job.
    overwrite
        Whether to discard the result that the store holds.
    inputs
        The locations that the job reads, which must not lie in the store.
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        job: Mapping[str, Any],
        overwrite: bool = False,
        inputs: Iterable[Location] = (),
    ) -> None:
        self.root = Folder.at(output)
        self.arrays: dict[str, StoredArray] = {}
        self._manifest: dict[str, Any] = {"job": json.loads(json.dumps(job)), "build": build_id(), "names": []}
        self._overwrite = overwrite
        # Remote file systems would read these as a pattern, and delete whatever it matches.
        if not self.root.is_local and re.search(r"[*?\[]", os.fspath(output)):
            raise InputError(f"the URL of {self.root.name} has *, ? or [ in it; choose an output without them")
        for location in inputs:
            if self.root.contains(location):
                raise InputError(f"the output {self.root.name} holds the input {location.name}; choose another output")

    @property
    def records(self) -> Folder:
        """For what a resumed run, or the repair of a damaged result, needs to know."""
        return self.root / RECORDS

    @property
    def attachments(self) -> Folder:
        """For saved files that belong to the result but are no arrays."""
        return self.root / ATTACHMENTS

    @property
    def scratch(self) -> Folder:
        """For what is deleted when the job ends."""
        return self.root / SCRATCH

    def status(self) -> Status:
        """How far this job has come. Writes nothing, and raises if the job may not use the store."""
        entries = set(self.root.entries())
        manifest = read_manifest(self.root)
        if manifest is None:
            # A run that was killed in its first moments leaves only its lock and its lease.
            own = {f"{OWN}/{name}" for name in (self.root / OWN).entries()}
            if (entries - {OWN}) or (own - {LOCK, LEASE}):
                raise InputError(f"{self.root.name} exists and is not a streamtrack result; choose another output")
            return "new"
        if self._overwrite:
            if foreign := sorted(entries - {OWN, METADATA, *manifest["names"]}):
                raise InputError(
                    f"{self.root.name} holds {', '.join(foreign)}, which streamtrack did not write; "
                    "move that away, or choose another output"
                )
            return "new"
        self._check_same_job(manifest)
        if "inventory" not in manifest:
            return "unfinished"
        if self._has_metadata(manifest) and Inventory(self.root, manifest["inventory"]).looks_unchanged():
            return "finished"
        self._check_unedited(manifest)
        return "unfinished"

    @contextmanager
    def claim(self) -> Iterator[Status]:
        """Become the only writer, and give the status at that moment. A finished store is left as it is.

        On a disk, a lock turns a second run away, and dies with its process. Everywhere, each write checks a lease,
        which stops the tasks of an earlier run: they can outlive their client, and not all storage has locks.
        """
        self.status()
        with self._locked():
            status = self.status()
            if status == "finished":
                yield status
                return
            unleased = self.root
            lease = f"{LEASE}/{uuid.uuid4().hex}"
            unleased.remove(LEASE)
            unleased.put(lease, b"")
            self.root = replace(unleased, lease=(unleased / lease).path)
            try:
                self._reopen(status)
                yield status
            finally:
                with suppress(StreamtrackError):
                    unleased.remove(lease)

    def declare(
        self,
        path: str,
        shape: Sequence[int],
        chunks: Sequence[int],
        dtype: DTypeLike,
        dims: Sequence[str] = ("z", "y", "x"),
        *,
        attributes: Mapping[str, Any] | None = None,
        sparse: bool = False,
        levels: Sequence[Level] = (),
    ) -> StoredArray:
        """Add a variable. Given its pyramid's `levels`, each write also fills the second, which saves a pass."""
        self._register(path.partition("/")[0])
        if tuple(dims) == VECTOR_DIMS:
            self._register("component")
        shape = tuple(map(int, shape))
        chunks = tuple(max(min(int(chunk), size), 1) for chunk, size in zip(chunks, shape, strict=True))
        array = StoredArray(
            self.root / path, shape, chunks, np.dtype(dtype), tuple(dims), dict(attributes or {}), sparse
        )
        if len(levels) > 1:
            level = levels[1]
            axes = list(zip(chunks, level.factors, shape, strict=True))
            if all((chunk % factor == 0) or (chunk == size) for chunk, factor, size in axes):
                halved = [-(-chunk // factor) for chunk, factor, _ in axes]
                coarser = self.declare(level.path(path), level.shape, halved, dtype, dims, sparse=sparse)
                array = replace(array, coarser=(coarser, level.factors))
        self.arrays[path] = array
        return array

    def write_vector(
        self, path: str, values: np.ndarray, dim: str, attributes: Mapping[str, Any] | None = None
    ) -> None:
        """Add a small 1D array, in one chunk."""
        array = self.declare(path, values.shape, values.shape, values.dtype, [dim], attributes=attributes)
        array.write(whole(values.shape), values)

    def seal(self, attributes: Mapping[str, Any], inventory: Mapping[str, Sequence[int]]) -> None:
        """Write the metadata. The root's comes last, and is what makes the store finished."""
        self._manifest["inventory"] = inventory
        self._manifest["arrays"] = {path: array.description() for path, array in self.arrays.items()}
        self.root.remove(SCRATCH)
        self._write_manifest()
        for key, content in describe_store(self.arrays, attributes).items():
            self.root.put(key, content)

    def discard(self, *, scratch: bool = False) -> None:
        """Delete the records and all that they describe, to start afresh."""
        self.root.check_lease()
        doomed = [RECORDS, ATTACHMENTS, *self._manifest["names"], CHECKSUMS]
        for key in [SCRATCH, *doomed] if scratch else doomed:
            self.root.remove(key)
        self._manifest["names"] = []
        self._manifest.pop("inventory", None)
        self._manifest.pop("arrays", None)
        self._write_manifest()

    def _reopen(self, status: Status) -> None:
        earlier = read_manifest(self.root) or {}
        self._manifest["names"] = earlier.get("names", [])
        self.root.remove(METADATA)
        if status == "new" or earlier.get("build") != self._manifest["build"]:
            # The old manifest is replaced last, so that a kill leaves no data under another job's name.
            self.discard(scratch=True)
        else:
            # A repair keeps the inventory, so that edits are still noticed if it is interrupted.
            self._manifest = earlier

    def _check_same_job(self, manifest: Mapping[str, Any]) -> None:
        ours = self._manifest["job"]
        theirs = manifest["job"]
        if changed := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            is_same_build = manifest.get("build") == self._manifest["build"]
            maker = "" if is_same_build else ", made by another version of streamtrack"
            raise OtherJobError(
                f"{self.root.name} holds a result of a job that differs in {', '.join(changed)}{maker}; "
                f"{REPLACE_ADVICE}"
            )

    def _has_metadata(self, manifest: Mapping[str, Any]) -> bool:
        nodes = [self.root, *(self.root / path for path in manifest["arrays"])]
        return all(read_attributes(node) is not None for node in nodes)

    def _check_unedited(self, manifest: Mapping[str, Any]) -> None:
        """Refuse to repair a store if that might undo what its user did to it."""
        problems = Inventory(self.root, manifest["inventory"]).problems(read_all=False)
        edits = [problem.text for problem in problems if not problem.repairable]
        if (read_attributes(self.root) or {}).keys() - {"streamtrack", "ome"}:
            edits.append("its attributes were changed by another program")
        for path, description in manifest["arrays"].items():
            if read_attributes(self.root / path) not in (None, description["attributes"]):
                edits.append(f"the attributes of {path} were changed by another program")
        if edits:
            raise InputError(f"in {self.root.name}, {edits[0]}, and a rerun might undo edits; {REPLACE_ADVICE}")

    def _register(self, name: str) -> None:
        if name not in self._manifest["names"]:
            if name in self.root.entries():
                raise InputError(f"{self.root.name} holds {name}, which streamtrack did not write; move it away")
            self._manifest["names"].append(name)
            self._write_manifest()

    def _write_manifest(self) -> None:
        self.root.put(f"{OWN}/{METADATA}", describe_group(self._manifest))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.root.is_local:
                lock = Path(self.root.path, LOCK)
                try:
                    lock.parent.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(locket.lock_file(str(lock), timeout=0))
                except locket.LockError:
                    raise StreamtrackError(f"another run is writing {self.root.name}; wait for it to end") from None
                except OSError as error:
                    if error.errno not in NO_LOCKS:
                        raise StreamtrackError(f"cannot write {self.root.name}: {error.strerror}") from error
                    logger.info("%s cannot be locked, so a later run on it would take over", self.root.name)
            yield
