"""Claims about the online eigenvector learners. Regret is on the expected gains ⟨A, P⟩."""

from collections.abc import Callable
from functools import partial
from itertools import islice, product

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from itercast.algorithms.eigen.learner import Learner, Perturbed
from itercast.algorithms.eigen.learners import FTCL, FTPL, MMWU, FollowTheLeader, Oja, Sketch
from itercast.predictions.regret import mmwu_bound, mmwu_on_alternating, oja_overlap
from itercast.results import Panel, Series
from itercast.simulate.games import play_game
from itercast.simulate.shortcuts import alternating_regret, oja_overlaps
from itercast.simulate.streams import Adaptive, Alternating, Projectors, Spiked, Stream
from itercast.support.checks import Array
from itercast.validate.claiming import claim
from itercast.validate.evidence import Evidence, Finding
from itercast.validate.figures import points, power_law, range_panel
from itercast.validate.lab import Lab
from itercast.validate.learners import UNTESTED
from itercast.validate.statistics import Estimates, exponents_of, mean_of

FAMILY = "Learning an eigenvector online"
RANDOMISED: dict[str, Callable[..., MMWU | Perturbed]] = {"MMWU": MMWU, "FTCL": FTCL, "sketch": Sketch, "FTPL": FTPL}


def _results_of(lab: Lab, name: str, n: int, trial: Callable[[np.random.Generator], ArrayLike]) -> Array:
    """Return n independent results of a trial."""
    return lab.samples(name, n, lambda count, rng: np.array([trial(rng) for _ in range(count)]))


def _regrets(lab: Lab, n: int, label: str, make: Callable[..., Learner], stream: Stream, T: int) -> Array:
    """Return the final regrets of n games that the real learner plays."""

    def trial(rng: np.random.Generator) -> float:
        return float(play_game(make(stream.d, T, rng=rng), stream, T, rng=rng, checks=1)["regret"].values[-1])

    return _results_of(lab, f"{label}, {stream}, {T}", n, trial)


def _exact(values: Array) -> Estimates:
    """Return numbers that have no sampling error as estimates."""
    return Estimates(values, np.zeros(len(values)), np.full(len(values), np.inf))


def _real_oja(d: int, start: float, theta: float, tau: float, steps: list[int], rng: np.random.Generator) -> Array:
    """Return the squared overlap ⟨w, v⟩² of the real Oja's rule after these rounds of the spiked stream."""
    learner = Oja(d, eta=tau / d, start=np.sqrt([start, 1 - start] + [0] * (d - 2)))
    overlaps = []
    for t, reward in enumerate(islice(Spiked(d, theta, unit_rows=False).rewards(rng, np.zeros(d)), steps[-1]), 1):
        learner.update(reward)
        if t in steps:
            overlaps.append(learner.play()[0] ** 2)
    return np.array(overlaps)


def _quick_regret(lab: Lab, n: int, name: str, d: int, T: int) -> Estimates:
    """Estimate the regret on the alternating stream by the quick simulation that its symmetry allows. T is odd."""
    return mean_of(lab.samples(f"{name}, {d}, {T}", n, partial(alternating_regret, RANDOMISED[name](d, T))))


def _regret_exponents(
    lab: Lab,
    n: int,
    cases: list[tuple[int, int]],
    x: list[int],
    limits: Callable[[str], tuple[float, float]],
    xlabel: str,
) -> Evidence:
    """Return the evidence on each learner's exponent of regret in x, over games of these (d, T)."""
    findings = []
    series = []
    for group, name in enumerate(RANDOMISED):
        regret = Estimates.stack([_quick_regret(lab, n, name, d, T) for d, T in cases])
        slope, fitted = exponents_of(regret, x)
        findings.append(Finding(f"{name}'s exponent of {xlabel}", ["the alternating stream"], slope, *limits(name)))
        series += power_law(x, regret, slope, fitted, name, group)
    found = ", ".join(f"{finding.span('.3f')} for {name}" for name, finding in zip(RANDOMISED, findings, strict=True))
    return Evidence(
        findings,
        f"The exponent of {xlabel} is {found}.",
        lambda: [Panel("the alternating stream", xlabel, "regret", series, "xy")],
    )


