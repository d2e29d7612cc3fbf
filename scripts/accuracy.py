"""The tables of docs/accuracy.md: streamtrack with no settings, with parts left out, and beside tuned peers.

python scripts/accuracy.py [real] [simulated] [noise] [--folder FOLDER] [--seed N] [--no-peers]

FOLDER holds labelled stacks, as `labelled.py` describes them.
"""

import argparse
import itertools
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
from labelled import LabelledTruth, read_stacks
from peers import LINE_PEERS, STEP_PEERS
from scenes import NOISES, SCENES
from scoring import Truth

import streamtrack
from streamtrack.method.track import sweep


def skip(*_) -> None:
    """Stands in for a step that is left out."""


ABLATIONS = {
    "texture kept": {"contrast": 0},
    "no previous slice": {"prior": "none"},
    "no hysteresis": {"hysteresis": skip},
    "neither": {"prior": "none", "hysteresis": skip},
    "proximity only": {"prior": "proximity"},
    "no relaxation": {"relax": False},
}
#: The settings that peers are tuned over: sigma, and two thresholds.
GRID = (np.geomspace(0.7, 5.6, 10), 1 - np.geomspace(0.6, 0.004, 13), np.linspace(0.3, 0.9, 5))


def marks_of(image, hysteresis=sweep.hysteresis, **options) -> np.ndarray:
    with mock.patch.object(sweep, "hysteresis", hysteresis):
        return streamtrack.track(image, **options).contour.values > 0


def tuned_error(peer, scene, truth) -> float:
    """The least error found by descending the grid, with the truth in hand, from the best of a coarse scan."""
    image = scene.image.astype(np.float32) * (-1 if scene.feature == "dark-line" else 1)
    voxel = np.array(scene.spacing) / scene.spacing[2]

    @cache
    def error(place: tuple[int, ...]) -> float:
        sigma, quantile, share = (float(axis[at]) for axis, at in zip(GRID, place, strict=True))
        return truth.score(peer(image, np.maximum(sigma / voxel, 0.5), quantile, share) > 0).error

    def around(place: tuple[int, ...]) -> list[tuple[int, ...]]:
        steps = [step for step in itertools.product((0, 1, -1), repeat=3) if np.count_nonzero(step) < 3]
        return [tuple(np.clip(np.add(place, step), 0, [len(axis) - 1 for axis in GRID])) for step in steps]

    place = min(itertools.product((1, 4, 7), (2, 5, 8), [2]), key=error)
    while (best := min(around(place), key=error)) != place:
        place = best
    return error(place)


def print_row(*cells) -> None:
    print("|", " | ".join(f"{100 * cell:.1f}" if isinstance(cell, float) else cell for cell in cells), "|", flush=True)


def print_errors(scenes: dict, truth_of, with_peers: bool) -> None:
    header = ["Stack", "streamtrack", *["best tuned peer"] * with_peers, *ABLATIONS]
    print_row(*header)
    print_row(*["---"] * len(header))
    rows = []
    for name, scene in scenes.items():
        truth = truth_of(scene)
        given = {"spacing": scene.spacing, "feature": scene.feature}
        given["calibration"] = streamtrack.track(scene.image, **given)
        row = [truth.score(marks_of(scene.image, **given, **options)).error for options in ({}, *ABLATIONS.values())]
        shown = list(row)
        if with_peers:
            peers = STEP_PEERS if scene.feature == "step" else LINE_PEERS
            error, best = min((tuned_error(peer, scene, truth), title) for title, peer in peers.items())
            row.insert(1, error)
            shown.insert(1, f"{100 * error:.1f} ({best})")
        rows.append(row)
        print_row(name, *shown)
    print_row("mean", *np.mean(rows, axis=0))


def real(args) -> None:
    print_errors(read_stacks(args.folder), LabelledTruth, not args.no_peers)


def simulated(args) -> None:
    scenes = {name: make(np.random.default_rng(args.seed)) for name, make in SCENES.items()}
    print_errors(scenes, lambda scene: Truth(scene.regions, scene.spacing), not args.no_peers)


def noise(args) -> None:
    sigmas = (None, 0.8, 1.5, 3)
    print_row("Noise", *(f"sigma {sigma or 'chosen'}" for sigma in sigmas))
    print_row(*["---"] * (1 + len(sigmas)))
    for name, make in NOISES.items():
        stack = make(np.random.default_rng(args.seed), (64, 256, 256))
        print_row(name, *(f"{1e5 * marks_of(stack, sigma=sigma).mean():.1f}" for sigma in sigmas))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (real, simulated, noise)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help="default: all; `real` needs a folder")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    for title in arguments.tables or list(tables)[not arguments.folder :]:
        tables[title](arguments)
        print()
