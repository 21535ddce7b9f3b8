"""SymPy proves the identities that the kernels rest on. Where it can, it runs the kernels' own Python on symbols."""

import numpy as np
import pytest
import sympy as sp

from itercast.predictions.rank_one import expansions, prox_linear
from itercast.predictions.rank_one.moments import Moments, linearised
from itercast.problems.starts import sq_error
from tools import derive_expansions as derived
from tools.derive_expansions import M, T, expectation, g, gt, h, ht


def test_the_two_forms_of_the_update_agree():
    X, Z, y = (sp.Matrix(2, n, sp.symbols(f"{name}:{2 * n}")) for name, n in (("x", 2), ("z", 2), ("y", 1)))
    mu, nu, v = (sp.Matrix(sp.symbols(f"{name}:2")) for name in ("mu", "nu", "v"))
    ridge, theta, G, Gt = sp.Symbol("ridge"), mu.col_join(nu), X * mu, Z * nu
    A, GGt = (sp.diag(*Gt) * X).row_join(sp.diag(*G) * Z), G.multiply_elementwise(Gt)
    # θ + Aᵀv misses the published equations by Aᵀ times what v misses the m×m ones by.
    published = (A.T * A + ridge * sp.eye(4)) * (theta + A.T * v) - A.T * (y + GGt) - ridge * theta
    small = (A * A.T + ridge * sp.eye(2)) * v - (y - GGt)
    assert (published - A.T * small).expand().is_zero_matrix


def test_the_error_formula():
    mu, nu, truth = sp.Matrix(sp.symbols("mu:3")), sp.Matrix(sp.symbols("nu:3")), sp.Matrix([1, 0, 0])
    frobenius = sum(entry**2 for entry in mu * nu.T - truth * truth.T)
    assert (
        sp.expand(
            frobenius - sq_error(mu[0], sp.sqrt(mu[1] ** 2 + mu[2] ** 2), nu[0], sp.sqrt(nu[1] ** 2 + nu[2] ** 2))
        )
        == 0
    )


@pytest.mark.parametrize("n", range(5))
def test_the_moment_integral(n):
    t, D, p, x = sp.symbols("t D p x", positive=True)
    assert sp.simplify(sp.integrate(t**n * sp.exp(-t * D), (t, 0, sp.oo)) / sp.factorial(n) - D ** -(n + 1)) == 0
    gaussian = 2 * sp.integrate(x ** (2 * n) * sp.exp(-D * x**2 / 2), (x, 0, sp.oo)) / sp.sqrt(2 * sp.pi)
    assert (
        sp.simplify(gaussian.subs(D, 1 + 2 * p * t) - sp.factorial2(2 * n - 1) * (1 + 2 * p * t) ** (-n - sp.S.Half))
        == 0
    )


def test_steps_2_and_4_solve_the_estimating_equations(monkeypatch):
    lam, m, d, dt, sigma, p, q, L, Lt, c, s, ct, st = sp.symbols("lam m d dt sigma p q L Lt c s ct st", positive=True)
    moments = Moments(p, q, *(M[tuple(map(int, name[1:]))] for name in Moments._fields[2:]))
    e = c * ct - L * Lt
    monkeypatch.setattr(prox_linear, "resolvents", lambda *_: moments)
    monkeypatch.setattr(prox_linear, "residual", lambda _: (e, s * ct, c * st, s * st))
    monkeypatch.setattr(prox_linear, "linearised", lambda a, b, moments, x, y: (x, y))
    sizes = prox_linear.Sizes(d, dt, m, sigma)
    move, _ = prox_linear.solve((L, 0, Lt, 0), lam, sizes, None)

    G, Gt, along = L * g, Lt * gt, move.along / (L**2 + Lt**2)
    delta, a = (Lt * along, L * along, move.towards / Lt, move.towards_tilde / L), (Gt * g, G * gt, Gt * h, G * ht)
    unknown = sp.symbols("x:4")
    rho = (c * g + s * h) * (ct * gt + st * ht) - G * Gt - sum(x * y for x, y in zip(a, unknown, strict=True))
    solved = dict(zip(unknown, delta, strict=True))
    for feature, x in zip(a, unknown, strict=True):  # step 2
        assert sp.cancel((expectation(feature * rho * T) - lam * x).subs(solved)) == 0
    for weight, source in ((p * g**2, move.u), (q * gt**2, move.u_tilde)):  # step 4's right-hand side
        assert sp.cancel(expectation(weight * (rho**2 + sigma**2) * T**2).subs(solved) - source) == 0


def test_step_4_has_the_matrix_of_newtons_step():
    moments = Moments(*sp.symbols(Moments._fields))
    a, b, x, y = sp.symbols("a b x y")
    p, q, (u, ut) = moments.p, moments.q, linearised(a, b, moments, x, y)
    # D = 1 + pg² + qg̃² gives M101 = M102 + pM202 + qM112, and the same with the sides exchanged.
    M101, M011 = moments.M102 + p * moments.M202 + q * moments.M112, moments.M012 + q * moments.M022 + p * moments.M112
    assert sp.cancel((a + M101) * u - p * (moments.M202 * u + moments.M112 * ut) - x) == 0
    assert sp.cancel((b + M011) * ut - q * (moments.M112 * u + moments.M022 * ut) - y) == 0


def test_the_stored_expansions_are_what_sympy_derives():
    rng = np.random.default_rng(0)
    parameters = dict(zip(sp.symbols("k0 k1 k2 k3 sigma2 u ut"), rng.random(7), strict=True))
    moments, stored = rng.random(len(expansions.ORDERS)), {"hessian": np.zeros((7, 7)), "covariance": np.zeros((7, 7))}
    expansions.expand(*parameters.values(), moments, *stored.values())
    values = parameters | {M[order]: value for order, value in zip(expansions.ORDERS, moments, strict=True)}
    for (name, i, j), entry in derived.derive().items():
        assert stored[name][i, j] == pytest.approx(float(entry.xreplace(values)), rel=1e-10)
