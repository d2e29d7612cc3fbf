"""Simulated stacks whose regions are known, and the scores of a segmentation against them."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse, spatial


class Scene(NamedTuple):
    """An image, its true labels, and the keywords that `segment` is given."""

    image: np.ndarray
    labels: np.ndarray
    options: dict


def _field(rng, shape, scale):
    """Smooth random values with a mean of 0 and a deviation of 1."""
    values = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), scale)
    return (values - values.mean()) / values.std()


def _acquired(rng, clean, noise):
    """Blurred and noisy, in 16 bits."""
    return rng.normal(3000 + 1000 * ndimage.gaussian_filter(clean.astype("f4"), 0.7), 1000 * noise).astype(np.uint16)


def balls(seed=0, shape=(48, 96, 96), diameter=16, closeness=0.9, noise=0.15, dimmest=1.0, tries=4):
    """Balls whose centres are at least `closeness` times their radii apart. The light falls to `dimmest` along x.

    They are dropped at random, `tries` times for each cube of a diameter.
    """
    rng = np.random.default_rng(seed)
    centres = np.empty((0, 3))
    radii = np.empty(0)
    for _ in range(int(tries * np.prod(shape) / diameter**3)):
        centre = rng.uniform(0, shape)
        radius = diameter / 2 * rng.uniform(0.8, 1.1)
        if (np.linalg.norm(centres - centre, axis=1) > closeness * (radii + radius)).all():
            centres = np.vstack([centres, centre])
            radii = np.append(radii, radius)
    depth = np.zeros(shape)
    labels = np.zeros(shape, np.int32)
    for label, (centre, radius) in enumerate(zip(centres, radii, strict=True), 1):
        box = tuple(
            slice(max(int(at - radius), 0), min(int(at + radius) + 2, n)) for at, n in zip(centre, shape, strict=True)
        )
        inside = radius - np.sqrt(sum((axis - at) ** 2 for axis, at in zip(np.ogrid[box], centre, strict=True)))
        labels[box][inside > depth[box]] = label
        depth[box] = np.maximum(depth[box], inside)
    light = np.geomspace(1, dimmest, shape[2])
    return Scene(_acquired(rng, light * (0.3 + (labels > 0)), noise), labels, {"diameter": diameter})


def walls(seed=0, shape=(40, 96, 96), diameter=28, noise=0.25):
    """Voronoi cells between bright walls."""
    rng = np.random.default_rng(seed)
    sites = rng.uniform(0, shape, (int(np.prod(shape) / (0.45 * diameter**3)), 3))
    distances, nearest = spatial.KDTree(sites).query(np.indices(shape).reshape(3, -1).T, k=2)
    wall = np.exp(-(np.diff(distances).reshape(shape) ** 2) / 6)
    options = {"feature": "bright-line", "diameter": diameter}
    return Scene(_acquired(rng, wall, noise), nearest[:, 0].reshape(shape) + 1, options)


def materials(seed=0, shape=(40, 96, 96), levels=(0, 1), scale=4, noise=0.25, shading=0.0):
    """Interwoven phases. The gain rises by `shading` from the axis to the middle of each side."""
    rng = np.random.default_rng(seed)
    field = _field(rng, shape, scale)
    labels = np.digitize(field, np.quantile(field, np.linspace(0, 1, len(levels) + 1)[1:-1]))
    _, y, x = np.ogrid[: shape[0], -1 : 1 : shape[1] * 1j, -1 : 1 : shape[2] * 1j]
    return Scene(_acquired(rng, (1 + shading * (y**2 + x**2)) * (1 + np.take(levels, labels)), noise), labels + 1, {})


def by_section(labels):
    """Labels in which no id goes on from one slice to the next."""
    return np.where(labels, labels + np.arange(len(labels))[:, None, None] * int(labels.max()), 0)


def _overlaps(truth, found):
    return sparse.coo_array((np.ones(truth.size), (truth.ravel(), found.ravel().astype(np.int64)))).tocsr()


def object_f1(truth, found):
    """F1 of the objects that match at an intersection over union above a half.

    An unmatched one counts only if it has a tenth of the typical volume, which is the 75th percentile of the true.
    """
    table = _overlaps(truth, found)
    true_sizes = table.sum(axis=1)
    found_sizes = table.sum(axis=0)
    pairs = table.tocoo()
    match = (3 * pairs.data > true_sizes[pairs.row] + found_sizes[pairs.col]) & (pairs.row > 0) & (pairs.col > 0)
    least = 0.1 * np.quantile(true_sizes[1:][true_sizes[1:] > 0], 0.75)
    unmatched = sum(
        len(set(np.flatnonzero(sizes >= least)) - {0, *matched})
        for sizes, matched in ((true_sizes, pairs.row[match]), (found_sizes, pairs.col[match]))
    )
    return float(2 * match.sum() / max(2 * match.sum() + unmatched, 1))


def phase_dice(truth, found):
    """The mean Dice coefficient of the true phases. Each found phase counts as the true one that it mostly is."""
    table = _overlaps(truth, found).toarray()
    table = table[table.any(axis=1)]
    taken = table @ (table.argmax(axis=0)[:, None] == np.arange(len(table)))
    return float(np.mean(2 * taken.diagonal() / (taken.sum(axis=0) + taken.sum(axis=1))))
