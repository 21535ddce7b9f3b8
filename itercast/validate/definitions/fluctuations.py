"""Claims about how far one step deviates from the theory. Throughout, err is the root of the squared error."""

import math
from itertools import product

import numpy as np

from itercast.algorithms import ProxLinear
from itercast.model import Setting
from itercast.predictions import one_step_spread
from itercast.predictions.rank_one.theory import ProxLinearTheory
from itercast.problems import Problem, State
from itercast.results import Panel, Series
from itercast.support.checks import Array
from itercast.validate.claiming import claim
from itercast.validate.evidence import Evidence, Finding
from itercast.validate.figures import points, range_panel
from itercast.validate.lab import Lab
from itercast.validate.statistics import Estimates, deviation_of, exponents_of, mean_of

FAMILY = "The randomness of one step"
_POWERS = np.array([1, 2, 1, 2, 1])  # β² stands in for β, which is singular at 0.
_FACTORS = "λ", "m", "err + σ"


def _setting(d: int, m: int, lam: float, angle: float, sigma: float) -> Setting:
    """Return one step of prox-linear from unit vectors at this angle to the truth."""
    return Setting(Problem(d, sigma), ProxLinear(m, lam), State.from_overlap(math.cos(angle)), 1)


def _proven_range(lab: Lab) -> list[Setting]:
    """Return settings with λ from the least proven to 1,000 times that, m from 1 to d, and any error and noise."""
    sizes = (200, 1000) if lab.thorough else (200,)
    levels = (0.6, 0.0), (0.003, 0.0), (0.3, 0.3), (0.01, 1.0)
    return [
        _setting(d, m, times * ProxLinear.of(m).least_lam(Problem(d, sigma)), angle, sigma)
        for d in sizes
        for m, times, (angle, sigma) in product((1, d // 25, d // 5, d), (1, 30, 1000), levels)
    ]


def _factors(settings: list[Setting]) -> Array:
    """Return the settings' λ, m and err + σ, a row each."""
    return np.array(
        [(s.method.schedule(1)[0], s.method.m, s.start.sq_error**0.5 + s.problem.noise) for s in settings]
    ).T


def _after_one_step(lab: Lab, n: int, setting: Setting) -> Array:
    """Return the quantities after one step, over (trial, quantity).

    Small batches have heavy tails and cost little, so they get more trials.
    """
    runs = lab.runs(setting, n * max(1, 64 // setting.method.m), np.array([1]))
    return runs.values[:, :, 0].T ** _POWERS  # type: ignore[no-any-return]


def rms_deviations(lab: Lab, n: int, settings: list[Setting]) -> Estimates:
    """Estimate the root mean square deviation of one step from the theory, over (setting, quantity)."""
    gaps = (_after_one_step(lab, n, each) - ProxLinearTheory(each).path()[:, 1] ** _POWERS for each in settings)
    return Estimates.stack([mean_of(gap**2) for gap in gaps]).sqrt()


def _places(settings: list[Setting]) -> list[str]:
    """Describe each setting by the values that the claims vary."""
    return [
        f"{s.problem}, m = {m:g}, λ = {lam:.3g}, err + σ = {size:.2g}"
        for s, (lam, m, size) in zip(settings, _factors(settings).T, strict=True)
    ]


def _by_m(settings: list[Setting]) -> list[str]:
    """Label each setting by its batch size."""
    return [f"m = {each.method.m}" for each in settings]


@claim(
    "The randomness of one prox-linear step falls with a smaller step size, a larger batch and less error",
    trials=512,
    family=FAMILY,
)
def fluctuation_scale(lab: Lab, n: int, claimed: tuple[float, float, float] = (-1, -0.5, 1), d: int = 200) -> Evidence:
    """The RMS deviation of α after one step has exponents −1, −½ and 1 in λ, m and err + σ, each to within 0.1. This
    is claimed only for λm/d ≥ 30: below that, the proximal term damps the step and the scale is just an upper bound."""
    levels = (0.5, 0.0), (0.005, 0.0), (0.05, 0.02), (0.003, 0.3)
    lams = 3.75 * d * np.array([1, 4, 16])
    settings = [_setting(d, m, lam, *level) for m, lam, level in product((8, 32, 128), lams.tolist(), levels)]
    factors = _factors(settings)
    deviation = rms_deviations(lab, n, settings)[:, 0]
    exponents, _ = exponents_of(deviation, *factors)
    findings = [
        Finding(f"the exponent of {name}", ["λm/d ≥ 30"], exponents[i : i + 1], claimed[i] - 0.1, claimed[i] + 0.1)
        for i, name in enumerate(_FACTORS)
    ]

    def panels() -> list[Panel]:
        scale = factors[2] / (factors[0] * np.sqrt(factors[1]))
        line = Series("guide", "slope 1", np.sort(scale), np.sort(scale) * np.median(deviation.value / scale), group=-1)
        errors = [Series("band", "allowed", [-0.5, 2.5], low=[-0.1] * 2, high=[0.1] * 2, group=-1)]
        labels = [f"{name}: {finding.span('.3f')}" for name, finding in zip(_FACTORS, findings, strict=True)]
        return [
            Panel(
                "collapse onto the scale",
                "(err + σ)/(λ√m)",
                "RMS deviation of α",
                [*points(scale, deviation, _by_m(settings)), line],
                "xy",
            ),
            Panel(
                "fitted exponents",
                "",
                "fitted − claimed exponent",
                [*errors, *points(range(3), exponents - np.array(claimed), labels)],
            ),
        ]

    fitted = ", ".join(
        f"{finding.span('.3f')} ± {finding.estimates.half_width(0.025)[0]:.3f} for {name}"
        for name, finding in zip(_FACTORS, findings, strict=True)
    )
    return Evidence(
        findings,
        f"For λm/d ≥ 30, the exponents fitted over {len(settings)} settings are {fitted} (95% intervals).",
        panels,
    )


@claim(
    "The randomness of one prox-linear step stays within its bound across the proven range", trials=512, family=FAMILY
)
def fluctuation_bound(lab: Lab, n: int) -> Evidence:
    """As an upper bound only, for unit vectors: the RMS deviation of α after one step is at most 3(err + σ)/(λ√m), and
    that of β² at most 5(err + σ)²/(λ√m). The theorem leaves its constants open, so 3 and 5 are fitted to runs. It is
    tested at d = 200, on a grid over the proven range."""
    settings = _proven_range(lab)
    (lam, m, size) = _factors(settings)
    deviation = rms_deviations(lab, n, settings)
    scale = size / (lam * np.sqrt(m))
    alpha = Finding("α's RMS deviation over its scale", _places(settings), deviation[:, 0] / scale, -np.inf, 3)
    beta = Finding("β²'s RMS deviation over its scale", _places(settings), deviation[:, 1] / (size * scale), -np.inf, 5)
    lam_m_over_d = lam * m / [each.problem.dimension for each in settings]
    summary = (
        f"It holds as an upper bound. Over {len(settings)} settings, α's deviation is {alpha.span()} times the scale "
        f"(bound 3), and β²'s {beta.span()} times (bound 5)."
    )
    pairs = ("α", alpha), ("β²", beta)
    return Evidence(
        [alpha, beta],
        summary,
        lambda: [
            range_panel(name, "λm/d", "RMS deviation / scale", lam_m_over_d, f, _by_m(settings), "xy")
            for name, f in pairs
        ],
    )


@claim("The standard deviation of one prox-linear step is predicted to within 15%", trials=2048, family=FAMILY)
def fluctuation_constant(lab: Lab, n: int) -> Evidence:
    """On a grid over the proven range at d = 200, the standard deviations of α and β² after one step are within 15% of
    the predicted ones."""
    settings = _proven_range(lab)
    measured = Estimates.stack([deviation_of(_after_one_step(lab, n, each)[:, :2]) for each in settings])
    expected = np.array([one_step_spread(each.problem, each.method, each.start)[1][:2] for each in settings])
    names = "α", "β²"
    findings = [
        Finding(
            f"{name}'s standard deviation over the predicted",
            _places(settings),
            (measured / expected)[:, i],
            0.85,
            1.15,
        )
        for i, name in enumerate(names)
    ]

    def panels() -> list[Panel]:
        return [
            range_panel(
                name,
                "predicted standard deviation",
                "measured / predicted",
                expected[:, i],
                findings[i],
                _by_m(settings),
            )
            for i, name in enumerate(names)
        ]

    summary = (
        f"Over {len(settings)} settings, measured over predicted is {findings[0].span()} for α and "
        f"{findings[1].span()} for β²."
    )
    return Evidence(findings, summary, panels)
