"""Several numbers at once, for kernels.

A *run* is some consecutive indices, and can be moved by adding a number. A row that is indexed by a run gives *lanes*
of float32, or of int32 if it holds integers, and so does one that is indexed by lanes of indices. Operators, `abs`,
`min`, `max` and the arithmetic here give each lane what they give one float32. So a function of one pixel also serves
many, and no result depends on the width of the CPU's vectors. Indices are checked only under
NUMBA_BOUNDSCHECK=1.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from streamtrack._simd.jit import f32, inline, trailing_zeros
from streamtrack._simd.vectors import (
    INT,
    QUAD,
    Lanes,
    Run,
    Scattered,
    address,
    call,
    check_bounds,
    common,
    each_index,
    is_live,
    kind_of,
    picked,
    repeated,
    shuffled,
    start_fetching,
    transposed,
)

#: In annotations: one index, a run, or lanes of indices, which may be `scattered`.
Index = Any

_CHOSEN_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_CPU_FEATURES = codegen.get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES
LANES = 16 if "+avx512f" in _CPU_FEATURES else 8
#: The longest run of which four sums fit in the CPU's registers.
LONG_RUN = 64 if LANES == 16 else 16
#: The run for a long formula. Where registers are many, two vectors at once fill each other's waits.
WIDE_RUN = 32 if LANES == 16 else 8
#: In bytes.
CACHE_LINE = 64
LOOKAHEAD = 512

#: For each byte: the places of its set bits, in eight entries; and their number.
_FLAGS = (np.arange(256)[:, None] >> np.arange(8)) & 1
_SET_BITS = np.argsort(-_FLAGS, kind="stable").astype(np.uint8).ravel()
_BIT_COUNTS = _FLAGS.sum(1, np.uint8)


def _primitive(typer: Callable[..., Any]) -> Any:
    """A function for kernels, from one that takes its operands' types and gives its signature and a builder."""
    return intrinsic(typer)


def _runs_of(width: int) -> Any:
    @_primitive
    def make(_: Any, start: Any, count: Any) -> Any:
        signature = Run(width)(types.intp, types.intp)
        return signature, lambda _, builder, __, values: cgutils.make_anonymous_struct(builder, values)

    return make


#: run(start, count): LANES indices from `start`, or `count` if that is fewer. The other lanes read as 0, and are not
#: written. A constant count spares the test.
run, wide_run, long_run, run_of_8, run_of_2 = map(_runs_of, (LANES, WIDE_RUN, LONG_RUN, 8, 2))


@_primitive
def mask_of(_: Any, at: Any) -> Any:
    """Flags of the lanes that a run has."""
    flags = Lanes(types.boolean, at.width)
    return flags(at), lambda _, builder, __, values: is_live(builder, builder.extract_value(values[0], 1), at.width)


@_primitive
def indices(_: Any, at: Any) -> Any:
    """A run's indices, as lanes."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = repeated(builder, builder.trunc(builder.extract_value(values[0], 0), INT), at.width)
        return builder.add(start, start.type(list(range(at.width))))

    return Lanes(types.int32, at.width)(at), build


@_primitive
def scattered(_: Any, at: Any) -> Any:
    """Lanes of indices for a stencil. Moved like a run, they are unpacked once for all the places that it reads."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.make_anonymous_struct(builder, [cgutils.intp_t(0), values[0]])

    return Scattered(at.width)(at), build


@_primitive
def broadcast(_: Any, value: Any) -> Any:
    """One number in every lane."""
    lanes = Lanes(kind_of(value), LANES)
    return lanes(lanes), lambda _, __, ___, values: values[0]


