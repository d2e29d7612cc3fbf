"""Parting a mask between an object and its neighbours: a marker watershed on depth that also cuts at necks."""

import numpy as np

from streamtrack._simd.jit import i64, inline, lean_kernel
from streamtrack.segmenting.basin_graph import BasinGraph
from streamtrack.segmenting.watershed import basins

UNCLAIMED, OWN, OTHER = range(3)
#: A passage is a neck if it is less than this share as wide as the bodies on both sides of it.
NECK = 0.7


def own_part(mask: np.ndarray, depth: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """The part of a (z, y, x) mask that is reached from `inside` through no neck, and sooner than from `outside`.

    `depth` is the distance to the mask's surface. A tube of any length is followed, as it has no body beyond it.
    """
    height = np.where(mask, -depth, np.float32(np.inf))
    labels, count = basins(height)
    graph = BasinGraph.of(labels, count, height)
    borders = graph.borders[np.argsort(graph.borders["saddle"], kind="stable")]
    votes_for, votes_against = (np.bincount(labels[marks], minlength=count + 1) for marks in (inside, outside))
    claims = np.select([votes_for > votes_against, votes_against > 0], [OWN, OTHER], UNCLAIMED)
    _spread_claims(borders, -graph.regions["floor"], np.arange(count + 1), claims, NECK)
    claims[0] = OTHER
    return (claims == OWN)[labels]


@lean_kernel
def _spread_claims(
    borders: np.ndarray, widths: np.ndarray, parents: np.ndarray, claims: np.ndarray, neck: float
) -> None:
    """Kruskal's algorithm over the borders between basins, the widest first. Each basin ends with its set's claim."""
    for border in borders:
        one = _root(parents, i64(border.first))
        other = _root(parents, i64(border.second))
        if one == other or claims[one] + claims[other] == OWN + OTHER:
            continue
        is_neck = -border.saddle < neck * min(widths[one], widths[other])
        if is_neck and (claims[one] == OWN) != (claims[other] == OWN):
            claims[other if claims[one] == OWN else one] = OTHER
        else:
            parents[other] = one
            widths[one] = max(widths[one], widths[other])
            claims[one] = max(claims[one], claims[other])
    for basin in range(len(claims)):
        claims[basin] = claims[_root(parents, basin)]


@inline
def _root(parents: np.ndarray, member: int) -> int:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member
