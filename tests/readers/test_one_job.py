"""One job from a file to each kind of export. CI also runs it on the lowest and the newest allowed libraries."""

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
import trimesh
from outputs.stacks import noisy_ball

import streamtrack


def test_a_ball_from_file_to_exports(tmp_path, cluster):
    tifffile.imwrite(tmp_path / "in.tif", noisy_ball())
    options = {"spacing": (2, 2, 2), "unit": "um", "fields": ["surface"]}
    result = streamtrack.track(tmp_path / "in.tif", tmp_path / "out.zarr", **options)
    for name in ("a.nii.gz", "a.ome.tif", "a.parquet", "a.ply"):
        streamtrack.export_result(result, tmp_path / name, largest=1)
    volume = 4 / 3 * np.pi * 18**3
    assert pd.read_parquet(tmp_path / "a.parquet").volume.item() == pytest.approx(volume, rel=0.08)
    assert trimesh.load(tmp_path / "a.ply").volume == pytest.approx(volume, rel=0.08)
    image = nibabel.load(tmp_path / "a.nii.gz")
    assert image.header.get_xyzt_units()[0] == "micron"
    np.testing.assert_array_equal(np.asarray(image.dataobj).T, tifffile.imread(tmp_path / "a.ome.tif"))
    shared = streamtrack.track(tmp_path / "in.tif", tmp_path / "cluster.zarr", scheduler=cluster.scheduler_address)
    assert shared.contour.any()
