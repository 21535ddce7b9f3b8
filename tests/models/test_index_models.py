import json
from pathlib import Path

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

from itercast import SGD, AltMin, IndexModel, Problem, ProxLinear, RandomStart, State, Vectors
from itercast.algorithms.dual import dual_move
from itercast.model.landscape import landscape_of
from itercast.model.losses import LOSSES
from itercast.predictions import escape_steps, predict
from itercast.simulate import UnconvergedError, simulate
from itercast.tune import tune
from itercast.validate import compare

START = State.from_overlap(0.7)
SPIKES = np.r_[6.0, 3, np.ones(38)]
LAWS = [
    (Problem(12, 0.2, 30, spectrum=1), ProxLinear(8, 4), START),
    (Problem(sigma=0.1, spectrum=SPIKES), SGD(6, 40, momentum=0.6, weight_decay=0.3), START),
    (Problem(26, 0.1, rank=1, iterate_rank=2), ProxLinear(30, 2, weight_decay=0.2), START),
    (Problem(25, rank=2), SGD(5, 30), RandomStart()),
    (IndexModel(30, "square", "absolute", 0.1, outliers=0.2), ProxLinear(10, 5), START),
    (IndexModel(6, "identity", "logistic", 0.5, outliers=0.1), ProxLinear(10, 1), None),
    (IndexModel(link="tanh", loss="huber", sigma=1, spectrum=SPIKES, units=2), SGD(4, 1), RandomStart()),
]


def least_p_value(setting, other, seed):
    dense = simulate(*setting, 3, trials=3000, engine="dense", rng=seed).sq_error
    reduced = simulate(*other, 3, trials=3000, engine="reduced", rng=seed + 1).sq_error
    return min(stats.ks_2samp(dense[:, t], reduced[:, t]).pvalue for t in (1, 3))


@pytest.mark.parametrize("setting", LAWS, ids=lambda setting: f"{setting[0]}, {setting[1]}")
def test_the_sampler_draws_the_dense_engines_law_and_not_that_of_another_step_size(setting, seed):
    problem, method, start = setting
    level = 1e-3 / (2 * len(LAWS))
    assert least_p_value(setting, setting, seed) > level
    assert least_p_value(setting, (problem, method.scheduled(2 * method.lam), start), seed) < level


def test_workers_and_added_trials_change_nothing():
    setting = IndexModel(10**9, "square", sigma=0.1), ProxLinear(8, 1e9), START, 5
    one, two = (simulate(*setting, trials=2000, rng=1, workers=n).sq_error for n in (1, 2))
    np.testing.assert_array_equal(one, two)
    np.testing.assert_array_equal(one[16:21], simulate(*setting, trials=5, first_trial=16, rng=1).sq_error)


@pytest.mark.parametrize(
    ("loss", "value"),
    [
        ("huber", lambda f, y: np.where(abs(y - f) < 1, (y - f) ** 2 / 2, abs(y - f) - 0.5)),
        ("absolute", lambda f, y: abs(y - f)),
        ("logistic", lambda f, y: np.logaddexp(0, -y * f)),
    ],
)
def test_a_proximal_step_minimises_its_loss(loss, value, seed):
    rng = np.random.default_rng(seed)
    J, output, y = rng.normal(size=(6, 4)), 2 * rng.normal(size=6), rng.choice([-1.0, 1], 6)

    def objective(move):
        return value(output + J @ move, y).sum() + 1.5 * move @ move

    found = dual_move(J, output, y, 3.0, LOSSES[loss])
    assert objective(found) <= minimize(objective, found + 0.1, method="Powell", tol=1e-12).fun + 1e-6


@pytest.mark.parametrize("link", ["square", "erf", "relu", "abs(u)", "u^3 - u"])
@pytest.mark.parametrize(("width", "distance"), [(1, 1e-9), (1, 0.7), (3, 0.3)])
def test_the_squared_error_is_that_of_fresh_samples(link, width, distance, seed):
    rng = np.random.default_rng(seed)
    truth = np.linalg.qr(rng.normal(size=(8, min(width, 2)))).Q
    iterate = np.pad(truth, [(0, 0), (0, width - truth.shape[1])]) + distance * rng.normal(size=(8, width)) / 3
    problem, X = IndexModel(8, link), rng.normal(size=(400_000, 8))
    squares = (problem.link.apply(X @ iterate)[0].sum(1) - problem.link.apply(X @ truth)[0].sum(1)) ** 2
    measured = simulate(problem, SGD(1, 1), Vectors(iterate, truth), 0, trials=1).sq_error.item()
    assert measured == pytest.approx(squares.mean(), abs=4 * stats.sem(squares) + 0.02 * squares.mean())


