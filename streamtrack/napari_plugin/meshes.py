"""Meshes and positions of a result's objects, in its own voxel indices."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
import xarray as xr

import streamtrack
from streamtrack.napari_plugin.calls import Progress


def voxel_indices(result: xr.Dataset, positions: np.ndarray) -> np.ndarray:
    """The indices, with fractions, of physical (z, y, x) positions."""
    geometry = result.attrs["streamtrack"]["geometry"]
    return (positions - geometry["origin"]) / geometry["spacing"]


def mesh_of(
    result: xr.Dataset, criteria: dict[str, Any], progress: Progress
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of the objects that meet `criteria`: (n, 3) vertices as (z, y, x) indices, (m, 3) triangles, and (n,) ids."""
    affine = result.attrs["streamtrack"]["geometry"]["affine"]
    with tempfile.TemporaryDirectory(prefix="streamtrack-") as folder:
        file = Path(folder, "mesh.ply")
        streamtrack.export_result(result, file, ras=affine is not None, progress=progress, **criteria)
        with file.open("rb") as opened:
            mesh = trimesh.exchange.ply.load_ply(opened)
    if affine is None:
        vertices = voxel_indices(result, mesh["vertices"][:, ::-1])
    else:
        vertices = trimesh.transform_points(mesh["vertices"], np.linalg.inv(affine))
    return vertices, mesh["faces"], mesh["metadata"]["_ply_raw"]["vertex"]["data"]["id"]
