"""Solids of known size, drawn with partial volumes and noise, and tracked into stores."""

import itertools
from functools import partial

import numpy as np
import pytest

import streamtrack


def draw(solid, size, spacing=(1, 1, 1), noise=0.2, seed=0):
    """The share of each voxel in `solid(z, y, x)`, whose origin is near the middle of a stack of `size`."""
    axes = [
        np.arange(0, length - step / 2, step) - length / 2 + 0.2 for length, step in zip(size, spacing, strict=True)
    ]
    grid, nudges = np.meshgrid(*axes, indexing="ij", sparse=True), list(itertools.product((-1 / 3, 0, 1 / 3), repeat=3))
    image = np.zeros([len(axis) for axis in axes])
    for nudge in nudges:
        image += solid(*(axis + by * step for axis, by, step in zip(grid, nudge, spacing, strict=True))) / len(nudges)
    return np.random.default_rng(seed).normal(image, noise).astype(np.float32)


def track(folder, image, **options):
    return streamtrack.track(image, folder.mktemp("stack") / "result.zarr", fields=["surface"], **options)


@pytest.fixture(scope="session")
def drawn():
    return draw


@pytest.fixture(scope="session")
def tracked(tmp_path_factory):
    return partial(track, tmp_path_factory)


@pytest.fixture(scope="session")
def mixed(drawn):
    """A hollow ball of radii 14 and 7, a faint ball of radius 9, and a tube that runs through the whole stack."""

    def solids(z, y, x):
        from_first = np.sqrt(z**2 + y**2 + (x + 24) ** 2)
        faint = (z - 5) ** 2 + y**2 + (x - 6) ** 2 < 81
        return ((from_first < 14) & (from_first > 7)) + 0.5 * faint + (np.hypot(y - 0.2 * z, x - 30) < 6)

    return drawn(solids, (44, 44, 90), noise=0.1)


@pytest.fixture(scope="session")
def mixed_result(tracked, mixed):
    return tracked(mixed, sigma=1.2)
