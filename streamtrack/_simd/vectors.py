"""Teaches numba the types behind `lanes`, and what Python's operators mean for them."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from llvmlite import binding, ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

from streamtrack._simd.jit import BOUNDS_CHECKED

INT = ir.IntType(32)
QUAD = ir.VectorType(ir.FloatType(), 4)
#: LLVM 22 dropped the alignment operand of masked loads and stores. Without it they assume none.
ALIGNMENT = (INT(1),) if binding.llvm_version_info < (22,) else ()
#: What lanes can hold. Where two kinds meet, the later one results.
KINDS = {types.boolean: ir.IntType(1), types.int32: INT, types.float32: ir.FloatType()}
#: The operators that mean the same for lanes of flags as for one flag.
LOGICAL = (operator.and_, operator.or_, operator.xor, operator.eq, operator.ne)


class Lanes(types.Type):
    def __init__(self, kind: Any, width: int) -> None:
        self.kind = kind
        self.width = width
        self.vector = ir.VectorType(KINDS[kind], width)
        super().__init__(f"lanes({kind} x {width})")

    def unify(self, typingctx: Any, other: Any) -> Any:
        return common([self, other])

    def can_convert_from(self, typingctx: Any, other: Any) -> Any:
        return Conversion.safe if common([self, other]) == self else None


class Run(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"run({width})")


class Scattered(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.members = [("shift", types.intp), ("places", Lanes(types.int32, width))]
        super().__init__(f"scattered({width})")


register_model(Scattered)(lambda dmm, scattered: models.StructModel(dmm, scattered, scattered.members))
register_model(Lanes)(lambda dmm, lanes: models.PrimitiveModel(dmm, lanes, lanes.vector))
register_model(Run)(lambda dmm, run: models.StructModel(dmm, run, [("start", types.intp), ("count", types.intp)]))


def kind_of(operand: Any) -> Any:
    if isinstance(operand, Lanes):
        return operand.kind
    return next((kind for kind in KINDS if isinstance(operand, type(kind))), None)


def common(operands: Sequence[Any], kind: Any = None) -> Any:
    """The lanes that all operands can become, or as many of another `kind`. None unless some are lanes."""
    widths = {each.width for each in operands if isinstance(each, Lanes)}
    kinds = set(map(kind_of, operands))
    return Lanes(kind or max(kinds, key=list(KINDS).index), *widths) if len(widths) == 1 and None not in kinds else None


def repeated(builder: IRBuilder, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, width)(ir.Undefined), value, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, width)(None))


def shuffled(builder: IRBuilder, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Some lanes of two vectors that are laid end to end."""
    chosen = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(chosen))(chosen))


