"""SIMD vectors for Numba: a type with Python's operators. `memory` loads and stores them.

LLVM cuts a vector of any width into the host's registers, so the same kernels serve AVX-512, AVX2 and
NEON. Nothing here is reassociated or contracted: a value is the same however it was fused.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

bool_, int32, uint32, int64, float32 = types.boolean, types.int32, types.uint32, types.int64, types.float32
I32, I64 = ir.IntType(32), ir.IntType(64)
Typed = tuple[Any, Callable[..., Any]]  # an intrinsic's signature, and the function that emits it

helper = register_jitable(error_model="numpy", no_cfunc_wrapper=True)  # a function that kernels may call


class Vector(types.Type):
    """`lanes` values of one scalar type."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.kind = "f" if dtype == float32 else "s" if getattr(dtype, "signed", False) else "u"
        scalar = ir.FloatType() if self.kind == "f" else ir.IntType(getattr(dtype, "bitwidth", 1))
        self.llvm = ir.VectorType(scalar, lanes)
        super().__init__(f"{dtype}x{lanes}")


register_model(Vector)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm))


def call_llvm(builder: Any, name: str, result: Any, values: list[Any], *overloads: Any) -> Any:
    """Call one of LLVM's own functions, whose names end with the types that they are made for."""

    def spelled(kind: Any) -> str:
        if isinstance(kind, ir.VectorType):
            return f"v{kind.count}{kind.element.intrinsic_name}"
        return "p0"  # a pointer

    full_name = ".".join(["llvm", name, *map(spelled, overloads)])
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), values)


def repeat(builder: Any, value: Any, lanes: int) -> Any:
    """Emit a vector with `value` in every lane."""
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, lanes)(None))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    """Scalars mix with vectors, in the vector's type."""
    if isinstance(given, Vector):
        return value
    return repeat(builder, context.cast(builder, value, given, wanted.dtype), wanted.lanes)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = next(given for given in signature.args if isinstance(given, Vector))
        return emit(
            builder, vector, *(_as_vector(context, builder, *x, vector) for x in zip(values, signature.args))
        )

    return lower


def _binary(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def result(a: Any, b: Any) -> Vector | None:
        vector = a if isinstance(a, Vector) else b
        if not isinstance(vector, Vector):
            return None
        return Vector(bool_, vector.lanes) if compares else vector

    type_callable(function)(lambda context: result)
    for operands in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(function, *operands)(_lanewise(emit))


def _instruction(for_floats: str, for_integers: str) -> Callable[..., Any]:
    return lambda builder, vector, a, b: getattr(builder, for_floats if vector.kind == "f" else for_integers)(
        a, b
    )


def _comparison(symbol: str) -> Callable[..., Any]:
    floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
    methods = {"f": floats, "s": "icmp_signed", "u": "icmp_unsigned"}
    return lambda builder, vector, a, b: getattr(builder, methods[vector.kind])(symbol, a, b)


def _division(for_floats: str, stem: str) -> Callable[..., Any]:
    """Integers round towards zero. Dividing by 0, or the least integer by -1, would kill the process."""

    def emit(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
        if vector.kind == "f":
            return getattr(builder, for_floats)(a, b)
        zero, one, minus_one = (vector.llvm([number] * vector.lanes) for number in (0, 1, -1))
        if vector.kind == "s":
            negates = builder.icmp_signed("==", b, minus_one)
            a, b = builder.select(negates, builder.sub(zero, a), a), builder.select(negates, one, b)
        by_zero = builder.icmp_unsigned("==", b, zero)
        return getattr(builder, vector.kind + stem)(
            builder.select(by_zero, zero, a), builder.select(by_zero, one, b)
        )

    return emit


def _shift_right(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    most = vector.llvm([vector.dtype.bitwidth - 1] * vector.lanes)
    too_far = builder.icmp_unsigned(">", b, most)
    if vector.kind == "s":
        return builder.ashr(a, builder.select(too_far, most, b))
    return builder.select(too_far, vector.llvm(None), builder.lshr(a, b))


for _function, _emit in {
    operator.add: _instruction("fadd", "add"),
    operator.sub: _instruction("fsub", "sub"),
    operator.mul: _instruction("fmul", "mul"),
    operator.and_: _instruction("", "and_"),
    operator.or_: _instruction("", "or_"),
    operator.xor: _instruction("", "xor"),
    operator.lshift: _instruction("", "shl"),
    operator.rshift: _shift_right,
    operator.truediv: _division("fdiv", "div"),
    operator.mod: _division("frem", "rem"),  # C's, with the sign of the dividend
    operator.pow: lambda builder, vector, a, b: call_llvm(builder, "pow", vector.llvm, [a, b], vector.llvm),
}.items():
    _binary(_function, _emit)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _binary(getattr(operator, _name), _comparison(_symbol), compares=True)


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, x: (x(x), _lanewise(emit)))


def _from_llvm(name: str) -> Any:
    return _unary(lambda builder, vector, x: call_llvm(builder, name, vector.llvm, [x], vector.llvm))


sqrt, floor, rint, fabs, sin, cos = map(_from_llvm, ["sqrt", "floor", "rint", "fabs", "sin", "cos"])
negate = _unary(lambda builder, v, x: builder.fneg(x) if v.kind == "f" else builder.sub(v.llvm(None), x))
invert = _unary(lambda builder, v, x: builder.xor(x, v.llvm([-1] * v.lanes)))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Typed:
    """`a * b + c`, in one instruction where there is one."""
    vector = a if isinstance(a, Vector) else b
    return vector(a, b, c), _lanewise(
        lambda builder, v, *xs: call_llvm(builder, "fmuladd", v.llvm, [*xs], v.llvm)
    )


@intrinsic
def where(_: Any, mask: Vector, a: Any, b: Any) -> Typed:
    """`a` in the lanes where `mask` is true, else `b`."""
    vector = a if isinstance(a, Vector) else b

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], signature.args[1:])
        return builder.select(values[0], *(_as_vector(context, builder, *pair, vector) for pair in pairs))

    return vector(mask, a, b), lower


