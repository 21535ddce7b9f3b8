"""How hot loops are compiled: a few decorators, and a vector type in `lanes`."""

from itercast.compiled.jit import bind, inline, inner, kernel, reducing

__all__ = ["bind", "inline", "inner", "kernel", "reducing"]
