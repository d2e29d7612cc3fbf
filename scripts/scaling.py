"""How a stored job scales: with workers, in memory, and to a stack of four teravoxels.

    python scripts/scaling.py [workers] [memory] [planning] [--shrink N]

With no part named, all run. `--shrink` divides every edge by N, for a quick trial. Needs psutil and distributed.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import zarr
from scipy import ndimage

from streamtrack.api import stored_tracking
from streamtrack.execute.options import Options
from streamtrack.execute.planner import choose_plan

PERIOD = (128, 256, 256)
STACK = (1024, 1024, 1024)
STACK_CHUNKS = (32, 256, 256)
VIRTUAL = (10_000, 20_000, 20_000)
MEMORY_SHAPES = [(410, 512, 512), (4096, 512, 512), (32, 8192, 8192)]


def write_pores(path: Path, shape: tuple[int, ...], chunks: tuple[int, ...]) -> Path:
    """A 16-bit stack of pores with steps of 5 in noise of 3. The pores repeat, and the noise does not."""
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.standard_normal(PERIOD, np.float32), 10, mode="wrap")
    clean = (2000 + 500 * ndimage.gaussian_filter((field > 0).astype(np.float32), 0.5, mode="wrap")).astype(np.int16)
    noise = rng.normal(0, 300, 2 * shape[1] * shape[2]).astype(np.int16)
    stack = zarr.create_array(path, shape=shape, chunks=chunks, dtype=np.uint16, overwrite=True)
    repeats = [math.ceil(size / period) for size, period in zip(shape[1:], PERIOD[1:], strict=True)]
    slab = np.empty((min(chunks[0], shape[0]), *shape[1:]), np.uint16)
    for top in range(0, shape[0], len(slab)):
        planes = slab[: shape[0] - top]
        for z, plane in enumerate(planes, top):
            shifted = noise[rng.integers(plane.size) :][: plane.size].reshape(plane.shape)
            plane[...] = np.tile(clean[z % PERIOD[0]], repeats)[: shape[1], : shape[2]] + shifted
        stack[top : top + len(planes)] = planes
    return path


def command(*words: object) -> tuple[float, float]:
    """The seconds and the peak GB of a whole `streamtrack` process."""
    start = time.perf_counter()
    peak = 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    process = psutil.Popen([sys.executable, "-m", "streamtrack", *map(str, words)], **quiet)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        sys.exit(process.stderr.read().decode())
    return time.perf_counter() - start, peak / 1e9


def shrunk(shape: tuple[int, ...], shrink: int) -> tuple[int, ...]:
    return tuple(max(size // shrink, 4) for size in shape)


def workers(folder: Path, shrink: int) -> None:
    from distributed import LocalCluster

    stack = write_pores(folder / "in.zarr", shrunk(STACK, shrink), STACK_CHUNKS)
    output = folder / "out.zarr"
    tracking = stored_tracking(stack, output, Options.of(workers=2, overwrite=True))
    tracking.run()
    work = tracking.work
    print(f"Two workers sweep {work - 1:.1%} more voxels than the stack has, overlap and repairs together.\n")
    print("| Workers | One, s | Two, s | Gain |\n|---|---|---|---|")
    threads = [command("track", stack, output, "--overwrite", "--workers", count)[0] for count in (1, 2)]
    processes = []
    for count in (1, 2):
        with LocalCluster(
            n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster:
            run = ("track", stack, output, "--overwrite", "--scheduler", cluster.scheduler_address)
            command(*run, "--crop", f":,:{STACK[1] // shrink // 4},:")  # the workers import and load their kernels
            processes.append(command(*run)[0])
    for name, (one, two) in {"threads": threads, "processes": processes}.items():
        print(f"| {name} | {one:.1f} | {two:.1f} | {one / two:.2f} |")


def memory(folder: Path, shrink: int) -> None:
    print("| Shape | Chunks | Peak with two threads, GB |\n|---|---|---|")
    for shape in (shrunk(shape, shrink) for shape in MEMORY_SHAPES):
        for chunks in ((min(128, shape[0]), 128, 128), (1, *shape[1:])):
            stack = write_pores(folder / "in.zarr", shape, chunks)
            _, peak = command("track", stack, folder / "out.zarr", "--overwrite", "--workers", 2)
            print(f"| {shape} | {chunks} | {peak:.2f} |", flush=True)


def planning(folder: Path, shrink: int) -> None:
    shape = shrunk((256, *STACK[1:]), shrink)
    sample = write_pores(folder / "in.zarr", shape, STACK_CHUNKS)
    measured = folder / "out.zarr"
    options = Options.of(workers=1, overwrite=True)
    earlier = stored_tracking(sample, folder / "calibration.zarr", options).run().result.root.name
    start = time.perf_counter()
    stored_tracking(sample, measured, replace(options, calibration=earlier)).run()
    voxel_seconds = (time.perf_counter() - start) / math.prod(shape)

    virtual = folder / "virtual.zarr"
    zarr.create_array(virtual, shape=VIRTUAL, chunks=STACK_CHUNKS, dtype=np.uint16)
    seconds, peak = command("track", virtual, folder / "none.zarr", "--dry-run")
    print(f"Planning {VIRTUAL} takes {seconds:.1f} s and {peak:.2f} GB. A voxel takes {voxel_seconds * 1e9:.1f} ns.\n")
    print("| Workers | Blocks | Block | Swept | Decoded | Projected, minutes |\n|---|---|---|---|---|---|")
    run = stored_tracking(virtual, folder / "none.zarr", replace(options, calibration=earlier))
    first, pool, _ = run.preview()
    for count in (100, 1000):
        plan = choose_plan(first.source, first.source, first.model, (), replace(pool, workers=count))
        minutes = plan.duration(count) * voxel_seconds * math.prod(VIRTUAL) / 60
        swept, decoded = plan.overlap
        print(f"| {count} | {plan.block_count} | {plan.block} | {swept:.2f} | {decoded:.2f} | {minutes:.1f} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (workers, memory, planning)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--shrink", type=int, default=1)
    args = parser.parse_args()
    for name in args.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), args.shrink)
        print()
