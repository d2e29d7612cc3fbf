"""Paths and URLs are named without their credentials, whatever characters those hold."""

import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtrack.core.locations import Location, name_of, without_credentials
from streamtrack.errors import InputError

secrets = st.text("/@?#:&= '\"\\%é1", max_size=6).map(lambda text: "Q".join(["", *text, ""]))


@given(st.sampled_from(["http", "s3"]), secrets, secrets, st.sampled_from(["{0}@{1}", "{1}?k={2}", "{0}@{1}?k={2}"]))
def test_no_part_of_a_secret_is_shown(scheme, password, signature, layout):
    url = f"{scheme}://" + layout.format(f"me:{password}", "127.0.0.1:9/a.tif", signature)
    assert "Q" not in name_of(url)
    assert "Q" not in without_credentials(f"cannot read {url}, or {url!r}", url)
    try:
        location = Location.of(url)
    except InputError as error:
        assert "Q" not in str(error)
    else:
        assert location.name == location.path == "http://127.0.0.1:9/a.tif"


@pytest.mark.parametrize(
    "plain", ["s3://bucket/me@lab/a#1.tif", "http://127.0.0.1:80/a@2x.tif", "http://[::1]:80/a.tif", "what?.tif"]
)
def test_names_without_secrets_are_kept(plain):
    assert name_of(plain) == plain
    assert without_credentials(f"no {plain}; why? ask me@lab") == f"no {plain}; why? ask me@lab"


def test_urls_in_messages_chains_and_path_objects():
    assert without_credentials("at 'tcp://me:a b/c@host:1', or http://h/a?k=1.") == "at 'tcp://host:1', or http://h/a."
    assert name_of("zip://a.tif::https://me:pw@host/a.zip?k=1") == "zip://a.tif::https://host/a.zip"
    assert name_of(Path("https://me:pw@host/a.tif?k=1")) == "https://host/a.tif"


def test_containment_follows_links(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "link").symlink_to("store")
    (tmp_path / "loop").symlink_to("loop")
    store = Location.of(tmp_path / "store")
    assert store.contains(Location.of(f"file://{tmp_path}/link/array"))
    assert not store.contains(Location.of(tmp_path / "store2"))
    assert not store.contains(Location.of(tmp_path / "loop"))


def test_a_file_in_an_archive_has_its_own_name(tmp_path):
    zipfile.ZipFile(tmp_path / "a.zip", "w").close()
    assert Location.of(f"zip://scans/a.tif::{tmp_path}/a.zip").filename == "a.tif"
