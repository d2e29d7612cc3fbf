"""What tells one build of streamtrack from another, so that two never share a job."""

import hashlib
from functools import cache
from pathlib import Path

import streamtrack
from streamtrack.errors import StreamtrackError


def build_id() -> str:
    """The version and a digest of the source, as two clones of one version may differ."""
    return f"{streamtrack.__version__}+{_source_digest()}"


def check_same_build(client_build: str, worker_build: str) -> None:
    if worker_build != client_build:
        raise StreamtrackError(
            f"a worker has streamtrack {worker_build}, and the client has {client_build}; "
            "install the same version on every machine, and restart the workers"
        )


@cache
def _source_digest() -> str:
    package = Path(streamtrack.__file__).parent
    digest = hashlib.sha256()
    for file in sorted(package.rglob("[!.]*.py"), key=Path.as_posix):
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:8]
