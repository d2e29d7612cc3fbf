"""Simulated stacks whose regions are known. Axes are z, y, x, and lengths are in-plane pixels."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import cKDTree

SHAPE = (56, 144, 144)


class Scene(NamedTuple):
    image: np.ndarray
    regions: np.ndarray  # a contour belongs wherever this changes
    spacing: tuple[float, float, float] = (1.0, 1.0, 1.0)
    feature: str = "step"


def positions(shape=SHAPE, spacing=(1, 1, 1)) -> np.ndarray:
    """Coordinates of every voxel, from the centre of the stack, along the last axis."""
    return (np.moveaxis(np.indices(shape, np.float32), 0, -1) - (np.array(shape) - 1) / 2) * spacing


def filled(depth: np.ndarray) -> np.ndarray:
    """The share of each voxel inside a body, from the signed distance below its surface."""
    return np.clip(depth + 0.5, 0, 1)


def waves(rng, wavelength: float, shape=SHAPE, spacing=(1, 1, 1), count: int = 40) -> np.ndarray:
    """A random sum of plane waves near one wavelength, with unit variance."""
    directions = rng.normal(size=(count, 3))
    directions *= rng.uniform(0.6, 1.4, (count, 1)) / np.linalg.norm(directions, axis=1, keepdims=True)
    points = positions(shape, spacing).astype(np.float32)
    total = np.zeros(shape, np.float32)
    for vector in (2 * np.pi / wavelength * directions).astype(np.float32):
        total += np.cos(points @ vector + np.float32(rng.uniform(0, 2 * np.pi)))
    return total * np.sqrt(2 / count)


def depth_below(field: np.ndarray, spacing=(1, 1, 1)) -> np.ndarray:
    """Approximate signed distance to a smooth field's zero level."""
    return field / np.maximum(np.linalg.norm(np.gradient(field, *spacing), axis=0), 1e-6)


def noisy(rng, clean: np.ndarray, step_to_noise: float) -> np.ndarray:
    """A 16-bit image of unit steps in white noise."""
    return np.rint(3000 + 200 * (step_to_noise * clean + rng.normal(size=clean.shape))).astype(np.uint16)


def bodies(rng, depth: np.ndarray, step_to_noise: float, spacing=(1.0, 1.0, 1.0)) -> Scene:
    return Scene(noisy(rng, filled(depth), step_to_noise), (depth > 0).astype(np.uint8), spacing)


def balls(rng, radii, shape=SHAPE, spacing=(1, 1, 1)) -> tuple[np.ndarray, np.ndarray]:
    """Depth below the nearest of some balls that do not touch, and its number where that is positive."""
    points = positions(shape, spacing)
    placed = []
    depth = np.full(shape, -np.inf)
    numbers = np.zeros(shape, np.uint8)
    for radius in radii:
        for centre in rng.uniform(points[0, 0, 0], points[-1, -1, -1], (50, 3)):
            if all(np.linalg.norm(centre - other) > radius + size + 4 for other, size in placed):
                placed.append((centre, radius))
                inside = radius - np.linalg.norm(points - centre, axis=-1)
                depth = np.maximum(depth, inside)
                numbers[inside > 0] = len(placed)
                break
    return depth, numbers


def tubes(rng) -> Scene:
    """Winding vessels, 4 to 7 pixels in radius."""
    points = positions().reshape(-1, 3)
    depth = -np.inf
    along = np.linspace(-110, 110, 900)[:, None]
    for radius in rng.uniform(4, 7, 9):
        heading = rng.normal(size=3) * (2, 1, 1)
        axis = along * heading / np.linalg.norm(heading) + 9 * np.sin(along / 17 + rng.uniform(0, 6, 3))
        distance, _ = cKDTree(axis + rng.uniform(-50, 50, 3) * (0, 1, 1)).query(points, distance_upper_bound=10)
        depth = np.maximum(depth, radius - distance.reshape(SHAPE))
    return bodies(rng, depth, 0.8)


def ring(rng) -> Scene:
    """A faint, tilted torus."""
    points = positions() - rng.uniform(-1, 1, 3)
    axis = np.array([0.94, 0.3, 0.16])
    height = points @ (axis / np.linalg.norm(axis))
    radial = np.sqrt(np.maximum((points**2).sum(-1) - height**2, 0))
    return bodies(rng, 12 - np.hypot(radial - 44, height), 0.5)