@claim("Following the leader has linear regret", trials=4, family=FAMILY)
def leader_regret(lab: Lab, n: int) -> Evidence:
    """On the alternating stream, following the leader has regret T/2, to within 2%."""
    horizons = np.array([100, 300, 1000])
    regret = Estimates.stack(
        [mean_of(_regrets(lab, n, "leader", FollowTheLeader, Alternating(16), T)) for T in horizons]
    )
    finding = Finding("regret over T", [f"T = {T}" for T in horizons], regret / horizons, 0.49, 0.51)
    summary = f"Its regret is {finding.span('.3f')} times T, for T from 100 to 1,000."
    return Evidence(
        [finding], summary, lambda: [range_panel("follow the leader, d = 16", "T", "regret / T", horizons, finding)]
    )


@claim("Multiplicative weights (MMWU) never exceeds its regret bound", trials=8, family=FAMILY)
def mmwu_regret(lab: Lab, n: int) -> Evidence:
    """MMWU's regret at its default is at most ln d/η★ + η★T/8 = √(T ln d / 2), the theorem's bound for η★, on every
    path drawn from four streams whose rewards have size 1."""
    streams = [each for d in (4, 16) for each in (Alternating(d), Projectors(d), Adaptive(d), Spiked(d))]
    T = 300
    ratios = np.ravel([_regrets(lab, n, "MMWU", RANDOMISED["MMWU"], x, T) / mmwu_bound(x.d, T) for x in streams])
    paths = _exact(ratios)
    finding = Finding(
        "regret over the bound", np.repeat([str(each) for each in streams], n).tolist(), paths, -np.inf, 1
    )
    sizes = np.repeat([each.d for each in streams], n)
    labels = np.repeat([each.name for each in streams], n).tolist()
    summary = f"It holds as an upper bound on all {len(ratios)} paths. The worst comes to {ratios.max():.2f} of it."
    return Evidence(
        [finding], summary, lambda: [range_panel(f"T = {T}", "d", "regret / bound", sizes, finding, labels)]
    )


@claim("The regret of multiplicative weights (MMWU) on a hard stream is predicted exactly", trials=64, family=FAMILY)
def mmwu_alternating(lab: Lab, n: int) -> Evidence:
    """On the alternating stream, MMWU's regret is ln(d/2)/η★ + η★T/8, to within 2%, for T ≥ 2¹². The learner itself
    plays the shortest games, and a shortcut by symmetry the longer ones."""
    cases = list(product((8, 64, 512), [4**k + 1 for k in range(6, 10)]))
    regret = Estimates.stack([_quick_regret(lab, n, "MMWU", d, T) for d, T in cases])
    expected = [mmwu_on_alternating(d, T) for d, T in cases]
    finding = Finding(
        "regret over the prediction", [f"d = {d}, T = {T:,}" for d, T in cases], regret / expected, 0.98, 1.02
    )
    games = [Alternating(8), Alternating(16)]
    T = 4**6 + 1
    played = np.ravel([_regrets(lab, 1, "MMWU", MMWU, each, T) / mmwu_on_alternating(each.d, T) for each in games])
    real = Finding("the learner's regret over the prediction", [*map(str, games)], _exact(played), 0.98, 1.02)
    panel = range_panel(
        "MMWU", "T", "regret / prediction", [T for _, T in cases], finding, [f"d = {d}" for d, _ in cases]
    )
    summary = f"Its regret is {real.span('.3f')} times the prediction, and {finding.span('.3f')} by the shortcut."
    return Evidence([finding, real], summary, lambda: [panel])


@claim("The randomised learners' regret grows as the square root of the rounds", trials=64, family=FAMILY)
def regret_in_t(lab: Lab, n: int) -> Evidence:
    """At d = 16, with each learner retuned for each T from 2¹⁰ to 2¹⁸, regret on the alternating stream has an
    exponent of T within 0.1 of ½. The games are played by a shortcut through each learner's own weights."""
    horizons = [4**k + 1 for k in range(5, 10)]
    return _regret_exponents(lab, n, [(16, T) for T in horizons], horizons, lambda _: (0.4, 0.6), "T")


