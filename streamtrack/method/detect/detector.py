"""The edge detector: from three smoothed planes to a slice's table of candidates."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from streamtrack._simd.jit import f32, i64, lean_kernel
from streamtrack._simd.lanes import LANES, aligned_zeros, flat, indices, run
from streamtrack.method.detect.background import Background, background_radius, read_background
from streamtrack.method.detect.candidates import ALL_ROWS, PLAIN_ROWS
from streamtrack.method.detect.constants import (
    AT_WEAK_SHARES,
    GREATEST_LEAN_GAIN,
    LEAST_IN_PLANE_STRENGTH,
    LEAST_STRENGTHS,
    TEXTURE_STRENGTH,
)
from streamtrack.method.detect.gaussian import stride_of
from streamtrack.method.detect.local_noise import TILE, TILE_BITS, TileNoise, tiles_along
from streamtrack.method.detect.response import Feature, Planes
from streamtrack.method.detect.smooth import Smoothed
from streamtrack.method.detect.snr import Noise, Tables, Thresholds, Tiles, score, texture_deviation
from streamtrack.method.detect.taps import SAMPLING_VARIANCE, axis_gains, gains_at, grain_gain, interior_gain
from streamtrack.method.detect.zero_crossings import LEAST_GAIN, Prefilter, Scratch, find_crossings
from streamtrack.method.model import Model

POLARITY = {"step": 0, "bright-line": 1, "dark-line": -1}
#: A table has room for this share of the pixels, and for this many times the candidates of the slices before.
LEAST_ROOM = 0.01
MORE_ROOM = 1.15


class EdgeDetector:
    """Finds the candidates in some `rows` of a window of that `shape`, whose `corner` in the slice is given.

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
        sigmas = model.voxel_sigmas
        detailed = bool({"points", "offset", "clutter"} & set(fields))
        feature, thresholds = _feature_and_thresholds(model, "points" in fields)
        orders = np.eye(3, dtype=int) * (2 if feature.polarity else 1)  # of the derivatives in each part of N
        grain = np.array([grain_gain(sigmas, model.calibration.grain, n) for n in orders], np.float32)
        gains_y, gains_x = (axis_gains(sigmas[axis], shape[axis - 1])[orders[axis]] for axis in (1, 2))
        noise = Noise(grain[:, None] * gains_y, gains_x, model.calibration.noise_table())
        tiles = _tiles(model, shape, rows, corner, grain)
        scratch = Scratch.of(TILE, shape[1], detailed)
        self.tables = Tables(feature, thresholds, tiles, scratch, noise, _prefilter(noise, thresholds, model), top)
        self.sigma_z = sigmas[0]
        self.orders_z = orders[0]
        self.rows = ALL_ROWS if detailed else PLAIN_ROWS
        self.least_room = self.room = round(LEAST_ROOM * len(rows) * shape[1]) + LANES

    def find(self, smoothed: Smoothed, slices: range, count: int, tile_noise: TileNoise) -> list[np.ndarray]:
        """A table for each of some slices, of `count` so far. The planes beside them must be at hand."""
        ends = np.empty(len(slices), np.int64)
        gains_z = np.array([gains_at(self.sigma_z, at, count - 1 - at) for at in slices]).take(self.orders_z, axis=1)
        while True:
            table = np.empty((self.rows, len(slices) * self.room), np.float32)
            if find_candidates(smoothed, slices.start, gains_z, tile_noise, self.tables, table, ends):
                self.room = self.least_room + round(MORE_ROOM * ends[-1] / len(slices))
                return [table[:, start:stop] for start, stop in pairwise([0, *ends.tolist()])]
            self.room *= 4


