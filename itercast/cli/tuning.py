"""The commands that choose settings."""

import ast
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from itercast.cli import options as o
from itercast.cli.output import CSV, Output, print_json, print_table
from itercast.cli.settings import METHOD_NAMES, ProblemOptions, with_options

if TYPE_CHECKING:
    from itercast.model import AbstractProblem

_USUAL_EPOCHS = 10
_USUAL_SAMPLES_PER_DIMENSION = 100
_FEWEST_USUAL_SAMPLES = 30_000  # A small table then gets over 100 steps, even at the largest batch size that is tried.
_MOST_USUAL_SAMPLES = 1_000_000  # This keeps tuning quick on a large table.
_SAMPLES_HELP = (
    "Budget of samples. With no budget, least squares on a table gets 10 passes' worth, from 30,000 to 1,000,000. "
    "Any other loss on a table, several outputs or validation rows get 10 epochs, and a model gets 100d samples."
)


@with_options
def tune(
    given: ProblemOptions,
    table: Annotated[Path | None, Argument(metavar="[DATA]", help="Tune a linear model of these rows.")] = None,
    method: Annotated[str | None, Option(help=METHOD_NAMES, show_default="sgd or adam for rows")] = None,
    momentum: Annotated[str | None, Option(help="For SGD: a number, a list with commas, or auto.")] = None,
    weight_decay: Annotated[str | None, Option(help="A number, or auto to choose it by the validation rows.")] = None,
    search: Annotated[
        list[str] | None, Option(help="NAME=a,b,c: values of another setting to choose from, as in clip=1,2,4.")
    ] = None,
    objective: Annotated[str | None, Option(help="The quantity to improve.", show_default="the problem's own")] = None,
    m: Annotated[
        str | None,
        Option("--m", "--batch-size", help="Batch size, a list 8,32,128 or a range 8:128.", show_default="any"),
    ] = None,
    samples: Annotated[int | None, o.counted(help=_SAMPLES_HELP)] = None,
    steps: Annotated[int | None, o.counted(help="Budget of steps.")] = None,
    epochs: Annotated[int | None, o.counted(help="Budget of shuffled passes through the rows.")] = None,
    drop_last: Annotated[bool, Option("--drop-last", help="Leave out the short last batch of each epoch.")] = False,
    seconds: Annotated[float | None, Option(help="Budget of time.")] = None,
    target: Annotated[float | None, Option(help="A value of the objective to reach as cheaply as possible.")] = None,
    probability: Annotated[float | None, Option(help="Reach the target with this probability.")] = None,
    minimise: Annotated[
        str | None, Option(help="What a target should cost least in: samples, steps or seconds.")
    ] = None,
    cost: Annotated[
        str | None, Option(help="Seconds a step: a,b,c means a + bm + cm².", show_default="measured")
    ] = None,
    schedule: Annotated[str, Option(help="free, simple (constant, then growing), constant or greedy.")] = "free",
    sigma_range: Annotated[str | None, Option(help="low,high: hold up for any σ between.")] = None,
    overlap_range: Annotated[str | None, Option(help="low,high: hold up for any starting overlap between.")] = None,
    proven: Annotated[bool, Option("--proven/--unproven", help="Keep m and λ in the proven range.")] = True,
    confirm: Annotated[bool, Option("--confirm", help="Simulate 1,000 runs of the plan.")] = False,
    seed: o.Seed = None,
    save: Annotated[Path | None, Option(help="Write the plan to this JSON file, for --plan.")] = None,
    csv: Annotated[Path | None, Option(help="Write the schedule to this CSV file.")] = None,
    out: o.Out = None,
    figures: o.Figures = None,
    as_json: o.Json = False,
) -> None:
    """Choose the learning rate schedule and the batch size for a budget or a target."""
    from numpy.polynomial import Polynomial

    from itercast import tune as library
    from itercast.model.landscape import landscape_of

    given = replace(given, data=table or given.data)
    output = Output(as_json, out, figures, [(save, [".json"]), (csv, CSV)], given.files)
    problem = given.built_problem
    if drop_last:
        problem = problem.with_settings(shuffle=True, drop_last=True)
    usual = landscape_of(problem).usual_method
    method = method or ("sgd" if momentum or (given.data and usual == "prox_linear") else usual)
    has_no_budget = all(each is None for each in (samples, steps, epochs, seconds, target))
    if has_no_budget and usual == "adam":
        epochs = _USUAL_EPOCHS
    elif has_no_budget:
        samples = _usual_samples(problem, is_table=bool(given.data))
    ranges = {"sigma_range": sigma_range, "overlap_range": overlap_range}
    extra: dict[str, Any] = {name: o.numbers(name.replace("_", "-"), text) for name, text in ranges.items() if text}
    extra |= {"cost": Polynomial(o.numbers("cost", cost))} if cost else {}
    plan = library.tune(
        problem,
        given.built_start,
        m=_batch_sizes(m),
        samples=samples,
        steps=steps,
        epochs=epochs,
        objective=objective,
        seconds=seconds,
        target=target,
        probability=probability,
        minimise=minimise,
        schedule=schedule,
        method=given.method_of(method, 1),
        search=_values_to_search(search or []),
        weight_decay=_weight_decay(weight_decay),
        momentum=momentum if momentum in (None, "auto") else o.numbers("momentum", momentum or ""),
        proven=proven,
        confirm=confirm,
        rng=seed,
        **extra,
    )
    if save:
        plan.to_json(save)
    if csv:
        plan.to_csv(csv)
    output.finish([plan], "Tuning", plan.settings.get("seed") if seed is None else None)
    if as_json:
        return
    if has_no_budget:
        budget = f"{epochs} epochs" if epochs else f"{samples:,} samples"
        others = "--samples, --steps, --epochs" if problem.sampling.rows else "--samples, --steps"
        print(f"No budget was given, so {budget} were allowed. For another, give {others} or --seconds.")
    if save:
        print(f"Wrote the plan to {save}")
    if csv:
        print(f"Wrote the schedule to {csv}")
    if plan.method.has_schedule and not (plan.formula or save or csv):
        print("Add --csv FILE for the schedule, or --schedule simple for one that you can type.")