def _truncated(builder: Any, x: Any, result: Vector) -> Any:
    """Floats as integers, held to their range, with 0 for NaN. LLVM's own form goes a lane at a time."""
    least, most = result.dtype.minval, result.dtype.maxval
    above, below = (
        builder.fcmp_ordered(symbol, x, x.type([float(edge)] * result.lanes))
        for symbol, edge in ((">=", most + 1), ("<=", least))
    )
    inside = builder.and_(builder.fcmp_ordered("==", x, x), builder.not_(builder.or_(above, below)))
    convert = builder.fptosi if result.kind == "s" else builder.fptoui
    whole = convert(builder.select(inside, x, x.type(None)), result.llvm)
    whole = builder.select(above, result.llvm([most] * result.lanes), whole)
    return builder.select(below, result.llvm([least] * result.lanes), whole)


@intrinsic
def cast(_: Any, x: Vector, dtype: Any) -> Typed:
    """Each lane converted, as NumPy's `astype` does."""
    result = Vector(dtype.instance_type, x.lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        if result.dtype == bool_:
            return _comparison("!=")(builder, x, value, x.llvm(None))
        if x.kind == result.kind == "f":
            return value
        if x.kind == "f":
            return _truncated(builder, value, result)
        if result.kind == "f":
            return (builder.sitofp if x.kind == "s" else builder.uitofp)(value, result.llvm)
        grows = result.llvm.element.width > x.llvm.element.width
        return (builder.trunc if not grows else builder.sext if x.kind == "s" else builder.zext)(
            value, result.llvm
        )

    return result(x, dtype), lower


@intrinsic
def reinterpret(_: Any, x: Vector, dtype: Any) -> Typed:
    """The same bits as another type."""
    result = Vector(dtype.instance_type, x.lanes)
    return result(x, dtype), lambda context, builder, signature, values: builder.bitcast(
        values[0], result.llvm
    )


@intrinsic
def lane_of(_: Any, x: Vector, lane: Any) -> Typed:
    """One lane, as a scalar."""
    return x.dtype(x, int64), lambda context, builder, signature, values: builder.extract_element(*values)


def shuffler(order: list[int]) -> Any:
    """A function whose result has lane `order[i]` of a vector in lane `i`."""
    return _unary(lambda builder, v, x: builder.shuffle_vector(x, x, ir.VectorType(I32, v.lanes)(order)))


def _extreme(symbol: str) -> Callable[..., Any]:
    """The greater or lesser of two. A NaN wins, as in NumPy."""

    def emit(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
        wins = builder.or_(
            _comparison(symbol)(builder, vector, a, b), _comparison("!=")(builder, vector, a, a)
        )
        return builder.select(wins, a, b)

    return emit


def _pairwise_and_folded(emit: Callable[..., Any]) -> tuple[Any, Any]:
    """A function of two vectors, and the one that folds all of a vector's lanes with it into every lane."""

    def fold(builder: Any, vector: Vector, x: Any) -> Any:
        for level in range(vector.lanes.bit_length() - 1):
            partners = ir.VectorType(I32, vector.lanes)([lane ^ (1 << level) for lane in range(vector.lanes)])
            x = emit(builder, vector, x, builder.shuffle_vector(x, x, partners))
        return x

    return intrinsic(lambda _, a, b: (a(a, b), _lanewise(emit))), _unary(fold)


add, fold_add = _pairwise_and_folded(_instruction("fadd", "add"))
maximum, fold_maximum = _pairwise_and_folded(_extreme(">"))
minimum, fold_minimum = _pairwise_and_folded(_extreme("<"))
