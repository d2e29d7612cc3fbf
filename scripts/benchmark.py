"""The tables of docs/performance.md: each interface beside the peers, the time of each stage, and growth with size.

python scripts/benchmark.py [tracking] [segmenting] [objects] [stages] [growth] [small] [--stacks FILE ...]

The stacks are labelled ones, as `labelled.py` describes them, and `objects` takes the first. Simulated pores come last,
or stand in if none is given.
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numcodecs
import numpy as np
import zarr
from peers import simpleitk_canny, watershed_recipe
from scenes import depth_below, filled, waves
from segment_accuracy import read_scene

import streamtrack

CORES = len(os.sched_getaffinity(0))
SHAPE = (512, 1024, 1024)
CHUNKS = (32, 256, 256)
#: The part of a stack that peers get, already in memory.
PART = np.s_[:48, :384, :384]
#: Has numba build for a CPU of 2013, with AVX2.
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt"}
#: The stack is this block over and over, mirrored so that surfaces run on, with its noise shifted each time.
BLOCK = (96, 256, 256)
SIMPLEITK_SCRIPT = """
import sys, SimpleITK as sitk
edges = sitk.CannyEdgeDetection(sitk.ReadImage(sys.argv[1], sitk.sitkFloat32), 40, 80, [2.25] * 3)
sitk.WriteImage(sitk.Cast(edges, sitk.sitkUInt8), sys.argv[2])
"""
#: Runs a command and prints its seconds and peak bytes. A small parent, because a child inherits its peak.
MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def write_pores(path: Path, shape, step_to_noise: float = 5 / 3) -> zarr.Array:
    """A 16-bit stack in zarr's default compression, with about 3% of its voxels on contours."""
    rng = np.random.default_rng(0)
    clean = 3000 + 300 * step_to_noise * filled(depth_below(waves(rng, 52, BLOCK)))
    noise = 300 * rng.standard_normal(BLOCK, np.float32)
    stack = zarr.create_array(path, shape=shape, chunks=CHUNKS, dtype="u2", overwrite=True)
    for index in np.ndindex(*np.ceil(np.divide(shape, BLOCK)).astype(int)):
        box = tuple(slice(at * edge, min(at * edge + edge, n)) for at, edge, n in zip(index, BLOCK, shape, strict=True))
        block = np.flip(clean, np.flatnonzero(np.mod(index, 2))) + np.roll(noise, rng.integers(noise.size))
        stack[box] = block[tuple(slice(part.stop - part.start) for part in box)]
    return stack


def seconds_of(work: Callable[[], object], repeats: int = 2) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def process(*command, output: Path | None = None, repeats: int = 2) -> tuple[float, float]:
    """The seconds and peak gigabytes of a whole process, at its fastest."""
    runs = []
    for _ in range(repeats):
        if output and output.exists():
            shutil.rmtree(output) if output.is_dir() else output.unlink()
        words = [sys.executable, "-c", MEASURE_SCRIPT, sys.executable, *map(str, command)]
        seconds, peak = map(float, subprocess.check_output(words).split())
        runs.append((seconds, peak / 1e9))
    return min(runs)


def track_command(source: Path, *options, repeats: int = 2) -> tuple[float, float]:
    output = source.with_name("result.zarr")
    return process("-m", "streamtrack", "track", source, output, *options, output=output, repeats=repeats)


def print_table(header: list[str], rows) -> None:
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)
    print()


def write_mirrored(path: Path, image: np.ndarray, shape) -> zarr.Array:
    """A small stack reflected in its faces until it has a shape."""
    z, y, x = (np.pad(np.arange(size), (0, shape[axis] - size), "symmetric") for axis, size in enumerate(image.shape))
    stack = zarr.create_array(path, shape=shape, chunks=CHUNKS, dtype=image.dtype, overwrite=True)
    for top in range(0, shape[0], CHUNKS[0]):
        stack[top : top + CHUNKS[0]] = image[z[top : top + CHUNKS[0]]].take(y, 1).take(x, 2)
    return stack


class Case(NamedTuple):
    """A stack in a store, with the options that a user would give `segment`."""

    name: str
    path: Path
    options: dict

    @property
    def tracking(self) -> dict:
        return {name: value for name, value in self.options.items() if name != "diameter"}

    @property
    def part(self) -> np.ndarray:
        return zarr.open_array(self.path)[PART]


def cases(folder: Path, files: list[Path]) -> Iterator[Case]:
    path = folder / "stack.zarr"
    for file in files:
        scene = read_scene(file)
        write_mirrored(path, scene.image, SHAPE)
        yield Case(file.stem, path, scene.options)
    write_pores(path, SHAPE)
    yield Case("simulated pores", path, {"feature": "step"})


def words_of(options: dict) -> list:
    return [word for name, value in options.items() for word in (f"--{name}", *np.ravel(value))]


def rate(voxels: int, work: Callable[[], object], repeats: int = 2) -> float:
    """In millions of voxels a second."""
    return voxels / seconds_of(work, repeats) / 1e6


