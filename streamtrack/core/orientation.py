"""Between the z, y, x order that users see and the method's order, which has the swept axis first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from streamtrack.errors import InputError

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
        return tuple(self.order.index(at) for at in range(3))

    def swept(self, triple: Sequence[Entry]) -> tuple[Entry, ...]:
        """A z, y, x shape, spacing or box, in the method's order."""
        return tuple(triple[at] for at in self.order)

    def zyx(self, triple: Sequence[Entry]) -> tuple[Entry, ...]:
        return tuple(triple[at] for at in self.inverse)