@_primitive
def lagged(_: Any, earlier: Any, values: Any) -> Any:
    """In each lane the value of the one before. The first gets the last of the `earlier` lanes."""

    def build(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return shuffled(builder, operands[0], operands[1], range(values.width - 1, 2 * values.width - 1))

    return values(values, values), build


def _in_floats(name: str, *operands: Any) -> Any:
    result = common(operands, types.float32) or types.float32
    return result(*[result] * len(operands)), lambda _, builder, __, values: call(name, builder, *values)


@_primitive
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c with one rounding: as fast as fastmath, but the same in every loop and on every machine."""
    return _in_floats("fma", a, b, c)


@_primitive
def sqrt(_: Any, value: Any) -> Any:
    return _in_floats("sqrt", value)


@_primitive
def rint(_: Any, value: Any) -> Any:
    return _in_floats("rint", value)


@_primitive
def where(context: Any, flags: Any, chosen: Any, other: Any) -> Any:
    result = common([flags, chosen, other]) or context.unify_types(chosen, other)
    signature = result(common([result], types.boolean) or types.boolean, result, result)
    return signature, lambda _, builder, __, values: builder.select(*values)


@_primitive
def integers(_: Any, value: Any) -> Any:
    """The integer part."""
    result = common([value], types.int32) or types.int32
    return result(value), lambda context, builder, _, values: context.cast(builder, values[0], value, result)


@_primitive
def floats(_: Any, value: Any) -> Any:
    result = common([value], types.float32) or types.float32
    return result(result), lambda _, __, ___, values: values[0]


@_primitive
def bits(_: Any, flags: Any) -> Any:
    """Lanes of flags as the bits of a number, the first lowest."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(flags.width)), ir.IntType(64))

    return types.int64(flags), build


@_primitive
def total(_: Any, values: Any) -> Any:
    """The sum of lanes of integers."""
    return types.int32(values), lambda _, builder, __, lanes: call("vector.reduce.add", builder, *lanes, result=INT)


@_primitive
def four_bytes(_: Any, row: Any, at: Any) -> Any:
    """The bytes from each of some indices on, as one number, the first lowest."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def word(index: Any) -> Any:
            check_bounds(context, builder, row, values[0], index, INT(4))
            return builder.load(address(context, builder, row, values[0], index, INT), align=1)

        return picked(builder, values[1], word)

    return Lanes(types.int32, at.width)(row, at), build


@_primitive
def four_floats(_: Any, table: Any, at: Any) -> Any:
    """The four columns of a float32 table, at lanes of its rows. That costs little more than one column would."""
    result = types.UniTuple(Lanes(types.float32, at.width), 4)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        starts = builder.mul(values[1], repeated(builder, INT(4), at.width))

        def row(start: Any) -> Any:
            check_bounds(context, builder, table, values[0], start, INT(4))
            return builder.load(address(context, builder, table, values[0], start, QUAD), align=4)

        return context.make_tuple(builder, result, transposed(builder, [*map(row, each_index(builder, starts))]))

    return (result(table, at), build) if (table.dtype, table.ndim, table.layout) == (types.float32, 2, "C") else None


@_primitive
def flat(_: Any, array: Any) -> Any:
    """A contiguous array as one row. numba's `reshape` calls out of the kernel for that."""
    row = array.copy(ndim=1)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = context.make_array(array)(context, builder, values[0])
        result = context.make_array(row)(context, builder)
        item = context.get_constant(types.intp, array.dtype.bitwidth // 8)
        context.populate_array(
            result, data=whole.data, shape=[whole.nitems], strides=[item], itemsize=item, meminfo=None
        )
        return result._getvalue()

    return (row(array), build) if array.layout == "C" else None


@_primitive
def fetch(_: Any, row: Any, index: Any) -> Any:
    """Start to bring an item into the cache. It may lie outside the row."""
    return types.none(row, types.intp), lambda context, builder, _, values: start_fetching(
        context, builder, row, *values
    )


@_primitive
def prefetch(_: Any, row: Any, at: Any) -> Any:
    """Start to fetch what lies a little way after a run, even outside the row. CPUs lose track of many streams."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for step in range(0, at.width, CACHE_LINE * 8 // row.dtype.bitwidth):
            ahead = cgutils.intp_t(step + LOOKAHEAD * 8 // row.dtype.bitwidth)
            start_fetching(context, builder, row, values[0], builder.add(builder.extract_value(values[1], 0), ahead))

    return types.none(row, at), build


@_primitive
def bit_count(_: Any, value: Any) -> Any:
    """Of the lowest 32 bits."""
    result = common([value]) or types.int32
    return result(result), lambda _, builder, __, values: call("ctpop", builder, *values)


@_primitive
def reinterpreted(_: Any, value: Any) -> Any:
    """The float32 that has the bits of an integer, or the other way round."""
    other = types.int32 if kind_of(value) == types.float32 else types.float32
    result = common([value], other) or other
    signature = result(common([value]) or kind_of(value))
    return signature, lambda context, builder, _, values: builder.bitcast(values[0], context.get_value_type(result))


@inline
def exp(exponent: float) -> float:
    """To five digits, from -80 to 80. The C library's takes one number at a time, and varies from system to system."""
    doublings = rint(exponent * f32(1 / np.log(2)))
    rest = fma(doublings, f32(-np.log(2)), exponent)
    series = fma(rest, f32(1 / 120), f32(1 / 24))
    for coefficient in (1 / 6, 1 / 2, 1.0, 1.0):
        series = fma(series, rest, coefficient)
    return series * reinterpreted((integers(doublings) + 127) << 23)


@inline
def rough_inverse(value: float) -> float:
    """One over a positive number, to within an eighth, for the price of a subtraction."""
    return reinterpreted(0x7F000000 - reinterpreted(value))


@inline
def tail_load(items: np.ndarray, first: int, count: int) -> Any:
    """Lanes of a list of `count` from `first` on. Those past its end repeat its last item, so all are fit to use."""
    return where(mask_of(run(first, count - first)), items[run(first, count - first)], items[count - 1])


@inline
def end_of_run(row: np.ndarray, start: int) -> int:
    """Where the value at `start` first gives way to another."""
    for first in range(start, len(row), LANES):
        at = run(first, len(row) - first)
        others = bits(mask_of(at) & (row[at] != row[start]))
        if others:
            return first + trailing_zeros(others)
    return len(row)


@inline
def fill(row: np.ndarray, start: int, stop: int, value: float) -> None:
    for first in range(start, stop, LANES):
        row[run(first, stop - first)] = value


@inline
def square_around(plane: np.ndarray, place: Index, stride: int) -> tuple[int, ...]:
    """The 3 x 3 bytes around pixels of a flat plane, in raster order."""
    corner = scattered(place - stride - 1)
    above = four_bytes(plane, corner)
    level = four_bytes(plane, corner + stride)
    below = four_bytes(plane, corner + 2 * stride)
    return _three_bytes(above) + _three_bytes(level) + _three_bytes(below)


@inline
def _three_bytes(word: int) -> tuple[int, int, int]:
    return word & 255, (word >> 8) & 255, (word >> 16) & 255


@inline
def compress_store(out: np.ndarray, count: int, values: Any, flags: Any) -> int:
    """Add the flagged lanes to a list of `count`, with no branch, and return its new count. Needs LANES to spare."""
    prefetch(out, run(count, LANES))
    for start in range(0, LANES, 8):
        byte = (bits(flags) >> start) & 255
        out[run_of_8(count, 8)] = values[_SET_BITS[run_of_8(8 * byte, 8)] + start]
        count += _BIT_COUNTS[byte]
    return count


@inline
def compress_places(out: np.ndarray, count: int, first: int, octets: np.ndarray) -> int:
    """As `compress_store`, for `first` plus the place of each set bit in some bytes."""
    for at, byte in enumerate(octets):
        out[run_of_8(count, 8)] = _SET_BITS[run_of_8(8 * byte, 8)] + (first + 8 * at)
        count += _BIT_COUNTS[byte]
    return count


def aligned(shape: Sequence[int], dtype: Any, first: int = 0, allocate: Any = np.empty) -> np.ndarray:
    """An array whose item `first` starts a cache line, and past whose end a line may be read.

    A run that straddles two lines takes twice as long to read.
    """
    item = np.dtype(dtype).itemsize
    memory = allocate(math.prod(shape) * item + 2 * CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -(memory.ctypes.data + first * item) % CACHE_LINE)


aligned_zeros = partial(aligned, allocate=np.zeros)
