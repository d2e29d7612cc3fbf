"""Within one slice: whether paint ends on an edge, and if not, the outline around it.

Rays are cast from the paint, and the closed path that best follows the first clear edge on each is taken. The rays'
samples grow apart with distance, so that hardly any size of object is preferred.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from streamtrack.following.shapes import dilated, signed_depth
from streamtrack.following.solvers.closed_path import best_closed_path
from streamtrack.method.settings import Feature
from streamtrack.segmenting.filters import gradient_magnitude, smooth

#: The blurs that are tried, in pixels, and the radii that each serves, in units of its blur.
SCALES = (1.0, 2.0, 4.0)
RADII = np.geomspace(1.5, 60, 96)
ANGLES = np.linspace(0, 2 * np.pi, 96, endpoint=False)
#: An edge, or a wall's flank, is this many blurs wide. Texture is measured as far around the paint's middle.
WIDTH = 3
#: Shades are clipped at this many times the most that they depart from the paint's within so many pixels.
CLIPPING = 2
NEARBY = 8
#: The path moves by at most so many radii from a ray to the next, and pays this for each.
MOST_JUMP = 4
JUMP_COST = 0.025
#: An edge scores a half when it is this many times as strong as the texture.
CLEAR = 1.3
#: A path pays for each edge that it passes over, by its score above the texture's, and more for a wall.
PASSING_COST = 0.07
WALL_PASSING_COST = 0.13
#: What a path pays on each ray for enclosing a mark of something else.
BARRED_COST = 3
#: The score of the stack's face, which may cut the object.
FACE_SCORE = 0.15
#: Small paths and wide blurs score more by chance: the gain for twice the radius, and the loss for twice the blur.
SIZE_BONUS = 0.02
BLUR_COST = 0.05
#: The outline is plainly right on the rays that score this share of the median ray's score.
SURE_SHARE = 0.8
#: Paths whose radii differ by this factor outline different things.
RIVAL_SIZE = 1.3


class Enclosure(NamedTuple):
    """An outline around a point, as (1, y, x) masks, and its mean score, which is at most 1.

    `region` is what it encloses. `sure` flags the pixels, inside or outside, on whose rays it lies on a clear edge.
    `lead` is how far it is ahead of the best outline of another size.
    """

    region: np.ndarray
    sure: np.ndarray
    score: float
    lead: float


class Canvas(NamedTuple):
    """Slice `z` of some (z, y, x) shades, which are 0 for the paint's own, on voxels of a size in pixels."""

    shades: np.ndarray
    z: int
    voxel: np.ndarray
    feature: Feature

    def blurred(self, scale: float) -> np.ndarray:
        """The (1, y, x) slice after a blur in three dimensions. Walls are bright."""
        plane = smooth(self.shades, scale / self.voxel)[self.z : self.z + 1]
        return -plane if self.feature == "dark-line" else plane


class _Rays(NamedTuple):
    """Rays from a (y, x) centre, with their samples at `RADII` times a blur."""

    centre: tuple[int, ...]
    scale: float
    voxel: np.ndarray

    def sample(self, plane: np.ndarray, shift: float = 0) -> np.ndarray:
        """The (angles, radii) values of a (1, y, x) plane so many blurs further out, and NaN beyond it."""
        directions = [np.sin(ANGLES) / self.voxel[1], np.cos(ANGLES) / self.voxel[2]]
        places = np.multiply.outer(directions, self.scale * (RADII + shift)) + np.reshape(self.centre, (2, 1, 1))
        padded = np.pad(plane[0].astype(np.float32), 1, mode="edge")
        return ndimage.map_coordinates(padded, places + 1, order=1, cval=np.nan)

    def strengths(self, plane: np.ndarray, feature: Feature) -> list[np.ndarray]:
        """For each way that the object's edge may face, the slope of such an edge at each sample."""
        along = self.sample(plane)
        if feature == "step":
            slopes = np.gradient(along, self.scale * RADII, axis=1)
            return [slopes, -slopes]
        # A wall stands above both its sides, which the edge of a blob does not.
        return [(along - np.fmax(self.sample(plane, -WIDTH), self.sample(plane, WIDTH))) / (WIDTH * self.scale)]


class _Path(NamedTuple):
    """A closed path: the index of its radius on each ray, its scores there, and which way its edge faces."""

    rays: _Rays
    facing: int
    places: np.ndarray
    scores: np.ndarray

    @property
    def size(self) -> float:
        """The geometric mean of its radii, in pixels."""
        return self.rays.scale * float(np.exp(np.log(RADII[self.places]).mean()))

    @property
    def merit(self) -> float:
        return float(self.scores.mean() + SIZE_BONUS * np.log2(self.size) - BLUR_COST * np.log2(self.rays.scale))


def edge_prominence(canvas: Canvas, mask: np.ndarray) -> float:
    """How many times as strong as the texture beside it the edge is on which a (1, y, x) mask ends."""
    depth = signed_depth(mask, canvas.voxel, 3 * WIDTH)
    prominence = 0.0
    for scale in SCALES[:2]:
        plane = canvas.blurred(scale)
        if canvas.feature == "step":
            edges = gradient_magnitude(plane, canvas.voxel)
            sides = [edges[depth > WIDTH * scale], edges[(depth < -WIDTH) & (depth > -3 * WIDTH)]]
        else:
            edges = np.nan_to_num(plane - smooth(plane, WIDTH * scale / canvas.voxel))
            sides = [np.abs(edges[depth > -3 * WIDTH]) / 2]
        texture = min((np.median(side) for side in sides if len(side)), default=0.0)
        bands = [edges[np.abs(depth - offset) < 1] for offset in (-1, 0, 1)]
        strength = max((np.median(band) for band in bands if len(band)), default=np.inf)
        prominence = max(prominence, float(strength / (texture + 1e-6)))
    return prominence


