"""Claims that the measured theories follow their runs. None is a theorem, and their margins are fitted."""

from dataclasses import replace

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.model import Setting
from itercast.model.landscape import landscape_of
from itercast.problems import DataProblem, IndexModel, Problem, RandomStart, State
from itercast.validate.claiming import claim
from itercast.validate.evidence import Evidence
from itercast.validate.lab import Lab
from itercast.validate.trajectory import all_tracking, predicted, tracking

FAMILY = "Correlated features, real rows and other models"
START = State.from_overlap(0.7)


def _tracks(lab: Lab, n: int, *settings: Setting) -> Evidence:
    """Return the joint evidence on whether n runs of each method follow its theory."""
    parts = {str(each.method): tracking(predicted(each), lab.runs(each, n)) for each in settings}
    evidence = all_tracking(parts, "for", "The runs follow the theory at every step")
    return replace(evidence, notes=[f"Problem: {settings[0].problem}."])


@claim("The theory predicts runs on correlated features", trials=512, family=FAMILY)
def spectrum(lab: Lab, n: int) -> Evidence:
    """For rank-one sensing with eigenvalues ∝ 1/j at d = 200 and σ = 0.1, the runs' mean squared error lies within
    `compare`'s default margin of the recursion, for prox-linear and for SGD. It grows from 5% to under 7.5%."""
    problem = Problem(200, 0.1, spectrum=1)
    return _tracks(lab, n, Setting(problem, ProxLinear(32, 30), START, 40), Setting(problem, SGD(32, 120), START, 150))


@claim("The theory of least squares predicts runs on rows that are far from normal", trials=1024, family=FAMILY)
def rows(lab: Lab, n: int) -> Evidence:
    """For least squares on 500 made-up rows of 12 skewed, correlated columns with uneven noise, the runs' mean squared
    error is within 15% of the theory for SGD with momentum, and within 25% for prox-linear."""
    rng = np.random.default_rng(0)
    X = np.exp(rng.standard_normal((500, 12)) @ np.triu(np.ones((12, 12))) / 6)
    y = X @ rng.standard_normal(12) + X[:, 0] * rng.standard_normal(500)
    problem = DataProblem(X, y, intercept=True, standardise=True)
    limit = landscape_of(problem).stability_limit
    methods = SGD(8, 4 / limit(8, 0.5), momentum=0.5), ProxLinear(8, 1 / limit(8, 0))
    return _tracks(lab, n, *(Setting(problem, method, None, 300) for method in methods))


@claim("The theory predicts runs of robust phase retrieval", trials=256, family=FAMILY, slow=True)
def index_models(lab: Lab, n: int) -> Evidence:
    """For y = ⟨x, w★⟩² at d = 300, with 10% gross outliers and the absolute loss, the runs' means lie within
    `compare`'s default margin of the general recursion, for prox-linear and for SGD with momentum."""
    problem = IndexModel(300, "square", "absolute", 0.1, outliers=0.1)
    methods = ProxLinear(32, 60), SGD(32, 200, momentum=0.5)
    return _tracks(lab, n, *(Setting(problem, method, START, 100) for method in methods))


@claim("The theory predicts runs that sense a matrix of rank two", trials=256, family=FAMILY, slow=True)
def rank_two(lab: Lab, n: int) -> Evidence:
    """For sensing a matrix of rank two at d = 300 and σ = 0.1, the runs' mean squared error lies within `compare`'s
    default margin of the general recursion, for prox-linear and for SGD."""
    problem = Problem(300, 0.1, rank=2)
    return _tracks(lab, n, Setting(problem, ProxLinear(32, 40), START, 120), Setting(problem, SGD(32, 80), START, 200))


@claim("The theory predicts when runs from a random start begin to learn", trials=512, family=FAMILY, slow=True)
def random_start(lab: Lab, n: int) -> Evidence:
    """For rank-one sensing from random unit vectors at d = 200, the geometric mean of the squared error follows the
    theory, to within 7% of the time taken and `compare`'s default margin."""
    return _tracks(lab, n, Setting(Problem(200, 0.1), ProxLinear(32, 12), RandomStart(), 250))
