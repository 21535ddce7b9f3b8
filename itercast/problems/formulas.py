"""A link that a user gives as a formula, in text or as a SymPy expression.

The text is parsed as mathematics. Forward-mode differentiation then turns it into a short program for the link and its
derivative, which is assembled from this module's own templates and from floating-point numbers. Nothing is simplified
or expanded, so the work grows only with the length of the text. A SymPy expression is first printed as text, so any
link that is accepted can also be saved and read back.
"""

import ast
import math
from collections.abc import Callable
from functools import cache, reduce
from typing import NamedTuple, Protocol

import numba
import numpy as np

from itercast.compiled import inline
from itercast.compiled.pointers import SIGNATURE
from itercast.support.checks import Array

_MOST_CHARACTERS = 1000
_NEAR_ZERO = 2.0**-20  # A gap in the link at 0 is filled in from its values at about this distance.

# These give each function of x, and its derivative in terms of x and of the function's value y.
_SMOOTH_FUNCTIONS = {
    "sin": ("np.sin({x})", "np.cos({x})"),
    "cos": ("np.cos({x})", "-np.sin({x})"),
    "tan": ("np.tan({x})", "1 + {y} ** 2"),
    "sec": ("1 / np.cos({x})", "{y} * np.tan({x})"),
    "sinh": ("np.sinh({x})", "np.cosh({x})"),
    "cosh": ("np.cosh({x})", "np.sinh({x})"),
    "tanh": ("np.tanh({x})", "1 - {y} ** 2"),
    "sech": ("1 / np.cosh({x})", "-{y} * np.tanh({x})"),
    "asin": ("np.arcsin({x})", "1 / np.sqrt(1 - {x} ** 2)"),
    "acos": ("np.arccos({x})", "-1 / np.sqrt(1 - {x} ** 2)"),
    "atan": ("np.arctan({x})", "1 / (1 + {x} ** 2)"),
    "asinh": ("np.arcsinh({x})", "1 / np.sqrt({x} ** 2 + 1)"),
    "acosh": ("np.arccosh({x})", "1 / np.sqrt({x} ** 2 - 1)"),
    "atanh": ("np.arctanh({x})", "1 / (1 - {x} ** 2)"),
    "exp": ("np.exp({x})", "{y}"),
    "log": ("np.log({x})", "1 / {x}"),
    "ln": ("np.log({x})", "1 / {x}"),
    "sqrt": ("np.sqrt({x})", "0.5 / {y}"),
    "erf": ("np.float64(math.erf({x}))", "2 / math.sqrt(math.pi) * np.exp(-{x} ** 2)"),
    "erfc": ("np.float64(math.erfc({x}))", "-2 / math.sqrt(math.pi) * np.exp(-{x} ** 2)"),
    "sigmoid": ("1 / (1 + np.exp(-{x}))", "{y} * (1 - {y})"),
    "sinc": ("np.sinc({x} / math.pi)", "(np.cos({x}) - {y}) / {x}"),
}
_KINKED_FUNCTIONS = {
    "abs": ("abs({x})", "np.sign({x})"),
    "relu": ("np.maximum({x}, 0.0)", "np.float64({x} > 0)"),
    "sign": ("np.sign({x})", "0.0"),
    "heaviside": ("(1 + np.sign({x})) / 2", "0.0"),
}
_FUNCTIONS = _SMOOTH_FUNCTIONS | _KINKED_FUNCTIONS
_CONSTANTS = {"pi": math.pi, "E": math.e}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}


class CFunction(Protocol):
    """What `numba.cfunc` returns."""

    address: int


class Formula(NamedTuple):
    """A link that has been parsed and compiled."""

    degree: int | None  # This is its degree as a polynomial, or None if it is not one.
    has_kinks: bool
    compiled: CFunction  # This C function does what `outputs.add_link` does.


def text_of(given: object) -> str:
    """Return a formula as the text under which it is shown and stored."""
    if isinstance(given, str):
        return " ".join(given.replace("^", "**").split())
    import sympy  # This is slow to import.

    u = sympy.Symbol("u", real=True)
    expression = given(u) if isinstance(given, sympy.FunctionClass | sympy.Lambda) else given
    if not isinstance(expression, sympy.Expr) or len(expression.free_symbols) != 1:
        raise ValueError(
            f"the link {str(given)[:60]!r} must be identity, square, erf, tanh, relu, or a formula in one symbol"
        )
    return str(expression.xreplace(dict.fromkeys(expression.free_symbols, u)))


