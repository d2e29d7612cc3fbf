"""Simulated objects to follow, each with its true region. Axes are (z, y, x); an in-plane pixel is one unit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage as ndi

SHAPE = (56, 80, 80)
Z, Y, X = (axis.astype("f4") for axis in np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]])


@dataclass(frozen=True)
class Scene:
    image: np.ndarray
    truth: np.ndarray
    painted: int  # the slice that the user outlines
    spacing: tuple[float, float, float] = (1.0, 1.0, 1.0)


def ball(z, y, x, radius):
    """Depth below a ball's surface. Every shape is such a field, positive inside."""
    return radius - np.sqrt((Z - z) ** 2 + (Y - y) ** 2 + (X - x) ** 2)


def tube(y, x, radius):
    return np.broadcast_to(radius - np.hypot(Y - y, X - x), SHAPE)


def share(depth):
    return np.clip(depth + 0.5, 0, 1)


def clouds(rng, scale, shape=SHAPE):
    field = ndi.gaussian_filter(rng.normal(size=shape), scale, mode="wrap")
    return field / field.std()


def imaged(rng, brightness, depth, painted, noise=0.25, blur=0.7):
    image = ndi.gaussian_filter(brightness, blur) + rng.normal(0, noise, SHAPE)
    return Scene((1000 + 200 * image).astype("f4"), depth > 0, painted)


def faint(rng):
    """A ball whose contrast equals the noise."""
    depth = ball(28, 40, 40, 19)
    return imaged(rng, share(depth), depth, 28, noise=1.0)


def off_centre(rng):
    """A ball painted near its pole, so that it must grow fast."""
    depth = ball(28, 40, 40, 22)
    return imaged(rng, share(depth), depth, 9)


def dark(rng):
    """A dark, lumpy object in uneven tissue."""
    depth = ball(28, 40, 40, 18) + 3 * clouds(rng, 5)
    return imaged(rng, 0.15 * clouds(rng, 6) - share(depth), depth, 28)


def fork_depth():
    apart = 0.7 * np.maximum(Z - 16, 0)
    return np.maximum(tube(40, 40 - apart, 9), tube(40, 40 + apart, 9))


def split(rng):
    """A tube painted on its trunk, which divides."""
    return imaged(rng, share(fork_depth()), fork_depth(), 4, noise=0.4)


def merge(rng):
    """The same tube, painted on its two arms."""
    return imaged(rng, share(fork_depth()), fork_depth(), 50, noise=0.4)


def weaving(rng):
    """A thin tube that moves up to 2 pixels a slice."""
    depth = tube(40 + 14 * np.sin(Z / 7), 40 + 10 * np.cos(Z / 9), 4.5)
    return imaged(rng, share(depth), depth, 20)


def ending(rng):
    """A rod with flat ends, in line with a second rod beyond a gap."""
    depth = np.minimum(tube(40, 40, 13), 12.5 - np.abs(Z - 20))
    return imaged(rng, share(depth) + share(np.minimum(tube(42, 38, 13), Z - 36.5)), depth, 20)


def hollow(rng):
    """A shell, painted as a ring."""
    depth = np.minimum(ball(28, 40, 40, 23), -ball(28, 40, 40, 15))
    return imaged(rng, share(depth), depth, 28)


def cup(rng):
    """A rod painted where it is solid, in which a bore opens."""
    depth = np.minimum(tube(40, 40, 20), -np.minimum(tube(40, 40, 11), Z - 24.5))
    return imaged(rng, share(depth), depth, 8)


def torus(rng):
    """A ring that stands across the slices: two discs that join at both ends."""
    depth = 7 - np.hypot(np.hypot(Z - 28, X - 40) - 17, Y - 40)
    return imaged(rng, share(depth), depth, 28)


def textured(rng):
    """A nucleus with grain and with nucleoli as dark as the background."""
    depth = ball(28, 40, 40, 22)
    nucleoli = share(np.maximum(ball(28, 34, 46, 6), np.maximum(ball(38, 44, 38, 5), ball(17, 40, 36, 4))))
    return imaged(rng, share(depth) * (1 + 0.3 * clouds(rng, 1.5)) * (1 - nucleoli), depth, 28, noise=0.15)