def transposed(builder: IRBuilder, quads: Sequence[Any]) -> list[Any]:
    """The four columns of some rows of four, by the cheap shuffles, which stay within each 128 bits."""
    width = len(quads)

    def joined(parts: Sequence[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        return shuffled(builder, joined(parts[:half]), joined(parts[half:]), range(4 * len(parts)))

    def mixed(first: Any, second: Any, *pattern: int) -> Any:
        return shuffled(builder, first, second, (start + step for start in range(0, width, 4) for step in pattern))

    a, b, c, d = (joined(quads[row::4]) for row in range(4))
    pairs = [[mixed(*rows, k, width + k, k + 1, width + k + 1) for rows in ((a, b), (c, d))] for k in (0, 2)]
    return [mixed(*pair, k, k + 1, width + k, width + k + 1) for pair in pairs for k in (0, 2)]


def call(name: str, builder: IRBuilder, *values: Any, result: Any = None) -> Any:
    """Call one of LLVM's own functions. Any suffix serves that tells the types apart: LLVM puts in the right one."""
    function = ir.FunctionType(result or values[0].type, [value.type for value in values])
    suffix = "".join(filter(str.isalnum, str(function)))
    return builder.call(cgutils.get_or_insert_function(builder.module, function, f"llvm.{name}.{suffix}"), values)


def each_index(builder: IRBuilder, at: Any) -> list[Any]:
    """The indices in lanes, or in a `Scattered`. None may be negative, which spares extending their signs."""
    if not isinstance(at.type, ir.VectorType):
        shift = builder.extract_value(at, 0)
        return [builder.add(shift, index) for index in each_index(builder, builder.extract_value(at, 1))]
    return [builder.zext(builder.extract_element(at, INT(lane)), cgutils.intp_t) for lane in range(at.type.count)]


def picked(builder: IRBuilder, at: Any, pick: Callable[[Any], Any]) -> Any:
    """The vector of what `pick` makes of each index."""
    values = [*map(pick, each_index(builder, at))]
    result = ir.VectorType(values[0].type, len(values))(ir.Undefined)
    for lane, value in enumerate(values):
        result = builder.insert_element(result, value, INT(lane))
    return result


def address(context: Any, builder: IRBuilder, row_type: Any, row: Any, index: Any, target: Any) -> Any:
    """A pointer to a `target` that starts at an index of a row."""
    data = context.make_array(row_type)(context, builder, row).data
    return builder.bitcast(builder.gep(data, [index]), target.as_pointer())


def start_fetching(context: Any, builder: IRBuilder, row_type: Any, row: Any, index: Any) -> None:
    line = address(context, builder, row_type, row, index, ir.IntType(8))
    call("prefetch", builder, line, INT(0), INT(3), INT(1), result=ir.VoidType())  # to read, to level 1, data


def check_bounds(context: Any, builder: IRBuilder, row_type: Any, row: Any, start: Any, count: Any) -> None:
    """In a bounds-checked build, raise IndexError unless a row has `count` items from `start` on."""
    if not BOUNDS_CHECKED:
        return
    start, count = (builder.sext(value, cgutils.intp_t) for value in (start, count))
    length = context.make_array(row_type)(context, builder, row).nitems
    before = builder.icmp_signed("<", start, start.type(0))
    beyond = builder.icmp_signed(">", builder.add(start, count), length)
    outside = builder.and_(builder.or_(before, beyond), builder.icmp_signed(">", count, count.type(0)))
    with builder.if_then(outside, likely=False):
        context.call_conv.return_user_exc(
            builder, IndexError, (f"lanes are out of bounds in {builder.function.name[:90]}",)
        )


def is_live(builder: IRBuilder, count: Any, width: int) -> Any:
    count = repeated(builder, builder.trunc(count, INT), width)
    return builder.icmp_signed("<", count.type(list(range(width))), count)


@lower_cast(types.Number, Lanes)
@lower_cast(types.Boolean, Lanes)
def _from_number(context: Any, builder: IRBuilder, source: Any, target: Lanes, value: Any) -> Any:
    return repeated(builder, context.cast(builder, value, source, target.kind), target.width)


@lower_cast(Lanes, Lanes)
def _from_lanes(context: Any, builder: IRBuilder, source: Lanes, target: Lanes, value: Any) -> Any:
    if source.kind == types.boolean:
        value = builder.zext(value, ir.VectorType(INT, source.width))
    convert = builder.sitofp if target.kind == types.float32 else builder.fptosi
    return value if value.type == target.vector else convert(value, target.vector)


def _define(function: Any, signature_of: Callable[..., Any], builds: dict[tuple[Any, ...], Callable[..., Any]]) -> None:
    """Give a function of Python a meaning for some classes of operands."""

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            return signature_of(*args) if len(args) in map(len, builds) else None

    for operands, build in builds.items():
        lower_builtin(function, *operands)(build)


def _lane_by_lane(function: Any, arity: int, on_floats: Any, on_integers: Any = None, result: Any = None) -> None:
    def signature_of(*operands: Any) -> Any:
        lanes = common(operands, None if on_integers else types.float32)
        if lanes and lanes.kind == types.boolean and function not in LOGICAL:
            raise TypingError(f"{function.__name__} of flags would wrap in lanes but not in scalars; use `where`")
        return lanes and common([lanes], result)(*[lanes] * arity)

    def build(context: Any, builder: IRBuilder, signature: Any, values: Any) -> Any:
        return (on_floats if signature.args[0].kind == types.float32 else on_integers)(builder, *values)

    _define(function, signature_of, {(Lanes,) * arity: build})


def _compare(sign: str, builder: IRBuilder, a: Any, b: Any) -> Any:
    on_floats = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
    return (on_floats if isinstance(getattr(a.type, "element", None), ir.FloatType) else builder.icmp_signed)(
        sign, a, b
    )


def _choose(sign: str, builder: IRBuilder, a: Any, b: Any) -> Any:
    """As Python's `min` and `max`, which give the first operand if either is NaN."""
    return builder.select(_compare(sign, builder, b, a), b, a)


_lane_by_lane(operator.add, 2, IRBuilder.fadd, IRBuilder.add)
_lane_by_lane(operator.sub, 2, IRBuilder.fsub, IRBuilder.sub)
_lane_by_lane(operator.mul, 2, IRBuilder.fmul, IRBuilder.mul)
_lane_by_lane(operator.truediv, 2, IRBuilder.fdiv)
_lane_by_lane(operator.neg, 1, IRBuilder.fneg, IRBuilder.neg)
_lane_by_lane(operator.and_, 2, None, IRBuilder.and_)
_lane_by_lane(operator.or_, 2, None, IRBuilder.or_)
_lane_by_lane(operator.xor, 2, None, IRBuilder.xor)
_lane_by_lane(operator.lshift, 2, None, IRBuilder.shl)
_lane_by_lane(operator.rshift, 2, None, IRBuilder.ashr)
_lane_by_lane(min, 2, partial(_choose, "<"), partial(_choose, "<"))
_lane_by_lane(max, 2, partial(_choose, ">"), partial(_choose, ">"))
_lane_by_lane(abs, 1, partial(call, "fabs"), lambda builder, a: _choose(">", builder, a, builder.neg(a)))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _lane_by_lane(getattr(operator, _name), 2, partial(_compare, _sign), partial(_compare, _sign), types.boolean)


def _moving(run: Any, steps: Any) -> Any:
    return run(run, types.intp) if isinstance(run, Run | Scattered) else None


def _move(step: Any, context: Any, builder: IRBuilder, signature: Any, values: Any) -> Any:
    return builder.insert_value(values[0], step(builder, builder.extract_value(values[0], 0), values[1]), 0)


for _function, _step in (operator.add, IRBuilder.add), (operator.sub, IRBuilder.sub):
    _define(_function, _moving, {(kind, types.Integer): partial(_move, _step) for kind in (Run, Scattered)})


def _stored(context: Any, signature: Any) -> Any:
    """The vector of a row's own items that an index covers."""
    return ir.VectorType(context.get_data_type(signature.args[0].dtype), signature.args[1].width)


def _widened(builder: IRBuilder, value: Any, dtype: Any) -> Any:
    if dtype.bitwidth == 32:
        return value
    return (builder.sext if dtype.signed else builder.zext)(value, ir.VectorType(INT, value.type.count))


def _narrowed(builder: IRBuilder, value: Any, stored: Any) -> Any:
    return value if value.type == stored else builder.trunc(value, stored)


def _over_run(context: Any, builder: IRBuilder, signature: Any, values: Any, if_whole: Any, if_cut: Any) -> None:
    """Call `if_whole(pointer)` or `if_cut(pointer, mask)`. A mask is slow on many CPUs, so a whole run has none."""
    row, run = values[:2]
    stored = _stored(context, signature)
    start = builder.extract_value(run, 0)
    count = builder.extract_value(run, 1)
    check_bounds(
        context, builder, signature.args[0], row, start, _choose("<", builder, count, count.type(stored.count))
    )
    pointer = address(context, builder, signature.args[0], row, start, stored)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(stored.count)), likely=True) as (whole, cut):
        with whole:
            if_whole(pointer)
        with cut:
            # The count is hidden from LLVM, which stores too much if it sees a single lane that is to be narrowed.
            hidden = builder.asm(ir.FunctionType(count.type, [count.type]), "", "=r,0", [count], side_effect=False)
            if_cut(pointer, is_live(builder, hidden, stored.count))


