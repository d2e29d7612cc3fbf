"""The numerical methods and the masks, against independent references."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from streamtrack.core.boxes import whole
from streamtrack.following.masks import Patch, SparseMask
from streamtrack.following.shapes import dilated, outlines_of
from streamtrack.following.solvers.closed_path import LAPS, best_closed_path
from streamtrack.following.solvers.random_walker import chances
from streamtrack.following.solvers.total_variation import best_region


def test_a_ball_is_kept_only_if_its_gain_pays_for_its_surface():
    """A ball of radius r breaks even at a gain of 3 / r, whatever the voxels' shape."""
    z, y, x = np.ogrid[-8:8, -16:16, -16:16]
    ball = (2 * z) ** 2 + y**2 + x**2 < 12**2
    cost = np.ones(ball.shape, np.float32)
    for gain, expected in ((0.35, ball), (0.2, np.zeros_like(ball))):
        found = best_region(np.where(ball, gain, -1).astype(np.float32), cost, ball, np.array([2, 1, 1]), 400)
        assert np.count_nonzero(found != expected) < 0.1 * ball.sum()


def test_chances_solve_the_laplace_equation():
    rng = np.random.default_rng(0)
    first, second = np.nonzero(np.triu(rng.random((60, 60)) < 0.1, 1))
    weights = np.exp(-8 * rng.random(len(first)))
    to_object, to_rest = rng.random((2, 60)) * (rng.random((2, 60)) < 0.1)
    joined = np.zeros((60, 60))
    joined[first, second] = joined[second, first] = weights
    expected = np.linalg.solve(np.diag(joined.sum(axis=0) + to_object + to_rest + 1e-9) - joined, to_object)
    assert np.abs(chances(first, second, weights, to_object, to_rest) - expected).max() < 1e-3


def test_the_path_is_the_best_of_all():
    scores = np.random.default_rng(1).random((3, 3))

    def total(path):
        return np.tile(scores, (LAPS, 1))[range(len(path)), path].sum() - 0.2 * np.abs(np.diff(path)).sum()

    best = max(itertools.product(range(3), repeat=3 * LAPS), key=total)
    assert best_closed_path(scores, 2, 0.2).tolist() == list(best[3:6])


@given(st.integers(0, 20))
def test_a_sparse_mask_is_the_dense_one(seed):
    rng = np.random.default_rng(seed)
    dense = np.zeros((40, 140, 140), bool)
    sparse = SparseMask()
    for adds in (True, True, False):
        box = tuple(slice(rng.integers(size - 20), rng.integers(size - 15, size)) for size in dense.shape)
        part = rng.random(dense[box].shape) < 0.5
        assert sparse.covers_some_of(Patch.of(part, box)) == (dense[box] & part).any()
        dense[box] = (dense[box] | part) if adds else (dense[box] & ~part)
        sparse.add(part, box) if adds else sparse.remove(Patch.of(part, box))
    assert np.array_equal(sparse.on(whole(dense.shape)), dense)
    assert sparse.size == dense.sum()


def test_dilation_is_scipys():
    mask = np.random.default_rng(0).random((9, 12, 15)) < 0.01
    assert np.array_equal(dilated(mask, 2), ndimage.maximum_filter(mask, 5))


def test_outlines_run_along_rows_and_columns():
    outlines = outlines_of(np.pad(np.full((4, 5), 3), 2))
    assert outlines[2, 3:6].tolist() == [1, 1, 1]
    assert outlines[3:5, 2].tolist() == [2, 2]
    assert np.count_nonzero(outlines) == 14