@lean_kernel
def find_candidates(
    smoothed: Smoothed,
    first: int,
    gains_z: np.ndarray,
    tile_noise: TileNoise,
    tables: Tables,
    out: np.ndarray,
    ends: np.ndarray,
) -> bool:
    """Write the candidates of slices from `first` on in the table `out`, or return False if it is too small.

    `gains_z` is (slice, axis), and `ends` gets the column after each slice's last. A band of tiles is finished while
    its rows are in the cache.
    """
    count = i64(0)
    tiles = tables.tiles
    ring = smoothed.planes
    for k in range(len(ends)):
        before = (first + k) % len(ring)
        here = (first + k + 1) % len(ring)
        after = (first + k + 2) % len(ring)
        planes = Planes(flat(ring[before]), flat(ring[here]), flat(ring[after]), ring.shape[2], smoothed.width)
        lost = flat(smoothed.lost[here]) if smoothed.lossy[here] else planes.here[:0]
        gains = gains_z[k, 0], gains_z[k, 1], gains_z[k, 2]
        for band in range(len(tiles.bands) - 1):
            top = tiles.bands[band]
            bottom = tiles.bands[band + 1]
            if top == bottom:
                continue
            read_background(planes, band, tables.feature.polarity, tiles.background)
            for x in range(0, len(tiles.dz_weight), LANES):
                tile = min(indices(run(x + tiles.left, LANES)) >> TILE_BITS, tiles.columns - 1)
                tiles.dz_weight[run(x, LANES)] = tile_noise.dz_weight[k, band][tile]
                texture = texture_deviation(tiles.background.clutter[tile], tables.thresholds)
                for_texture = tables.prefilter.texture_weight * texture * texture
                tables.prefilter.factors[run(x, LANES)] = max(tile_noise.variance_factor[k, band][tile], for_texture)
            found = find_crossings(
                planes, top, bottom, tiles.dz_weight, gains, tables.feature, tables.prefilter, tables.scratch
            )
            if count + found + LANES > out.shape[1]:
                return False
            count = score(planes, lost, gains, top, tile_noise.variance_factor[k, band], found, tables, out, count)
        ends[k] = count
    return True


def _prefilter(noise: Noise, thresholds: Thresholds, model: Model) -> Prefilter:
    """A cheap test that passes whatever would be strong enough at the intensity with the lowest noise."""
    weights = np.array([[thresholds.z_share], [1], [1]], np.float32) / noise.by_level.variances.min()
    columns = aligned_zeros((3, stride_of(noise.columns.shape[1])), np.float32)
    columns[:, : noise.columns.shape[1]] = 1 / np.maximum(noise.columns, LEAST_GAIN)
    in_plane = max(LEAST_IN_PLANE_STRENGTH, thresholds.least_strength / GREATEST_LEAN_GAIN)
    order = 1 if model.settings.feature == "step" else 2
    gains = [interior_gain(model.voxel_sigmas, n, model.calibration.grain) for n in ((0, order, 0), (0, 0, order))]
    quietest = noise.by_level.variances.min() * max(np.mean(gains), LEAST_GAIN)
    return Prefilter(
        rows=weights / np.maximum(noise.rows, LEAST_GAIN),
        columns=columns,
        least_in_plane=f32(in_plane**2),
        least=f32(thresholds.least_strength**2),
        factors=aligned_zeros(columns.shape[1:], np.float32),
        texture_weight=f32((thresholds.weakest / thresholds.least_strength) ** 2 / quietest),
    )


def _tiles(model: Model, shape: tuple[int, ...], rows: range, corner: tuple[int, int], grain: np.ndarray) -> Tiles:
    along = [tiles_along(at, size) for at, size in zip(corner, shape, strict=True)]
    grid = (along[0][-1] + 1, along[1][-1] + 1)
    calibration = model.calibration
    bands = np.searchsorted(along[0], np.arange(grid[0] + 1)).clip(rows.start, rows.stop)
    dz_weight = aligned_zeros((-(-shape[1] // LANES) * LANES,), np.float32)
    centres = [np.arange(count) * TILE + TILE // 2 - at % TILE for count, at in zip(grid, corner, strict=True)]
    gains = grain * [interior_gain(model.voxel_sigmas, orders) for orders in np.eye(3, dtype=int).tolist()]
    slope_noise = tuple((calibration.noise_level / calibration.span * np.sqrt(gains)).astype(np.float32))
    background = Background.of(centres, shape, max(model.voxel_sigmas[1:]), slope_noise)
    return Tiles(bands, corner[1] % TILE, int(grid[1]), dz_weight, background)


def _feature_and_thresholds(model: Model, contrast: bool) -> tuple[Feature, Thresholds]:
    settings = model.settings
    polarity = f32(POLARITY[model.settings.feature])
    sigmas = np.maximum(model.voxel_sigmas, (0, 0.1, 0.1))
    metric = ((sigmas / sigmas[1:].max()) ** 2).astype(np.float32)
    weakest = float(np.interp(model.calibration.weak_share, AT_WEAK_SHARES, LEAST_STRENGTHS))
    return Feature(polarity, tuple(metric)), Thresholds(
        z_share=f32(min(metric[0], 1)),
        widths=tuple(np.sqrt(sigmas**2 + SAMPLING_VARIANCE).astype(np.float32)),
        farthest_flank=f32(background_radius(sigmas[1:].max()) if contrast or settings.contrast else 0),
        least_strength=f32(max(settings.strength, weakest)),
        least_contrast=f32((settings.contrast or 0) / model.calibration.span or -np.inf),
        weakest=f32(weakest),
        texture=f32(model.texture / model.edge_height / model.calibration.span / TEXTURE_STRENGTH),
    )
