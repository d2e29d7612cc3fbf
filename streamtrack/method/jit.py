"""Every compile flag, in one place.

Kernels are serial and release the GIL, because the caller owns the threads. There is no fastmath: it would let a
value depend on where its voxel falls in a vectorised loop, and so on the block. A cached kernel is not rebuilt when
another file changes, so a kernel may use only the jitted functions and constants of its own file.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

#: A bare literal would make numba compute in float64, at half the speed.
f32 = cast(type[float], np.float32)
#: An index of this type needs no test for being negative, which would keep its loop from vectorising.
unsigned = cast(type[int], np.uintp)
#: The place of an integer's lowest set bit.
trailing_zeros = cast(Callable[[Any], int], numbers.trailing_zeros)


def _typed_fma(_context: Any, a: Any, b: Any, c: Any) -> Any:
    return numba.float32(a, b, c), lambda _context, builder, _signature, values: builder.fma(*values)


#: a * b + c in float32 with one rounding: the speed of fastmath, but the same in every loop and on every machine.
fma = cast(Callable[[float, float, float], float], intrinsic(_typed_fma))


def _compiled(function: Function, **flags: Any) -> Function:
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **flags)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls."""
    return _compiled(function)


def lean_kernel(function: Function) -> Function:
    """Compile a loop that allocates nothing, so that its array views need no reference counts."""
    return _compiled(function, _nrt=False)


def inline(function: Function) -> Function:
    """Compile a small function that allocates nothing into the kernels that call it."""
    flags: dict[str, Any] = {"forceinline": True, "_nrt": False}
    return cast(Function, numba.njit(function, error_model="numpy", **flags))


class _FirstCompile(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self.pending = [callback]

    def on_start(self, event: event.Event) -> None:
        with suppress(IndexError):
            self.pending.pop()()

    def on_end(self, event: event.Event) -> None:
        pass


def announce_compiling(callback: Callable[[], None]) -> None:
    """Call back once, if and when a kernel is not in the cache and has to be compiled."""
    event.register("numba:compile", _FirstCompile(callback))
