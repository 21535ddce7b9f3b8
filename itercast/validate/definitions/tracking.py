"""Claims that the recursion, and its band, describe whole runs."""

from dataclasses import replace

import numpy as np

from itercast.algorithms import SGD, AltMin, ProxLinear
from itercast.model import Setting
from itercast.predictions import one_step_spread, predict
from itercast.problems import Problem, State
from itercast.problems.sensing import RANK_ONE_QUANTITIES
from itercast.results import Panel, Series
from itercast.results.panels import curve_panel
from itercast.validate import trajectory
from itercast.validate.claiming import claim
from itercast.validate.definitions.fluctuations import rms_deviations
from itercast.validate.evidence import Evidence, Finding
from itercast.validate.figures import power_law, range_panel
from itercast.validate.lab import Lab
from itercast.validate.statistics import Estimates, deviation_of, exponents_of, mean_of

FAMILY = "The theory against whole runs"
UNEVEN = State(0.9, 0.5, 1.2, 0.3)
NEAR = State.from_overlap(0.9)


def _tracks(lab: Lab, n: int, setting: Setting, resolvable: bool = False) -> Evidence:
    """Return the evidence on whether n runs of the setting follow its theory."""
    return trajectory.tracking(trajectory.predicted(setting), lab.runs(setting, n), resolvable=resolvable)


def _all_track(lab: Lab, n: int, settings: list[Setting]) -> Evidence:
    """Return the joint evidence for settings of different sizes, with the margin that n runs can resolve."""
    parts = {f"d = {setting.problem.dimension:,}": _tracks(lab, n, setting, resolvable=True) for setting in settings}
    return trajectory.all_tracking(parts, "at", "Whole runs follow the recursion in every quantity")


@claim("The theory of prox-linear predicts the mean of its runs", trials=2048, family=FAMILY)
def tracking(lab: Lab, n: int) -> Evidence:
    """For prox-linear at d = 400, m = 32, λ = 50 and σ = 0.1, at each step the runs' mean squared error and mean
    coordinates lie within `compare`'s default margin of the recursion, once that is corrected to order 1/d. The margin
    is fitted, and is about an eighth of one run's scatter."""
    return _tracks(lab, n, Setting(Problem(400, 0.1), ProxLinear(32, 50), UNEVEN, 400))


@claim("The theory of prox-linear predicts noiseless runs down to rounding error", trials=256, family=FAMILY)
def noiseless_tracking(lab: Lab, n: int) -> Evidence:
    """At σ = 0, with d = 400, m = 64 and λ = 8, the error falls through 25 orders of magnitude, and the runs' mean
    stays within the margin that 256 runs can resolve: about half of one run's scatter."""
    evidence = _tracks(lab, n, Setting(Problem(400), ProxLinear(64, 8), NEAR, 1300), resolvable=True)
    return replace(evidence, panels=lambda: evidence.panels()[:2])


@claim("The theory of SGD predicts the mean of its runs", trials=2048, family=FAMILY)
def sgd_tracking(lab: Lab, n: int) -> Evidence:
    """For SGD at d = 400, m = 32, λ = 60 and σ = 0.1, the runs' means lie within `compare`'s default margin of its
    corrected recursion at each step."""
    return _tracks(lab, n, Setting(Problem(400, 0.1), SGD(32, 60), UNEVEN, 400))


@claim("The theory of alternating minimisation predicts the mean of its runs", trials=2048, family=FAMILY)
def alt_min_tracking(lab: Lab, n: int) -> Evidence:
    """For alternating minimisation at d = 60, m = 480 and σ = 0.1, the runs' means lie within `compare`'s default
    margin of its corrected recursion at each of three steps."""
    return _tracks(lab, n, Setting(Problem(60, 0.1), AltMin(480), UNEVEN, 3))


