"""How hot loops are compiled: a few decorators, and a vector type in `lanes`."""

from itercast.compiled.jit import allocating, allocating_kernel, bind, inline, inner, kernel, reducing

__all__ = ["allocating", "allocating_kernel", "bind", "inline", "inner", "kernel", "reducing"]
