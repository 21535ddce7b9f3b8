"""What `tune`, `predict` and `compare` do when they are given training logs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperCommand

from itercast.cli import options as o
from itercast.cli.output import CSV, Output
from itercast.cli.process import exit_with

if TYPE_CHECKING:
    from itercast.logs import Log, LogModel


def _option(help: str, *names: str, default: str | bool = False, **more: Any) -> Any:
    return Option(*names, help=help, show_default=default, rich_help_panel="Training logs", **more)


def _steps_option(help: str) -> Any:
    return _option(help, parser=o.count, metavar="N")


def _number(option: str, value: str | float | None) -> float | None:
    """Read an option that some commands take as text, because they also accept a list or "auto" for it."""
    try:
        return None if value is None else float(value)
    except ValueError:
        raise ValueError(f"with logs, --{option} is the one number that their runs used, got {value!r}") from None


@dataclass(frozen=True)
class LogOptions:
    """The options that say which logs to read and how. None stands for one that was not given."""

    logs: Annotated[
        list[Path] | None,
        _option("Work from these CSV or JSON files or TensorBoard folders, with no problem.", metavar="PATH..."),
    ] = None
    model: Annotated[Path | None, _option("Work from a model that --save-model wrote.")] = None
    save_model: Annotated[Path | None, _option("Write the fitted model to this JSON file.")] = None
    step_column: Annotated[str | None, _option("The column of steps.", default="by its name")] = None
    rate_column: Annotated[str | None, _option("The column of learning rates.", default="by its name")] = None
    loss_column: Annotated[str | None, _option("The column of losses.", default="a validation loss")] = None
    run_column: Annotated[str | None, _option("The column that names the runs.", default="by its name")] = None
    logged_schedule: Annotated[
        list[str] | None, _option("For logs with no rates: 'cosine(1e-3, warmup=100)', or RUN=SCHEDULE for each run.")
    ] = None
    logged_steps: Annotated[int | None, _steps_option("The length of that schedule, if a log stops before it.")] = None
    warmup: Annotated[int | None, _steps_option("The steps of a warm-up that was not logged.")] = None
    weight_decay: Annotated[str | float | None, _option("The optimiser's.", default="estimated")] = None
    momentum: Annotated[str | float | None, _option("That of SGD.")] = None
    decimal: o.Decimal = None
    encoding: Annotated[str | None, _option("A table's text encoding.")] = None

    def output(self, as_json: bool, out: Path | None, figures: str | None, files: list[Any], *more: Any) -> Output:
        """Check every place that will be written, against one another and against the logs."""
        from itercast.logs.formats import log_files

        sources = [path for path in [*(self.logs or []), *more] if path]
        inputs = [self.model, *(file for path in sources for file in log_files(path))]
        return Output(as_json, out, figures, [*files, (self.save_model, [".json"])], inputs)

    def read(self, paths: list[Path]) -> "dict[str, Log]":
        from itercast.logs import read_logs

        return read_logs(
            paths,
            step_column=self.step_column,
            rate_column=self.rate_column,
            loss_column=self.loss_column,
            run_column=self.run_column,
            schedule=self._schedules(),
            steps=self.logged_steps,
            warmup=self.warmup,
            decimal=self.decimal,
            encoding=self.encoding or "utf-8-sig",
        )

    def fit(self, logs: "dict[str, Log]") -> "LogModel":
        from itercast.logs import fit_logs

        return fit_logs(
            logs, weight_decay=_number("weight-decay", self.weight_decay), momentum=_number("momentum", self.momentum)
        )

    def fitted_model(self) -> "LogModel":
        """Return the saved model or fit one, and save it if that was asked."""
        from itercast.logs import read_model

        if self.model and (self.logs or self.weight_decay is not None or self.momentum is not None):
            raise ValueError("--model is fitted already, so it takes no --logs, --weight-decay or --momentum")
        model = read_model(self.model) if self.model else self.fit(self.read(self.logs or []))
        if self.save_model:
            model.to_json(self.save_model)
        return model

    def _schedules(self) -> str | dict[str, str] | None:
        """Return one schedule for every log, or each run's own."""
        if not self.logged_schedule:
            return None
        named = [text.split("=", 1) for text in self.logged_schedule if "=" in text.partition("(")[0]]
        if len(named) == len(self.logged_schedule):
            return {name.strip(): schedule for name, schedule in named}
        if len(self.logged_schedule) > 1:
            raise ValueError("give --logged-schedule once for all the logs, or as RUN=SCHEDULE for each run")
        return self.logged_schedule[0]


