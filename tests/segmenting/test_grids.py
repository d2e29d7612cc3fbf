"""Filters, binning, refining, tiling and stitching, against scipy, scikit-image and literal formulas."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.measure import block_reduce

from streamtrack.core.boxes import whole
from streamtrack.execute.source import Source
from streamtrack.segmenting import tiles, working
from streamtrack.segmenting.filters import distance_inside, gradient_magnitude, otsu_threshold
from streamtrack.segmenting.resampling import coarse_shape, refined, surrounding
from streamtrack.segmenting.stitching import matching_regions
from streamtrack.segmenting.working import Scale, WorkingVolume

quick = settings(max_examples=25)
seeds = st.integers(0, 2**16)
shapes = st.tuples(*[st.integers(1, 13)] * 3)
factors = st.tuples(*[st.integers(1, 4)] * 3)


def some_box(rng, shape):
    return tuple(slice(*sorted(rng.choice(size + 1, 2, replace=False).tolist())) for size in shape)


@quick
@given(seeds, shapes)
def test_the_distance_is_scipys_up_to_its_cap(seed, shape):
    inside = np.random.default_rng(seed).random(shape) < 0.97
    inside[0, 0, 0] = False
    expected = np.minimum(ndimage.distance_transform_edt(inside, (2, 0.7, 1)), 4.5)
    assert np.allclose(distance_inside(inside, (2, 0.7, 1), 4.5), expected, atol=1e-5)


def test_the_gradient_is_numpys_inside_and_zero_beside_missing_data():
    image = np.random.default_rng(0).normal(size=(6, 7, 40)).astype("f4")
    image[3, 3, 20] = np.nan
    expected = np.nan_to_num(np.linalg.norm(np.gradient(image, 2, 1, 0.5), axis=0))
    assert np.allclose(gradient_magnitude(image, (2, 1, 0.5))[1:-1, 1:-1, 1:-1], expected[1:-1, 1:-1, 1:-1], atol=1e-5)


def test_otsus_threshold_is_that_of_scikit_image():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0, 1, 9000), rng.normal(4, 2, 2000)]
    assert otsu_threshold(values) == pytest.approx(threshold_otsu(values), abs=np.ptp(values) / 256)


@quick
@given(seeds, shapes, factors, st.sampled_from(["u2", "f8"]))
@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_any_window_holds_the_means_of_the_voxels_with_data(seed, shape, factors, dtype):
    rng = np.random.default_rng(seed)
    raw = rng.integers(100, 200, shape).astype(dtype)
    if dtype == "f8":
        raw[rng.random(shape) < 0.3] = np.nan
    volume = WorkingVolume(Source(lambda box: raw[box].copy(), shape, raw.dtype), Scale(150, -50, None), factors)
    image, has_missing = volume.read(whole(volume.shape))
    expected = (150 - block_reduce(raw.astype(float), factors, np.nanmean, np.nan)) / 50
    assert np.allclose(image, expected, atol=1e-5, equal_nan=True)
    assert has_missing == np.isnan(raw).any()
    window = some_box(rng, volume.shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(working, "SLAB_VOXELS", 1)
        patch.setattr(working, "NARROWEST_COLUMN", 5)
        patch.setattr(Source, "slab_depth", lambda *_: 3)
        assert np.array_equal(volume.read(window)[0], image[window], equal_nan=True)


@quick
@given(seeds, shapes, factors)
def test_refining_gives_any_box_the_label_with_the_most_interpolated_votes(seed, shape, factors):
    rng = np.random.default_rng(seed)
    coarse = coarse_shape(shape, factors)
    labels = rng.integers(4, size=coarse, dtype="u4")
    firmness = rng.integers(1, 256, coarse, dtype="u1")
    found = refined(labels, firmness, whole(coarse), factors, whole(shape))
    at = [(axis + 0.5) / factor - 0.5 for axis, factor in zip(np.indices(shape), factors, strict=True)]
    votes = [ndimage.map_coordinates(1.0 * firmness * (labels == n), at, order=1, mode="nearest") for n in range(4)]
    assert np.allclose(np.choose(found, votes), np.max(votes, axis=0), atol=1e-3)
    box = some_box(rng, shape)
    held = surrounding(box, factors, coarse)
    assert np.array_equal(refined(labels[held].copy(), firmness[held].copy(), held, factors, box), found[box])


@quick
@given(st.tuples(*[st.integers(1, 30_000)] * 3), st.tuples(*[st.integers(0, 30)] * 3))
def test_a_tile_with_its_margin_is_bounded_and_holds_whole_chunks(shape, margin):
    tile = tiles.tile_shape(shape, margin)
    assert math.prod(np.minimum(np.add(tile, np.multiply(2, margin)), shape)) <= tiles.WINDOW_VOXELS
    assert tile[0] % tiles.CHUNK_DEPTH == 0 or tile[0] == shape[0]


def test_wide_branches_are_linked_and_slivers_are_not():
    branches = np.repeat([1, 0, 2, 3], [30, 5, 20, 2])[None].repeat(2, axis=0)
    trunk = np.full_like(branches, 7)
    first, second = matching_regions(branches, trunk, wide_area=10)
    assert (first.tolist(), second.tolist()) == ([1, 2], [7, 7])
