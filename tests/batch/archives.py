"""Small archives, and what a run leaves of them."""

import json

import nibabel
import numpy as np
import tifffile
from outputs.stacks import noisy_ball

from streamtrack.cli import main


def save_scans(folder, *names, radius=9):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        scan = nibabel.Nifti1Image(noisy_ball(radius=radius, seed=seed).T, np.eye(4))
        scan.header.set_xyzt_units("mm")
        scan.to_filename(folder / name)


def save_time_lapse(path, radii):
    frames = np.array([noisy_ball(radius=radius, seed=seed) for seed, radius in enumerate(radii)])
    sizes = {f"PhysicalSize{axis}": 1.0 for axis in "XYZ"}
    tifffile.imwrite(path, frames, ome=True, metadata={"axes": "TZYX", **sizes})


def run(folder, text, *options):
    (folder / "job.toml").write_bytes(text.encode())
    return main(["run", str(folder / "job.toml"), *options])


def outcomes(folder, key="status", name="job.summary.json"):
    return [entry.get(key) for entry in json.loads((folder / name).read_text())["inputs"]]


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
