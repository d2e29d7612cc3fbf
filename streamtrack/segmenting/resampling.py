"""Between the voxels of the input and those of the working grid, each of which covers a box of them."""

from collections.abc import Sequence

import numpy as np

from streamtrack._simd.jit import f32, inline, lean_kernel, unsigned
from streamtrack.core.boxes import Box, shape_of


def coarse_shape(shape: Sequence[int], factors: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-size // factor) for size, factor in zip(shape, factors, strict=True))


def covered(box: Box, factors: Sequence[int], shape: Sequence[int]) -> Box:
    """The voxels of an input of some shape that a box of the working grid covers."""
    axes = zip(box, factors, shape, strict=True)
    return tuple(slice(part.start * factor, min(part.stop * factor, size)) for part, factor, size in axes)


def surrounding(box: Box, factors: Sequence[int], working_shape: Sequence[int]) -> Box:
    """The working voxels that a box of the input is interpolated from."""
    axes = zip(box, factors, working_shape, strict=True)
    return tuple(
        slice(max(_before(part.start, factor), 0), min(_before(part.stop - 1, factor) + 1 + (factor > 1), size))
        for part, factor, size in axes
    )


def _before(position: int, factor: int) -> int:
    """The last working voxel whose centre is not beyond that of an input voxel."""
    return (2 * position + 1 - factor) // (2 * factor)


@lean_kernel
def add_to_bins(
    slab: np.ndarray, first: int, factors: tuple[int, ...], column_sums: np.ndarray, sums: np.ndarray
) -> None:
    """Add a (z, y, x) slab, which starts at slice `first`, to the float32 `sums` of its bins.

    Slices are added one at a time, so the sums do not depend on where slabs end. `column_sums` is room for one row.
    """
    depth, rows, width = slab.shape
    per_slice, per_row, per_column = factors
    whole_bins = width // per_column
    for z in range(depth):
        for top in range(0, rows, per_row):
            column_sums[:] = 0
            for y in range(top, min(top + per_row, rows)):
                row = slab[z, y]
                for x in range(width):
                    column_sums[x] += f32(row[x])
            target = sums[(first + z) // per_slice, top // per_row]
            for offset in range(per_column):
                for index in range(whole_bins + (whole_bins * per_column + offset < width)):
                    target[index] += column_sums[unsigned(index * per_column + offset)]


def refined(labels: np.ndarray, firmness: np.ndarray, held: Box, factors: Sequence[int], box: Box) -> np.ndarray:
    """The uint32 labels of a box of the input, from the labels and firmness of the working voxels `held` around it.

    The eight working voxels around each voxel vote with their firmness times their trilinear weights. Between two
    regions that finds the zero of a signed field, so a surface lies where it would on the input's own grid.
    """
    along_z, along_y, along_x = map(_neighbours, box, factors, held)
    out = np.empty(shape_of(box), np.uint32)
    _vote(labels, firmness, *along_z, *along_y, *along_x, out)
    return out


def _neighbours(part: slice, factor: int, held: slice) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis: where the voxels after each held centre start in `part`, and each voxel's way to the next one.

    The first and the last centre also take the voxels beyond them, at no way at all.
    """
    positions = np.clip((2 * np.arange(part.start, part.stop) + 1 - factor) / (2 * factor), held.start, held.stop - 1)
    numerators = np.rint(positions * 2 * factor).astype(np.int64)
    centres, ways = np.divmod(numerators, 2 * factor)
    return np.searchsorted(centres, np.arange(held.start, held.stop + 1)), (ways / (2 * factor)).astype(np.float32)


@lean_kernel
def _vote(
    labels: np.ndarray,
    firmness: np.ndarray,
    z_starts: np.ndarray,
    z_ways: np.ndarray,
    y_starts: np.ndarray,
    y_ways: np.ndarray,
    x_starts: np.ndarray,
    x_ways: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` a row of cubes at a time, where a cube is the space between eight centres."""
    depth, rows, width = labels.shape
    for k in range(depth):
        for j in range(rows):
            if z_starts[k] == z_starts[k + 1] or y_starts[j] == y_starts[j + 1]:
                continue
            # Where no voxel lies between two centres, the second has no vote.
            far_k = k + 1 if z_ways[z_starts[k + 1] - 1] > 0 else k
            far_j = j + 1 if y_ways[y_starts[j + 1] - 1] > 0 else j
            label_rows = (labels[k, j], labels[k, far_j], labels[far_k, j], labels[far_k, far_j])
            firmness_rows = (firmness[k, j], firmness[k, far_j], firmness[far_k, j], firmness[far_k, far_j])
            first_row = out[z_starts[k], y_starts[j]]
            for i in range(width):
                for x in range(x_starts[i], x_starts[i + 1]):
                    first_row[unsigned(x)] = label_rows[0][i]
            for z in range(z_starts[k], z_starts[k + 1]):
                for y in range(y_starts[j], y_starts[j + 1]):
                    row = out[z, y]
                    for x in range(len(row)):
                        row[x] = first_row[x]
            for i in range(width):
                far_i = min(i + 1, width - 1)
                corners = _corners(label_rows, unsigned(i), unsigned(far_i))
                if _all_equal(corners):
                    continue
                votes = _corners(firmness_rows, unsigned(i), unsigned(far_i))
                zs = (z_starts[k], z_starts[k + 1])
                ys = (y_starts[j], y_starts[j + 1])
                xs = (x_starts[i], x_starts[i + 1])
                _vote_in_cube(corners, votes, zs, z_ways, ys, y_ways, xs, x_ways, out)


@inline
def _corners(rows: tuple[np.ndarray, ...], near: int, far: int) -> tuple[int, ...]:
    """The values at a cube's corners, in raster order."""
    a, b, c, d = rows
    return a[near], a[far], b[near], b[far], c[near], c[far], d[near], d[far]


@inline
def _all_equal(corners: tuple[int, ...]) -> bool:
    a, b, c, d, e, f, g, h = corners
    return ((a ^ b) | (a ^ c) | (a ^ d) | (a ^ e) | (a ^ f) | (a ^ g) | (a ^ h)) == 0


@inline
def _vote_in_cube(
    corners: tuple[int, ...],
    firmness: tuple[int, ...],
    zs: tuple[int, int],
    z_ways: np.ndarray,
    ys: tuple[int, int],
    y_ways: np.ndarray,
    xs: tuple[int, int],
    x_ways: np.ndarray,
    out: np.ndarray,
) -> None:
    """Let each label in turn, from the lowest, take the voxels where it has more votes than the one that holds them."""
    label = min(corners)
    highest = max(corners)
    lowest = label
    for z in range(*zs):
        for y in range(*ys):
            for x in range(*xs):
                out[z, y, x] = lowest
    while label < highest:
        following = highest
        for corner in corners:
            following = min(following, corner) if corner > label else following
        label = following
        holder = lowest
        lead = _lead(corners, firmness, label, holder)
        for z in range(*zs):
            for y in range(*ys):
                for x in range(*xs):
                    if out[z, y, x] != holder:
                        holder = out[z, y, x]
                        lead = _lead(corners, firmness, label, holder)
                    if _trilinear(lead, z_ways[z], y_ways[y], x_ways[x]) > 0:
                        out[z, y, x] = label


@inline
def _lead(corners: tuple[int, ...], firmness: tuple[int, ...], label: int, rival: int) -> tuple[float, ...]:
    """At each corner, the votes for one label less those for another."""
    return (
        _signed(corners[0], firmness[0], label, rival),
        _signed(corners[1], firmness[1], label, rival),
        _signed(corners[2], firmness[2], label, rival),
        _signed(corners[3], firmness[3], label, rival),
        _signed(corners[4], firmness[4], label, rival),
        _signed(corners[5], firmness[5], label, rival),
        _signed(corners[6], firmness[6], label, rival),
        _signed(corners[7], firmness[7], label, rival),
    )


@inline
def _signed(corner: int, firmness: int, label: int, rival: int) -> float:
    return f32(firmness) * (f32(corner == label) - f32(corner == rival))


@inline
def _trilinear(corners: tuple[float, ...], z: float, y: float, x: float) -> float:
    a, b, c, d, e, f, g, h = corners
    near = _between(_between(a, b, x), _between(c, d, x), y)
    far = _between(_between(e, f, x), _between(g, h, x), y)
    return _between(near, far, z)


@inline
def _between(start: float, end: float, way: float) -> float:
    return start + (end - start) * way
