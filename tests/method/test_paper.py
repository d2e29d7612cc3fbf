"""The claims of the paper's experiments, on the scenes that scripts/figures.py draws."""

import numpy as np
import pytest
from figures import FIRST_HEIGHT, POLE, RADIUS, cylinders, follow_sphere, sphere
from scoring import loops

import streamtrack


def share_of_circle(contour, radius):
    """The share of 24 sectors that have a mark near a circle about the slice's centre."""
    y, x = np.nonzero(contour) - (np.array(contour.shape)[:, None] - 1) / 2
    close = abs(np.hypot(y, x) - radius) < 2.5
    return len(set((np.arctan2(y, x)[close] // (np.pi / 12)).tolist())) / 24


@pytest.mark.parametrize("seed", range(3))
def test_tracking_holds_on_a_steep_sphere_where_proximity_loses_it(seed):
    scene = sphere(np.random.default_rng(seed))
    tracked, proximal = (follow_sphere(scene, prior).contour.values for prior in ("surface", "proximity"))
    radii = np.sqrt(RADIUS**2 - (FIRST_HEIGHT + np.arange(POLE)) ** 2)
    steep = POLE - 3
    assert radii[steep - 1] - radii[steep] > 4  # pixels a slice
    assert min(share_of_circle(tracked[z], radii[z]) for z in range(steep + 1)) > 0.8
    assert share_of_circle(proximal[10], radii[10]) > 0.9
    assert share_of_circle(proximal[steep], radii[steep]) < 0.5
    assert not any(share_of_circle(proximal[z], radii[z]) for z in range(steep + 1, POLE))
    assert not tracked[POLE + 1 :].any()


@pytest.mark.parametrize("direction", [1, -1])
def test_cylinders_split_and_merge(direction):
    scene = cylinders(np.random.default_rng(0))
    result = streamtrack.track(scene.image[::direction], initial=scene.regions[::direction][0], births=False)
    counts = np.array([loops(marks) for marks in result.contour.values[::direction]])
    assert np.mean(counts[:20] == 1) >= 0.9
    assert np.mean(counts[30:] == 2) >= 0.9
