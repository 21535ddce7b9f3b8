"""The two matrix products of a linear model's step, on rows that are picked from a table and never copied.

BLAS would need a copy of the batch and would then repack it, which at these sizes costs more than the arithmetic. The
functions here write LLVM code that keeps a small tile of the result in vector registers. They take C-contiguous
matrices of one precision, single or double, and only a kernel can call them. An entry's rounding does not depend on
the tile that it falls in, so a run gives the same numbers alone as beside others.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Value: TypeAlias = Any  # This is a value in the code that is being written.

_HAS_WIDE_REGISTERS = binding.get_host_cpu_features().get("avx512f", False)
_VECTOR_BITS = 512 if _HAS_WIDE_REGISTERS else 256
_INDEX = ir.IntType(types.intp.bitwidth)
_LANE = ir.IntType(32)


@intrinsic  # type: ignore[untyped-decorator]
def multiply_by_rows(typing: Any, weights: Any, X: Any, picks: Any, outputs: Any) -> Any:
    """Set `outputs` to weights @ X[picks].T."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        code = _Writer(context, builder, signature, args)
        for samples in code.blocks(code.count, (4, 1)):
            rows = [code.picked_row(i) for i in samples]
            for units in code.blocks(code.units, (4 if _HAS_WIDE_REGISTERS else 3, 2, 1)):
                sums = code.zeros(len(units), len(rows))
                for (columns,) in code.vectors(1):
                    left = [code.load(code.row(code.wide, k), columns) for k in units]
                    code.add_products(sums, left, [code.load(row, columns) for row in rows])
                for (k, i), total in zip(product(units, samples), sums, strict=True):
                    builder.store(code.sum_of_lanes(builder.load(total)), code.entry(code.narrow, k, i))
        return context.get_dummy_value()

    return types.void(weights, X, picks, outputs), emit


