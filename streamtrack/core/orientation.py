"""Between the z, y, x order that users see and the method's order, which has the swept axis first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from streamtrack.core.boxes import Box
from streamtrack.errors import InputError

if TYPE_CHECKING:
    import numpy as np

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Orientation:
    """A sweep along `axis`. The other two axes keep their order."""

    axis: str = "z"

    def __post_init__(self) -> None:
        if self.axis not in ("z", "y", "x"):
            raise InputError(f"axis is {self.axis!r}; choose one of z, y, x")

    @property
    def order(self) -> tuple[int, ...]:
        """The z, y, x position of each of the method's axes."""
        return tuple(sorted(range(3), key=lambda at: "zyx"[at] != self.axis))

    @property
    def inverse(self) -> tuple[int, ...]:
        """The method's position of z, y and x."""
        return tuple(self.order.index(at) for at in range(3))

    def swept(self, triple: Sequence[Entry]) -> tuple[Entry, ...]:
        """A z, y, x shape, spacing or box, in the method's order."""
        return tuple(triple[at] for at in self.order)

    def zyx(self, triple: Sequence[Entry]) -> tuple[Entry, ...]:
        """A shape, spacing or box in the method's order, in z, y, x order."""
        return tuple(triple[at] for at in self.inverse)


@dataclass(frozen=True)
class SweptView:
    """A z, y, x input or variable, read and written with the swept axis first, as are its shape and chunks."""

    array: Any
    orientation: Orientation

    @property
    def shape(self) -> tuple[int, ...]:
        return self.orientation.swept(self.array.shape)

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.orientation.swept(self.array.chunks)

    @property
    def dtype(self) -> "np.dtype":
        return self.array.dtype

    def read(self, box: Box) -> "np.ndarray":
        """The voxels of a box. They are transposed, not copied."""
        return self.array.read(self.orientation.zyx(box)).transpose(self.orientation.order)

    def write(self, box: Box, data: "np.ndarray") -> list[int]:
        return self.array.write(self.orientation.zyx(box), data.transpose(self.orientation.inverse))
