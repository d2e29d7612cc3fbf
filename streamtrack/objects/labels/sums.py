"""What is added up over each object's voxels, tile by tile. Positions are in voxels, with the swept axis first."""

from collections.abc import Sequence

import numpy as np

from streamtrack._simd.jit import i64, inline, lean_kernel, unsigned
from streamtrack._simd.lanes import end_of_run
from streamtrack.objects.arrays import keep_rows, places_in

#: The pairs of axes whose products are summed.
PRODUCTS = ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2))
#: The statistics of an image: the voxels that have a value, and the sum of their squared deviations from the mean.
COUNT, MEAN, SQUARES, LOWEST, HIGHEST = range(5)
NO_STATISTICS = (0, 0, 0, np.inf, -np.inf)
ADDED = ("voxels", "positions", "products", "area", "cap_area")


def empty_rows(ids: np.ndarray, images: int) -> np.ndarray:
    """Rows for objects of which no voxel has been seen."""
    dtype = np.dtype(
        [
            ("id", "u8"),
            ("voxels", "i8"),
            ("positions", "f8", 3),
            ("products", "f8", len(PRODUCTS)),
            ("area", "f8"),
            ("cap_area", "f8"),
            ("volume", "f8"),
            ("intensities", "f8", (images, len(NO_STATISTICS))),
            ("low", "i4", 3),
            ("high", "i4", 3),
            ("contrast", "f4"),
            ("closed", "?"),
            ("twisted", "?"),
        ],
        align=True,
    )
    rows = np.zeros(len(ids), dtype)
    rows["id"] = ids
    rows["low"] = np.iinfo(np.int32).max
    rows["intensities"] = NO_STATISTICS
    rows["contrast"] = np.nan
    rows["closed"] = True
    return rows


def rows_of(ids: np.ndarray, labels: np.ndarray, corner: tuple[int, ...], images: Sequence[np.ndarray]) -> np.ndarray:
    """The rows of one tile, from its labels, numbered from 1, and the images there."""
    rows = empty_rows(ids, len(images))
    labels = np.ascontiguousarray(labels)
    moments = np.zeros((len(ids), 1 + 3 + len(PRODUCTS)))
    bounds = np.stack([rows["low"], rows["high"]], axis=1)
    _add_runs(labels, corner, moments, bounds)
    rows["voxels"] = moments[:, 0]
    rows["positions"] = moments[:, 1:4]
    rows["products"] = moments[:, 4:]
    rows["low"] = bounds[:, 0]
    rows["high"] = bounds[:, 1]
    for at, image in enumerate(images):
        statistics = rows["intensities"][:, at].copy()
        _add_intensities(labels.ravel(), image.astype(np.float64, order="C").ravel(), statistics)
        rows["intensities"][:, at] = statistics
    return rows


class Totals:
    """The sum of the rows of tiles. It grows in place, so that a large table is never held twice."""

    def __init__(self, images: int) -> None:
        self._images = images
        self._ids = np.empty(0, np.uint64)  # sorted
        self._slots = np.empty(0, np.int64)  # the row of each
        self._rows = empty_rows(self._ids, images)

    @property
    def nbytes(self) -> int:
        """With what sorting them takes: the index, and one field."""
        return len(self._rows) * (self._rows.itemsize + 80)

    def add(self, tiles: Sequence[np.ndarray]) -> None:
        """Add tiles, in order."""
        seen = np.unique(np.concatenate([self._ids[:0], *(rows["id"] for rows in tiles)]))
        new = seen[places_in(self._ids, seen) == 0]
        count = len(self._rows)
        places = np.searchsorted(self._ids, new)
        self._ids = np.insert(self._ids, places, new)
        self._slots = np.insert(self._slots, places, count + np.arange(len(new)))
        self._rows.resize(count + len(new), refcheck=False)
        self._rows[count:] = empty_rows(new, self._images)
        for rows in tiles:
            self._add_tile(self._slots[np.searchsorted(self._ids, rows["id"])], rows)

    def finished(self) -> np.ndarray:
        """The rows, in order of id."""
        return keep_rows(self._rows, self._slots)

    def _add_tile(self, slots: np.ndarray, rows: np.ndarray) -> None:
        totals = self._rows
        for name in ADDED:
            totals[name][slots] += rows[name]
        totals["low"][slots] = np.minimum(totals["low"][slots], rows["low"])
        totals["high"][slots] = np.maximum(totals["high"][slots], rows["high"])
        totals["intensities"][slots] = _pooled(totals["intensities"][slots], rows["intensities"])