@cache
def formula_from(text: str) -> Formula:
    """Parse and compile a formula in one symbol, or raise ValueError with the reason why it cannot be a link."""
    program = _Program()
    try:
        if len(text) > _MOST_CHARACTERS:
            raise ValueError(f"it has over {_MOST_CHARACTERS:,} characters")
        if len(text) > 1 and text.isidentifier():
            raise ValueError("it is not identity, square, erf, tanh or relu")
        result = program.term(ast.parse(text, mode="eval").body)
        if len(program.symbols) != 1:
            raise ValueError("it must be identity, square, erf, tanh, relu, or a formula in one symbol")
        evaluate = program.function(result)
        at_zero = _at_zero(evaluate)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError(f"the link {text[:60]!r} cannot be used: {getattr(error, 'msg', error)}") from None
    return Formula(result.degree, program.has_kinks, _compiled(evaluate, at_zero))


def _at_zero(evaluate: Callable[[float], tuple[float, float]]) -> tuple[float, float]:
    """Return the link's value and slope at 0, where runs often start. If it has none there, take the left limits."""
    with np.errstate(all="ignore"):
        value, slope = evaluate(np.float64(0))
        near_value, near_slope = evaluate(np.float64(-_NEAR_ZERO))
        _, further_slope = evaluate(np.float64(-2 * _NEAR_ZERO))
    if math.isfinite(value) and math.isfinite(slope):
        return float(value), float(slope)
    if not abs(near_slope - further_slope) < 1e-4 * (1 + abs(near_slope)):
        raise ValueError("it has no value or no finite slope at 0")
    return float(near_value + _NEAR_ZERO * near_slope), float(2 * near_slope - further_slope)


def _compiled(evaluate: Callable[[float], tuple[float, float]], at_zero: tuple[float, float]) -> CFunction:
    """Compile a C function that applies the link to a vector."""
    compiled_evaluate = numba.njit(error_model="numpy", no_cpython_wrapper=True)(evaluate)

    def add_link(u: Array, f: Array, slopes: Array, count: int) -> None:
        for n in range(count):
            value, slopes[n] = compiled_evaluate(u[n]) if u[n] else at_zero
            f[n] += value

    compiled: CFunction = numba.cfunc(SIGNATURE, error_model="numpy")(add_link)
    return compiled


@inline
def _select(condition: float, if_true: float, if_false: float) -> float:
    """Choose between two numbers. The one that is not chosen may be NaN."""
    return if_true if condition else if_false


class _Term(NamedTuple):
    """A part of a formula, as the names under which the program holds its value and its derivative."""

    value: str
    slope: str
    degree: int | None  # This is 0 for a constant, and None if the part is not a polynomial.