def test_online_phase_retrieval_follows_its_published_equations():
    """For the overlap m and the squared norm q, with the loss ½(y − u²)² and a step of rate/d."""
    rate, d = 0.02, 10**5

    def slopes(_, state):
        m, q = state
        noise = 4 * (15 * q**3 - 6 * q**2 - 24 * q * m**2 + 3 * q + 12 * m**2)
        return 6 * rate * m * (1 - q), 4 * rate * (q + 2 * m**2 - 3 * q**2) + rate**2 * noise

    m, q = solve_ivp(slopes, (0, 20), [0.7, 1], rtol=1e-9).y[:, -1]
    last = predict(IndexModel(d, "square"), SGD(2000, d / 2000 / rate), START, 1000).isel(step=-1)
    assert [last.alpha, last.alpha**2 + last.beta**2] == pytest.approx([m, q], rel=2e-3)


def test_the_erf_committee_follows_saad_and_sollas_equations():
    """Their link is erf(u/√2), whose means are closed forms in the covariance C of the projections."""
    rate, d, signs = 0.8, 10**5, np.array([-1, -1, 1, 1])

    def i3(C, a, b, c):
        spread = (1 + C[a, a]) * (1 + C[c, c]) - C[a, c] ** 2
        return 2 / np.pi * (C[b, c] * (1 + C[a, a]) - C[a, b] * C[a, c]) / (1 + C[a, a]) / np.sqrt(spread)

    def i4(C, a, b, c, e):
        near = np.eye(2) + C[np.ix_([a, b], [a, b])]
        cross = C[np.ix_([a, b], [c, e])]
        rest = np.eye(2) + C[np.ix_([c, e], [c, e])] - cross.T @ np.linalg.solve(near, cross)
        return 4 / np.pi**2 / np.sqrt(np.linalg.det(near)) * np.arcsin(rest[0, 1] / np.sqrt(rest[0, 0] * rest[1, 1]))

    def slopes(_, flat):
        C, change = flat.reshape(4, 4), np.zeros((4, 4))
        for a in (2, 3):
            change[a] = [-rate * sum(signs[c] * i3(C, a, b, c) for c in range(4)) for b in range(4)]
            for b in (2, 3):
                change[a, b] += rate**2 / 2 * sum(signs[c] * signs[e] * i4(C, a, b, c, e) for c, e in np.ndindex(4, 4))
        return (change + change.T).ravel()

    C = solve_ivp(slopes, (0, 8), np.kron([[1, 0.7], [0.7, 1]], np.eye(2)).ravel(), rtol=1e-7).y[:, -1].reshape(4, 4)
    sizes = np.sqrt(1 + C.diagonal())
    expected = 2 / np.pi * signs @ np.arcsin(C / np.outer(sizes, sizes)) @ signs
    problem = IndexModel(d, "erf(u/sqrt(2))", units=2)
    assert predict(problem, SGD(2000, d / 2000 / rate), START, 400).sq_error[-1] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("link", ["square", "tanh"])
