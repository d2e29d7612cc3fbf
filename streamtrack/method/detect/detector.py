"""Drives the kernels that turn three smoothed planes into crests, and holds the tables that they need."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from streamtrack._simd.jit import f32, i64, lean_kernel
from streamtrack._simd.lanes import LANES, aligned_zeros, flat, indices, run
from streamtrack.method.detect import snr as strength
from streamtrack.method.detect.background import Shading, read_background, shading_radius
from streamtrack.method.detect.candidates import ALL_ROWS, PLAIN_ROWS
from streamtrack.method.detect.gaussian import stride_of
from streamtrack.method.detect.local_noise import CELL, CELL_BITS, Verdicts, cells_along
from streamtrack.method.detect.response import Feature, Planes
from streamtrack.method.detect.smooth import Smoothed
from streamtrack.method.detect.snr import Cells, Gauge, Noise, Tables
from streamtrack.method.detect.taps import SAMPLING_VARIANCE, axis_gains, gains_at, grain_gain, interior_gain
from streamtrack.method.detect.zero_crossings import LEAST_GAIN, Scratch, Sieve, find_crossings
from streamtrack.method.model import Model

POLARITY = {"step": 0, "bright-line": 1, "dark-line": -1}
#: A table has room for this share of the pixels, and for this many times the crests of the slices before.
LEAST_ROOM, MORE_ROOM = 0.01, 1.15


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
        sigmas, detailed = model.voxel_sigmas, bool({"points", "offset", "clutter"} & set(fields))
        feature, gauge = _feature_and_gauge(model, "points" in fields)
        orders = np.eye(3, dtype=int) * (2 if feature.polarity else 1)  # of the derivatives in each part of N
        grain = np.array([grain_gain(sigmas, model.calibration.grain, n) for n in orders], np.float32)
        gains_y, gains_x = (axis_gains(sigmas[axis], shape[axis - 1])[orders[axis]] for axis in (1, 2))
        noise = Noise(grain[:, None] * gains_y, gains_x, model.calibration.noise_table())
        cells, scratch = _cells(model, shape, rows, corner, grain), Scratch.of(CELL, shape[1], detailed)
        self.tables = Tables(feature, gauge, cells, scratch, noise, _sieve(noise, gauge, model), top)
        self.sigma_z, self.orders_z, self.rows = sigmas[0], orders[0], ALL_ROWS if detailed else PLAIN_ROWS
        self.least_room = self.room = round(LEAST_ROOM * len(rows) * shape[1]) + LANES

    def find(self, smoothed: Smoothed, slices: range, count: int, verdicts: Verdicts | None = None) -> list[np.ndarray]:
        """The table of crests for each of some slices, of `count` so far. The planes beside them must be at hand."""
        cells, ends = self.tables.cells, np.empty(len(slices), np.int64)
        verdicts = verdicts or Verdicts(*np.ones((2, len(slices), len(cells.bands) - 1, cells.columns), np.float32))
        gains_z = np.array([gains_at(self.sigma_z, at, count - 1 - at) for at in slices]).take(self.orders_z, axis=1)
        while True:
            table = np.empty((self.rows, len(slices) * self.room), np.float32)
            if find_crests(smoothed, slices.start, gains_z, verdicts, self.tables, table, ends):
                self.room = self.least_room + round(MORE_ROOM * ends[-1] / len(slices))
                return [table[:, start:stop] for start, stop in pairwise([0, *ends.tolist()])]
            self.room *= 4


@lean_kernel
def find_crests(
    smoothed: Smoothed,
    first: int,
    gains_z: np.ndarray,
    verdicts: Verdicts,
    tables: Tables,
    out: np.ndarray,
    ends: np.ndarray,
) -> bool:
    """Write the crests of slices from `first` on in a table, and where each one's end; or return False if it is full.

    A band of cells is finished while its rows are in the cache.
    """
    count, cells, ring = i64(0), tables.cells, smoothed.planes
    for k in range(len(ends)):
        before, here, after = (first + k) % len(ring), (first + k + 1) % len(ring), (first + k + 2) % len(ring)
        planes = Planes(flat(ring[before]), flat(ring[here]), flat(ring[after]), ring.shape[2], smoothed.width)
        lost = flat(smoothed.lost[here]) if smoothed.lossy[here] else planes.here[:0]
        gains = gains_z[k, 0], gains_z[k, 1], gains_z[k, 2]
        for band in range(len(cells.bands) - 1):
            top, bottom = cells.bands[band], cells.bands[band + 1]
            if top == bottom:
                continue
            read_background(planes, band, tables.feature.polarity != 0, cells.shading)
            for x in range(0, len(cells.trust_z), LANES):
                cell = min(indices(run(x + cells.left, LANES)) >> CELL_BITS, cells.columns - 1)
                cells.trust_z[run(x, LANES)] = verdicts.trust_z[k, band][cell]
                texture = strength.texture_deviation(cells.shading.clutter[cell], tables.gauge)
                for_texture = tables.sieve.texture_weight * texture * texture
                tables.sieve.factors[run(x, LANES)] = max(verdicts.excess[k, band][cell], for_texture)
            found = find_crossings(
                planes, top, bottom, cells.trust_z, gains, tables.feature, tables.sieve, tables.scratch
            )
            if count + found + LANES > out.shape[1]:
                return False
            count = strength.rate(planes, lost, gains, top, verdicts.excess[k, band], found, tables, out, count)
        ends[k] = count
    return True


def _sieve(noise: Noise, gauge: Gauge, model: Model) -> Sieve:
    """It passes whatever would be strong enough where the noise is lowest."""
    weights = np.array([[gauge.weight_z], [1], [1]], np.float32) / noise.by_level.variances.min()
    columns = aligned_zeros((3, stride_of(noise.columns.shape[1])), np.float32)
    columns[:, : noise.columns.shape[1]] = 1 / np.maximum(noise.columns, LEAST_GAIN)
    in_plane = max(strength.WEAKEST_IN_PLANE, gauge.least_strength / strength.GREATEST_LEAN_GAIN)
    order = 1 if model.settings.feature == "step" else 2
    gains = [interior_gain(model.voxel_sigmas, n, model.calibration.grain) for n in ((0, order, 0), (0, 0, order))]
    quietest = noise.by_level.variances.min() * max(np.mean(gains), LEAST_GAIN)
    return Sieve(
        rows=weights / np.maximum(noise.rows, LEAST_GAIN),
        columns=columns,
        least_in_plane=f32(in_plane**2),
        least=f32(gauge.least_strength**2),
        factors=aligned_zeros(columns.shape[1:], np.float32),
        texture_weight=f32((gauge.weakest / gauge.least_strength) ** 2 / quietest),
    )


def _cells(model: Model, shape: tuple[int, ...], rows: range, corner: tuple[int, int], grain: np.ndarray) -> Cells:
    along = [cells_along(at, size) for at, size in zip(corner, shape, strict=True)]
    grid, calibration = (along[0][-1] + 1, along[1][-1] + 1), model.calibration
    bands = np.searchsorted(along[0], np.arange(grid[0] + 1)).clip(rows.start, rows.stop)
    trust_z = aligned_zeros((-(-shape[1] // LANES) * LANES,), np.float32)
    centres = [np.arange(count) * CELL + CELL // 2 - at % CELL for count, at in zip(grid, corner, strict=True)]
    gains = grain * [interior_gain(model.voxel_sigmas, orders) for orders in np.eye(3, dtype=int).tolist()]
    slope_noise = tuple((calibration.noise_level / calibration.span * np.sqrt(gains)).astype(np.float32))
    shading = Shading.of(centres, shape, max(model.voxel_sigmas[1:]), slope_noise)
    return Cells(bands, corner[1] % CELL, int(grid[1]), trust_z, shading)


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
        least_contrast=f32((settings.contrast or 0) / model.calibration.span or -np.inf),
        weakest=f32(weakest),
        texture=f32(model.texture / model.edge_height / model.calibration.span / strength.TEXTURE_STRENGTH),
    )
