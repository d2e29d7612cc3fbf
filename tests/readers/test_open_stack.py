"""`open_stack` gives what the file holds, where the file puts it."""

import numpy as np
import tifffile

import streamtrack


def test_every_time_and_channel_is_read_with_its_coordinates(tmp_path):
    voxels = np.random.default_rng(0).integers(0, 999, (3, 2, 5, 20, 1500), np.uint16)
    metadata = {"axes": "TCZYX", "Channel": {"Name": ["DAPI", "GFP"]}}
    metadata |= {"PhysicalSizeZ": 2.0, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.25}
    tifffile.imwrite(tmp_path / "cells.ome.tif", voxels, metadata=metadata)
    stack = streamtrack.open_stack(tmp_path / "cells.ome.tif")
    np.testing.assert_array_equal(stack, voxels)
    row = stack.isel(time=2).sel(channel="GFP", z=6, y=1.5)
    np.testing.assert_array_equal(row[1000:1100:3], voxels[2, 1, 3, 3, 1000:1100:3])
    assert stack.attrs == {"spacing": (2, 0.5, 0.25), "unit": "micrometer", "assumed": ""}
