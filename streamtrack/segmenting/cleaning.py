"""Two artefacts of thresholds: rims of a phase that is not there, and specks of noise. Phases are bytes, from 1."""

from typing import Any

import numpy as np

from streamtrack._simd.jit import inline, lean_kernel
from streamtrack.segmenting.components import connected_pieces, sizes_of

#: On a rim, the slope at the phase's own level would cross this share of the step between its neighbours within the
#: edge's reach. In a true layer, however thin, it is gentler.
RIM_STEEPNESS = 0.9


@lean_kernel
def clear_rims(
    values: np.ndarray, levels: np.ndarray, thresholds: np.ndarray, reach: tuple[float, ...], phases: np.ndarray
) -> None:
    """Where two phases meet, blur passes through the levels of those between. Give such voxels to the nearer side.

    `reach` is how far an edge's blur goes along each axis, in voxels.
    """
    depth, rows, width = values.shape
    farthest = max(reach)
    for z in range(depth):
        for y in range(rows):
            for x in range(width):
                phase = phases[z, y, x]
                if phase == 1 or phase == len(levels):
                    continue
                rise_z, rise_y, rise_x = _rises(values, z, y, x)
                rise = np.sqrt(rise_z * rise_z + rise_y * rise_y + rise_x * rise_x)
                if not rise * farthest > thresholds[phase - 1] - thresholds[phase - 2]:
                    continue
                normal = (rise_z / rise, rise_y / rise, rise_x / rise)
                dz = round(reach[0] * normal[0])
                dy = round(reach[1] * normal[1])
                dx = round(reach[2] * normal[2])
                low = _at(values, z - dz, y - dy, x - dx)
                high = _at(values, z + dz, y + dy, x + dx)
                if not (low <= thresholds[phase - 2] and high > thresholds[phase - 1]):
                    continue
                way = min(max(2 * (levels[phase - 1] - values[z, y, x]) / rise, -farthest), farthest)
                there = _rises(
                    values, z + round(way * normal[0]), y + round(way * normal[1]), x + round(way * normal[2])
                )
                rise_there = there[0] * normal[0] + there[1] * normal[1] + there[2] * normal[2]
                if rise_there * farthest > RIM_STEEPNESS * (levels[phase] - levels[phase - 2]):
                    lower = _phase_of(low, thresholds)
                    upper = _phase_of(high, thresholds)
                    phases[z, y, x] = upper if 2 * values[z, y, x] > levels[lower - 1] + levels[upper - 1] else lower


def clear_specks(phases: np.ndarray, largest: float) -> None:
    """Give each piece of at most `largest` voxels to the nearest in intensity of the larger pieces that it touches."""
    pieces, count = connected_pieces(phases)
    is_speck = sizes_of(pieces, count) <= largest
    is_speck[0] = False
    if is_speck.any():
        _absorb(pieces, is_speck, np.zeros(count + 1, np.uint8), phases)


@lean_kernel
def _absorb(pieces: np.ndarray, is_speck: np.ndarray, takers: np.ndarray, phases: np.ndarray) -> None:
    """`takers` starts as zeros, and gets the phase that takes each speck."""
    depth, rows, width = pieces.shape
    for z in range(depth):
        for y in range(rows):
            for x in range(width):
                piece = pieces[z, y, x]
                if not is_speck[piece]:
                    continue
                own = np.int64(phases[z, y, x])
                for dz, dy, dx in ((-1, 0, 0), (0, -1, 0), (0, 0, -1), (0, 0, 1), (0, 1, 0), (1, 0, 0)):
                    phase = _at(phases, z + dz, y + dy, x + dx)
                    is_nearer = takers[piece] == 0 or abs(phase - own) < abs(takers[piece] - own)
                    if phase != 0 and is_nearer and not is_speck[_at(pieces, z + dz, y + dy, x + dx)]:
                        takers[piece] = phase
    for z in range(depth):
        for y in range(rows):
            for x in range(width):
                taker = takers[pieces[z, y, x]]
                if taker != 0:
                    phases[z, y, x] = taker


@inline
def _at(values: np.ndarray, z: int, y: int, x: int) -> Any:
    """The value at a voxel, or at the nearest one inside."""
    depth, rows, width = values.shape
    return values[min(max(z, 0), depth - 1), min(max(y, 0), rows - 1), min(max(x, 0), width - 1)]


@inline
def _rises(values: np.ndarray, z: int, y: int, x: int) -> tuple[float, float, float]:
    """The differences between a voxel's two neighbours, along each axis."""
    return (
        _at(values, z + 1, y, x) - _at(values, z - 1, y, x),
        _at(values, z, y + 1, x) - _at(values, z, y - 1, x),
        _at(values, z, y, x + 1) - _at(values, z, y, x - 1),
    )


@inline
def _phase_of(value: float, thresholds: np.ndarray) -> int:
    phase = 1
    for threshold in thresholds:
        phase += value > threshold
    return phase
