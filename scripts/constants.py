"""What each constant of the method is worth: the errors with it a quarter lower, and a third higher.

python scripts/constants.py [STAGE or CONSTANT ...] [--folder FOLDER]

The stages are calibrate, detect and track. FOLDER holds labelled stacks, as `labelled.py` describes them. Each trial
runs in a process of its own, as kernels are compiled with their constants.
"""

import argparse
import importlib
import multiprocessing
import os
import pickle
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from labelled import LabelledTruth, read_stacks
from scenes import NOISES, SCENES
from scoring import Truth

STAGES = ("calibrate", "detect", "track")
FACTORS = (3 / 4, 4 / 3)
#: These fix the sizes of loops and arrays, or the search's own steps.
STRUCTURAL = {"SAMPLE_SHAPE", "SCOUT_ROUNDS", "SCALES", "KERNEL_RADIUS"}


def constants_of(stage: str):
    return importlib.import_module(f"streamtrack.method.{stage}.constants")


def scaled(value, factor: float):
    if isinstance(value, tuple):
        return tuple(scaled(each, factor) for each in value)
    return round(value * factor) if isinstance(value, int) else type(value)(value * factor)


def trial(cases: Path, stage: str, name: str | None, factor: float) -> dict[str, list[float]]:
    """The errors of each group of stacks with one constant changed. For noise, they are the shares that are marked."""
    if name:
        setattr(constants_of(stage), name, scaled(getattr(constants_of(stage), name), factor))
    import streamtrack

    def error(image, options, truth) -> float:
        marks = streamtrack.track(image, **options).contour.values > 0
        return truth.score(marks).error if truth else marks.mean()

    return {group: [error(*case) for case in each] for group, each in pickle.loads(cases.read_bytes()).items()}


def in_fresh_process(cases: Path, stage: str, name: str | None = None, factor: float = 1):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = str(cases.parent) if stage == "calibrate" else cache
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(trial, cases, stage, name, factor).result()


def make_cases(folder: Path | None) -> dict[str, list]:
    def options_of(scene):
        return {"spacing": scene.spacing, "feature": scene.feature}

    scenes = [make(np.random.default_rng(0)) for make in SCENES.values()]
    cases = {
        "simulated": [(each.image, options_of(each), Truth(each.regions, each.spacing)) for each in scenes],
        "noise": [(make(np.random.default_rng(0), (32, 128, 128)), {}, None) for make in NOISES.values()],
    }
    if folder:
        cases["real"] = [(each.image, options_of(each), LabelledTruth(each)) for each in read_stacks(folder).values()]
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("chosen", nargs="*", default=STAGES)
    parser.add_argument("--folder", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases = Path(scratch, "cases.pickle")
        cases.write_bytes(pickle.dumps(make_cases(args.folder)))
        usual = in_fresh_process(cases, "calibrate")
        print("Change of the mean error in percent, and in brackets the largest change for one stack")
        for stage in STAGES:
            names = [name for name in vars(constants_of(stage)) if name.isupper() and name not in STRUCTURAL]
            for name in (name for name in names if {stage, name} & set(args.chosen)):
                for factor in FACTORS:
                    errors = in_fresh_process(cases, stage, name, factor)
                    changes = {group: 100 * np.subtract(errors[group], usual[group]) for group in usual}
                    cells = (f"{group} {each.mean():+.2f} ({abs(each).max():.2f})" for group, each in changes.items())
                    print(f"{name:26} x {factor:.2f}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
