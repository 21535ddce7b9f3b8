"""The commands that choose settings."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from itercast.cli import options as o
from itercast.cli.output import CSV, Output, print_json, print_table
from itercast.cli.settings import ProblemOptions, with_options


@with_options
def tune(
    given: ProblemOptions,
    table: Annotated[Path | None, Argument(metavar="[DATA]", help="Tune least squares on these rows.")] = None,
    method: Annotated[str | None, Option(help="prox_linear, sgd or alt_min.", show_default="sgd for rows")] = None,
    momentum: Annotated[str | None, Option(help="For SGD: a number, a list with commas, or auto.")] = None,
    weight_decay: Annotated[float | None, Option(help="For SGD and prox-linear.")] = None,
    m: Annotated[
        str | None, Option("--m", help="Batch size, a list 8,32,128 or a range 8:128.", show_default="any")
    ] = None,
    samples: Annotated[int | None, o.counted(help="Budget of samples. With no budget and no target, 100d.")] = None,
    steps: Annotated[int | None, o.counted(help="Budget of steps.")] = None,
    seconds: Annotated[float | None, Option(help="Budget of time.")] = None,
    target: Annotated[float | None, Option(help="Squared error to reach as cheaply as possible.")] = None,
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
    """Choose λ and m for a budget or a target, without running the method."""
    from numpy.polynomial import Polynomial

    from itercast import tune as library

    given = replace(given, data=table or given.data)
    output = Output(as_json, out, figures, [(save, [".json"]), (csv, CSV)], given.files)
    problem = given.built_problem
    method = method or ("sgd" if given.data or momentum else "prox_linear")
    if samples is None and steps is None and seconds is None and target is None:
        samples = 100 * problem.dimension
    ranges = {"sigma_range": sigma_range, "overlap_range": overlap_range}
    extra: dict[str, Any] = {name: o.numbers(name.replace("_", "-"), text) for name, text in ranges.items() if text}
    extra |= {"cost": Polynomial(o.numbers("cost", cost))} if cost else {}
    plan = library.tune(
        problem,
        given.built_start,
        m=_batch_sizes(m),
        samples=samples,
        steps=steps,
        seconds=seconds,
        target=target,
        probability=probability,
        minimise=minimise,
        schedule=schedule,
        method=given.method_of(method, 1, weight_decay=weight_decay),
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
    if plan.method.has_schedule and not (plan.formula or save or csv or as_json):
        print("Add --csv FILE for the schedule, or --schedule simple for one that you can type.")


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
    from itercast.tune.training import coefficients_from, planned_rows

    Output(as_json, files=[(save, CSV)], inputs=[plan, data, planned_rows(plan)])
    table = coefficients_from(plan, data, seed, shuffle, x=x, z=z, y=y, decimal=decimal, encoding=encoding)
    if save:
        write_csv(pd.DataFrame(table), save)
    if as_json:
        print_json({"coefficients": table})
    else:
        names = [name for name in ("output", "side", "column", "coefficient") if name in table[0]]
        shown = [{name: row[name] for name in names} for row in table]
        print_table(shown, most=24 if save else len(table))


@with_options
def methods(
    given: ProblemOptions,
    m: Annotated[int, o.counted("--m", help="Batch size.")] = 32,
    samples: Annotated[int, o.counted(help="Samples for each method.")] = 32_000,
    seed: o.Seed = None,
    out: o.Out = None,
    figures: o.Figures = None,
    as_json: o.Json = False,
) -> None:
    """Set prox-linear, SGD and alternating minimisation side by side at equal samples."""
    from itercast.tune import compare_methods

    output = Output(as_json, out, figures)
    result = compare_methods(given.built_problem, given.built_start, m=m, samples=samples, rng=seed)
    output.finish([result], "Three methods", result.settings["seed"] if seed is None else None)


def _batch_sizes(text: str | None) -> Any:
    from itercast.support.checks import whole

    if text is None:
        return None
    sizes = [whole("m", size, 1) for size in o.numbers("m", text.replace(":", ",", 1))]
    return range(sizes[0], sizes[-1] + 1) if ":" in text else sizes