class _Program:
    """Straight-line code for a formula and its derivative, with two assignments for each operation.

    A condition is a number that is 1 where it holds and 0 elsewhere.
    """

    def __init__(self) -> None:
        self.symbols: set[str] = set()
        self.has_kinks = False
        self._lines: list[str] = []
        self._globals: dict[str, object] = {"np": np, "math": math, "select": _select, "nan": math.nan}

    def function(self, result: _Term) -> Callable[[float], tuple[float, float]]:
        """Return the program as a Python function of u, which gives the value and the derivative of `result`."""
        body = "\n    ".join([*self._lines, f"return {result.value}, {result.slope}"])
        exec(f"def evaluate(u):\n    {body}", self._globals)
        return self._globals["evaluate"]  # type: ignore[return-value]

    def term(self, node: ast.expr) -> _Term:
        """Add the code for this part of the syntax tree, or raise ValueError if it is not mathematics."""
        match node:
            case ast.Constant(value=bool() | int() | float() as number):
                return self._constant(number)
            case ast.Name(id=name) if name in _CONSTANTS:
                return self._constant(_CONSTANTS[name])
            case ast.Name(id=name):
                self.symbols.add(name)
                return _Term("u", "1.0", 1)
            case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=operand):
                return self._arithmetic(ast.Mult(), self._constant(-1 if isinstance(sign, ast.USub) else 1), operand)
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                return self._arithmetic(ast.Sub(), self._constant(1), operand)
            case ast.BinOp(left=left, op=operator, right=right):
                return self._arithmetic(operator, self.term(left), right)
            case ast.Compare(left=left, ops=[operator], comparators=[right]) if type(operator) in _COMPARISONS:
                return self._comparison(self.term(left), _COMPARISONS[type(operator)], self.term(right))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(name.lower(), arguments)
        raise ValueError(f"{ast.unparse(node)[:40]} is not arithmetic")

    def _call(self, name: str, arguments: list[ast.expr]) -> _Term:
        """Add the code for a call of a function."""
        match name, arguments:
            case _, [argument] if name in _FUNCTIONS:
                return self._elementary(name, self.term(argument))
            case "log", [argument, base]:
                logarithm_of_base = ast.Call(ast.Name("log"), [base], [])
                return self._arithmetic(ast.Div(), self._call("log", [argument]), logarithm_of_base)
            case "max" | "min", [_, *_]:
                return reduce(lambda a, b: self._extreme(name, a, b), map(self.term, arguments))
            case "eq" | "ne", [left, right]:
                return self._comparison(self.term(left), "==" if name == "eq" else "!=", self.term(right))
            case "piecewise", [ast.Tuple(elts=[value, condition]), *rest]:
                otherwise = self._call(name, rest) if rest else _Term("nan", "nan", None)
                return self._choice(self.term(condition), self.term(value), otherwise)
        known = ", ".join([*_FUNCTIONS, "max", "min", "piecewise"])
        raise ValueError(f"it calls {name[:20]} with {len(arguments)} argument(s), and the functions are {known}")

    def _arithmetic(self, operator: ast.operator, left: _Term, right_node: ast.expr) -> _Term:
        """Add the code for a binary operator. On conditions, & and | mean "and" and "or"."""
        right = self.term(right_node)
        (a, da, left_degree), (b, db, right_degree) = left, right
        degrees = None if left_degree is None or right_degree is None else (left_degree, right_degree)
        match operator:
            case ast.Add():
                return self._assign(f"{a} + {b}", f"{da} + {db}", degrees and max(degrees))
            case ast.Sub():
                return self._assign(f"{a} - {b}", f"{da} - {db}", degrees and max(degrees))
            case ast.Mult() | ast.BitAnd():
                return self._assign(f"{a} * {b}", f"{da} * {b} + {a} * {db}", degrees and sum(degrees))
            case ast.Div():
                degree = left_degree if right_degree == 0 else None
                return self._assign(f"{a} / {b}", f"({da} - {{y}} * {db}) / {b}", degree)
            case ast.Pow():
                return self._power(left, right)
            case ast.BitOr():
                return self._extreme("max", left, right)
        raise ValueError("it holds an operation that is not arithmetic")

    def _power(self, base: _Term, exponent: _Term) -> _Term:
        """Add the code for a power. A whole exponent keeps a polynomial a polynomial."""
        (a, da, base_degree), (b, db, _) = base, exponent
        if exponent.degree != 0:
            return self._assign(f"{a} ** {b}", f"{{y}} * ({db} * np.log({a}) + {b} * {da} / {a})", None)
        power = float(self._globals[b])  # type: ignore[arg-type]
        if power.is_integer() and 0 < power < 1000:
            degree = base_degree and base_degree * int(power)
            return self._assign(f"{a} ** {int(power)}", f"{b} * {a} ** {int(power) - 1} * {da}", degree)
        slope = f"select({da}, {b} * {a} ** ({b} - 1) * {da}, 0.0)"
        return self._assign(f"{a} ** {b}", slope, 0 if base_degree == 0 else None)

    def _elementary(self, name: str, argument: _Term) -> _Term:
        """Add the code for a function of one argument, by the chain rule."""
        self.has_kinks |= name in _KINKED_FUNCTIONS
        value, derivative = (template.format(x=argument.value, y="{y}") for template in _FUNCTIONS[name])
        slope = f"select({argument.slope}, ({derivative}) * {argument.slope}, 0.0)"
        return self._assign(value, slope, 0 if argument.degree == 0 else None)

    def _extreme(self, name: str, a: _Term, b: _Term) -> _Term:
        """Add the code for the larger or the smaller of two terms. At a tie, its slope is the mean of theirs."""
        sign = "+" if name == "max" else "-"
        slope = f"({a.slope} + {b.slope} {sign} np.sign({a.value} - {b.value}) * ({a.slope} - {b.slope})) / 2"
        self.has_kinks = True
        return self._assign(f"np.{name}imum({a.value}, {b.value})", slope, 0 if a.degree == b.degree == 0 else None)

    def _comparison(self, left: _Term, operator: str, right: _Term) -> _Term:
        """Add the code for a condition."""
        self.has_kinks = True
        return self._assign(f"np.float64({left.value} {operator} {right.value})", "0.0", None)

    def _choice(self, condition: _Term, if_true: _Term, if_false: _Term) -> _Term:
        """Add the code that chooses one of two terms."""
        value = f"select({condition.value}, {if_true.value}, {if_false.value})"
        return self._assign(value, f"select({condition.value}, {if_true.slope}, {if_false.slope})", None)

    def _assign(self, value: str, slope: str, degree: int | None) -> _Term:
        """Add the lines for one operation, where {y} in `slope` stands for its value. A constant is worked out now."""
        if degree == 0:
            with np.errstate(all="ignore"):
                return self._constant(eval(value, self._globals))
        name = f"v{len(self._lines)}"
        self._lines += [f"{name} = np.float64({value})", f"d{name} = np.float64({slope.format(y=name)})"]
        return _Term(name, f"d{name}", degree)

    def _constant(self, number: float) -> _Term:
        """Give a number a name in the program."""
        if not abs(number) < 1e300:
            raise ValueError("it holds a number that is too large, or is not real")
        name = f"c{len(self._globals)}"
        self._globals[name] = np.float64(number)
        return _Term(name, "0.0", 0)
