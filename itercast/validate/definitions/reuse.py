"""Claims that the theory of reused samples follows its runs. It is not a theorem, and its margins are fitted."""

from itercast.algorithms import SGD, ProxLinear
from itercast.model import Setting, checked_setting
from itercast.problems import IndexModel, Problem, State
from itercast.validate.claiming import claim
from itercast.validate.evidence import Evidence
from itercast.validate.lab import Lab
from itercast.validate.trajectory import all_tracking, predicted, tracking

FAMILY = "A data set that is used many times"
START = State.from_overlap(0.7)


def _tracks(lab: Lab, trials: int, settings: dict[str, Setting]) -> Evidence:
    parts = {name: tracking(predicted(each), lab.runs(each, trials)) for name, each in settings.items()}
    return all_tracking(parts, "for", "The runs' test error and training loss follow the theory at every step")


@claim("The theory of reused samples predicts when gradient descent starts to overfit", trials=1024, family=FAMILY)
def overfitting(lab: Lab, n: int) -> Evidence:
    """For linear regression with d = 200, σ = 0.5 and a full batch of 300 samples, the training loss keeps falling
    while the test error turns and rises. The runs' means follow both curves to within 5%."""
    setting = checked_setting(IndexModel(200, sigma=0.5, n=300, shuffle=True), SGD(300, learning_rate=0.15), None, 50)
    return _tracks(lab, n, {"a full batch": setting})


@claim("The theory of reused samples predicts SGD over many epochs", trials=512, family=FAMILY, slow=True)
def reused_sgd(lab: Lab, n: int) -> Evidence:
    """At d = 200, with 640 samples in batches of 32 for ten epochs, the runs' means lie within 5% of the theory. The
    cases are a tanh unit in shuffled epochs with momentum, and logistic regression with replacement and a penalty."""
    tanh = IndexModel(200, "tanh", sigma=0.3, n=640, shuffle=True), SGD(32, learning_rate=0.03, momentum=0.5)
    logistic = IndexModel(200, loss="logistic", n=640), SGD(32, learning_rate=0.1, weight_decay=0.05)
    cases = {"a tanh unit": tanh, "logistic regression": logistic}
    return _tracks(lab, n, {name: checked_setting(*case, None, 200) for name, case in cases.items()})


@claim("The theory of reused samples predicts prox-linear over many epochs", trials=512, family=FAMILY, slow=True)
def reused_prox_linear(lab: Lab, n: int) -> Evidence:
    """At d = 200 and σ = 0.3, with 1,000 samples in shuffled batches of 50 for five epochs, the runs' means lie within
    5% of the theory. The cases are rank-one sensing and a relu unit."""
    cases = {
        "rank-one sensing": Problem(200, 0.3, n=1000, shuffle=True),
        "a relu unit": IndexModel(200, "relu", sigma=0.3, n=1000, shuffle=True),
    }
    return _tracks(
        lab, n, {name: checked_setting(each, ProxLinear(50, 11), START, 100) for name, each in cases.items()}
    )