def test_a_noiseless_runs_rate_of_decay_holds_down_to_1e_20(link, seed):
    problem = IndexModel(1000, link)
    setting = problem, ProxLinear(100, landscape_of(problem).rule_of_thumb_lam(100)), START, 2500
    theory = predict(*setting).sq_error.values
    ends = [np.argmax(theory < level) for level in (1e-15, 1e-20)]
    runs = np.log(simulate(*setting[:3], ends[1], trials=32, keep=ends, rng=seed).sq_error).mean("trial")
    assert np.diff(runs) == pytest.approx(np.diff(np.log(theory[ends])), rel=0.02)


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (IndexModel(200, sympy.sin(sympy.Symbol("t")), sigma=0.1), ProxLinear(32, 10)),
        (IndexModel(200, loss="logistic"), SGD(32, 30, weight_decay=0.01)),
        (IndexModel(200, loss="logistic", sigma=0.5), ProxLinear(32, 15)),
        (IndexModel(200, "square", "huber", outliers=0.1), SGD(32, 200, momentum=0.5)),
        (Problem(200, 0.1, iterate_rank=2), SGD(32, 60)),
    ],
    ids=str,
)
def test_the_theory_agrees_and_with_lam_a_fifth_off_it_does_not(problem, method, seed):
    setting = problem, method, State.from_overlap(0.5), 120
    assert compare(*setting, rng=seed).status == "agrees"
    wrong = predict(problem, method.scheduled(0.8 * method.lam), *setting[2:])
    assert compare(*setting, theory=wrong, rng=seed, max_trials=512).status != "agrees"


def test_the_absolute_loss_shrugs_off_outliers_and_the_squared_one_does_not():
    errors = [
        predict(IndexModel(200, "square", loss, outliers=0.1), ProxLinear(64, 40), START, 150).sq_error[-1]
        for loss in ("absolute", "squared")
    ]
    assert errors[0] < errors[1] / 20


def test_random_starts_set_off_when_predicted(seed):
    setting = Problem(100, 0.1), ProxLinear(16, 12), RandomStart(), 250
    runs = simulate(*setting, trials=2000, rng=seed)
    times = np.quantile((np.minimum.accumulate(runs.sq_error.values, axis=1) > 0.5).sum(axis=1), [0.05, 0.5, 0.95])
    assert escape_steps(*setting[:2], 250) == pytest.approx(times, rel=0.07)
    assert compare(*setting, runs=runs).status == "agrees"
    assert compare(setting[0], ProxLinear(16, 16), *setting[2:], runs=runs).status == "disagrees"


def test_a_plan_from_a_random_start_keeps_its_probability(seed):
    plan = tune(Problem(60, 0.1), RandomStart(), m=30, target=0.01, probability=0.9)
    assert (simulate(*plan, trials=1000, keep=[plan.steps], rng=seed).sq_error <= 0.01).mean() > 0.87


def test_a_pair_with_no_theory_says_so_and_is_simulated():
    for setting in ((Problem(20, rank=2), SGD(8, 50), RandomStart()), (Problem(20, spectrum=1), AltMin(80), START)):
        with pytest.raises(ValueError, match="no theory yet"):
            predict(*setting, 3)
        assert np.isfinite(simulate(*setting, 3, trials=2).sq_error).all()


@pytest.mark.parametrize(
    "words",
    [
        "--link square --loss absolute --outliers 0.1 --lam 60",
        "--link x+sin(x) --method sgd --momentum 0.5 --weight-decay 0.01",
        "--link erf --units 2 --method sgd --lam 20",
        "--rank 1 --iterate-rank 2 --method sgd",
        "--start random --lam 10",
    ],
)
def test_the_commands_take_each_kind_of_model(words, itercast):
    done = itercast("compare", *words.split(), "--steps", 10, "--seed", 0, "--json")
    assert json.loads(done.stdout)["status"] == "agrees"


def test_a_study_takes_them_too_and_a_plan_keeps_its_link(itercast):
    Path("s.toml").write_text('link = ["tanh", "u^3/3 + u"]\nloss = "huber"\nd = 200\nm = 16\nlam = 200\nsteps = 5')
    assert "Of 2 cells: 2 agree" in itercast("run", "s.toml").stdout
    itercast("tune", "--link", "max(u, u/5)", "--method", "sgd", "--m", 16, "--steps", 30, "--save", "p.json")
    assert "link max(u, u/5)" in itercast("predict", "--plan", "p.json").stdout


@pytest.mark.parametrize(
    "link", ["open('made', 'w')", "u.real", "u + v", "3", "9^9^9^9*u", "log(u)", "1/u", "[u]", "sqare", "u +", "(u, u)"]
)
def test_a_link_is_mathematics_or_is_refused(link, itercast):
    done = itercast("predict", "--link", link)
    assert (done.returncode, "the link" in done.stderr, Path("made").exists()) == (2, True, False)


