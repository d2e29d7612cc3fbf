"""The edge detector: from three smoothed planes to a slice's table of candidates."""

import sys
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from streamtrack._simd.jit import f32, inline, lean_kernel
from streamtrack._simd.lanes import LANES, aligned_zeros, flat, indices, run, where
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
#: A slice's table first has room for this share of its pixels, and gets this many times more whenever that is too few.
FIRST_ROOM = 0.05
MORE_ROOM = 1.5


class EdgeDetector:
    """Finds the candidates in a window of that `shape`, whose `corner` in the slice is given."""

    def __init__(
        self, model: Model, shape: tuple[int, ...], corner: tuple[int, int] = (0, 0), fields: Collection[str] = ()
    ) -> None:
        sigmas = model.voxel_sigmas
        detailed = bool({"points", "offset", "clutter"} & set(fields))
        feature, thresholds = _feature_and_thresholds(model, "points" in fields)
        orders = np.eye(3, dtype=int) * (2 if feature.polarity else 1)  # of the derivatives in each part of N
        grain = np.array([grain_gain(sigmas, model.calibration.grain, n) for n in orders], np.float32)
        gains_y, gains_x = (axis_gains(sigmas[axis], shape[axis - 1])[orders[axis]] for axis in (1, 2))
        noise = Noise.of(grain[:, None] * gains_y, gains_x, model.calibration.noise_table())
        tiles = _tiles(model, shape, corner, grain)
        scratch = Scratch.of(TILE, shape[1], feature, detailed)
        self.tables = Tables(feature, thresholds, tiles, scratch, noise, _prefilter(noise, thresholds, model))
        self.sigma_z = sigmas[0]
        self.orders_z = orders[0]
        # A band of tiles can be searched once the rows are there that its background and its edges' flanks lie in.
        self.rows_needed = np.minimum(tiles.bands[1:] + background_radius(max(sigmas[1:])) + 2, shape[0] + 1).tolist()
        self.room = round(FIRST_ROOM * shape[0] * shape[1]) + LANES
        self.found = np.empty((0, ALL_ROWS if detailed else PLAIN_ROWS, 0), np.float32)

    def find(
        self,
        smoothed: Smoothed,
        slices: range,
        count: int,
        tile_noise: TileNoise,
        stages: Iterable[int] = (sys.maxsize,),
    ) -> Iterator[np.ndarray]:
        """A table for each of some slices, of `count` so far.

        The planes beside them must be at hand, or be made by the `stages`, each of which says how many rows are there.
        """
        gains_z = np.array([gains_at(self.sigma_z, at, count - 1 - at) for at in slices]).take(self.orders_z, axis=1)
        numbers = np.array(slices)
        counts = np.zeros(len(slices), np.int64)
        if len(self.found) < len(slices):
            self._make_room(len(slices))
        searched = 0
        for rows in stages:
            bands = (searched, bisect_right(self.rows_needed, rows))
            while not find_candidates(smoothed, numbers, bands, gains_z, tile_noise, self.tables, self.found, counts):
                self.room = round(MORE_ROOM * self.room) + LANES
                self._make_room(len(slices))
                counts[:] = 0
                bands = (0, bands[1])
            searched = bands[1]
        return (self.found[k, :, :listed].copy() for k, listed in enumerate(counts))

    def _make_room(self, slices: int) -> None:
        self.found = np.empty((slices, self.found.shape[1], self.room), np.float32)


