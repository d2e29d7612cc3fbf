"""The watershed, its graph and union-find, against scipy, scikit-image and literal loops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, sparse
from skimage import measure, morphology

from streamtrack.segmenting import basin_graph
from streamtrack.segmenting.basin_graph import BasinGraph, deep_basins
from streamtrack.segmenting.components import connected_pieces
from streamtrack.segmenting.union_find import components
from streamtrack.segmenting.watershed import basins

quick = settings(max_examples=25, deadline=None, derandomize=True)
shapes = st.tuples(*[st.integers(1, 7)] * 3)
seeds = st.integers(0, 2**16)
FACES = ndimage.generate_binary_structure(3, 1)


def landscape(shape=(12, 20, 24), seed=0):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1).astype("f4")


def graph_of(height):
    labels, count = basins(height)
    return labels, BasinGraph.of(labels, count, height)


@quick
@given(seeds, st.integers(1, 60), st.integers(0, 80))
def test_components_are_scipys(seed, count, pairs):
    first, second = np.random.default_rng(seed).integers(count, size=(2, pairs))
    links = sparse.coo_array((np.ones(pairs), (first, second)), (count, count))
    assert np.array_equal(components(count, first, second), sparse.csgraph.connected_components(links, False)[1])


@quick
@given(seeds, shapes)
def test_pieces_are_those_of_scikit_image(seed, shape):
    values = np.random.default_rng(seed).integers(3, size=shape, dtype="u1")
    labels, count = connected_pieces(values)
    assert np.array_equal(labels, measure.label(values, connectivity=1))
    assert count == labels.max()
    in_slices = sum(measure.label(plane, connectivity=1).max() for plane in values)
    assert connected_pieces(values, within_slices=True)[1] == in_slices


@quick
@given(seeds, shapes)
def test_each_voxel_drains_to_its_lowest_neighbour_with_ties_to_the_earlier(seed, shape):
    height = np.random.default_rng(seed).choice([0, 1, 2, 3, np.inf], shape).astype("f4")
    ranks = np.argsort(np.argsort(height, None, kind="stable")).reshape(shape)
    lowest = ndimage.minimum_filter(ranks, footprint=FACES, mode="nearest")
    inside = np.isfinite(height)
    labels, count = basins(height)
    assert np.array_equal(labels > 0, inside)
    assert np.array_equal(labels[inside], labels.ravel()[np.argsort(ranks, None)][lowest[inside]])
    assert labels[inside & (lowest == ranks)].tolist() == list(range(1, count + 1))


def test_the_graph_sums_up_regions_and_borders():
    height = np.random.default_rng(0).normal(size=(5, 9, 8)).astype("f4")
    height[2, 3:6] = np.inf
    labels, graph = graph_of(height)
    faces = {}
    for axis in range(3):
        ids, tops = np.moveaxis(labels, axis, 0), np.moveaxis(height, axis, 0)
        for a, b, top in zip(ids[1:].flat, ids[:-1].flat, np.maximum(tops[1:], tops[:-1]).flat, strict=True):
            if a and b and a != b:
                faces.setdefault((min(a, b), max(a, b)), []).append(top)
    assert len(graph.borders) == len(faces)
    for border in graph.borders:
        tops = faces[border["first"], border["second"]]
        assert (border["area"], border["saddle"]) == (len(tops), min(tops))
        assert border["total"] == pytest.approx(sum(tops), abs=1e-5)
    ids = np.arange(1, labels.max() + 1)
    assert np.array_equal(graph.regions["voxels"][1:], np.bincount(labels.ravel())[1:])
    assert np.array_equal(graph.regions["floor"][1:], ndimage.minimum(height, labels, ids))


def test_labels_with_very_many_neighbours_lose_none():
    labels = np.random.default_rng(0).integers(1, 61, (20, 20, 20), dtype="i4")
    assert len(BasinGraph.of(labels, 60, np.zeros(labels.shape, "f4")).borders) == 60 * 59 // 2


@pytest.mark.parametrize("depth", [0.02, 0.1, 0.25])
def test_flooding_leaves_one_region_for_each_h_minimum(depth):
    height = landscape()
    labels, graph = graph_of(height)
    flooded = graph.flooded(depth)
    minima = morphology.h_minima(height, depth, FACES) > 0
    assert sorted(flooded.owners[labels][minima]) == list(range(1, len(flooded.regions)))


@pytest.mark.parametrize("depth", [0.3, 1.0])
def test_crowded_basins_are_flooded_to_the_same_minima_before_their_graph_is_made(depth):
    height = np.random.default_rng(0).normal(size=(12, 20, 24)).astype("f4")
    labels, graph = deep_basins(height, depth)
    minima = morphology.h_minima(height, depth, FACES) > 0
    assert labels.max() < basins(height)[1]
    assert sorted(graph.owners[labels][minima]) == list(range(1, len(graph.regions)))


def test_agglomeration_equals_merging_the_lowest_mean_border_one_at_a_time():
    def mean_height(graph):
        return graph.borders["total"] / graph.borders["area"]

    _, graph = graph_of(landscape((8, 14, 14)))
    greedy = graph
    while (costs := mean_height(greedy)).min() < 0.02:
        lowest = greedy.borders[[costs.argmin()]]
        greedy = greedy.merged(components(len(greedy.regions), lowest["first"], lowest["second"]))
    assert 2 < len(greedy.regions) < len(graph.regions)
    assert np.array_equal(graph.agglomerated(mean_height, 0.02).owners, greedy.owners)


def test_saddles_are_ordered_as_by_a_stable_sort():
    heights = np.random.default_rng(0).choice(
        np.array([-np.inf, -2.5, -1e-40, -0.0, 0.0, 1e-40, 3, 3.5, np.inf], "f4"), 999
    )
    assert np.array_equal(basin_graph._stable_order(heights), np.argsort(heights, kind="stable"))