@settings(max_examples=40)
@given(
    st.sampled_from(["identity", "square", "tanh", "relu"]),
    st.sampled_from(list(LOSSES)),
    st.sampled_from([3, 40, 10**9]),
    st.sampled_from([0, 1e-3, 30]),
    st.sampled_from([SGD, ProxLinear]),
    st.sampled_from([1, 7, 60]),
    st.floats(-3, 12),
    st.sampled_from([None, START, State(1, 0, 1, 0), State(-50, 1e-3, 1, 1)]),
)
def test_any_model_gives_numbers_or_is_marked(link, loss, d, sigma, kind, m, exponent, start):
    setting = IndexModel(d, link, loss, sigma), kind(m, 10**exponent), start, 4
    for call in (lambda: predict(*setting), lambda: simulate(*setting, trials=2, rng=0)):
        try:
            result = call()
        except UnconvergedError:
            continue
        assert (result.sq_error >= 0).all()
        assert (np.isfinite(result.sq_error).all("step") | result.diverged).all()


@pytest.mark.parametrize("link", ["sin(6*u)", "tanh(5*u)", "abs(u) + sin(9*u)"])
@pytest.mark.parametrize("size", [1, 2])
def test_a_steep_or_wavy_link_is_resolved(link, size, seed):
    problem = IndexModel(50, link)
    g, h = np.random.default_rng(seed).standard_normal((2, 400_000))
    expected = np.mean((problem.link.apply(size * (0.96 * g + 0.28 * h))[0] - problem.link.apply(g)[0]) ** 2)
    setting = problem, SGD(8, 1e4), State(0.96 * size, 0.28 * size, 1, 0), 1
    assert float(simulate(*setting, trials=1, rng=0).sq_error[0, 0]) == pytest.approx(expected, rel=0.015)
    assert float(predict(*setting).sq_error[0]) == pytest.approx(expected, rel=0.015)


def test_a_link_too_steep_to_resolve_is_refused():
    with pytest.raises(ValueError, match="too steep"):
        simulate(IndexModel(50, "tanh(50*u)"), SGD(8, 1e4), None, 1)


def test_two_units_with_a_kink_follow_their_theory(seed):
    assert compare(IndexModel(1000, "relu", units=2), SGD(80, 60), None, 60, rng=seed).status == "agrees"


@pytest.mark.parametrize(("link", "lam"), [("u^2 + u/20", 200), ("u^2 + u", 200), ("relu", 40)])
def test_random_starts_of_a_link_with_a_linear_part(link, lam, seed):
    setting = IndexModel(200, link), SGD(16, lam), RandomStart(), 500
    runs = simulate(*setting, trials=1000, rng=seed)
    times = (np.minimum.accumulate(runs.sq_error.values, axis=1) > 0.5).sum(axis=1)
    np.testing.assert_allclose(escape_steps(*setting[:2], 500), np.quantile(times, [0.05, 0.5, 0.95]), rtol=0.2)
    assert compare(*setting, runs=runs).status != "disagrees"


def test_steps_too_long_for_a_random_start_give_no_times():
    problem, method = Problem(100, 0.1), SGD(16, 12)
    with pytest.raises(ValueError, match="safe range"):
        escape_steps(problem, method, 300)
    assert float(predict(problem, method, RandomStart(), 300).sq_error[0]) == pytest.approx(2, rel=0.1)


def test_the_median_run_meets_a_target(seed):
    plan = tune(Problem(100, 0.1, rank=2), State.from_overlap(0.8), m=16, target=0.01, method=SGD)
    final = simulate(*plan, trials=400, keep=[plan.steps], rng=seed).sq_error
    assert plan.sq_error <= 0.01
    assert float(final.median()) == pytest.approx(plan.sq_error, rel=0.08)


def test_each_setting_of_a_grid_has_its_own_usual_start():
    grid = predict(IndexModel(40, "tanh"), SGD(16, 200), None, 5, link=["tanh", "square"])
    alone = predict(IndexModel(40, "square"), SGD(16, 200), None, 5)
    np.testing.assert_array_equal(grid.sq_error.sel(link="square"), alone.sq_error)
