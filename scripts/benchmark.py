"""The tables of docs/performance.md: each interface beside the peers, the time of each stage, and growth with size.

python scripts/benchmark.py [real] [interfaces] [stages] [growth] [small] [extras] [--shape Z Y X] [--stacks FILE ...]

The stacks are labelled ones, as `labelled.py` describes them.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import zarr
from peers import simpleitk_canny, watershed_recipe
from scenes import depth_below, filled, waves
from segment_accuracy import read_scene

import streamtrack

CORES = len(os.sched_getaffinity(0))
CHUNKS = (32, 256, 256)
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


def peer_rates(stack: zarr.Array) -> dict[str, float]:
    """Voxels a second of the peers, on a part of the stack that is already in memory."""
    import cv2
    import dask.array as da
    from dask_image import ndfilters

    part = stack[:96, :512, :512]

    def canny_2d(image):
        smooth = cv2.GaussianBlur(image, None, 1.5)
        slopes = [cv2.Sobel(smooth, cv2.CV_32F, dx, 1 - dx).astype(np.int16) for dx in (1, 0)]
        return cv2.Canny(*slopes, 300, 600, L2gradient=True)

    cv2.setNumThreads(1)
    with ThreadPoolExecutor(CORES) as threads:
        peers = {
            "SimpleITK 3D Canny": lambda: simpleitk_canny(part.astype(np.float32), 40),
            "OpenCV 2D Canny": lambda: list(threads.map(canny_2d, part)),
            "dask-image 3D gradient magnitude": lambda: (
                ndfilters.gaussian_gradient_magnitude(da.from_array(part, (96, 256, 256)).astype("f4"), 1.5) > 60
            ).compute(),
        }
        return {name: part.size / seconds_of(work) for name, work in peers.items()}


def write_mirrored(path: Path, image: np.ndarray, shape) -> zarr.Array:
    """A small stack reflected in its faces until it has a shape."""
    z, y, x = (np.pad(np.arange(size), (0, shape[axis] - size), "symmetric") for axis, size in enumerate(image.shape))
    stack = zarr.create_array(path, shape=shape, chunks=CHUNKS, dtype=image.dtype, overwrite=True)
    for top in range(0, shape[0], CHUNKS[0]):
        stack[top : top + CHUNKS[0]] = image[z[top : top + CHUNKS[0]]].take(y, 1).take(x, 2)
    return stack


def real(folder: Path, args):
    """Whole commands, zarr to zarr, beside peers that get a part of the stack in memory."""
    path = folder / "real.zarr"
    output = folder / "regions.zarr"

    def row(file: Path):
        scene = read_scene(file)
        stack = write_mirrored(path, scene.image, (512, 1024, 1024))
        part = stack[:48, :384, :384].astype(np.float32)
        given = ["--spacing", *scene.options["spacing"], "--feature", scene.options["feature"]]
        diameter = ["--diameter", scene.options["diameter"]] if "diameter" in scene.options else []
        tracking = stack.size / track_command(path, *given)[0]
        segmenting, peak = process("-m", "streamtrack", "segment", path, output, *given, *diameter, output=output)
        canny = part.size / seconds_of(lambda: simpleitk_canny(part, 0.1 * part.std()))
        recipe = part.size / seconds_of(lambda: watershed_recipe(part, scene.options["feature"]), repeats=1)
        rate = stack.size / segmenting
        return file.stem, round(tracking / 1e6), tracking / canny, round(rate / 1e6), rate / recipe, peak

    header = ["Stack", "`track`, Mvoxel/s", "x SimpleITK", "`segment`, Mvoxel/s", "x scikit-image", "its peak GB"]
    print_table(header, map(row, args.stacks))


def interfaces(folder: Path, args):
    from distributed import Client, LocalCluster

    path = folder / "pores.zarr"
    output = folder / "cluster.zarr"
    stack = write_pores(path, tuple(args.shape))
    rates = {"`streamtrack track`, whole process": stack.size / track_command(path, repeats=3)[0]}
    rates["lazy Dataset"] = stack.size / seconds_of(lambda: streamtrack.track(path).contour.max().compute())
    frames = stack[:]
    rates["`track_slices`, from memory"] = stack.size / seconds_of(
        lambda: sum(1 for _ in streamtrack.track_slices(frames))
    )
    with LocalCluster(n_workers=CORES, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster):
        rates[f"cluster of {CORES} processes"] = stack.size / seconds_of(
            lambda: streamtrack.track(path, output, overwrite=True)
        )
    rates |= peer_rates(stack)
    rows = ((name, round(rate / 1e6, 1), rate / rates["SimpleITK 3D Canny"]) for name, rate in rates.items())
    print_table(["Interface or peer", "Mvoxel/s", "times SimpleITK"], rows)


def stages(folder: Path, args):
    """One thread's time in each stage, at the scale that is chosen and at a large one."""
    from streamtrack.core.boxes import whole
    from streamtrack.core.grid import Grid
    from streamtrack.execute.plan import CHUNK
    from streamtrack.io.volume import open_volume
    from streamtrack.method.detect.gaussian import GROUP, empty_planes
    from streamtrack.method.detect.slices import detect_edges
    from streamtrack.method.detect.smooth import Smoothed, Smoother
    from streamtrack.method.model import Model
    from streamtrack.method.settings import Settings
    from streamtrack.method.track.sparse import drawn
    from streamtrack.method.track.sweep import sweep
    from streamtrack.store.folder import LABEL_COMPRESSOR

    path = folder / "pores.zarr"
    stack = write_pores(path, (128, 1024, 1024))[:]
    calibration = streamtrack.Calibration.from_dict(streamtrack.track(path).streamtrack["calibration"])

    def times(sigma: float) -> list[float]:
        model = Model(Settings(sigma=(sigma,) * 3), calibration)
        candidates = list(detect_edges([stack], model))
        contours = [tracked.fields["contour"] for tracked in sweep(candidates, model)]
        chunks = Grid.regular(stack.shape, CHUNK)

        def smooth() -> None:
            for top in range(0, stack.shape[1], 256):
                out = Smoothed.over(empty_planes(GROUP + 2, 256, stack.shape[2]), stack.shape[2], stack.dtype)
                list(Smoother(out, stack.dtype, model.voxel_sigmas, spike=calibration.spike).feed(stack, top))

        def encode() -> None:
            for slices, *tile in map(chunks.box, chunks):
                LABEL_COMPRESSOR.encode(drawn(contours[slices], tuple(tile)))

        volume = open_volume(path)
        smoothing = seconds_of(smooth)
        return [
            seconds_of(
                lambda: [volume.read((slice(z, z + 32), *whole(stack.shape[1:]))).size for z in range(0, 128, 32)]
            ),
            smoothing,
            seconds_of(lambda: sum(1 for _ in detect_edges([stack], model))) - smoothing,
            seconds_of(lambda: sum(1 for _ in sweep(candidates, model))),
            seconds_of(encode),
        ]

    names = (
        "decode",
        "remove spikes, smooth",
        "local noise, edge candidates",
        "evidence, relaxation, labels",
        "draw, encode",
    )
    sigmas = calibration.sigma[0], 4.0
    nanoseconds = np.array([times(sigma) for sigma in sigmas]).T * 1e9 / stack.size
    rows = [*zip(names, *nanoseconds.T, strict=True), ("all", *nanoseconds.sum(axis=0))]
    print_table(["Stage", *(f"ns a voxel, sigma {sigma:g}" for sigma in sigmas)], rows)