def sponge(rng) -> Scene:
    """Pores that leave no empty background."""
    return bodies(rng, depth_below(waves(rng, 24)), 0.7)


def laminae(rng) -> Scene:
    """Faint curved sheets, too thin for much smoothing."""
    radius = np.linalg.norm((positions() - (-40, 150, 30)) * (0.5, 1, 0.8), axis=-1)
    return bodies(rng, depth_below(np.sin(2 * np.pi * radius / 9)), 0.55)


def fading(rng) -> Scene:
    """Pillars whose contrast falls to a fifth with depth, between others that stay bright."""
    z, y, x = np.moveaxis(positions(), -1, 0)
    y = (y + 0.5 * z + 3 * np.sin(z / 9)) / 24
    x = (x - 0.3 * z) / 24
    depth = 7 - 24 * np.hypot(y - np.rint(y), x - np.rint(x))
    contrast = np.where((np.rint(y) + np.rint(x)) % 2, 1, along_z(SHAPE, 1, 0.2))
    return Scene(noisy(rng, contrast * filled(depth), 2), (depth > 0).astype(np.uint8))


def mixed(rng) -> Scene:
    """Dark balls of radius 4 to 24 on a bright, sloping background."""
    depth, numbers = balls(rng, [24, 20, 14, 12, 10, *rng.uniform(4, 8, 40)])
    shading = positions() @ (0.01, 0.03, -0.02)
    return Scene(noisy(rng, shading - filled(depth), 1.2), numbers)


def beads(rng) -> Scene:
    """Small bright balls, far apart, in little noise."""
    depth, numbers = balls(rng, rng.uniform(2, 3, 30))
    return Scene(noisy(rng, filled(depth), 20), numbers)


def slabs(rng) -> Scene:
    """Slices three pixels apart."""
    spacing = (3.0, 1.0, 1.0)
    return bodies(rng, depth_below(waves(rng, 48, (32, 144, 144), spacing) - 0.4, spacing), 0.9, spacing)


def ct(rng) -> Scene:
    """Soft tissue and bone, in the ramp-filtered noise of back-projection."""
    field = waves(rng, 52)
    clean = 45 * filled(depth_below(field + 0.3)) + 500 * filled(depth_below(field - 1.5))
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(SHAPE[1]), np.fft.fftfreq(SHAPE[2]), indexing="ij"))
    window = np.sqrt(frequency) * np.cos(np.pi * np.minimum(frequency, 0.5))
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=SHAPE)) * window).real
    image = ndimage.gaussian_filter(clean, 0.6) + 40 * noise / noise.std()
    return Scene(np.rint(image).astype(np.int16), (field > -0.3).astype(np.uint8) + (field > 1.5))


def photons(rng) -> Scene:
    """Half a photon a voxel outside, two to four inside, fading with depth, with hot pixels."""
    depth, numbers = balls(rng, rng.uniform(8, 15, 40))
    light = 0.5 + np.r_[0, rng.uniform(1.5, 3.5, 40)][numbers] * filled(depth)
    counts = rng.poisson(ndimage.gaussian_filter(light, 0.7) * np.exp(-np.arange(SHAPE[0]) / 70)[:, None, None])
    counts[:, rng.integers(SHAPE[1], size=12), rng.integers(SHAPE[2], size=12)] = 200
    return Scene(counts.astype(np.uint8), numbers)


def brain(rng) -> Scene:
    """Folded white matter, cortex and fluid under a bias field, in Rician noise."""
    folds = depth_below(waves(rng, 34) + 0.1)
    head = 64 - np.linalg.norm(positions() * (0.6, 1, 1.1), axis=-1)
    tissue = (35 + 40 * filled(folds + 3) + 35 * filled(folds - 2)) * filled(head) * (1 + 0.1 * waves(rng, 220))
    image = np.hypot(tissue + 12 * rng.normal(size=SHAPE), 12 * rng.normal(size=SHAPE))
    return Scene(image.astype(np.float32), ((1 + (folds > -3) + (folds > 2)) * (head > 0)).astype(np.uint8))


