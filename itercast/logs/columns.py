"""Find the step, the learning rate, the loss and the run's name among a log's columns, by their usual names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from itercast.support.checks import one_of

# Each role's names, from the most to the least preferred, as the words that `_words` gives.
_STEPS = (
    "trainer global step", "train global step", "global step", "step", "steps", "train step", "training step",
    "iter", "iters", "iteration", "iterations", "iter num", "it", "update", "updates", "num updates", "epoch", "epochs",
)  # fmt: skip
_RUNS = "run", "run name", "run id", "name", "experiment", "trial", "trial id", "version"
_LOSS = {"loss", "nll", "mse", "xent", "crossentropy", "entropy", "ce", "bpb", "bpc"}
_VALIDATION = {"val", "valid", "validation", "eval", "evaluation", "dev", "test", "holdout"}
_NOT_A_CURVE = {"min", "max", "best", "std", "scale", "scaler", "grad", "norm", "vs"}
_USUAL = {"train", "training", "step", "epoch", "batch", "total", "loss"}


class ColumnChoice(NamedTuple):
    """The columns that the user named. The others are found by their usual names."""

    step: str | None = None
    rate: str | None = None
    loss: str | None = None
    run: str | None = None


def step_columns(names: Sequence[str]) -> list[str]:
    """Return the columns that may hold the step, with the likeliest first."""
    return _in_order_of(_STEPS, names)


def run_columns(names: Sequence[str]) -> list[str]:
    """Return the columns that may hold the run's name, with the likeliest first."""
    return _in_order_of(_RUNS, names)


def rate_columns(names: Sequence[str]) -> list[str]:
    """Return the columns that may hold the learning rate, with the plainest name first."""

    def is_rate(words: list[str]) -> bool:
        is_named = "lr" in words or "learningrate" in "".join(words)
        return is_named and not {*words} & (_NOT_A_CURVE | {"momentum", "decay"})

    return sorted((name for name in names if is_rate(_words(name))), key=lambda name: len(_words(name)))


def loss_columns(names: Sequence[str]) -> list[str]:
    """Return the columns that may hold the loss. Validation losses come first, and plain names before others."""

    def rank(name: str) -> tuple[bool, bool, int, bool]:
        words = _words(name)
        unusual = [word for word in words if word not in _USUAL | _VALIDATION]
        return not is_validation(name), "test" in words, len(unusual), "epoch" in words

    losses = [name for name in names if _LOSS & {*_words(name)} and not _NOT_A_CURVE & {*_words(name)}]
    return sorted(losses, key=rank)


def is_validation(name: str) -> bool:
    return bool(_VALIDATION & {*_words(name)})


def counts_epochs(name: str) -> bool:
    return _words(name) in (["epoch"], ["epochs"])


def named_column(wanted: str, names: Sequence[str]) -> list[str]:
    """Return the column of this name, in any letter case, as a list that is empty if there is none."""
    return [wanted] if wanted in names else [name for name in names if name.casefold() == wanted.casefold()]


def required_column(wanted: str, names: Sequence[str]) -> str:
    """Return the column of this name, in any letter case, or raise an error that lists the columns."""
    return next(iter(named_column(wanted, names)), None) or one_of("column", wanted, names)


def _in_order_of(usual: Sequence[str], names: Sequence[str]) -> list[str]:
    spelled = {name: " ".join(_words(name)) for name in names}
    return [name for each in usual for name in names if spelled[name] == each]


def _words(name: str) -> list[str]:
    """Split a name such as val/loss, valLoss or "Val loss (nats)" into lower-case words, without its unit."""
    name = re.sub(r"\(.*?\)|\[.*?\]", " ", name)
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())
