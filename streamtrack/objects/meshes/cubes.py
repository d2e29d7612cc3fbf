"""The 256 cases of marching cubes, worked out from one rule.

A cube lies between eight voxel centres. Corner ``4 z + 2 y + x`` is at (z, y, x), and a case has that bit set if the
corner is inside. Edges ``4 a`` to ``4 a + 3`` run along axis ``a``. The rule is that two inside corners on the diagonal
of a face are joined. Both cubes at a face see it alike, so every mesh is watertight.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

CORNERS = [((corner >> 2) & 1, (corner >> 1) & 1, corner & 1) for corner in range(8)]
#: The low and the high corner of each edge.
EDGES = [(low, low | bit) for bit in (4, 2, 1) for low in range(8) if not low & bit]
MIDDLES = [[(CORNERS[low][axis] + CORNERS[high][axis]) / 2 for axis in range(3)] for low, high in EDGES]
#: The corners of each face, anticlockwise as seen from outside the cube.
FACES = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
MOST_TRIANGLES = 5


class Cases(NamedTuple):
    """Tables by case, for kernels.

    Attributes
    ----------
    links, link_counts
        (256, 12, 2): each edge that the surface cuts, and the next one round its polygon; and (256,) their number.
    triangles, counts
        (256, 5, 3) edges, anticlockwise as seen from outside the object; and (256,) how many of the five are used.
    deficits
        (256,): the volume by which triangles through the middles of the edges fall short of the voxels' own corners,
        for each cut edge.
    rates
        (256, 12): the rate at which those triangles gain volume, as the vertex on an edge moves outward.
    ends
        (12, 2): EDGES.
    """

    links: np.ndarray
    link_counts: np.ndarray
    triangles: np.ndarray
    counts: np.ndarray
    deficits: np.ndarray
    rates: np.ndarray
    ends: np.ndarray


@cache
def cases() -> Cases:
    table = Cases(
        links=np.zeros((256, 12, 2), np.uint8),
        link_counts=np.zeros(256, np.uint8),
        triangles=np.zeros((256, MOST_TRIANGLES, 3), np.uint8),
        counts=np.zeros(256, np.uint8),
        deficits=np.zeros(256, np.float32),
        rates=np.zeros((256, 12), np.float32),
        ends=np.array(EDGES, np.uint8),
    )
    for case in range(1, 255):
        following = _following(case)
        triangles = [triangle for polygon in _polygons(following) for triangle in _fan(polygon)]
        table.links[case, : len(following)] = list(following.items())
        table.link_counts[case] = len(following)
        table.triangles[case, : len(triangles)] = triangles
        table.counts[case] = len(triangles)
        table.deficits[case] = (case.bit_count() / 8 - _volume(case, triangles)) / len(following)
        for triangle in triangles:
            for edge in triangle:
                outward = 1 if (case >> EDGES[edge][0]) & 1 else -1
                table.rates[case, edge] += outward * _shadow(triangle, edge // 4) / 3
    return table


def _sides(face: tuple[int, ...]) -> list[tuple[int, int]]:
    return list(zip(face, (*face[1:], face[0]), strict=True))


def _edge(start: int, end: int) -> int:
    return EDGES.index((min(start, end), max(start, end)))


def _following(case: int) -> dict[int, int]:
    """On each face, the surface cuts off each run of outside corners."""
    following = {}
    for face in FACES:
        cut = [(start, end) for start, end in _sides(face) if ((case >> start) ^ (case >> end)) & 1]
        for at, (start, end) in enumerate(cut):
            if (case >> end) & 1:
                following[_edge(start, end)] = _edge(*cut[at - 1])
    return following


def _polygons(following: dict[int, int]) -> list[list[int]]:
    remaining = dict(following)
    polygons = []
    while remaining:
        polygon = [min(remaining)]
        while (edge := remaining.pop(polygon[-1])) != polygon[0]:
            polygon.append(edge)
        polygons.append(polygon)
    return polygons


def _fan(polygon: list[int]) -> list[tuple[int, int, int]]:
    """A fan with no diagonal on a face of the cube, where the next cube might have the same one."""
    for start in range(len(polygon)):
        apex, *rim = polygon[start:] + polygon[:start]
        if not any({*EDGES[apex], *EDGES[edge]} <= set(face) for edge in rim[1:-1] for face in FACES):
            return [(apex, rim[at], rim[at + 1]) for at in range(len(rim) - 1)]
    raise AssertionError(polygon)


def _shadow(triangle: tuple[int, int, int], axis: int) -> float:
    """A triangle's signed area, as seen along an axis."""
    a, b, c = map(MIDDLES.__getitem__, triangle)
    first, second = (axis + 1) % 3, (axis + 2) % 3
    return ((b[first] - a[first]) * (c[second] - a[second]) - (b[second] - a[second]) * (c[first] - a[first])) / 2


def _volume(case: int, triangles: list[tuple[int, int, int]]) -> float:
    """The inside of a cube, as the flux of (z, 0, 0) through its triangles and its face at z = 1."""
    flux = sum(_shadow(triangle, 0) * sum(MIDDLES[edge][0] for edge in triangle) / 3 for triangle in triangles)
    top = case >> 4
    is_diagonal = top in (0b0110, 0b1001)
    return flux + (3 / 4 if is_diagonal else (0, 1 / 8, 1 / 2, 7 / 8, 1)[top.bit_count()])
