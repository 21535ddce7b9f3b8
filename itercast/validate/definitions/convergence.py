"""Claims about how fast and how far the error falls, judged on runs alone. err₀² is the start's squared error."""

import math
from itertools import product

import numpy as np

from itercast.algorithms import ProxLinear
from itercast.model import Setting
from itercast.problems import Problem, State
from itercast.results import Panel
from itercast.results.panels import curve_panel
from itercast.support.checks import Array
from itercast.validate.claiming import claim
from itercast.validate.evidence import Evidence, Finding
from itercast.validate.figures import power_law, range_panel
from itercast.validate.lab import Lab
from itercast.validate.statistics import Estimates, exponents_of, mean_of

FAMILY = "How fast the error falls"
START = State.from_overlap(0.9)


def _first_passage_steps(lab: Lab, n: int, setting: Setting, levels: Array | float) -> Array:
    """Return the step at which the squared error first falls to each level, over (trial, level).

    A run that never arrives gets one past its last step. Runs last longer than the claims allow, so that counts
    against them.
    """
    errors = lab.runs(setting, n, np.arange(setting.steps + 1)).sq_error
    lowest = np.minimum.accumulate(errors, axis=1)
    return np.stack([(lowest > level).sum(axis=1) for level in np.atleast_1d(levels)], axis=1)


def _steps_to_noise(lab: Lab, n: int, cases: list[tuple[int, int, float]]) -> tuple[Estimates, Array, list[str]]:
    """Return the mean steps to reach σ² at λ = d(1 + σ²)/m, their claimed scale and a label, for each (d, m, σ)."""
    steps = []
    scales = []
    for d, m, sigma in cases:
        lam = d * (1 + sigma**2) / m
        scales.append(lam * math.log(START.sq_error / sigma**2))
        setting = Setting(Problem(d, sigma), ProxLinear(m, lam), START, math.ceil(6 * scales[-1]))
        steps.append(mean_of(_first_passage_steps(lab, n, setting, sigma**2)[:, 0]))
    return Estimates.stack(steps), np.array(scales), [f"d = {d}, m = {m}, σ = {sigma:g}" for d, m, sigma in cases]


@claim("Prox-linear reaches the noise level in the predicted number of steps", trials=64, family=FAMILY)
def steps_to_noise(lab: Lab, n: int) -> Evidence:
    """At λ = d(1 + σ²)/m, the squared error reaches σ² after Θ(λ ln(err₀²/σ²)) steps on average. The factor is between
    2 and 5, which are fitted to runs, for d of 200 and 800, m = 32 and σ from 0.001 to 0.3."""
    cases = [
        (d, 32, sigma)
        for d, sigma in product((200, 800, 3200) if lab.thorough else (200, 800), (0.3, 0.1, 0.01, 0.001))
    ]
    steps, scale, places = _steps_to_noise(lab, n, cases)
    finding = Finding("steps over λ ln(err₀²/σ²)", places, steps / scale, 2, 5)
    labels = [f"d = {d}" for d, _, _ in cases]
    sigmas = [sigma for _, _, sigma in cases]
    summary = f"Reaching σ² takes {finding.span()} times λ ln(err₀²/σ²) steps, for σ from 0.001 to 0.3."
    return Evidence(
        [finding], summary, lambda: [range_panel("steps to σ²", "σ", finding.measure, sigmas, finding, labels)]
    )


@claim("Prox-linear with twice the batch size takes half the steps", trials=64, family=FAMILY)
def speed_up(lab: Lab, n: int) -> Evidence:
    """At λ = d(1 + σ²)/m, the steps to reach σ² fall as 1/m, from m = 2 to m = d: the exponent is within 0.05 of −1."""
    d = 2048 if lab.thorough else 256
    batches = 2 ** np.arange(1, d.bit_length())
    steps, _, _ = _steps_to_noise(lab, n, [(d, int(m), 0.01) for m in batches])
    slope, fitted = exponents_of(steps, batches)
    finding = Finding("the exponent of m", [f"d = {d}, σ = 0.01"], slope, -1.05, -0.95)
    samples = steps.value * batches
    summary = (
        f"Steps fall with exponent {finding.span('.3f')} in m, and steps × m varies by "
        f"{np.ptp(samples) / samples.min():.0%} up to m = d = {d}."
    )
    return Evidence(
        [finding],
        summary,
        lambda: [Panel(f"d = {d}, σ = 0.01", "m", "steps to σ²", power_law(batches, steps, slope, fitted), "xy")],
    )


@claim("Prox-linear needs twice the samples in twice the dimension", trials=64, family=FAMILY)
def sample_complexity(lab: Lab, n: int) -> Evidence:
    """Reaching σ² takes at most 5d(1 + σ²) ln(err₀²/σ²) samples on average, an upper bound whose 5 is fitted to
    runs. Their exponent in d is within 0.1 of 1, at m = 50 and σ = 0.05."""
    sizes = 100 * 2 ** np.arange(8 if lab.thorough else 5)
    steps, scale, places = _steps_to_noise(lab, n, [(int(d), 50, 0.05) for d in sizes])
    samples = steps * 50
    slope, fitted = exponents_of(samples, sizes)
    bound = Finding("samples over d(1 + σ²) ln(err₀²/σ²)", places, steps / scale, -np.inf, 5)
    growth = Finding("the exponent of d", [f"d = 100 to {sizes[-1]:,}"], slope, 0.9, 1.1)
    summary = (
        f"The upper bound holds, at {bound.span()} times d(1 + σ²) ln(err₀²/σ²) samples. They grow with exponent "
        f"{growth.span('.3f')} in d."
    )
    return Evidence(
        [bound, growth],
        summary,
        lambda: [Panel("m = 50, σ = 0.05", "d", "samples to σ²", power_law(sizes, samples, slope, fitted), "xy")],
    )


