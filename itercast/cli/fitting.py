"""The commands `fit` and `apply`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from itercast.cli import options as o
from itercast.cli.output import CSV, Output, print_json

Data = Annotated[Path, Argument(help="A CSV, TSV or Parquet table, a .npz file, or a folder of .npy files.")]


def fit(
    data: Data,
    x: Annotated[str, Option("--x", help="The columns of X: a prefix, names with commas, or a pattern with *.")] = "x",
    z: Annotated[str, Option("--z", help="The columns of Z, in the same way.")] = "z",
    y: Annotated[str, Option("--y", help="The column to explain.")] = "y",
    intercept: Annotated[bool, Option("--intercept", help="Add a constant to each factor, and an offset.")] = False,
    main_effects: Annotated[bool, Option("--main-effects", help="Add a linear term in each column too.")] = False,
    rank: Annotated[str, Option(help="The number of components, or auto.")] = "1",
    ridge: Annotated[str, Option(help="A penalty on the coefficients of standardised columns, or auto.")] = "0",
    categories: Annotated[str | None, Option(help="Columns of numbers to take as categories, as text is.")] = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = "utf-8-sig",
    m: Annotated[int | None, o.counted("--m", help="Fit by prox-linear steps with this batch size.")] = None,
    lam: Annotated[float | None, Option(help="Fix their λ, for whitened rows and a signal of norm 1.")] = None,
    sigma: Annotated[float | None, Option(help="Fix the noise's standard deviation, in the units of y.")] = None,
    seed: Annotated[int, Option("--seed", "--rng", help="Sets the order of the rows.")] = 0,
    save: Annotated[Path | None, Option(help="Write the coefficients to this .csv or .npz file.")] = None,
    out: o.Out = None,
    figures: o.Figures = None,
    as_json: o.Json = False,
) -> None:
    """Fit y ≈ ⟨x, μ⟩⟨z, ν⟩ to your own data, with no hyperparameter needed."""
    from itercast import fit as library
    from itercast.data import read_samples

    output = Output(as_json, out, figures, [(save, [*CSV, ".npz"])], [data])
    samples = read_samples(data, x=x, z=z, y=y, categories=categories, decimal=decimal, encoding=encoding)
    result = library.fit(
        *samples,
        intercept=intercept,
        main_effects=main_effects,
        rank=_number_or_auto(rank),
        ridge=_number_or_auto(ridge),
        m=m,
        lam=lam,
        sigma=sigma,
        rng=seed,
    )
    if save:
        result.save(save)
    output.finish([result], f"A fit to {data.name}")


def apply(
    saved: Annotated[Path, Argument(metavar="FIT", help="The file that `fit --save` or `train --save` wrote.")],
    data: Data,
    x: Annotated[str | None, Option("--x", help="The columns of X, for a fit whose columns have no names.")] = None,
    z: Annotated[str | None, Option("--z", help="The columns of Z, in the same way.")] = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = "utf-8-sig",
    csv: Annotated[Path | None, Option("--csv", "--save", help="Write the predictions to this file.")] = None,
    as_json: o.Json = False,
) -> None:
    """Predict y for new rows from what `fit` or `train` saved, matching columns by name."""
    import sys

    from itercast.data.reading import read_for_model
    from itercast.data.writing import without_formulas, write_csv
    from itercast.fit import read_fit

    Output(as_json, files=[(csv, CSV)], inputs=[saved, data])
    coefficients = read_fit(saved)
    sides = read_for_model(data, coefficients.sides, x=x, z=z, decimal=decimal, encoding=encoding)
    table = coefficients.prediction_table(*sides)
    if csv:
        write_csv(table, csv)
    if as_json:
        print_json(table.to_dict("list"))
    elif csv:
        print(f"{len(table):,} predictions: {csv}")
    else:
        without_formulas(table).to_csv(sys.stdout, index=False, lineterminator="\n")


def _number_or_auto(text: str) -> Any:
    """Read an option that is a number or "auto". The library refuses any other text by name."""
    try:
        return o.count(text)
    except ValueError:
        return text.lower()
