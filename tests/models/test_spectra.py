import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from itercast import SGD, PowerLaw, Problem, ProxLinear, Setting, State, Vectors
from itercast.chains import Chain
from itercast.compiled.draws import key_of
from itercast.predictions import predict
from itercast.predictions.projections.fast_paths import SpectrumTheory
from itercast.predictions.projections.theory import ProjectionTheory
from itercast.predictions.theory import NEVER
from itercast.simulate import simulate
from itercast.tune import read_plan, tune
from itercast.validate import compare

CASES = json.loads(Path(__file__).with_name("spectrum_curves.json").read_bytes())["cases"]
START = State(0.9, 0.5, 1.2, 0.3)


@pytest.mark.parametrize("case", CASES)
def test_the_reference_curves(case):
    def unit(v, s):
        return v / np.sqrt(s @ v**2)

    spectra = [PowerLaw(decay).eigenvalues(d) for decay, d in zip(case["decay"], case["d"], strict=True)]
    truth = [unit(np.ones(len(s)), s) for s in spectra]
    others = [unit((-1.0) ** np.arange(1, len(s) + 1), s) for s in spectra]
    iterate = [0.85 * t + off * e for t, off, e in zip(truth, case["off"], others, strict=True)]
    problem = Problem(sigma=case["sigma"], spectrum=spectra[0], spectrum_tilde=spectra[1])
    method = {"sgd": SGD, "prox_linear": ProxLinear}[case["method"]](case["m"], case["lam"])
    curve = predict(problem, method, Vectors(iterate, truth), 40).sq_error
    np.testing.assert_allclose(curve[case["steps"]], case["sq_error"], rtol=1e-7)


@pytest.mark.parametrize("method", [ProxLinear(32, 10), ProxLinear(150, 1), SGD(32, 30)], ids=str)
@pytest.mark.parametrize("kind", [SpectrumTheory, ProjectionTheory])
def test_the_four_dimensional_fast_path_gives_the_general_recursions_curves(method, kind):
    setting = Setting(Problem(200, 0.1, 150), method, START, 30)
    fast = predict(*setting)
    theory = kind(setting)
    general = theory.follow(theory.starts, theory.own_steps(), level=2)
    for name in ("alpha", "beta", "alpha_tilde", "beta_tilde", "sq_error"):
        np.testing.assert_allclose(fast[name], general[name], rtol=1e-9 if kind is SpectrumTheory else 2e-5)


@pytest.mark.parametrize("method", [ProxLinear(12, 3), SGD(12, 20)], ids=str)
def test_the_four_dimensional_sampler_draws_the_general_samplers_law(method, seed):
    setting = Setting(Problem(30, 0.3, 20), method, START, 3)
    fast = simulate(*setting, trials=4000, engine="reduced", rng=seed).sq_error[:, -1]

    def p_value(lam):
        chain = Chain(setting._replace(method=method.scheduled(lam)), ratio=1)
        general = [chain.run(key_of(seed + 1), group, np.array([3]), NEVER)[-1, :, 0] for group in range(500)]
        return stats.ks_2samp(fast, np.ravel(general)).pvalue

    assert p_value(1.3 * method.lam) < 1e-4 < p_value(method.lam)


def test_groups_cost_under_a_percent_and_do_not_multiply_with_d():
    setting = Setting(Problem(500, 0.1, spectrum=1), ProxLinear(32, 30), START, 60)
    np.testing.assert_allclose(ProjectionTheory(setting).curves()["sq_error"], predict(*setting).sq_error, rtol=0.01)
    assert len(Problem(10**5, spectrum=1).spectra[0].groups(1.1).counts) < 130


def test_a_covariance_matrix_is_its_eigenvalues_with_the_vectors_rotated(seed):
    rng = np.random.default_rng(seed)
    Q, s = np.linalg.qr(rng.normal(size=(30, 30))).Q, np.r_[rng.uniform(0.2, 3, 28), 0, 0]
    truth, iterate = rng.normal(size=(2, 2, 30)) / 4
    plain = predict(Problem(spectrum=s), SGD(16, 80), Vectors(tuple(iterate), tuple(truth)), 20)
    turned = predict(Problem(spectrum=Q * s @ Q.T), SGD(16, 80), Vectors(tuple(iterate @ Q.T), tuple(truth @ Q.T)), 20)
    np.testing.assert_allclose(plain.sq_error, turned.sq_error, rtol=1e-6)


