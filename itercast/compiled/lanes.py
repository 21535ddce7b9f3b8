"""Eight numbers that move through the processor as one.

Inside a kernel, `Lanes` (doubles) and `Words` (unsigned 64-bit integers) take the usual operators and mix with
scalars, so vector code reads like the scalar formula. LLVM maps them to the widest registers the machine has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

WIDTH = 8

Lanes: TypeAlias = Any
Words: TypeAlias = Any
Rows: TypeAlias = Any  # an array whose items are lanes

_INDEX = ir.IntType(32)
_INDICES = ir.VectorType(_INDEX, WIDTH)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, scalar: Any, element: Any) -> None:
        self.scalar = scalar
        self.llvm = ir.VectorType(element, WIDTH)
        super().__init__(f"{scalar}x{WIDTH}")


_LANES = _Vector(types.float64, ir.DoubleType())
_WORDS = _Vector(types.uint64, ir.IntType(64))
_MASK = _Vector(types.boolean, ir.IntType(1))
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


def aligned(*shape: int) -> NDArray[np.float64]:
    """Memory for an array of lanes of this shape, on a cache line. Pages cost nothing until touched."""
    size = WIDTH * math.prod(shape)
    memory = np.empty(size + WIDTH)
    skip = -memory.ctypes.data % (8 * WIDTH) // 8
    return memory[skip : skip + size].reshape(*shape, WIDTH)


def padded(array: NDArray[np.float64]) -> NDArray[np.float64]:
    """A copy in `aligned` memory, with its last axis in rows of lanes and zeros after its end."""
    out = aligned(*array.shape[:-1], -(-array.shape[-1] // WIDTH))
    flat = out.reshape(*array.shape[:-1], -1)
    flat[..., : array.shape[-1]] = array
    flat[..., array.shape[-1] :] = 0
    return out


def _widen(context: Any, builder: Any, value: Any, kind: Any, vector: _Vector) -> Any:
    if isinstance(kind, _Vector):
        return value
    first = builder.insert_element(vector.llvm(None), context.cast(builder, value, kind, vector.scalar), _INDEX(0))
    return builder.shuffle_vector(first, first, _INDICES(None))


def _llvm(builder: Any, name: str, *args: Any) -> Any:
    signature = ir.FunctionType(args[0].type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), args)


def _binary(function: Any, vector: _Vector, emit: Callable[..., Any], result: _Vector | None = None) -> None:
    def typer(a: Any, b: Any) -> _Vector | None:
        fits = vector in (a, b) and all(kind == vector or isinstance(kind, types.Number) for kind in (a, b))
        return (result or vector) if fits else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(
            builder, *(_widen(context, builder, *pair, vector) for pair in zip(args, signature.args, strict=True))
        )

    type_callable(function)(lambda context: typer)
    for kinds in ((vector, vector), (vector, types.Number), (types.Number, vector)):
        lower_builtin(function, *kinds)(lower)


def _unary(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda context: lambda x: _LANES if x == _LANES else None)
    lower_builtin(function, _LANES)(lambda context, builder, signature, args: emit(builder, *args))


def _define_operators() -> None:
    arithmetic = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
    bitwise = {"add": "add", "and": "and_", "or": "or_", "xor": "xor", "lshift": "shl", "rshift": "lshr"}
    for vector, table in ((_LANES, arithmetic), (_WORDS, bitwise), (_MASK, {"and": "and_", "or": "or_"})):
        for name, instruction in table.items():
            for spelling in (f"__{name}__", f"__i{name}__"):
                _binary(getattr(operator, spelling), vector, getattr(ir.IRBuilder, instruction))
    _binary(operator.lt, _LANES, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _MASK)
    _binary(operator.gt, _LANES, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _MASK)
    _unary(operator.neg, ir.IRBuilder.fneg)
    _unary(np.sqrt, lambda builder, x: _llvm(builder, f"sqrt.v{WIDTH}f64", x))

    type_callable(operator.pow)(
        lambda context: lambda x, n: x if x == _LANES and isinstance(n, types.Integer) else None
    )
    lower_builtin(operator.pow, _LANES, types.Integer)(
        lambda context, builder, signature, args: _llvm(
            builder, f"powi.v{WIDTH}f64.i32", args[0], builder.trunc(args[1], _INDEX)
        )
    )


_define_operators()


def _primitive(define: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(define)  # type: ignore[no-any-return]


@_primitive
def as_rows(typing: Any, memory: Any) -> Any:
    """See memory from `aligned` as an array of lanes, with one axis fewer."""
    rows = types.Array(_LANES, memory.ndim - 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(memory)(context, builder, args[0])
        view = context.make_array(rows)(context, builder)
        shape, strides = (cgutils.unpack_tuple(builder, part)[:-1] for part in (source.shape, source.strides))
        data = builder.bitcast(source.data, view.data.type)
        context.populate_array(view, data=data, shape=shape, strides=strides, itemsize=8 * WIDTH, meminfo=None)
        return view._getvalue()

    return rows(memory), emit


@_primitive
def load(typing: Any, vector: Any, first: Any) -> Any:
    """Eight numbers of a contiguous vector, which need not be aligned."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.gep(context.make_array(vector)(context, builder, args[0]).data, [args[1]])
        return builder.load(builder.bitcast(place, _LANES.llvm.as_pointer()), align=8)

    return _LANES(vector, first), emit


@_primitive
def spread(typing: Any, x: Any) -> Any:
    """The same number in every lane."""
    return _LANES(x), lambda context, builder, _, args: _widen(context, builder, args[0], x, _LANES)


@_primitive
def lane_numbers(typing: Any) -> Any:
    """0, 1, …, 7."""
    return _LANES(), lambda *_: _LANES.llvm([float(i) for i in range(WIDTH)])


@_primitive
def lane(typing: Any, x: Any, index: Any) -> Any:
    """One lane's number."""
    return types.float64(x, index), lambda context, builder, _, args: builder.extract_element(*args)


@_primitive
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """ab + c, in one instruction where the processor has it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = (_widen(context, builder, *pair, _LANES) for pair in zip(args, signature.args, strict=True))
        return _llvm(builder, f"fmuladd.v{WIDTH}f64", *wide)

    return _LANES(a, b, c), emit


@_primitive
def total(typing: Any, x: Any) -> Any:
    """The sum over the lanes, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (sums,) = args
        for distance in (4, 2, 1):
            partners = builder.shuffle_vector(sums, sums, _INDICES([i ^ distance for i in range(WIDTH)]))
            sums = builder.fadd(sums, partners)
        return sums

    return _LANES(x), emit


@_primitive
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """As `numpy.where`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choices = _widen(context, builder, args[1], a, _LANES), _widen(context, builder, args[2], b, _LANES)
        return builder.select(args[0], *choices)

    return _LANES(mask, a, b), emit


@_primitive
def any_lane(typing: Any, mask: Any) -> Any:
    """Whether the mask holds in some lane."""
    packed = ir.IntType(WIDTH)
    return types.boolean(mask), lambda context, builder, _, args: builder.icmp_unsigned(
        "!=", builder.bitcast(args[0], packed), packed(0)
    )


@_primitive
def recast(typing: Any, x: Any) -> Any:
    """The same bits, as words if they were lanes and as lanes if they were words."""
    other = _WORDS if x == _LANES else _LANES
    return other(x), lambda context, builder, _, args: builder.bitcast(args[0], other.llvm)