@lean_kernel
def find_candidates(
    smoothed: Smoothed,
    slices: np.ndarray,
    bands: tuple[int, int],
    gains_z: np.ndarray,
    tile_noise: TileNoise,
    tables: Tables,
    out: np.ndarray,
    counts: np.ndarray,
) -> bool:
    """Add the candidates in some bands of tiles to a table for each of some slices; False if one is too small.

    `gains_z` is (slice, axis). A band is finished in all the slices while its rows are in the cache.
    """
    tiles = tables.tiles
    ring = smoothed.planes
    for band in range(*bands):
        top = tiles.bands[band]
        bottom = tiles.bands[band + 1]
        for k in range(len(slices)):
            before = slices[k] % len(ring)
            here = (slices[k] + 1) % len(ring)
            after = (slices[k] + 2) % len(ring)
            planes = Planes(flat(ring[before]), flat(ring[here]), flat(ring[after]), ring.shape[2], smoothed.width)
            lost = flat(smoothed.lost[here]) if smoothed.lossy[here] else planes.here[:0]
            gains = gains_z[k, 0], gains_z[k, 1], gains_z[k, 2]
            variance_factors = tile_noise.variance_factor[k, band]
            read_background(planes, band, tables.feature.polarity, tiles.background)
            weigh_columns(variance_factors, tile_noise.dz_weight[k, band], tables)
            found = find_crossings(
                planes, top, bottom, tiles.dz_weight, gains, tables.feature, tables.prefilter, tables.scratch
            )
            if counts[k] + found + LANES > out.shape[2]:
                return False
            counts[k] = score(planes, lost, gains, top, variance_factors, found, tables, out[k], counts[k])
    return True


@inline
def weigh_columns(variance_factors: np.ndarray, dz_weights: np.ndarray, tables: Tables) -> None:
    """Spread what is known of a band's tiles over its columns of pixels."""
    tiles = tables.tiles
    prefilter = tables.prefilter
    for x in range(0, len(tiles.dz_weight), LANES):
        at = run(x, LANES)
        tile = (x + tiles.left) >> TILE_BITS
        first = min(tile, tiles.columns - 1)
        second = min(tile + 1, tiles.columns - 1)
        in_first = (indices(at) + tiles.left) >> TILE_BITS == tile  # a run meets at most two tiles
        tiles.dz_weight[at] = where(in_first, dz_weights[first], dz_weights[second])
        clutter = where(in_first, tiles.background.around[first, 3], tiles.background.around[second, 3])
        texture = texture_deviation(clutter, tables.thresholds)
        for_noise = where(in_first, variance_factors[first], variance_factors[second])
        lowering = f32(1) / max(for_noise, prefilter.texture_weight * texture * texture)
        for axis in range(3):
            prefilter.in_band[axis][at] = prefilter.columns[axis][at] * lowering


def _prefilter(noise: Noise, thresholds: Thresholds, model: Model) -> Prefilter:
    """A cheap test that passes whatever would be strong enough at the intensity with the lowest noise."""
    weights = np.array([[thresholds.z_share], [1], [1]], np.float32) / noise.by_level.variances.min()
    columns = aligned_zeros((3, stride_of(len(noise.columns))), np.float32)
    columns[:, : len(noise.columns)] = 1 / np.maximum(noise.columns.T[:3], LEAST_GAIN)
    in_plane = max(LEAST_IN_PLANE_STRENGTH, thresholds.least_strength / GREATEST_LEAN_GAIN)
    order = 1 if model.settings.feature == "step" else 2
    gains = [interior_gain(model.voxel_sigmas, n, model.calibration.grain) for n in ((0, order, 0), (0, 0, order))]
    quietest = noise.by_level.variances.min() * max(np.mean(gains), LEAST_GAIN)
    return Prefilter(
        rows=np.ascontiguousarray(weights / np.maximum(noise.rows.T[:3], LEAST_GAIN)),
        columns=columns,
        in_band=aligned_zeros(columns.shape, np.float32),
        least_in_plane=f32(in_plane**2),
        least=f32(thresholds.least_strength**2),
        texture_weight=f32((thresholds.weakest / thresholds.least_strength) ** 2 / quietest),
    )


def _tiles(model: Model, shape: tuple[int, ...], corner: tuple[int, int], grain: np.ndarray) -> Tiles:
    along = [tiles_along(at, size) for at, size in zip(corner, shape, strict=True)]
    grid = (along[0][-1] + 1, along[1][-1] + 1)
    calibration = model.calibration
    bands = np.searchsorted(along[0], np.arange(grid[0] + 1))
    dz_weight = aligned_zeros((stride_of(shape[1]),), np.float32)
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