def shade_step(canvas: Canvas, inner: np.ndarray, outer: np.ndarray) -> float:
    """The difference between the median shades in one (1, y, x) mask and just outside another."""
    plane = canvas.blurred(SCALES[0])
    depth = signed_depth(outer, canvas.voxel, WIDTH)
    sides = [plane[side & np.isfinite(plane)] for side in (inner, (depth < 0) & (depth > -WIDTH))]
    return abs(float(np.median(sides[0]) - np.median(sides[1]))) if all(map(len, sides)) else 0.0


def stands_out(canvas: Canvas, mask: np.ndarray) -> bool:
    """Whether a (1, y, x) mask differs from what is around it by more than it would on the flank of an edge."""
    steepness = gradient_magnitude(canvas.blurred(SCALES[0]), canvas.voxel)[dilated(mask)]
    return canvas.feature != "step" or shade_step(canvas, mask, mask) > 2 * np.median(steepness)


def enclosure(canvas: Canvas, paint: np.ndarray, barred: np.ndarray, centre: tuple[int, ...]) -> Enclosure:
    """The best outline around a (y, x) `centre`. It holds the (1, y, x) `paint`, and avoids what is `barred`."""
    axes = zip(paint.shape[1:], centre, canvas.voxel[1:], strict=True)
    y, x = ((np.arange(size) - at) * step for size, at, step in axes)
    distance = np.hypot(y[:, None], x)
    nearby = np.abs(np.nan_to_num(canvas.shades[canvas.z][(distance <= NEARBY) | paint[0]]))
    clipped = canvas
    if canvas.feature == "step" and (limit := CLIPPING * np.percentile(nearby, 90)):
        clipped = canvas._replace(shades=np.clip(canvas.shades, -limit, limit))
    fans = (_Rays(centre, scale, canvas.voxel) for scale in SCALES)
    paths = [path for rays in fans for path in _paths(clipped, rays, paint, barred)]
    best = max(paths, key=lambda path: path.merit)
    rivals = [path.merit for path in paths if not 1 / RIVAL_SIZE < path.size / best.size < RIVAL_SIZE]
    lead = best.merit - max(rivals, default=-1.0)
    angle = np.arctan2(y[:, None], x)
    region = distance < np.interp(angle, ANGLES, _snapped_radii(canvas, best), period=2 * np.pi)
    sure = np.interp(angle, ANGLES, best.scores, period=2 * np.pi) >= SURE_SHARE * np.median(best.scores)
    return Enclosure(region[None], sure[None], float(best.scores.mean()), lead)


def _paths(canvas: Canvas, rays: _Rays, paint: np.ndarray, barred: np.ndarray) -> Iterator[_Path]:
    """The best path at one blur, for each way that the edge may face."""
    plane = canvas.blurred(rays.scale)
    steepness = np.nan_to_num(rays.sample(gradient_magnitude(plane, canvas.voxel)))
    texture = np.average(steepness.mean(axis=0), weights=RADII**2 * (RADII < WIDTH)) + 1e-2 * steepness.max() + 1e-12
    painted = rays.sample(paint) > 0.5
    penalties = 1.0 * np.logical_and.accumulate(painted, axis=1)
    if barred.any():
        penalties += BARRED_COST * np.logical_or.accumulate(rays.sample(dilated(barred)) > 0, axis=1)
    for facing, strength in enumerate(rays.strengths(plane, canvas.feature)):
        scores = _scores(strength / (CLEAR * texture), painted, canvas.feature) - penalties
        places = best_closed_path(scores, MOST_JUMP, JUMP_COST)
        on_path = scores[np.arange(len(ANGLES)), places] - JUMP_COST * np.abs(places - np.roll(places, 1))
        yield _Path(rays, facing, places, on_path)


def _scores(strength: np.ndarray, painted: np.ndarray, feature: Feature) -> np.ndarray:
    """How good a place for the outline each sample is. Edges under the paint are texture, and cost nothing to pass."""
    has_left = np.logical_or.accumulate(np.isnan(strength), axis=1)
    clarity = np.nan_to_num(strength / (1 + np.abs(strength)))
    excess = np.maximum((np.abs(clarity) if feature == "step" else clarity) - 1 / (1 + CLEAR), 0) * ~painted
    passed = np.cumsum(excess * np.gradient(RADII), axis=1)[:, np.searchsorted(RADII, RADII - WIDTH)]
    return np.where(has_left, FACE_SCORE, clarity) - (PASSING_COST if feature == "step" else WALL_PASSING_COST) * passed


def _snapped_radii(canvas: Canvas, path: _Path) -> np.ndarray:
    """A path's radii in pixels, moved out to where its edge is steepest. A clear edge scores fully at its very foot."""
    rays = path.rays
    strength = np.nan_to_num(rays.strengths(canvas.blurred(rays.scale), canvas.feature)[path.facing])
    offsets = RADII - RADII[path.places, None]
    is_near = (offsets >= 0) & (offsets <= np.maximum(WIDTH - 1, 1.1 * np.gradient(RADII)))
    steepest = np.where(is_near, strength, -np.inf).argmax(axis=1)
    return rays.scale * RADII[ndimage.median_filter(steepest, 3, mode="wrap")]
