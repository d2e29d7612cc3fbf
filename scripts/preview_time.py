"""Time the napari plugin's preview of 32 x 512 x 512 voxels, from the click to the drawn layer.

python scripts/preview_time.py [STACK DIAMETER]      the stack is tiled to 64 x 1024 x 1024; the default is simulated

The first preview with some settings also calibrates on the whole stack, and later ones do not. Kernels are loaded, on
another stack, before anything is timed.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import screen
import zarr
from segment_scenes import balls

import streamtrack

SHAPE = (64, 1024, 1024)
REPEATS = 3


def seconds_of_preview(dock) -> float:
    start = time.perf_counter()
    message = screen.press(dock, dock.find_tab.preview)
    assert not message.startswith("Error"), message
    return time.perf_counter() - start


def main() -> None:
    if reason := screen.open_screen():
        raise SystemExit(reason)
    tile = streamtrack.open_stack(sys.argv[1])[0, 0].to_numpy() if sys.argv[1:] else balls(diameter=24).image
    diameter = float(sys.argv[2]) if sys.argv[1:] else 24
    lacking = [(0, max(size - has, 0)) for size, has in zip(SHAPE, tile.shape, strict=True)]
    voxels = np.pad(tile, lacking, "symmetric")[tuple(map(slice, SHAPE))]
    viewer, dock = screen.open_viewer()
    tab = dock.find_tab
    tab.diameter.setValue(diameter)
    with tempfile.TemporaryDirectory() as folder:
        for target in ("contours", "objects", "cells", "phases"):
            tab.target.setCurrentIndex(tab.target.findData(target))
            for name, data in ("warm-up", voxels[::-1]), ("timed", voxels):
                path = Path(folder, f"{name}.zarr")
                if not path.exists():
                    zarr.create_array(path, data=data, chunks=(32, 256, 256))
                viewer.layers.clear()
                viewer.open(path, plugin="streamtrack")
                screen.settle(dock)
                first = seconds_of_preview(dock)
            later = statistics.median(seconds_of_preview(dock) for _ in range(REPEATS))
            print(f"{target:9} {viewer.layers[-1].data.shape}: first {first:.2f} s, then {later:.2f} s")
        viewer.close()


if __name__ == "__main__":
    main()
