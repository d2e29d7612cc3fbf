"""Colours, and still pictures of slices, for the report, thumbnails, `plot` and the demo."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageColor

from streamtrack.method.calibrate.padding import LEAST_FILL, holds_fill

#: Percentiles of intensity that are drawn black and white, so that hot pixels don't set the range.
GREY_PERCENTILES = (0.5, 99.8)
#: Voxels taken from each image to find those percentiles.
GREY_SAMPLE = 4096
CONTOUR_COLOUR = (255, 196, 0)
#: Few enough that any two can be told apart, and all bright enough to show on grey.
PALETTE = (
    *("#ffd21f", "#19c8ff", "#ff3fb4", "#3ddc4a", "#ff7a1a", "#9a6bff"),
    *("#ff3030", "#2f6bff", "#a8ffe0", "#ffb8c8", "#00968a", "#a39a00"),
)
ID_COLOURS = np.array([ImageColor.getrgb(colour) for colour in PALETTE], np.uint8)
#: Black through violet and orange to pale yellow, for probabilities from 0 to 1.
HEAT_STOPS = np.array([(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)])
HEAT_COLOURS = np.stack(
    [np.interp(np.linspace(0, 1, 256), np.linspace(0, 1, len(HEAT_STOPS)), stops) for stops in HEAT_STOPS.T], axis=1
).astype(np.uint8)
#: Opacity of a region's inside, out of 255: its texture must show through.
FILL_OPACITY = 70


def sampled_intensities(images: Iterable[np.ndarray]) -> np.ndarray:
    """Some voxels of each image, without missing data."""
    # An odd stride does not fall on the same few columns of an image whose width is a power of two.
    values = np.concatenate([image.ravel()[:: (image.size // GREY_SAMPLE) | 1] for image in images]).astype(float)
    return values[abs(values) < (LEAST_FILL if holds_fill([values]) else np.inf)]


def grey_range(images: Iterable[np.ndarray]) -> tuple[float, float]:
    """The intensities to draw black and white, common to all the images."""
    values = sampled_intensities(images)
    if not values.size:
        return 0.0, 1.0
    low, high = np.percentile(values, GREY_PERCENTILES)
    if low == high:
        low = values.min()
        high = values.max()
    return float(low), float(high if high > low else low + max(abs(low), 1))


def draw_grey(image: np.ndarray, limits: tuple[float, float]) -> Image.Image:
    """Intensities as grey levels. Missing data is black."""
    shades = (image.astype(float) - limits[0]) * (255 / (limits[1] - limits[0]))
    return Image.fromarray(np.where(np.isfinite(shades), shades, 0).clip(0, 255).round().astype(np.uint8))


def draw_heat(probability: np.ndarray) -> Image.Image:
    picture = Image.fromarray((probability.clip(0, 1) * 255).round().astype(np.uint8))
    picture.putpalette(HEAT_COLOURS.tobytes())
    return picture


def colour_of(ids: np.ndarray) -> np.ndarray:
    """The red, green and blue of each surface or region id."""
    return ID_COLOURS[(ids.astype(np.int64) - 1) % len(ID_COLOURS)]


def outline_of(ids: np.ndarray) -> np.ndarray:
    """The pixels of each region that have another id beside them."""
    padded = np.pad(ids, 1, mode="edge")
    neighbours = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    return (ids != 0) & np.any([ids != other for other in neighbours], axis=0)


def draw_marks(contour: np.ndarray, ids: np.ndarray | None = None) -> Image.Image:
    """A transparent layer of contours. Given ids, it takes their colours, and tints whatever else they cover."""
    layer = np.zeros((*contour.shape, 4), dtype=np.uint8)
    on_contour = contour != 0
    layer[on_contour, :3] = CONTOUR_COLOUR
    if ids is not None:
        covered = ids != 0
        layer[covered, :3] = colour_of(ids[covered])
        layer[covered, 3] = FILL_OPACITY
    layer[on_contour, 3] = 255
    return Image.fromarray(layer)


def overlaid(grey: Image.Image, marks: Image.Image) -> Image.Image:
    return Image.alpha_composite(grey.convert("RGBA"), marks).convert("RGB")


def draw_plane(image: np.ndarray, layers: dict[str, np.ndarray], aspect: float, size: int) -> Image.Image:
    """A plane's layers over its image, at the physical width to height `aspect`, `size` pixels on its longer side."""
    ids = layers.get("phase", layers.get("ids"))
    contour = layers["contour"] if ids is None or "contour" in layers else outline_of(ids)
    picture = overlaid(draw_grey(image, grey_range([image])), draw_marks(contour, ids))
    width = max(round(size * min(aspect, 1)), 1)
    height = max(round(size / max(aspect, 1)), 1)
    # BOX repeats pixels as it enlarges, and averages as it shrinks, so no contour drops out.
    return picture.resize((width, height), Image.Resampling.BOX)