@claim("The fast sampler draws runs with the same distribution as the real iteration", trials=4096, family=FAMILY)
def engines(lab: Lab, n: int) -> Evidence:
    """The reduced engine and the real iteration give each quantity the same mean, to 0.1 standard deviations, and the
    same standard deviation, to 15%, for prox-linear at the end of three short runs with d up to 30. The squared error
    is compared by its logarithm."""
    settings = [
        Setting(Problem(20, 0.1), ProxLinear(8, 5), UNEVEN, 10),
        Setting(Problem(12, 0.0, 30), ProxLinear(12, 2), UNEVEN, 5),
        Setting(Problem(6, 0.3), ProxLinear(20, 1), NEAR, 3),
    ]
    if lab.thorough:
        settings.append(Setting(Problem(200, 0.1), ProxLinear(32, 10), UNEVEN, 10))
    shifts = []
    ratios = []
    for setting in settings:
        dense, reduced = (lab.runs(setting, n, engine=name).values[:, :, -1].T.copy() for name in ("dense", "reduced"))
        dense[:, -1] = np.log(dense[:, -1])
        reduced[:, -1] = np.log(reduced[:, -1])
        shift = (mean_of(reduced) - mean_of(dense)) / dense.std(axis=0)
        ratio = deviation_of(reduced).log() - deviation_of(dense).log()
        shifts.append(shift)
        ratios.append(ratio)
    places = [f"{each.label} with {setting.problem}" for setting in settings for each in RANK_ONE_QUANTITIES]
    means = Finding(
        "the difference of means, in standard deviations", places, Estimates.stack(shifts).flat(), -0.1, 0.1
    )
    deviation_ratios = Finding("ln(ratio of standard deviations)", places, Estimates.stack(ratios).flat(), -0.15, 0.15)

    def panels() -> list[Panel]:
        levels = np.linspace(0.01, 0.99, 25)
        series = []
        for group, setting in enumerate(settings):
            x, y = (
                np.quantile(lab.runs(setting, n, engine=name).sq_error[:, -1], levels) for name in ("dense", "reduced")
            )
            series += [
                Series("points", f"{setting.problem}, m = {setting.method.m}", x, y, group=group),
                Series("guide", "", x, x, group=-1),
            ]
        return [Panel("quantiles of the final squared error", "real iteration", "reduced engine", series, "xy")]

    summary = (
        f"Over {len(settings)} settings and {n:,} trials of each engine, means differ by at most "
        f"{np.abs(means.estimates.value).max():.3f} standard deviations, and standard deviations by at most "
        f"{np.abs(deviation_ratios.estimates.value).max():.1%}."
    )
    return Evidence([means, deviation_ratios], summary, panels, [f"Settings: {'; '.join(map(str, settings))}."])