def _settings_of_growing_lam(lab: Lab) -> tuple[list[Setting], Array, Array, Array]:
    """Return settings of growing λ that run until they settle, with their λm/d, floor σ²d/(λm) and time scale."""
    d = 100
    m = 25
    sigma = 0.1
    lam_m_over_d = np.array([1, 3, 10, 30, 100, 300, 1000] if lab.thorough else [1, 3, 10, 30, 100])
    lam = lam_m_over_d * d / m
    level = sigma**2 / lam_m_over_d
    scale = lam * np.log(START.sq_error / level)
    lengths = np.ceil(scale * (1 + 6 / lam_m_over_d)).astype(int).tolist()
    settings = [Setting(Problem(d, sigma), ProxLinear(m, x), START, t) for x, t in zip(lam, lengths, strict=True)]
    return settings, lam_m_over_d, level, scale


@claim("A smaller step size ends at a proportionally lower error", trials=128, family=FAMILY)
def floor(lab: Lab, n: int) -> Evidence:
    """For λm/d from 1 to 100 at d = 100, the mean squared error settles at no more than σ²d/(λm), to within 10%.
    This is an upper bound, and it is attained, to within 10%, for λm/d ≥ 100."""
    settings, lam_m_over_d, level, _ = _settings_of_growing_lam(lab)
    runs = [lab.runs(each, n) for each in settings]
    floors = Estimates.stack(
        [mean_of(each.sq_error[:, each.step > 0.85 * each.step[-1]].mean(axis=1)) for each in runs]
    )
    finding = Finding(
        "the floor over σ²d/(λm)",
        [f"λm/d = {x}" for x in lam_m_over_d],
        floors / level,
        np.where(lam_m_over_d >= 100, 0.9, -np.inf),
        1.1,
    )
    summary = (
        f"It holds as an upper bound that is sharp at large λ: the floor is {finding.estimates.value[0]:.2f} times "
        f"σ²d/(λm) at λm/d = 1, and {finding.estimates.value[-1]:.2f} times at λm/d = {lam_m_over_d[-1]}."
    )
    bound = Finding(finding.measure, finding.places, finding.estimates, -np.inf, 1.1)
    return Evidence(
        [finding],
        summary,
        lambda: [range_panel("d = 100, m = 25, σ = 0.1", "λm/d", "floor / (σ²d/λm)", lam_m_over_d, bound)],
    )


@claim("A smaller step size takes proportionally longer to converge", trials=64, family=FAMILY)
def lambda_dependence(lab: Lab, n: int) -> Evidence:
    """For λm/d ≥ 1, coming within twice σ²d/(λm) takes Θ(λ ln(err₀²λm/(σ²d))) steps on average. At d = 100 the
    factor lies between 0.4 and 0.6 + 3d/(λm), so it tends to about ½. Those constants are fitted to runs."""
    settings, lam_m_over_d, level, scale = _settings_of_growing_lam(lab)
    steps = Estimates.stack(
        [mean_of(_first_passage_steps(lab, n, each, 2 * x)[:, 0]) for each, x in zip(settings, level, strict=True)]
    )
    allowed = 0.6 + 3 / lam_m_over_d
    finding = Finding(
        "steps over λ ln(err₀²λm/(σ²d))", [f"λm/d = {x}" for x in lam_m_over_d], steps / scale, 0.4, allowed
    )
    summary = f"It takes {finding.span()} times λ ln(err₀²λm/(σ²d)) steps, for λm/d from 1 to {lam_m_over_d[-1]}."
    return Evidence(
        [finding],
        summary,
        lambda: [range_panel("d = 100, m = 25, σ = 0.1", "λm/d", "steps / (λ × logarithm)", lam_m_over_d, finding)],
    )


@claim("Without noise, prox-linear converges linearly and no faster", trials=64, family=FAMILY)
def linear_convergence(lab: Lab, n: int) -> Evidence:
    """At σ = 0, every fall by a factor of 10⁴, from 10⁻⁴ to 10⁻²⁴, takes the same number of steps on average, to within
    10%, at d = 200, m = 32 and λ = 10."""
    setting = Setting(Problem(200), ProxLinear(32, 10), START, 1400)
    levels = 10.0 ** -np.arange(4, 25, 4)
    passages = _first_passage_steps(lab, n, setting, levels)
    durations = np.diff(passages, axis=1)
    shares = mean_of(durations / durations.mean(axis=1, keepdims=True))
    places = [f"the fall to {level:.0e}" for level in levels[1:]]
    finding = Finding("its steps over the average", places, shares, 0.9, 1.1)
    arrived = Finding(
        "the share of the run used", ["the fall to 1e-24"], mean_of(passages[:, -1:]) / setting.steps, -np.inf, 0.95
    )
    summary = (
        f"Each fall by 10⁴ takes {finding.span('.3f')} times the average of {durations.mean():.0f} steps, so the rate "
        "is bounded on both sides."
    )

    def panels() -> list[Panel]:
        runs = lab.runs(setting, n, np.arange(setting.steps + 1)).dataset()
        return [
            curve_panel("sq_error", runs, title="d = 200, m = 32, λ = 10"),
            range_panel("steps for each fall by 10⁴", "squared error reached", "steps / average", levels[1:], finding),
        ]

    return Evidence([finding, arrived], summary, panels)
