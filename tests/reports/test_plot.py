import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

from itercast import SGD, Problem, ProxLinear
from itercast.fit import fit
from itercast.predictions import predict
from itercast.reports import plot, write_report
from itercast.results import Result
from itercast.schedules import cosine
from itercast.simulate import simulate
from itercast.studies import Study, run_study
from itercast.tune import tune
from itercast.validate import compare

SETTING = Problem(100), ProxLinear(16, 10), None, 1500
KEY = ["theory", "runs, mean", "runs, 5% to 95%"]


@pytest.fixture(autouse=True)
def _no_windows():
    matplotlib.use("agg")
    yield
    plt.close("all")


def labels(legend):
    return [text.get_text() for text in legend.get_texts()]


def test_a_noiseless_grid_keeps_its_bands_and_tells_its_settings_apart_without_colour():
    lam = [5, 10, 40]
    ax = plot([simulate(*SETTING, lam=lam, trials=16, rng=0), predict(*SETTING, lam=lam)], x="samples_over_d")
    marks, lines = ax.lines[::2], ax.lines[1::2]
    assert (labels(ax.get_legend()), len(ax.collections)) == (["λ = 5", "λ = 10", "λ = 40", *KEY], 3)
    assert [line.get_color() for line in lines] == [mark.get_color() for mark in marks]
    assert len({line.get_color() for line in lines}) == len({mark.get_marker() for mark in marks}) == 3
    assert (lines[0].get_xdata()[-1], ax.figure.get_figwidth() * 2.54) == pytest.approx((240, 8.5))
    assert ax.get_ylim()[0] > 1e-30
    ax.figure.canvas.draw()
    assert all(text.startswith("10") for text in (each.get_text() for each in ax.get_yticklabels()))


def test_a_second_call_takes_a_new_colour_and_a_blow_up_does_not_stretch_the_axis():
    ax = plot(predict(Problem(100), SGD(8, 40), None, 100), label="calm")
    plot(predict(Problem(100), SGD(8, 5), None, 100), ax, label="$bold")
    plot(predict(Problem(100), SGD(8, 80), None, 100), ax, label="slow", color="red")
    assert [line.get_color() for line in ax.lines] == ["#0072B2", "#D55E00", "red"]
    assert (labels(ax.get_legend()), ax.get_ylim()[1] < 1e4) == (["calm", "$bold", "slow"], True)
    ax.figure.canvas.draw()


def test_settings_that_are_added_one_by_one_are_all_named_and_keep_their_own_colours():
    ax = None
    for lam in (10, 20):
        setting = Problem(100), ProxLinear(16, lam), None, 50
        ax = plot(predict(*setting), plot(simulate(*setting, trials=8, rng=0), ax))
    assert labels(ax.get_legend()) == ["λ = 10", "λ = 20", *KEY]
    assert [matplotlib.colors.to_hex(band.get_facecolor()) for band in ax.collections] == ["#0072b2", "#d55e00"]
    assert [line.get_color() for line in ax.lines] == ["#0072B2"] * 2 + ["#D55E00"] * 2


@pytest.mark.parametrize(("steps", "ends"), [(400, (369, 319)), (1100, ("1.07e+03", "1.02e+03"))])
def test_a_schedule_is_described_and_not_hashed(steps, ends):
    schedules = [20.0 + np.maximum(np.arange(steps) - delay, 0) for delay in (50, 100)]
    apart = [predict(Problem(100), ProxLinear(16, lam), None, steps) for lam in schedules]
    for curves in apart, predict(*SETTING[:3], steps, lam=schedules):
        assert labels(plot(curves).get_legend()) == [f"λ from 20 to {end}" for end in ends]


def test_methods_other_than_prox_linear_are_named_by_learning_rates_and_defaults_are_spelt_out():
    methods = [SGD(8, 50), SGD(8, learning_rate=cosine(0.02)), SGD(8, 50, momentum=0.5)]
    assert labels(plot([predict(Problem(100), method, None, 20) for method in methods]).get_legend()) == [
        "learning rate = 0.02, momentum = 0",
        "learning rate = cosine(0.02), momentum = 0",
        "learning rate = 0.02, momentum = 0.5",
    ]


