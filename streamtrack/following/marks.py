"""What is known of one object before it is sought, as the voxels of any window that are inside it or outside it."""

from dataclasses import dataclass

import numpy as np

from streamtrack.core.boxes import Box, grown, shape_of, within
from streamtrack.following.masks import Patch
from streamtrack.following.model import Model, marks_of
from streamtrack.following.outlines import Outline
from streamtrack.following.shapes import signed_depth

#: Outside a lone outline, marks reach this many pixels, so that a branch may cross its slice again further off.
REACH = 6
#: Between walls they must reach into the neighbouring cells.
REACH_PAST_WALLS = 16


@dataclass(frozen=True)
class Marks:
    """One object's outlines, the patches that it must keep out of, and the slices that it does not reach."""

    outlines: tuple[Outline, ...]
    excluded: tuple[Patch, ...]
    ends: tuple[int, ...]

    @property
    def closed_slices(self) -> set[int]:
        """The slices on which the object is only its paint: those with full outlines, if there are several."""
        painted = {outline.z for outline in self.outlines if outline.is_painted}
        dabbed = {outline.z for outline in self.outlines if not outline.is_painted}
        return painted - dabbed if len(painted) > 1 else set()

    def on(self, model: Model, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The voxels of a window that are marked as inside, and as outside."""
        inside = np.zeros(shape_of(box), bool)
        outside = np.zeros(shape_of(box), bool)
        closed = self.closed_slices
        for z in {outline.z for outline in self.outlines if box[0].start <= outline.z < box[0].stop}:
            plane = (slice(z, z + 1), *box[1:])
            inside[within(plane, box)], outside[within(plane, box)] = self._on_slice(model, plane, z in closed)
        outside |= model.view.share_of(self.excluded, box) > 0
        return inside & ~outside, outside

    def _on_slice(self, model: Model, plane: Box, is_closed: bool) -> tuple[np.ndarray, np.ndarray]:
        view = model.view
        reach = REACH if model.feature == "step" else REACH_PAST_WALLS
        box = grown(plane, (0, *view.steps(reach)[1:]), view.shape)
        outlines = [outline for outline in self.outlines if outline.z == plane[0].start]
        painted = [outline.region for outline in outlines if outline.is_painted]
        dabs = [outline for outline in outlines if not outline.is_painted]
        depth = signed_depth(view.share_of(painted, box) >= 0.5, view.voxel, reach)
        inside, outside = marks_of(depth, np.inf if is_closed else reach)
        if dabs:
            depth = signed_depth(view.share_of([dab.region for dab in dabs], box) >= 0.5, view.voxel, reach)
            within_dabs, beyond_dabs = marks_of(depth)
            around = view.share_of([dab.around for dab in dabs if dab.around], box) >= 0.5
            inside |= within_dabs | (view.share_of([dab.paint for dab in dabs if dab.paint], box) > 0)
            outside = beyond_dabs & (outside | around) & ~inside
        return inside[within(plane, box)], outside[within(plane, box)]
