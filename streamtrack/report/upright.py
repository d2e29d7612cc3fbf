"""Which way up a plane is shown: as radiologists expect if the input lies in a scanner, and else as it is stored."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamtrack.report.stack import Plane, Stack

#: The letters at the low and the high end of each RAS axis: left and right, posterior and anterior, inferior, superior.
ENDS = ("LR", "PA", "IS")


@dataclass(frozen=True)
class ScreenAxis:
    """An axis of the volume, as it runs down or across the screen.

    Attributes
    ----------
    name
        z, y or x.
    first, step, size
        Pixel `i`, of `size`, shows the voxel ``first + step * i`` of the uncropped input. The step is 1 or -1.
    spacing
        A pixel's physical length.
    letters
        The anatomical directions at its start and its end, or "".
    """

    name: str
    first: int
    step: int
    size: int
    spacing: float
    letters: str


@dataclass(frozen=True)
class Arrangement:
    """How a plane's arrays are turned and flipped for the screen."""

    down: ScreenAxis
    across: ScreenAxis
    is_transposed: bool

    @classmethod
    def of(cls, plane: Plane, stack: Stack) -> Self:
        """Superior is up, or else anterior. The patient's right is on the left, or else anterior is."""
        stored = [axis for axis in range(3) if axis != plane.normal]
        anatomy = _anatomy(stack)
        shown = sorted(stored, key=lambda axis: -anatomy[axis][0]) if anatomy else stored
        screen_axes = []
        for axis in shown:
            step = 1
            letters = ""
            if anatomy:
                ras_axis, sign = anatomy[axis]
                step = -sign
                letters = ENDS[ras_axis][::-1]
            part = plane.box[axis]
            first = stack.start[axis] + (part.start if step == 1 else part.stop - 1)
            name = stack.orientation.swept("zyx")[axis]
            screen_axes.append(ScreenAxis(name, first, step, part.stop - part.start, stack.spacing[axis], letters))
        down, across = screen_axes
        return cls(down, across, shown != stored)

    @property
    def aspect(self) -> float:
        """The physical width to height."""
        return (self.across.size * self.across.spacing) / (self.down.size * self.down.spacing)

    def apply(self, array: np.ndarray) -> np.ndarray:
        turned = array.swapaxes(0, 1) if self.is_transposed else array
        return np.ascontiguousarray(turned[:: self.down.step, :: self.across.step])


def _anatomy(stack: Stack) -> tuple[tuple[int, int], ...] | None:
    """For each axis of the stack, the nearest RAS axis, and 1 if the two run the same way, else -1."""
    affine = stack.result.geometry.affine
    if affine is None:
        return None
    from nibabel.orientations import io_orientation

    nearest = io_orientation(affine)
    if np.isnan(nearest).any():
        return None
    return stack.orientation.swept([(int(axis), int(sign)) for axis, sign in nearest])
