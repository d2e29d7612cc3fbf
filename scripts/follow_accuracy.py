"""Dice of `streamtrack.follow` on simulated objects, beside a 3D marker watershed. Prints a Markdown table.

    python scripts/follow_accuracy.py [--draws 3] [--seed 1000]      needs scikit-image

Both get one outlined slice, exact or sloppy. The watershed also gets the best of three scales for each scene.
"""

import argparse

import numpy as np
from follow_scenes import SCENES, dice, sloppy
from scipy import ndimage as ndi
from skimage.segmentation import watershed

import streamtrack

WATERSHED_SCALES = (1, 2, 3)
#: The watershed's markers keep this many pixels from the painted outline.
CLEARANCE = 2


def followed(scene, outline):
    return streamtrack.follow(scene.image, {scene.painted: outline}, spacing=scene.spacing).region.values == 1


def flooded(scene, outline, scale):
    markers = np.zeros(scene.image.shape, np.int32)
    markers[scene.painted] = (ndi.distance_transform_edt(outline) > CLEARANCE) + 2 * (
        ndi.distance_transform_edt(~outline) > CLEARANCE
    )
    return watershed(ndi.gaussian_gradient_magnitude(scene.image, scale / np.array(scene.spacing)), markers) == 1


def scores(make, draws, seed):
    """Mean Dice of follow and of the watershed from the exact outline, and then from a sloppy one."""
    found = []
    for draw in range(draws):
        rng = np.random.default_rng(seed + draw)
        scene = make(rng)
        exact = scene.truth[scene.painted]
        for outline in (exact, sloppy(rng, exact)):
            regions = [followed(scene, outline), *(flooded(scene, outline, scale) for scale in WATERSHED_SCALES)]
            found.append([dice(region, scene.truth) for region in regions])
    means = np.reshape(found, (draws, 2, -1)).mean(axis=0)
    return [score for ours, *theirs in means for score in (ours, max(theirs))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1000)
    args = parser.parse_args()
    print("| Scene | follow | watershed | follow, sloppy | watershed, sloppy |\n|---|---|---|---|---|")
    rows = []
    for make in SCENES.values():
        rows.append(scores(make, args.draws, args.seed))
        print("|", make.__doc__.rstrip("."), *(f"| {score:.3f}" for score in rows[-1]), "|", flush=True)
    print("| **Mean**", *(f"| **{score:.3f}**" for score in np.mean(rows, axis=0)), "|")


if __name__ == "__main__":
    main()
