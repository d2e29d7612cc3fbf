"""What a job may use. Nothing here can change a result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from streamtrack.errors import InputError


@dataclass(frozen=True)
class Resources:
    """Limits on a job. None leaves the choice to streamtrack.

    Attributes
    ----------
    workers
        Tasks to run at once.
    memory
        Budget for this process, or for each process of a cluster: bytes, or text such as "4GB".
    scheduler
        A dask scheduler's address, a `Client`, or "threads". The default is the active `Client`, else threads.
    block
        Voxels in a task, along z, y and x.
    """

    workers: int | None = None
    memory: float | str | None = None
    scheduler: Any = None
    block: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not _is_count(self.workers):
            raise InputError(f"workers is {self.workers!r}; give a whole number, 1 or more")
        if self.block is not None:
            if not (hasattr(self.block, "__len__") and len(self.block) == 3 and all(map(_is_count, self.block))):
                raise InputError(f"block is {self.block!r}; give three whole numbers above 0, in z, y, x order")
            object.__setattr__(self, "block", tuple(map(int, self.block)))
        if self.memory is not None and not 0 < self.memory_bytes < math.inf:
            raise InputError(f"memory is {self.memory!r}; give a size above 0, such as 4GB")

    @property
    def memory_bytes(self) -> float:
        """The budget, which is infinite if none was given."""
        if self.memory is None:
            return math.inf
        from dask.utils import parse_bytes

        try:
            return parse_bytes(str(self.memory))
        except (ValueError, OverflowError, IndexError):
            raise InputError(f"memory is {self.memory!r}; give a size such as 4GB") from None


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def size_text(size: float) -> str:
    """A number of bytes in decimal units, as `memory` is given. dask's `format_bytes` shows 500MB as 476.84 MiB."""
    power = min(max(int(math.log10(max(size, 1))) // 3, 1), 5)
    return f"{size / 1000**power:.3g} {' kMGTP'[power]}B"
