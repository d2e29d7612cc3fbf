"""Connected components of a graph whose nodes have two sides, as the points of a membrane do."""

import numpy as np

from streamtrack._simd.jit import inline, lean_kernel, unsigned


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
    first, second, opposite = (np.ascontiguousarray(column, np.int32) for column in links.T)
    parents = np.arange(0, 2 * count, 2, dtype=np.int32)
    twisted = np.zeros(count, np.bool_)
    found = _connect(first, second, opposite, np.empty(len(links) + 1, np.int32), parents, twisted)
    return parents, twisted[:found].copy()


@lean_kernel
def _connect(
    first: np.ndarray,
    second: np.ndarray,
    opposite: np.ndarray,
    later: np.ndarray,
    parents: np.ndarray,
    twisted: np.ndarray,
) -> int:
    """`parents` holds twice each node's parent, plus 1 if it faces the other way. A parent comes before its child.

    They end up as the labels. Returns the number of components.
    """
    waiting = 0
    for at in range(len(first)):  # most links just hang a node on an earlier one, which needs no search
        node = unsigned(first[at])
        hangs = (parents[node] == 2 * first[at]) & (second[at] < first[at])
        parents[node] = 2 * second[at] + opposite[at] if hangs else parents[node]
        later[unsigned(waiting)] = at
        waiting += not hangs
    for node in range(len(parents)):
        parents[node] = _grandparent(parents, node)
    for at in later[:waiting]:
        one = _root(parents, first[at])
        other = _root(parents, second[at])
        turned = (one ^ other ^ opposite[at]) & 1
        if one >> 1 != other >> 1:
            later_root = max(one, other) >> 1
            earlier_root = min(one, other) >> 1
            parents[later_root] = 2 * earlier_root + turned
        elif turned:
            twisted[one >> 1] = True
    found = 0
    for node in range(len(parents)):
        parent = parents[node]
        contradicted = twisted[node]
        found += parent == 2 * node
        label = parents[node] = found if parent == 2 * node else parents[unsigned(parent >> 1)] * (1 - 2 * (parent & 1))
        if contradicted:
            twisted[node] = False
            twisted[abs(label) - 1] = True
    return found


@inline
def _grandparent(parents: np.ndarray, node: int) -> int:
    parent = parents[unsigned(node)]
    return parents[unsigned(parent >> 1)] ^ (parent & 1)


@inline
def _root(parents: np.ndarray, node: int) -> int:
    """Twice a node's root, plus 1 if it faces away from it. Halves the path on the way."""
    side = 0
    while parents[unsigned(node)] != 2 * node:
        above = parents[unsigned(node)] = _grandparent(parents, node)
        side = side ^ (above & 1)
        node = above >> 1
    return 2 * node + side