def _load(context: Any, builder: IRBuilder, signature: Any, values: Any) -> Any:
    stored = _stored(context, signature)
    slot = cgutils.alloca_once(builder, stored)

    def if_cut(pointer: Any, mask: Any) -> None:
        builder.store(call("masked.load", builder, pointer, *ALIGNMENT, mask, stored(None), result=stored), slot)

    _over_run(context, builder, signature, values, lambda at: builder.store(builder.load(at, align=1), slot), if_cut)
    return _widened(builder, builder.load(slot), signature.args[0].dtype)


def _store(context: Any, builder: IRBuilder, signature: Any, values: Any) -> None:
    value = _narrowed(builder, values[2], _stored(context, signature))

    def if_cut(pointer: Any, mask: Any) -> None:
        call("masked.store", builder, value, pointer, *ALIGNMENT, mask, result=ir.VoidType())

    _over_run(context, builder, signature, values, lambda at: builder.store(value, at, align=1), if_cut)


def _gather(context: Any, builder: IRBuilder, signature: Any, values: Any) -> Any:
    item = _stored(context, signature).element
    row_type = signature.args[0]

    def load(at: Any) -> Any:
        check_bounds(context, builder, row_type, values[0], at, INT(1))
        return builder.load(address(context, builder, row_type, values[0], at, item))

    return _widened(builder, picked(builder, values[1], load), row_type.dtype)


def _scatter(context: Any, builder: IRBuilder, signature: Any, values: Any) -> None:
    items = _narrowed(builder, values[2], _stored(context, signature))
    for lane, at in enumerate(each_index(builder, values[1])):
        item = builder.extract_element(items, INT(lane))
        check_bounds(context, builder, signature.args[0], values[0], at, INT(1))
        builder.store(item, address(context, builder, signature.args[0], values[0], at, item.type))


def _permute(context: Any, builder: IRBuilder, signature: Any, values: Any) -> Any:
    # As 32 bits, LLVM sees one permutation in them.
    return picked(builder, values[1], lambda at: builder.extract_element(values[0], builder.trunc(at, INT)))


def _reading(source: Any, at: Any) -> Any:
    if not isinstance(at, Run | Lanes | Scattered):
        return None
    return Lanes(source.kind if isinstance(source, Lanes) else _kind_in(source), at.width)(source, at)


def _writing(row: Any, at: Any, value: Any) -> Any:
    return types.none(row, at, Lanes(_kind_in(row), at.width)) if isinstance(at, Run | Lanes) else None


def _kind_in(row: Any) -> Any:
    if (row.ndim, row.layout) != (1, "C") or row.dtype.bitwidth > 32:
        raise TypeError(f"lanes need a contiguous row of at most 32 bits an item, not {row}")
    return kind_of(row.dtype)


_GATHERS = {(types.Array, Lanes): _gather, (types.Array, Scattered): _gather}
_define(operator.getitem, _reading, {(types.Array, Run): _load, (Lanes, Lanes): _permute, **_GATHERS})
_define(operator.setitem, _writing, {(types.Array, Run, Lanes): _store, (types.Array, Lanes, Lanes): _scatter})
