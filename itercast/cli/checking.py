"""The commands that give verdicts."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from itercast.cli import options as o
from itercast.cli.output import CSV, Output, print_json
from itercast.cli.process import exit_with
from itercast.cli.settings import SettingOptions, with_options

Exponent = Annotated[float | None, Option(help="Across sizes, the gap falls as d^−exponent, if you know that.")]


def verify(
    names: Annotated[
        list[str] | None, Argument(metavar="[CLAIM]...", help="Claims to check.", show_default="all")
    ] = None,
    out: o.Out = Path("reports"),
    thorough: Annotated[
        bool, Option("--thorough", help="Wider designs, long runs at large d, and more trials.")
    ] = False,
    list_claims: Annotated[bool, Option("--list", help="List the claims and check none.")] = False,
    load: o.Load = None,
    figures: o.Figures = None,
    seed: o.Seed = None,
    workers: o.Workers = None,
    as_json: o.Json = False,
) -> None:
    """Check the theory's claims against simulated runs, and write a report."""
    from itercast import validate

    if list_claims:
        statements = {name: claim.statement for name, claim in validate.claims().items()}
        if as_json:
            return print_json(statements)
        return print(*(f"{name}\n  {text}" for name, text in statements.items()), sep="\n")
    output = Output(as_json, out, figures)
    verdicts = validate.verify(names, rng=seed, thorough=thorough, workers=workers)
    status = validate.overall(each.status for each in verdicts)
    used = verdicts[0].settings["seed"]
    data = {"status": status, "seed": used, "verdicts": [each.to_dict() for each in verdicts]}
    output.finish(verdicts, "The theory’s claims, against simulated runs", used if seed is None else None, data)
    return exit_with(status)


@with_options
def compare(
    given: SettingOptions,
    margin: Annotated[
        float | None, Option(help="Allowed |ln(mean / predicted mean)|.", show_default="the theory's own")
    ] = None,
    runs: Annotated[
        Path | None, Option(help="Judge the runs in this table, .nc or .npy file, and simulate none.")
    ] = None,
    sizes: Annotated[
        str | None, Option(help="Values of d with commas, to test the theory in the limit d → ∞ at the same m/d.")
    ] = None,
    exponent: Exponent = None,
    trials: Annotated[
        int | None, o.counted(help="Run exactly this many, instead of adding them until it is decided.")
    ] = None,
    max_trials: Annotated[int | None, o.counted(help="Stop adding trials at this many.")] = None,
    engine: o.Engine = "auto",
    design: o.DesignName = "gaussian",
    shuffle: o.Shuffle = False,
    seed: o.Seed = None,
    workers: o.Workers = None,
    out: o.Out = None,
    figures: o.Figures = None,
    csv: o.Csv = None,
    as_json: o.Json = False,
) -> None:
    """Test the theory against runs of one setting."""
    from itercast import validate
    from itercast.data import read_curves
    from itercast.data.writing import write_csv

    output = Output(as_json, out, figures, [(csv, CSV)], [*given.files, runs])
    verdict = validate.compare(
        *given.setting(),
        rng=seed,
        runs=read_curves(runs) if runs else None,
        sizes=[_size(word) for word in sizes.replace(",", " ").split()] if sizes else None,
        exponent=exponent,
        margin=margin,
        trials=trials,
        max_trials=max_trials,
        engine=engine,
        design=design,
        shuffle=shuffle,
        workers=workers,
    )
    if csv:
        write_csv(verdict.curves().to_dataframe().reset_index(), csv)
    output.finish([verdict], "Prediction against runs", verdict.settings["seed"] if seed is None else None)
    exit_with(verdict.status)


def check(
    theory: Annotated[
        Path, Argument(help="A table with a column step and one for each quantity, or a .nc or .npy file.")
    ],
    runs: Annotated[
        list[str],
        Argument(metavar="D=RUNS...", help="For each size, as in 100=runs.csv. A table has a column trial too."),
    ],
    names: Annotated[str | None, Option(help="The quantities, with commas.", show_default="all")] = None,
    axis: Annotated[str | None, Option(help="The column to line the sizes up on, such as one of t/d.")] = None,
    exponent: Exponent = None,
    margin: Annotated[float, Option(help="The relative gap allowed as d → ∞.")] = 0.025,
    decimal: o.Decimal = None,
    encoding: o.Encoding = "utf-8-sig",
    out: o.Out = None,
    figures: o.Figures = None,
    as_json: o.Json = False,
) -> None:
    """Test a theory of your own against stored runs at several sizes."""
    from itercast.data import read_curves
    from itercast.validate import check_runs

    files = _files_by_size(runs)
    output = Output(as_json, out, figures, inputs=[theory, *files.values()])
    predicted, *stored = (read_curves(file, axis, decimal, encoding) for file in (theory, *files.values()))

    def spelled(name: str) -> str:
        """Return the name as the files have it. The columns of a table are read in lower case."""
        return name if name in getattr(predicted, "variables", [name]) else name.lower()

    verdict = check_runs(
        predicted,
        dict(zip(files, stored, strict=True)),
        names=[spelled(name.strip()) for name in names.split(",")] if names else None,
        axis=axis and spelled(axis),
        exponent=exponent,
        margin=margin,
    )
    output.finish([verdict], "A theory against stored runs")
    exit_with(verdict.status)


def _files_by_size(words: list[str]) -> dict[int, Path]:
    """Read arguments such as 100=runs.csv."""
    files = {}
    for word in words:
        size, _, file = word.partition("=")
        if not file or not size[:1].isdigit():
            raise ValueError(f"give each file with its size, as in 100=runs.csv, got {word!r}")
        if (d := _size(size)) in files:
            raise ValueError(f"the size {d} is given twice: join its runs in one file")
        files[d] = Path(file)
    return files


def _size(word: str) -> int:
    """Read a value of d, which may be written like 1e3."""

    from itercast.support.checks import checked_int

    try:
        return checked_int("each size", float(word), 1)
    except ValueError:
        raise ValueError(f"each size must be a whole number from 1 up, got {word!r}") from None