def _pooled(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The statistics of two sets of voxels together, by Chan's update, in which no large offset cancels."""
    pooled = first + second
    share = second[..., COUNT] / np.maximum(pooled[..., COUNT], 1)
    difference = second[..., MEAN] - first[..., MEAN]
    pooled[..., MEAN] = first[..., MEAN] + share * difference
    pooled[..., SQUARES] += first[..., COUNT] * share * difference**2
    pooled[..., LOWEST] = np.minimum(first[..., LOWEST], second[..., LOWEST])
    pooled[..., HIGHEST] = np.maximum(first[..., HIGHEST], second[..., HIGHEST])
    return pooled


@lean_kernel
def _add_runs(labels: np.ndarray, corner: tuple[int, ...], moments: np.ndarray, bounds: np.ndarray) -> None:
    """Add each run of a label along x to its `moments` (count, positions, PRODUCTS) and its (2, 3) `bounds`."""
    for plane in range(labels.shape[0]):
        for line in range(labels.shape[1]):
            row = labels[plane, line]
            start = i64(0)
            while start < len(row):
                stop = end_of_run(row, start)
                if row[start] > 0:
                    at = unsigned(row[start] - 1)
                    count = stop - start
                    first = (corner[0] + plane, corner[1] + line, corner[2] + start)
                    z = float(first[0])
                    y = float(first[1])
                    x = first[2] + (count - 1) / 2
                    for column, term in enumerate((1.0, z, y, x, z * z, z * y, z * x, y * y, y * x, x * x)):
                        moments[at, column] += count * term
                    moments[at, 9] += (count - 1.0) * count * (count + 1) / 12  # the run's own spread
                    for axis in range(3):
                        bounds[at, 0, axis] = min(bounds[at, 0, axis], first[axis])
                        bounds[at, 1, axis] = max(bounds[at, 1, axis], first[axis] + (count if axis == 2 else 1))
                start = stop


@lean_kernel
def _add_intensities(labels: np.ndarray, values: np.ndarray, statistics: np.ndarray) -> None:
    """Fill (objects, 5) `statistics`, in two passes over flat arrays. Values that are NaN or infinite are missing."""
    start = i64(0)
    while start < len(labels):
        stop = end_of_run(labels, start)
        if labels[start] > 0:
            row = statistics[unsigned(labels[start] - 1)]
            _add_values(values[start:stop], row)
        start = stop
    for at in range(len(statistics)):
        statistics[at, MEAN] /= max(statistics[at, COUNT], 1)
    start = i64(0)
    while start < len(labels):
        stop = end_of_run(labels, start)
        if labels[start] > 0:
            row = statistics[unsigned(labels[start] - 1)]
            if row[LOWEST] < row[HIGHEST]:  # which is never so for a region's phase
                _add_squares(values[start:stop], row)
        start = stop


@inline
def _add_values(values: np.ndarray, row: np.ndarray) -> None:
    """The sums are kept in registers meanwhile."""
    count, total, lowest, highest = row[COUNT], row[MEAN], row[LOWEST], row[HIGHEST]
    for value in values:
        if np.isfinite(value):
            count += 1
            total += value
            lowest = min(lowest, value)
            highest = max(highest, value)
    row[COUNT], row[MEAN], row[LOWEST], row[HIGHEST] = count, total, lowest, highest


@inline
def _add_squares(values: np.ndarray, row: np.ndarray) -> None:
    squares = row[SQUARES]
    for value in values:
        squares += (value - row[MEAN]) ** 2 if np.isfinite(value) else 0.0
    row[SQUARES] = squares