@claim(
    "The perturbed leader's (FTPL) regret grows faster with dimension than the other learners'",
    trials=64,
    family=FAMILY,
)
def regret_in_d(lab: Lab, n: int) -> Evidence:
    """At T = 2¹⁶ and d from 8 to 2,048, FTPL's regret has an exponent of d within 0.1 of ½. The others' lie between
    0.05 and 0.25, as that of √(ln d) does over this range. The games are those of `regret-in-t`."""
    sizes = [8 * 4**k for k in range(5)]
    return _regret_exponents(
        lab, n, [(d, 2**16 + 1) for d in sizes], sizes, lambda name: (0.4, 0.6) if name == "FTPL" else (0.05, 0.25), "d"
    )


@claim("The compressed leader (FTCL) has as little regret as MMWU", trials=16, family=FAMILY)
def ftcl_regret(lab: Lab, n: int) -> Evidence:
    """As an upper bound, FTCL's mean regret is at most 1.25√(T ln d / 2) on four streams. The 1.25 is fitted to runs.
    A shortcut by symmetry plays the alternating stream."""
    long = list(product((8, 128, 2048), (2**10 + 1, 2**16 + 1)))
    streams = [Projectors(16), Adaptive(16), Spiked(16)]
    T = 200
    regrets = [_quick_regret(lab, 8 * n, "FTCL", *cell) for cell in long]
    regrets += [mean_of(_regrets(lab, n, "FTCL", RANDOMISED["FTCL"], each, T)) for each in streams]
    cases = long + [(each.d, T) for each in streams]
    labels = ["alternating"] * len(long) + [each.name for each in streams]
    places = [f"the {label} stream with d = {d}, T = {T:,}" for label, (d, T) in zip(labels, cases, strict=True)]
    ratios = Estimates.stack(regrets) / [mmwu_bound(d, T) for d, T in cases]
    finding = Finding("regret over √(T ln d / 2)", places, ratios, -np.inf, 1.25)
    summary = (
        f"It holds as an upper bound: over four streams, its mean regret is at most {ratios.value.max():.2f} times "
        "√(T ln d / 2)."
    )
    return Evidence(
        [finding], summary, lambda: [range_panel("FTCL", "d", finding.measure, [d for d, _ in cases], finding, labels)]
    )


@claim("A round of the compressed leader (FTCL) needs only a few matrix products", trials=6, family=FAMILY)
def ftcl_cost(lab: Lab, n: int) -> Evidence:
    """When the eigenvalues of S are uniform on [0, T/2], the number of block products in a round of FTCL has an
    exponent of T within 0.1 of ¼."""
    d = 1000
    horizons = [4**k for k in range(4, 9)]

    def depth(T: int, rng: np.random.Generator) -> int:
        tuned = FTCL(d, T)
        learner = FTCL(d, T, eta=tuned.eta, bound=T / 2, solver="krylov", rng=rng)
        learner.update(sparse.diags_array(rng.uniform(0, T / 2, d)))
        learner.play()
        return learner.solver.depth

    depths = Estimates.stack([mean_of(_results_of(lab, f"{T}", n, partial(depth, T))) for T in horizons])
    slope, fitted = exponents_of(depths, horizons)
    finding = Finding("the exponent of T", ["T = 2⁸ to 2¹⁶"], slope, 0.15, 0.35)
    summary = (
        f"A round takes {depths.value[0]:.0f} to {depths.value[-1]:.0f} block products, with exponent "
        f"{finding.span()} in T."
    )
    panel = Panel(f"FTCL, d = {d:,}", "T", "block products with S", power_law(horizons, depths, slope, fitted), "xy")
    return Evidence([finding], summary, lambda: [panel], [UNTESTED])


