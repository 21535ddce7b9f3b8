"""Derive itercast/predictions/rank_one/expansions.py with SymPy. Run `python tools/derive_expansions.py` to rewrite it.

One sample's share of the saddle function in docs/mathematics.md is ρ²/D, where D = 1 + pg² + qg̃² and
ρ = (k₀ − δ₀)gg̃ + (k₁ − δ₁)hg̃ + (k₂ − δ₂)gh̃ + k₃hh̃ + ζ, with ζ normal of variance σ² + ug² + ũg̃².
"""

import subprocess
import sys
from itertools import combinations_with_replacement
from pathlib import Path

import sympy as sp

g, gt, h, ht, zeta, T = sp.symbols("g gt h ht zeta T")  # T = 1/D
k0, k1, k2, k3, sigma2, u, ut, p, q = sp.symbols("k0 k1 k2 k3 sigma2 u ut p q")
deltas = sp.symbols("delta:3")
M = sp.IndexedBase("M")

RHO = (k0 - deltas[0]) * g * gt + (k1 - deltas[1]) * h * gt + (k2 - deltas[2]) * g * ht + k3 * h * ht + zeta
VARIANCE = sigma2 + u * g**2 + ut * gt**2
UNKNOWNS = (*deltas, u, ut, p, q)


def derivative(f, x):
    """∂f/∂x inside an expectation. By the heat equation, a change in ζ's variance acts as ½∂²/∂ζ²."""
    if x in (p, q):
        return -(T**2) * (g if x == p else gt) ** 2 * f.diff(T)
    return f.diff(x) + VARIANCE.diff(x) * f.diff(zeta, 2) / 2


def expectation(f):
    """E f at δ = 0, in terms of M[a, b, k] = E[g²ᵃ g̃²ᵇ / Dᵏ]."""
    averaged = 0
    for (i, j, n), rest in sp.Poly(f.subs(dict.fromkeys(deltas, 0)), h, ht, zeta).terms():
        if i % 2 == j % 2 == n % 2 == 0:
            averaged += rest * sp.factorial2(i - 1) * sp.factorial2(j - 1) * sp.factorial2(n - 1) * VARIANCE ** (n // 2)
    terms = sp.Poly(averaged, g, gt, T).terms()
    return sp.Add(*(sp.factor(rest) * M[a // 2, b // 2, k] for (a, b, k), rest in terms if a % 2 == b % 2 == 0))


def derive():
    """The upper triangles of the mean Hessian and of the gradient's covariance, by name."""
    gradient = [derivative(RHO**2 * T, x) for x in UNKNOWNS]
    means = [expectation(entry) for entry in gradient]
    entries = {}
    for i, j in combinations_with_replacement(range(len(UNKNOWNS)), 2):
        entries["hessian", i, j] = expectation(derivative(gradient[i], UNKNOWNS[j]))
        entries["covariance", i, j] = expectation(gradient[i] * gradient[j]) - means[i] * means[j]
    return entries


def source():
    entries = dict(sorted(derive().items()))
    moments = sorted(set().union(*(entry.atoms(sp.Indexed) for entry in entries.values())), key=str)
    names = {moment: sp.Symbol("M{}{}{}".format(*moment.indices)) for moment in moments}
    shared, results = sp.cse([entry.subs(names) for entry in entries.values()])
    body = [f"{name} = M[{i}]" for i, name in enumerate(names.values())]
    body += [f"{name} = {value}" for name, value in shared]
    for (matrix, i, j), value in zip(entries, results, strict=True):
        if value != 0:
            body.append(f"{matrix}[{i}, {j}] = {value}")
    arguments = ", ".join(f"{name}: Lanes" for name in (k0, k1, k2, k3, sigma2, u, ut))
    return f'''"""The saddle function's derivatives in terms of the moments, written by tools/derive_expansions.py."""

from itercast.compiled import inner
from itercast.compiled.lanes import Lanes, Rows

ORDERS = {tuple(tuple(map(int, moment.indices)) for moment in moments)}  # fmt: skip # noqa: E501

@inner
def expand({arguments}, M: Rows, hessian: Rows, covariance: Rows) -> None:
    """Fill the upper triangles' non-zero entries, given the moments M(a, b, k) that ORDERS lists."""
    ''' + "\n    ".join(body)


if __name__ == "__main__":
    target = Path(__file__).parents[1] / "itercast" / "predictions" / "rank_one" / "expansions.py"
    target.write_text(source(), encoding="utf-8")
    subprocess.run([sys.executable, "-m", "ruff", "format", target], check=True)
