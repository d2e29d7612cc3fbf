"""Two artefacts of thresholds: rims of a phase that is not there, and specks of noise. Phases are bytes, from 1."""

from typing import Any

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, lean_kernel, trailing_zeros
from streamtrack._simd.lanes import LANES, bits, end_of_run, fill, flat, run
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
    narrowest = np.inf
    for k in range(1, len(thresholds)):
        narrowest = min(narrowest, thresholds[k] - thresholds[k - 1])
    least_rise = f32(0.99 * narrowest / max(reach))  # a little less than `_clear_rim` asks, so that rounding loses none
    for z in range(depth):
        for y in range(rows):
            row = values[z, y]
            _clear_rim(values, levels, thresholds, reach, phases, z, y, i64(0))
            for first in range(1, width - 1, LANES):  # few voxels are steep, and of a middle phase
                at = run(first, width - 1 - first)
                rise_z = values[min(z + 1, depth - 1), y][at] - values[max(z - 1, 0), y][at]
                rise_y = values[z, min(y + 1, rows - 1)][at] - values[z, max(y - 1, 0)][at]
                rise_x = row[at + 1] - row[at - 1]
                is_steep = rise_z * rise_z + rise_y * rise_y + rise_x * rise_x > least_rise * least_rise
                waiting = bits(is_steep & (phases[z, y][at] > 1) & (phases[z, y][at] < len(levels)))
                while waiting:
                    _clear_rim(values, levels, thresholds, reach, phases, z, y, first + trailing_zeros(waiting))
                    waiting &= waiting - 1
            if width > 1:
                _clear_rim(values, levels, thresholds, reach, phases, z, y, width - 1)


@inline
def _clear_rim(
    values: np.ndarray,
    levels: np.ndarray,
    thresholds: np.ndarray,
    reach: tuple[float, ...],
    phases: np.ndarray,
    z: int,
    y: int,
    x: int,
) -> None:
    phase = phases[z, y, x]
    if phase == 1 or phase == len(levels):
        return
    farthest = max(reach)
    rise_z, rise_y, rise_x = _rises(values, z, y, x)
    rise = np.sqrt(rise_z * rise_z + rise_y * rise_y + rise_x * rise_x)
    if not rise * farthest > thresholds[phase - 1] - thresholds[phase - 2]:
        return
    normal = (rise_z / rise, rise_y / rise, rise_x / rise)
    dz = round(reach[0] * normal[0])
    dy = round(reach[1] * normal[1])
    dx = round(reach[2] * normal[2])
    low = _at(values, z - dz, y - dy, x - dx)
    high = _at(values, z + dz, y + dy, x + dx)
    if not (low <= thresholds[phase - 2] and high > thresholds[phase - 1]):
        return
    way = min(max(2 * (levels[phase - 1] - values[z, y, x]) / rise, -farthest), farthest)
    there = _rises(values, z + round(way * normal[0]), y + round(way * normal[1]), x + round(way * normal[2]))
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
            start = i64(0)
            while start < width:
                stop = end_of_run(pieces[z, y], start)
                piece = pieces[z, y, start]
                own = np.int64(phases[z, y, start])
                for x in range(start, stop if is_speck[piece] else start):
                    for dz, dy, dx in ((-1, 0, 0), (0, -1, 0), (0, 0, -1), (0, 0, 1), (0, 1, 0), (1, 0, 0)):
                        phase = _at(phases, z + dz, y + dy, x + dx)
                        is_nearer = takers[piece] == 0 or abs(phase - own) < abs(takers[piece] - own)
                        if phase != 0 and is_nearer and not is_speck[_at(pieces, z + dz, y + dy, x + dx)]:
                            takers[piece] = phase
                start = stop
    start = i64(0)
    while start < pieces.size:
        stop = end_of_run(flat(pieces), start)
        taker = takers[flat(pieces)[start]]
        if taker:
            fill(flat(phases), start, stop, taker)
        start = stop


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
