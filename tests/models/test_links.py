import numpy as np
import pytest
import sympy

from itercast import IndexModel
from itercast.problems.links import Link

X = sympy.Symbol("x", real=True)
GRID = np.linspace(-3, 3, 50)


def test_every_function_has_sympys_value_and_derivative():
    text = (
        "sin(x)*cos(x) + tan(x/9) - sec(x/9) + sinh(x/4)/cosh(x) + tanh(x)^3 + sech(x) + asin(x/13) - acos(x/13)"
        " + atan(x) + asinh(x) + acosh(2 + x^2) + atanh(x/13) + exp(-x^2) + log(2 + x^2, 3) + sqrt(1 + x^2) + erf(x)"
        " - erfc(2*x) + 2^(x/9) + Abs(x)^1.5 + Max(x, x/5, -1) - Min(x, 1) + x*sign(x) + x*Heaviside(x) + pi/E"
    )
    expression = sympy.sympify(text, locals={"x": X})
    slope = expression.diff(X).replace(sympy.DiracDelta, lambda _: 0)
    expected = [[float(each.subs(X, u)) for u in GRID[::7]] for each in (expression, slope)]
    np.testing.assert_allclose(Link(text).apply(GRID[::7]), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("link", "at_zero"), [("piecewise((u, u > 0), (0.1*u, u < 0))", (0, 0.1)), ("u + sin(u)/u", (1, 1))]
)
def test_a_gap_at_zero_is_filled_from_the_left(link, at_zero):
    assert np.ravel(Link(link).apply(np.zeros(1))) == pytest.approx(at_zero, abs=1e-8)


def test_a_sympy_link_is_stored_as_text_that_reads_back():
    inside = sympy.And(X > -1, X < 1)
    theta = sympy.Symbol(r"\theta")
    expression = sympy.Piecewise((X, inside), (sympy.sign(X), sympy.Or(X <= -1, X >= 1))).subs(X, theta)
    problem = IndexModel(20, expression)
    stored = {name: value for name, value in problem.settings().items() if name != "name"}
    assert IndexModel.from_settings(stored) == problem
    np.testing.assert_array_equal(problem.link.apply(GRID)[0], GRID.clip(-1, 1))


@pytest.mark.parametrize(
    ("link", "reason"),
    [
        ("exp(10^9*log(3))*u", "too large"),
        ("9^9^9^9*u", "too large"),
        ("1e999*u", "too large"),
        ("sqrt(-1)*u", "not real"),
        ("((((u + 1)^16)^16)^16)^16", "the link"),
        ("u" + " + u" * 500, "characters"),
        ("u*log(abs(u))", "no finite slope"),
        ("sqrt(abs(u))", "finite slope"),
        ("sin(u)^2 + cos(u)^2", "constant"),
        ("sign(u)", "continuous"),
        (sympy.gamma(X), "the functions are"),
        (np.tanh, "a formula in one symbol"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_link_that_cannot_be_used_is_refused_by_its_reason(link, reason):
    with pytest.raises(ValueError, match=reason):
        Link(link)


def test_an_error_function_is_recognised_however_it_is_written():
    assert Link("2 - 2*erfc(u/sqrt(2))").as_erf == pytest.approx((2, 0.5**0.5))
    assert Link("tanh").as_erf is None
