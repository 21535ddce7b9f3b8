"""Functions that kernels call, compiled only as far as LLVM's intermediate form.

Numba's `register_jitable` optimises and assembles each function along with all that it calls, and does so again for
each of its callers' settings. Here that work is done once, in the kernel, which takes 40% off a first use.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Flags, compile_extra
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


def register(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Let compiled code call `function`, with positional arguments."""
    flags = cpu_target.options.parse_as_flags(Flags(), options | {"nopython": True, "no_cpython_wrapper": True})
    flags.no_compile = True

    @cache
    def compiled(args: tuple[Any, ...]) -> Any:
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Unassembled(target.codegen(), function.__name__)
        return compile_extra(typing, target, function, args, None, flags, {}, library)

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            return None if keywords else compiled(tuple(map(types.unliteral, args))).signature

    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, args)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(call)


class _Unassembled(JITCodeLibrary):  # type: ignore[misc]
    """It can be linked into a kernel, and never runs by itself."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