@claim("The gap between theory and runs shrinks as the dimension grows", trials=1024, family=FAMILY)
def gap(lab: Lab, n: int) -> Evidence:
    """The mean squared error's gap from the recursion falls as 1/d, and one run's scatter as 1/√d: the exponents are
    within 0.4 of −1 and within 0.1 of −½, for d from 64 to 1,024, after a noiseless descent with m = d/8 and λ = 8."""
    sizes = [64, 128, 256, 512, 1024]
    gaps = []
    scatters = []
    offsets = []
    for d in sizes:
        setting = Setting(Problem(d), ProxLinear(d // 8, 8), NEAR, 300)
        theory = predict(*setting, band=0.9)
        ratio = lab.runs(setting, n, np.array([setting.steps])).sq_error[:, 0] / theory["sq_error"].values[-1]
        gaps.append(mean_of(ratio).log())
        scatters.append(deviation_of(np.log(ratio)))
        offsets.append(np.log(theory["sq_error_mean"].values[-1] / theory["sq_error"].values[-1]))
    mean_gap = Estimates.stack(gaps)
    scatter = Estimates.stack(scatters)
    (slope, fitted) = exponents_of(mean_gap, sizes)
    (scatter_slope, scatter_fitted) = exponents_of(scatter, sizes)
    findings = [
        Finding("the exponent of the mean's gap", ["d = 64 to 1,024"], slope, -1.4, -0.6),
        Finding("the exponent of one run's scatter", ["d = 64 to 1,024"], scatter_slope, -0.6, -0.4),
    ]
    series = [
        *power_law(sizes, mean_gap, slope, fitted, "mean's gap"),
        Series("line", "predicted offset of the mean", sizes, offsets, group=-1),
        *power_law(sizes, scatter, scatter_slope, scatter_fitted, "one run's scatter", 1),
    ]
    summary = (
        f"The mean's gap falls from {mean_gap.value[0]:.1%} at d = 64 to {mean_gap.value[-1]:.1%} at d = 1,024, with "
        f"exponent {findings[0].span()}. One run's scatter has exponent {findings[1].span()}."
    )
    return Evidence(
        findings, summary, lambda: [Panel("after 300 noiseless steps", "d", "gap in ln(squared error)", series, "xy")]
    )


@claim("The theory of prox-linear holds up to a million dimensions", trials=1024, family=FAMILY)
def large_d(lab: Lab, n: int) -> Evidence:
    """With m = d/100 and λ = 100, one step's deviation from the recursion has an exponent of d within 0.1 of −½, for d
    from 10³ to 10⁶, and in each quantity is within 30% of its predicted size. Only the thorough setting follows whole
    runs."""
    sizes = [10**3, 10**4, 10**5, 10**6]
    settings = [Setting(Problem(d, 0.1), ProxLinear(d // 100, 100), UNEVEN, 1) for d in sizes]
    deviations = rms_deviations(lab, n, settings)
    deviation = deviations[:, -1]
    slope, fitted = exponents_of(deviation, sizes)
    finding = Finding("the exponent of the squared error's deviation", ["d = 10³ to 10⁶"], slope, -0.6, -0.4)
    ratios = deviations / [one_step_spread(each.problem, each.method, each.start)[1] for each in settings]
    places = [f"{each.label} with d = {d:,}" for d in sizes for each in RANK_ONE_QUANTITIES]
    size = Finding("the deviation over its predicted size", places, ratios.flat(), 0.7, 1.3)
    panel = Panel(
        "one step", "d", "RMS deviation of the squared error", power_law(sizes, deviation, slope, fitted), "xy"
    )
    summary = (
        f"One step's RMS deviation falls to {deviation.value[-1]:.1e} at d = 10⁶, with exponent {finding.span()}. It "
        f"is {size.span()} times its predicted size."
    )
    if not lab.thorough:
        return Evidence([finding, size], summary, lambda: [panel])
    long = _all_track(lab, n // 64, [each._replace(steps=600) for each in settings[1:]])
    return replace(
        long,
        findings=[finding, size, *long.findings],
        summary=f"{summary} {long.summary}",
        panels=lambda: [panel, *long.panels()],
    )


@claim("A predicted 90% band holds 90% of the runs", trials=2048, family=FAMILY)
def band_coverage(lab: Lab, n: int) -> Evidence:
    """A predicted 90% band for the squared error holds 87% to 93% of the runs, early, midway and late. It is tested
    in three settings with d ≥ 200, m ≤ d/4 and a starting overlap of 0.6 or more, from 100 samples on."""
    settings = {
        "σ = 0.1": Setting(Problem(200, 0.1), ProxLinear(32, 10), UNEVEN, 150),
        "σ = 0": Setting(Problem(200), ProxLinear(50, 4), State.from_overlap(0.6), 180),
        "σ = 1, from β = 0": Setting(Problem(400, 1.0), ProxLinear(8, 100), State(1, 0, 1, 0), 300),
    } | ({"d ≠ d̃": Setting(Problem(2000, 0.3, 500), ProxLinear(200, 10), NEAR, 200)} if lab.thorough else {})
    shares = []
    places = []
    progress = []
    labels = []
    bands = {}
    for label, setting in settings.items():
        bands[label] = trajectory.predicted(setting).curves
        runs = lab.runs(setting, n)
        low, high = bands[label]["sq_error_low"].values, bands[label]["sq_error_high"].values
        inside = (low <= runs.sq_error) & (runs.sq_error <= high)
        for step in (-(-100 // setting.method.m), setting.steps // 2, setting.steps):
            column = np.searchsorted(runs.step, step)
            shares.append(mean_of(inside[:, column]))
            places.append(f"step {runs.step[column]} with {label}")
            progress.append(runs.step[column] * setting.method.m)
            labels.append(label)
    finding = Finding("the share of runs in the band", places, Estimates.stack(shares), 0.87, 0.93)

    def panels() -> list[Panel]:
        label, setting = list(settings.items())[2]
        example = curve_panel("sq_error", lab.runs(setting, n).dataset(), bands[label], title=label)
        return [
            range_panel("coverage of the 90% band", "samples drawn", "share of runs", progress, finding, labels),
            example,
        ]

    summary = (
        f"The 90% bands hold {finding.span('.1%')} of {n:,} runs, over {len(places)} steps of {len(settings)} settings."
    )
    return Evidence([finding], summary, panels, [f"Settings: {'; '.join(map(str, settings.values()))}."])
