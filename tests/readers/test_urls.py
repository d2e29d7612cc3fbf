"""Inputs on an S3 server and a web server, both on loopback."""

import pickle
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import formats
import fsspec
import pytest
from numpy.testing import assert_array_equal

from streamtrack.core.boxes import whole
from streamtrack.errors import InputError


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def site(tmp_path):
    """The address of a server that sends whole files only."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_every_format_on_s3(tmp_path, stack, bucket, opened, refusal):
    fs = fsspec.filesystem("s3")
    for name in formats.FORMATS:
        path = formats.write(name, tmp_path, stack[:3])
        url = f"{bucket}/{path.name}"
        fs.put(str(path), url, recursive=path.is_dir())
        volume = pickle.loads(pickle.dumps(opened(url, crop="1:,5:,:30")))
        assert volume.name == url and volume.geometry == opened(path, crop="1:,5:,:30").geometry
        assert_array_equal(volume.read(whole(volume.shape)), stack[1:3, 5:, :30], err_msg=name)
        assert volume.fingerprint() == opened(url, crop="1:,5:,:30").fingerprint()
    assert opened(f"{bucket}/png/s[12].png").shape == (2, 34, 45)
    assert "does not exist" in refusal(f"{bucket}/absent.zarr")
    before = opened(f"{bucket}/in.zarr").fingerprint()
    fs.pipe(f"{bucket}/in.zarr/0/c/0/0/0", b"damaged")
    volume = opened(f"{bucket}/in.zarr")
    assert volume.fingerprint() != before
    with pytest.raises(InputError, match=f"chunk c/0/0/0 of {bucket}/in.zarr/0"):
        volume.read(whole(volume.shape))


def test_a_signed_url_is_read_and_not_shown(tmp_path, stack, bucket, opened, read):
    fs = fsspec.filesystem("s3")
    for name in ("tiff-zlib", "nifti-gzip", "hdf5"):
        path = formats.write(name, tmp_path, stack)
        fs.put(str(path), f"{bucket}/{path.name}")
        url = fs.sign(f"{bucket}/{path.name}")
        assert_array_equal(read(url), stack)
        assert opened(url).name == url.partition("?")[0]


def test_zarr_on_a_web_server(tmp_path, stack, site, read):
    formats.write("zarr", tmp_path, stack)
    assert_array_equal(read(f"http://{site}/in.zarr"), stack)


def test_a_server_that_ignores_ranges_is_refused(tmp_path, stack, site, read):
    formats.write("mrc", tmp_path, stack)
    with pytest.raises(InputError, match="download it first"):
        read(f"http://{site}/in.mrc")


@pytest.mark.parametrize(
    "url", ["http://me:{}@{}/bad.tif", "http://{1}/absent.nii?key={0}", "s3://me:{}/x@stacks/in.zarr"]
)
def test_errors_hold_no_credentials(tmp_path, site, bucket, opened, url):
    (tmp_path / "bad.tif").write_bytes(b"not a TIFF")
    password = "hunter2"
    with pytest.raises(InputError) as caught:
        opened(url.format(password, site))
    assert password not in "".join(traceback.format_exception(caught.value))
