import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

from itercast import SGD, Problem, ProxLinear
from itercast.fit import fit
from itercast.predictions import predict
from itercast.reports import plot, write_report
from itercast.results import Result
from itercast.simulate import simulate
from itercast.studies import Study, run_study
from itercast.tune import tune
from itercast.validate import compare

SETTING = Problem(100), ProxLinear(16, 10), None, 1500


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
    assert (labels(ax.get_legend()), len(ax.collections)) == (["λ = 5", "λ = 10", "λ = 40"], 3)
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


def test_it_follows_the_users_style():
    style = {"axes.prop_cycle": matplotlib.cycler(color=["teal", "gold"]), "figure.figsize": (5, 2), "font.size": 13}
    with matplotlib.rc_context(style):
        ax = plot(predict(*SETTING, lam=[10, 20]))
    assert [line.get_color() for line in ax.lines] == ["teal", "gold"]
    assert (ax.figure.get_figwidth(), ax.xaxis.label.get_size()) == (5, 13)


def test_a_study_goes_on_one_axis_or_on_a_grid(tmp_path):
    results = run_study(Study(d=[40, 60, 80], sigma=[0.01, 0.3], m=8, lam=[10, 40], steps=200, trials=32), tmp_path)
    assert len(labels(plot(results).get_legend())) == 12
    axes = plot(results, row="d", col="sigma")
    assert (axes.shape, axes[2, 1].get_title()) == ((3, 2), "d = 80, σ = 0.3")
    assert labels(axes[0, 0].figure.legends[0]) == ["λ = 10", "λ = 40"]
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
