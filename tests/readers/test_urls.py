"""Inputs on an S3 server and a web server, both on loopback."""

import itertools
import pickle
import re
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import formats
import fsspec
import pytest
import zarr
from numpy.testing import assert_array_equal

from streamtrack.core import web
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


class FlakyHandler(QuietHandler):
    """Sends ranges and no listings. Each request fails in the next of the server's `faults`, while there are any."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        fault = next(self.server.faults, None)
        file = Path(self.translate_path(self.path))
        if isinstance(fault, int) or not file.is_file():
            return self.send_error(fault if isinstance(fault, int) else 404)
        data = file.read_bytes()
        if wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or ""):
            data = data[int(wanted[1]) : int(wanted[2]) + 1] if wanted[1] else data[-int(wanted[2]) :]
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Length", len(data))
        self.send_header("Last-Modified", self.date_time_string(file.stat().st_mtime))
        self.end_headers()
        return self.wfile.write(data[: len(data) // 2 if fault else None] if self.command == "GET" else b"")

    do_HEAD = do_GET


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(web, "RETRY_DELAYS", [0] * 6)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(FlakyHandler, directory=tmp_path)) as started:
        started.faults, started.requests, started.url = iter(()), [], f"http://127.0.0.1:{started.server_port}"
        threading.Thread(target=started.serve_forever, args=(0.01,)).start()
        yield started
        started.shutdown()


@pytest.mark.parametrize("name", ["zarr", "tiff-zlib", "hdf5", "nifti-gzip"])
def test_passing_errors_change_nothing(tmp_path, stack, server, opened, read, name):
    url = f"{server.url}/{formats.write(name, tmp_path, stack).name}"
    before = opened(url).fingerprint()
    server.faults = itertools.cycle([503, None, "cut", None, 429, None, None])
    assert_array_equal(read(url), stack)
    assert opened(url).fingerprint() == before


@pytest.mark.parametrize("status", [403, 503])
def test_lasting_errors_are_neither_absence_nor_change(tmp_path, stack, server, opened, refusal, status):
    formats.write("zarr", tmp_path, stack)
    volume = opened(f"{server.url}/in.zarr")
    server.faults = itertools.repeat(status)
    assert str(status) in refusal(f"{server.url}/in.zarr")
    for use in (volume.fingerprint, partial(volume.read, whole(stack.shape))):
        with pytest.raises(InputError, match=f"status {status}"):
            use()


def test_a_login_and_a_query_go_with_each_request_for_a_shard(tmp_path, stack, server, read):
    zarr.create_array(tmp_path / "in.zarr", data=stack, chunks=(4, 8, 8), shards=(8, 32, 32))
    assert_array_equal(read(server.url.replace("//", "//me:p%40ss@") + "/in.zarr?key=1", crop="2:,9:,:"), stack[2:, 9:])
    assert {(path.partition("?")[2], login) for path, login in server.requests} == {("key=1", "Basic bWU6cEBzcw==")}


@pytest.mark.parametrize(
    ("root", "path"), [({"bioformats2raw.layout": 3}, "0"), ({"plate": {"wells": [{"path": "A/1"}]}}, "A/1/0")]
)
def test_ome_zarr_needs_no_listing(tmp_path, stack, server, read, root, path):
    group = zarr.create_group(tmp_path / "in.zarr", attributes={"ome": root})
    group.create_group("A/1", attributes={"ome": {"well": {"images": [{"path": "0"}]}}})
    formats.write_zarr(tmp_path / "in.zarr" / path, stack)
    assert_array_equal(read(f"{server.url}/in.zarr"), stack)


def test_an_edit_on_s3_is_noticed_by_a_volume_that_is_open(tmp_path, stack, bucket, opened, read):
    fs = fsspec.filesystem("s3")
    for name in ("zarr", "tiff-slices"):
        path = formats.write(name, tmp_path, stack)
        fs.put(str(path), f"{bucket}/{path.name}", recursive=True)
    array = zarr.open(f"{bucket}/in.zarr/0")
    assert_array_equal(read(array), stack)
    volumes = [opened(array), opened(f"{bucket}/tiff")]
    before = [volume.fingerprint() for volume in volumes]
    array[3, 4, 5] = 1
    fs.copy(f"{bucket}/tiff/s1.tif", f"{bucket}/tiff/s2.tif")
    assert not {volume.fingerprint() for volume in volumes} & set(before)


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
