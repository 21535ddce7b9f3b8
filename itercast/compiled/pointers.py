"""Call compiled code by its address, so that a cached kernel can use a function that is compiled later."""

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from itercast.compiled.lanes import Context, Definition

_DOUBLES = types.CPointer(types.float64)
SIGNATURE = types.void(_DOUBLES, _DOUBLES, _DOUBLES, types.intp)


@intrinsic  # type: ignore[untyped-decorator]
def call_address(typing: Context, address: types.Type, arguments: types.Type) -> Definition:
    """Call a `cfunc` of SIGNATURE. The arguments are a tuple of the addresses of three vectors and their length."""

    def emit(context: Context, builder: ir.IRBuilder, signature: object, args: list[ir.Value]) -> None:
        *vectors, count = (builder.extract_value(args[1], place) for place in range(4))
        values = [*(builder.inttoptr(vector, ir.DoubleType().as_pointer()) for vector in vectors), count]
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], function_type.as_pointer()), values)

    return types.void(address, arguments), emit
