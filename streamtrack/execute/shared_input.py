"""The check that a worker reads the client's input. One that cannot see a zarr array would read its fill value."""

import socket
import uuid
from collections.abc import Callable

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.core.build import build_id, check_same_build
from streamtrack.errors import StreamtrackError
from streamtrack.io.volume import Volume

#: The jobs whose input this process is known to see. Each task brings its own copy of the reader.
_checked: set[str] = set()


class SharedInput:
    """Reads boxes of a volume. Before its first read in any other process, it compares the fingerprint there."""

    def __init__(self, read: Callable[[Box], np.ndarray], volume: Volume, fingerprint: str) -> None:
        self._read = read
        self._volume = volume
        self._fingerprint = fingerprint
        self._build = build_id()
        self._job = uuid.uuid4().hex
        _checked.add(self._job)

    def __call__(self, box: Box) -> np.ndarray:
        if self._job not in _checked:
            self._check()
            _checked.add(self._job)
        return self._read(box)

    def __dask_tokenize__(self) -> object:
        return self._fingerprint, self._build

    def _check(self) -> None:
        check_same_build(self._build, build_id())
        if self._volume.fingerprint() != self._fingerprint:
            raise StreamtrackError(
                f"a worker on {socket.gethostname()} cannot see {self._volume.name}, or sees other data there than the "
                "job began with; put the input on storage that all machines share, under one absolute path or URL"
            )
