"""Connected components of a graph whose nodes have two sides, as the points of a membrane do."""

import numpy as np

from streamtrack.method.jit import inline, kernel


@kernel
def connect(count: int, links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join `count` nodes by `links`: rows of two nodes, and a 1 if they face opposite ways.

    Returns
    -------
    labels
        Each node's component, numbered from 1 in the order of their first nodes. It is negative where the node
        faces the other way from that first node.
    twisted
        For each component, whether its links contradict each other, so that it has no two sides.
    """
    parent, turned = np.arange(count, dtype=np.int32), np.zeros(count, np.uint8)
    contradicted = np.zeros(count, np.bool_)
    for at in range(len(links)):
        first, first_turned = _root(parent, turned, links[at, 0])
        second, second_turned = _root(parent, turned, links[at, 1])
        opposite = first_turned ^ second_turned ^ links[at, 2]
        if first != second:
            parent[max(first, second)], turned[max(first, second)] = min(first, second), opposite
        elif opposite:
            contradicted[first] = True
    labels, twisted, found = np.empty(count, np.int32), np.zeros(count, np.bool_), 0
    for node in range(count):
        if parent[node] == node:
            found += 1
            labels[node] = found
        else:  # A parent comes before its child, so it has its label.
            labels[node] = -labels[parent[node]] if turned[node] else labels[parent[node]]
        if contradicted[node]:
            twisted[abs(labels[node]) - 1] = True
    return labels, twisted[:found].copy()


@inline
def _root(parent: np.ndarray, turned: np.ndarray, node: int) -> tuple[int, int]:
    """A node's root and whether it faces away from it, halving the path on the way."""
    side = 0
    while parent[node] != node:
        turned[node] ^= turned[parent[node]]
        parent[node] = parent[parent[node]]
        side ^= turned[node]
        node = parent[node]
    return node, side