def test_the_verdict_tells_a_spectrum_from_white_features_and_the_band_holds_the_real_runs(seed):
    setting = Problem(60, 0.1, spectrum=0.7), ProxLinear(16, 15), START, 30
    assert compare(*setting, rng=seed).status == "agrees"
    assert compare(*setting, theory=predict(Problem(60, 0.1), *setting[1:]), rng=seed).status == "disagrees"
    band = predict(*setting, band=0.9).isel(step=-1)
    final = simulate(*setting, trials=1000, engine="dense", keep=[30], rng=seed).sq_error
    assert 0.85 < ((band.sq_error_low < final) & (final < band.sq_error_high)).mean() < 0.95
    assert "simulation of the grouped state" in band.band_source


def test_few_strong_directions_get_a_wider_margin_that_is_stated():
    notes = [predict(Problem(200, spectrum=decay), SGD(32, 900), START, 1).notes for decay in (1, 2)]
    assert [int(re.search(r"within (\d+)% throughout", each)[1]) < 10 for each in notes] == [True, False]


def test_a_plan_is_kept_by_its_runs_and_survives_a_file(tmp_path, seed):
    problem = Problem(sigma=0.1, spectrum=np.arange(1.0, 61) ** -1)
    plan = tune(problem, START, m=16, steps=200, method=SGD)
    runs = simulate(*plan, trials=400, keep=[200], rng=seed)
    assert (runs.diverged.sum(), runs.sq_error.mean()) == (0, pytest.approx(plan.sq_error, rel=0.15))
    plan.to_json(tmp_path / "plan.json")
    assert read_plan(tmp_path / "plan.json") == plan.setting


def test_the_commands_and_a_study_take_a_spectrum(itercast):
    Path("s.csv").write_text("eigenvalue\n" + "\n".join(map(str, PowerLaw(1).eigenvalues(50))))
    curves = [
        json.loads(itercast("predict", *words, "--steps", 5, "--json").stdout)["sq_error"]
        for words in (("--spectrum", "s.csv"), ("--spectrum", 1, "--d", 50))
    ]
    np.testing.assert_allclose(*curves)
    assert itercast("tune", "--spectrum", "s.csv", "--m", 16, "--steps", 40, "--save", "p.json").returncode == 0
    assert itercast("compare", "--plan", "p.json", "--seed", 0).returncode == 0
    assert "would destroy" in itercast("predict", "--spectrum", "s.csv", "--csv", "s.csv").stderr
    Path("s.toml").write_text('d = 50\nspectrum = [0, 1, "s.csv"]\nm = 16\nlam = 20\nsteps = 5')
    assert "Of 3 cells: 3 agree" in itercast("run", "s.toml").stdout


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Problem(5, spectrum=[1, 2, 3]), "must hold 5 eigenvalues"),
        (lambda: Problem(spectrum=[1, 2, -3]), "eigenvalues of 0 or more"),
        (lambda: Problem(spectrum=[1, 2, np.nan]), "holds nan"),
        (lambda: Problem(spectrum=np.triu(np.ones((3, 3)))), "not symmetric"),
        (lambda: predict(Problem(10**12, spectrum=1), SGD(1, 1), START, 1), "GB of memory"),
        (lambda: predict(Problem(spectrum=[1, 0, 0]), SGD(1, 1), START, 1), "too few directions"),
        (lambda: predict(Problem(3), SGD(1, 1), Vectors([1, 2, 3], [1, 2, 3]), 1), "a pair of arrays"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_singular_covariance_is_taken_with_its_rounding():
    A = np.random.default_rng(0).normal(size=(40, 10))
    for given in (np.linalg.eigvalsh(A @ A.T), (A @ A.T).astype(np.float32)):
        assert Problem(spectrum=given).spectra[0].values.min() == 0