def _usual_samples(problem: "AbstractProblem", is_table: bool) -> int:
    """Return the number of samples that a plan may use when the command gives no budget."""
    by_dimension = _USUAL_SAMPLES_PER_DIMENSION * problem.dimension
    if not is_table:
        return by_dimension
    by_rows = _USUAL_EPOCHS * (problem.sampling.rows or 0)
    return min(max(by_dimension, by_rows, _FEWEST_USUAL_SAMPLES), _MOST_USUAL_SAMPLES)


def train(
    plan: Annotated[Path, Argument(help="What `itercast tune DATA --save` wrote.")],
    data: Annotated[Path | None, Argument(help="Rows with the same columns.", show_default="those planned on")] = None,
    y: Annotated[str | None, Option("--y", help="The column to explain.", show_default="as planned")] = None,
    x: Annotated[str | None, Option("--x", help="The columns of X, for a plan whose columns have no names.")] = None,
    z: Annotated[str | None, Option("--z", help="The columns of Z, in the same way.")] = None,
    decimal: o.Decimal = None,
    encoding: Annotated[str | None, Option(help="A table's text encoding.", show_default="as planned")] = None,
    shuffle: o.Shuffle = False,
    seed: Annotated[int, Option("--seed", "--rng", help="Picks the rows.")] = 0,
    save: Annotated[Path | None, Option("--save", "--csv", help="Write the coefficients here, for apply.")] = None,
    as_json: o.Json = False,
) -> None:
    """Carry out a plan on real rows, and give the coefficients."""
    import pandas as pd

    from itercast.data.writing import write_csv
    from itercast.fit.from_plan import coefficients_from, planned_rows

    Output(as_json, files=[(save, CSV)], inputs=[plan, data, planned_rows(plan)])
    table = coefficients_from(plan, data, seed, shuffle, x=x, z=z, y=y, decimal=decimal, encoding=encoding)
    if save:
        write_csv(pd.DataFrame(table), save)
    if as_json:
        print_json({"coefficients": table})
    else:
        names = [name for name in ("output", "side", "column", "coefficient") if name in table[0]]
        shown = [{str(name): row[name] for name in names} for row in table]
        print_table(shown, most=24 if save else len(table))


@with_options
def methods(
    given: ProblemOptions,
    method: Annotated[
        list[str] | None,
        Option(
            "--method",
            "--methods",
            help="Methods with commas, each with any settings, as in 'adam,sgd(momentum=0.9)'.",
            show_default="prox_linear,sgd,alt_min",
        ),
    ] = None,
    objective: Annotated[str | None, Option(help="The quantity to improve.", show_default="the problem's own")] = None,
    m: Annotated[int, o.counted("--m", help="Batch size.")] = 32,
    samples: Annotated[int, o.counted(help="Samples for each method.")] = 32_000,
    seed: o.Seed = None,
    out: o.Out = None,
    figures: o.Figures = None,
    as_json: o.Json = False,
) -> None:
    """Tune several methods for the same number of samples, and set them side by side."""
    from itercast.tune import compare_methods

    output = Output(as_json, out, figures, inputs=given.files)
    listed = [given.method_of(name, m, **settings) for text in method or [] for name, settings in _calls(text)]
    result = compare_methods(
        given.built_problem,
        given.built_start,
        m=m,
        samples=samples,
        methods=listed or None,
        objective=objective,
        rng=seed,
    )
    output.finish([result], "Methods", result.settings["seed"] if seed is None else None)


def _calls(text: str) -> list[tuple[str, dict[str, object]]]:
    """Read names with commas between them, each of which may have keyword arguments. The text is never run as code."""
    with_underscores = re.sub(r"(?<=[A-Za-z])-(?=[A-Za-z])", "_", text.strip())
    calls: list[tuple[str, dict[str, object]]] = []
    try:
        parsed = ast.parse(with_underscores, mode="eval").body
        for node in parsed.elts if isinstance(parsed, ast.Tuple) else [parsed]:
            match node:
                case ast.Name(id=name):
                    calls.append((name, {}))
                case ast.Call(func=ast.Name(id=name), args=[], keywords=keywords):
                    calls.append((name, {str(each.arg): ast.literal_eval(each.value) for each in keywords}))
                case _:
                    raise SyntaxError
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ValueError(f"--method is written like 'adam,sgd(momentum=0.9)', got {text!r}") from None
    return calls


def _weight_decay(text: str | None) -> float | str | None:
    if text is None or text == "auto":
        return text
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"--weight-decay takes a number or auto, got {text!r}") from None


def _values_to_search(words: list[str]) -> dict[str, list[float]]:
    pairs = [word.partition("=") for word in words]
    if not all(name and values for name, _, values in pairs):
        raise ValueError(f"--search takes NAME=a,b,c, got {words}")
    return {name.replace("-", "_"): o.numbers("search", values) for name, _, values in pairs}


def _batch_sizes(text: str | None) -> Any:

    from itercast.support.checks import checked_int

    if text is None:
        return None
    sizes = [checked_int("m", size, 1) for size in o.numbers("m", text.replace(":", ",", 1))]
    return range(sizes[0], sizes[-1] + 1) if ":" in text else sizes
