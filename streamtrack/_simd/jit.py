"""Every compile flag, in one place.

Kernels are serial and release the GIL, because the caller owns the threads. There is no fastmath: it would let a
value depend on where its voxel falls in a vectorised loop, and so on the block. A cached kernel is rebuilt when a file
of its own folder, of this one or of `method` changes, so it may use the jitted functions and constants of those alone.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event, registry
from numba.cpython.unsafe import numbers

Function = TypeVar("Function", bound=Callable[..., Any])

#: Whether numba was asked, by NUMBA_BOUNDSCHECK=1, to check indices. The vector layer then checks its own too.
BOUNDS_CHECKED = bool(numba.config.BOUNDSCHECK)  # type: ignore[attr-defined]
#: A bare literal would make numba compute in float64, at half the speed.
f32 = cast(type[float], np.float32)
#: For a count that starts as a literal, which would have the functions that take it compiled twice.
i64 = cast(type[int], np.int64)
#: An index of this type needs no test for being negative, which would keep its loop from vectorising.
unsigned = cast(type[int], np.uintp)
#: The place of an integer's lowest set bit.
trailing_zeros = cast(Callable[[Any], int], numbers.trailing_zeros)

_COMMON_FLAGS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _last_changes(folder: Path) -> list[float]:
    return sorted(path.stat().st_mtime for path in folder.rglob("*.py"))


class _Cache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        index: Any = self._cache_file  # by itself, it watches only the kernel's own file
        here = Path(__file__).parent
        watched = (here, here.with_name("method"), Path(function.__code__.co_filename).parent)
        index._source_stamp = [BOUNDS_CHECKED, *map(_last_changes, watched)]


class _LeanEntry(caching.CompileResultCacheImpl):
    def reduce(self, compiled: Any) -> tuple[Any, ...]:
        """Without the environments of the functions that it calls. They serve Python objects, and are slow to load."""
        return *super().reduce(compiled)[:-1], ()


class _LeanCache(_Cache):
    _impl_class: Any = _LeanEntry

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load without first setting up the compiler and the allocator, which takes a fifth of a second."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def _compiled(function: Function, kind: type[_Cache], **flags: Any) -> Function:
    dispatcher: Any = numba.njit(function, nogil=True, **_COMMON_FLAGS, **flags)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        dispatcher._cache = kind(function)
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls."""
    return _compiled(function, _Cache)


def lean_kernel(function: Function) -> Function:
    """Compile a loop that allocates nothing, so that its array views need no reference counts."""
    return _compiled(function, _LeanCache, _nrt=False)


class _Inline(registry.CPUDispatcher):
    """Has no entry for Python, as compiling one for each small function would add a third to the first run."""

    @cached_property
    def _for_python(self) -> Callable[..., Any]:
        return numba.njit(self.py_func, **_COMMON_FLAGS)

    def __call__(self, *arguments: Any) -> Any:
        return self._for_python(*arguments)


def inline(function: Function) -> Function:
    """Compile a small function that allocates nothing into the kernels that call it."""
    flags = {"nopython": True, "forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return cast(Function, _Inline(function, targetoptions=_COMMON_FLAGS | flags))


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
