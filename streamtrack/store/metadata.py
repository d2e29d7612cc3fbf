"""A store's `zarr.json` files. zarr makes them in memory, so that they can be copied out after all the chunks."""

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from streamtrack.store.arrays import VECTOR_DIMS, StoredArray
from streamtrack.store.folder import Folder
from streamtrack.store.names import METADATA, OWN


def describe_store(arrays: Mapping[str, StoredArray], attributes: Mapping[str, Any]) -> dict[str, bytes]:
    """The files, by key, that make these arrays a consolidated zarr 3 group. The root's metadata is the last."""
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    files: dict[str, Any] = {}
    root = zarr.create_group(files, attributes=dict(attributes), zarr_format=3)
    for path, array in arrays.items():
        blosc = array.compressor
        shuffle: Any = "bitshuffle" if blosc.shuffle == blosc.BITSHUFFLE else "noshuffle"
        root.create_array(
            path,
            shape=array.shape,
            chunks=array.chunks,
            dtype=array.dtype,
            fill_value=0,
            filters=None,
            compressors=[
                BloscCodec(cname=blosc.cname, clevel=blosc.clevel, shuffle=shuffle, typesize=1),
                Crc32cCodec(),
            ],
            dimension_names=array.dims,
            attributes=array.attributes,
        )
    if any(array.dims == VECTOR_DIMS for array in arrays.values()):
        component = root.create_array("component", shape=(3,), dtype=str, dimension_names=["component"])
        component[:] = ["z", "y", "x"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")  # it is not yet part of the specification
        zarr.consolidate_metadata(files)
    keys = sorted(files, key=lambda key: key == METADATA)
    return {key: files[key].to_bytes() for key in keys}


def describe_group(attributes: Mapping[str, Any]) -> bytes:
    """The metadata of a group that has only attributes."""
    import zarr

    files: dict[str, Any] = {}
    zarr.create_group(files, attributes=dict(attributes), zarr_format=3)
    return files[METADATA].to_bytes()


def read_attributes(folder: Folder) -> dict[str, Any] | None:
    """The attributes of a zarr 3 group or array, or None if the folder is neither."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(folder.get(METADATA) or b"")).get("attributes", {})
    return None


def read_manifest(root: Folder) -> dict[str, Any] | None:
    return read_attributes(root / OWN) or None
