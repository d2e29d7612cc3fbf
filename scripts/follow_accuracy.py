"""Accuracy and time of `streamtrack.follow`, beside a 3D marker watershed. Prints Markdown tables.

    python scripts/follow_accuracy.py [FOLDER_OR_FILE ...] [--objects 6]      needs scikit-image and h5py

Each .h5 file holds `raw` and `label`, and perhaps the attributes `spacing` and `feature`. Its largest objects are
followed from their true outline on their largest slice, and from a dab in it. The watershed gets the outline, and the
better of two scales for each object; its time is that of one. Without a file, the simulated scenes are used.
"""

import argparse
import logging
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from follow_scenes import SCENES, dice
from scipy import ndimage as ndi

import streamtrack
from streamtrack.following.memo import MEMO

WATERSHED_SCALES = (1, 2)
#: The watershed's markers keep this many pixels from the outline, and a dab has this radius.
CLEARANCE = 2
DAB_RADIUS = 2
#: An object with a lower Dice has failed, and one with a higher is good.
FAILED = 0.6
GOOD = 0.8


class Case(NamedTuple):
    image: np.ndarray
    truth: np.ndarray
    painted: int
    spacing: tuple[float, ...]
    feature: str = "step"


class Run(NamedTuple):
    dice: float
    seconds: float
    doubtful: bool = False


def labelled_groups(paths, count):
    import h5py

    for path in (each for given in paths for each in (sorted(given.rglob("*.h5")) if given.is_dir() else [given])):
        with h5py.File(path) as file:
            if file.attrs.get("sections"):  # labelled slice by slice, so it has no objects to follow
                continue
            image = file["raw"][:]
            labels = file["label"][:]
            facts = (tuple(file.attrs.get("spacing", (1, 1, 1))), file.attrs.get("feature", "step"))
        values, sizes = np.unique(labels[labels > 0], return_counts=True)
        truths = [labels == value for value in values[np.argsort(-sizes, kind="stable")[:count]]]
        yield path.stem, [Case(image, truth, int(truth.sum((1, 2)).argmax()), *facts) for truth in truths]


def simulated_groups(count):
    for make in SCENES.values():
        scenes = [make(np.random.default_rng(1000 + draw)) for draw in range(count)]
        yield make.__doc__.rstrip("."), [Case(each.image, each.truth, each.painted, each.spacing) for each in scenes]


def dab_in(outline):
    depth = ndi.distance_transform_edt(np.pad(outline, 1))[1:-1, 1:-1]
    offsets = np.indices(depth.shape).T - np.unravel_index(depth.argmax(), depth.shape)
    return outline & (np.linalg.norm(offsets, axis=-1).T <= DAB_RADIUS)


def followed(case, paint):
    MEMO.clear()
    start = time.perf_counter()
    result = streamtrack.follow(case.image, {case.painted: paint}, spacing=case.spacing, feature=case.feature)
    region = result.region.values == 1
    seconds = time.perf_counter() - start
    return Run(dice(region, case.truth), seconds, result.attrs["streamtrack"]["regions"][0]["doubtful"])


def flooded(case, scale):
    from skimage.segmentation import watershed

    outline = case.truth[case.painted]
    start = time.perf_counter()
    markers = np.zeros(case.image.shape, np.int32)
    markers[case.painted][ndi.binary_erosion(outline, iterations=CLEARANCE)] = 1
    markers[case.painted][ndi.distance_transform_edt(~outline) > CLEARANCE] = 2
    image = case.image.astype(np.float32) * (-1 if case.feature == "dark-line" else 1)
    landscape = ndi.gaussian_gradient_magnitude if case.feature == "step" else ndi.gaussian_filter
    region = watershed(landscape(image, scale * min(case.spacing) / np.array(case.spacing)), markers) == 1
    return Run(dice(region, case.truth), time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--objects", type=int, default=6, help="objects of each stack, or draws of each scene")
    parser.add_argument("--no-watershed", action="store_true", help="leave out the watershed, which is slow")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Stack | Objects | Outline | Dab | Watershed | Outline, s | Dab, s | Watershed, s |\n|" + "---|" * 8)
    rows = []
    ours = []
    for name, cases in labelled_groups(args.paths, args.objects) if args.paths else simulated_groups(args.objects):
        followed(cases[0], cases[0].truth[cases[0].painted])  # loads the kernels
        outlined = [followed(case, case.truth[case.painted]) for case in cases]
        dabbed = [followed(case, dab_in(case.truth[case.painted])) for case in cases]
        peers = [Run(np.nan, np.nan)]
        if not args.no_watershed:
            peers = [max(flooded(case, scale) for scale in WATERSHED_SCALES) for case in cases]
        ours += outlined + dabbed
        rows.append(np.array([np.mean(runs, axis=0)[:2] for runs in (outlined, dabbed, peers)]).T.ravel())
        print("|", name, "|", len(cases), *(f"| {figure:.3f}" for figure in rows[-1]), "|", flush=True)
    print("| **Mean** |", *(f"| **{figure:.3f}**" for figure in np.mean(rows, axis=0)), "|\n")
    failed = [run.doubtful for run in ours if run.dice < FAILED]
    good = [run.doubtful for run in ours if run.dice > GOOD]
    print(f"Called doubtful: {sum(failed)} of {len(failed)} under {FAILED}, {sum(good)} of {len(good)} over {GOOD}.")


if __name__ == "__main__":
    main()
