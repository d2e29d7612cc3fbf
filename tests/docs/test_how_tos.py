"""The commands and code of the tutorial and the how-tos, run as they are printed, lead to the true figures."""

import re
import shlex
from math import pi
from pathlib import Path

import how_to_inputs
import nibabel
import numpy as np
import pytest
import tifffile
from segment_scenes import object_f1

import streamtrack

DOCS = Path(__file__).parents[2] / "docs"
VOXEL = how_to_inputs.PIXEL**3


@pytest.fixture
def work_through(command, tmp_path, monkeypatch):
    """Runs a page in an empty folder, and gives the variables of its Python. A TOML block is saved as job.toml."""
    monkeypatch.chdir(tmp_path)

    def run(page, edit=lambda text: text):
        names = {}
        text = edit((DOCS / page).read_text("utf-8"))
        for language, code in re.findall(r"```(sh|python|toml)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                exec(code, names)
            elif language == "toml":
                Path("job.toml").write_text(code)
            else:
                for line in code.splitlines():
                    status, _, error = command(*shlex.split(line)[1:])
                    assert status == 0, f"{line}: {error}"
        return names

    return run


def test_first_steps(work_through):
    trimesh = pytest.importorskip("trimesh")
    ball = work_through("tutorial.md")["ball"]
    assert ball["volume"] == pytest.approx(4 / 3 * pi * 46**3, rel=0.02)
    assert ball["area"] == pytest.approx(4 * pi * 46**2, rel=0.02)
    mesh = trimesh.load("ball.ply")
    assert mesh.is_watertight
    assert mesh.euler_number == 2
    assert mesh.volume == pytest.approx(ball["volume"], rel=0.01)


def test_nuclei(work_through, tmp_path):
    truth = how_to_inputs.nuclei(tmp_path)
    names = work_through("how-to/nuclei.md")
    assert object_f1(truth, tifffile.imread("nuclei-labels.ome.tif")) > 0.95
    assert len(names["nuclei"]) == pytest.approx(truth.max(), rel=0.05)
    assert names["whole"]["volume"].median() == pytest.approx(median_whole_volume(truth), rel=0.1)
    assert len(names["nuclei"].filter(like="mean_intensity").columns) == 2


def test_cells(work_through, tmp_path):
    truth = how_to_inputs.cells(tmp_path)
    names = work_through("how-to/cells.md")
    assert object_f1(truth, streamtrack.open_result("cells.zarr").region.to_numpy()) > 0.9
    whole = names["whole"]
    centres = np.rint(whole[["centroid_z", "centroid_y", "centroid_x"]].to_numpy() / how_to_inputs.PIXEL).astype(int)
    true_volumes = VOXEL * np.bincount(truth.ravel())[truth[tuple(centres.T)]]
    assert len(whole) >= 3
    assert whole["volume"].tolist() == pytest.approx(true_volumes.tolist(), rel=0.1)


def median_whole_volume(labels):
    cut = np.concatenate([labels.take([0, -1], axis).ravel() for axis in range(3)])
    return VOXEL * np.median(np.bincount(labels.ravel())[np.setdiff1d(labels, cut)])


def test_porosity(work_through, tmp_path):
    truth = how_to_inputs.porosity(tmp_path)
    names = work_through("how-to/porosity.md")
    assert names["porosity"] == pytest.approx(truth, abs=0.015)
    assert 0 < names["connected_porosity"] < names["porosity"]


def test_tumour(work_through, tmp_path):
    truth = how_to_inputs.tumour(tmp_path)
    names = work_through("how-to/tumour.md")
    assert names["millilitres"] == pytest.approx(truth.sum() * np.prod(how_to_inputs.SCAN_SPACING) / 1000, rel=0.05)
    mask = nibabel.load("tumour-mask.nii.gz").get_fdata().T > 0
    assert (mask & truth).sum() > 0.9 * (mask | truth).sum()


def test_archive(work_through, tmp_path, cluster):
    truth = how_to_inputs.archive(tmp_path)

    def on_the_cluster_alone(text):
        """After a run on this machine the cluster would have nothing left to do."""
        return text.replace("streamtrack run job.toml\n", "").replace("tcp://head:8786", cluster.scheduler_address)

    names = work_through("how-to/archive.md", on_the_cluster_alone)
    assert names["counts"].tolist() == pytest.approx(truth, abs=2)
    assert "embryo-4" in Path("index.html").read_text("utf-8")
