"""Kill jobs at random moments, resume them under other resources, and compare with an undisturbed run.

python scripts/kills.py [KILLS]        exits 0 when no kill (of 50 by default) lost anything
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from scipy import ndimage

import streamtrack
from streamtrack.store.results import Result

RESOURCES = [("--workers", "1"), ("--workers", "2", "--block", "16", "96", "128"), ("--block", "32", "128", "96")]


def write_stack(path: Path, shape: tuple[int, ...], rng: np.random.Generator) -> None:
    pores = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), 5) > 0
    zarr.create_array(path, data=rng.normal(2000 + 500 * pores, 300).astype(np.uint16), chunks=(16, 64, 64))


def start(stack: Path, output: Path, rng: np.random.Generator) -> subprocess.Popen:
    """Start a run, and return once it has claimed its store: a kill before that finds nothing to lose."""
    leases = output / "_streamtrack" / "lease"
    stale = set(leases.glob("*"))
    options = ["--sigma", "1.5", "--fields", "evidence", *RESOURCES[rng.integers(len(RESOURCES))]]
    command = [sys.executable, "-m", "streamtrack", "track", stack, output, *options]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and not set(leases.glob("*")) - stale:
        time.sleep(0.002)
    return process


def opens(output: Path) -> bool:
    """Whether plain xarray takes the store for a result."""
    try:
        return "contour" in xr.open_zarr(output)
    except (OSError, ValueError):
        return False


def kill_jobs(folder: Path, kills: int, shape: tuple[int, ...] = (96, 192, 256), seed: int = 0) -> int:
    """Go on with one job after another until that many kills have landed. Returns the number of jobs."""
    rng = np.random.default_rng(seed)
    stack = folder / "stack.zarr"
    write_stack(stack, shape, rng)
    undisturbed = start(stack, folder / "clean.zarr", rng)
    claimed = time.perf_counter()
    assert undisturbed.wait() == 0, "the undisturbed run failed"
    seconds = time.perf_counter() - claimed
    clean = streamtrack.open_result(folder / "clean.zarr").load()
    jobs = 0
    while kills:
        output = folder / f"{jobs}.zarr"
        jobs = jobs + 1
        while True:
            process = start(stack, output, rng)
            if kills:
                time.sleep(rng.uniform(0, 0.6 * seconds))
                process.kill()
            if process.wait() == 0:
                break
            assert process.returncode < 0, f"a resumed run exited with {process.returncode}"
            kills -= 1
            assert not opens(output) or streamtrack.open_result(output).equals(clean), "unfinished looks finished"
        assert streamtrack.open_result(output).equals(clean), f"{output.name} differs from the undisturbed run"
        assert not list(Result.open(output).problems()), f"{output.name} fails verification"
    return jobs


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 50
    with tempfile.TemporaryDirectory() as scratch:
        print(f"{count} kills over {kill_jobs(Path(scratch), count)} jobs lost nothing.")
