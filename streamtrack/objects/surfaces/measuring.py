"""Length, area and volume from sums over oriented points, slice by slice. Triples have the swept axis first.

The points of one surface in one slice are a section. Its sums add up across tiles, and need no order along the contour.
"""

from typing import Any

import numpy as np

from streamtrack._simd.jit import f32, inline, lean_kernel, unsigned
from streamtrack.core.boxes import Box
from streamtrack.method.detect.response import Vector
from streamtrack.method.track.evidence import displacement
from streamtrack.objects.arrays import bounds_of, runs, starts_of
from streamtrack.objects.surfaces.cloud import Cloud, Point, point_at
from streamtrack.objects.surfaces.points import lies_in, offset_in

#: Sums over a section. With p a position, m the in-plane unit normal and dl the contour's length at a point:
SUMS = np.dtype(
    [
        ("voxels", "f8"),
        ("contrast", "f8"),
        ("length", "f8"),  # dl
        ("y", "f8"),  # p dl
        ("x", "f8"),
        ("gap_y", "f8"),  # m dl, which is 0 round a closed contour
        ("gap_x", "f8"),
        ("flux", "f8"),  # p . m dl
        ("band", "f8"),  # the surface's area within half a slice
        ("swept", "f8"),  # the area that the contour moves over from one slice to the next, along m
    ]
)
#: A section's sums, the label and x of its first point, its bounds (half-open), and the contours that end in it.
SECTION_SUMS = np.dtype(
    [("sums", SUMS)]
    + [(name, "i4") for name in ("label", "first_x", "z", "top", "bottom", "left", "right", "loose_ends")]
)
#: Where a surface lies, and what linking found out about it. `low` and `high` bound its voxels, half-open.
EXTENT = np.dtype([("low", "i4", 3), ("high", "i4", 3), ("loose_ends", "i8"), ("twisted", "?")])
#: A row of the surface table. Lengths are physical, from the first voxel. `outward` is the sign of outward normals.
#: `twisted` marks a surface that is not orientable. A closed surface's `area` and `volume` are estimates, which its
#: mesh replaces when a table is made.
SURFACE = np.dtype(
    [
        ("id", "u4"),
        ("low", "i4", 3),
        ("high", "i4", 3),
        ("voxels", "i8"),
        ("area", "f4"),
        ("volume", "f4"),
        ("contrast", "f4"),
        ("centroid", "f4", 3),
        ("closed", "?"),
        ("touches_border", "?"),
        ("twisted", "?"),
        ("outward", "i1"),
    ]
)

#: A section with less than this share of the voxels of each neighbour is taken for a blank slice.
BLANK_SHARE = 0.6
#: A closed surface has at most this share of its contours' length missing, and this many loose ends a slice.
MAX_GAP_SHARE = 0.1
MAX_LOOSE_ENDS = 0.5
#: It does not just fade: at each end its contour leans inward by this many pixels a slice, or has shrunk to this share.
MIN_CAP_SHIFT = 0.15
MAX_TIP_SHARE = 0.2
#: The section before a cap has shrunk to this share, or leans twice as much.
MAX_SHOULDER_SHARE = 0.8


def sections_of(cloud: Cloud, lengths: np.ndarray, labels: np.ndarray, loose: np.ndarray, box: Box) -> np.ndarray:
    """SECTION_SUMS for each label and slice within a box, in raster order. A negative label turns its point round."""
    room = np.empty(len(labels), SECTION_SUMS)
    latest = np.full(np.abs(labels).max(initial=0) + 1, -1, np.int32)
    return room[: _add_points(cloud, lengths, labels, loose, bounds_of(box), latest, room)]


