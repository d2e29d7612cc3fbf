"""What an outline on one slice teaches about its object: which shades are its own, and what its edge is like."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy import ndimage

from streamtrack.following.shapes import derivative

#: The strip that holds the edge, and the surroundings that the object is compared with, in pixels from the outline.
EDGE = 1.6
SURROUNDINGS = 5
#: Above this radius, the pixels along the outline count for both sides, so that the edge places the surface and not the
#: hand. A smaller object cannot spare them.
WIDE = 32
#: Shades are counted in this many bins, and the counts are smoothed over this share of the object's range.
BINS = 256
BANDWIDTH = 0.06
#: A shade that is this rare inside and outside is not the object's. An even spread over its range has the density 1.
RARE = 0.03
#: A smoothed step's height is about this many times its slope near the edge, for each pixel of blur.
HEIGHT_PER_SLOPE = 2.5
#: The blur of an image before any smoothing, in pixels.
OWN_BLUR = 0.7
#: Blur hides the true shade of an outline with a smaller radius, so any more extreme shade may be the object's too.
THIN = 3


@dataclass(frozen=True)
class Look:
    """An object's look on one slice. In `between`'s result, each attribute has a first axis of slices.

    Attributes
    ----------
    low, high
        The shades of the first and the last bin. All beyond count as those.
    likeness
        For each bin, from -1 if only the surroundings have that shade to 1 if only the object does.
    polarity
        For each bin, from 1 if the edge at that shade is brighter on the inside to -1 if it is darker.
    inclusion
        For each bin, 1 if a cavity of that shade is part of the object, else 0.
    slope
        The edge's typical gradient, in shades a pixel.
    inner, edge, outer
        The typical shade inside, on the outline, and outside.
    radius
        That of the largest disc within the outline, in pixels.
    margin
        The pixels by which the painter's outline lies outside the edge that is found.
    """

    low: Any
    high: Any
    likeness: np.ndarray
    polarity: np.ndarray
    inclusion: np.ndarray
    slope: Any
    inner: Any
    edge: Any
    outer: Any
    radius: Any
    margin: Any = 0.0

    @classmethod
    def learn(cls, image: np.ndarray, depth: np.ndarray, voxel: np.ndarray, sigma: float) -> Self | None:
        """Learn from a (1, y, x) smoothed slice and each pixel's signed depth in the outline, NaN where unknown."""
        gradient = _gradient(image, voxel)
        steepness = np.hypot(*gradient)
        known = np.where(np.isfinite(steepness + image), depth, np.nan)
        own = image[known > 0]
        others = image[(known < 0) & (known > -SURROUNDINGS)]
        on_edge = np.abs(known) < EDGE
        if not (len(own) and len(others) and steepness[on_edge].any()):
            return None
        slope = float(max(np.median(steepness[on_edge]), steepness[on_edge].mean() / 2))
        darkest, brightest = np.percentile(own, [2, 98]).tolist()
        spread = max(brightest - darkest, step_height(slope, sigma))
        low = darkest - spread
        high = brightest + spread

        def density(shades: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            counts = np.bincount(bins_of(shades, low, high), weights, BINS) / len(shades)
            per_range = BINS * spread / (high - low)
            return per_range * ndimage.gaussian_filter1d(counts, BANDWIDTH * per_range, mode="constant")

        radius = float(np.nanmax(known)) + 0.5
        shared = 1 if radius > WIDE else 0
        # The shades of the edge are as common just inside it as just outside, however large the object is.
        inside = np.maximum(density(own), density(image[(known > -shared) & (known < SURROUNDINGS)]))
        outside = density(image[(known < shared) & (known > -SURROUNDINGS)])
        likeness = (inside - outside - RARE) / (inside + outside + RARE)
        inward = _gradient(ndimage.gaussian_filter(np.nan_to_num(depth), 1), voxel)
        rise = (gradient * inward).sum(axis=0)[on_edge] / (np.hypot(*inward)[on_edge] + 1e-6)
        core = image[known >= min(2, np.nanmax(known) / 2)]
        inner = float(np.median(core))
        outer = float(np.median(others))
        # At shades that the outline does not show, an edge is taken to fall away from the object's own shade.
        toward_inner = np.sign(bins_of(np.array(inner), low, high).astype(int) - np.arange(BINS))
        rises = density(image[on_edge], rise / slope) + RARE * toward_inner
        slopes = density(image[on_edge], steepness[on_edge] / slope) + RARE
        is_beyond = toward_inner == np.sign(outer - inner)
        if radius < THIN:
            likeness[is_beyond] = likeness.max()
        return cls(
            low=low,
            high=high,
            likeness=likeness,
            polarity=rises / slopes,
            inclusion=1.0 * ((density(core) > RARE) | is_beyond),
            slope=slope,
            inner=inner,
            edge=float(np.median(image[np.abs(known) < np.nanmin(np.abs(known)) + 0.25])),
            outer=outer,
            radius=radius,
        )

    def rescaled(self, gain: float, offset: float) -> Self:
        """The look in an image whose shades are so many times this one's, plus an offset."""
        shades = {name: gain * getattr(self, name) + offset for name in ("low", "high", "inner", "edge", "outer")}
        return replace(self, slope=gain * self.slope, **shades)

    @classmethod
    def between(cls, looks: dict[int, Self], slices: Sequence[int]) -> Self:
        """The look on each of some slices, interpolated between those of the slices that have one. Arrays are float32.

        A number becomes a (slices, 1, 1) array, and a table a (slices, bins) one.
        """
        known = sorted(looks)
        places = np.interp(slices, known, range(len(known)))
        used = [looks[z] for z in known[int(places.min()) : int(np.ceil(places.max())) + 1]]
        before, way = np.divmod(places - int(places.min()), 1)
        before = before.astype(int)
        after = np.minimum(before + 1, len(used) - 1)
        blended = {}
        for name in (each.name for each in fields(cls)):
            values = np.array([np.atleast_1d(getattr(look, name)) for look in used])
            rows = (values[before] + way[:, None] * (values[after] - values[before])).astype(np.float32)
            blended[name] = rows if rows.shape[1] > 1 else rows[..., None]
        return cls(**blended)


def bins_of(shades: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """The bin of each shade. NaN falls in the first."""
    return np.minimum(np.fmax((shades - low) * (BINS / (high - low)), 0), BINS - 1).astype(np.uint8)


def looked_up(tables: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """The entry of (slices, bins) tables for each voxel's bin."""
    values = np.empty(bins.shape, tables.dtype)
    for table, plane, out in zip(tables, bins, values, strict=True):
        table.take(plane, out=out, mode="clip")
    return values


def step_height(slope: float, sigma: float) -> float:
    """The height of a step that has this slope when it is smoothed by `sigma` pixels."""
    return HEIGHT_PER_SLOPE * slope * float(np.hypot(sigma, OWN_BLUR))


def _gradient(image: np.ndarray, voxel: np.ndarray) -> np.ndarray:
    return np.array([derivative(image, axis, voxel) for axis in (1, 2)])
