"""Redraw the experiments of Sharp and Hancock's paper: rows of input, evidential field and contours.

python scripts/figures.py FOLDER [VOLUME]      the MRI figure is drawn from VOLUME, any stack that streamtrack reads
"""

import argparse
from pathlib import Path

import numpy as np
from scenes import Scene, bodies, positions

import streamtrack
from streamtrack.io.volume import open_volume

STEP_TO_NOISE = 5 / 3
RADIUS = 150
FIRST_HEIGHT = 125
POLE = RADIUS - FIRST_HEIGHT  # its slice
#: Little smoothing along z, or it would blur contours that move several pixels a slice.
SPHERE_SIGMA = (1.0, 1.5, 1.5)


def sphere(rng: np.random.Generator) -> Scene:
    """The top of a sphere, whose contour shrinks by 1.5 pixels a slice at first and 7 at last, and the void beyond."""
    points = positions((POLE + 7, 184, 184))
    centre = points[0, 0, 0, 0] - FIRST_HEIGHT, 0.3, -0.2
    return bodies(rng, RADIUS - np.linalg.norm(points - centre, axis=-1), STEP_TO_NOISE)


def follow_sphere(scene: Scene, prior: str):
    """Track from the first slice's outline alone."""
    return streamtrack.track(
        scene.image, initial=scene.regions[0], births=False, prior=prior, sigma=SPHERE_SIGMA, fields="evidence"
    ).compute()


def cylinders(rng: np.random.Generator) -> Scene:
    """One cylinder that parts into two."""
    z, y, x = np.moveaxis(positions((44, 64, 128)), -1, 0)
    return bodies(rng, 16 - np.hypot(y, np.abs(x) - 0.8 * np.maximum(z + 16, 0)), STEP_TO_NOISE)


def draw(path: Path, slices, image: np.ndarray, results: dict, first: int = 0) -> None:
    """The input, the first result's evidential field, and each result's contours."""
    import matplotlib.pyplot as plt

    rows = {"input": image, "evidence": next(iter(results.values())).evidence}
    rows |= {name: result.contour > 0 for name, result in results.items()}
    height = 2 * image.shape[1] / image.shape[2]
    figure, axes = plt.subplots(
        len(rows), len(slices), figsize=(2 * len(slices), height * len(rows)), layout="constrained"
    )
    for row, (name, stack) in zip(axes, rows.items(), strict=True):
        row[0].set_ylabel(name)
        for panel, z in zip(row, slices, strict=True):
            limits = {} if name == "input" else {"vmin": 0, "vmax": 1}
            panel.imshow(stack[z], cmap="gray", **limits)
            panel.set(xticks=[], yticks=[], title=f"slice {first + z}" if name == "input" else "")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("volume", nargs="?")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)

    scene = sphere(rng)
    results = {"contours": follow_sphere(scene, "surface"), "proximity only": follow_sphere(scene, "proximity")}
    draw(args.folder / "sphere.png", [0, 10, *range(POLE - 5, POLE + 1)], scene.image, results)

    image = cylinders(rng).image
    for name, stack in (("split", image), ("merge", image[::-1])):
        result = streamtrack.track(stack, fields="evidence").compute()
        draw(args.folder / f"{name}.png", range(4, 44, 7), stack, {"contours": result})

    if args.volume:
        volume = open_volume(args.volume)
        slices = np.unique(np.linspace(0.4, 0.6, 5) * volume.shape[0] // 1).astype(int)
        shown = slice(slices[0], slices[-1] + 1)
        result = streamtrack.track(args.volume, fields="evidence").isel(z=shown).compute()
        image = volume.read((shown, *(slice(0, size) for size in volume.shape[1:])))
        draw(args.folder / "mri.png", slices - slices[0], image, {"contours": result}, first=slices[0])


if __name__ == "__main__":
    main()
