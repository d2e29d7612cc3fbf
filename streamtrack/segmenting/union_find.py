"""Disjoint sets of nodes 0 to n - 1. A set's root is its lowest node, so nothing depends on the order of the joins."""

import numpy as np

from streamtrack._simd.jit import inline, lean_kernel, unsigned


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The component of each of `count` nodes, given pairs to join. They count from 0 in order of their lowest nodes."""
    parents = singletons(count)
    join_pairs(parents, np.ascontiguousarray(first, np.int32), np.ascontiguousarray(second, np.int32))
    number_sets(parents)
    return parents


def singletons(count: int) -> np.ndarray:
    """The parents of nodes that are each a set of their own."""
    return np.arange(count, dtype=np.int32)


@inline
def find(parents: np.ndarray, node: int) -> int:
    """The root of a node's set. Halves the path on the way."""
    while parents[unsigned(node)] != node:
        grandparent = parents[unsigned(parents[unsigned(node)])]
        parents[unsigned(node)] = grandparent
        node = grandparent
    return node


@inline
def join(parents: np.ndarray, one: int, other: int) -> int:
    """Unite the sets of two nodes, and return the root."""
    one = find(parents, one)
    other = find(parents, other)
    parents[unsigned(max(one, other))] = min(one, other)
    return min(one, other)


@lean_kernel
def join_pairs(parents: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for pair in range(len(first)):
        join(parents, first[pair], second[pair])


@lean_kernel
def number_sets(parents: np.ndarray) -> int:
    """Replace each node's parent by the number of its set, from 0. Returns how many sets there are."""
    count = 0
    for node in range(len(parents)):
        if parents[node] == node:
            parents[node] = count
            count += 1
        else:
            parents[node] = parents[unsigned(parents[node])]  # a parent comes first, so it holds its number by now
    return count
