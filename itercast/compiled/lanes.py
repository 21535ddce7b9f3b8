"""A SIMD vector type for kernels, which holds eight numbers, called its lanes.

Inside a kernel, `Lanes` (doubles) and `Words` (unsigned 64-bit integers) take the usual operators and mix with
scalars, so vector code reads like the scalar formula. LLVM maps them to the widest registers that the machine has.

Use this only where LLVM cannot vectorise a plain loop. That is so where eight trials, or eight finite differences, go
through a whole algorithm side by side. docs/architecture.md lists those kernels.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from itercast.compiled.jit import AnyFunction

WIDTH = 8

# These types exist only inside kernels, and numba's own objects have no annotations.
Lanes: TypeAlias = Any
Words: TypeAlias = Any
Rows: TypeAlias = Any  # This is an array whose items are lanes.
Context: TypeAlias = Any
Definition: TypeAlias = tuple[object, AnyFunction]  # An intrinsic gives its signature, and a function that emits code.

_INDEX = ir.IntType(32)
_INDICES = ir.VectorType(_INDEX, WIDTH)


class _Vector(types.Type):  # type: ignore[misc]
    """Numba's type for a vector of eight scalars."""

    def __init__(self, scalar: types.Type, element: ir.Type) -> None:
        self.scalar = scalar
        self.llvm = ir.VectorType(element, WIDTH)
        super().__init__(f"{scalar}x{WIDTH}")


_LANES = _Vector(types.float64, ir.DoubleType())
_WORDS = _Vector(types.uint64, ir.IntType(64))
_MASK = _Vector(types.boolean, ir.IntType(1))
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


def aligned(*shape: int) -> NDArray[np.float64]:
    """Return uninitialised memory for an array of lanes of this shape, which begins on a cache line."""
    size = WIDTH * math.prod(shape)
    memory = np.empty(size + WIDTH)
    skip = -memory.ctypes.data % (8 * WIDTH) // 8
    return memory[skip : skip + size].reshape(*shape, WIDTH)


