"""Each pipeline that is shipped ends in the right figures."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from outputs.stacks import noisy_ball

from streamtrack.cli import main

SHIPPED = Path(__file__).parents[2] / "pipelines"


def ball_volume(radius):
    return 4 / 3 * np.pi * radius**3


def test_the_mri_pipeline_gives_each_tissues_volume(tmp_path):
    scans = {"sub-01/anat/sub-01_T1w": 8, "sub-02/ses-1/anat/sub-02_ses-1_T1w": 10, "sub-01/anat/sub-01_T2w": 5}
    for scan, radius in scans.items():
        (tmp_path / scan).parent.mkdir(parents=True, exist_ok=True)
        voxels = noisy_ball((40, 40, 48), 16) + noisy_ball((40, 40, 48), radius, seed=1)
        nibabel.Nifti1Image(voxels.T, np.diag([2, 2, 2, 1])).to_filename(tmp_path / f"{scan}.nii.gz")
    assert main(["run", shutil.copy(SHIPPED / "mri-archive.toml", tmp_path)]) == 0
    folder = tmp_path / "derivatives/streamtrack"
    table = pd.read_csv(folder / "volumes.csv")
    assert list(table.id) == [1, 2, 3] * 2
    assert list(table.volume[table.id == 3]) == pytest.approx([ball_volume(16), ball_volume(20)], rel=0.08)
    assert nibabel.load(folder / "sub-01/anat/sub-01_T1w_dseg.nii.gz").get_fdata()[24, 20, 20] == 3
    assert len(list(folder.rglob("*.html"))) == 3


def test_the_micro_ct_pipeline_gives_the_porosity(tmp_path):
    (recon := tmp_path / "scans/core-1/recon").mkdir(parents=True)
    in_circle = np.hypot(*np.indices((48, 48)) - 23.5) < 24
    for index, image in enumerate(3000 - noisy_ball((32, 48, 48), 12)):
        tifffile.imwrite(recon / f"slice{index}.tif", image * in_circle)
    assert main(["run", shutil.copy(SHIPPED / "micro-ct.toml", tmp_path)]) == 0
    pore = pd.read_csv(tmp_path / "porosity.csv").iloc[0]
    assert pore.volume_share == pytest.approx(ball_volume(12) / (32 * in_circle.sum()), abs=0.005)
    assert pore.unit == "micrometer"
    pieces = pd.read_csv(tmp_path / "porosity/core-1-pieces.csv")
    assert list(pieces.volume[pieces.phase == 1]) == pytest.approx([ball_volume(12 * 9.0)], rel=0.05)


def test_the_light_sheet_pipeline_counts_nuclei_on_a_cluster(tmp_path, cluster):
    frames = [np.concatenate([noisy_ball((24, 32, 24), 8, seed=seed) for seed in range(3)], axis=2) for _ in range(2)]
    frames[0][..., 48:] = noisy_ball((24, 32, 24), -1)
    marker = [np.full_like(frame, 7 + time) for time, frame in enumerate(frames)]
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    datasets = [{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 0.5, 0.5, 0.5]}]}]
    ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": datasets}]}
    group = zarr.create_group(tmp_path / "raw/embryo.ome.zarr", attributes={"ome": ome})
    group.create_array("0", data=np.stack([frames, marker], axis=1), dimension_names=list("tczyx"))
    pipeline = shutil.copy(SHIPPED / "light-sheet-cluster.toml", tmp_path)
    assert main(["run", pipeline, "--scheduler", cluster.scheduler_address, "--memory", "2GB"]) == 0
    table = pd.read_parquet(tmp_path / "nuclei.parquet")
    assert list(table.time) == [0, 0, 1, 1, 1]
    np.testing.assert_allclose(table.volume, ball_volume(4), rtol=0.15)
    assert list(table.mean_intensity_1) == [7, 7, 8, 8, 8]
    assert tifffile.imread(tmp_path / "nuclei/embryo/t0001.ome.tif").max() == 3
