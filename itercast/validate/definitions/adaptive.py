"""Claims that the theory of Adam, signSGD, clipping and averaging follows the runs. It is measured, not proven."""

from dataclasses import replace

from itercast.algorithms import SGD, Adam, SignSGD
from itercast.model import Method, checked_setting
from itercast.problems import IndexModel, Problem, State
from itercast.schedules import cosine
from itercast.validate.claiming import claim
from itercast.validate.evidence import Evidence
from itercast.validate.lab import Lab
from itercast.validate.trajectory import all_tracking, predicted, tracking

FAMILY = "Adam, signSGD, clipping and averaging"
_START = State.from_overlap(0.7)


def _tracks(lab: Lab, trials: int, problem: Problem | IndexModel, steps: int, *methods: Method) -> Evidence:
    """Return the evidence on whether the runs of each method follow the theory at every step."""
    settings = [checked_setting(problem, method, _START, steps) for method in methods]
    parts = {str(each.method): tracking(predicted(each), lab.runs(each, trials)) for each in settings}
    evidence = all_tracking(parts, "for", "The runs follow the theory at every step")
    return replace(evidence, notes=[f"Problem: {problem}."])


@claim("The theory predicts Adam and signSGD on matrix sensing", trials=256, family=FAMILY, slow=True)
def adam(lab: Lab, n: int) -> Evidence:
    """For rank-one sensing at d = 300 and σ = 0.1, the runs' means lie within 5% of the theory at each of 400 steps,
    for AdamW with a cosine schedule and for signSGD."""
    adamw = Adam(16, learning_rate=cosine(3e-3, warmup=20), betas=(0.9, 0.95), weight_decay=0.01)
    return _tracks(lab, n, Problem(300, 0.1), 400, adamw, SignSGD(16, learning_rate=1e-3))


@claim("The theory predicts Adam on a power-law spectrum", trials=256, family=FAMILY, slow=True)
def adam_spectrum(lab: Lab, n: int) -> Evidence:
    """For linear regression with eigenvalues ∝ 1/j at d = 300 and σ = 0.3, the runs' means lie within `compare`'s
    default margin of the theory, for Adam and for signSGD."""
    methods = Adam(32, learning_rate=cosine(4e-3, warmup=20)), SignSGD(32, learning_rate=cosine(4e-3))
    return _tracks(lab, n, IndexModel(300, sigma=0.3, spectrum=1), 400, *methods)


@claim("The theory predicts SGD with clipped gradients or averaged iterates", trials=256, family=FAMILY, slow=True)
def clipping(lab: Lab, n: int) -> Evidence:
    """For a tanh unit at d = 300 and σ = 0.3, the runs' means lie within 5% of the theory at each of 500 steps, for
    SGD whose gradients are clipped and for SGD whose iterates are averaged."""
    methods = SGD(32, learning_rate=0.06, clip=0.5), SGD(32, learning_rate=0.06, average=0.98)
    return _tracks(lab, n, IndexModel(300, "tanh", sigma=0.3), 500, *methods)
