"""The accuracy of `segment`, with the right diameter and a wrong one, and with parts of its method switched off.

    python scripts/segment_accuracy.py [FOLDER]

FOLDER holds HDF5 files with the (z, y, x) datasets `raw` and `label`, and these attributes: `spacing`; `feature`;
`objects`, whether the labels are single objects and not phases; and `sections`, whether each slice is labelled by
itself. Simulated scenes are always scored too.
"""

import argparse
import logging
import math
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
from segment_scenes import Scene, balls, by_section, materials, object_f1, phase_dice, walls

import streamtrack
from streamtrack.segmenting import objects, phase_search, phases

DIAMETER_ERRORS = {"given": 1, "a third less": 2 / 3, "a third more": 4 / 3}
#: For each kind of region, the constants and functions that switch off one use of the image's edges.
ABLATIONS = {
    "objects": {
        "one level": lambda: patch.multiple(objects, LEVEL_SHARES=(0, 0), LEAST_LEVEL=0.5),
        "one low level": lambda: patch.multiple(objects, LEVEL_SHARES=(0, 0), LEAST_LEVEL=0.35),
        "any outline": lambda: patch.multiple(objects, LEAST_EDGE_SHARE=0.0, LEAST_EDGE_OVER_NOISE=0.0),
    },
    "cells": {},
    "phases": {
        "no shading": lambda: patch.object(phase_search, "NEGLIGIBLE_DEVIATION", math.inf),
        "rims kept": lambda: patch.object(phases, "clear_rims"),
    },
}


def read_scene(path):
    """A labelled stack, with the diameter that a user would give: that of its 75th percentile, to two digits."""
    with h5py.File(path) as file:
        image = file["raw"][:]
        labels = file["label"][:]
        facts = dict(file.attrs)
    options = {"spacing": facts["spacing"], "feature": facts["feature"]}
    if facts["objects"]:
        sizes = np.bincount(labels.ravel())[1:]
        typical = np.quantile(sizes[sizes > 0], 0.75)
        if facts["sections"]:
            diameter = math.sqrt(4 / math.pi * typical * math.prod(facts["spacing"][1:]))
        else:
            diameter = math.cbrt(6 / math.pi * typical * math.prod(facts["spacing"]))
        options["diameter"] = float(f"{diameter:.2g}")
    return Scene(image, labels, options)


def score(scene, **changes):
    result = streamtrack.segment(scene.image, **(scene.options | changes))
    if "phase" in result:
        return phase_dice(scene.labels, result.phase.values)
    region = result.region.values
    labelled_by_section = not (scene.labels[1:] == scene.labels[:-1])[scene.labels[1:] > 0].any()
    return object_f1(scene.labels, by_section(region) if labelled_by_section else region)


def scores(scene):
    diameter = scene.options.get("diameter")
    target = "phases" if diameter is None else "objects" if scene.options.get("feature", "step") == "step" else "cells"
    if target == "phases":
        found = {"Dice": score(scene)}
    else:
        found = {name: score(scene, diameter=diameter * ratio) for name, ratio in DIAMETER_ERRORS.items()}
    if target == "cells":
        found["none"] = score(scene, diameter=None)
    for name, switched_off in ABLATIONS[target].items():
        with switched_off():
            found[name] = score(scene)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    folder = parser.parse_args().folder
    logging.getLogger("streamtrack").setLevel(logging.ERROR)
    scenes = {path.stem: read_scene(path) for path in (sorted(folder.glob("*.h5")) if folder else ())}
    scenes |= {
        "touching balls": balls(),
        "fading balls": balls(noise=0.08, dimmest=0.3),
        "noisy walls": walls(noise=0.5),
        "noisy pores": materials(noise=1.0),
        "shaded pores": materials(shading=1.0),
        "shaded tissues": materials(levels=(0, 1, 1.6), scale=6, noise=0.2, shading=0.25),
    }
    for name, scene in scenes.items():
        print(f"{name:16}", " | ".join(f"{label} {value:.3f}" for label, value in scores(scene).items()), flush=True)


if __name__ == "__main__":
    main()
