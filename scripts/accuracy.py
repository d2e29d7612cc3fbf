"""The tables of docs/accuracy.md: streamtrack with no settings, with parts left out, and beside tuned peers.

python scripts/accuracy.py [--seed N] [--no-peers]
"""

import argparse
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from unittest import mock

import numpy as np
from peers import PEERS
from scenes import NOISES, SCENES, Scene
from scoring import Truth

import streamtrack
from streamtrack.method.track import evidence, sweep
from streamtrack.method.track import hysteresis as extension


def skip(*_) -> None:
    """Stands in for a step that is left out."""


ABLATIONS = {
    "no previous slice": {"prior": "none"},
    "no extension": {"extend": skip},
    "neither": {"prior": "none", "extend": skip},
    "proximity only": {"prior": "proximity"},
    "no relaxation": {"relax": False},
}
#: The settings that peers are tuned over: sigma, upper threshold and lower threshold.
GRID = (np.geomspace(0.8, 5, 11), 1 - np.geomspace(0.6, 0.004, 13), np.linspace(0.3, 0.9, 5))


def marks_of(image, birth_factor=1.0, extend=extension.extend, **options) -> np.ndarray:
    with mock.patch.multiple(
        sweep, birth_prior=lambda density: birth_factor * evidence.birth_prior(density), extend=extend
    ):
        return streamtrack.track(image, **options).contour.values > 0


def matching_birth_factor(options: dict, rng: np.random.Generator) -> float:
    """The factor on the birth prior that gives an ablation the whole method's false alarms.

    Defaults give too few to count, so both are compared at the prior of the most crowded stacks.
    """
    noise = rng.standard_normal((128, 384, 384), np.float32)
    loosest = evidence.COMMONEST_BIRTHS / evidence.RAREST_BIRTHS
    wanted, factors = marks_of(noise, loosest).mean(), 2.0 ** np.arange(-4, 6)
    alarms = [marks_of(noise, loosest * factor, **options).mean() for factor in factors]
    return float(2 ** np.interp(wanted, alarms, np.log2(factors)))


def tuned_error(peer, scene: Scene, truth: Truth) -> float:
    """The least error found by descending the grid, with the truth in hand, from the best of a coarse scan."""
    image = scene.image.astype(np.float32)

    @cache
    def error(place: tuple[int, ...]) -> float:
        sigma, quantile, share = (
            float(axis[np.clip(at, 0, len(axis) - 1)]) for axis, at in zip(GRID, place, strict=True)
        )
        return truth.score(peer(image, np.maximum(sigma / np.array(scene.spacing), 0.5), quantile, share) > 0).error

    place = min(itertools.product((2, 5, 8), (2, 6, 10), [2]), key=error)
    steps = [step for step in itertools.product((0, 1, -1), repeat=3) if np.count_nonzero(step) < 3]
    while (best := min((tuple(np.add(place, step)) for step in steps), key=error)) != place:
        place = best
    return error(place)


def print_row(*cells) -> None:
    print("|", " | ".join(f"{100 * cell:.1f}" if isinstance(cell, float) else cell for cell in cells), "|", flush=True)


def errors_on(name: str, seed: int, variants: list[dict], peers: dict) -> list[float]:
    """Canny finds steps, so the peers sit out a scene of lines."""
    scene = SCENES[name](np.random.default_rng(seed))
    truth, given = Truth(scene.regions, scene.spacing), {"spacing": scene.spacing, "feature": scene.feature}
    ours = [truth.score(marks_of(scene.image, **given, **options)).error for options in variants]
    return ours + [tuned_error(peer, scene, truth) if scene.feature == "step" else np.nan for peer in peers.values()]


def print_errors(seed: int, peers: dict) -> None:
    rng = np.random.default_rng(seed)
    variants = [{}, *({**each, "birth_factor": matching_birth_factor(each, rng)} for each in ABLATIONS.values())]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        rows = np.array(list(pool.map(partial(errors_on, seed=seed, variants=variants, peers=peers), SCENES)))
    print_row("Scene", "streamtrack", *ABLATIONS, *peers)
    print_row(*["---"] * (1 + len(variants) + len(peers)))
    for name, row in zip(SCENES, rows, strict=True):
        print_row(name, *("" if np.isnan(error) else error for error in row))
    print_row("mean, without walls", *rows[[name != "walls" for name in SCENES]].mean(axis=0))


def print_false_alarms(seed: int) -> None:
    sigmas = (None, 0.8, 1.5, 3)
    print_row("Noise", *(f"sigma {sigma or 'chosen'}" for sigma in sigmas))
    print_row(*["---"] * (1 + len(sigmas)))
    for name, make in NOISES.items():
        noise = make(np.random.default_rng(seed), (128, 256, 256))
        print_row(name, *(f"{1e5 * marks_of(noise, sigma=sigma).mean():.1f}" for sigma in sigmas))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    print_errors(args.seed, {} if args.no_peers else PEERS)
    print()
    print_false_alarms(args.seed)
