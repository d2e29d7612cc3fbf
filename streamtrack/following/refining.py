"""From an object that was found in a binned view to its surface in the input's own voxels."""

import math

import numpy as np

from streamtrack.core.boxes import Box, grown, overlap, within
from streamtrack.core.grid import Grid
from streamtrack.following.growth import HALO, MOST_TILE
from streamtrack.following.marks import Marks
from streamtrack.following.masks import SparseMask, block_box
from streamtrack.following.model import Model
from streamtrack.following.shapes import dilated, eroded
from streamtrack.following.view import View

#: The most pixels by which a window is larger than its tile, on each side.
MOST_HALO = 70


def refined(coarse: SparseMask, view: View, model: Model | None, marks: Marks) -> SparseMask:
    """The mask in the input's voxels. Within a bin of its surface it is solved again, by an unbinned `model` if any."""
    shape = view.source.shape
    # A window must reach the voxels that are surely inside. The wider that makes it, the fewer slices it has.
    halo = [HALO // 2, *(min(2 * factor + HALO // 2, MOST_HALO) for factor in view.factors[1:])]
    widening = math.prod(
        (side + 2 * extra) / (side + 2 * HALO) for side, extra in zip(MOST_TILE[1:], halo[1:], strict=True)
    )
    tiles = Grid.regular(shape, [int(MOST_TILE[0] / max(widening, 1)), *MOST_TILE[1:]])
    near = (
        grown(overlap(block_box(index), patch.box), (1, 1, 1), view.shape) for index, patch in coarse.blocks.items()
    )
    fine = SparseMask()
    for index in sorted({index for box in near for index in tiles.overlapping(view.input_box(box))}):
        tile = tiles.box(index)
        window = grown(tile, halo, shape)
        core = within(tile, window)
        sure, likely, possible = _spread(coarse, view, window)
        if model and sure.any() and (possible & ~sure)[core].any():
            inside, outside = marks.on(model, window)
            likely = model.carve(window, (inside | sure) & ~outside, (outside | ~possible) & ~inside, marks.ends).mask
        fine.add(likely[core], tile)
    return fine


def _spread(coarse: SparseMask, view: View, window: Box) -> list[np.ndarray]:
    """Over a window of the input: a binned mask less its outer voxels, as it is, and with one more layer."""
    exact = view.box_around(window)
    box = grown(exact, (1, 1, 1), view.shape)
    mask = coarse.on(box)
    part = within(window, view.input_box(exact))
    return [view.unbinned(each[within(exact, box)], exact)[part] for each in (eroded(mask), mask, dilated(mask))]
