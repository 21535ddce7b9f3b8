"""The options that make up a setting, declared once for every command that takes one."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from itercast.cli.options import Load, count, numbers

if TYPE_CHECKING:
    from itercast.model import AbstractProblem, Method, Setting

METHOD_NAMES = "prox_linear, sgd, adam, sign_sgd or alt_min."
_RATES = {"lam", "learning_rate"}
_DEFAULTS = {"d": 200, "sigma": 0.1, "m": 32, "steps": 100}


def _option(panel: str, help: str, *names: str, default: str | bool = False, **more: Any) -> Any:
    """Declare an option that --help lists under this panel."""
    return Option(*names, help=help, show_default=default, rich_help_panel=panel, **more)


def _count_option(panel: str, help: str, *names: str, default: str | bool = False) -> Any:
    """Declare such an option that takes a count."""
    return _option(panel, help, *names, default=default, parser=count, metavar="N")


@dataclass(frozen=True)
class ProblemOptions:
    """The options that describe a problem and its start. None stands for an option that was not given."""

    d: Annotated[int | None, _count_option("Problem", "Dimension of μ.", "--d", default="200")] = None
    d_tilde: Annotated[int | None, _count_option("Problem", "Dimension of ν, if not d.")] = None
    sigma: Annotated[float | None, _option("Problem", "Standard deviation of the noise.", default="0.1")] = None
    spectrum: Annotated[
        str | None, _option("Problem", "A power law's exponent, eigenvalues with commas, or a file.")
    ] = None
    spectrum_tilde: Annotated[str | None, _option("Problem", "The same for ν's side, if it differs.")] = None
    rank: Annotated[int | None, _count_option("Problem", "Of the truth, in matrix sensing.", default="1")] = None
    iterate_rank: Annotated[int | None, _count_option("Problem", "Of the iterate, if it differs.")] = None
    link: Annotated[
        str | None, _option("Problem", "identity, square, erf, tanh, relu or a formula, as in u^3 - u.")
    ] = None
    loss: Annotated[str | None, _option("Problem", "squared, huber, absolute, logistic or softmax.")] = None
    units: Annotated[int | None, _count_option("Problem", "The number of links that are summed.")] = None
    outliers: Annotated[float | None, _option("Problem", "The share of gross outliers in y.")] = None
    data: Annotated[Path | None, _option("Rows", "A linear model of this table, .npz file or folder.")] = None
    y: Annotated[str | None, _option("Rows", "The column to explain.", "--y", default="y")] = None
    x: Annotated[str | None, _option("Rows", "The columns of X, as for fit.", "--x", default="all the others")] = None
    z: Annotated[str | None, _option("Rows", "The columns of Z, for the bilinear model.", "--z")] = None
    validation: Annotated[str | None, _option("Rows", "A share of the rows to hold out, or a file of such rows.")] = (
        None
    )
    intercept: Annotated[bool | None, _option("Rows", "Add a column of ones.", "--intercept")] = None
    standardise: Annotated[bool | None, _option("Rows", "Centre and scale the columns.", "--standardise")] = None
    pilot: Annotated[bool | None, _option("Rows", "The rows are a sample of a larger stream.", "--pilot")] = None
    categories: Annotated[str | None, _option("Rows", "Columns of numbers to take as categories.")] = None
    decimal: Annotated[str | None, _option("Rows", "A table's decimal mark, . or ,", default="detected")] = None
    encoding: Annotated[str | None, _option("Rows", "A table's text encoding.", default="utf-8")] = None
    start: Annotated[
        str | None,
        _option("Problem", "An overlap with the truth, α,β,α̃,β̃, or random.", "--start", "--overlap", default="0.9"),
    ] = None
    load: Load = None
    problem: Annotated[str | None, _option("Problem", "The name of a kind of problem that was loaded.")] = None
    other: Annotated[list[str] | None, _option("Problem", "NAME=VALUE, for any other setting.", "--set")] = None

    @property
    def files(self) -> list[Path | None]:
        """The files that these options read, which no output may overwrite."""
        stored = self._stored.get("problem", {}).get("data")
        names = [name for name in (self.spectrum, self.spectrum_tilde, stored) if name and Path(name).exists()]
        names += [self.validation] if self.validation and Path(self.validation).exists() else []
        return [self.data, *map(Path, names), *(self.load or [])]

    @cached_property
    def built_problem(self) -> "AbstractProblem":
        """The problem that the options describe, on top of any saved plan's."""
        from itercast.problems import kind_taking, problem_named

        skipped = "start", "load", "problem", "other"
        given = {each.name: getattr(self, each.name) for each in fields(ProblemOptions) if each.name not in skipped}
        given = {name: _parsed(name, value) for name, value in given.items() if value is not None}
        stored = dict(self._stored.get("problem", {}))
        if "d" in given and stored.get("d_tilde") == stored.get("d"):  # It followed from the stored d.
            stored.pop("d_tilde", None)
        name = self.problem or stored.pop("name", None)
        kind = problem_named(name) if name else kind_taking([*given, *stored, *self.others])
        keys = kind.keys()
        given |= {name: value for name, value in self.others.items() if name in keys}
        defaults = {name: _DEFAULTS[name] for name in ("d", "sigma") if name in keys}
        if isinstance(given.get("spectrum"), str | list):  # The spectrum shows d.
            defaults.pop("d", None)
        return kind.from_settings(defaults | stored | given)

    @property
    def built_start(self) -> Any:
        """The start that was given or stored, or None for the usual one."""
        start = self._stored.get("start") if self.start is None else _parsed("start", self.start)
        return None if start is None else self.built_problem.start_from(start)

    @cached_property
    def others(self) -> dict[str, Any]:
        """The settings that were given as --set NAME=VALUE."""
        pairs = [word.partition("=") for word in self.other or []]
        if not all(name and value for name, _, value in pairs):
            raise ValueError(f"--set takes NAME=VALUE, got {self.other}")
        return {name.replace("-", "_"): _plain(value) for name, _, value in pairs}

    def method_of(self, name: str, m: int, **settings: Any) -> "Method":
        """Build the named method from these settings and any that --set gives."""
        from itercast.algorithms import method_named

        keys = self.built_problem.keys()
        others = {name: value for name, value in self.others.items() if name not in keys}
        return method_named(name).of(
            m, **{name: value for name, value in settings.items() if value is not None} | others
        )

    @property
    def _stored(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class SettingOptions(ProblemOptions):
    """The options that describe a whole setting: a problem, a start, a method and a length."""

    method: Annotated[str | None, _option("Method", METHOD_NAMES, default="prox_linear")] = None
    m: Annotated[int | None, _count_option("Method", "Batch size.", "--m", default="32")] = None
    learning_rate: Annotated[
        str | None,
        _option(
            "Method",
            "A number, one for each step with commas, or a schedule such as 'cosine(0.1, warmup=10)'.",
            "--learning-rate",
            "--lr",
        ),
    ] = None
    lam: Annotated[str | None, _option("Method", "Or the inverse λ of the learning rate.", default="d(1 + σ²)/m")] = (
        None
    )
    momentum: Annotated[float | None, _option("Method", "For SGD and signSGD.")] = None
    weight_decay: Annotated[float | None, _option("Method", "For any method with a learning rate.")] = None
    clip: Annotated[float | None, _option("Method", "Shorten each gradient to at most this norm.")] = None
    average: Annotated[
        float | None, _option("Method", "Measure a moving average of the iterates, with this decay.")
    ] = None
    steps: Annotated[int | None, _count_option("Method", "Number of steps.", default="100")] = None
    plan: Annotated[Path | None, _option("Method", "Take the settings from a saved plan. Others override them.")] = None

    @property
    def files(self) -> list[Path | None]:
        return [*super().files, self.plan]

    def setting(self) -> "Setting":
        """Return the checked setting. A method with no learning rate given takes its usual one."""
        from itercast.model import checked_setting

        stored = dict(self._stored.get("method", {}))
        name = stored.pop("name", "prox_linear")
        given = {name: getattr(self, name) for name in ("m", "momentum", "weight_decay", "clip", "average")}
        given |= {"lam": _parsed("lam", self.lam), "learning_rate": _parsed("learning_rate", self.learning_rate)}
        given = {name: value for name, value in given.items() if value is not None}
        if given.keys() & _RATES:
            stored = {name: value for name, value in stored.items() if name not in _RATES}
        values: dict[str, Any] = {"m": _DEFAULTS["m"]} | stored | given
        method = self.method_of(self.method or name, **values)
        if not values.keys() & _RATES:
            method = method.with_default_rate(self.built_problem)
        steps = self._stored.get("steps", _DEFAULTS["steps"]) if self.steps is None else self.steps
        return checked_setting(self.built_problem, method, self.built_start, steps)

    @cached_property
    def _stored(self) -> dict[str, Any]:
        if self.plan is None:
            return {}
        from itercast.tune.plan import stored_settings

        return stored_settings(self.plan)


def with_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a command so that Typer sees the fields of its first parameter as options of the command itself."""
    first, *own = inspect.signature(command).parameters.values()
    shared = [
        inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=each.type)
        for each in fields(first.annotation)
    ]

    @wraps(command)
    def run(**values: Any) -> Any:
        return command(first.annotation(**{each.name: values.pop(each.name) for each in shared}), **values)

    parameters = [*(each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in own), *shared]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _parsed(name: str, value: Any) -> Any:
    """Turn the text of an option into the value that the library takes."""
    if name == "data":
        return str(value)
    if value is None or name not in ("start", "spectrum", "spectrum_tilde", "validation", *_RATES):
        return value
    if name == "lam":
        return _one_or_all(numbers(name, value))
    try:
        return _one_or_all(numbers(name, value))
    except ValueError:
        return value  # This is a word, a schedule or a file, which the library reads or refuses.


def _one_or_all(values: list[float]) -> Any:
    """Return a single number as itself, and several as a list."""
    return values[0] if len(values) == 1 else values


def _plain(text: str) -> Any:
    """Return the value that this text stands for in JSON, or else the text itself."""
    try:
        return json.loads(text)
    except ValueError:
        return text