def tune(
    given: LogOptions,
    steps: int | None,
    target: float | None,
    probability: float | None,
    schedule: str,
    save: Path | None,
    csv: Path | None,
    out: Path | None,
    figures: str | None,
    as_json: bool,
    resume: Annotated[Path | None, _option("Plan the rest of this run. --steps counts the whole run.")] = None,
) -> None:
    from itercast import tune as library

    output = given.output(as_json, out, figures, [(save, [".json"]), (csv, CSV)], resume)
    under_way = given.read([resume]) if resume else None
    model = given.fitted_model()
    plan = library.tune(model, steps=steps, target=target, probability=probability, schedule=schedule, resume=under_way)
    if save:
        plan.to_json(save)
    if csv:
        plan.to_csv(csv)
    data = plan.to_dict() | {"model": model.to_dict(), "left_out": model.left_out.to_dict()}
    output.finish([plan, model, model.left_out], "A plan from training logs", data=data)
    for file in filter(None, [] if as_json else [save, csv]):
        print(f"Wrote the plan to {file}")
    if not (plan.formula or save or csv or as_json):
        print("Add --csv FILE or --save FILE for the plan's own rates, or --schedule simple for the usual schedule.")


def predict(
    given: LogOptions,
    steps: int | None,
    plan: Path | None,
    band: float | None,
    csv: Path | None,
    as_json: bool,
    learning_rate: str | None,
    schedule: Annotated[str | None, _option("The schedule to predict, such as 'cosine(1e-3, warmup=100)'.")] = None,
    out: o.Out = None,
    figures: o.Figures = None,
) -> None:
    from itercast.data.writing import write_csv
    from itercast.logs.prediction import prediction_result
    from itercast.tune import read_plan

    output = given.output(as_json, out, figures, [(csv, CSV)], plan)
    if [schedule, learning_rate, plan].count(None) != 2:
        raise ValueError("give one run to predict: --schedule 'cosine(1e-3, warmup=100)' with --steps, or else --plan")
    model = given.fitted_model()
    rates = read_plan(plan).learning_rates if plan else str(schedule or learning_rate)
    result = prediction_result(model, rates, steps, 0.9 if band is None else band)
    if csv:
        write_csv(result.curves.to_dataframe().reset_index(), csv)
    output.finish([result, model, *([model.left_out] if out else [])], "A prediction from training logs")


def compare(given: LogOptions, runs: Path | None, out: Path | None, figures: str | None, as_json: bool) -> None:
    from itercast.validate import overall

    output = given.output(as_json, out, figures, [], runs)
    if runs:
        model = given.fitted_model()
        verdicts = [model.check(log) for log in given.read([runs]).values()]
    elif given.logs and len(given.logs) > 1 and not given.model:
        model = replace(given, logs=given.logs[:-1]).fitted_model()
        verdicts = [model.check(log) for log in given.read(given.logs[-1:]).values()]
    else:
        raise ValueError("give the log of the run to check, as --runs FILE or as the last of --logs")
    status = overall(each.status for each in verdicts)
    data = verdicts[0].to_dict() if len(verdicts) == 1 else {"verdicts": [each.to_dict() for each in verdicts]}
    output.finish(
        [*verdicts, *([model] if out else [])], "Runs against their predictions", data=data | {"status": status}
    )
    exit_with(status)


COMMANDS: dict[str, Callable[..., None]] = {"tune": tune, "predict": predict, "compare": compare}


def or_with_logs(command: Callable[..., Any], on_logs: Callable[..., None]) -> Callable[..., Any]:
    """Return the command with the options for logs added. Given --logs or --model, it calls `on_logs` instead."""
    usual = inspect.signature(command).parameters
    shared = {
        each.name: inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=each.type)
        for each in fields(LogOptions)
    }
    _, *own = inspect.signature(on_logs).parameters.values()
    for_logs = shared | {each.name: each for each in own}
    parameters = {**usual, **{name: each for name, each in for_logs.items() if name not in usual}}

    @wraps(command)
    def run(**values: Any) -> Any:
        has_logs = bool(values["logs"] or values["model"])
        for name in parameters.keys() - (for_logs if has_logs else usual).keys():
            if values[name] not in (parameters[name].default, [], ()):
                option = "--" + name.replace("_", "-")
                raise ValueError(f"{option} does not apply to training logs" if has_logs else f"{option} needs --logs")
        if not has_logs:
            return command(**{name: values[name] for name in usual})
        return on_logs(LogOptions(**{name: values[name] for name in shared}), *(values[each.name] for each in own))

    signature = inspect.Signature([each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters.values()])
    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    return run


class CommandWithLogs(TyperCommand):
    """A command whose --logs takes every path up to the next option, so that a shell's pattern can give them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        is_in_logs = False
        for word in args:
            if word.startswith("-"):
                is_in_logs = word.partition("=")[0] == "--logs"
            elif is_in_logs and words[-1] != "--logs":
                words.append("--logs")
            words.append(word)
        return super().parse_args(ctx, words)
