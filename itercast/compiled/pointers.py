"""Call compiled code by its address, so that a cached kernel can use a function that is compiled later."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_DOUBLES = types.CPointer(types.float64)
SIGNATURE = types.void(_DOUBLES, _DOUBLES, _DOUBLES, types.intp)


@intrinsic  # type: ignore[untyped-decorator]
def call_address(typing: Any, address: Any, a: Any, b: Any, c: Any) -> Any:
    """Call a `cfunc` of SIGNATURE with three contiguous vectors, and the length of the first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(signature.args[1:], args[1:], strict=True)
        vectors = [context.make_array(kind)(context, builder, value) for kind, value in pairs]
        values = [*(vector.data for vector in vectors), builder.extract_value(vectors[0].shape, 0)]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)
        return context.get_dummy_value()

    return types.void(address, a, b, c), emit