def padded(array: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a copy in `aligned` memory, with its last axis cut into rows of lanes and filled up with zeros."""
    out = aligned(*array.shape[:-1], math.ceil(array.shape[-1] / WIDTH))
    flat = out.reshape(*array.shape[:-1], -1)
    flat[..., : array.shape[-1]] = array
    flat[..., array.shape[-1] :] = 0
    return out


def _widen(context: Context, builder: ir.IRBuilder, value: ir.Value, kind: types.Type, vector: _Vector) -> ir.Value:
    """Emit code that copies a scalar into every lane. A value that is already a vector is returned as it is."""
    if isinstance(kind, _Vector):
        return value
    first = builder.insert_element(vector.llvm(None), context.cast(builder, value, kind, vector.scalar), _INDEX(0))
    return builder.shuffle_vector(first, first, _INDICES(None))


def _call_llvm(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    """Emit a call of one of LLVM's own functions, whose result has the type of its first argument."""
    signature = ir.FunctionType(args[0].type, [arg.type for arg in args])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", fnty=signature), args)


def _define_binary(function: AnyFunction, vector: _Vector, emit: AnyFunction, result: _Vector | None = None) -> None:
    """Teach numba an operator on two vectors, or on a vector and a scalar."""

    def typer(a: types.Type, b: types.Type) -> _Vector | None:
        fits = vector in (a, b) and all(kind == vector or isinstance(kind, types.Number) for kind in (a, b))
        return (result or vector) if fits else None

    def lower(context: Context, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        return emit(
            builder, *(_widen(context, builder, *pair, vector) for pair in zip(args, signature.args, strict=True))
        )

    type_callable(function)(lambda context: typer)
    for kinds in ((vector, vector), (vector, types.Number), (types.Number, vector)):
        lower_builtin(function, *kinds)(lower)


def _define_unary(function: AnyFunction, emit: AnyFunction) -> None:
    """Teach numba a function of one vector of doubles."""
    type_callable(function)(lambda context: lambda x: _LANES if x == _LANES else None)
    lower_builtin(function, _LANES)(lambda context, builder, signature, args: emit(builder, *args))


def _define_operators() -> None:
    """Teach numba the arithmetic, the comparisons and the bitwise operators of the vector types."""
    arithmetic = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
    bitwise = {"add": "add", "and": "and_", "or": "or_", "xor": "xor", "lshift": "shl", "rshift": "lshr"}
    for vector, table in ((_LANES, arithmetic), (_WORDS, bitwise), (_MASK, {"and": "and_", "or": "or_"})):
        for name, instruction in table.items():
            for spelling in (f"__{name}__", f"__i{name}__"):
                _define_binary(getattr(operator, spelling), vector, getattr(ir.IRBuilder, instruction))
    _define_binary(operator.lt, _LANES, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _MASK)
    _define_binary(operator.gt, _LANES, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _MASK)
    _define_unary(operator.neg, ir.IRBuilder.fneg)
    _define_unary(np.sqrt, lambda builder, x: _call_llvm(builder, f"sqrt.v{WIDTH}f64", x))

    type_callable(operator.pow)(
        lambda context: lambda x, n: x if x == _LANES and isinstance(n, types.Integer) else None
    )
    lower_builtin(operator.pow, _LANES, types.Integer)(
        lambda context, builder, signature, args: _call_llvm(
            builder, f"powi.v{WIDTH}f64.i32", args[0], builder.trunc(args[1], _INDEX)
        )
    )


_define_operators()


def _primitive(define: Callable[..., Definition]) -> AnyFunction:
    """Make a function that kernels can call, from a definition that writes its LLVM code."""
    return intrinsic(define)  # type: ignore[no-any-return]


@_primitive
def as_rows(typing: Context, memory: types.Array) -> Definition:
    """View memory from `aligned` as an array of lanes, which has one axis fewer."""
    rows = types.Array(_LANES, memory.ndim - 1, "C")

    def emit(context: Context, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        with builder.goto_entry_block():
            result = builder.alloca(context.get_value_type(rows))
        source = context.make_array(memory)(context, builder, args[0])
        view = context.make_array(rows)(context, builder, ref=result)
        shape = [builder.extract_value(source.shape, axis) for axis in range(rows.ndim)]
        strides = [builder.extract_value(source.strides, axis) for axis in range(rows.ndim)]
        data = builder.bitcast(source.data, view.data.type)
        context.populate_array(view, data=data, shape=shape, strides=strides, itemsize=8 * WIDTH, meminfo=None)
        return builder.load(result)

    return rows(memory), emit


@_primitive
def load(typing: Context, vector: types.Array, first: types.Type) -> Definition:
    """Return eight consecutive numbers of a contiguous vector, which need not be aligned."""

    def emit(context: Context, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        place = builder.gep(context.make_array(vector)(context, builder, args[0]).data, [args[1]])
        return builder.load(builder.bitcast(place, _LANES.llvm.as_pointer()), align=8)

    return _LANES(vector, first), emit


@_primitive
def broadcast(typing: Context, x: types.Type) -> Definition:
    """Return lanes that all hold this number."""
    return _LANES(x), lambda context, builder, _, args: _widen(context, builder, args[0], x, _LANES)


@_primitive
def lane_numbers(typing: Context) -> Definition:
    """Return lanes that hold 0, 1, …, 7."""
    return _LANES(), lambda *_: _LANES.llvm([float(i) for i in range(WIDTH)])


@_primitive
def lane(typing: Context, x: types.Type, index: types.Type) -> Definition:
    """Return the number in one lane."""
    return types.float64(x, index), lambda context, builder, _, args: builder.extract_element(*args)


@_primitive
def fma(typing: Context, a: types.Type, b: types.Type, c: types.Type) -> Definition:
    """Return ab + c, in one instruction where the processor has it."""

    def emit(context: Context, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        wide = (_widen(context, builder, *pair, _LANES) for pair in zip(args, signature.args, strict=True))
        return _call_llvm(builder, f"fmuladd.v{WIDTH}f64", *wide)

    return _LANES(a, b, c), emit


@_primitive
def total(typing: Context, x: types.Type) -> Definition:
    """Return the sum over the lanes, in every lane."""

    def emit(context: Context, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        (sums,) = args
        for distance in (4, 2, 1):
            partners = builder.shuffle_vector(sums, sums, _INDICES([i ^ distance for i in range(WIDTH)]))
            sums = builder.fadd(sums, partners)
        return sums

    return _LANES(x), emit


@_primitive
def where(typing: Context, mask: types.Type, a: types.Type, b: types.Type) -> Definition:
    """Return a in the lanes where the mask holds, and b in the others."""

    def emit(context: Context, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> ir.Value:
        choices = _widen(context, builder, args[1], a, _LANES), _widen(context, builder, args[2], b, _LANES)
        return builder.select(args[0], *choices)

    return _LANES(mask, a, b), emit


@_primitive
def any_lane(typing: Context, mask: types.Type) -> Definition:
    """Return whether the mask holds in some lane."""
    packed = ir.IntType(WIDTH)
    return types.boolean(mask), lambda context, builder, _, args: builder.icmp_unsigned(
        "!=", builder.bitcast(args[0], packed), packed(0)
    )


@_primitive
def recast(typing: Context, x: types.Type) -> Definition:
    """Return the same bits, as words if they were lanes and as lanes if they were words."""
    other = _WORDS if x == _LANES else _LANES
    return other(x), lambda context, builder, _, args: builder.bitcast(args[0], other.llvm)
