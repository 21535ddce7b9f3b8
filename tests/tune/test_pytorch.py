"""A plan, handed to PyTorch, takes itercast's own steps."""

import io
import re
from pathlib import Path

import numpy as np
import pytest

from itercast import SGD, Adam, DataProblem, ProxLinear, SignSGD
from itercast.model import checked_setting
from itercast.model.sampling import RowOrder
from itercast.schedules import cosine
from itercast.simulate import simulate
from itercast.simulate.dense import one_generator
from itercast.tune.running import PlannedSetting

torch = pytest.importorskip("torch")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(61, 5)).astype(np.float32).astype(float)
NUMBERS = (2 * X[:, :3] + RNG.normal(size=(61, 3))).astype(np.float32).astype(float)
TASKS = {
    "squared": (NUMBERS[:, 0], "squared", torch.nn.MSELoss),
    "several squared": (NUMBERS, "squared", torch.nn.MSELoss),
    "huber": (NUMBERS, "huber", torch.nn.HuberLoss),
    "absolute": (NUMBERS[:, 0], "absolute", torch.nn.L1Loss),
    "logistic": (np.where(NUMBERS[:, 0] > 0, "yes", "no"), None, torch.nn.BCEWithLogitsLoss),
    "several labels": (NUMBERS > 0, "logistic", torch.nn.BCEWithLogitsLoss),
    "softmax": (np.array(["c", "a", "b"])[NUMBERS.argmax(axis=1)], None, torch.nn.CrossEntropyLoss),
}
METHODS = {
    "SGD": (SGD(8, learning_rate=cosine(0.1, warmup=3), momentum=0.9, weight_decay=0.2), 1e-12),
    "AdamW": (Adam(8, learning_rate=cosine(0.1), betas=(0.8, 0.99), eps=1e-3, weight_decay=0.2), 1e-12),
    "signSGD": (SignSGD(8, learning_rate=0.013, weight_decay=0.2), 1e-12),
    "clipped": (SGD(8, learning_rate=0.1, clip=0.4), 1e-4),  # PyTorch adds 10⁻⁶ to the norm.
}


def planned(problem, method, steps=20):
    return PlannedSetting(*checked_setting(problem, method, None, steps))


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("task", TASKS)
def test_runs_match_pytorch_step_for_step(task, name):
    (y, loss, torch_loss), (method, tolerance) = TASKS[task], METHODS[name]
    if name == "signSGD" and task == "absolute":
        pytest.skip("the intercept's gradient can be exactly 0, and rounding then decides its sign")
    plan = planned(DataProblem(X, y, loss=loss, intercept=True, shuffle=True, validation=(X[::3], y[::3])), method)
    inputs, targets = torch.tensor(plan.transform(X)).double(), torch.tensor(plan.targets(y))
    targets = targets.double() if targets.is_floating_point() else targets
    model = plan.model().double()
    optimizer = plan.optimizer(model.parameters())
    scheduler = plan.scheduler(optimizer)
    picks, sizes = RowOrder(plan.problem.sampling, 8, one_generator(plan.problem, 0).generators[0]).take(plan.steps)
    losses = []
    for rows in torch.tensor(picks.astype(int)).split(sizes.tolist()):
        optimizer.zero_grad()
        torch_loss()(model(inputs[rows]), targets[rows]).backward()
        optimizer.step()
        scheduler.step()
        losses.append([torch_loss()(model(inputs[::k]), targets[::k]).item() for k in (1, 3)])
    runs = simulate(*plan, trials=1, rng=0).isel(trial=0, step=slice(1, None))
    np.testing.assert_allclose(np.transpose(losses), [runs.train_loss, runs.validation_loss], rtol=tolerance)


@pytest.mark.parametrize("options", [{}, {"drop_last": True}])
def test_an_epoch_has_the_batches_of_pytorchs_loader(options):
    loader = torch.utils.data.DataLoader(range(61), batch_size=8, shuffle=True, **options)
    assert DataProblem(X, NUMBERS, shuffle=True, **options).sampling.epoch(8).tolist() == [*map(len, loader)]


def test_gradients_from_a_closure_are_clipped_too():
    plan = planned(DataProblem(X, NUMBERS[:, 0]), SGD(8, learning_rate=0.5, clip=0.01))
    model = plan.model()
    plan.optimizer(model.parameters()).step(closure=lambda: model.weight.sum().backward())
    assert model.weight.norm().item() == pytest.approx(0.5 * 0.01, rel=1e-4)


@pytest.mark.parametrize("optimizer_first", [False, True])
def test_the_scheduler_keeps_ratios_survives_a_checkpoint_and_reaches_the_end(optimizer_first, caplog):
    plan = planned(DataProblem(X, TASKS["softmax"][0]), Adam(8, learning_rate=cosine(0.1, warmup=3)))

    def new_optimizer():
        return torch.optim.AdamW([{"params": [torch.zeros(1, requires_grad=True)], "lr": lr} for lr in (3.0, 0.3)])

    def rates_over(steps, optimizer, scheduler):
        for _ in range(steps):
            yield [group["lr"] for group in optimizer.param_groups]
            optimizer.step()
            scheduler.step()

    optimizer = new_optimizer()
    scheduler = plan.scheduler(optimizer)
    rates = [*rates_over(7, optimizer, scheduler)]
    torch.save([optimizer.state_dict(), scheduler.state_dict()], file := io.BytesIO())
    of_optimizer, of_scheduler = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    optimizer = new_optimizer()
    if optimizer_first:
        optimizer.load_state_dict(of_optimizer)
    scheduler = plan.scheduler(optimizer)
    scheduler.load_state_dict(of_scheduler)
    if not optimizer_first:
        optimizer.load_state_dict(of_optimizer)
    rates += rates_over(13, optimizer, scheduler)
    np.testing.assert_allclose(rates, np.outer(plan.learning_rates, [1, 0.1]))
    assert not caplog.text
    assert [*rates_over(1, optimizer, scheduler)] == rates[-1:]
    assert "past the plan's 20 steps" in caplog.text


def test_a_model_that_is_not_the_planned_one_gets_a_note(caplog):
    plan = planned(DataProblem(X, NUMBERS, intercept=True), SGD(8, learning_rate=0.1))
    plan.optimizer(plan.model().parameters())
    assert not caplog.text
    plan.optimizer(torch.nn.Linear(6, 3).parameters())
    plan.optimizer(torch.nn.Linear(6, 3, bias=False).parameters())
    assert ["bias=False" in caplog.text, "not at the plan's start" in caplog.text] == [True, True]


def test_a_method_that_pytorch_lacks_is_refused():
    plan = planned(DataProblem(X, NUMBERS), ProxLinear(8, 1))
    with pytest.raises(ValueError, match="PyTorch has no optimizer for prox-linear"):
        plan.optimizer(plan.model().parameters())


def test_the_manuals_loop_ends_where_its_plan_expects(seed):
    page = (Path(__file__).parents[2] / "docs/training.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    plan, losses = names["plan"], []
    inputs, targets = torch.tensor(plan.transform(names["X_valid"])), torch.tensor(plan.targets(names["y_valid"]))
    torch.manual_seed(seed)
    for _ in range(6):
        exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], names)
        losses.append(names["loss"](names["model"](inputs), targets).item())
    assert np.mean(losses) == pytest.approx(plan.expected, rel=0.06)