def edge_peers(part: np.ndarray) -> dict[str, float]:
    import cv2
    import dask.array as da
    from dask_image import ndfilters

    step = 0.1 * part.std()

    def canny_2d(image):
        smooth = cv2.GaussianBlur(image, None, 1.5)
        slopes = [cv2.Sobel(smooth, cv2.CV_32F, dx, 1 - dx).astype(np.int16) for dx in (1, 0)]
        return cv2.Canny(*slopes, 8 * step, 16 * step, L2gradient=True)  # its Sobel filter has a gain of 8

    cv2.setNumThreads(1)
    halves = da.from_array(part, (-1, -1, part.shape[2] // 2)).astype(np.float32)
    with ThreadPoolExecutor(CORES) as threads:
        peers = {
            "SimpleITK, 3D Canny": lambda: simpleitk_canny(part.astype(np.float32), step),
            "dask-image, a threshold on the 3D gradient": (
                ndfilters.gaussian_gradient_magnitude(halves, 1.5) > step
            ).compute,
            "OpenCV, 2D Canny on each slice": lambda: list(threads.map(canny_2d, part)),
        }
        return {name: rate(part.size, work, repeats=3) for name, work in peers.items()}


def interfaces(case: Case) -> dict[str, float]:
    from distributed import Client, LocalCluster

    voxels = math.prod(SHAPE)
    command = partial(track_command, case.path, *words_of(case.tracking), repeats=3)
    rates = {"`streamtrack track`, whole process": voxels / command()[0] / 1e6}
    with patch.dict(os.environ, AVX2):
        rates["The same, built for AVX2"] = voxels / command()[0] / 1e6
    rates["Lazy Dataset"] = rate(voxels, lambda: streamtrack.track(case.path, **case.tracking).contour.max().compute())
    frames = zarr.open_array(case.path)[:]
    rates["`track_slices`, from memory"] = rate(
        voxels, lambda: sum(1 for _ in streamtrack.track_slices(frames, **case.tracking))
    )
    stored = partial(streamtrack.track, case.path, case.path.with_name("result.zarr"), overwrite=True, **case.tracking)
    with LocalCluster(n_workers=CORES, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster):
        rates[f"Cluster of {CORES} processes"] = rate(voxels, stored)
    return rates


def tracking(folder: Path, files: list[Path]):
    columns = {}
    for case in cases(folder, files):
        rates = interfaces(case) | edge_peers(case.part)
        canny = rates["SimpleITK, 3D Canny"]
        columns[case.name] = [f"{each:.0f} ({each / canny:.1f})" for each in rates.values()]
    print_table(["Mvoxel/s (times SimpleITK)", *columns], zip(rates, *columns.values(), strict=True))


def segment_command(case: Case, repeats: int = 2) -> tuple[float, float]:
    output = case.path.with_name("regions.zarr")
    words = ["-m", "streamtrack", "segment", case.path, output, *words_of(case.options)]
    return process(*words, output=output, repeats=repeats)


def segmenting(folder: Path, files: list[Path]):
    def row(case: Case):
        seconds, peak = segment_command(case)
        ours = math.prod(SHAPE) / seconds / 1e6
        part = case.part.astype(np.float32)
        recipe = rate(part.size, lambda: watershed_recipe(part, case.options["feature"]), repeats=1)
        return case.name, round(ours), round(recipe, 1), round(ours / recipe), round(peak, 2)

    header = ["Stack", "`segment`, Mvoxel/s", "scikit-image, Mvoxel/s", "times as fast", "peak GB"]
    print_table(header, map(row, cases(folder, files)))


def object_peers(labels: np.ndarray) -> dict[str, Callable[[], object]]:
    import SimpleITK as sitk
    from scipy import ndimage
    from skimage import measure

    def table():
        image = sitk.GetImageFromArray(labels)
        sitk.LabelShapeStatisticsImageFilter().Execute(image)
        sitk.SignedMaurerDistanceMap(image > 0)  # for the inscribed diameters

    def meshes():
        numbered = np.unique(labels, return_inverse=True)[1]
        return [
            measure.marching_cubes(np.pad(numbered[box] == at, 1))
            for at, box in enumerate(ndimage.find_objects(numbered), 1)
        ]

    return {"SimpleITK's shape statistics and distance map": table, "scikit-image's marching cubes, unsmoothed": meshes}


def objects(folder: Path, files: list[Path]):
    """Options of `track`, and what is made of results."""
    case = next(cases(folder, files))
    results = {"REGIONS": folder / "regions.zarr", "SURFACES": folder / "result.zarr", "STACK": case.path}

    def rows():
        for options in ("--axis x", *(f"--fields {name}" for name in ("evidence", "normal", "surface"))):
            yield f"`track {options}`", *track_command(case.path, *words_of(case.tracking), *options.split())
        segment_command(case, repeats=1)
        for line in (
            "export REGIONS table.csv",
            "export REGIONS table.csv --intensity STACK",
            "export REGIONS mesh.ply",
            "export REGIONS labels.ome.tif",
            "report REGIONS page.html",
            "export SURFACES table.csv",
            "export SURFACES points.parquet --table points",
            "export SURFACES contour.nii.gz",
            "report SURFACES page.html",
        ):
            verb, result, name, *options = (results.get(word, word) for word in line.split())
            yield (
                f"`{line}`",
                *process("-m", "streamtrack", verb, result, folder / name, *options, output=folder / name),
            )
        labels = zarr.open_array(results["REGIONS"] / "region")[:128, :512, :512]
        for name, work in object_peers(labels).items():
            yield f"{name}, scaled up from a part in memory", seconds_of(work) * math.prod(SHAPE) / labels.size, ""

    print_table(["Command", "seconds", "peak GB"], rows())


def stage_times(case: Case) -> dict[str, float]:
    """The nanoseconds a voxel that one thread spends in each stage."""
    from streamtrack.core.boxes import whole
    from streamtrack.core.grid import Grid
    from streamtrack.execute.job import Job
    from streamtrack.execute.options import Options
    from streamtrack.execute.plan import CHUNK
    from streamtrack.method.detect.gaussian import GROUP, empty_planes
    from streamtrack.method.detect.slices import detect_edges
    from streamtrack.method.detect.smooth import smoothed
    from streamtrack.method.model import Model
    from streamtrack.method.track.sparse import drawn
    from streamtrack.method.track.sweep import sweep
    from streamtrack.store.folder import LABEL_COMPRESSOR

    job = Job.open(case.path, Options.of(**case.tracking))
    model = Model(job.settings, job.source.calibrate(job.settings))
    box = whole((256, *SHAPE[1:]))
    stack = job.source.read(box)
    candidates = list(detect_edges([stack], model))
    contours = [tracked.fields["contour"] for tracked in sweep(candidates, model)]
    chunks = Grid.regular(stack.shape, CHUNK)
    ring = empty_planes(GROUP + 2, *SHAPE[1:])

    def encode() -> None:
        for slices, *tile in map(chunks.box, chunks):
            LABEL_COMPRESSOR.encode(drawn(contours[slices], tuple(tile)))

    smoothing = seconds_of(lambda: smoothed(stack, model.voxel_sigmas, ring, spike=model.calibration.spike))
    seconds = {
        "Read and decode": seconds_of(lambda: sum(map(len, job.source.slabs(box)))),
        "Remove spikes, smooth": smoothing,
        "Local noise, edge candidates": seconds_of(lambda: sum(1 for _ in detect_edges([stack], model))) - smoothing,
        "Evidence, relaxation, labels": seconds_of(lambda: sum(1 for _ in sweep(candidates, model))),
        "Draw and encode": seconds_of(encode),
    }
    return {name: each * 1e9 / stack.size for name, each in (seconds | {"All": sum(seconds.values())}).items()}


def stages(folder: Path, files: list[Path]):
    numcodecs.blosc.use_threads = False  # as in a worker's thread
    columns = {case.name: stage_times(case) for case in cases(folder, files)}
    rows = ((stage, *(f"{times[stage]:.1f}" for times in columns.values())) for stage in columns["simulated pores"])
    print_table(["ns a voxel", *columns], rows)


def growth(folder: Path, files: list[Path]):
    def row(size):
        stack = write_pores(folder / "pores.zarr", size)
        seconds, peak = track_command(folder / "pores.zarr")
        return " x ".join(map(str, size)), seconds, round(stack.size / seconds / 1e6), peak

    sizes = (410, 512, 512), (4100, 512, 512), (333, 1111, 777), (32, 6000, 6000)
    print_table(["Shape", "seconds", "Mvoxel/s", "peak GB"], map(row, sizes))


def small(folder: Path, files: list[Path]):
    import nibabel

    image = folder / "small.nii"
    edges = folder / "edges.nii"
    nibabel.save(nibabel.Nifti1Image(write_pores(folder / "pores.zarr", (256,) * 3)[:].T, np.eye(4)), image)
    rows = [
        ("`streamtrack --help`", process("-m", "streamtrack", "--help")[0]),
        ("`streamtrack track`, 256³ NIfTI", track_command(image)[0]),
        ("a SimpleITK script, the same file", process("-c", SIMPLEITK_SCRIPT, image, edges)[0]),
    ]
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / "kernels")):
        rows.append(("the first run, which compiles", track_command(image, repeats=1)[0]))
    print_table(["Whole process", "seconds"], rows)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (tracking, segmenting, objects, stages, growth, small)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help="default: all")
    parser.add_argument("--stacks", type=Path, nargs="+", default=[])
    args = parser.parse_args()
    for name in args.tables or tables:
        with tempfile.TemporaryDirectory() as scratch:
            tables[name](Path(scratch), args.stacks)
