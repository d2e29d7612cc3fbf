"""Drives the kernels that turn three smoothed planes into crests, and holds the tables that they need."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamtrack.method import strength
from streamtrack.method.crests import ALL_ROWS, PLAIN_ROWS, pixels_of
from streamtrack.method.crossings import Scratch, Sieve, find_crossings
from streamtrack.method.jit import f32, lean_kernel
from streamtrack.method.lanes import LANES, aligned_zeros
from streamtrack.method.model import Model
from streamtrack.method.response import Feature, Planes
from streamtrack.method.shading import Shading, read_shading, shading_radius
from streamtrack.method.smooth import Smoothed
from streamtrack.method.strength import Cells, Gauge, Noise, Tables
from streamtrack.method.survey import CELL, Survey, cells_along
from streamtrack.method.taps import axis_gains, gains_at, grain_gain, interior_gain

#: Variance that a voxel's own extent and the central difference add to the filter's, in voxels squared.
SAMPLING_VARIANCE = 1 / 12 + 1 / 3
POLARITY = {"step": 0, "bright-line": 1, "dark-line": -1}
NOTHING_LOST = np.empty(0, np.float32)


class Found(NamedTuple):
    """The crests of one slice."""

    table: np.ndarray
    missing: np.ndarray | None  # flags of those whose own voxel has no data


class Finder:
    """Finds the crests in some `rows` of a window of that `shape`, whose `corner` in the slice is given.

    Their rows count from `top` at the first of the window.
    """

    def __init__(
        self,
        model: Model,
        shape: tuple[int, ...],
        rows: range,
        corner: tuple[int, int] = (0, 0),
        fields: Collection[str] = (),
        top: int = 0,
    ) -> None:
        self.sigmas, self.top, detailed = model.voxel_sigmas, top, "points" in fields or "offset" in fields
        feature, gauge = _feature_and_gauge(model, "points" in fields)
        self.orders = np.eye(3, dtype=int) * (2 if feature.polarity else 1)  # of the derivatives in each part of N
        grain = np.array([grain_gain(self.sigmas, model.calibration.grain, n) for n in self.orders], np.float32)
        gains_y, gains_x = (axis_gains(self.sigmas[axis], shape[axis - 1])[self.orders[axis]] for axis in (1, 2))
        self.noise_but_z = Noise(grain[:, None] * gains_y, gains_x, model.calibration.noise_table())
        self.cells = _cells(model, shape, rows, corner, grain)
        self.fixed = feature, gauge, self.cells, Scratch.of(CELL, shape[1], detailed)
        self.by_gains: dict[bytes, Tables] = {}
        self.recent: deque[Smoothed] = deque(maxlen=3)
        # Only the pages that are used take memory. The spare columns also keep the rows out of step in the cache.
        self.table = np.empty((ALL_ROWS if detailed else PLAIN_ROWS, len(rows) * shape[1] + 5 * LANES), np.float32)

    def search(self, planes: Iterable[Smoothed], survey: Survey | None = None) -> Iterator[Found]:
        """The crests of each smoothed slice that has one before it and one after, in this call or an earlier one."""
        for after in planes:
            self.recent.append(after)
            if self.recent[0].index == after.index - 2:
                if survey:
                    survey.judge(after.index - 1, after.after + 1, self.cells.excess, self.cells.trust_z)
                yield self._find(*self.recent)
                self.recent.popleft()

    def _find(self, before: Smoothed, here: Smoothed, after: Smoothed) -> Found:
        planes = Planes(before.plane.ravel(), here.plane.ravel(), after.plane.ravel(), here.plane.shape[1], here.width)
        gains_z = gains_at(self.sigmas[0], here.index, after.after + 1)  # they vary only near a face
        tables = self.by_gains.get(key := gains_z.tobytes()) or self.by_gains.setdefault(key, self._tables(gains_z))
        lost = NOTHING_LOST if here.lost is None else here.lost.ravel()
        table = self.table[:, : find_crests(planes, lost, tables, self.top, self.table)].copy()
        if here.missing is None:
            return Found(table, None)
        y, x = pixels_of(table)
        return Found(table, here.missing[y - self.top, x] > 0)

    def _tables(self, gains_z: np.ndarray) -> Tables:
        """The sieve passes whatever would be strong enough where the noise is lowest."""
        noise, gauge = (
            self.noise_but_z._replace(rows=self.noise_but_z.rows * gains_z[self.orders[0], None]),
            self.fixed[1],
        )
        weights = np.array([[gauge.weight_z], [1], [1]], np.float32) / noise.by_level.variances.min()
        columns = aligned_zeros((3, self.cells.trust_z.shape[1]), np.float32)
        columns[:, : noise.columns.shape[1]] = 1 / np.maximum(noise.columns, 1e-12)
        in_plane = max(strength.WEAKEST_IN_PLANE, gauge.least_strength / strength.GREATEST_LEAN_GAIN)
        sieve = Sieve(weights / np.maximum(noise.rows, 1e-12), columns, f32(in_plane**2), f32(gauge.least_strength**2))
        return Tables(*self.fixed, noise, sieve)


@lean_kernel
def find_crests(planes: Planes, lost: np.ndarray, tables: Tables, shift: int, out: np.ndarray) -> int:
    """Write a slice's crests in a table, `shift` rows further down, and return their number.

    A band of cells is finished while its rows are in the cache. `lost` is empty if no data is missing.
    """
    count, cells = 0, tables.cells
    for band in range(len(cells.excess)):
        top, bottom = cells.bands[band], cells.bands[band + 1]
        if top < bottom:
            found = find_crossings(
                planes, top, bottom, cells.trust_z[band], tables.feature, tables.sieve, tables.scratch
            )
            if found and tables.feature.polarity == 0:
                read_shading(planes, band, cells.shading)
            count = strength.rate(planes, lost, band, found, tables, shift, out, count)
    return count


def _cells(model: Model, shape: tuple[int, ...], rows: range, corner: tuple[int, int], grain: np.ndarray) -> Cells:
    along = [cells_along(at, size) for at, size in zip(corner, shape, strict=True)]
    grid, calibration = (along[0][-1] + 1, along[1][-1] + 1), model.calibration
    bands = np.searchsorted(along[0], np.arange(grid[0] + 1)).clip(rows.start, rows.stop)
    trust_z = aligned_zeros((grid[0], -(-shape[1] // LANES) * LANES), np.float32)
    trust_z[:] = 1
    centres = [np.arange(count) * CELL + CELL // 2 - at % CELL for count, at in zip(grid, corner, strict=True)]
    gains = grain * [interior_gain(model.voxel_sigmas, orders) for orders in np.eye(3, dtype=int).tolist()]
    slope_noise = tuple((calibration.noise_level / calibration.span * np.sqrt(gains)).astype(np.float32))
    shading = Shading.of(centres, shape, max(model.voxel_sigmas[1:]), slope_noise)
    return Cells(bands, corner[1] % CELL, trust_z, np.ones(grid, np.float32), shading)


def _feature_and_gauge(model: Model, contrast: bool) -> tuple[Feature, Gauge]:
    settings, polarity = model.settings, f32(POLARITY[model.settings.feature])
    sigmas = np.maximum(model.voxel_sigmas, (0, 0.1, 0.1))
    metric = ((sigmas / sigmas[1:].max()) ** 2).astype(np.float32)
    weakest = float(np.interp(model.calibration.weak_share, strength.AT_WEAK_SHARES, strength.WEAKEST))
    return Feature(polarity, tuple(metric)), Gauge(
        weight_z=f32(min(metric[0], 1)),
        widths=tuple(np.sqrt(sigmas**2 + SAMPLING_VARIANCE).astype(np.float32)),
        farthest_flank=f32(shading_radius(sigmas[1:].max()) if contrast or settings.contrast else 0),
        least_strength=f32(max(settings.strength, weakest)),
        least_contrast=f32(settings.contrast / model.calibration.span or -np.inf),
    )