def rimmed(rng):
    """A lesion with an uneven bright rim and a dark centre, among bright vessels."""
    depth = ball(28, 40, 40, 20) + 2 * clouds(rng, 5)
    centre = share(depth - 4 - 1.5 * clouds(rng, 3))
    vessels = share(np.maximum(tube(14 + 0.3 * Z, 22, 1.5), tube(62, 20 + 0.7 * Z, 1.5)))
    lesion = (1 + 0.25 * clouds(rng, 4)) * (1 - centre) - 0.4 * centre
    tissue = 0.12 * clouds(rng, 3) + vessels
    return imaged(rng, tissue + share(depth) * (lesion - tissue), depth, 28, noise=0.08)


def touching(rng):
    """A ball pressed by three as bright as itself: beside it, aslant and straight above."""
    depth = ball(24, 40, 36, 14)
    others = np.maximum(ball(24, 40, 63, 14), np.maximum(ball(8, 21, 26, 14), ball(51, 42, 36, 14)))
    return imaged(rng, share(np.maximum(depth, others)), np.minimum(depth, depth - others), 24)


def alongside(rng):
    """A tube against which a brighter one comes to lie."""
    depth = tube(40, 30, 11)
    other = share(tube(40, 50 + 0.8 * np.maximum(24 - Z, 0), 11))
    return imaged(rng, np.maximum(share(depth), 1.7 * other * (1 - share(depth))), depth, 4)


def cell_depths(rng):
    """Depth within the middle cell of a packed tissue, and the distance to the nearest wall of any cell."""
    lattice = np.stack(np.meshgrid(*[(-1, 0, 1)] * 3), -1).reshape(-1, 3)
    centres = (28, 40, 40) + 28 * lattice + rng.uniform(-7, 7, lattice.shape) * lattice.any(1, keepdims=True)
    nearness = np.array([ball(*centre, 0) for centre in centres], "f4")
    second, first = np.sort(nearness, 0)[-2:]
    wall = (first - second) / 2
    return np.where(nearness.argmax(0) == len(lattice) // 2, wall, -wall), wall


def packed(rng):
    """One of many bright cells, parted only by thin, dim seams."""
    depth, wall = cell_depths(rng)
    return imaged(rng, 1 - 0.8 * share(1 - wall), depth - 0.5, 28, noise=0.12)


def walled(rng):
    """One of many cells of which only the membranes are stained."""
    depth, wall = cell_depths(rng)
    return imaged(rng, share(1 - wall), depth, 28, noise=0.2)


def fading(rng):
    """A tube that loses two thirds of its brightness with depth."""
    depth = tube(30 + 0.3 * Z, 40, 10)
    return imaged(rng, (0.3 + share(depth)) * np.exp(-Z / 50), depth, 3, noise=0.12)


def thick(rng):
    """A lumpy object in slices four pixels thick."""
    depth = ball(28, 40, 40, 21) + 2.5 * clouds(rng, 6)
    slabs = share(depth).reshape(-1, 4, *SHAPE[1:]).mean(1)
    return Scene((slabs + rng.normal(0, 0.2, slabs.shape)).astype("f4"), slabs > 0.5, 7, (4.0, 1.0, 1.0))


SCENES: dict[str, Callable[[np.random.Generator], Scene]] = {
    scene.__name__: scene
    for scene in (
        *(faint, off_centre, dark, split, merge, weaving, ending, hollow, cup, torus),
        *(textured, rimmed, touching, alongside, packed, walled, fading, thick),
    )
}


def sloppy(rng, outline):
    """The outline as a hasty hand paints it: off by 1.3 pixels, root mean square."""
    depth = ndi.distance_transform_edt(outline) - ndi.distance_transform_edt(~outline)
    return depth - 0.5 * np.sign(depth) + 1.3 * clouds(rng, 4, outline.shape) > 0


def dice(found, truth):
    return 2 * np.count_nonzero(found & truth) / (np.count_nonzero(found) + np.count_nonzero(truth))
