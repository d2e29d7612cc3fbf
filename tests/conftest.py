"""Fixtures that any test may use: a noisy stack, the command line, a process cluster and an S3 server."""

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from scipy import ndimage

from streamtrack.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def pores():
    """Makes a 16-bit stack of pores, with steps of 5 in noise of 3."""

    def make(shape, seed=0):
        rng = np.random.default_rng(seed)
        inside = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), 5) > 0
        return rng.normal(2000 + 500 * inside, 300).astype(np.uint16)

    return make


@pytest.fixture
def command(capsys):
    """Runs the command line in this process, and gives its status, stdout and stderr."""

    def run(*words):
        capsys.readouterr()
        return main([str(word) for word in words]), *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback. No client is active unless a test makes one."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", memory_limit="2GB"
    ) as started:
        yield started


@pytest.fixture
def bucket(monkeypatch):
    """The URL of an empty bucket on an S3 server on loopback."""
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    server = moto.ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    for name, value in {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    s3fs.S3FileSystem().mkdir("stacks")
    yield "s3://stacks"
    s3fs.S3FileSystem().rm("stacks", recursive=True)
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()