def growth(folder: Path, args):
    def row(size):
        stack = write_pores(folder / "pores.zarr", size)
        seconds, peak = track_command(folder / "pores.zarr")
        return " x ".join(map(str, size)), seconds, round(stack.size / seconds / 1e6), peak

    sizes = (410, 512, 512), (4100, 512, 512), (333, 1111, 777), (32, 6000, 6000)
    print_table(["Shape", "seconds", "Mvoxel/s", "peak GB"], map(row, sizes))


def small(folder: Path, args):
    import nibabel

    image = folder / "small.nii"
    edges = folder / "edges.nii"
    nibabel.save(nibabel.Nifti1Image(write_pores(folder / "pores.zarr", (256,) * 3)[:].T, np.eye(4)), image)
    rows = [
        ("`streamtrack --help`", process("-m", "streamtrack", "--help")[0]),
        ("`streamtrack track`, 256³ NIfTI", track_command(image)[0]),
        ("a SimpleITK script, the same file", process("-c", SIMPLEITK_SCRIPT, image, edges)[0]),
    ]
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")
    rows.append(
        (
            "the first run, which compiles",
            process("-m", "streamtrack", "track", image, folder / "first.zarr", repeats=1)[0],
        )
    )
    del os.environ["NUMBA_CACHE_DIR"]
    print_table(["Whole process", "seconds"], rows)


def extras(folder: Path, args):
    path = folder / "pores.zarr"
    result = folder / "result.zarr"
    write_pores(path, (512, 1024, 1024))

    def rows():
        for options in (
            "",
            "--feature bright-line",
            "--axis x",
            *(f"--fields {name}" for name in ("evidence", "normal", "surface")),
        ):
            yield f"`track {options}`".replace(" `", "`"), *track_command(path, *options.split())
        for verb, name in (
            ("export", "contour.nii.gz"),
            ("export", "contour.ome.tif"),
            ("export", "table.csv"),
            ("report", "page.html"),
        ):
            yield (
                f"`{verb} RESULT {name}`",
                *process("-m", "streamtrack", verb, result, folder / name, output=folder / name),
            )

    print_table(["Command, on 512 x 1024 x 1024", "seconds", "peak GB"], rows())


if __name__ == "__main__":
    tables = {table.__name__: table for table in (real, interfaces, stages, growth, small, extras)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help="default: all")
    parser.add_argument("--shape", type=int, nargs=3, default=(1024, 1024, 1024))
    parser.add_argument("--stacks", type=Path, nargs="+", default=[])
    args = parser.parse_args()
    for name in args.tables or tables:
        with tempfile.TemporaryDirectory() as scratch:
            tables[name](Path(scratch), args)
