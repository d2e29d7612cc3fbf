"""The region adjacency graph of a watershed, and the merging of its regions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamtrack._simd.jit import inline, lean_kernel, unsigned
from streamtrack.segmenting.components import relabel
from streamtrack.segmenting.union_find import components, find, join, number_sets, singletons
from streamtrack.segmenting.watershed import basins

#: Room for this many borders a region is tried first. Basins of noise have about seven.
BORDERS_PER_REGION = 10
#: Basins of fewer voxels than this, on average, would have a graph larger than the landscape.
CROWDED = 50
#: Fibonacci hashing: 2**64 over the golden ratio.
HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)

REGION = np.dtype([("voxels", "i8"), ("total", "f8"), ("floor", "f4")], align=True)
BORDER = np.dtype([("first", "i4"), ("second", "i4"), ("area", "i4"), ("saddle", "f4"), ("total", "f8")], align=True)


@dataclass(frozen=True)
class BasinGraph:
    """Regions of a landscape and the borders between them. Region 0 is the outside, and has no borders.

    Attributes
    ----------
    regions
        For each: its number of `voxels`, the `total` of their heights, and its `floor`, the lowest of them.
    borders
        For each pair of regions that touch, `first` < `second`: the `area` in voxel faces, the `total` of the faces'
        heights, and the `saddle`, the lowest of them. A face is as high as the higher of its two voxels.
    owners
        For each label of the watershed, the region that it is now a part of.
    """

    regions: np.ndarray
    borders: np.ndarray
    owners: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, count: int, height: np.ndarray) -> "BasinGraph":
        """The graph of (z, y, x) int32 labels from 0 to `count`, over float32 heights."""
        labels = np.ascontiguousarray(labels)
        height = np.ascontiguousarray(height)
        room = BORDERS_PER_REGION * (count + 1)
        while True:
            regions = _empty_regions(count + 1)
            borders = np.empty(room, BORDER)
            found = _scan(labels.ravel(), height.ravel(), labels.shape, regions, borders, _empty_table(room))
            if found < room:
                return cls(regions, borders[:found], singletons(count + 1))
            room *= 2

    def merged(self, groups: np.ndarray) -> "BasinGraph":
        """The graph in which each region has become the one that `groups` gives for it. 0 is the outside."""
        regions = _empty_regions(int(groups.max()) + 1)
        borders = np.empty(len(self.borders) + 1, BORDER)
        found = _contract(self.regions, self.borders, groups, regions, borders, _empty_table(len(borders)))
        return BasinGraph(regions, borders[:found].copy(), groups[self.owners])

    def flooded(self, depth: float) -> "BasinGraph":
        """Let each basin less than `depth` deep spill over its lowest saddle, as the h-minima transform does."""
        parents = singletons(len(self.regions))
        order = _stable_order(self.borders["saddle"])
        _flood(self.borders, order, self.regions["floor"].copy(), depth, parents)
        number_sets(parents)
        return self.merged(parents)

    def agglomerated(self, cost: Callable[["BasinGraph"], np.ndarray], limit: float) -> "BasinGraph":
        """Merge across the borders whose `cost` is under a limit, the cheapest first.

        Each round merges the pairs that are each other's cheapest neighbour, and then costs are worked out afresh.
        """
        graph = self
        while True:
            costs = cost(graph)
            cheap = np.flatnonzero(costs < limit)
            if not len(cheap):
                return graph
            borders = graph.borders[cheap[np.argsort(costs[cheap], kind="stable")]]
            ranks = np.arange(len(borders))
            cheapest = np.full(len(graph.regions), len(borders))
            np.minimum.at(cheapest, borders["first"], ranks)
            np.minimum.at(cheapest, borders["second"], ranks)
            mutual = borders[(cheapest[borders["first"]] == ranks) & (cheapest[borders["second"]] == ranks)]
            graph = graph.merged(components(len(graph.regions), mutual["first"], mutual["second"]))

    def sides(self, values: np.ndarray) -> np.ndarray:
        """A value for each region, as (2, borders): those on the two sides of each border."""
        return np.stack([values[self.borders["first"]], values[self.borders["second"]]])


def deep_basins(height: np.ndarray, depth: float) -> tuple[np.ndarray, BasinGraph]:
    """A watershed of a float32 landscape and its graph, flooded to a depth, in memory that noise cannot inflate."""
    labels, count = basins(height)
    while count * CROWDED > height.size:
        # Boruvka's step, which needs no graph: a shallow basin spills over its lowest saddle in any order of flooding.
        floors = np.full(count + 1, np.inf, np.float32)
        saddles = floors.copy()
        outlets = singletons(count + 1)
        _find_outlets(labels.ravel(), height.ravel(), labels.shape, floors, saddles, outlets)
        shallow = np.flatnonzero(saddles < floors + depth)
        if not len(shallow):
            break
        groups = components(count + 1, shallow, outlets[shallow])
        relabel(labels, groups)
        count = int(groups.max())
    return labels, BasinGraph.of(labels, count, height).flooded(depth)


def _stable_order(heights: np.ndarray) -> np.ndarray:
    """A stable argsort of float32, as a plain sort of their bits and places, which numpy does several times as fast."""
    signed = (heights + np.float32(0)).view(np.int32).astype(np.int64)  # the sum turns -0 into 0
    keys = (np.where(signed < 0, signed ^ 0x7FFFFFFF, signed) << 32) | np.arange(len(heights))
    return np.sort(keys) & 0xFFFFFFFF


def _empty_regions(count: int) -> np.ndarray:
    regions = np.zeros(count, REGION)
    regions["floor"] = np.inf
    return regions


def _empty_table(room: int) -> np.ndarray:
    """A hash table, with linear probing, for the places of that many borders."""
    return np.full(1 << (2 * room).bit_length(), -1, np.int32)


@inline
def _add_border(
    borders: np.ndarray, count: int, table: np.ndarray, one: int, other: int, area: int, saddle: float, total: float
) -> int:
    """Add to the border between two regions, which may be new. Returns the new count, which stops at the room."""
    first = min(one, other)
    second = max(one, other)
    mask = len(table) - 1
    slot = np.int64((np.uint64((np.int64(first) << 32) | second) * HASH_FACTOR) >> np.uint64(32)) & mask
    while table[unsigned(slot)] >= 0:
        border = borders[unsigned(table[unsigned(slot)])]
        if border.first == first and border.second == second:
            border.area += area
            border.saddle = min(border.saddle, saddle)
            border.total += total
            return count
        slot = (slot + 1) & mask
    if count == len(borders):
        return count
    table[slot] = count
    border = borders[count]
    border.first = first
    border.second = second
    border.area = area
    border.saddle = saddle
    border.total = total
    return count + 1


@lean_kernel
def _scan(
    labels: np.ndarray,
    height: np.ndarray,
    shape: tuple[int, ...],
    regions: np.ndarray,
    borders: np.ndarray,
    table: np.ndarray,
) -> int:
    """Sum up the regions and borders of flat arrays. Returns the number of borders."""
    depth, rows, width = shape
    count = 0
    for z in range(depth):
        for y in range(rows):
            start = (z * rows + y) * width
            for x in range(width):
                at = unsigned(start + x)
                label = labels[at]
                if label == 0:
                    continue
                region = regions[unsigned(label)]
                region.voxels += 1
                region.total += height[at]
                region.floor = min(region.floor, height[at])
                for step in (1 if x else 0, width if y else 0, rows * width if z else 0):
                    before = unsigned(start + x - step)
                    if labels[before] != label and labels[before] != 0:
                        face = max(height[at], height[before])
                        count = _add_border(borders, count, table, label, labels[before], 1, face, face)
    return count


@lean_kernel
def _find_outlets(
    labels: np.ndarray,
    height: np.ndarray,
    shape: tuple[int, ...],
    floors: np.ndarray,
    saddles: np.ndarray,
    outlets: np.ndarray,
) -> None:
    """For each label of flat arrays: its lowest voxel, its lowest saddle, and the label beyond that."""
    depth, rows, width = shape
    for z in range(depth):
        for y in range(rows):
            start = (z * rows + y) * width
            for x in range(width):
                at = unsigned(start + x)
                label = unsigned(labels[at])
                floors[label] = min(floors[label], height[at])
                for step in (1 if x else 0, width if y else 0, rows * width if z else 0):
                    before = unsigned(start + x - step)
                    other = unsigned(labels[before])
                    face = max(height[at], height[before])  # infinite beside the outside
                    if (other != label) & (face < saddles[label]):
                        saddles[label] = face
                        outlets[label] = other
                    if (other != label) & (face < saddles[other]):
                        saddles[other] = face
                        outlets[other] = label


@lean_kernel
def _contract(
    old_regions: np.ndarray,
    old_borders: np.ndarray,
    groups: np.ndarray,
    regions: np.ndarray,
    borders: np.ndarray,
    table: np.ndarray,
) -> int:
    for index in range(len(old_regions)):
        region = regions[groups[index]]
        region.voxels += old_regions[index].voxels
        region.total += old_regions[index].total
        region.floor = min(region.floor, old_regions[index].floor)
    count = 0
    for index in range(len(old_borders)):
        old = old_borders[index]
        one = groups[old.first]
        other = groups[old.second]
        if one != other and one != 0 and other != 0:
            count = _add_border(borders, count, table, one, other, old.area, old.saddle, old.total)
    return count


@lean_kernel
def _flood(borders: np.ndarray, order: np.ndarray, floors: np.ndarray, depth: float, parents: np.ndarray) -> None:
    """Kruskal's algorithm over the borders in `order`, which passes over those between two deep basins."""
    for index in order:
        border = borders[index]
        one = find(parents, border.first)
        other = find(parents, border.second)
        if one != other and border.saddle - max(floors[one], floors[other]) < depth:
            floor = min(floors[one], floors[other])
            floors[join(parents, one, other)] = floor
