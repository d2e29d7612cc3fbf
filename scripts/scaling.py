"""How a stored job scales: with workers, in memory, and to a stack of four teravoxels.

    python scripts/scaling.py [workers] [memory] [projection] [--shrink N]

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
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import zarr
from benchmark import seconds_of
from scipy import ndimage

from streamtrack.api import stored_tracking
from streamtrack.core.grid import Grid
from streamtrack.execute.blocks import Swept
from streamtrack.execute.options import Options
from streamtrack.execute.planner import choose_plan
from streamtrack.execute.pool import local_pool, open_pool
from streamtrack.execute.reconcile import reconcile
from streamtrack.execute.resources import Resources
from streamtrack.io.volume import open_volume

PERIOD = (128, 256, 256)
STACK = (1024, 1024, 1024)
STACK_CHUNKS = (32, 256, 256)
VIRTUAL = [(4096, 4096, 4096), (10_000, 20_000, 20_000)]
CLUSTERS = (16, 100, 1000)
#: The input is listed by the client, then by all workers at once, and by the client again at the end.
LISTINGS = 3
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


def fastest(*words: object) -> float:
    return min(command(*words)[0] for _ in range(3))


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
    threads = [fastest("track", stack, output, "--overwrite", "--workers", count) for count in (1, 2)]
    processes = []
    for count in (1, 2):
        with LocalCluster(
            n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster:
            run = ("track", stack, output, "--overwrite", "--scheduler", cluster.scheduler_address)
            command(*run, "--crop", f":,:{STACK[1] // shrink // 4},:")  # the workers import and load their kernels
            processes.append(fastest(*run))
    for name, (one, two) in {"threads": threads, "processes": processes}.items():
        print(f"| {name} | {one:.1f} | {two:.1f} | {one / two:.2f} |")


def memory(folder: Path, shrink: int) -> None:
    print("| Shape | Chunks | Peak with two threads, GB |\n|---|---|---|")
    for shape in (shrunk(shape, shrink) for shape in MEMORY_SHAPES):
        for chunks in ((min(128, shape[0]), 128, 128), (1, *shape[1:])):
            stack = write_pores(folder / "in.zarr", shape, chunks)
            _, peak = command("track", stack, folder / "out.zarr", "--overwrite", "--workers", 2)
            print(f"| {shape} | {chunks} | {peak:.2f} |", flush=True)


def seconds_of_listing(folder: Path, shrink: int) -> float:
    """For each chunk file of a large input, to take its fingerprint."""
    shape = shrunk((40, 40, 40), shrink)
    zarr.create_array(folder / "many.zarr", shape=shape, chunks=(1, 1, 1), dtype=np.uint8)
    for z, y, x in np.ndindex(shape):
        row = folder / f"many.zarr/c/{z}/{y}"
        row.mkdir(parents=True, exist_ok=True)
        (row / str(x)).touch()
    return seconds_of(open_volume(folder / "many.zarr").fingerprint, repeats=3) / math.prod(shape)


def count_steps(advance, steps: int) -> None:
    for _ in range(steps):
        advance()


def seconds_of_message(steps: int = 5000) -> float:
    """For a worker to report a tile to the client, through the scheduler."""
    from distributed import LocalCluster

    with (
        LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        open_pool(Resources(scheduler=cluster.scheduler_address)) as pool,
        pool.counter("counting", 2 * steps) as advance,
    ):
        return seconds_of(lambda: pool.run(partial(count_steps, advance), [steps])) / steps


def seconds_of_bookkeeping(plan) -> float:
    """For the client to deal out a plan's tiles and tick them off, when the tasks themselves do nothing."""
    idle = SimpleNamespace(
        plan=plan, sweep_block=lambda _, block: Swept(block.tiles(block.least), 0), inspect=lambda _: set()
    )
    return seconds_of(lambda: reconcile(idle, local_pool(1), is_resumed=False), repeats=1)


def projection(folder: Path, shrink: int) -> None:
    shape = shrunk((512, *STACK[1:]), shrink)
    sample = write_pores(folder / "in.zarr", shape, STACK_CHUNKS)
    options = Options.of(workers=1, overwrite=True)
    earlier = stored_tracking(sample, folder / "calibration.zarr", options).run().result.root.name
    options = replace(options, calibration=earlier)
    voxel = seconds_of(lambda: stored_tracking(sample, folder / "out.zarr", options).run(), repeats=3)
    voxel /= math.prod(shape)
    start = fastest("track", sample, folder / "none.zarr", "--dry-run")
    listing = seconds_of_listing(folder, shrink)
    message = seconds_of_message()
    print(f"Starting and calibrating take {start:.2f} s; a voxel {voxel * 1e9:.1f} ns;", end=" ")
    print(f"listing a chunk file {listing * 1e6:.0f} µs; and reporting a tile {message * 1e6:.0f} µs.\n")

    print("| Stack | Workers | Swept | Decoded | Divided, s | Undivided, s | Efficiency |\n" + "|---" * 7 + "|")
    for size in VIRTUAL:
        virtual = zarr.create_array(
            folder / "virtual.zarr", shape=size, chunks=STACK_CHUNKS, dtype="u2", overwrite=True
        )
        first, pool, _ = stored_tracking(virtual, folder / "none.zarr", options).preview()
        ideal = voxel * math.prod(size)
        for count in CLUSTERS:
            plan = choose_plan(first.source, first.source, first.model, (), replace(pool, workers=count))
            divided = plan.duration(count) * ideal
            undivided = (
                start + LISTINGS * listing * len(Grid.regular(size, STACK_CHUNKS)) + seconds_of_bookkeeping(plan)
            )
            undivided += max(message * len(plan.tiles) - divided, 0)
            efficiency = ideal / count / (divided + undivided)
            swept, decoded = plan.overlap
            figures = f"{swept:.2f} | {decoded:.2f} | {divided:.1f} | {undivided:.1f} | {efficiency:.0%}"
            print(f"| {' x '.join(map(str, size))} | {count} | {figures} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (workers, memory, projection)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--shrink", type=int, default=1)
    args = parser.parse_args()
    for name in args.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), args.shrink)
        print()
