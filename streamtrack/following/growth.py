"""Growing an object of any extent in bounded memory: a tile is solved, and then each tile that the object enters."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from streamtrack.core.boxes import Box, grown, hull, shape_of, within
from streamtrack.core.grid import Grid, Index
from streamtrack.following.marks import Marks
from streamtrack.following.masks import SparseMask
from streamtrack.following.model import Carved, Model, marks_of
from streamtrack.following.outlines import Outline
from streamtrack.following.shapes import dilated, eroded, joined_to, signed_depth
from streamtrack.following.verdict import Tally

#: A tile reaches this many times the outline's equivalent radius beyond it: across the slices, and within them.
TILE_REACH = (1.8, 0.6, 0.6)
#: The least side of a tile in pixels, and the most in voxels. Its window is so many pixels larger on each side.
LEAST_TILE = 56
MOST_TILE = (96, 112, 112)
HALO = 14
#: Working memory for each voxel of a window.
BYTES_PER_VOXEL = 64
#: An object is not followed through more tiles than this.
MOST_TILES = 10_000
#: A slice is flooded if the object has this much more of the window's border there than any of its outlines would.
FLOODED_BORDER = 0.5
#: The object does not go on from a tile in which more than this share of its surface lies on no edge.
MOST_UNSUPPORTED = 0.6


def working_bytes(shape: Sequence[int]) -> int:
    """The most memory that growing an object in a volume of that shape takes."""
    return BYTES_PER_VOXEL * math.prod(min(side + 2 * HALO, size) for side, size in zip(MOST_TILE, shape, strict=True))


@dataclass
class Growth:
    """An object as it is found, in the model's view.

    Attributes
    ----------
    tallies
        Of each tile that has been solved.
    is_cut_short
        Whether the object would have gone on, but had lost its edges or passed a limit.
    """

    model: Model
    marks: Marks
    tiles: Grid
    mask: SparseMask = field(default_factory=SparseMask)
    tallies: dict[Index, Tally] = field(default_factory=dict)
    is_cut_short: bool = False

    @classmethod
    def around(cls, model: Model, marks: Marks, outlines: Sequence[Outline]) -> "Growth":
        """Nothing yet, on tiles of which one is centred on some outlines, and likely to hold a compact object."""
        view = model.view
        box = view.box_around(hull([outline.region.box for outline in outlines]))
        area = max(outline.region.size for outline in outlines) * math.prod(view.voxel[1:] / view.factors[1:])
        reach = np.multiply(TILE_REACH, math.sqrt(area / math.pi))
        wanted = np.maximum(shape_of(box) + 2 * reach / view.voxel, LEAST_TILE / view.voxel)
        sides = np.minimum(np.ceil(wanted), MOST_TILE).astype(int).tolist()
        cuts = map(_cuts, box, sides, view.steps(HALO), view.shape)
        return cls(model, marks, Grid(tuple(cuts)))

    def spread_from(self, outlines: Sequence[Outline]) -> None:
        boxes = (self.model.view.box_around(outline.region.box) for outline in outlines)
        waiting = deque(sorted({index for box in boxes for index in self.tiles.overlapping(box)}))
        for _ in range(MOST_TILES):
            if not waiting:
                return
            waiting.extend([index for index in self._solve(waiting.popleft()) if index not in waiting])
        self.is_cut_short = True

    def _solve(self, index: Index) -> list[Index]:
        """Add what is found in a tile, and give the tiles that this enters."""
        view = self.model.view
        tile = self.tiles.box(index)
        window = grown(tile, view.steps(HALO), view.shape)
        core = within(tile, window)
        known = self.mask.on(window)
        inside, outside = self.marks.on(self.model, window)
        painted_border = _border_shares(dilated(inside, 3)).max()
        if known.any():
            known_inside, known_outside = self._marks_from(known, window)
            outside |= known_outside & ~inside
            inside |= known_inside & ~outside
        if not inside.any():
            return []
        carved = self.model.carve(window, inside, outside, self.marks.ends)
        mask = self._without_floods(carved.mask, inside, painted_border)
        tally = Tally.of(Carved(*((part & dilated(mask, 3))[core] for part in carved))._replace(mask=mask[core]), tile)
        self.tallies[index] = tally
        self.mask.add(mask[core], tile)
        entered = list(self._entered(index, (mask & ~dilated(known, 2))[core]))
        if entered and tally.unsupported.sum() > MOST_UNSUPPORTED * tally.surface.sum():
            self.is_cut_short = True
            return []
        return entered

    def _marks_from(self, known: np.ndarray, window: Box) -> tuple[np.ndarray, np.ndarray]:
        """The marks that other tiles leave: the object's middle, and a shell around it as far as they reach."""
        solved = np.zeros_like(known)
        for index in self.tiles.overlapping(window):
            if index in self.tallies:
                box = self.tiles.box(index)
                solved[tuple(slice(max(part.start, 0), part.stop) for part in within(box, window))] = True
        inside, outside = marks_of(signed_depth(known, self.model.view.voxel, 6), 6)
        return inside, outside & eroded(solved, 2) & (self.model.feature != "step")

    def _without_floods(self, mask: np.ndarray, inside: np.ndarray, painted_border: float) -> np.ndarray:
        """A mask without the slices on which it has spilled into open space, as beyond the end of a pore."""
        is_flooded = _border_shares(mask) > painted_border + FLOODED_BORDER
        if not is_flooded.any():
            return mask
        self.is_cut_short = True
        return joined_to(mask & (inside | ~is_flooded[:, None, None]), inside)

    def _entered(self, index: Index, fresh: np.ndarray) -> Iterator[Index]:
        for axis, count in enumerate(self.tiles.counts):
            for face, step in ((0, -1), (-1, 1)):
                if 0 <= index[axis] + step < count and fresh.take(face, axis).any():
                    yield (*index[:axis], index[axis] + step, *index[axis + 1 :])


def _cuts(part: slice, side: int, halo: int, length: int) -> tuple[int, ...]:
    """Cuts a `side` apart along one axis, around a part of it. A tile takes in the rest if its halo would hold it."""
    first = ((part.start + part.stop - side) // 2) % side
    return (0, *(cut for cut in range(first, length, side) if halo < cut < length - halo), length)


def _border_shares(mask: np.ndarray) -> np.ndarray:
    """For each slice, the share of its outermost pixels that a mask has."""
    return np.concatenate([mask[:, 0], mask[:, -1], mask[:, :, 0], mask[:, :, -1]], axis=1).mean(axis=1)