@intrinsic  # type: ignore[untyped-decorator]
def combine_rows(typing: Any, gradients: Any, X: Any, picks: Any, slopes: Any) -> Any:
    """Set `gradients` to slopes @ X[picks]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        code = _Writer(context, builder, signature, args)
        for vectors in code.vectors(2):
            for units in code.blocks(code.units, (6, 4, 1)):
                sums = code.zeros(len(units), len(vectors))
                for (i,) in code.blocks(code.count, (1,)):
                    row = code.picked_row(i)
                    left = [code.broadcast(builder.load(code.entry(code.narrow, k, i))) for k in units]
                    code.add_products(sums, left, [code.load(row, columns) for columns in vectors])
                for (k, columns), total in zip(product(units, vectors), sums, strict=True):
                    code.store(builder.load(total), code.row(code.wide, k), columns)
        return context.get_dummy_value()

    return types.void(gradients, X, picks, slopes), emit


class _Columns(NamedTuple):
    """The columns that one vector holds. At the end of a row, a mask marks the lanes that lie within it."""

    first: Value
    mask: Value | None


class _Writer:
    """Writes the pieces of a product. The body of a Python loop over `blocks` or `vectors` becomes a compiled loop's.

    `wide` has a row of the table's width for each unit, and `narrow` has a row with one number for each sample.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, args: Sequence[Value]) -> None:
        self.builder = builder
        arrays = (context.make_array(kind)(context, builder, x) for kind, x in zip(signature.args, args, strict=True))
        self.wide, self.table, self.picks, self.narrow = arrays
        self.units, self.width = cgutils.unpack_tuple(builder, self.wide.shape)
        self.count = self.picks.nitems
        number = signature.args[0].dtype
        self._lanes = _VECTOR_BITS // number.bitwidth
        self._number = context.get_value_type(number)
        self._vector = ir.VectorType(self._number, self._lanes)
        self._suffix = f"v{self._lanes}f{number.bitwidth}"
        self._alignment = number.bitwidth // 8

    def blocks(self, count: Value, sizes: Sequence[int]) -> Iterator[list[Value]]:
        """Loop over the indices below `count` in blocks of the first size, and over what is left in the next sizes."""
        builder = self.builder
        first = _INDEX(0)
        for size in sizes:
            end = builder.sub(count, builder.urem(builder.sub(count, first), _INDEX(size)))
            with cgutils.for_range_slice(builder, first, end, _INDEX(size)) as (index, _):
                yield [builder.add(index, _INDEX(offset)) for offset in range(size)]
            first = end

    def vectors(self, together: int) -> Iterator[list[_Columns]]:
        """Loop over the table's columns, so many vectors at a time."""
        builder = self.builder
        lanes = _INDEX(self._lanes)
        for block in self.blocks(builder.udiv(self.width, lanes), sorted({together, 1}, reverse=True)):
            yield [_Columns(builder.mul(index, lanes), None) for index in block]
        left_over = builder.urem(self.width, lanes)
        with builder.if_then(builder.icmp_unsigned("!=", left_over, _INDEX(0))):
            places = ir.VectorType(_LANE, self._lanes)(list(range(self._lanes)))
            mask = builder.icmp_unsigned("<", places, self.broadcast(builder.trunc(left_over, _LANE)))
            yield [_Columns(builder.sub(self.width, left_over), mask)]

    def row(self, matrix: Any, index: Value) -> Value:
        return self.builder.gep(matrix.data, [self.builder.mul(index, self.builder.extract_value(matrix.shape, 1))])

    def entry(self, matrix: Any, row: Value, column: Value) -> Value:
        return self.builder.gep(self.row(matrix, row), [column])

    def picked_row(self, sample: Value) -> Value:
        pick = self.builder.load(self.builder.gep(self.picks.data, [sample]))
        return self.row(self.table, self.builder.zext(pick, _INDEX))

    def load(self, row: Value, columns: _Columns) -> Value:
        place = self._place(row, columns)
        if columns.mask is None:
            return self.builder.load(place, align=self._alignment)
        return self._call("masked.load", self._vector, place, _LANE(self._alignment), columns.mask, self._vector(None))

    def store(self, vector: Value, row: Value, columns: _Columns) -> None:
        place = self._place(row, columns)
        if columns.mask is None:
            self.builder.store(vector, place, align=self._alignment)
        else:
            self._call("masked.store", ir.VoidType(), vector, place, _LANE(self._alignment), columns.mask)

    def broadcast(self, number: Value) -> Value:
        """Return a vector with this number in every lane."""
        first = self.builder.insert_element(ir.VectorType(number.type, self._lanes)(None), number, _LANE(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_LANE, self._lanes)(None))

    def zeros(self, rows: int, columns: int) -> list[Value]:
        """Return the variables of a tile, row after row, with each set to zero."""
        return [cgutils.alloca_once_value(self.builder, self._vector(None)) for _ in range(rows * columns)]

    def add_products(self, sums: Sequence[Value], left: Sequence[Value], right: Sequence[Value]) -> None:
        """Add the product of each left vector with each right one to its variable of the tile."""
        for total, factors in zip(sums, product(left, right), strict=True):
            self.builder.store(self._call("fmuladd", self._vector, *factors, self.builder.load(total)), total)

    def sum_of_lanes(self, vector: Value) -> Value:
        return self._call("vector.reduce.fadd", self._number, self._number(-0.0), vector, fastmath=("reassoc",))

    def _place(self, row: Value, columns: _Columns) -> Value:
        return self.builder.bitcast(self.builder.gep(row, [columns.first]), self._vector.as_pointer())

    def _call(self, name: str, result: Any, *args: Value, fastmath: tuple[str, ...] = ()) -> Value:
        """Call one of LLVM's own functions on vectors."""
        full_name = f"llvm.{name}.{self._suffix}{'.p0' if name.startswith('masked') else ''}"
        kind = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, kind, full_name)
        return self.builder.call(function, args, fastmath=fastmath)
