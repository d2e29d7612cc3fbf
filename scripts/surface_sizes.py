"""How well tables and meshes measure solids of known size, and how much memory many surfaces take.

python scripts/surface_sizes.py          errors in the area and volume of tracked surfaces, as a Markdown table
python scripts/surface_sizes.py labels   the same for labels
python scripts/surface_sizes.py many     peak memory for 103,823 balls in a 752 x 752 x 752 stack
"""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import trimesh
import zarr

import streamtrack

NOISES = (0.1, 0.25, 0.5)
SEEDS = (0, 1)


def ball(radius):
    area = 4 * np.pi * radius**2
    return lambda z, y, x: z**2 + y**2 + x**2 < radius**2, radius, area, area * radius / 3, 2


def torus(major, minor):
    area = 4 * np.pi**2 * major * minor
    return lambda z, y, x: (np.hypot(y, x) - major) ** 2 + z**2 < minor**2, major + minor, area, area * minor / 2, 0


SOLIDS = {f"Ball, radius {radius}": ball(radius) for radius in (10, 20, 30)} | {"Torus, 24 and 12": torus(24, 12)}


def drawn(solid, reach, spacing, noise, seed):
    """The solid with partial volumes and a contrast of 1, at a random place within a voxel."""
    rng = np.random.default_rng(seed)
    axes = [np.arange(-reach - 12, reach + 12, step) + rng.uniform(0, step) for step in spacing]
    grid = np.meshgrid(*axes, indexing="ij", sparse=True)
    shares = sum(
        solid(*(axis + by * step for axis, by, step in zip(grid, nudge, spacing, strict=True))) / 27
        for nudge in itertools.product((-1 / 3, 0, 1 / 3), repeat=3)
    )
    return rng.normal(shares, noise).astype(np.float32)


def sizes(folder):
    print("| Solid | Spacing | Watertight | Area | Volume |")
    print("|---" * 5 + "|")
    for (name, (solid, reach, area, volume, euler_number)), thickness in itertools.product(SOLIDS.items(), (1, 3)):
        errors = []
        spacing = (thickness, 1, 1)
        for noise, seed in itertools.product(NOISES, SEEDS):
            image = drawn(solid, reach, spacing, noise, seed)
            result = streamtrack.track(image, folder / "r.zarr", spacing=spacing, fields=["surface"], overwrite=True)
            for row in streamtrack.surface_table(result, largest=1).query("closed").itertuples():
                streamtrack.export_result(result, folder / "mesh.ply", largest=1, overwrite=True)
                mesh = trimesh.load(folder / "mesh.ply", process=False)
                if mesh.is_volume and mesh.euler_number == euler_number:
                    errors.append([row.area / area, row.volume / volume])
        ranges = [f"{ratios.min() - 1:+.1%} to {ratios.max() - 1:+.1%}" for ratios in np.transpose(errors)]
        print(f"| {name} | {thickness}:1 | {len(errors)} of {len(NOISES) * len(SEEDS)} | {' | '.join(ranges)} |")


def labels(folder):
    solids = {f"Ball, radius {radius}": ball(radius)[:3] for radius in (5, 10, 30)}
    solids["Torus, 24 and 12"] = torus(24, 12)[:3]
    solids["Cube, side 30"] = (lambda z, y, x: (abs(z) < 15) & (abs(y) < 15) & (abs(x) < 15), 15, 5400)
    print("| Solid | Spacing | Area, against the solid's | The mesh's volume, against the voxels' |")
    print("|---" * 4 + "|")
    for (name, (solid, reach, area)), thickness in itertools.product(solids.items(), (1, 3)):
        spacing = (thickness, 1, 1)
        errors = []
        for seed in range(3):
            rng = np.random.default_rng(seed)
            mask = solid(*np.ix_(*(np.arange(-reach - 6, reach + 6, step) + rng.uniform(0, step) for step in spacing)))
            (row,) = streamtrack.surface_table(mask, spacing=spacing).itertuples()
            streamtrack.export_result(mask, folder / "mesh.ply", spacing=spacing, overwrite=True)
            errors.append([row.area / area, trimesh.load(folder / "mesh.ply").volume / row.volume])
        ranges = [f"{ratios.min() - 1:+.1%} to {ratios.max() - 1:+.1%}" for ratios in np.transpose(errors)]
        print(f"| {name} | {thickness}:1 | {' | '.join(ranges)} |")


def many(folder, count=47, pitch=16):
    z, y, x = np.indices((pitch,) * 3) - pitch / 2
    layer = np.tile(np.clip(5 - np.sqrt(z**2 + y**2 + x**2), 0, 1), (1, count, count)) * 100 + 60
    stack = zarr.create_array(folder / "balls.zarr", shape=(count * pitch,) * 3, chunks=(64, 256, 256), dtype="u1")
    rng = np.random.default_rng(0)
    for z in range(0, count * pitch, pitch):
        stack[z : z + pitch] = rng.normal(layer, 8).astype("u1")
    for words in (
        "track balls.zarr r.zarr --fields surface",
        "export r.zarr surfaces.csv",
        "export r.zarr slices.parquet --table slices",
    ):
        process = subprocess.Popen([sys.executable, "-m", "streamtrack", *words.split(), "--workers", "2"], cwd=folder)
        print(f"{words}: {os.wait4(process.pid, 0)[2].ru_maxrss / 1e3:.0f} MB at most", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"": sizes, "labels": labels, "many": many}["".join(sys.argv[1:])](Path(scratch))