def cells_around(centres: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Voronoi cell of each point, and its distance from the cell's wall."""
    distance, nearest = cKDTree(centres).query(points, k=2)
    apart = np.linalg.norm(centres[nearest[..., 0]] - centres[nearest[..., 1]], axis=-1)
    return nearest[..., 0].astype(np.uint8), (distance[..., 1] ** 2 - distance[..., 0] ** 2) / (2 * apart)


def walls(rng) -> Scene:
    """Bright membranes between cells."""
    cells, to_wall = cells_around(rng.uniform(-1, 1, (50, 3)) * SHAPE / 2, positions())
    return Scene(noisy(rng, np.exp(-(to_wall**2) / 2), 1.3), cells, feature="bright-line")


def chromatin(rng) -> Scene:
    """Nuclei whose texture stands far clear of the noise."""
    depth, numbers = balls(rng, rng.uniform(15, 22, 30))
    texture = ndimage.gaussian_filter(rng.normal(size=SHAPE), 1.3)
    light = ndimage.gaussian_filter(filled(depth) * np.exp(0.3 * texture / texture.std()), 0.8)
    return Scene(rng.poisson(30 + 600 * light).astype(np.uint16), numbers)


def sections(rng) -> Scene:
    """Serial sections of dark membranes in a grainy cytoplasm. Each is unlike the one before."""
    shape = (12, 224, 224)
    points = positions(shape)[0, ..., 1:]
    regions = np.empty(shape, np.uint8)
    lines = np.empty(shape)
    for z in range(shape[0]):
        regions[z], to_wall = cells_around(rng.uniform(-112, 112, (45, 2)), points)
        lines[z] = np.exp(-(to_wall**2) / 6)
    grain = ndimage.gaussian_filter(rng.normal(size=shape), (0, 1.2, 1.2))
    image = 170 - 75 * lines + 22 * grain / grain.std() + 6 * rng.normal(size=shape)
    return Scene(image.clip(0, 255).astype(np.uint8), regions, (12.0, 1.0, 1.0), "dark-line")


SCENES: dict[str, Callable[..., Scene]] = {
    make.__name__: make
    for make in (tubes, ring, sponge, laminae, fading, mixed, beads, slabs, ct, photons, brain, chromatin, walls)
}


def white(rng, shape):
    return rng.normal(size=shape)


def with_hot_pixels(rng, shape):
    return rng.normal(size=shape) + 60 * (rng.random(shape) < 2e-4)


def compressed(rng, shape):
    def through_jpeg(plane):
        file = io.BytesIO()
        Image.fromarray(plane).save(file, "jpeg", quality=30)
        return np.asarray(Image.open(file))

    return np.stack([through_jpeg(plane) for plane in rng.normal(128, 12, shape).astype(np.uint8)])


def mostly_masked(rng, shape):
    inside = np.linalg.norm(positions(shape)[..., 1:], axis=-1) < min(shape[1:]) / 4
    return rng.normal(size=shape) * inside


def along_z(shape, first: float, last: float) -> np.ndarray:
    return np.geomspace(first, last, shape[0])[:, None, None]


#: Stacks with no surface in them, as functions of a generator and a shape.
NOISES: dict[str, Callable[..., np.ndarray]] = {
    "white": white,
    "correlated": lambda rng, shape: ndimage.gaussian_filter(white(rng, shape), 1.2, mode="wrap"),
    "correlated in plane": lambda rng, shape: ndimage.gaussian_filter(white(rng, shape), (0, 0.8, 0.8), mode="wrap"),
    "two grains": lambda rng, shape: white(rng, shape) + 6 * ndimage.gaussian_filter(white(rng, shape), 2, mode="wrap"),
    "interpolated": lambda rng, shape: ndimage.zoom(white(rng, np.array(shape) // 2), 2, order=1),
    "rising along z": lambda rng, shape: white(rng, shape) * along_z(shape, 1, 3),
    "photons, fading": lambda rng, shape: rng.poisson(along_z(shape, 40, 2), shape).astype(np.uint16),
    "sparse photons": lambda rng, shape: rng.poisson(0.05, shape).astype(np.uint8),
    "Rician": lambda rng, shape: np.hypot(white(rng, shape), white(rng, shape)),
    "clipped": lambda rng, shape: np.maximum(white(rng, shape), 0.5),
    "quantised": lambda rng, shape: np.rint(100.2 + 0.25 * white(rng, shape)).astype(np.uint8),
    "hot pixels": with_hot_pixels,
    "mostly masked": mostly_masked,
    "enlarged": lambda rng, shape: np.kron(white(rng, np.array(shape) // 4), np.ones((4, 4, 4))),
    "denoised": lambda rng, shape: ndimage.median_filter(white(rng, shape), (1, 3, 3)),
    "compressed": compressed,
    "on a slope": lambda rng, shape: white(rng, shape) + positions(shape) @ (0.2, 0.5, -0.3),
}
