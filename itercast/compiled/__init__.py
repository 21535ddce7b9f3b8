"""The decorators that compile hot loops with numba, and the small routines that those loops share."""

from itercast.compiled.jit import allocating, allocating_kernel, bind, expanded, inline, inner, kernel, reducing

__all__ = ["allocating", "allocating_kernel", "bind", "expanded", "inline", "inner", "kernel", "reducing"]
