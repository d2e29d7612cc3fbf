"""The edge candidates of the samples at one scale, as flat arrays to take statistics on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.method.calibrate.readings import Filtered
from streamtrack.method.detect.candidates import CLUTTER, RESPONSE, STRENGTH, VARIANCE, pixels_of
from streamtrack.method.detect.detector import EdgeDetector
from streamtrack.method.detect.local_noise import TileNoise
from streamtrack.method.model import Model
from streamtrack.method.track.dictionary import RING

#: Edges are sought in about this many voxels of the samples, and in at least this many slices of each.
SEARCHED_VOXELS = 800_000
FEWEST_SLICES = 6


class Edges(NamedTuple):
    """Arrays with an entry for each candidate. Responses are in spans of intensity and voxels."""

    places: np.ndarray  # flat indices into the filtered samples
    snr: np.ndarray
    response: np.ndarray  # the size of the response
    clutter: np.ndarray  # the size of the response around it, away from edges
    normals: np.ndarray  # the response's three parts, as rows

    def at(self, chosen: np.ndarray) -> "Edges":
        return Edges(*(values.compress(chosen, axis=-1) for values in self))


def find_edges(filtered: Filtered, local: Sequence[TileNoise], model: Model) -> Edges:
    _, depth, height, stride = filtered.stacked.shape
    detector = EdgeDetector(model, (height - 2, filtered.samples[0].width), fields=["clutter"])
    searched = searched_slices(filtered)
    tables: list[np.ndarray] = []
    for sample, tile_noise in zip(filtered.samples, local, strict=True):
        tables += detector.find(sample, searched, depth - 2, TileNoise(*(values[searched] for values in tile_noise)))
    planes = np.add.outer(np.arange(len(local)) * depth + 1, searched)
    table = np.concatenate(tables, axis=1)
    y, x = pixels_of(table)
    places = (np.repeat(planes, [each.shape[1] for each in tables]) * height + y + 1) * stride + x + 1
    noise = np.sqrt((table[VARIANCE + 1] + table[VARIANCE + 2]) / 2)
    return Edges(places, table[STRENGTH], table[STRENGTH] * noise, table[CLUTTER], table[RESPONSE : RESPONSE + 3])


def searched_slices(filtered: Filtered) -> range:
    """The slices of each sample in which edges are sought. Neighbours are much alike, so a large sample skips some."""
    depth = filtered.stacked.shape[1] - 2
    step = max(min(filtered.stacked.size // SEARCHED_VOXELS, depth // FEWEST_SLICES), 1)
    return range(step // 2, depth, step)


def loose_ends(places: np.ndarray, among: np.ndarray, filtered: Filtered) -> np.ndarray:
    """Flags of the places that have fewer than two neighbours among some others in their slice."""
    marks = np.ones(filtered.stacked.shape, np.uint8)  # a contour that leaves the slice does not end
    marks[..., 1:-1, 1 : filtered.samples[0].width + 1] = 0
    marks.put(among, 1)
    stride = filtered.stacked.shape[-1]
    neighbours = np.zeros(len(places), np.uint8)
    for down, right in RING:
        neighbours += marks.take(places + (down * stride + right))
    return neighbours < 2
