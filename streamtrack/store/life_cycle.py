"""A result store's life: claimed by one run at a time, filled, and only then given the metadata that opens it.

Beside the variables lies a group of streamtrack's own. Its attributes name the job and all that the job wrote.
"""

import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import locket
import numpy as np
from numpy.typing import DTypeLike

from streamtrack.errors import InputError, StreamtrackError
from streamtrack.store.arrays import StoredArray
from streamtrack.store.folder import Folder
from streamtrack.store.inventory import damage_in, take_inventory
from streamtrack.store.pyramid import Level

FORMAT_VERSION = 1
METADATA = "zarr.json"
OWN = "_streamtrack"
LOCK, LEASE, RECORDS, ATTACHMENTS, SCRATCH = "lock", "lease", "records", "attachments", "scratch"

Status = Literal["new", "unfinished", "finished"]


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
        Paths and URLs that the job reads, which must not lie in the store.
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        job: Mapping[str, Any],
        overwrite: bool = False,
        inputs: Sequence[str] = (),
    ) -> None:
        self.root = Folder.at(output)
        self.arrays: dict[str, StoredArray] = {}
        self._manifest = {"job": json.loads(json.dumps(job)), "names": []}
        self._overwrite = overwrite
        # Remote file systems would read these as a pattern, and delete whatever it matches.
        if not self.root.local and re.search(r"[*?\[]", os.fspath(output)):
            raise InputError(f"the URL of {self.root.name} has *, ? or [ in it; choose an output without them")
        for name in (Folder.at(location).name for location in inputs):
            if f"{name}/".startswith(f"{self.root.name}/"):
                raise InputError(f"the output {self.root.name} holds the input {name}; choose another output")

    @property
    def records(self) -> Folder:
        """For what a resumed run, or the repair of a damaged result, needs to know."""
        return self.root / OWN / RECORDS

    @property
    def attachments(self) -> Folder:
        """For saved files that belong to the result but are no arrays."""
        return self.root / OWN / ATTACHMENTS

    @property
    def scratch(self) -> Folder:
        """For what is deleted when the job ends."""
        return self.root / OWN / SCRATCH

    def status(self) -> Status:
        """How far this job has come. Writes nothing, and raises if the job may not use the store."""
        entries, manifest = set(self.root.entries()), read_manifest(self.root)
        if manifest is None:
            # A run killed in its first moments leaves only these.
            if entries - {OWN} or set((self.root / OWN).entries()) - {LOCK, LEASE}:
                raise InputError(f"{self.root.name} exists and is not a streamtrack result; choose another output")
            return "new"
        if self._overwrite:
            if foreign := sorted(entries - {OWN, METADATA, *manifest["names"]}):
                raise InputError(
                    f"{self.root.name} holds {', '.join(foreign)}, which streamtrack did not write; "
                    "move that away, or choose another output"
                )
            return "new"
        job = self._manifest["job"]
        if changed := [key for key in job | manifest["job"] if job.get(key) != manifest["job"].get(key)]:
            raise OtherJobError(
                f"{self.root.name} holds a result of a job that differs in {', '.join(changed)}; "
                "choose another output, or replace it with --overwrite (overwrite=True)"
            )
        finished = "inventory" in manifest and read_node(self.root) and self._is_whole(manifest["inventory"])
        return "finished" if finished else "unfinished"

    @contextmanager
    def claim(self) -> Iterator[Status]:
        """Become the only writer, and give the status at that moment. A finished store is left as it is.

        On a disk, a lock turns a second run away, and dies with its process. Everywhere, each write checks a lease,
        which stops the tasks of an earlier run: they can outlive their client, and object stores have no locks.
        """
        self.status()
        with self._locked():
            status, own = self.status(), self.root / OWN
            if status == "finished":
                yield status
                return
            lease = f"{LEASE}/{uuid.uuid4().hex}"
            own.remove(LEASE)
            own.put(lease, b"")
            self.root = replace(self.root, lease=f"{own.path}/{lease}")
            try:
                self._reopen(discard=status == "new")
                yield status
            finally:
                with suppress(StreamtrackError):
                    own.remove(lease)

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
        shape = tuple(map(int, shape))
        chunks = tuple(max(min(int(chunk), size), 1) for chunk, size in zip(chunks, shape, strict=True))
        array = StoredArray(
            self.root / path, shape, chunks, np.dtype(dtype), tuple(dims), dict(attributes or {}), sparse
        )
        for level in levels[1:2]:
            axes = list(zip(chunks, level.factors, shape, strict=True))
            if all(chunk % factor == 0 or chunk == size for chunk, factor, size in axes):
                halved = [-(-chunk // factor) for chunk, factor, _ in axes]
                coarser = self.declare(level.path(path), level.shape, halved, dtype, dims, sparse=sparse)
                array = replace(array, coarser=(coarser, level.factors))
        self.arrays[path] = array
        return array

    def seal(self, attributes: Mapping[str, Any], inventory: Mapping[str, Sequence[int]]) -> None:
        """Write the metadata. The root's comes last, and is what makes the store finished."""
        nodes = {str(group): group_metadata({}) for path in self.arrays for group in Path(path).parents[:-1]}
        nodes |= {path: array.metadata() for path, array in self.arrays.items()}
        self._write_manifest(
            inventory=inventory, arrays={path: array.description() for path, array in self.arrays.items()}
        )
        (self.root / OWN).remove(SCRATCH)
        for path, node in nodes.items():
            self.root.put(f"{path}/{METADATA}", json.dumps(node).encode())
        # zarr finds a group's members only if they are listed together.
        consolidated = {"kind": "inline", "must_understand": False, "metadata": dict(sorted(nodes.items()))}
        root = group_metadata(attributes) | {"consolidated_metadata": consolidated}
        self.root.put(METADATA, json.dumps(root, indent=1).encode())

    def discard(self) -> None:
        """Delete the records and all that they describe, to start afresh."""
        for key in (f"{OWN}/{RECORDS}", f"{OWN}/{ATTACHMENTS}", *self._manifest["names"]):
            self.root.remove(key)

    def _reopen(self, discard: bool) -> None:
        self._manifest["names"] = (read_manifest(self.root) or self._manifest)["names"]
        self.root.remove(METADATA)
        # The old manifest is replaced last, so that a kill leaves no data under another job's name.
        if discard:
            self.discard()
            (self.root / OWN).remove(SCRATCH)
            self._manifest["names"] = []
        self._write_manifest()

    def _is_whole(self, inventory: Mapping[str, Sequence[int]]) -> bool:
        """Whether nothing was lost. Damage may be repaired, but a user's edits must not be."""
        changed = [row for row, listed in inventory.items() if take_inventory(self.root, row) != listed]
        for row in changed:
            if not damage_in(self.root, row, inventory[row]):
                raise InputError(
                    f"{self.root.name}/{row} was changed by another program; "
                    "choose another output, or replace it with --overwrite (overwrite=True)"
                )
        return not changed

    def _register(self, name: str) -> None:
        if name not in self._manifest["names"]:
            if name in self.root.entries():
                raise InputError(f"{self.root.name} holds {name}, which streamtrack did not write; move it away")
            self._manifest["names"].append(name)
            self._write_manifest()

    def _write_manifest(self, **more: Any) -> None:
        self.root.put(f"{OWN}/{METADATA}", json.dumps(group_metadata(self._manifest | more)).encode())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.root.local:
                lock = Path(self.root.path, OWN, LOCK)
                try:
                    lock.parent.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(locket.lock_file(str(lock), timeout=0))
                except locket.LockError:
                    raise StreamtrackError(f"another run is writing {self.root.name}; wait for it to end") from None
                except OSError as error:
                    raise StreamtrackError(f"cannot write {self.root.name}: {error.strerror}") from error
            yield


def group_metadata(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": dict(attributes)}


def read_node(folder: Folder) -> dict[str, Any]:
    """The metadata of a zarr 3 group or array, which is empty if the folder is neither."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(folder.get(METADATA) or b""))
    return {}


def read_attributes(folder: Folder) -> dict[str, Any]:
    return read_node(folder).get("attributes", {})


def read_manifest(root: Folder) -> dict[str, Any] | None:
    return read_attributes(root / OWN) or None