def test_the_median_comes_with_the_quartiles():
    runs = simulate(*SETTING[:3], 5, trials=101, rng=0)
    ax = plot(runs, statistic="median")
    low, median, high = np.quantile(runs.sq_error[:, -1], [0.25, 0.5, 0.75])
    band = ax.collections[0].get_paths()[0].vertices
    assert labels(ax.get_legend()) == ["runs, 25% to 75%", "median of 101 runs"]
    assert (ax.lines[0].get_ydata()[-1], set(band[band[:, 0] == 5, 1])) == (median, {low, high})


def test_a_users_mathematics_is_typeset_and_broken_mathematics_stays_text():
    ax = plot(predict(*SETTING, lam=[10, 20]), label=[r"$\lambda$ small", "$x^$"])
    assert [text.get_parse_math() for text in ax.get_legend().get_texts()] == [True, False]
    ax.figure.canvas.draw()


def test_under_usetex_every_label_is_tex_or_is_drawn_without_it():
    with matplotlib.rc_context({"text.usetex": True}):
        ax = plot(
            [simulate(*SETTING, lam=[10, 20], trials=8, rng=0)], panel="beta_tilde", label=[r"$\lambda_1$", "a_b"]
        )
        plot(predict(*SETTING), ax, panel="beta_tilde", label="速")
        texts = [*ax.get_legend().get_texts(), ax.yaxis.label]
        assert [text.get_text() for text in texts if text.get_usetex()] == [
            r"$\lambda_1$", r"a\_b", "theory", "runs, mean", r"runs, 5\% to 95\%", r"\ensuremath{\tilde{\beta}}",
        ]  # fmt: skip
        assert ax.yaxis.get_major_formatter()(1e-6, 0) == r"$\mathdefault{10^{-6}}$"


def test_it_follows_the_users_style():
    style = {"axes.prop_cycle": matplotlib.cycler(color=["teal", "gold"]), "figure.figsize": (5, 2), "font.size": 13}
    with matplotlib.rc_context(style):
        ax = plot(predict(*SETTING, lam=[10, 20]))
    assert [line.get_color() for line in ax.lines] == ["teal", "gold"]
    assert (ax.figure.get_figwidth(), ax.xaxis.label.get_size()) == (5, 13)


def test_a_study_goes_on_one_axis_or_on_a_grid(tmp_path):
    results = run_study(Study(d=[40, 60, 80], sigma=[0.01, 0.3], m=8, lam=[10, 40], steps=200, trials=32), tmp_path)
    assert len(labels(plot(results).get_legend())) == 12 + len(KEY)
    axes = plot(results, row="d", col="sigma")
    assert (axes.shape, axes[2, 1].get_title()) == ((3, 2), "d = 80, σ = 0.3")
    assert labels(axes[0, 0].figure.legends[0]) == ["λ = 10", "λ = 40", *KEY]
    assert axes[0, 0].get_ylim()[0] < results.cells["final_mean"][0]
    with pytest.raises(ValueError, match="unknown setting 'sigam'"):
        plot(results, row="sigam")


def test_verdicts_plans_and_fits_show_in_a_notebook():
    X, Z = np.random.default_rng(0).normal(size=(2, 300, 3))
    shown = {
        "trials": compare(*SETTING[:3], 5, rng=0),
        "first rate": tune(Problem(100, 0.1), m=16, steps=50),
        "held-out R²": fit(X, Z, X[:, 0] * Z[:, 1] + X[:, 2] / 9, rng=0),
    }
    for row, result in shown.items():
        page = result._repr_html_()
        assert (row in page, page.count("<svg")) == (True, 1)
    assert "<b>x" not in Result(title="<b>x", summary="")._repr_html_().replace("<b>&lt;", "")


def test_a_report_opens_with_the_verdict_and_a_figure_and_puts_failures_first(tmp_path):
    def verdict(title, status, family):
        return Result(title=title, summary="", status=status, settings={"family": family}, figures=drawn)

    drawn = compare(*SETTING[:3], 5, rng=0).panels[:1]
    results = [verdict("One", "agrees", "Fine"), verdict("Two", "agrees", "Bad"), verdict("Three", "disagrees", "Bad")]
    page = write_report(results, tmp_path).read_text(encoding="utf-8")
    places = [page.index(text) for text in ("1 found a disagreement", "<svg", ">Bad<", ">Three<", ">Two<", ">Fine<")]
    assert places == sorted(places)