@claim("A learner that draws its noise only once fails against an adaptive adversary", trials=10, family=FAMILY)
def fresh_noise(lab: Lab, n: int) -> Evidence:
    """Against an adversary that sees past plays, at d = 16 and T = 500, FTPL and FTCL lose at least 0.1 a round with
    noise drawn once, and at most 0.07 with fresh noise. Both figures are fitted to runs."""
    cases = list(product(("FTPL", "FTCL"), (False, True)))
    T = 500
    places = [f"{name}, noise drawn {'afresh' if fresh else 'once'}" for name, fresh in cases]
    makers = [partial(RANDOMISED[name], fresh_noise=fresh) for name, fresh in cases]
    finals = [_regrets(lab, n, place, make, Adaptive(16), T) for place, make in zip(places, makers, strict=True)]
    regret = mean_of(np.transpose(finals)) / T
    once = Finding("the average regret", places[::2], regret[::2], 0.1, np.inf)
    afresh = Finding("the average regret", places[1::2], regret[1::2], -np.inf, 0.07)
    summary = f"The regret is {once.span()} a round with noise drawn once, and {afresh.span('.3f')} with fresh noise."
    return Evidence(
        [once, afresh],
        summary,
        lambda: [Panel("the adaptive adversary", "", "regret / T", points(range(4), regret, places))],
    )


@claim("Oja's rule follows its predicted trajectory", trials=256, family=FAMILY)
def oja(lab: Lab, n: int) -> Evidence:
    """On spiked data with θ = 1 and step 0.5/d, from an overlap of 0.1, the mean overlap follows the solution of its
    differential equation: within 0.06 for the learner itself at d = 300, and within 0.02 for an exact shortcut at
    d = 1,600. A random start is not covered."""
    d = 1600
    time = np.linspace(0.25, 8, 32)
    overlaps = lab.samples("overlaps", n, partial(oja_overlaps, d, 0.1, 1, 0.5, (d * time).astype(int)))
    theory = oja_overlap(time, 0.1, 1, 0.5)
    finding = Finding(
        "the mean overlap less the prediction", (d * time).astype(int), mean_of(overlaps) - theory, -0.02, 0.02
    )
    rounds = [600, 1200, 2400]
    played = mean_of(_results_of(lab, "the learner", n // 4, partial(_real_oja, 300, 0.1, 1, 0.5, rounds)))
    gaps = played - oja_overlap(np.divide(rounds, 300), 0.1, 1, 0.5)
    real = Finding("the learner's mean overlap less the prediction", np.array(rounds), gaps, -0.06, 0.06)
    low, high = np.quantile(overlaps, [0.05, 0.95], axis=0)
    series = [
        Series("band", "runs, 5% to 95%", time, low=low, high=high),
        Series("line", f"mean of {n:,} runs", time, overlaps.mean(axis=0)),
        Series("guide", "predicted", time, theory, group=-1),
    ]
    summary = (
        f"The mean overlap stays within {np.abs(gaps.value).max():.3f} of the prediction for the learner, and within "
        f"{np.abs(finding.estimates.value).max():.3f} for the shortcut."
    )
    return Evidence(
        [finding, real], summary, lambda: [Panel(f"Oja's rule, d = {d:,}", "rounds / d", "⟨w, v⟩²", series)]
    )


@claim("The quick simulations of long games match the real learners", trials=192, family=FAMILY)
def shortcuts(lab: Lab, n: int) -> Evidence:
    """The shortcuts by symmetry, which the claims about long games use, give the real learners' mean regret on the
    alternating stream, and the real Oja's rule's mean overlap, to within 15%."""
    d = 8
    T = 21

    real = [mean_of(_regrets(lab, n, name, make, Alternating(d), T)) for name, make in RANDOMISED.items()]
    short = [_quick_regret(lab, 8 * n, name, d, T) for name in RANDOMISED]
    real.append(mean_of(_results_of(lab, "real Oja", 2 * n, partial(_real_oja, d, 0.3, 2, 0.5, [T]))[:, 0]))
    short.append(mean_of(lab.samples("short Oja", 16 * n, partial(oja_overlaps, d, 0.3, 2, 0.5, np.array([T])))[:, 0]))
    names = [*RANDOMISED, "Oja's rule"]
    finding = Finding(
        "ln(shortcut / real)", names, Estimates.stack(short).log() - Estimates.stack(real).log(), -0.15, 0.15
    )
    summary = (
        "For all five learners, shortcut and real learner differ by at most "
        f"{np.abs(finding.estimates.value).max():.1%}."
    )
    return Evidence(
        [finding],
        summary,
        lambda: [range_panel(f"d = {d}, T = {T}", "", finding.measure, range(5), finding, names, "")],
    )
