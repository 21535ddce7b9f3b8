"""A link that a user writes as a formula. Text is parsed as mathematics, and never evaluated as Python."""

import ast
import operator
from functools import cache
from typing import Any

import numba
import sympy

from itercast.compiled.pointers import SIGNATURE

U = sympy.Symbol("u", real=True)
_LONGEST = 500  # characters
_FUNCTIONS = {
    name.lower(): getattr(sympy, name)
    for name in "sin cos tan sinh cosh tanh atan asinh exp log sqrt erf erfc Abs Max Min Piecewise".split()  # noqa: SIM905
} | {"ln": sympy.log, "relu": lambda x: sympy.Max(x, 0), "sigmoid": lambda x: 1 / (1 + sympy.exp(-x))}
_CONSTANTS = {"pi": sympy.pi, "E": sympy.E}
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.Pow: operator.pow, ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip


def expression_of(given: Any) -> Any:
    """In the symbol u."""
    is_text = isinstance(given, str)
    try:
        if is_text:
            if len(given) > _LONGEST:
                raise ValueError(f"it has over {_LONGEST} characters")
            given = _built(ast.parse(given.strip().replace("^", "**"), mode="eval").body)
        elif isinstance(given, sympy.FunctionClass | sympy.Lambda):
            given = given(U)
        if isinstance(given, sympy.Symbol) and is_text and len(given.name) > 1:
            raise ValueError("it is not identity, square, erf, tanh or relu")
        if not isinstance(given, sympy.Expr) or len(given.free_symbols) != 1:
            raise ValueError("it must be identity, square, erf, tanh, relu, or a formula in one symbol")
    except (SyntaxError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"the link {str(given)[:60]!r} cannot be read: {getattr(error, 'msg', error)}") from None
    expression = given.subs(given.free_symbols.pop(), U)
    return expression.rewrite(sympy.Piecewise) if expression.has(sympy.sign, sympy.Heaviside) else expression


def degree_of(expression: Any) -> int | None:
    return int(sympy.degree(expression, U)) if expression.is_polynomial(U) else None


def has_kinks(expression: Any) -> bool:
    return bool(expression.has(sympy.Abs, sympy.Max, sympy.Min, sympy.Piecewise))


@cache
def compiled_link(expression: Any) -> Any:
    """A C function that does what `outputs.add_link` does."""
    slope = expression.diff(U)
    if expression.has(sympy.floor, sympy.ceiling, sympy.I):
        raise ValueError(f"the link {expression} must be real and continuous")
    try:
        both = numba.njit(error_model="numpy")(sympy.lambdify(U, (1.0 * expression, 1.0 * slope), "math", cse=True))

        def add_link(u: Any, f: Any, slopes: Any, count: int) -> None:
            for n in range(count):
                value, slopes[n] = both(u[n])
                f[n] += value

        return numba.cfunc(SIGNATURE, error_model="numpy")(add_link)
    except Exception:  # SymPy's printer and numba each refuse in their own ways
        raise ValueError(f"the link {expression} holds a function that cannot be compiled") from None


def _built(node: ast.AST) -> Any:
    match node:
        case ast.Constant(value=bool() | int() | float() as value):
            return sympy.sympify(value, strict=True)
        case ast.Name(id=name):
            return _CONSTANTS.get(name, sympy.Symbol(name))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_built(operand))
        case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]):
            return _combined(op, _built(left), _built(right))
        case ast.Tuple(elts=parts):
            return tuple(map(_built, parts))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name.lower() in _FUNCTIONS:
            return _FUNCTIONS[name.lower()](*map(_built, arguments))
    raise ValueError(f"{ast.unparse(node)[:40]} is not arithmetic, or one of {', '.join(_FUNCTIONS)}")


def _combined(op: ast.AST, left: Any, right: Any) -> Any:
    """SymPy computes whole powers exactly, so a tower of them would never end."""
    if type(op) not in _OPERATORS or not (isinstance(left, sympy.Expr) and isinstance(right, sympy.Expr)):
        raise ValueError("it holds an operation that is not arithmetic")
    if isinstance(op, ast.Pow) and right.is_number and abs(right) > 16:
        raise ValueError("a power must be at most 16")
    result = _OPERATORS[type(op)](left, right)
    if any(max(abs(number.p), number.q) > 1e100 for number in result.atoms(sympy.Rational)):
        raise ValueError("it holds a number with over 100 digits")
    return result