def turned(sums: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """The sums of sections whose normals are multiplied by these signs."""
    sums = sums.copy()
    for name in ("gap_y", "gap_x", "flux", "swept"):
        sums[name] *= signs
    return sums


def as_matrix(sums: np.ndarray) -> np.ndarray:
    return sums.view(np.float64).reshape(len(sums), SUMS.itemsize // 8)


def blank_slices(voxels: np.ndarray) -> np.ndarray:
    """Where in a run of sections one has lost most of the contour that both its neighbours have."""
    return 1 + np.flatnonzero(voxels[1:-1] < BLANK_SHARE * np.minimum(voxels[:-2], voxels[2:]))


def bridged(sums: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Sections in which a blank slice has the shape between its neighbours. `ends` have only one of those."""
    blank = np.setdiff1d(blank_slices(sums["voxels"]), ends)
    filled = sums.copy()
    as_matrix(filled)[blank] = (as_matrix(sums)[blank - 1] + as_matrix(sums)[blank + 1]) / 2
    filled["voxels"] = sums["voxels"]
    filled["contrast"] = sums["contrast"]
    return filled


def gap_lengths(sums: np.ndarray) -> np.ndarray:
    return np.hypot(sums["gap_y"], sums["gap_x"])


def is_ring(sums: np.ndarray) -> np.ndarray:
    """Whether each section's contours are closed, but for small gaps."""
    return gap_lengths(sums) <= MAX_GAP_SHARE * sums["length"]


def enclosed_areas(sums: np.ndarray) -> np.ndarray:
    """The area within each section, by the divergence theorem. It is negative if the normals point inward."""
    about_centre = sums["flux"] - (sums["y"] * sums["gap_y"] + sums["x"] * sums["gap_x"]) / sums["length"]
    return about_centre / 2 * (1 + gap_lengths(sums) / sums["length"])


def summarise(
    ids: np.ndarray, extents: np.ndarray, sums: np.ndarray, shape: tuple[int, ...], spacing: tuple[float, ...]
) -> np.ndarray:
    """Rows of the surface table, from all the sections of those surfaces."""
    low = extents["low"]
    high = extents["high"]
    depths = high[:, 0] - low[:, 0]
    first = starts_of(depths)
    last = np.cumsum(depths) - 1
    table = np.zeros(len(ids), SURFACE)
    sums = bridged(sums, np.r_[first, last])

    def total(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, first)

    enclosed = enclosed_areas(sums)
    length = sums["length"]
    volume = total(enclosed) * spacing[0]
    outward = np.where(volume < 0, -1, 1)
    touches = ((low == 0) | (high == shape)).any(axis=1)
    lean = sums["swept"] / length / min(spacing[1:])
    longest = np.maximum.reduceat(length, first)

    def is_capped(end: np.ndarray, inner: np.ndarray, inward: np.ndarray) -> np.ndarray:
        # The last scrap of a fading rim is short too, so the section before it must already be closing.
        closing = (length[inner] <= MAX_SHOULDER_SHARE * longest) | (inward * lean[inner] >= 2 * MIN_CAP_SHIFT)
        is_scrap = 2 * length[end] < length[inner]
        looks_capped = (length[end] <= MAX_TIP_SHARE * longest) | (inward * lean[end] >= MIN_CAP_SHIFT)
        return looks_capped & (closing | ~is_scrap)

    starts_capped = is_capped(first, np.minimum(first + 1, last), outward)
    ends_capped = is_capped(last, np.maximum(last - 1, first), -outward)
    few_gaps = total(gap_lengths(sums)) <= MAX_GAP_SHARE * total(length)
    few_ends = extents["loose_ends"] <= MAX_LOOSE_ENDS * depths
    closed = starts_capped & ends_capped & few_gaps & few_ends & ~touches & ~extents["twisted"]

    bands = sums["band"]
    table["area"] = total(bands)
    table["volume"] = np.where(closed, np.abs(volume), np.nan)
    centres = runs(low[:, 0], depths) * spacing[0], sums["y"] / length, sums["x"] / length
    table["centroid"] = np.column_stack([total(centre * bands) / total(bands) for centre in centres])
    table["voxels"] = total(sums["voxels"])
    table["contrast"] = total(sums["contrast"]) / table["voxels"]
    table["id"] = ids
    table["low"] = low
    table["high"] = high
    table["twisted"] = extents["twisted"]
    table["closed"] = closed
    table["touches_border"] = touches
    table["outward"] = outward * ~extents["twisted"]
    return table


@lean_kernel
def _add_points(
    cloud: Cloud,
    lengths: np.ndarray,
    labels: np.ndarray,
    loose: np.ndarray,
    bounds: tuple[tuple[int, int], ...],
    latest: np.ndarray,
    out: np.ndarray,
) -> int:
    """`latest` has the last section of each label so far."""
    count = 0
    for z in range(bounds[0][0], bounds[0][1]):
        earlier = count
        for number in range(cloud.starts[z - cloud.first_slice], cloud.starts[z - cloud.first_slice + 1]):
            at = unsigned(number)
            point = point_at(cloud, z, at)
            label = unsigned(abs(labels[at]))
            if not lies_in(bounds, point.y, point.x):
                continue
            if latest[label] < earlier:
                latest[label] = count
                count = count + 1
                _start(out[count - 1], point, labels[at])
            section = out[unsigned(latest[label])]
            section.left = min(section.left, point.x)
            section.right = max(section.right, point.x + 1)
            section.bottom = point.y + 1
            section.loose_ends = section.loose_ends + loose[at]
            _add(section.sums, point, offset_in(cloud.words[0, at]), lengths[at], labels[at] < 0, cloud.spacing)
    return count


@inline
def _start(section: Any, point: Point, label: int) -> None:
    section.label = label
    section.z = point.z
    section.top = point.y
    section.first_x = point.x
    section.left = point.x
    section.right = point.x
    section.loose_ends = 0
    sums = section.sums
    sums.voxels = sums.contrast = sums.length = sums.y = sums.x = 0
    sums.gap_y = sums.gap_x = sums.flux = sums.band = sums.swept = 0


@inline
def _add(sums: Any, point: Point, offset: float, length: float, is_turned: bool, spacing: Vector) -> None:
    dz, dy, dx = spacing
    pixel = min(dy, dx)
    inverse = f32(1) / np.sqrt(point.ny * point.ny + point.nx * point.nx)
    my = point.ny * inverse
    mx = point.nx * inverse
    distance = offset * max(dy, dx)
    y = np.float64(point.y) * dy + distance * my
    x = np.float64(point.x) * dx + distance * mx
    moved_y, moved_x = displacement((point.nz * dz / pixel, point.ny, point.nx))
    shift = (moved_y * my + moved_x * mx) * pixel
    signed = -length if is_turned else length
    sums.voxels += 1
    sums.contrast += point.contrast
    sums.length += length
    sums.y += y * length
    sums.x += x * length
    sums.gap_y += np.float64(my) * signed
    sums.gap_x += np.float64(mx) * signed
    sums.flux += (y * my + x * mx) * signed
    sums.band += np.sqrt(np.float64(dz) ** 2 + np.float64(shift) ** 2) * length
    sums.swept += np.float64(shift) * signed
